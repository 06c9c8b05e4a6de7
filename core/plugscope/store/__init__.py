"""What outlives a process, in SQL."""

from .bell import Listener
from .database import Database, Rows, Statement, location_key
from .opening import open_store

__all__ = ["Database", "Listener", "Rows", "Statement", "location_key", "open_store"]
