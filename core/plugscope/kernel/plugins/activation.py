"""Activation: a Location's one writer. Callers ask for a round and wait; cancelling them only ends their wait."""

from __future__ import annotations

import builtins
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import anyio
from attrs import Factory, define
from returns.result import Failure

from plugscope.log import logger, trace
from plugscope_api import (
    ConfigChanged,
    ConfigError,
    DuplicateId,
    HostClosed,
    Outcome,
    PluginSettled,
    PluginStatus,
    Problem,
)
from plugscope_runtime import Fiber, Scope
from plugscope_runtime.lowlevel import Latch

from ..config import CONFIG, Config
from ..sources import Scan, SdkPlugins, Seen, Selection, Selector, Watcher, scan
from ..state import Registry, Table, acts, current_lease
from .instance import Starter
from .round import Roster, Round
from .status import status_of


@define
class Request:
    rescan: bool = False
    waited_for: bool = False
    result: dict[str, Outcome] | Exception = Factory(lambda: HostClosed("the Host closed before the round ended"))
    done: Latch = Factory(Latch)

    async def outcomes(self) -> Mapping[str, Outcome]:
        self.waited_for = True
        await self.done.wait()
        if isinstance(self.result, Exception):
            raise self.result
        return self.result


class Activation:
    def __init__(
        self,
        scope: Scope,
        registry: Registry,
        starter: Starter,
        selector: Selector,
        sdk: SdkPlugins,
        watcher: Watcher,
        load_config: Callable[[Seen], Config],
    ) -> None:
        self._scope = scope
        self._registry = registry
        self._starter = starter
        self._selector = selector
        self._sdk = sdk
        self._watcher = watcher
        self._load_config = load_config
        self._roster = Roster()
        self._scan: Scan | None = None
        self._selection = Selection()
        self._rejected: ConfigError | DuplicateId | None = None
        self._next: Request | None = None
        self._writing = False
        self._round: Round | None = None
        self._tasks: set[Fiber[Any, Any]] = set()
        registry.on_release = self._released
        scope.defer(self._close)

    async def list(self) -> list[PluginStatus]:
        slots, generation = self._roster.slots, self._registry.current
        statuses = [status_of(each, slots.get(each.id), generation) for each in self._selection.candidates]
        return statuses + self._selection.idle

    async def problems(self) -> builtins.list[Problem]:
        problems = [*(self._scan.config.problems if self._scan else ()), *self._selection.problems]
        if isinstance(self._rejected, ConfigError):
            return [self._rejected.problem, *problems]
        return [Problem(str(self._rejected), error=True), *problems] if self._rejected else problems

    @acts
    async def refresh(self) -> dict[str, Outcome]:
        return dict(await self.request(rescan=True).outcomes())

    def request(self, *, rescan: bool) -> Request:
        """Ask for a round that begins after now. Requests that arrive together share one."""
        if self._scope.closing:
            refused = Request()
            refused.done.set()
            return refused
        request = self._next = self._next or Request()
        request.rescan |= rescan
        if not self._writing:
            self._writing = True
            self._spawn(self._write)
        return request

    async def settled(self) -> None:
        while running := [task for task in self._tasks if task.exit is None]:
            await running[0].done.wait()

    @property
    def restartable(self) -> bool:
        """Whether a cold start would bring back what is serving. An old version of a file would be lost."""
        slots = self._roster.slots.values()
        stranded = any(slot.serving and slot.failed and slot.serving.candidate.origin != "sdk" for slot in slots)
        return not (self._writing or self._roster.retired or self._rejected or stranded)

    def _spawn(self, fn: Callable[[], Awaitable[None]]) -> None:
        token = current_lease.set(None)  # a tool may ask for a round, which is no part of its work
        self._tasks = {task for task in self._tasks if task.exit is None} | {self._scope.spawn(fn)}
        current_lease.reset(token)

    async def _write(self) -> None:
        while (request := self._next) is not None:
            self._next = None
            try:
                request.result = await self._run(request.rescan)
            except Exception as error:
                request.result = error
                if isinstance(error, ConfigError | DuplicateId):
                    self._rejected = error
                if not request.waited_for:
                    reason = str(error) if error is self._rejected else trace(error)
                    logger(location=str(self._starter.events.location)).error("round rejected", reason=reason)
            finally:
                request.done.set()
        self._writing = False
        self._released()

    async def _run(self, rescan: bool) -> dict[str, Outcome]:
        found = await self._look() if rescan or self._scan is None else self._scan
        selection = await self._selector.select(found)
        given = self._registry.current.given
        changed = self._scan is None or self._scan.config != found.config
        if changed:
            given = {CONFIG: Table({"config": found.config})}
        round = self._round = Round(self._roster, self._registry, self._starter, self._sdk)

        def published() -> None:
            if changed and self._scan is not None:
                self._starter.events.emit(ConfigChanged(self._starter.events.location))
            self._scan, self._selection = found, selection

        await round.run(selection.candidates, given, published)
        self._round = None
        if rescan:
            self._rejected = None
        elif self._rejected is not None:  # the embedder's change may have settled it
            self.request(rescan=True)
        self._announce(round)
        return round.outcomes

    async def _look(self) -> Scan:
        seen = Seen()
        try:
            return await anyio.to_thread.run_sync(lambda: scan(self._load_config(seen), seen))
        finally:
            self._watcher.follow(self, seen, lambda: self.request(rescan=True))

    def _announce(self, round: Round) -> None:
        events = self._starter.events
        for id in round.news:
            result = round.outcomes[id]
            outcome: Any = result.failure() if isinstance(result, Failure) else result.unwrap()
            if isinstance(result, Failure):
                logger(plugin=id, location=str(events.location)).warning("plugin failed", reason=str(outcome))
            if events.heard:
                events.emit(PluginSettled(events.location, id, outcome))

    def _released(self) -> None:
        roster, registry = self._roster, self._registry
        if self._scope.closing:
            return
        if roster.draining_after is not None and not registry.holds(0, roster.draining_after):
            roster.draining_after = None
            self.request(rescan=False)
        if any(old.state == "retired" and not registry.holds(*old.generations) for old in roster.retired):
            self._spawn(self._reap)

    async def _reap(self) -> None:
        await self._roster.reap(self._registry)

    async def _close(self) -> None:
        self._watcher.drop(self)
        if self._next is not None:
            self._next.done.set()
        unpublished = [i for i in self._round.lineup.values() if i and i.state == "starting"] if self._round else []
        serving = [slot.serving for c in self._selection.candidates if (slot := self._roster.slots.get(c.id))]
        for instance in reversed((*serving, *self._roster.retired, *unpublished)):
            if instance is not None:
                await instance.close()
        self._selector.close()
