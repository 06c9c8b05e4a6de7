"""The one path that every tool call takes."""

from .kept import sweeping
from .operations import live
from .path import ARRIVALS, ToolPath, status_of
from .prepared import Prepared, prepare

__all__ = ["ARRIVALS", "Prepared", "ToolPath", "live", "prepare", "status_of", "sweeping"]
