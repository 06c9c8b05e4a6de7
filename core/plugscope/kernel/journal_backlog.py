"""The events that a worker has gathered for a journal, and has yet to store."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from attrs import Factory, define, evolve

from plugscope.store import Fence
from plugscope_api import Event

from .journal_table import Entry
from .state.events import BACKLOG

BACKLOG_BYTES = 32 * 1024 * 1024
_MAX_JOINED = 4096  # characters

Gathered = tuple[Entry, tuple[Fence, ...]]
"""An event, and the fences that it was emitted in."""


@define
class _Pieces:
    """Events that each carry the next piece of one text, and that will be stored as one."""

    first: Any
    texts: list[str] = Factory(list)
    """Those after the first."""
    size: int = 0

    def take(self, event: Any) -> bool:
        """Add an event's text, if it is the next piece."""
        first, whole = self.first, event.piece_of
        if type(event) is not type(first) or getattr(event, whole) != getattr(first, whole):
            return False
        self.size += len(event.text)
        if fits := self.size <= _MAX_JOINED:
            self.texts.append(event.text)
        return fits

    def joined(self) -> Event:
        event: Event = evolve(self.first, text="".join((self.first.text, *self.texts))) if self.texts else self.first
        return event


class Backlog:
    """Events in their order, bounded in number and in bytes. `encode` gives an event as it is stored."""

    def __init__(self, encode: Callable[[Event], Entry]) -> None:
        self._encode = encode
        self._waiting: deque[tuple[Entry | _Pieces, tuple[Fence, ...]]] = deque()
        self._bytes = 0
        self._growing: dict[str | None, _Pieces] = {}
        """By subject, where its newest event is a piece of a text."""

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, event: Event, subject: str | None, fences: tuple[Fence, ...]) -> int:
        """Add an event, and say how many of the oldest were dropped to make room."""
        entry: Entry | _Pieces
        if not event.piece_of:
            self._growing.pop(subject, None)
            entry = self._encode(event)
        elif subject in self._growing and self._growing[subject].take(event):
            return 0
        else:
            entry = self._growing[subject] = _Pieces(event)
        self._waiting.append((entry, fences))
        self._bytes += _size(entry)
        dropped = 0
        while len(self._waiting) > BACKLOG or self._bytes > BACKLOG_BYTES:
            self._bytes -= _size(self._waiting.popleft()[0])
            self._growing.clear()
            dropped += 1
        return dropped

    def take(self) -> list[Gathered]:
        """Empty it, and give what it held."""
        waiting, self._waiting, self._bytes, self._growing = self._waiting, deque(), 0, {}
        return [(self._encode(it.joined()) if isinstance(it, _Pieces) else it, fences) for it, fences in waiting]


def _size(entry: Entry | _Pieces) -> int:
    """What it counted for when it began to wait. Pieces add at most `_MAX_JOINED` to that."""
    return len(entry.first.text if isinstance(entry, _Pieces) else entry.record)
