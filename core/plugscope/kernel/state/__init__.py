"""What a Location knows at one moment, and how that changes under running work."""

from .events import EVENTS, EventBus, Stream
from .generation import Entry, Generation, Table
from .member import Handler, Member, Transform
from .registry import Lease, Registry, current_lease
from .work import Work, acts

__all__ = [
    "EVENTS", "Entry", "EventBus", "Generation", "Handler", "Lease", "Member", "Registry", "Stream", "Table",
    "Transform", "Work", "acts", "current_lease",
]  # fmt: skip
