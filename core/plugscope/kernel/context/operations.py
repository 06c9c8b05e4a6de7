"""Finds what serves an operation: one of the core's services, or an internal plugin."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Never

from attrs import frozen

from plugscope_api import Context, Domain, NotReady, Registration, Unavailable
from plugscope_runtime import Effect

from ..state import Lease, Member, Registry, Work, acts


@frozen
class Feature:
    """`operations` has a method for each operation of the surface named `id`, taking the same arguments."""

    id: str
    operations: object


FEATURES: Domain[Feature] = Domain("feature", Feature)


def serve(ctx: Context[Any], surface: str, operations: object) -> Effect[Registration, Never, Never]:
    """Make an internal plugin the one behind a surface such as `ctx.vcs`. Each call holds a lease."""
    return ctx.domain(FEATURES).transform(lambda features: features.add(Feature(surface, operations)))


class _State:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    async def reload(self, domain: Domain[Any, Any]) -> None:
        self._registry.reload(domain)

    @acts
    async def use(self, domain: Domain[Any, Any], id: str, fn: Callable[[Any], Any]) -> Any:
        with await self._registry.lease() as lease:
            entry = lease.generation[domain].entries[id]
            return await entry.owner.invoke(fn, entry.record)


class Operations:
    def __init__(self, registry: Registry, work: Work, services: Mapping[str, object]) -> None:
        self.registry = registry
        self.work = work
        self.services: dict[str, object] = {**services, "state": _State(registry)}

    def perform(
        self, surface: str, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], member: Member | None = None
    ) -> Awaitable[Any]:
        if member is not None and member.state in ("starting", "closing"):
            return self._at_once(surface, name, args, kwargs, member)
        if (service := self.services.get(surface)) is not None:
            return self.work.run(getattr(service, name), *args, **kwargs)
        return self.work.run(self._feature, surface, name, args, kwargs)

    async def _at_once(
        self, surface: str, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], member: Member
    ) -> Any:
        """In setup and cleanup the round is waiting for the plugin, so the plugin must never wait for the round."""
        service, registry = self.services.get(surface), self.registry
        with Lease(registry, registry.current if service else registry.seen_by(member)) as lease:
            owner, service = (member, service) if service else _serving(lease, surface)
            if getattr(getattr(service, name), "acts", False):
                raise not_ready(member, f"{surface}.{name}")
            return await owner.invoke(partial(getattr(service, name), *args, **kwargs))

    async def _feature(self, surface: str, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with await self.registry.lease() as lease:
            owner, service = _serving(lease, surface)
            return await owner.invoke(partial(getattr(service, name), *args, **kwargs))


def _serving(lease: Lease, surface: str) -> tuple[Member, object]:
    entry = lease.generation[FEATURES].entries.get(surface)
    if entry is None or entry.owner.state == "closed":
        raise Unavailable(f"no plugin serves `{surface}`. `plugscope status` shows whether its own is disabled.")
    return entry.owner, entry.record.operations


def not_ready(member: Member, what: str) -> NotReady:
    if member.state == "starting":
        return NotReady(f"{member.id} called {what} in setup, before it is serving. Do it in ctx.background.")
    return NotReady(f"{member.id} called {what} in cleanup, when it is no longer serving.")
