"""Round: builds the next generation aside, and publishes it in one step."""

from __future__ import annotations

import errno
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from plugscope_api import Domain, Event, Outcome, PluginFailure, Waiting
from plugscope_api.uses import reached
from plugscope_runtime import MissingService
from plugscope_runtime.lowlevel import name_of

from ..sources import Candidate, SdkPlugins
from ..state.events import EVENTS, Stream
from ..state.generation import Generation, Table
from ..state.registry import Registry
from ..state.version import Version, with_dependants
from .launcher import Launcher, StartError
from .lineup import Lineup, stamp_of
from .outcomes import conclude
from .plan import Move, Plan
from .wiring import wire


class Round:
    """One change to a Location's plugins.

    It aims at what is wanted, and starts that beside what serves, providers first. Each failure takes some aims back,
    to what served before or to nothing, and the round goes on from there. So it always ends, in a set that runs.
    """

    def __init__(
        self,
        lineup: Lineup,
        candidates: Mapping[str, Candidate],
        given: Mapping[Domain[Any, Any], Table],
        registry: Registry,
        launcher: Launcher,
        sdk: SdkPlugins,
        served: Callable[[str], bool],
    ) -> None:
        self.news: dict[str, Outcome] = {}
        """The outcomes that happened in this round."""
        self.undrained: dict[str, list[Version]] = {}
        """The plugins that could not stop in time, and the versions that work has to leave first."""
        self._lineup = lineup
        self._candidates = candidates
        self._given = given
        self._registry = registry
        self._launcher = launcher
        self._sdk = sdk
        self._plan = Plan(lineup, candidates, served)
        self._moves = self._plan.moves
        self._unheard: dict[str, Stream] = {}
        """The events since each plugin stopped to make room for its successor."""
        self._ending = ExitStack()

    async def run(self, changed: Iterable[str], overdue: Iterable[str], published: Callable[[], None]) -> None:
        """Land as much as can be of the ids that may have `changed`, and try the `overdue` ones again."""
        registry = self._registry
        registry.draft = lambda: (self._versions(), self._given)
        try:
            await self._take_aim([*filter(self._plan.has_changed, changed), *overdue])
            generation = None
            while generation is None:
                generation = await self._build() if await self._bring_up() else None
            retired = self._publish(generation)
            published()
        finally:
            registry.draft = None
            registry.gate.open()
            self._ending.close()
        await self._hand_over(retired)

    async def _take_aim(self, ids: list[str]) -> None:
        refused = []
        for id in ids:
            if id in self._moves:
                continue
            move = self._plan.add(id)
            if not move.changing:
                move.take_aim(move.running)
            else:
                assert move.wanted is not None
                move.previous = move.previous or self._sdk.fallback(move.wanted, self._launcher.events.location)
                never_ran = move.retry and move.setback is not None and move.setback.outcome.phase == "services"
                revision = move.setback.outcome.revision if move.setback and never_ran else None
                if failure := await self._prepare(move, move.wanted, revision):
                    refused.append((move, failure))
            ids += self._plan.touched_by(move)
        if len(self._moves) > 1:  # into rank order
            self._moves.update({id: self._moves.pop(id) for id in self._candidates if id in self._moves})
        for move, failure in refused:
            if move.changing:
                await self._fail(move, failure)
            else:  # another's failure has taken it back already, but it has a fault of its own to mend
                move.failure = failure

    async def _prepare(self, move: Move, candidate: Candidate, revision: int | None) -> PluginFailure | None:
        revision = revision or self._lineup.next_revision(move.id)
        move.revision = move.revision or revision
        try:
            move.launch = await self._launcher.prepare(candidate, revision)
        except StartError as error:
            return error.failure(candidate, revision)
        move.take_aim(move.launch.version)
        return None

    async def _bring_up(self) -> bool:
        """Run every aim, and say whether that was done. If not, some have been taken back."""
        wiring = wire({id: move.aim for id, move in self._moves.items()}, self._registry.current.providers)
        for move, aim in [(self._moves[id], self._moves[id].aim) for id in wiring.conflicts]:
            if aim is not None and move.aim is aim:
                error = StartError("services", wiring.conflicts[move.id])
                await self._fail(move, error.failure(aim.candidate, aim.revision))
        if wiring.conflicts:
            return False
        for id in wiring.order:
            move = self._moves[id]
            if move.aim is not None and (failure := await self._run(move, move.aim, wiring.provider_of)):
                await self._fail(move, failure)
                if move.last_failure is None or move.failure is not None:  # or else it fell alone, and the order holds
                    return False
        return True

    async def _run(self, move: Move, aim: Version, provider_of: Mapping[object, str]) -> PluginFailure | None:
        """See to it that a version of the aim runs, on the providers that do."""
        running = {
            use.key: provider
            for use in reached(aim.uses, ())
            if use.key in provider_of and (provider := self._running(provider_of[use.key]))
        }
        uses = [*reached(aim.uses, running)]
        if absent := [use.key for use in uses if use.needed and use.key not in running]:
            return _waiting(aim, absent)
        providers, old = {use.key: running[use.key] for use in uses if use.key in running}, move.old
        for version in (move.running, old):
            if version and not version.stopped and (version.candidate, version.providers) == (aim.candidate, providers):
                await self._settle_on(move, version)
                return None
        if move.changing and move.retry and move.setback and move.setback.ran_with == stamp_of(providers):
            move.ran_with = move.setback.ran_with
            return move.setback.outcome  # nothing that it failed on has changed
        await self._settle_on(move, None)
        if move.launch is None:
            restored = old and old.candidate is aim.candidate and stamp_of(old.providers) == stamp_of(providers)
            if failure := await self._prepare(move, aim.candidate, old.revision if old and restored else None):
                return failure
        return await self._start(move, providers)

    async def _start(self, move: Move, providers: Mapping[object, Version]) -> PluginFailure | None:
        launch, move.launch = move.launch, None
        assert launch is not None
        version = launch.version
        try:
            await self._make_room(version)
            move.running = version
            await self._launcher.start(launch, providers)
        except StartError as raised:
            error = raised
        else:
            return None
        if move.old is not None and not move.old.stopped and getattr(error.cause, "errno", None) == errno.EADDRINUSE:
            error.cause.add_note("If only one version can hold this resource, define the plugin with exclusive=True.")
        return await self._reject(move, version, error)

    async def _make_room(self, new: Version) -> None:
        """If only one version may run, wait for work to leave the others and their users, and stop them all."""
        others = [each for each in self._launcher.alive[new.id] if each.has_run]
        if not others or not any(each.exclusive for each in (new, *others)):
            return
        stopping, seconds = with_dependants(others), self._launcher.timeouts.drain
        if not await self._registry.stop(stopping, seconds):
            self.undrained[new.id] = stopping
            late = TimeoutError(f"running work still held it after {seconds:g} s. It is tried again when that ends.")
            raise StartError("drain", late)
        for version in stopping:
            if version.state == "serving":
                stream = self._unheard[version.id] = self._launcher.events.subscribe(Event)
                self._ending.callback(stream.close)
                version.candidate.hold()  # it may have to be started again
                self._ending.callback(version.candidate.release)
            await version.close()

    async def _reject(self, move: Move, version: Version, error: StartError) -> PluginFailure:
        if move.changing and version.has_run:
            move.ran_with = stamp_of(version.providers)
        *users, _ = with_dependants([version])
        for user in users:
            await user.close()
        return error.failure(version.candidate, version.revision, await version.close(error.cause))

    async def _build(self) -> Generation | None:
        """The generation of what runs; or None, if that has failed a new version whose transform or task crashed."""
        idle = (*self._lineup.setbacks, *self._moves)
        required = [id for id in idle if id in self._candidates and self._candidates[id].required]
        missing = [id for id in dict.fromkeys(required) if self._running(id) is None]
        generation = self._registry.builder(self._versions(), self._given).build(missing)
        errors = [(fault.owner, StartError("transform", fault.error)) for fault in generation.faults]
        new = (move.running for move in self._moves.values() if move.running is not None)
        errors += [(version, StartError("setup", version.crash)) for version in new if version.crash]
        for version, error in errors:
            if version.state == "starting":
                move = self._moves[version.id]
                await self._fail(move, await self._reject(move, version, error))
                return None
        return generation

    async def _fail(self, failed: Move, failure: PluginFailure) -> None:
        """Take back the least that can have caused a failure."""
        if isinstance(failure, Waiting) and not failed.changing:  # its provider has gone, as was asked
            return await self._give_up(failed, failure)
        family = self._plan.family(failed)
        changes = [move for move in family if move.changing and move.previous is not None]
        if (retries := [move for move in changes if move.retry]) and (failed.retry or not failed.changing):
            changes = retries
        newcomers = [] if changes or failed.changing else self._plan.newcomers(failed)
        if not changes and not newcomers:
            return await self._give_up(failed, failure)
        for move in family:
            if move in changes or (move.old is not None and not move.changing):
                move.failure = move.failure or self._blame(move, failure)
        for move in newcomers:
            await self._give_up(move, self._blame(move, failure))
        for move in changes:
            await self._go_back(move)

    def _blame(self, move: Move, failure: PluginFailure) -> PluginFailure:
        if move.id == failure.id:
            return failure
        move.revision = move.revision or self._lineup.next_revision(move.id)
        phase, cause = failure.phase, failure.cause
        return PluginFailure(move.id, move.revision, phase, cause, (), failure.file, failure.line, culprit=failure.id)

    async def _go_back(self, move: Move) -> None:
        await self._drop_aim(move)
        if move.old is not None:
            move.take_aim(move.old)
        elif move.previous is not None:
            move.last_failure = await self._prepare(move, move.previous, None)

    async def _give_up(self, move: Move, failure: PluginFailure) -> None:
        await self._drop_aim(move)
        move.last_failure = failure

    async def _drop_aim(self, move: Move) -> None:
        await self._settle_on(move, None)
        launch, move.launch, move.aim, move.changing = move.launch, None, None, False
        if launch is not None:
            await launch.version.close()

    async def _settle_on(self, move: Move, version: Version | None) -> None:
        """Put `version` in the generation being built. Any other that this round started closes, after its users."""
        before, move.running = move.running, version
        if before is not None and before is not version and before is not move.old:
            for each in with_dependants([before]):
                await each.close()

    def _running(self, id: str) -> Version | None:
        version = self._moves[id].running if id in self._moves else self._lineup.serving.get(id)
        return None if version is None or version.stopped else version

    def _versions(self) -> list[Version]:
        running = self._lineup.serving | {id: self._running(id) for id in self._moves}
        return [*filter(None, map(running.get, self._candidates))]

    def _publish(self, generation: Generation) -> list[Version]:
        """Make what runs the lineup. Returns the versions that cease to serve and are still open."""
        retired = []
        for move in self._moves.values():
            old, new = move.old, move.running
            if (outcome := conclude(move, self._lineup)) is not None:
                self.news[move.id] = outcome
            if old is not None and old is not new and old.state == "serving":
                old.state = "retired"
                retired.append(old)
            if new is not None:
                self._sdk.worked(new.candidate, new.location)
                new.state, new.has_served = "serving", True
                for event in self._unheard[move.id].rest() if move.id in self._unheard else ():
                    for handler in new.hooks.get(EVENTS, ()):
                        handler.fn(event)
        self._registry.publish(generation, retired)
        return retired

    async def _hand_over(self, retired: Collection[Version]) -> None:
        in_turn = sorted(retired, key=lambda version: version.depth)[::-1]
        for version in in_turn:
            await version.stop_background()
        for move in self._moves.values():
            if move.running is not None:
                move.running.start_background()
        for version in in_turn:
            if version.users and version.users.users:
                version.users.retire()
            else:
                await version.close()


def _waiting(version: Version, keys: Iterable[object]) -> Waiting:
    names = tuple(dict.fromkeys(map(name_of, keys)))
    cause = MissingService(f"no plugin provides {', '.join(names)}. It starts as soon as one with `provides=` serves.")
    return Waiting(version.id, version.revision, "services", cause, keys=names)
