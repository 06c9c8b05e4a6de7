"""Decides whether a call may go ahead."""

from .paths import READABLE, Readable
from .service import Permissions, live

__all__ = ["READABLE", "Permissions", "Readable", "live"]
