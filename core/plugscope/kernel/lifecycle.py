"""Lifecycle: how an extension's services hear that their Location has started, and that it is stopping."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Never

import anyio

from plugscope.log import logger, trace
from plugscope_api import LocationRef
from plugscope_runtime import Fiber

from .rounds.rounds import Request
from .state.work import Work

Step = Callable[[], Awaitable[object]]


class Lifecycle:
    """A service of each Location, with which an extension's `location_layer` asks for a call at either end of its run.

    A Location that was evicted starts anew, with a new Lifecycle. What a callback raises is logged.
    """

    def __init__(self, location: LocationRef, work: Work, deadline: float) -> None:
        self._location = location
        self._work = work
        self._deadline = deadline
        self._after_start: list[Step] = []
        self._before_stop: list[Step] = []
        self._starting: Fiber[None, Never] | None = None

    def after_start(self, step: Step) -> None:
        """Run `step` as work of its own, once the first round has been published. No caller waits for it."""
        self._after_start.append(step)

    def before_stop(self, step: Step) -> None:
        """Run `step` when new work is refused, and before running work is waited for. It has the `cleanup` timeout."""
        self._before_stop.append(step)

    def start(self, first_round: Request) -> None:
        """For the kernel: the first round has been asked for."""
        if self._after_start:
            self._starting = self._work.spawn(self._start, first_round, inherit=False)

    async def started(self) -> None:
        """Wait for the steps that were given to `after_start`."""
        if self._starting is not None:
            await self._starting.done.wait()

    async def stop(self, grace: float) -> None:
        """For the kernel: refuse new work, run the steps of `before_stop`, and give running work so many seconds."""
        self._work.closing = True
        while self._before_stop:
            with anyio.move_on_after(self._deadline):
                await self._run(self._before_stop.pop())
        await self._work.finish(grace)

    async def _start(self, first_round: Request) -> None:
        await first_round.done.wait()
        for step in () if isinstance(first_round.result, Exception) else self._after_start:
            if not self._work.closing:
                await self._run(step)

    async def _run(self, step: Step) -> None:
        try:
            await step()
        except Exception as error:
            logger(location=str(self._location)).error("work crashed", exception=trace(error))
