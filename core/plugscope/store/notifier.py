"""Wakes those who wait for a row to change. A notification carries no data, and a lost one only costs time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Self

from plugscope_runtime.lowlevel import Latch

_LONGEST_POLL = 2  # seconds: often enough to renew a claim


class Notifier:
    """A store's table of who waits for which topic. This one reaches one process; PostgreSQL's reaches every worker."""

    poll = 0.25
    """Seconds after which a listener looks anyway."""

    def __init__(self) -> None:
        self._callbacks: dict[str, set[Callable[[], None]]] = {}

    def notify(self, topic: str) -> None:
        """Wake all who wait for the topic. Call it after the write has returned."""
        for callback in self._callbacks.get(topic, ()):
            callback()

    def add(self, topic: str, callback: Callable[[], None]) -> None:
        """Call `callback` at each notification of the topic."""
        self._callbacks.setdefault(topic, set()).add(callback)

    def remove(self, topic: str, callback: Callable[[], None]) -> None:
        """Undo `add`."""
        self._callbacks[topic].remove(callback)
        if not self._callbacks[topic]:
            del self._callbacks[topic]

    def listening(self, topic: str) -> Listener:
        """A Listener for a `with` block. Enter it before the first read."""
        # The more there are, the less often each looks, or a thousand idle ones would fill a core.
        return Listener(self, topic, max(self.poll, min(_LONGEST_POLL, len(self._callbacks) / 200)))


class Listener:
    """One task's wait for a topic."""

    def __init__(self, notifier: Notifier, topic: str, poll: float) -> None:
        self._notifier = notifier
        self._topic = topic
        self._poll = poll
        self._notified = Latch()

    async def wait(self) -> None:
        """Return when the row is worth reading again: on a notification since the last wait, or else after a while."""
        await self._notified.wait_for(self._poll)
        self._notified = Latch()

    def _wake(self) -> None:
        self._notified.set()

    def __enter__(self) -> Self:
        self._notifier.add(self._topic, self._wake)
        return self

    def __exit__(self, *exception: object) -> None:
        self._notifier.remove(self._topic, self._wake)
