"""The one path that every tool call takes."""

from .path import ToolPath, live, status_of
from .prepared import Prepared, prepare
from .threads import ToolThreads

__all__ = ["Prepared", "ToolPath", "ToolThreads", "live", "prepare", "status_of"]
