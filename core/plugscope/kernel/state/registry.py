"""Registry: publishes a Location's generations, and lets work use them under a lease."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextvars import copy_context
from typing import Any, TypeVar

from plugscope.log import trace
from plugscope_api import DomainChanged, HookPoint, HostClosed, PluginDegraded, Unavailable
from plugscope_runtime import uninterruptible, wait
from plugscope_runtime.lowlevel import CountedScope

from ..monitor import Activities, Monitor
from .builder import Builder, Draft, Prepare
from .events import EVENTS, EventBus
from .generation import AnyDomain, Generation, Table
from .hooks import run_hooks
from .lease import Gate, Lease, current_lease
from .version import Handler, Transform, Version

Ev = TypeVar("Ev")
Needs = Callable[[Generation], Collection[Version]]


class Registry:
    """The `current` generation of a Location, and the old ones that work still holds."""

    def __init__(self, events: EventBus, prepare: Prepare, monitor: Monitor) -> None:
        self.activities = Activities(monitor, events.location)
        self.current = Generation()
        self.current.users = CountedScope("generation 0")
        self.draft: Callable[[], tuple[Sequence[Version], Mapping[AnyDomain, Table]]] | None = None
        """While a round is under way: the versions and given domains of the generation being built."""
        self.gate = Gate()
        self._context = copy_context()  # a generation is the Location's, whoever causes it
        self._events = events
        self._prepare = prepare
        self._drafts: dict[AnyDomain, Draft] = {}
        self._old: dict[Generation, None] = {}

    async def lease(self, needs: Needs = lambda _: ()) -> Lease:
        """Hold the newest generation; or, for nested work, the one that its parent holds.

        `needs` says which versions of a generation the work will run. While one of those is being replaced
        exclusively, this waits; and once one has been, it gives the newest generation.
        """
        parent = self.parent()
        generation, versions = await self._enter(self.current if parent is None else parent.generation, needs, parent)
        return Lease(self.gate, generation, parent, versions)

    def parent(self) -> Lease | None:
        """The lease under which the running code is, if it is this Location's work."""
        lease = current_lease.get()
        return lease if lease is not None and lease.held and lease.gate is self.gate else None

    async def call(self, domain: AnyDomain, id: str, fn: Callable[[Any], Any]) -> Any:
        """Give `fn` a record, to run one of its callbacks as its plugin, and under a lease."""
        with await self.lease(lambda generation: generation[domain].authors_of(id)) as lease:
            if (entry := lease.generation[domain].entries.get(id)) is None:
                raise Unavailable(f"The {domain.name} {id!r} has gone, as its plugin was replaced.")
            return await entry.owner.call(fn, entry.record)

    def require_guards(self) -> None:
        """Raise Unavailable if a `required` plugin is not serving."""
        if (missing := self.current.missing) and not ((parent := self.parent()) and parent.in_round):
            raise Unavailable(f"The required plugin {missing[0]} is not serving. Its status says why.")

    def is_hooked(self, point: HookPoint[Any]) -> bool:
        """Whether firing a point could do anything: a hot path can skip building its event."""
        return point in self.current.hooks or bool(self.current.missing)

    def fire(self, point: HookPoint[Ev], event: Ev, *, seconds: float | None = None) -> Awaitable[Ev]:
        """Run the newest generation's hooks, whatever the caller's lease: old rules never apply.

        With `seconds`, each hook has so long in place of `Timeouts.hook`, and runs though the caller is cancelled.
        That is for observers.
        """
        firing = self._fire(point, event, seconds)
        return firing if seconds is None else uninterruptible(wait(firing))

    async def _fire(self, point: HookPoint[Ev], event: Ev, seconds: float | None) -> Ev:
        parent = self.parent()
        generation, versions = await self._enter(self.current, lambda each: each.owners_at(point), parent)
        if not point.observes:
            self.require_guards()
        if handlers := generation.hooks.get(point):
            seconds = self.activities.monitor.timeouts.hook if seconds is None else seconds
            # What a hook calls is nested work, and sees what the caller does. The hooks' own generation is held too.
            seen = generation if parent is None else parent.generation
            own = None if seen is generation else Lease(self.gate, generation, parent)
            try:
                with Lease(self.gate, seen, parent, versions) as lease:
                    await run_hooks(point, handlers, event, lease, self.activities, seconds)
            finally:
                if own is not None:
                    own.release()
        return event

    async def _enter(
        self, generation: Generation, needs: Needs, parent: Lease | None
    ) -> tuple[Generation, Collection[Version]]:
        while True:
            if generation.users.closing:
                raise HostClosed("the Host has closed")
            if self.gate.holds_back(versions := needs(generation), parent):
                await self.gate.wait()
            elif generation.stopped.isdisjoint(versions):
                return generation, versions
            elif generation is self.current:
                raise Unavailable(f"{min(each.id for each in generation.stopped & {*versions})} has stopped.")
            generation = self.current

    async def stop(self, versions: Collection[Version], seconds: float) -> bool:
        """Wait so long for work to leave these versions, and say whether it did. If so, they may be closed at once."""
        if drained := await self.gate.shut(versions, seconds):
            for generation in (*self._old, self.current):
                generation.stopped |= {*versions}
        return drained

    def held(self) -> list[Generation]:
        """The generations that work holds."""
        return [generation for generation in (*self._old, self.current) if generation.users.users]

    def builder(self, versions: Sequence[Version], given: Mapping[AnyDomain, Table]) -> Builder:
        """A builder of the next generation."""
        return Builder(self.current, versions, given, self._prepare, self.call)

    def read(self, domain: AnyDomain, reader: Version) -> Table:
        """A domain as a plugin sees it: in setup, from the generation being built."""
        return self.current[domain] if (draft := self._draft_for(reader)) is None else draft.table(domain)

    def seen_by(self, reader: Version) -> Generation:
        """As `read`, for every domain at once."""
        if (draft := self._draft_for(reader)) is None:
            return self.current
        generation = draft.build(self.current.missing)
        generation.users = self.current.users  # the round keeps the new versions open
        return generation

    def _draft_for(self, reader: Version) -> Builder | None:
        if reader.state != "starting" or self.draft is None:
            return None
        return self.builder(*self.draft()).drafting(self._drafts, reader)

    def reload(self, domain: AnyDomain) -> None:
        """Replay a domain, and publish that."""
        self.publish(self._rebuilder().reloading(domain).build(self.current.missing))

    def register(self, registered: Transform | Handler) -> None:
        """Add to what a version has registered. If that serves, publish it, or raise what its transform does."""
        if registered.owner.state in ("starting", "serving"):
            registered.siblings[registered] = None
            self._take_in(registered)

    def dispose(self, registered: Transform | Handler) -> None:
        """Undo `register`. A version that has ceased to serve stays as the generations that have it know it."""
        if registered.owner.state in ("starting", "serving"):
            del registered.siblings[registered]
            self._take_in(registered)

    def _take_in(self, changed: Transform | Handler) -> None:
        if changed.owner.state == "serving":
            generation = self._rebuilder().changing(changed).build(self.current.missing)
            for fault in generation.faults:
                if fault.transform is changed:  # it never worked, so it is the caller's error
                    del changed.siblings[changed]
                    raise fault.error
            self.publish(generation)
        elif isinstance(changed, Transform) and changed.domain in self._drafts:
            self._drafts[changed.domain].stale.add(changed)

    def _rebuilder(self) -> Builder:
        return self.builder(self.current.versions, self.current.given)

    def publish(self, generation: Generation, retired: Sequence[Version] = ()) -> None:
        """Make a generation the current one. The `retired` versions stay open for the older ones that have them."""
        previous, self.current = self.current, generation
        self._drafts.clear()
        generation.number = previous.number + 1
        generation.users = self._context.run(CountedScope, f"generation {generation.number}")
        generation.stopped = frozenset(filter(generation.reaches, (*previous.stopped, *retired)))
        self._old[previous] = None
        previous.users.defer(self._old.pop, previous)
        previous.users.retire()
        for old in self._old:
            for version in retired:
                if version in old.ranks:
                    version.hold()
                    old.users.defer(version.release)
        self._events.listeners = [handler.fn for handler in generation.hooks.get(EVENTS, ())]
        self._announce(previous, generation)

    def close(self) -> None:
        """Give no more leases."""
        self.current.users.retire()
        self._events.listeners = ()

    def _announce(self, previous: Generation, generation: Generation) -> None:
        here = self._events.location
        for domain in {**previous.tables, **generation.tables}.keys() - generation.given.keys():
            before, after = previous[domain], generation[domain]
            if before is not after:
                after.commit()
                if self._events.heard and after.differs_from(before):
                    self._events.emit(DomainChanged(here, domain.name))
        degraded = {fault.owner for fault in previous.faults}
        for fault in generation.faults:
            if fault.owner not in degraded:
                fault.owner.log.error("transform crashed", exception=trace(fault.error))
                self._events.emit(PluginDegraded(here, fault.owner.id, fault.error))
