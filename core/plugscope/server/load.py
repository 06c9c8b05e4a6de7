"""What a server is running, its limits, and draining it."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import Any

import anyio
from attrs import Factory, define
from returns.result import Result
from starlette.exceptions import HTTPException
from starlette.types import Receive

from plugscope import Host, Location
from plugscope.kernel import Journal
from plugscope_api import (
    ConfigError,
    DuplicateId,
    HostClosed,
    LocationRef,
    SessionError,
    StoreError,
    Turn,
    TurnResumed,
    TurnSuspended,
)
from plugscope_runtime import Effect, Fiber, Scope, run
from plugscope_runtime.lowlevel import Latch

from .limits import Limits, Quota

_LAST_WORDS_SECONDS = 1  # for the last events to be stored and sent
_FIRST_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 1.0, 30
_STOPPING = "The server is stopping. Ask another, or this one again later."


@define(eq=False)
class _Task:
    """An operation, and then the wait for the turn that it began."""

    slot: ExitStack = Factory(ExitStack)
    """Closing it gives back what it has of the limits."""
    outcome: Result[Any, Exception] | Exception | None = None
    answered: Latch = Factory(Latch)
    news: Latch = Factory(Latch)
    """Is set when it is answered, or its turn is suspended."""
    suspended: bool = False
    awaited: bool = True
    stop: anyio.CancelScope = Factory(anyio.CancelScope)

    def end_if_needless(self) -> None:
        if self.suspended and not self.awaited:
            self.stop.cancel()


class Load:
    """What a Server is running. Operations have tasks of their own, so that they outlive their requests.

    A turn has a slot from its prompt until it ends or its session is suspended, and again on a worker that resumes it.
    """

    def __init__(self, host: Host[Any], scope: Scope, limits: Limits) -> None:
        self.bytes = Quota(limits.bytes, limits.tenant_bytes, "Too much data is under way. Wait for some of it.")
        self._runs = Quota(
            limits.runs,
            limits.tenant_runs,
            "Too many prompts and calls are under way. Wait for some, or interrupt them.",
        )
        self._calls = Quota(None, limits.runs, "")  # the runs that are no turns
        self._watchers = Quota(None, limits.tenant_watchers, "Too many event streams and waits are open. Close some.")
        self.host = host
        self._served: dict[LocationRef, Location] = {}
        self._scope = scope
        self._sessions: dict[tuple[LocationRef, str], tuple[list[_Task], Fiber[None, Any]]] = {}
        """Those with a slot, and the task that looks whether their session is suspended."""
        self._watching: set[anyio.CancelScope] = set()
        scope.spawn(self._follow_turns, eager=True)

    def serve(self, here: Location) -> Journal:
        """Take note of a Location, and store its events from now on, so that none that a request causes is missed."""
        self._served[here.ref] = here
        return self.host.journal(here)

    async def perform(self, effect: Effect[Any, Exception, Any]) -> Result[Any, Exception]:
        """Run an operation that needs no slot."""
        self._require_open()
        self._scope.spawn(self._work, task := _Task(), effect, eager=True)
        await task.answered.wait()
        return _outcome(task)

    async def run(
        self, effect: Effect[Any, Exception, Any], here: Location, session_id: str | None, size: int, receive: Receive
    ) -> Result[Any, Exception]:
        """Run an operation in a slot, which holds `size` bytes too. With a `session_id`, it begins a turn there."""
        self._require_open()
        if self.host.draining:
            raise HTTPException(503, _STOPPING)
        with ExitStack() as slot:
            slot.enter_context(self._runs.holding(here.ref))
            slot.enter_context(self.bytes.holding(here.ref, size))
            task = self._start(slot.pop_all(), effect, here, session_id)
        try:
            await task.news.wait()
            if not task.answered.is_set:
                await self._while_connected(receive, task.answered.wait)
            return _outcome(task)
        finally:
            task.awaited = False
            task.end_if_needless()

    async def watch(self, here: Location, receive: Receive, fn: Callable[[], Awaitable[Any]]) -> Any:
        """Run what only looks on, for as long as its client stays and the server serves. Gives None if cut short."""
        self._require_open()
        with self._watchers.holding(here.ref):
            return await self._while_connected(receive, fn)

    async def drain(self, seconds: float) -> None:
        """Refuse new runs, and give those under way `seconds`. Then end all but the turns, which are the Host's."""
        self.host.draining = True
        if not self._scope.closing:  # in the scope, so that whichever drain ends first ends them all
            await self._scope.spawn(self._wait_for_runs).done.wait_for(seconds)
        await self._scope.close()
        if self._watching:
            for stop in self._watching:
                stop.deadline = min(stop.deadline, anyio.current_time() + _LAST_WORDS_SECONDS)
            await anyio.sleep(_LAST_WORDS_SECONDS)

    async def _wait_for_runs(self) -> None:
        await self._calls.unused()
        await self.host.drain()
        with anyio.move_on_after(_LAST_WORDS_SECONDS):  # a turn that is left to another worker keeps its slot
            await self._runs.unused()

    def _start(self, slot: ExitStack, effect: Effect[Any, Any, Any], here: Location, session_id: str | None) -> _Task:
        task = _Task(slot)
        if session_id is None:
            slot.enter_context(self._calls.holding(here.ref, force=True))
        else:
            if (key := (here.ref, session_id)) not in self._sessions:
                self._sessions[key] = [], self._scope.spawn(self._look_for_suspension, here, session_id)
            self._sessions[key][0].append(task)
            slot.callback(self._forget, key, task)
        self._scope.spawn(self._work, task, effect, here, eager=True)
        return task

    async def _work(self, task: _Task, effect: Effect[Any, Exception, Any], here: Location | None = None) -> None:
        with task.slot, task.stop:
            try:
                task.outcome = result = await run(effect)
            except Exception as defect:
                task.outcome = defect
                return
            finally:
                task.answered.set()
                task.news.set()
            turn = getattr(value := result.value_or(None), "turn", value)  # a stream has its own
            if here and isinstance(turn, Turn) and turn.status in ("queued", "running"):
                with suppress(SessionError, StoreError, HostClosed):
                    await here.session.wait(turn.session_id, turn.id)

    async def _follow_turns(self) -> None:
        async with self.host.subscribe((TurnSuspended, TurnResumed)) as events:
            async for event in events:
                if isinstance(event, TurnSuspended):
                    self._suspended(event.location, event.session_id)
                elif isinstance(event, TurnResumed) and (here := self._served.get(event.location)):
                    (slot := ExitStack()).enter_context(self._runs.holding(here.ref, force=True))
                    waiting = here.session.wait(event.session_id, event.turn.id)
                    self._start(slot, waiting, here, event.session_id).awaited = False

    async def _look_for_suspension(self, here: Location, session_id: str) -> None:
        """No event tells of one that came before the request, or that is on another worker."""
        pause = _FIRST_LOOK_SECONDS
        while True:
            await anyio.sleep(pause)
            pause = min(2 * pause, _LONGEST_LOOK_SECONDS)
            with suppress(SessionError, StoreError, HostClosed, ConfigError, DuplicateId):
                if await here.session.turns(session_id, status="suspended", limit=1):
                    self._suspended(here.ref, session_id)

    def _suspended(self, location: LocationRef, session_id: str) -> None:
        """Free the slots of a suspended turn, and of the prompts that are queued behind it."""
        tasks, _ = self._sessions.get((location, session_id), ([], None))
        for task in [*tasks]:
            task.suspended = True
            task.slot.close()
            task.news.set()
            task.end_if_needless()

    def _forget(self, key: tuple[LocationRef, str], task: _Task) -> None:
        tasks, looking = self._sessions[key]
        tasks.remove(task)
        if not tasks:
            del self._sessions[key]
            looking.interrupt()

    async def _while_connected(self, receive: Receive, fn: Callable[[], Awaitable[Any]]) -> Any:
        async def stop_when_gone() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            stop.cancel()

        self._watching.add(stop := anyio.CancelScope())
        try:
            async with Scope("watcher") as scope:
                scope.spawn(stop_when_gone)
                with stop:
                    return await fn()
        finally:
            self._watching.remove(stop)
        return None

    def _require_open(self) -> None:
        if self._scope.closing:
            raise HTTPException(503, _STOPPING)


def _outcome(task: _Task) -> Result[Any, Exception]:
    if task.outcome is None:
        raise HTTPException(503, "The server is stopping. A prompt goes on: send it to another with the same `key`.")
    if isinstance(task.outcome, Exception):
        raise task.outcome
    return task.outcome
