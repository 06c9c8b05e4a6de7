"""Values that are built once, shared by those who hold them, and closed after the last: one, and a map of them by key.

This is the untyped machinery under `reloadable`, `keyed` and `pool`, in a form for plain async code.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from contextvars import copy_context
from functools import partial
from typing import Any, Generic, TypeVar

import anyio
from anyio.lowlevel import checkpoint

from .counted import CountedScope, refusal
from .exits import Cancelled, Crashed, Exit, Succeeded
from .failures import make_defect
from .fiber import Fiber
from .scope import Scope
from .tasks import current_time

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Entry(CountedScope, Generic[V]):
    """A CountedScope around one `value`, which it builds in a task of its own, so that no asker owns the build.

    A build that fails, or in which a task crashes, releases what it had acquired, and retires the entry.
    """

    value: V

    def __init__(self, name: str, parent: Scope, build: Callable[[Scope], Awaitable[V]]) -> None:
        super().__init__(name, parent=parent)
        self.built = False
        """Whether `value` is there."""
        self._builder = self._fork(name, partial(self._build, build))

    async def _build(self, build: Callable[[Scope], Awaitable[V]]) -> None:
        await checkpoint()  # a loop with eager tasks would go on before the constructor has returned
        scope = self.child(self.name)
        self.value = await scope._attempt(partial(build, scope))
        self.built = True

    async def hold_when_built(self) -> None:
        """Wait for the build as a user, and stay one if it succeeds. Otherwise raise its error."""
        self.hold()
        try:
            await self._builder.done.wait()
            exit = self._builder.exit
            assert exit is not None
            if isinstance(exit, Cancelled) or self.closing:
                raise refusal(self)
            self._errors = [error for error in self._errors if error is not exit.error]  # it is reported now
            await self._builder.join()
        except BaseException:
            self.release()
            raise

    def _fiber_ended(self, fiber: Fiber[Any, Any], exit: Exit[Any, Any]) -> None:
        if fiber is not self._builder or isinstance(exit, Succeeded):
            return super()._fiber_ended(fiber, exit)
        if isinstance(exit, Crashed):
            self._errors.append(exit.error)  # in case that nobody is waiting for it
        elif isinstance(exit, Cancelled):
            super()._fiber_ended(fiber, exit)
        self._forget(fiber)
        self.retire()

    def _on_closing(self) -> Awaitable[None] | None:
        self._builder.interrupt()  # its users may be waiting for it
        return super()._on_closing()

    def _on_closed(self) -> None:
        for error in self._errors:
            make_defect(error)  # a layer's errors are in the type of those who ask for it, not in that of its owner
        super()._on_closed()


class ScopeMap(Generic[K, V]):
    """An `Entry` for each key, built when it is first held, and closed when it is evicted or `parent` closes.

    ```python
    clients = ScopeMap(scope, lambda key, scope: scope.enter(Client(key)), idle=300)
    entry = await clients.hold("acme")
    try:
        await entry.value.get("/")
    finally:
        entry.release()
    ```

    `build(key, scope)` puts what it acquires in `scope`. It sees the ContextVars that were set where the map was made,
    whoever asks. It does not begin while an earlier entry for its key is closing.

    An entry that nobody holds is evicted after `idle` seconds, or, least recently used first, when there are more than
    `capacity`. One that is held never is, even beyond the capacity. One in which a task crashes is retired, as by
    `entry.retire()`: it leaves the map at once, and closes after its last user.
    """

    def __init__(
        self,
        parent: Scope,
        build: Callable[[K, Scope], Awaitable[V]],
        *,
        name: str = "entries",
        idle: float | None = None,
        capacity: int | None = None,
    ) -> None:
        check_limits(name, idle=idle, capacity=capacity)
        self.scope = parent.child(name)
        """The parent of every entry."""
        self._build = build
        self._idle = idle
        self._capacity = capacity
        self._context = copy_context()
        self._entries: dict[K, _MapEntry[K, V]] = {}
        self._unused: OrderedDict[_MapEntry[K, V], float] = OrderedDict()  # each with the time at which it expires
        self._evicted: dict[K, list[_MapEntry[K, V]]] = {}  # and not yet closed
        self._timer: anyio.CancelScope | None = None  # stops the task that evicts the idle, while there is one

    async def hold(self, key: K) -> Entry[V]:
        """Hold the key's entry until its `release`. It is built once, however many ask; each gets the build's error."""
        if (held := self.hold_if_built(key)) is not None:
            return held
        if (entry := self._entries.get(key)) is None:
            entry = self._entries[key] = self._context.run(_MapEntry, self, key)
            self._trim()
        await entry.hold_when_built()
        return entry

    def hold_if_built(self, key: K) -> Entry[V] | None:
        """Like `hold` for an entry that is built already, which takes no `await`. Otherwise None."""
        if self.scope.closing:
            raise refusal(self.scope)
        if (entry := self.peek(key)) is not None:
            entry.hold()
        return entry

    def peek(self, key: K) -> Entry[V] | None:
        """The key's entry, if it is built. Looking neither holds it nor puts off its eviction."""
        entry = self._entries.get(key)
        return entry if entry is not None and entry.built else None

    def built(self) -> dict[K, Entry[V]]:
        """All that `peek` would give."""
        return {key: entry for key, entry in self._entries.items() if entry.built}

    def evict(self, key: K) -> bool:
        """Retire the key's entry, and say whether it had one. Its users keep it; whoever asks next gets a new one."""
        if (entry := self._entries.get(key)) is not None:
            entry.retire()
        return entry is not None

    def evict_if_unused(self, key: K) -> bool:
        """Begin to close the key's entry, unless it has none or somebody holds it, and say whether it did."""
        entry = self._entries.get(key)
        return entry is not None and not entry.users and self.evict(key)

    async def wait_evicted(self, key: K) -> None:
        """Wait until no entry of this key is closing."""
        while closing := [entry for entry in self._evicted.get(key, ()) if entry.closing]:
            await closing[0]._gone.wait()

    def _rest(self, entry: _MapEntry[K, V]) -> None:
        self._unused[entry] = 0 if self._idle is None else current_time() + self._idle
        self._trim()
        if self._idle is not None and self._timer is None and self._unused and not self.scope.closing:
            self._timer = anyio.CancelScope()
            self._context.run(self.scope.spawn, self._expire, self._timer)

    def _trim(self) -> None:
        while self._unused and self._capacity is not None and len(self._entries) > self._capacity:
            next(iter(self._unused)).retire()

    async def _expire(self, timer: anyio.CancelScope) -> None:
        with timer:
            while self._unused:
                if (expiry := next(iter(self._unused.values()))) <= current_time():
                    next(iter(self._unused)).retire()
                else:
                    await anyio.sleep_until(expiry)
        if self._timer is timer:
            self._timer = None

    def _remove(self, entry: _MapEntry[K, V]) -> None:
        if self._entries.get(entry.key) is entry:
            del self._entries[entry.key]
            self._unused.pop(entry, None)
            self._evicted.setdefault(entry.key, []).append(entry)
            if not self._unused and self._timer is not None:
                self._timer.cancel()
                self._timer = None

    def _forget(self, entry: _MapEntry[K, V]) -> None:
        self._remove(entry)
        self._evicted[entry.key].remove(entry)
        if not self._evicted[entry.key]:
            del self._evicted[entry.key]


class _MapEntry(Entry[V], Generic[K, V]):
    """Tells its map of each change."""

    def __init__(self, map: ScopeMap[K, V], key: K) -> None:
        async def build(scope: Scope) -> V:
            await map.wait_evicted(key)
            return await map._build(key, scope)

        super().__init__(f"an entry of {map.scope.name}", map.scope, build)  # not by its key, which may be a secret
        self.key = key
        self._map = map

    def hold(self) -> None:
        super().hold()
        self._map._unused.pop(self, None)

    def release(self) -> None:
        super().release()
        if not (self.users or self.retired or self.closing):
            self._map._rest(self)

    def retire(self) -> None:
        self._map._remove(self)
        super().retire()

    def _crash(self, error: BaseException) -> None:
        super()._crash(error)
        self.retire()

    def _on_closing(self) -> Awaitable[None] | None:
        self._map._remove(self)
        return super()._on_closing()

    def _on_closed(self) -> None:
        if not self.closed:
            self._map._forget(self)
        super()._on_closed()


def check_limits(name: str, *, idle: float | None = None, **counts: int | None) -> None:
    """Refuse an idle time that is not a number of seconds, and a count that is not a positive integer."""
    if idle is not None and not (isinstance(idle, int | float) and not isinstance(idle, bool) and idle >= 0):
        raise ValueError(f"{name} needs `idle` to be 0 seconds or more, or None, not {idle!r}")
    for what, count in counts.items():
        if count is not None and not (type(count) is int and count >= 1):
            raise ValueError(f"{name} needs `{what}` to be a whole number of at least 1, not {count!r}")
