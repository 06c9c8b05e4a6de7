"""Round: builds the next generation aside, and publishes it in one step."""

from __future__ import annotations

import errno
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from plugscope_api import Domain, Event, Outcome, PluginFailure, Waiting
from plugscope_api.services import reached

from ..sources import Candidate, SdkPlugins
from ..state.events import EVENTS, Stream
from ..state.generation import Generation, Table
from ..state.registry import Registry
from ..state.version import Version, with_dependants
from .launcher import Launcher, StartError
from .lineup import Attempt, Lineup, stamp_of
from .outcomes import conclude
from .plan import Move, Plan
from .wiring import used_keys, waiting_of, wire


class Round:
    """One change to a Location's plugins.

    It aims at what is wanted, and starts that beside what serves, providers first. A failure takes back the changes
    that can have caused it, and all is then considered again. With none to take back, the plugin is down. No change is
    made twice and no failed start is repeated, so a round always ends, in a set that runs.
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
        self.overtaken: list[str] = []
        """The changes that were taken back for nothing, and are to be tried again."""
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
            self.overtaken = self._plan.review(generation.providers)
            retired = self._publish(generation)
            published()
        finally:
            registry.draft = None
            registry.gate.open()
            self._ending.close()
        await self._hand_over(retired)

    async def _take_aim(self, ids: list[str]) -> None:
        """Give these plugins a Move, and all that they touch."""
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
                if failure := await self._prepare(move, move.wanted, move.unused_revision):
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
            move.launch = await self._launcher.prepare(candidate, revision, self._registry.activities)
        except StartError as error:
            return error.failure(candidate, revision)
        move.take_aim(move.launch.version)
        return None

    async def _bring_up(self) -> bool:
        """Run every aim, and say whether that was done. If not, a failure has changed what is to run."""
        aims = {id: None if move.down else move.aim for id, move in self._moves.items()}
        wiring = wire(aims, self._registry.current.providers)
        if wiring.conflict is not None:
            await self._refuse(self._plan.giving_way(wiring.parties), StartError("services", wiring.conflict))
            return False
        for id, aim in wiring.order.items():
            failure = await self._run(self._moves[id], aim, wiring.provider_of)
            if failure and (await self._fail(self._moves[id], failure) or id in wiring.optional):
                return False
        return True

    async def _refuse(self, moves: list[Move], error: StartError) -> None:
        for move, aim in [(move, move.aim) for move in moves]:
            if aim is not None and move.aim is aim:  # or else it has been taken back with one before it
                await self._fail(move, error.failure(aim.candidate, aim.revision))

    async def _run(self, move: Move, aim: Version, provider_of: Mapping[object, str]) -> PluginFailure | None:
        """See to it that a version of the aim runs, on the providers that do."""
        offered = ((key, self._running(provider_of[key])) for key in used_keys(aim) if key in provider_of)
        running, old = {key: provider for key, provider in offered if provider is not None}, move.old
        if (waiting := waiting_of(aim, running)) is not None:
            return waiting
        providers = {use.key: running[use.key] for use in reached(aim.uses, running) if use.key in running}
        for version in (move.running, old):
            if version and not version.stopped and (version.candidate, version.providers) == (aim.candidate, providers):
                await self._settle_on(move, version)
                return None
        for attempt in move.attempts:
            if attempt.providers == stamp_of(providers) and attempt.candidate.same_revision(aim.candidate):
                return attempt.failure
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
        return await self._reject(move, version, providers, error)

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

    async def _reject(
        self, move: Move, version: Version, providers: Mapping[object, Version], error: StartError
    ) -> PluginFailure:
        *users, _ = with_dependants([version])
        for user in users:
            await user.close()
        failure = error.failure(version.candidate, version.revision, await version.close(error.cause))
        move.attempts.append(Attempt(version.candidate, stamp_of(providers), failure))
        return failure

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
                self._plan.reconsider()  # its users have started already, or failed to
                await self._fail(move, await self._reject(move, version, version.providers, error))
                return None
        return generation

    async def _fail(self, failed: Move, failure: PluginFailure) -> bool:
        """Take back the least that can have caused a failure, and say whether there was any."""
        changes, bystanders = self._plan.causes(failed, waiting=isinstance(failure, Waiting))
        failed.down = failure
        if not changes:
            await self._settle_on(failed, None)
            return False
        self._plan.reconsider()
        for move in (*changes, *bystanders):
            move.failure = move.failure or self._plan.blame(move, failure)
        for move in changes:
            await self._go_back(move)
        # What an old definition offers is known only once it has been prepared.
        if touched := [id for move in changes for id in self._plan.touched_by(move) if id not in self._moves]:
            await self._take_aim(touched)
        return True

    async def _go_back(self, move: Move) -> None:
        await self._settle_on(move, None)
        await move.drop_launch()
        if not move.changing:  # it has gone back once already, to a definition that was not serving
            move.previous = None
        move.changing, move.down = False, None
        move.take_aim(move.old)
        if move.old is None and move.previous is not None:
            move.down = await self._prepare(move, move.previous, None)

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
                old.retire()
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
            await move.drop_launch()
            if move.running is not None:
                move.running.start_background()
        for version in in_turn:
            if version.users and version.users.users:
                version.users.retire()
            else:
                await version.close()
