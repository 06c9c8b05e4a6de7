"""Delivers a Location's events. Emitting never waits, and a subscriber's backlog is bounded."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from math import inf
from time import monotonic
from typing import Any, Self

from anyio.lowlevel import checkpoint

from plugscope_api import Event, Gap, HookPoint, LocationRef
from plugscope_runtime.lowlevel import Latch, checkpoint_if_cancelled

BACKLOG = 4096
_BURST = 256  # events that a reader takes before it lets other tasks run
_PATIENCE = 10  # seconds after which a reader that has not come back is taken to have left for good
EVENTS = HookPoint("event", Event, observes=True)
"""Plugins' subscriptions are kept among their hooks, so that delivery changes version at publication."""


class Stream:
    """One subscriber's events, oldest first. `len` is how many it has yet to read."""

    def __init__(self, kind: Any, on_close: Callable[[Stream], None]) -> None:
        if not all(isinstance(k, type) and issubclass(k, Event) for k in (kind if isinstance(kind, tuple) else [kind])):
            raise TypeError(f"subscribe to an Event class such as SessionIdle, or a tuple of them, not {kind!r}")
        self._kind = kind
        self._on_close = on_close
        self._backlog: deque[Event] = deque(maxlen=BACKLOG)
        self._missed = 0
        self._reads = 0
        self._closed = False
        self._ready = Latch()
        self._left_at: float | None = -inf
        """When its reader last went off with an event. None while the reader waits for one."""
        self.has_handler = False
        """Whether a plugin's handler reads it, which comes back for more however long it takes."""

    @property
    def busy(self) -> bool:
        """Whether its reader is at work on an event, or is about to be."""
        if self._left_at is None:
            return bool(self._backlog)
        return not self._closed and (self.has_handler or monotonic() - self._left_at < _PATIENCE)

    def __len__(self) -> int:
        return len(self._backlog) + self._missed

    def __bool__(self) -> bool:
        return True

    def offer(self, event: Event) -> None:
        """Add an event, if it is of a class that was subscribed to."""
        if isinstance(event, Gap):
            self._missed += event.missed
        elif isinstance(event, self._kind) and not self._closed:
            self._missed += len(self._backlog) == BACKLOG
            self._backlog.append(event)
            self._ready.set()

    def close(self) -> None:
        """Take no more events. Those that have arrived can still be read."""
        self._closed = True
        self._ready.set()
        self._on_close(self)

    def rest(self) -> list[Event]:
        """Close it, and give all that it would have."""
        self.close()
        return [Gap(self._backlog[0].location, self._missed), *self._backlog] if self._missed else [*self._backlog]

    def discard(self) -> None:
        """Close it, and drop what has not been read."""
        self._backlog.clear()
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        self._left_at = None
        self._reads += 1
        try:
            await (checkpoint_if_cancelled() if self._reads % _BURST else checkpoint())
            while not self._backlog:
                if self._closed:
                    raise StopAsyncIteration
                if self._ready.is_set:
                    self._ready = Latch()
                await self._ready.wait()
        finally:
            self._left_at = monotonic()
        if self._missed:
            missed, self._missed = self._missed, 0
            return Gap(self._backlog[0].location, missed)
        return self._backlog.popleft()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()


class Streams:
    """Some open streams."""

    def __init__(self) -> None:
        self.open: dict[Stream, None] = {}

    def subscribe(self, kind: Any) -> Stream:
        """Open one more, for the events of this class, or tuple of classes."""
        stream = Stream(kind, lambda closed: self.open.pop(closed, None))
        self.open[stream] = None
        return stream

    def close(self) -> None:
        """End them all."""
        for stream in [*self.open]:
            stream.close()


class EventBus:
    """A Location's subscribers. It outlives eviction, so that an embedder's streams do too."""

    def __init__(self, location: LocationRef) -> None:
        self.location = location
        self.listeners: Sequence[Any] = ()
        """The `offer` of each Stream of the plugins that are serving."""
        self.taps: list[Callable[[Event], object]] = []
        """An extension's own listeners, which must be quick and raise nothing."""
        self.everywhere = Streams()
        """The Kernel's streams, which hear all its Locations."""
        self._own = Streams()

    @property
    def heard(self) -> bool:
        """Whether anybody subscribes: a hot path can skip building an event."""
        return bool(self.listeners or self.taps or self._own.open or self.everywhere.open)

    @property
    def busy(self) -> bool:
        """Whether a plugin has yet to finish with an event."""
        return any(offer.__self__.busy for offer in self.listeners)

    def emit(self, event: Event) -> None:
        """Give an event to every subscriber, without waiting for any."""
        for listener in (*self.listeners, *self.taps):
            listener(event)
        for stream in (*self._own.open, *self.everywhere.open):
            stream.offer(event)

    def subscribe(self, kind: Any) -> Stream:
        """A stream of the events of this class, or tuple of classes, from now on."""
        return self._own.subscribe(kind)

    def close(self) -> None:
        """End the Location's own streams."""
        self._own.close()
