"""check: puts a plugin through what a Host may do to it, with no test written."""

import logging
import time
import traceback
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Unpack, get_args

import anyio
from attrs import evolve
from returns.result import Failure

import plugscope_api
from plugscope import Timeouts
from plugscope.kernel import import_aside
from plugscope_api import Domain, DuplicateId, Plugin, PluginFailure, PluginStatus, RestoreFailed, RolledBack
from plugscope_runtime import Scope
from plugscope_runtime.testing import cancellation_sweep
from plugscope_runtime.testing.frames import package_of

from .clock import advance
from .findings import OUTSIDE, PLUMBING, SHARED, STARTING, Fault, Name, Report, Trial, describe, of_leak, place
from .kit import Kit, KitOptions, watched
from .probe import Planted, Probe, Shapes, difference, shapes
from .sources import Source, sources

SWEEP_SECONDS = 60


async def check(target: Plugin[Any] | str | Path, *, options: object = None, **kit: Unpack[KitOptions]) -> list[Report]:
    """Try each plugin at `target` on a Kit. This runs its setup, many times. Raises LookupError if none is there."""
    return [await _Check(source, options, kit).run() for source in sources(target)]


class _Check:
    def __init__(self, source: Source, options: object, kit: KitOptions) -> None:
        self._source = source
        self._options = options
        self._kit_options = kit
        self._tolerate = kit.get("tolerate", ())
        self._id = source.label
        self._trials = {name: Trial(name) for name in get_args(Name)}
        self._trial = self._trials["activate"]
        self._kit: Kit
        self._imports: Scope

    async def run(self) -> Report:
        code = [self._source.path] if self._source.path else []
        async with self._open(code) as leaks:
            started = await self._live()
        if started:
            self._leaked(leaks)
        if started and not any(trial.faults for trial in self._trials.values()):  # or each run would show those
            async with self._open(code):
                await self._sweep()
        return Report(self._id, [evolve(each, summary="") if each.faults else each for each in self._trials.values()])

    @asynccontextmanager
    async def _open(self, code: Collection[Path]) -> AsyncIterator[list[str]]:
        def elsewhere(record: logging.LogRecord) -> bool:  # what this Host would log is planted, or is in the report
            return str(self._kit.directory) not in record.getMessage()

        async with watched(code=code, **self._kit_options) as (self._kit, leaks), Scope() as self._imports:
            logging.getLogger("plugscope").addFilter(elsewhere)
            self._imports.defer(logging.getLogger("plugscope").removeFilter, elsewhere)
            yield leaks

    async def _live(self) -> bool:
        """One life, from the first import to unloading. Says whether it started."""
        untouched = await self._records()
        if (probe := await self._activate()) is None:
            return False

        self._begin("replay", "its transforms gave the same records again")
        for transform, change in await probe.replay() or await probe.replay():
            mend = "Work its values out once, in setup. It may not use up, count or edit in place what it reads."
            self._fault(f"on a replay, this {transform.domain.name} transform {change}", mend, transform.where)
        steady = not self._trial.faults
        await self._crashes()

        self._begin("reload", "a new version took over")
        if (new := await self._version()) is not None:
            if (failure := await self._register(new.plugin)) is not None:
                self._failed(failure, SHARED)
            elif steady:
                await self._still_serves(new, "after the old version closed, the new one")
                probe = new

        if steady and not self._trial.faults:
            await self._roll_back(probe)

        self._begin("unload", "nothing was left")
        await self._kit.host.unregister(self._id)
        await self._crashes()
        for domain, before in untouched.items():
            if left := difference(before, shapes(await self._kit.here.domain(domain).list())):
                mend = "Change a record with the editor's `update`, never in place."
                self._fault(f"with the plugin gone, the {domain.name} domain still {left}", mend)
        return True

    async def _activate(self) -> Probe | None:
        self._begin("activate")
        if (probe := await self._version()) is None:
            return None
        try:
            failure = await self._register(probe.plugin)
        except DuplicateId:
            self._fault(f"a built-in plugin has the id {self._id}", "Choose an id outside `plugscope.*`.")
            return None
        if failure is None:
            await self._crashes()
            gave = (await self._status()).registered
            self._trial.summary = (
                "; ".join(f"{name}: {', '.join(ids)}" for name, ids in gave.items()) or "it gave no records or hooks"
            )
            self._begin("schemas", "valid" if gave.keys() & {"tool", "rpc"} else "it has none")
            return probe
        if _is_about_a_schema(failure.cause):
            self._trial.tried = False
            self._begin("schemas")
            mend = "A schema is an attrs class, a dataclass, a pydantic model or a valid JSON Schema."
            self._fault(describe(failure.cause), mend, probe.blame(failure.cause))
        else:
            if probe.is_named_in(failure.cause):  # in place of the plugin's own line
                failure = await self._register(probe.original) or failure
            self._failed(failure, STARTING.get(failure.phase, OUTSIDE))
        return None

    async def _roll_back(self, serving: Probe) -> None:
        self._begin("rollback", "a failed replacement left it serving")
        if (broken := await self._version(fails=True)) is None:
            return
        failure = await self._register(broken.plugin)
        assert failure is not None
        if isinstance(failure, RestoreFailed):
            mend = "An exclusive plugin is started again from the same module: let its setup run after its own cleanup."
            self._failed(failure.restore, mend)
        elif isinstance(failure, RolledBack) and isinstance(failure.cause, Planted):
            await self._still_serves(serving, "after a failed replacement closed, the old version")
        else:
            self._failed(failure, SHARED)

    async def _still_serves(self, probe: Probe, story: str) -> None:
        for transform, change in await probe.replay():
            self._fault(f"{story}'s {transform.domain.name} transform {change}", SHARED, transform.where)
        await self._crashes()

    async def _sweep(self) -> None:
        self._begin("cancel")
        if (first := await self._version()) is None:
            return
        host, give_up = self._kit.host, time.monotonic() + SWEEP_SECONDS
        await host.register(first.plugin)  # what the host starts for it on first use is then no leak of a run's
        await host.unregister(self._id)

        stopped: str | None = None

        async def unload(probe: Probe) -> None:
            nonlocal stopped
            try:
                await probe.stop()  # cancelling `register` only ends the wait for it
            finally:
                await host.settled()
                failure = (await self._status()).failure
                stopped = None if failure is None else place(failure.cause)
                await host.unregister(self._id)
                await host.settled()

        async def program() -> None:
            if time.monotonic() > give_up:
                return
            async with Scope() as scope:
                # Unlike the first imports, this one is known to end, and is never left behind.
                probe = Probe(self._configured(await anyio.to_thread.run_sync(self._source.load, scope)))
                scope.defer(unload, probe)
                await host.register(probe.plugin)

        try:
            runs = await cancellation_sweep(program, patience=30, tolerate=self._tolerate, ignore=PLUMBING)
        except AssertionError as error:
            self._leaked(str(error).split("\n  ")[1:], f"when cancelled at {stopped}" if stopped else "when cancelled")
        else:
            partly = f"; stopped after {SWEEP_SECONDS} s, short of the end" if time.monotonic() > give_up else ""
            self._trial.summary = f"{runs} cancelled starts leaked nothing{partly}"

    def _configured(self, plugin: Plugin[Any]) -> Plugin[Any]:
        self._id = plugin.id
        return plugin.configure(options=self._options)

    async def _version(self, *, fails: bool = False) -> Probe | None:
        seconds = self._kit_options.get("timeouts", Timeouts()).setup
        loaded = await import_aside(seconds, self._source.load, self._imports)
        if isinstance(loaded, BaseException):
            self._fault(f"importing it raised {describe(loaded)}", STARTING["import"], place(loaded))
            return None
        return Probe(self._configured(loaded), fails=fails)

    async def _register(self, plugin: Plugin[Any]) -> PluginFailure | None:
        outcome = (await self._kit.host.register(plugin))[self._kit.here.ref]
        if not isinstance(outcome, Failure):
            return None
        failure: PluginFailure | DuplicateId = outcome.failure()
        if isinstance(failure, DuplicateId):
            raise failure
        return failure

    async def _status(self) -> PluginStatus:
        return next(status for status in await self._kit.here.plugin.list() if status.id == self._id)

    async def _records(self) -> dict[Domain[Any, Any], Shapes]:
        domains = [each for name in dir(plugscope_api) if isinstance(each := getattr(plugscope_api, name), Domain)]
        return {domain: shapes(await self._kit.here.domain(domain).list()) for domain in domains}

    async def _crashes(self) -> None:
        with suppress(TimeoutError):
            await advance(0, patience=1)  # background work gets as far as its first wait, if it ever does
        for _, error in self._kit.crashes:
            what, mend = describe(error), "Handle the error where it arises: the host can only log it."
            if not any(what in fault.what for trial in self._trials.values() for fault in trial.faults):
                self._fault(f"a task or a cleanup raised {what}", mend, place(error))
        self._kit.crashes.clear()

    def _begin(self, name: Name, summary: str = "") -> None:
        self._trial = self._trials[name]
        self._trial.tried, self._trial.summary = True, summary

    def _fault(self, what: str, mend: str, where: str | None = None) -> None:
        self._trial.faults.append(Fault(what, mend, where))

    def _failed(self, failure: PluginFailure, mend: str) -> None:
        self._fault(f"it failed in {failure.phase}: {describe(failure.cause)}", mend, place(failure.cause))

    def _leaked(self, faults: Collection[str], when: str | None = None) -> None:
        self._trial.faults += dict.fromkeys(of_leak(line, when) for line in faults)


def _is_about_a_schema(error: BaseException) -> bool:
    """The host compiles the schemas of a tool or an RPC in a `prepare`, once the transform has returned."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(frame.f_code.co_name == "prepare" and package_of(frame) == "plugscope" for frame in frames)
