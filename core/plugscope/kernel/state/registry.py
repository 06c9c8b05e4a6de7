"""Registry: publishes generations, and knows which old ones running work still holds."""

from __future__ import annotations

from bisect import bisect, bisect_left
from collections.abc import Callable, Generator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Never, Self, TypeVar

from attrs import evolve

from plugscope.log import trace
from plugscope_api import DomainChanged, HookPoint, HostClosed, PluginDegraded
from plugscope_runtime import Effect, Scope
from plugscope_runtime.lowlevel import Latch, lazy, steps

from .dispatch import run_each, run_plain, run_rest
from .events import EVENTS, EventBus
from .generation import AnyDomain, Builder, Generation, Prepare, Shortcut, Table
from .member import Member, Transform

Ev = TypeVar("Ev")

current_lease: ContextVar[Lease | None] = ContextVar("plugscope.lease", default=None)


class Lease:
    """Pins a generation for a `with` block: the records that work was shown, and the resources behind them."""

    __slots__ = ("_token", "call", "generation", "held", "registry")

    def __init__(self, registry: Registry, generation: Generation, call: Any = None) -> None:
        self.registry = registry
        self.generation = generation
        self.call = call
        """The tool call that the work is part of, if it is."""
        self.held = True
        generation.holders += 1

    def release(self) -> None:
        if self.held:
            self.held, self.call = False, None
            self.registry.unpin(self.generation)

    def __enter__(self) -> Self:
        self._token = current_lease.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        current_lease.reset(self._token)
        self.release()


class Registry:
    def __init__(self, events: EventBus, prepare: Prepare) -> None:
        self.current = Generation()
        self.draft: Callable[[], tuple[Sequence[Member], Mapping[AnyDomain, Table]]] | None = None
        """While a round is under way: the members and given domains of the generation being built."""
        self.on_release: Callable[[], None] = lambda: None
        """Called when the last holder of an old generation lets go."""
        self._events = events
        self._prepare = prepare
        self._reloads: dict[AnyDomain, int] = {}
        self._saved: dict[AnyDomain, Table] = {}
        self._held: set[Generation] = set()
        self._gate: Latch | None = None
        self._drained = Latch()
        self._closed = False

    async def lease(self) -> Lease:
        """Pin the newest generation. Nested work gets its parent's instead, and never waits."""
        if parent := self.parent():
            return Lease(self, parent.generation, parent.call)
        if self._gate is not None:
            await self._pass_gate()
        return Lease(self, self.current)

    async def _pass_gate(self) -> None:
        while self._gate is not None:
            if self._closed:
                raise HostClosed("the Host is closing, and takes no new work")
            await self._gate.wait()

    def parent(self) -> Lease | None:
        lease = current_lease.get()
        return lease if lease is not None and lease.held and lease.registry is self else None

    def unpin(self, generation: Generation) -> None:
        generation.holders -= 1
        if not generation.holders and generation is not self.current:
            self._held.discard(generation)
            if not self._held:
                self._drained.set()
            self.on_release()

    def is_hooked(self, point: HookPoint[Any]) -> bool:
        """Whether firing a point could do anything: a hot path can skip building its event."""
        return point in self.current.hooks

    def fire(self, point: HookPoint[Ev], event: Ev) -> Effect[Ev, Never, Never]:
        """Run the newest generation's hooks, whatever the caller's lease: old rules never apply."""
        return lazy(self.firing, point, event)

    def firing(self, point: HookPoint[Ev], event: Ev) -> Generator[Any, Any, Ev]:
        if self._gate is not None and not self.parent():
            yield from steps(self._pass_gate())
        generation = self.current
        handlers = iter(generation.hooks.get(point, ()))
        if suspended := run_plain(point, handlers, event):
            lease = Lease(self, generation)
            token = None if self.parent() else current_lease.set(lease)
            try:
                yield from run_rest(point, handlers, event, suspended)
            finally:
                if token is not None:
                    current_lease.reset(token)
                lease.release()
        return event

    async def observe(self, point: HookPoint[Ev], event: Ev, seconds: float) -> None:
        """Under a lease, run every hook to its end though the caller is cancelled. Each has so many seconds."""
        handlers = iter(self.current.hooks.get(point, ()))
        if suspended := run_plain(point, handlers, event):
            lease, observers = Lease(self, self.current), Scope(point.name)
            observers.defer(lease.release)
            observers.defer(run_each, point, handlers, event, suspended, seconds)
            await observers.close()

    def holds(self, first: int, last: int) -> bool:
        """Whether work still holds an old generation with a number in this range."""
        return any(first <= generation.number <= last for generation in self._held)

    @property
    def busy(self) -> bool:
        return bool(self._held or self.current.holders)

    def builder(
        self,
        members: Sequence[Member],
        given: Mapping[AnyDomain, Table],
        is_new: Callable[[Transform], bool] | None = None,
    ) -> Builder:
        """With `is_new`, it may skip transforms that a builder before it has run."""
        if is_new is None:
            self._saved.clear()  # it replays them all, so what was saved would be older than what it builds
        shortcut = None if is_new is None else Shortcut(self._saved, is_new)
        return Builder(members, given, self.current, self._reloads, self._prepare, shortcut)

    def read(self, domain: AnyDomain, member: Member) -> Table:
        """A domain as a plugin sees it: in setup, from the generation being built."""
        if member.state == "starting" and self.draft is not None:
            return self.builder(*self.draft(), lambda each: each.member is member).table(domain)
        return self.current[domain]

    def seen_by(self, member: Member) -> Generation:
        """As `read`, for every domain at once."""
        if member.state == "starting" and self.draft is not None:
            return self.builder(*self.draft(), lambda each: each.member is member).build(self.current.missing)
        return self.current

    def reload(self, domain: AnyDomain) -> None:
        self._reloads[domain] = self._reloads.get(domain, 0) + 1
        self.publish(self.rebuilt())

    def rebuilt(self, added: Transform | None = None) -> Generation:
        """The current members, with what they have registered by now."""
        is_new = None if added is None else lambda each: each is added
        return self.builder(self.current.members, self.current.given, is_new).build(self.current.missing)

    def rehooked(self, point: HookPoint[Any], member: Member) -> Generation:
        """As `rebuilt`, where only one member's hooks at one point have changed."""
        hooks, ranks = {**self.current.hooks}, self.current.ranks
        handlers = hooks[point] = [*hooks.get(point, ())]
        start, end = (find(handlers, ranks[member], key=lambda it: ranks[it.member]) for find in (bisect_left, bisect))
        handlers[start:end] = member.hooks[point]
        if not hooks[point]:
            del hooks[point]
        return evolve(self.current, hooks=hooks, holders=0)

    def publish(self, generation: Generation) -> None:
        previous, self.current = self.current, generation
        generation.number = previous.number + 1
        if previous.holders:
            self._held.add(previous)
        self._events.handlers = generation.hooks.get(EVENTS, ())
        here = self._events.location
        for domain in {**previous.tables, **generation.tables}.keys() - generation.given.keys():
            before, after = previous[domain], generation[domain]
            if before is not after:
                after.commit()
                if self._events.heard and _differs(before, after):
                    self._events.emit(DomainChanged(here, domain.name))
        degraded = {fault.member for fault in previous.faults}
        for fault in generation.faults:
            if fault.member not in degraded:
                fault.member.log.error("transform crashed", exception=trace(fault.error))
                self._events.emit(PluginDegraded(here, fault.member.id, fault.error))

    async def drain(self, seconds: float) -> bool:
        """Make new work wait, until `resume`, and say whether all running work ended in time."""
        if self._gate is None:
            self._gate = Latch()
        self.publish(evolve(self.current, holders=0))  # so that those who hold on are told from those who come later
        self._drained = Latch()
        return not self._held or await self._drained.wait_for(seconds)

    def resume(self) -> None:
        if self._gate is not None and not self._closed:
            self._gate.set()
            self._gate = None

    async def close(self, seconds: float) -> None:
        """Refuse new work for good, and work that is waiting too. Give running work so long to end."""
        self._closed, self._gate = True, self._gate or Latch()
        self._gate.set()
        if self.busy:
            await self.drain(seconds)


def _differs(before: Table, after: Table) -> bool:
    return before.records != after.records or before.default != after.default
