"""check: puts plugins through what a Kernel may do to them, with no test written."""

import time
import traceback
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Unpack, get_args

import anyio
from attrs import evolve

from plugscope_api import DuplicateId, Plugin, PluginFailure, RestoreFailed, RolledBack, Waiting
from plugscope_runtime import Scope
from plugscope_runtime.testing import cancellation_sweep
from plugscope_runtime.testing.frames import package_of

from .bench import Bench
from .clock import advance
from .family import Member, survey
from .findings import OUTSIDE, PLUMBING, SHARED, STALE, STARTING, Fault, Name, Report, Trial, describe, of_leak, place
from .kit import KernelKitOptions
from .probe import Planted, Probe, difference, shapes
from .sources import sources

SWEEP_SECONDS = 60


async def check(
    target: Plugin[Any] | str | Path,
    *more: Plugin[Any] | str | Path,
    options: object = None,
    options_for: Mapping[str, object] | None = None,
    **kit: Unpack[KernelKitOptions],
) -> list[Report]:
    """Try plugins through all that a Kernel may do to them, with no test written, and give a Report on each.

    ```python
    for report in await check(Path("plugins")):
        assert report.faults == []
    ```

    A target is a Plugin, an installed name, or the path of a plugin, a folder of them, or a package. Each runs on a
    Kit, beside the targets that provide its services, and then under those that use its own. This runs their setups,
    many times. `options` are for each plugin that has none in `options_for`, which is by id.

    Raises LookupError if a target or an id is not there, and DuplicateId if a folder has one id twice.

    The "cancel" trial runs only once all the others have passed, for up to 60 seconds.
    """
    group = f"{kit.get('application', 'plugscope')}.plugins"
    bench = Bench([each for one in (target, *more) for each in sources(one, group)], options, options_for or {}, kit)
    members = await survey(bench)
    found: dict[Member, _Check] = {}
    for member in sorted(members, key=lambda each: len(each.providers)):
        known = [fault for each in member.providers if each in found for fault in found[each].report().faults]
        found[member] = _Check(member, bench, known)
        await found[member].alone()
    sound = [member for member in members if not found[member].report().faults]
    for member in members:
        await found[member].under([each for each in members if member in each.providers], sound)
    return [found[member].report() for member in members]


class _Check:
    """The trials of one plugin. The `known` faults are those of its providers, which are not told twice."""

    def __init__(self, member: Member, bench: Bench, known: Collection[Fault]) -> None:
        self._member = member
        self._bench = bench
        self._known = known
        self._id = member.id
        self._trials = {name: Trial(name) for name in get_args(Name) if name != "users"}
        self._trial = self._trials["activate"]

    def report(self) -> Report:
        return Report(self._id, [evolve(each, summary="") if each.faults else each for each in self._trials.values()])

    async def alone(self) -> None:
        """With only its providers beside it."""
        providers = [each.source for each in self._member.providers]
        async with self._bench.open(providers) as leaks:
            started = await self._live()
        if started:
            self._leaked(leaks)
        if started and not self.report().faults:  # or each run would show those
            async with self._bench.open(providers):
                await self._sweep()

    async def under(self, users: Collection[Member], sound: Collection[Member]) -> None:
        """Reload, break and remove it under those of its users that are `sound` by themselves."""
        if not users:
            return
        self._trials["users"] = Trial("users")
        users = [each for each in users if all(one in sound for one in (each, *each.providers))]
        if not users:
            return
        self._begin("users", f"it was reloaded, broken and removed under {', '.join(each.id for each in users)}")
        others = dict.fromkeys(one for each in users for one in each.providers if one not in (*users, self._member))
        async with self._bench.open([each.source for each in others]) as leaks:
            probes = [await self._version(of=each) for each in (self._member, *users)]
            await self._change_under([probe for probe in probes if probe])
        self._leaked(leaks)

    async def _change_under(self, probes: list[Probe]) -> None:
        for probe in probes:
            await self._bench.register(probe.plugin)
        if not await self._family_serves(probes, "when they started together", STARTING["services"]):
            return
        for fails, story in ((False, "when it was reloaded"), (True, "after a failed replacement")):
            if (new := await self._version(fails=fails)) is None:
                return
            await self._bench.register(new.plugin)
            probes[0] = probes[0] if fails else new
            if not await self._family_serves(probes, story, STALE):
                return
        await self._bench.kit.kernel.unregister(self._id)
        if await self._family_serves(probes[1:], "when it was removed", STALE, may_wait=True):
            await self._bench.register(probes[0].plugin)
            await self._family_serves(probes, "when it came back", STALE)

    async def _family_serves(self, probes: Collection[Probe], story: str, mend: str, may_wait: bool = False) -> bool:
        """Whether all is well with these plugins, but for the failure that was planted."""
        statuses = {probe: await self._bench.status(probe.plugin.id) for probe in probes}
        failures = [each.failure for each in statuses.values() if each.failure is not None]
        failures = [each.restore if isinstance(each, RestoreFailed) else each for each in failures]
        failures = [each for each in failures if not isinstance(each.cause, Planted)]
        causes = [each for each in failures if not isinstance(each, Waiting)] or ([] if may_wait else failures)
        for failure in causes[:1]:  # the rest follow from it
            what = f"{story}, {failure.culprit} failed in {failure.phase}: {describe(failure.cause)}"
            self._fault(what, mend, place(failure.cause))
        for probe, status in statuses.items():
            if not self._trial.faults and status.revision is not None:
                await self._still_serves(probe, f"{story}, {status.id}", mend)
        await self._crashes()
        return not self._trial.faults

    async def _live(self) -> bool:
        """One life, from the first import to unloading. Says whether it started."""
        untouched = await self._bench.records()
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
            if (failure := await self._bench.register(new.plugin)) is not None:
                self._failed(failure, SHARED)
            elif steady:
                await self._still_serves(new, "after the old version closed, the new one")
                probe = new

        if steady and not self._trial.faults:
            await self._roll_back(probe)

        self._begin("unload", "nothing was left")
        await self._bench.kit.kernel.unregister(self._id)
        await self._crashes()
        for domain, before in untouched.items():
            if left := difference(before, shapes(await self._bench.kit.here.domain(domain).list())):
                mend = "Change a record with the editor's `update`, never in place."
                self._fault(f"with the plugin gone, the {domain.name} domain still {left}", mend)
        return True

    async def _activate(self) -> Probe | None:
        self._begin("activate")
        if (probe := await self._version()) is None:
            return None
        try:
            failure = await self._bench.register(probe.plugin)
        except DuplicateId:
            self._fault(f"a built-in plugin has the id {self._id}", "Choose an id outside `plugscope.*`.")
            return None
        if failure is None:
            await self._crashes()
            status = await self._bench.status(self._id)
            gave = {"provides": status.provides, "uses": tuple(status.uses), **status.registered}
            gave = {name: ids for name, ids in gave.items() if ids}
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
                failure = await self._bench.register(probe.original) or failure
            self._did_not_start(failure)
        return None

    async def _roll_back(self, serving: Probe) -> None:
        self._begin("rollback", "a failed replacement left it serving")
        if (broken := await self._version(fails=True)) is None:
            return
        failure = await self._bench.register(broken.plugin)
        assert failure is not None
        if isinstance(failure, RestoreFailed):
            mend = "An exclusive plugin is started again from the same module: let its setup run after its own cleanup."
            self._failed(failure.restore, mend)
        elif isinstance(failure, RolledBack) and isinstance(failure.cause, Planted):
            await self._still_serves(serving, "after a failed replacement closed, the old version")
        else:
            self._failed(failure, SHARED)

    async def _still_serves(self, probe: Probe, story: str, mend: str = SHARED) -> None:
        for transform, change in await probe.replay():
            self._fault(f"{story}'s {transform.domain.name} transform {change}", mend, transform.where)
        await self._crashes()

    async def _sweep(self) -> None:
        self._begin("cancel")
        if (first := await self._version()) is None:
            return
        kernel, give_up = self._bench.kit.kernel, time.monotonic() + SWEEP_SECONDS
        await kernel.register(first.plugin)  # what the host starts for it on first use is then no leak of a run's
        await kernel.unregister(self._id)

        stopped: str | None = None
        tolerate = self._bench.options.get("tolerate", ())

        async def unload(probe: Probe) -> None:
            nonlocal stopped
            try:
                await probe.stop()  # cancelling `register` only ends the wait for it
            finally:
                await kernel.settled()
                failure = (await self._bench.status(self._id)).failure
                stopped = None if failure is None else place(failure.cause)
                await kernel.unregister(self._id)
                await kernel.settled()

        async def program() -> None:
            if time.monotonic() > give_up:
                return
            async with Scope() as scope:
                # Unlike the first imports, this one is known to end, and is never left behind.
                plugin = await anyio.to_thread.run_sync(self._member.source.load, self._bench.namespaces, scope)
                probe = Probe(self._bench.configured(plugin))
                scope.defer(unload, probe)
                await kernel.register(probe.plugin)

        try:
            runs = await cancellation_sweep(program, patience=30, tolerate=tolerate, ignore=PLUMBING)
        except AssertionError as error:
            self._leaked(str(error).split("\n  ")[1:], f"when cancelled at {stopped}" if stopped else "when cancelled")
        else:
            partly = f"; stopped after {SWEEP_SECONDS} s, short of the end" if time.monotonic() > give_up else ""
            self._trial.summary = f"{runs} cancelled starts leaked nothing{partly}"

    async def _version(self, *, of: Member | None = None, fails: bool = False) -> Probe | None:
        loaded = await self._bench.load((of or self._member).source)
        if isinstance(loaded, BaseException):
            self._fault(f"importing it raised {describe(loaded)}", STARTING["import"], place(loaded))
            return None
        self._id = self._id if of else loaded.id
        return Probe(loaded, fails=fails)

    async def _crashes(self) -> None:
        with suppress(TimeoutError):
            await advance(0, patience=1)  # background work gets as far as its first wait, if it ever does
        for _, error in self._bench.kit.crashes:
            what, mend = describe(error), "Handle the error where it arises: the host can only log it."
            if not any(what in fault.what for fault in (*self._known, *self.report().faults)):
                self._fault(f"a task or a cleanup raised {what}", mend, place(error))
        self._bench.kit.crashes.clear()

    def _begin(self, name: Name, summary: str = "") -> None:
        self._trial = self._trials[name]
        self._trial.tried, self._trial.summary = True, summary

    def _fault(self, what: str, mend: str, where: str | None = None) -> None:
        self._trial.faults.append(Fault(what, mend, where))

    def _did_not_start(self, failure: PluginFailure) -> None:
        if isinstance(failure, Waiting):
            self._fault(f"it waits for {', '.join(failure.keys)}", self._member.how_to_provide(failure.keys))
        else:
            self._failed(failure, STARTING.get(failure.phase, OUTSIDE))

    def _failed(self, failure: PluginFailure, mend: str) -> None:
        self._fault(f"it failed in {failure.phase}: {describe(failure.cause)}", mend, place(failure.cause))

    def _leaked(self, faults: Collection[str], when: str | None = None) -> None:
        leaks = dict.fromkeys(of_leak(line, when) for line in faults)
        self._trial.faults += [each for each in leaks if each not in self._known]


def _is_about_a_schema(error: BaseException) -> bool:
    """The host compiles the schemas of a tool or an RPC in a `prepare`, once the transform has returned."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(frame.f_code.co_name == "prepare" and package_of(frame) == "plugscope" for frame in frames)
