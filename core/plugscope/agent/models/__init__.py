"""From a model's name to its reply."""

from .choice import Choice
from .keys import key_variables
from .output import Output
from .route import Route
from .service import Models, live
from .tls import Tls

__all__ = ["Choice", "Models", "Output", "Route", "Tls", "key_variables", "live"]
