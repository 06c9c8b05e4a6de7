"""Work: what is running in a Location, so that it is not evicted under it and can close gracefully."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from contextvars import copy_context
from typing import Any, Never, TypeVar

import anyio

from plugscope_api import HostClosed
from plugscope_runtime import Fiber, Scope
from plugscope_runtime.lowlevel import CountedScope, Latch, cancel_scope, name_of, run_in

from ..monitor import Untraced
from .lease import current_lease
from .registry import Registry

A = TypeVar("A")


class Work:
    """Runs all that enters a Location, and keeps the Location from eviction meanwhile."""

    def __init__(self, registry: Registry, scope: Scope) -> None:
        self.scope = scope
        """Holds the host's own tasks that use plugins. It closes before any plugin does."""
        self.closing = False
        self._registry = registry
        self._context = copy_context()
        self._running: set[anyio.CancelScope] = set()
        self._ended = Latch()
        self._location: CountedScope | None = None
        self._holds = 0

    def attach(self, location: CountedScope) -> None:
        """From now on, be a user of `location` whenever anything holds this."""
        self._location = location

    def hold(self) -> None:
        """Keep the Location from eviction until `release`. Unlike its Scope's own holds, this never delays closing."""
        self._holds += 1
        if self._holds == 1 and self._location is not None:
            if self._location.closing:
                self._location = None
            else:
                self._location.hold()

    def release(self) -> None:
        """Undo one `hold`."""
        self._holds -= 1
        if not self._holds and self._location is not None:
            self._location.release()

    def retire(self) -> None:
        """Have the Location close once nothing holds it. Its next use starts another."""
        if self._location is not None:
            self._location.retire()

    def keep_alive(self) -> AbstractContextManager[None]:
        """`hold` for a `with` block."""
        return _Holding(self)

    async def run(self, fn: Callable[..., Awaitable[A]], /, *args: Any, name: str | None = None) -> A:
        """Run `fn` in the caller's task. If it outlasts the Host's grace period, it is cancelled with HostClosed.

        `name` is that of the operation, for `inspect`. Without one, `fn` must show itself, as hooks do.
        """
        with self._admit() as stop:
            try:
                if name is None:
                    return await fn(*args)
                with Untraced(self._registry.activities, "operation", name):
                    return await fn(*args)
            finally:
                self._dismiss(stop)
        raise HostClosed("the Host closed before this work ended, so it was cancelled")

    def spawn(self, fn: Callable[..., Awaitable[object]], /, *args: Any, inherit: bool = True) -> Fiber[None, Never]:
        """Run `fn` as new work in a task of its own, under no lease. A defect in it is logged.

        Unless it is to `inherit` them, it sees none of the caller's ContextVars.
        """
        stop = self._admit()

        async def detached() -> None:
            current_lease.set(None)
            with stop:
                try:
                    with Untraced(self._registry.activities, "task", name_of(fn)):
                        await fn(*args)
                finally:
                    self._dismiss(stop)

        return run_in(copy_context() if inherit else self._context, lambda: self.scope.spawn(detached, eager=True))

    async def finish(self, grace: float) -> None:
        """Refuse new work, let running work end, and then cancel the rest."""
        self.closing = True
        deadline = anyio.current_time() + grace
        if self._running and not await self._ended.wait_for(grace):
            for stop in self._running:
                stop.cancel()
            await self._ended.wait_for(self.scope.deadline)
        gate, unused = self._registry.gate, Latch()
        gate.close()
        # A thread can outlast the work that started it.
        gate.when_unused([version for lease in gate.leases for version in lease.versions], unused.set)
        await unused.wait_for(max(0, deadline - anyio.current_time()))
        location, self._location = self._location, None
        if location is not None and self._holds:
            location.release()
        await self.scope.close()

    def _admit(self) -> anyio.CancelScope:
        if self.scope.closing or (self.closing and not self._registry.parent()):
            raise HostClosed("the Host is closing, and takes no new work")
        stop = cancel_scope()
        self._running.add(stop)
        self.hold()
        return stop

    def _dismiss(self, stop: anyio.CancelScope) -> None:
        self._running.remove(stop)
        self.release()
        if self.closing and not self._running:
            self._ended.set()


class _Holding:
    # Not a @contextmanager, which assigns to the errors that pass through it: a frozen one refuses that.

    def __init__(self, work: Work) -> None:
        self._work = work

    def __enter__(self) -> None:
        self._work.hold()

    def __exit__(self, *exception: object) -> None:
        self._work.release()
