"""From candidates to running plugins.

instance, round      starting one; changing them all in one step
activation           a Location's one writer
"""

from .activation import Activation
from .instance import Instance, Starter

__all__ = ["Activation", "Instance", "Starter"]
