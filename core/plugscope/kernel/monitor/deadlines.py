"""Deadlines: one timer for a Kernel, which counts the time of all that has one.

Nearly all work ends long before its deadline, so none gets a timer of its own. The timer counts only its own ticks:
while the event loop is blocked or the process is stopped, nobody else's time is used up.
"""

from __future__ import annotations

from math import inf
from typing import Any, Protocol, Self

import anyio

from plugscope_runtime.lowlevel import Latch, cancel_scope

_TICKS = 20
_MAX_TICK = 1


class Timed(Protocol):
    """What a Deadline asks of its activity."""

    people: int
    overdue: bool

    def line(self) -> str | None: ...


class Timer:
    """Counts time for a Kernel's deadlines. While there are none, it sleeps."""

    def __init__(self) -> None:
        self.deadlines: dict[Deadline, None] = {}
        self.tick = inf
        self._sooner = Latch()

    def hurry(self, tick: float) -> None:
        """Tick at least this often, from now."""
        self.tick = tick
        self._sooner.set()

    async def run(self) -> None:
        """Tick until cancelled."""
        while True:
            tick, began, self._sooner = self.tick, anyio.current_time(), Latch()
            hurried = await self._sooner.wait_for(tick)
            passed = min(tick, anyio.current_time() - began)
            ticks = [deadline.count(passed) for deadline in [*self.deadlines]]
            if not hurried:
                self.tick = min(ticks, default=inf)


class Deadline:
    """A `with` block that is cancelled, and left quietly, once its activity has taken so many `seconds`.

    Time that the activity spends waiting for a person is not counted.
    """

    __slots__ = ("_activity", "_counting", "_spent", "_stop", "_timer", "line", "seconds")

    def __init__(self, timer: Timer, seconds: float, activity: Timed) -> None:
        self.seconds = seconds
        self.line: str | None = None
        """Where the work was when its time ran out."""
        self._timer = timer
        self._activity = activity
        self._spent, self._counting = 0.0, False

    def __enter__(self) -> Self:
        if self.seconds < inf:
            self._stop = cancel_scope().__enter__()
            timer = self._timer
            timer.deadlines[self] = None
            if timer.tick > _MAX_TICK or timer.tick > self.seconds / _TICKS:
                timer.hurry(min(_MAX_TICK, self.seconds / _TICKS))
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        del self._activity  # which may hold this
        if self.seconds == inf:
            return False
        del self._timer.deadlines[self]
        return self._stop.__exit__(kind, error, traceback)

    def restart(self) -> None:
        """Give it the whole time again."""
        self._spent, self._counting = 0.0, False

    def count(self, passed: float) -> float:
        """Take a tick's time off, if it was working at both ends of that. Returns how soon it needs the next."""
        activity = self._activity
        if activity.overdue:
            return inf
        if activity.people:
            self._counting = False
            return self.seconds / _TICKS
        self._spent += passed if self._counting else 0
        self._counting = True
        if self._spent >= self.seconds:
            activity.overdue, self.line = True, activity.line()
            self._stop.cancel()
        return min(_MAX_TICK, self.seconds / _TICKS)
