"""A model of services between plugins, over random graphs."""

import re
import shutil
from collections import Counter

import anyio

from plugscope_api import (
    Replaced,
    RestoreFailed,
    RolledBack,
    ServiceConflict,
    Started,
    StartFailed,
    Stopped,
    Unavailable,
    Waiting,
)
from tests.proofs.family_world import ROLL_CALL, Families
from tests.proofs.graphs import can_run, providers_of, related


def specs(lives):
    return {id: life.spec for id, life in lives.items()}


def still_gives(spec, life):
    return life is not None and all(life.spec.offers(key, spec) for key in spec.gives)


class Model:
    """Takes the steps of a story, and checks every promise after each."""

    def __init__(self, world):
        self.world = world
        self.serving, self.wanted, self.statuses = {}, {}, {}
        """As they were after the step before."""

    async def take(self, kind, *arguments):
        world, first = self.world, len(self.world.lives)
        world.while_stalled = None if kind == "evict" else self.nothing_shows_yet
        outcomes = await getattr(self, kind)(*arguments)
        now, statuses = await world.serving(), {each.id: each for each in await world.here.plugin.list()}
        assert not world.violations, world.violations[0]
        await self.readers_see_one_whole_generation(now)
        self.what_nothing_holds_has_closed(now)
        self.status_is_true(now, statuses)
        self.nothing_is_stuck(now, statuses)
        if outcomes is not None:
            self.only_dependants_restart(now, world.lives[first:])
            self.outcomes_are_true(now, outcomes)
            self.what_served_goes_on(now, statuses, world.lives[first:])
            self.a_failure_is_not_repeated(first)
        self.serving, self.wanted, self.statuses = now, world.wanted, statuses

    # The steps. Those that may cause a round return its outcomes.

    async def change(self, *edits):
        world = self.world
        edits = [self.undoing(what) if kind == "undo" else (kind, what) for kind, what in edits]
        return await world.outcomes_of(*filter(None, [world.edit(*edit) for edit in edits if edit]))

    def undoing(self, id):
        return ("put", self.serving[id].spec) if id in self.serving else None

    async def refresh(self):
        lives = len(self.world.lives)
        outcomes = await self.world.outcomes_of(self.world.here.plugin.refresh)
        assert (outcomes, len(self.world.lives)) == ([], lives), "a round with no change does nothing"

    async def hold(self, id):
        if id not in self.world.calls:
            refusal = await self.world.hold(id)
            blocked = any(spec.required and id not in self.serving for id, spec in self.wanted.items())
            assert not blocked or isinstance(refusal, Unavailable), "a required plugin that is down blocks"
            assert blocked or refusal is None or id not in self.serving or self.unreadable(), "what serves answers"

    def unreadable(self):
        return any(each.required and not each.imported for each in self.statuses.values())

    async def release(self, *ids):
        return await self.world.outcomes_of(lambda: self.world.release(*ids))

    async def evict(self):
        world = self.world
        if await world.kernel.evict(world.here):
            assert not world.calls, "a Location in use stays"
            assert not world.alive, "every finalizer runs once"
            world.since_eviction = len(world.lives)
            if not any(spec.fault == "restore" for spec in world.specs.values()):
                assert specs(await world.serving()) == specs(self.serving), "eviction is unseen"

    # The promises.

    async def nothing_shows_yet(self):
        """Called in the middle of a setup."""
        world = self.world
        for _ in range(3):
            await anyio.lowlevel.checkpoint()
        now = await world.serving()
        world.require(now == self.serving or world.a_round_has_ended, "no reader sees a mix of versions")

    async def readers_see_one_whole_generation(self, now):
        assert {*await self.world.here.fire(ROLL_CALL, [])} == {*now.values()}, "no reader sees a mix of versions"
        for life in now.values():
            expected = providers_of(life.spec, specs(now).values())
            assert expected is not None, "no reader sees a mix of versions"
            assert life.providers == [each and now[each.id] for each in expected], "no reader sees a mix of versions"
            assert not life.failed and not life.closings, "what serves is open"
        offers = Counter((key, key == "S" and spec.edition) for spec in specs(now).values() for key in spec.gives)
        assert {*offers.values()} <= {1}, "a key has one provider"

    def what_nothing_holds_has_closed(self, now):
        world = self.world
        assert all(life.closings <= 1 for life in world.lives), "every finalizer runs once"
        assert world.calls or {*world.alive} == {*now.values()}, "all else has closed"
        assert now.keys() <= world.wanted.keys(), "what was removed has stopped"

    def status_is_true(self, now, statuses):
        for id, spec in self.world.wanted.items():
            status, failure, life = statuses[id], statuses[id].failure, now.get(id)
            assert status.state == ("active" if life else "waiting" if isinstance(failure, Waiting) else "failed"), (
                "status is true"
            )
            assert failure or (life and life.spec == spec), "a plugin that is behind says why"
            assert getattr(failure, "serving", None) == (failure and status.revision), "a failure says what serves"
            if life:
                names = (name.removesuffix(" (class 2)") for name in status.provides)  # two editions of S may serve
                assert (*names,) == (*life.spec.gives,), "status is true"
                assert {*status.uses.values()} - {None} == {each.spec.id for each in life.providers if each}
            if isinstance(failure, Waiting):
                firm = [each for each in now.values() if not any(statuses[on.spec.id].failure for on in each.chain)]
                assert not any(each.spec.offers(key, spec) for each in firm for key in failure.keys), "a wait is true"
            if failure:
                assert failure.phase in ("services", "drain") or self.has_failed(failure.culprit), (
                    "a culprit has failed"
                )

    def has_failed(self, id):
        spec, lives = self.world.wanted[id], self.world.lives
        return spec.fails_on([]) or any(life.failed for life in lives if life.spec.id == id)

    def nothing_is_stuck(self, now, statuses):
        """Where all that is wanted is sound it serves, whatever is wrong with plugins that it has no tie to."""
        wanted, serving = self.world.wanted, specs(now)
        behind = {id: spec for id, spec in wanted.items() if serving.get(id) != spec}
        if self.world.calls and any(statuses[id].failure.phase == "drain" for id in behind):
            return
        refused = [id for id in behind if isinstance(statuses[id].failure.cause, ServiceConflict)]
        for id, spec in behind.items():
            failure = statuses[id].failure
            named = {*re.findall(r"\b[a-h]\b", str(failure.cause))} & behind.keys() if id in refused else ()
            family = related({id, failure.culprit, *named}, [*wanted.values(), *serving.values()])
            assert not can_run(wanted[each] for each in family), "what is sound comes to serve"
            rivals = id in refused and len(named) > 1
            culprits = {each: statuses[each].failure.culprit for each in behind}
            together = any(culprits[id] in (each, culprit) for each, culprit in culprits.items() if each != id)
            if not (together or rivals or spec.edition):
                alone = {**serving, id: spec}
                assert not can_run(alone[each] for each in family if each in alone), "what could land alone does"

    def outcomes_are_true(self, now, outcomes):
        last = {outcome.id: outcome for outcome in outcomes}
        for id in {*now, *self.serving, *last}:
            old, new, outcome = self.serving.get(id), now.get(id), last.get(id)
            if outcome is None:
                assert (old and old.spec) == (new and new.spec), "every change is announced"
            elif isinstance(outcome, Started | Replaced):
                assert new and new.spec == self.world.wanted[id] and new is not old, "the outcome is true"
            elif isinstance(outcome, RolledBack):
                # A step may take two rounds, and a plugin that landed in the first be a bystander in the second.
                landed = any(each.id == id and isinstance(each, Replaced) for each in outcomes)
                assert new and (old is None or landed or new.spec == old.spec), "the outcome is true"
            elif isinstance(outcome, Stopped | StartFailed | RestoreFailed):
                assert new is None, "the outcome is true"

    def only_dependants_restart(self, now, started):
        wanted = self.world.wanted
        moved = {id for id in {*wanted, *self.serving} if wanted.get(id) != specs(self.serving).get(id)}
        every = [*wanted.values(), *specs(self.serving).values(), *(life.spec for life in started)]
        for _ in every:
            keys = {key for spec in every if spec.id in moved for key in spec.gives}
            moved |= {spec.id for spec in every if keys & {*"".join(spec.uses)}}
        assert {life.spec.id for life in started} <= moved, "only dependants restart"
        for id, old in self.serving.items():
            if id in now and now[id] is not old and (now[id].spec, now[id].providers) == (old.spec, old.providers):
                assert self.had_to_stop(old, started), "the old version keeps its memory"

    def had_to_stop(self, old, started):
        """Whether it stood on a version that could not run beside one that was tried."""
        pairs = [(each.spec, new.spec) for each in old.chain for new in started if each.spec.id == new.spec.id]
        return any(one.exclusive or other.exclusive for one, other in pairs)

    def what_served_goes_on(self, now, statuses, started):
        """Unless it lost a provider that was asked to go, or had to stop and would not start again."""
        for id, old in self.serving.items():
            if id in self.world.wanted and id not in now and not self.had_to_stop(old, started):
                gone = [each for each in old.chain - {old} if not still_gives(each.spec, now.get(each.spec.id))]
                assert gone, "a failed change takes nothing down"
            if now.get(id) is old and any(life.spec.id == id and self.on_a_successor(life) for life in started):
                assert statuses[id].failure, "each that went back says why"

    def on_a_successor(self, life):
        """Whether it is, or stands on, a new definition of a plugin that served."""
        return any(specs(self.serving).get(each.spec.id, each.spec) != each.spec for each in life.chain)

    def a_failure_is_not_repeated(self, first):
        lives = self.world.lives[self.world.since_eviction :]
        for life in self.world.lives[first:]:
            before = [each for each in lives[: lives.index(life)] if each.spec.id == life.spec.id][-1:]
            again = any(each.failed and (each.spec, each.providers) == (life.spec, life.providers) for each in before)
            id, failure = life.spec.id, getattr(self.statuses.get(life.spec.id), "failure", None)
            known = failure and failure.culprit == id and self.wanted.get(id) == life.spec
            assert not (again and known), "a failed revision is not run again"
        assert len(self.world.lives) - first <= 4 * len(self.world.wanted) ** 2, "rounds end"


async def tell(steps, folder):
    """Take a story's steps on a new Kernel. A broken promise comes with the steps that led to it."""
    folder.mkdir()
    try:
        async with Families(folder).opened() as world:
            model = Model(world)
            for number, step in enumerate(steps, 1):
                try:
                    await model.take(*step)
                except AssertionError as broken:
                    broken.add_note("\n".join(map(str, steps[:number])))
                    raise
            await model.take("release", *world.calls)
        assert all(life.closings == 1 for life in world.lives), "every finalizer runs once"
        assert not world.violations, world.violations[0]
    finally:
        shutil.rmtree(folder)
