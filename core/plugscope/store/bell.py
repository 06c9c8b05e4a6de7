"""Wakes those who wait for a row to change. It carries no data, and a lost ring only costs time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from plugscope_runtime.lowlevel import Latch

_LONGEST_POLL = 2  # seconds: often enough to renew a lease


class Listener:
    def __init__(self, poll: float) -> None:
        self._poll = poll
        self._rung = Latch()

    def hear(self) -> None:
        self._rung.set()

    async def wait(self) -> None:
        """Return when the row is worth reading again: on a ring since the last wait, or else after a while."""
        await self._rung.wait_for(self._poll)
        self._rung = Latch()


class Bell:
    """Is heard within one Host. A store that can reach other workers overrides `ring`."""

    poll = 0.25
    """Seconds after which a listener looks anyway."""

    def __init__(self) -> None:
        self._listeners: dict[str, set[Callable[[], None]]] = {}

    def ring(self, topic: str) -> None:
        """Call it after the write has returned."""
        for hear in self._listeners.get(topic, ()):
            hear()

    def add(self, topic: str, hear: Callable[[], None]) -> None:
        self._listeners.setdefault(topic, set()).add(hear)

    def remove(self, topic: str, hear: Callable[[], None]) -> None:
        self._listeners[topic].remove(hear)
        if not self._listeners[topic]:
            del self._listeners[topic]

    @contextmanager
    def listening(self, topic: str) -> Iterator[Listener]:
        """Enter it before the first read."""
        # The more there are, the less often each looks, or a thousand idle ones would fill a core.
        listener = Listener(max(self.poll, min(_LONGEST_POLL, len(self._listeners) / 200)))
        self.add(topic, listener.hear)
        try:
            yield listener
        finally:
            self.remove(topic, listener.hear)
