"""Decides whether a call may go ahead."""

from .approvals import Answered, StoredCall, stored_call
from .paths import READABLE, Readable
from .service import JudgedCall, Permissions, as_accesses, live
from .unmatched import unmatched_rules

__all__ = [
    "READABLE", "Answered", "JudgedCall", "Permissions", "Readable", "StoredCall", "as_accesses", "live", "stored_call",
    "unmatched_rules",
]  # fmt: skip
