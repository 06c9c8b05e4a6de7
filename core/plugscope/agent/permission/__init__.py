"""Decides whether a call may go ahead."""

from .approvals import Answered, StoredCall, stored_call
from .paths import READABLE, Readable
from .service import Permissions, live
from .unmatched import unmatched_rules

__all__ = ["READABLE", "Answered", "Permissions", "Readable", "StoredCall", "live", "stored_call", "unmatched_rules"]
