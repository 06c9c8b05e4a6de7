"""Decides whether a call may go ahead."""

from .paths import READABLE, Readable
from .service import Permissions, live
from .unmatched import unmatched_rules

__all__ = ["READABLE", "Permissions", "Readable", "live", "unmatched_rules"]
