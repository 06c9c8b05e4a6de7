"""Rounds: a Location's one writer. Callers ask for a round and wait; cancelling them only ends their wait."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Mapping
from contextvars import copy_context
from functools import partial
from typing import Any

import anyio
from attrs import Factory, define

from plugscope.log import logger, trace
from plugscope_api import (
    ConfigChanged,
    ConfigError,
    DuplicateId,
    HostClosed,
    Outcome,
    PluginStatus,
    Problem,
    implementation,
)
from plugscope_runtime import Fiber, Scope
from plugscope_runtime.lowlevel import Latch, run_in

from ..config import CONFIG, BaseConfig
from ..sources import Scan, SdkPlugins, Seen, Selection, Selector, Watcher, scan
from ..state.generation import Generation, Table
from ..state.registry import Registry
from ..state.version import with_dependants
from ..state.work import Work
from .inspector import Inspector
from .launcher import Launcher
from .lineup import Lineup
from .reporting import RoundActivity
from .round import Round


@define
class Request:
    """A wish for a round. Those that arrive while one is under way share the next."""

    rescan: bool = False
    ids: set[str] | None = Factory(set)
    """The plugins whose outcomes are wanted, or None for all."""
    trace: Mapping[str, str] = Factory(dict)
    """The span of whoever asked first."""
    waited_for: bool = False
    result: dict[str, Outcome] | Exception = Factory(lambda: HostClosed("the Host closed before the round ended"))
    done: Latch = Factory(Latch)

    async def outcomes(self) -> Mapping[str, Outcome]:
        """Wait for the round. Raises ConfigError or DuplicateId if it was rejected whole."""
        self.waited_for = True
        await self.done.wait()
        if isinstance(self.result, Exception):
            raise self.result
        return self.result


@define(eq=False)
class Sources:
    """Where a Location learns what it should run."""

    load_config: Callable[[Seen], BaseConfig]
    selector: Selector
    sdk: SdkPlugins
    watcher: Watcher


class Rounds:
    """Runs a Location's rounds, one at a time, and serves `ctx.plugin`.

    `served` are the plugins that were serving when the Location was last evicted, if it has been. It is kept up to date
    for the next time. `problems` gives an extension's.
    """

    def __init__(
        self,
        scope: Scope,
        registry: Registry,
        work: Work,
        launcher: Launcher,
        sources: Sources,
        served: set[str],
        problems: Callable[[Generation], Iterable[Problem]],
    ) -> None:
        self._scope = scope
        self._registry = registry
        self._work = work
        self._launcher = launcher
        self._sources = sources
        self._served = served
        self._problems = problems
        self._events = launcher.events
        self._context = copy_context()  # a round is no part of the request that asks for it
        self._lineup = Lineup()
        self._scan: Scan | None = None
        self._selection = Selection()
        self._rejected: ConfigError | DuplicateId | None = None
        self._overdue: set[str] = set()
        self._next: Request | None = None
        self._writer: Fiber[None, Any] | None = None
        self._holding = self._failed_to_open = False
        self._monitor = monitor = registry.activities.monitor
        inspector = Inspector(registry, self._events, launcher.alive, self._statuses)
        monitor.locations[inspector] = None
        scope.defer(monitor.locations.pop, inspector)
        scope.defer(self._close)

    @implementation()
    async def list(self) -> builtins.list[PluginStatus]:
        """See `PluginOperations`."""
        return self._statuses()

    @implementation()
    async def problems(self) -> builtins.list[Problem]:
        """See `PluginOperations`."""
        problems = [*self._selection.problems]
        if self._scan is not None:
            problems = [*self._scan.config.problems, *problems, *self._problems(self._registry.current)]
        if isinstance(self._rejected, ConfigError):
            return [self._rejected.problem, *problems]
        return [Problem(str(self._rejected), error=True), *problems] if self._rejected else problems

    @implementation(ConfigError, DuplicateId)
    async def refresh(self) -> dict[str, Outcome]:
        """See `PluginOperations`."""
        return dict(await self.request(rescan=True, ids=None).outcomes())

    def request(self, *, rescan: bool, ids: Iterable[str] | None = ()) -> Request:
        """Ask for a round that begins after now, and for the outcomes of these plugins."""
        if self._scope.closing or self._failed_to_open:
            refused = Request()
            refused.done.set()
            return refused
        request = self._next = self._next or Request(trace=self._monitor.trace_context())
        request.rescan |= rescan
        if ids is None:
            request.ids = None
        elif request.ids is not None:
            request.ids.update(ids)
        if self._writer is None:
            self._hold(True)
            self._writer = run_in(self._context, lambda: self._scope.spawn(self._write))
        return request

    async def settled(self) -> None:
        """Wait for the rounds under way, and for the old versions that nothing uses any more to close."""
        alive = self._launcher.alive.values()
        while True:
            if self._writer is not None and self._writer.exit is None:
                await self._writer.done.wait()
            elif closing := [each.users for own in alive for each in own if each.users and each.users.closing]:
                await closing[0].wait_closed()
            else:
                return

    def _statuses(self) -> builtins.list[PluginStatus]:
        return self._lineup.statuses(self._selection.by_id.values(), self._registry.current) + self._selection.idle

    def _hold(self, holding: bool) -> None:
        """Keep the Location from eviction, or cease to."""
        if holding != self._holding:
            self._holding = holding
            (self._work.hold if holding else self._work.release)()

    async def _write(self) -> None:
        self._monitor.detach()
        while (request := self._next) is not None and not self._failed_to_open:
            self._next = None
            try:
                with RoundActivity(self._registry.activities, self._events, request.trace) as activity:
                    request.result = await self._run(request, activity)
            except Exception as error:
                request.result = error
                if isinstance(error, ConfigError | DuplicateId):
                    self._rejected = error
                if self._scan is None:  # a later round would start plugins beside those of the next try
                    self._failed_to_open = True
                    self._work.retire()
                if not request.waited_for:
                    reason = str(error) if error is self._rejected else trace(error)
                    logger(location=str(self._events.location)).error("round rejected", reason=reason)
            finally:
                request.done.set()
        self._writer = None
        stranded = self._rejected is not None or not self._lineup.is_restartable(self._registry.current)
        self._hold(stranded and self._scan is not None)

    async def _run(self, request: Request, activity: RoundActivity) -> dict[str, Outcome]:
        before, lineup = self._scan, self._lineup
        found = await self._look() if request.rescan or before is None else before
        selection = await self._sources.selector.select(found)
        changed = before is None or (before is not found and before.config != found.config)
        given = {CONFIG: Table({"config": found.config})} if changed else self._registry.current.given
        overdue, self._overdue = self._overdue & lineup.setbacks.keys(), set()

        def served(id: str) -> bool:
            if before is not None:
                return id in lineup.serving
            return id in self._served or not self._served  # in a new Location, a family falls back as it did elsewhere

        def published() -> None:
            if changed and before is not None:
                self._events.emit(ConfigChanged(self._events.location))
            self._scan, self._selection = found, selection

        round = Round(lineup, selection.by_id, given, self._registry, self._launcher, self._sources.sdk, served)
        await round.run(selection.changed, sorted(overdue), published)
        for id, versions in round.undrained.items():
            self._registry.gate.when_unused(versions, partial(self._try_again, id))
        for id in round.overtaken:
            self._try_again(id)
        if request.rescan:
            self._rejected = None
        elif self._rejected is not None:  # the embedder's change may have settled it
            self.request(rescan=True)
        activity.announce(round.news)
        ids = [*selection.by_id, *round.news] if request.ids is None else request.ids
        return {id: outcome for id in ids if (outcome := round.news.get(id) or lineup.outcome(id)) is not None}

    def _try_again(self, id: str) -> None:
        self._overdue.add(id)
        self.request(rescan=False)

    async def _look(self) -> Scan:
        seen = Seen()
        try:
            return await anyio.to_thread.run_sync(lambda: scan(self._sources.load_config(seen), seen))
        finally:
            self._sources.watcher.follow(self, seen, lambda: self.request(rescan=True))

    async def _close(self) -> None:
        self._sources.watcher.drop(self)
        if self._next is not None:
            self._next.done.set()
        if self._scan is not None:
            self._served.clear()
            self._served.update(self._lineup.serving)
        serving, alive = self._registry.current.ranks, self._launcher.alive
        for version in reversed([*serving, *(each for own in alive.values() for each in own if each not in serving)]):
            for each in with_dependants([version]):
                await each.close()
        self._sources.selector.close()
