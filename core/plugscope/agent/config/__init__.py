"""From a Location's files to records."""

from .loading import load_config
from .records import Config, config_in, config_of

__all__ = ["Config", "config_in", "config_of", "load_config"]
