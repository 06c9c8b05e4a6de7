"""Round: builds the next generation aside, and publishes it in one step."""

from __future__ import annotations

import errno
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from attrs import Factory, astuple, define
from returns.result import Failure, Success

from plugscope_api import (
    Domain,
    Outcome,
    PluginFailure,
    Replaced,
    RestoreFailed,
    RolledBack,
    Started,
    StartFailed,
    Stopped,
)

from ..sources import Candidate, SdkPlugins
from ..state import Registry, Table
from ..state.generation import Fault
from .instance import Instance, Refusal, Starter, failure_of


@define(eq=False)
class Slot:
    """What a Location knows of one plugin id."""

    serving: Instance | None = None
    revisions: int = 0
    failed: tuple[Candidate, StartFailed | RolledBack | RestoreFailed] | None = None
    """The newest version, if it failed. It is not tried again until it changes."""

    def next_revision(self) -> int:
        self.revisions += 1
        return self.revisions


@define
class Roster:
    slots: dict[str, Slot] = Factory(dict)
    retired: list[Instance] = Factory(list)
    """Versions that no longer serve, and have not closed."""
    draining_after: int | None = None
    """A drain timed out: try again once no generation up to this one is held."""

    async def reap(self, registry: Registry) -> None:
        """Close the retired versions that nothing holds."""
        for instance in self.retired[::-1]:
            if not registry.holds(*instance.generations):
                await instance.close()
                self.retired = [other for other in self.retired if other is not instance]


class Round:
    def __init__(self, roster: Roster, registry: Registry, starter: Starter, sdk: SdkPlugins) -> None:
        self._roster = roster
        self._registry = registry
        self._starter = starter
        self._sdk = sdk
        self.lineup: dict[str, Instance | None] = {}
        self.outcomes: dict[str, Outcome] = {}
        self.news: list[str] = []
        """The ids whose outcomes happened in this round."""
        self._wanted: dict[str, Candidate] = {}
        self._restoring: dict[str, PluginFailure] = {}
        self._drained = False
        self._stopped: list[Instance] = []

    async def run(
        self, candidates: list[Candidate], given: Mapping[Domain[Any, Any], Table], published: Callable[[], None]
    ) -> None:
        registry, slots = self._registry, self._roster.slots
        self._wanted = {candidate.id: candidate for candidate in candidates if candidate.disabled_by is None}
        for id in self._wanted:
            self.lineup[id] = (slots.get(id) or slots.setdefault(id, Slot())).serving
        registry.draft = lambda: (self._members(), given)
        try:
            for id, candidate in self._wanted.items():
                if not self._is_settled(slots[id], candidate):
                    await self._change(slots[id], candidate)
            while True:
                missing = [id for id, candidate in self._wanted.items() if candidate.required and not self.lineup[id]]
                generation = registry.builder(self._members(), given).build(missing)
                if not await self._reject_one(generation.faults):
                    break
            fresh, retired = self._swap()
            registry.publish(generation)
            published()
        finally:
            registry.draft = None
            registry.resume()
            for instance in self._stopped:
                instance.candidate.release()
        for instance in retired:
            await instance.stop_background()
        for instance in fresh:
            instance.start_background()
        await self._roster.reap(registry)

    def _members(self) -> list[Instance]:
        return [instance for instance in self.lineup.values() if instance is not None]

    def _is_settled(self, slot: Slot, candidate: Candidate) -> bool:
        if slot.serving is not None and slot.serving.candidate.same_revision(candidate):
            slot.failed = None
            self.outcomes[candidate.id] = slot.serving.unchanged
            return True
        if slot.failed is not None and slot.failed[0].same_revision(candidate):
            if slot.failed[1].phase == "drain" and self._roster.draining_after is None:
                return False
            self.outcomes[candidate.id] = Failure(slot.failed[1])
            return True
        return False

    async def _change(self, slot: Slot, candidate: Candidate) -> None:
        id, old, revision = candidate.id, slot.serving, slot.next_revision()
        slot.failed = None
        self.news.append(id)
        self.outcomes[id] = Success(Started(id, revision) if old is None else Replaced(id, revision, old.revision))
        await self._try(candidate, revision)

    async def _try(self, candidate: Candidate, revision: int) -> None:
        instance = None
        try:
            options = self._starter.check(candidate)
            await self._make_room(candidate)
            instance = self.lineup[candidate.id] = Instance(candidate, revision, self._starter)
            await instance.start(options)
            return
        except Refusal as raised:
            refusal = raised
        await self._reject(candidate, revision, refusal, instance)

    async def _make_room(self, candidate: Candidate) -> None:
        """If only one version may run, wait for work to let go of the others, and stop them."""
        roster, old = self._roster, self._roster.slots[candidate.id].serving
        others = [i for i in (old, *roster.retired) if i is not None and i.id == candidate.id and i.state != "closed"]
        assert candidate.plugin is not None
        if not any(candidate.plugin.exclusive or other.plugin.exclusive for other in others):
            return
        seconds = self._starter.timeouts.drain
        # Once one plugin has stopped, work must go on waiting, whatever becomes of another.
        self._drained = self._drained or await self._registry.drain(seconds)
        if not self._drained:
            self._registry.resume()
            roster.draining_after = self._registry.current.number - 1
            late = TimeoutError(f"running work still held it after {seconds:g} s. It is tried again when that ends.")
            raise Refusal("drain", late)
        for other in others:
            other.candidate.hold()  # it may have to be started again
            self._stopped.append(other)
            await other.close()

    async def _reject_one(self, faults: Sequence[Fault]) -> bool:
        """Reject the first new version whose transform threw or whose task crashed, and say if there was one."""
        refusals = [(self.lineup[fault.member.id], Refusal("transform", fault.error)) for fault in faults]
        refusals += [(new, Refusal("setup", new.crash)) for id in self.news if (new := self.lineup[id]) and new.crash]
        for instance, refusal in refusals:
            if instance is not None and instance.state == "starting":
                await self._reject(instance.candidate, instance.revision, refusal, instance)
                return True
        return False

    async def _reject(self, candidate: Candidate, revision: int, refusal: Refusal, instance: Instance | None) -> None:
        id, slot = candidate.id, self._roster.slots[candidate.id]
        old = slot.serving
        self.lineup[id] = old if old is not None and old.state == "serving" else None
        if self.lineup[id] is not None and getattr(refusal.cause, "errno", None) == errno.EADDRINUSE:
            refusal.cause.add_note("If only one version can hold this resource, define the plugin with exclusive=True.")
        failure = failure_of(candidate, revision, refusal, await instance.close(refusal.cause) if instance else ())
        if id in self._restoring:
            self._fail(RestoreFailed(*_fields(self._restoring[id]), restore=failure))
        elif old is not None and old.state == "serving":
            self._fail(RolledBack(*_fields(failure), serving=old.revision))
            self._remember(old)  # it may have been unregistered, and so forgotten, since the last round
        elif (previous := old.candidate if old is not None else self._fallback(candidate)) is not None:
            self._restoring[id] = failure
            serving = old.revision if old is not None else slot.next_revision()
            self._fail(RolledBack(*_fields(failure), serving=serving))
            await self._try(previous, serving)
        else:
            self._fail(StartFailed(*_fields(failure)))

    def _fallback(self, candidate: Candidate) -> Candidate | None:
        return self._sdk.fallback(candidate, self._starter.events.location)

    def _remember(self, instance: Instance) -> None:
        self._sdk.worked(instance.candidate, instance.location)

    def _fail(self, failure: StartFailed | RolledBack | RestoreFailed) -> None:
        self._roster.slots[failure.id].failed = (self._wanted[failure.id], failure)
        self.outcomes[failure.id] = Failure(failure)

    def _swap(self) -> tuple[list[Instance], list[Instance]]:
        """Make the lineup the serving one. Returns the versions that begin to serve, and those that cease to."""
        number = self._registry.current.number
        fresh, retired = [], []
        for id, slot in self._roster.slots.items():
            old, new = slot.serving, self.lineup.get(id)
            if id not in self.lineup:
                slot.failed = None
                if old is not None:
                    self.news.append(id)
                    self.outcomes[id] = Success(Stopped(id, old.revision))
            if new is old:
                continue
            slot.serving = new
            if old is not None and old.state == "serving":
                old.state, old.generations = "retired", (old.generations[0], number)
                retired.append(old)
            if new is not None:
                new.state, new.generations = "serving", (number + 1, number + 1)
                fresh.append(new)
                self._remember(new)
        self._roster.retired += retired
        return fresh, retired


def _fields(failure: PluginFailure) -> tuple[Any, ...]:
    return astuple(failure, recurse=False)
