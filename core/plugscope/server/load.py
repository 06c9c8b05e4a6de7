"""What a server is running, its limits, and draining it."""

from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio
from attrs import frozen
from returns.result import Result
from starlette.exceptions import HTTPException
from starlette.types import Receive

from plugscope import Location
from plugscope_api import HostClosed, LocationRef, SessionError, StoreError, Turn
from plugscope_runtime import Effect, Scope, run
from plugscope_runtime.lowlevel import Latch

_LAST_WORDS_SECONDS = 1  # for the last events to be stored and sent
_STOPPING = "The server is stopping. Ask another, or this one again later."


@frozen(kw_only=True)
class Limits:
    """The most that one worker of a Server takes on."""

    body: int = 8 << 20
    """Bytes in a request."""
    runs: int = 1024
    """Prompts and calls, queued or running."""
    tenant_runs: int = 256
    """The same, for one Location."""
    tenant_watchers: int = 512
    """Event streams and waits, for one Location."""
    stream: float = 300
    """Seconds after which an event stream ends, so that its client is authenticated anew."""
    drain: float = 20
    """Seconds for runs to end by themselves when the server stops."""


class Load:
    """What a Server is running. Operations have tasks of their own, so that they outlive their requests."""

    def __init__(self, scope: Scope, limits: Limits) -> None:
        self._scope = scope
        self._limits = limits
        self._runs: Counter[LocationRef] = Counter()
        self._watchers: Counter[LocationRef] = Counter()
        self._watching: set[anyio.CancelScope] = set()
        self._running = 0
        self._draining = False
        self._idle = Latch()

    async def perform(self, effect: Effect[Any, Exception, Any], runs_in: Location | None) -> Result[Any, Exception]:
        """With `runs_in` it counts as a run, until the turn that it may have begun has ended."""
        answered = Latch()
        outcome: Result[Any, Exception] | Exception = HTTPException(503, _STOPPING)

        async def work() -> None:
            nonlocal outcome
            try:
                try:
                    outcome = await run(effect)
                except Exception as defect:
                    outcome = defect
                    return
                finally:
                    answered.set()
                if runs_in and isinstance(turn := outcome.value_or(None), Turn):
                    with suppress(SessionError, StoreError, HostClosed):
                        await runs_in.session.wait(turn.session_id, turn.id)
            finally:
                if runs_in:
                    self._dismiss(runs_in.ref)

        self._require_open()
        if runs_in:
            self._admit(runs_in.ref)
        self._scope.spawn(work, eager=True)
        await answered.wait()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def watch(self, here: Location, receive: Receive, fn: Callable[[], Awaitable[Any]]) -> Any:
        """Run what only looks on, for as long as its client stays and the server serves. Gives None if cut short."""
        self._require_open()
        if self._watchers[here.ref] >= self._limits.tenant_watchers:
            raise HTTPException(429, "Too many event streams and waits are open. Close some.")

        async def stop_when_gone() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            stop.cancel()

        self._watchers[here.ref] += 1
        self._watching.add(stop := anyio.CancelScope())
        try:
            async with Scope("watcher") as scope:
                scope.spawn(stop_when_gone)
                with stop:
                    return await fn()
        finally:
            self._watching.remove(stop)
            _count_out(self._watchers, here.ref)
        return None

    async def drain(self, seconds: float) -> None:
        """Refuse new runs, give those under way `seconds`, and then end everything."""
        self._draining = True
        if self._running:
            await self._idle.wait_for(seconds)
        await self._scope.close()
        if self._watching:
            for stop in self._watching:
                stop.deadline = min(stop.deadline, anyio.current_time() + _LAST_WORDS_SECONDS)
            await anyio.sleep(_LAST_WORDS_SECONDS)

    def _require_open(self) -> None:
        if self._scope.closing:
            raise HTTPException(503, _STOPPING)

    def _admit(self, ref: LocationRef) -> None:
        if self._draining:
            raise HTTPException(503, _STOPPING)
        if self._running >= self._limits.runs or self._runs[ref] >= self._limits.tenant_runs:
            raise HTTPException(429, "Too many prompts and calls are under way. Wait for some, or interrupt them.")
        self._running += 1
        self._runs[ref] += 1

    def _dismiss(self, ref: LocationRef) -> None:
        self._running -= 1
        _count_out(self._runs, ref)
        if self._draining and not self._running:
            self._idle.set()


def _count_out(counts: Counter[LocationRef], ref: LocationRef) -> None:
    counts[ref] -= 1
    if not counts[ref]:
        del counts[ref]  # or every Location that was ever served would stay
