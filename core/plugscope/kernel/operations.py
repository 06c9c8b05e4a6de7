"""Operations: what both an embedder's handle and a plugin's Context ask of a running Location."""

from __future__ import annotations

from collections.abc import Awaitable, Mapping
from typing import Any

from plugscope_api import Domain, Event, HookPoint, Unavailable
from plugscope_api.operation import Operation
from plugscope_api.port import Callback

from .state.events import EventBus
from .state.generation import Generation
from .state.lease import Lease
from .state.registry import Registry
from .state.version import Version
from .state.work import Work


class Operations:
    """Finds what implements an operation's Protocol: one of the Location's services, or a plugin that provides it."""

    def __init__(self, registry: Registry, work: Work, services: Mapping[Any, Any]) -> None:
        self.registry = registry
        self.work = work
        self.services = services

    def perform(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Awaitable[Any]:
        """Run an operation as work."""
        return self.work.run(self._dispatch, operation, args, kwargs, name=f"{operation.surface}.{operation.name}")

    async def perform_in_round(
        self, caller: Version, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Run an operation for a setup or a cleanup. A round is waiting for that, so this waits for no round."""
        registry = self.registry
        generation = registry.current if operation.protocol in self.services else registry.seen_by(caller)
        with Lease(registry.gate, generation) as lease:
            lease.in_round = True
            return await self._dispatch(operation, args, kwargs)

    def fire(self, point: HookPoint[Any], event: Any) -> Awaitable[Any]:
        """Run a point's hooks as work."""
        return self.work.run(self.registry.fire, point, event)

    def use(self, domain: Domain[Any, Any], id: str, fn: Callback) -> Awaitable[Any]:
        """Run a record's callback as work."""
        return self.work.run(self._use, domain, id, fn, name=f"{domain.name} {id}")

    def _dispatch(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Awaitable[Any]:
        if (service := self.services.get(operation.protocol)) is not None:
            return operation.on(service, args, kwargs)
        return self._on_provider(operation, args, kwargs)

    async def _on_provider(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def provider_in(generation: Generation) -> list[Version]:
            provider = generation.providers.get(operation.protocol)
            return [] if provider is None else [provider]

        with await self.registry.lease(provider_in) as lease:
            for provider in lease.versions:
                if not provider.stopped:
                    return await provider.call(operation.on, provider.provided[operation.protocol], args, kwargs)
        raise Unavailable(f"no plugin serves `{operation.surface}`. Its own may be disabled: see the status.")

    async def _use(self, domain: Domain[Any, Any], id: str, fn: Callback) -> Any:
        with await self.registry.lease(lambda generation: generation[domain].authors_of(id)) as lease:
            self.registry.require_guards()
            entry = lease.generation[domain].entries[id]
            return await entry.owner.call(fn, entry.record)


def emit_own(events: EventBus, event: Event) -> None:
    """Emit one of an application's events, unless it says that it happened elsewhere."""
    if event.location != events.location:
        raise ValueError(f"the event's location is {event.location}, so it cannot be emitted in {events.location}")
    events.emit(event)
