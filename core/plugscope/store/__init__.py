"""What outlives a process, in SQL that SQLite and PostgreSQL both take.

database           the interface
fence              writes that happen only while a row exists
jobs               one read or write, and how long it is waited for
opening            open_store and lazy_store
migrations         the kernel's tables, and how an extension adds its own
notifier           wakes those who wait for a row to change
sqlite, postgres   the two kinds, each imported when one is opened
"""

from .database import Database, Rows, Statement, location_key
from .fence import Fence, fenced, fences_around, unfenced
from .jobs import STUCK_SECONDS
from .migrations import Migrations
from .notifier import Listener, Notifier
from .opening import lazy_store, open_store

__all__ = [
    "STUCK_SECONDS", "Database", "Fence", "Listener", "Migrations", "Notifier", "Rows", "Statement", "fenced",
    "fences_around", "lazy_store", "location_key", "open_store", "unfenced",
]  # fmt: skip
