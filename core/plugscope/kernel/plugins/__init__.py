"""From definitions and files to running plugins.

snapshot, importer   a plugin's files at one moment, loaded in a namespace of their own
sdk, selection       which plugins a Location should run, in which order
instance, round      starting one; changing them all in one step
activation           a Location's one writer
watcher              one for each Host
"""

from .activation import Activation
from .importer import Importer
from .instance import Instance, Starter
from .sdk import SdkPlugins
from .selection import Selector
from .watcher import Watcher

__all__ = ["Activation", "Importer", "Instance", "SdkPlugins", "Selector", "Starter", "Watcher"]
