"""Work: what is running in a Location, so that it is not evicted under it and can close gracefully."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, Never, TypeVar

import anyio

from plugscope_api import HostClosed
from plugscope_runtime import Fiber, Scope
from plugscope_runtime.lowlevel import Latch, cancel_scope

from .registry import Registry, current_lease

A = TypeVar("A")
F = TypeVar("F")


def acts(operation: F) -> F:
    """Mark an operation that runs plugins' code or waits for a round. In setup or cleanup it raises NotReady."""
    operation.acts = True  # type: ignore[attr-defined]
    return operation


class Work:
    def __init__(self, registry: Registry, scope: Scope) -> None:
        self.scope = scope
        """Holds the host's own tasks that use plugins. It closes before any plugin does."""
        self.closing = False
        self.used = True
        """Set by all work, and cleared by whoever looks for idle Locations."""
        self._registry = registry
        self._running: set[anyio.CancelScope] = set()
        self._kept = 0
        self._ended = Latch()

    @property
    def busy(self) -> bool:
        return bool(self._running or self._kept or self._registry.busy)

    async def run(self, fn: Callable[..., Awaitable[A]], /, *args: Any, **kwargs: Any) -> A:
        """Run `fn` in the caller's task. If it outlasts the Host's grace period, it is cancelled with HostClosed."""
        with self._admit() as stop:
            try:
                return await fn(*args, **kwargs)
            finally:
                self._dismiss(stop)
        raise HostClosed("the Host closed before this work ended, so it was cancelled")

    def spawn(self, fn: Callable[..., Awaitable[object]], /, *args: Any) -> Fiber[None, Never]:
        """Run `fn` as new work in a task of its own, under no lease. A defect in it is logged."""
        stop = self._admit()

        async def detached() -> None:
            current_lease.set(None)
            with stop:
                try:
                    await fn(*args)
                finally:
                    self._dismiss(stop)

        return self.scope.spawn(detached, eager=True)

    def _admit(self) -> anyio.CancelScope:
        if self.scope.closing or (self.closing and not self._registry.parent()):
            raise HostClosed("the Host is closing, and takes no new work")
        stop = cancel_scope()
        self._running.add(stop)
        return stop

    def _dismiss(self, stop: anyio.CancelScope) -> None:
        self.used = True
        self._running.remove(stop)
        if self.closing and not self._running:
            self._ended.set()

    @contextmanager
    def keep_alive(self) -> Iterator[None]:
        self._kept += 1
        try:
            yield
        finally:
            self._kept -= 1
            self.used = True

    async def finish(self, grace: float) -> None:
        """Refuse new work, let running work end, and then cancel the rest."""
        self.closing = True
        deadline = anyio.current_time() + grace
        if self._running and not await self._ended.wait_for(grace):
            for stop in self._running:
                stop.cancel()
            await self._ended.wait_for(self.scope.deadline)
        # Leases can outlast work: those of hooks that an embedder fired, and of cancelled tools' threads.
        await self._registry.close(max(0, deadline - anyio.current_time()))
        await self.scope.close()
