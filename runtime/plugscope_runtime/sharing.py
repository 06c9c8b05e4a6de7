"""`keyed` and `pool`: resources that many pieces of work share, or take turns with. Both are a `ScopeMap`."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Generator, Hashable
from typing import Any, Generic, Never, overload

import anyio
from typing_extensions import TypeVar

from .building import Table
from .effects import Effect, lazy, lazy_async, name_of, steps
from .entries import Entry, ScopeMap, check_limits
from .exits import Cancelled, Crashed, Exit
from .failures import surrounding_blocks
from .layers import Layer, node_of
from .scope import Scope
from .services import current_scope

A = TypeVar("A")
E = TypeVar("E")
R = TypeVar("R")
K = TypeVar("K", bound=Hashable)
Out = TypeVar("Out")
E_co = TypeVar("E_co", covariant=True, default=Never)


class Keyed(Generic[K, Out, E_co]):
    """The services `Out` for each key `K`, built on first use. A build may fail with `E`."""

    def __init__(self, entries: ScopeMap[K, Table]) -> None:
        self._entries = entries

    @overload
    def provide(self, key: K, effect: Effect[A, E, Out], /) -> Effect[A, E | E_co, Never]: ...
    @overload
    def provide(self, key: K, effect: Effect[A, E, Out | R], /) -> Effect[A, E | E_co, R]: ...
    def provide(self, key: K, effect: Effect[Any, Any, Any], /) -> Effect[Any, Any, Any]:
        """Run `effect` on the key's services, and hold them until `effect` and all that it acquired have ended."""
        return lazy(self._provide, key, effect)

    def _provide(self, key: K, effect: Effect[Any, Any, Any]) -> Generator[Any, Any, Any]:
        entry = self._entries.hold_if_built(key) or (yield from steps(self._entries.hold(key)))
        try:
            return (yield from entry._serve(entry.value, effect))
        finally:
            entry.release()

    def evict(self, key: K, /) -> Effect[bool, Never, Never]:
        """Forget the key's services, and say whether it had any. They close now, or after the work that is on them."""
        return lazy_async(self._evict, key)

    async def _evict(self, key: K) -> bool:
        evicted = self._entries.evict(key)
        await self._entries.wait_evicted(key)
        return evicted

    def __contains__(self, key: K) -> bool:
        """Whether the key's services are built."""
        return self._entries.peek(key) is not None

    def __repr__(self) -> str:
        return f"<Keyed: {len(self._entries.built())} built>"


def keyed(
    make_layer: Callable[[K], Layer[Out, E, R]], /, *, idle: float | None = None, capacity: int | None = None
) -> Effect[Keyed[K, Out, E], Never, R | Scope]:
    """Services for each key, built once however many ask, and kept in the current Scope.

    ```python
    tenants = yield from keyed(tenant_layer, idle=300, capacity=1000)
    yield from tenants.provide("acme", handle(request))
    ```

    Those that no work is on are closed after `idle` seconds, or, least recently used first, when there are more than
    `capacity`. Those in use never are, even beyond the capacity.

    Each build sees the services and context variables of this place, whoever asks for it.
    """
    if not callable(make_layer):
        raise TypeError(f"keyed takes a function from a key to a Layer, not a {type(make_layer).__name__}")
    name = f"keyed {name_of(make_layer)}"
    check_limits(name, idle=idle, capacity=capacity)

    def build(key: K, scope: Scope) -> Awaitable[Table]:
        node_of(layer := make_layer(key))
        return layer._build(scope)

    def start() -> Generator[Any, Any, Keyed[K, Out, E]]:
        return Keyed(ScopeMap(current_scope(), build, name=name, idle=idle, capacity=capacity))
        yield

    return lazy(start)


class Pool(Generic[A, E_co]):
    """A bounded number of resources `A`, each lent to one borrower at a time. Making one may fail with `E`."""

    def __init__(self, entries: ScopeMap[int, A], size: int) -> None:
        self._entries = entries  # by the number of their slot
        self._size = size
        self._turns = anyio.Semaphore(size, fast_acquire=True)
        self._free: deque[int] = deque()  # the next to lend is on the right
        self._slots = 0

    def borrow(self) -> Effect[A, E_co, Scope]:
        """Lend a resource until the current Scope closes.

        If all are out, borrowers wait in the order in which they came. Bound that with `timeout`. If the borrower
        crashes or is cancelled, the resource may be in any state, so it is closed and not lent again.
        """
        return lazy_async(self._borrow)

    async def _borrow(self) -> A:
        scope, blocks = current_scope(), surrounding_blocks()
        await self._turns.acquire()
        if not self._free:
            self._free.append(self._slots)
            self._slots += 1
        slot = self._free.pop()
        try:
            entry = await self._entries.hold(slot)
        except BaseException:
            self._vacate(slot)
            raise
        release = entry._pass_hold_to(scope)

        def give_back(exit: Exit[None, Any]) -> Awaitable[None] | None:
            spoilt = isinstance(exit, Crashed | Cancelled) or scope._errors or any(each.aborted for each in blocks)
            release()
            if spoilt:
                entry._begin(exit)
            self._vacate(slot)
            return entry.close() if spoilt else None  # the errors of that are the borrower's

        scope.on_exit(give_back)
        await scope._refuse_latecomer()
        return entry.value

    def _vacate(self, slot: int) -> None:
        if self._entries.peek(slot) is None:
            self._free.appendleft(slot)
        else:
            self._free.append(slot)
        self._turns.release()

    def discard(self, resource: A, /) -> None:
        """Have a borrowed resource closed when it comes back, and not lent again: for one that has gone bad."""
        entry: Entry[A]
        for entry in self._entries.built().values():
            if entry.value is resource:
                entry.retire()

    def __repr__(self) -> str:
        return f"<Pool of {self._size}: {len(self._entries.built())} open, {self._size - self._turns.value} out>"


def pool(make: Effect[A, E, R], /, *, size: int, idle: float | None = None) -> Effect[Pool[A, E], Never, R | Scope]:
    """A pool in the current Scope, which runs `make` for each resource as it is first needed, up to `size` of them.

    ```python
    connections = yield from pool(connect(), size=10)
    connection = yield from connections.borrow()
    ```

    One that nobody has borrowed for `idle` seconds is closed.

    A resource is made with the services and context variables of this place, whoever borrows it. It is lent again after
    a borrower's typed failure. Closing waits for the borrowers.
    """
    if not isinstance(make, Effect):
        raise TypeError(f"pool takes an Effect, not a {type(make).__name__}: pass `acquire(get, release)`, for one")
    name = f"pool of {name_of(make)}"
    check_limits(name, idle=idle, size=0 if size is None else size)

    def start() -> Generator[Any, Any, Pool[A, E]]:
        return Pool(ScopeMap(current_scope(), build, name=name, idle=idle), size)
        yield

    def build(slot: int, scope: Scope) -> Awaitable[A]:
        making: Effect[A, E, Any] = make
        return scope.provide(making)

    return lazy(start)
