"""Monitor: what a Kernel's activities share, and what it knows of them all."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from math import inf
from time import monotonic
from typing import Any, Never, Protocol

from plugscope.log import logger
from plugscope_api import Inspection, LocationInspection
from plugscope_api.deadlines import current_activity
from plugscope_runtime import Gen, Scope, effect, subscope
from plugscope_runtime.lowlevel import Latch, running_trio

from ..settings import Timeouts
from .deadlines import Timer
from .frames import Stack, entered, line_in, outline
from .stalls import StallWatch
from .telemetry import Metric, Telemetry, has_provider

_LOOK_SECONDS = 1
_STALLS = Metric("plugscope.stall.duration", "histogram", "s", "How long one callback blocked the event loop.")


class Culprit(Protocol):
    """The plugin whose code is blocking the event loop."""

    @property
    def fields(self) -> dict[str, Any]:
        """What the log says of it."""

    def announce(self) -> None:
        """Emit its event."""


class Watched(Protocol):
    """A running Location."""

    def inspect(self) -> LocationInspection: ...
    def blame(self, stack: Stack, seconds: float) -> Culprit | None: ...


class Monitor:
    """A service of the Kernel's: the timer of its deadlines, the application's telemetry, and its running Locations."""

    def __init__(self, timeouts: Timeouts) -> None:
        self.timeouts = timeouts
        self.timer = Timer()
        self.locations: dict[Watched, None] = {}
        self.telemetry: Telemetry | None = None
        """None until the application is seen to have a provider."""
        self._found = Latch()
        self.next_look = 0.0
        trio = running_trio()
        self.current_task: Callable[[], Any] = trio.lowlevel.current_task if trio else asyncio.current_task

    @staticmethod
    @effect
    def open(timeouts: Timeouts) -> Gen[Monitor, Never, Scope]:
        """A Monitor whose timer and thread run until the Scope closes."""
        monitor, scope = Monitor(timeouts), (yield from subscope("monitor"))
        if timeouts.stall < inf:
            scope.defer(StallWatch(timeouts.stall, monitor._stalled).stop)
        scope.spawn(monitor.timer.run)
        return monitor

    def inspect(self) -> Inspection:
        """See `Kernel.inspect`."""
        return Inspection(tuple(location.inspect() for location in self.locations))

    def look_for_telemetry(self) -> Telemetry | None:
        """`telemetry`, after a look for a provider. That is too slow to do for every activity."""
        self.next_look = monotonic() + _LOOK_SECONDS
        if self.telemetry is None and (has_provider("trace") or has_provider("metrics")):
            self.telemetry = Telemetry()
            self._found.set()
        return self.telemetry

    async def wait_for_telemetry(self) -> Telemetry:
        """`telemetry`, once there is any."""
        self.look_for_telemetry()
        await self._found.wait()
        assert self.telemetry is not None
        return self.telemetry

    def trace_context(self) -> dict[str, str]:
        """The current span's identity, for work that will be done on its behalf in another task or process."""
        return {} if (telemetry := self.look_for_telemetry()) is None else telemetry.carrier()

    def detach(self) -> None:
        """Have the rest of this task be no part of the work that started it."""
        current_activity.set(None)
        if self.telemetry is not None:
            self.telemetry.leave_trace()

    def _stalled(self, stack: Stack, seconds: float) -> Callable[[float], object]:
        """In the watching thread. The log hears at once; subscribers and metrics can only once the loop runs again."""
        culprits = [*filter(None, (location.blame(stack, seconds) for location in [*self.locations]))]
        if not culprits and entered(stack):
            return lambda _: None  # another Kernel's plugin, which that one names
        fields = culprits[0].fields if culprits else {"line": line_in(stack)}
        if len(culprits) > 1:  # its code runs in each of them, and nothing says for which this is
            del fields["location"]
        log = logger(**fields)
        log.warning("event loop blocked", seconds=round(seconds, 1), exception=outline(stack))

        def ended(seconds: float) -> None:
            log.info("event loop runs again", seconds=round(seconds, 1))
            for culprit in culprits:
                culprit.announce()
            if self.telemetry is not None:
                self.telemetry.record(_STALLS, seconds, {"plugscope.plugin.id": fields.get("plugin")})

        return ended
