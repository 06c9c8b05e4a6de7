"""The port behind one plugin version's Context."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Never

from plugscope.log import trace
from plugscope.store import Database
from plugscope_api import Context, ContextClosed, Domain, Gap, HookPoint, Registration
from plugscope_runtime import Effect, MissingService
from plugscope_runtime.lowlevel import lazy, name_of

from ..plugins import Instance
from ..settings import VERSION
from ..state import EVENTS, Handler, Stream, Table, Transform
from ..state.generation import PLAIN_TRANSFORM
from ..state.member import Site
from ..storage import Values
from .operations import Operations, not_ready

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


class _Disposable:
    __slots__ = ("_undo",)

    def __init__(self, undo: Callable[[], None]) -> None:
        self._undo: Callable[[], None] | None = undo

    def dispose(self) -> Effect[None, Never, Never]:
        return lazy(self._dispose)

    def undo(self) -> None:
        undo, self._undo = self._undo, None
        if undo is not None:
            undo()

    def _dispose(self) -> Generator[Any, Any, None]:
        self.undo()
        yield from ()


class _Port:
    def __init__(self, instance: Instance, operations: Operations, database: Database) -> None:
        self._instance = instance
        self._operations = operations
        self._registry = operations.registry
        self._database = database

    @property
    def log(self) -> FilteringBoundLogger:
        return self._instance.log

    @cached_property
    def _values(self) -> Values:
        return Values(self._database, self._instance.id, self._instance.location)

    def service(self, key: Any) -> Any:
        try:
            return self._open().environment.services[key]
        except KeyError:
            raise MissingService(
                f"{self._instance.id} needs {name_of(key)}, which was not injected. Give the plugin a `layer=`, or "
                "register it on a Host opened with `Host.using(layer)`."
            ) from None

    def keep_alive(self) -> AbstractContextManager[None]:
        self._open()
        return self._operations.work.keep_alive()

    async def read(self, domain: Domain[Any, Any]) -> Table:
        return self._registry.read(domain, self._open())

    async def perform(self, surface: str, operation: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        instance = self._open()
        if surface == "storage":
            return await getattr(self._values, operation)(*args, **kwargs)
        return await self._operations.perform(surface, operation, args, kwargs, instance)

    def firing(self, point: HookPoint[Any], event: Any) -> Generator[Any, Any, Any]:
        if self._open().state in ("starting", "closing"):
            raise not_ready(self._instance, "fire")
        return self._registry.firing(point, event)

    def register(
        self,
        key: Domain[Any, Any] | HookPoint[Any],
        fn: Callable[[Any], Any],
        when: Callable[[Any], bool] | None = None,
    ) -> Effect[Registration, Never, Never]:
        if not callable(fn):
            raise TypeError(f"{self._instance.id} registered a {type(fn).__name__} for {key.name}, not a function")
        if isinstance(key, HookPoint):
            return self._later(self._add_hook, key, fn if when is None else lambda e: fn(e) if when(e) else None)
        if inspect.iscoroutinefunction(fn) or inspect.isgeneratorfunction(fn):
            raise TypeError(PLAIN_TRANSFORM)
        return self._later(self._add_transform, key, fn)

    def subscribe(
        self, kind: Any, handler: Callable[[Any], Any] | None, on_gap: Callable[[Any], Any] | None
    ) -> Effect[Any, Never, Never]:
        return self._later(self._subscribe, kind, handler, on_gap)

    def background(self, fn: Callable[[], object]) -> Effect[Registration, Never, Never]:
        if not callable(fn):
            raise TypeError("ctx.background takes a function: pass `poll`, not `poll()`")
        return self._later(lambda site: _Disposable(self._instance.add_background(fn)))

    def _later(self, register: Callable[..., object], *args: Any) -> Effect[Any, Never, Never]:
        """The effect of a registration. Notes where it was made, in case setup forgets to run it."""
        instance, frame = self._open(), sys._getframe(2)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("plugscope_api."):
            frame = frame.f_back
        site = (frame.f_code.co_filename, frame.f_lineno)
        if instance.state == "starting":
            instance.unrun[id(site)] = site
        return lazy(self._now, register, site, args)

    def _now(self, register: Callable[..., object], site: Site, args: tuple[Any, ...]) -> Generator[Any, Any, object]:
        self._open().unrun.pop(id(site), None)
        return register(site, *args)
        yield

    def _add_hook(self, site: Site, point: HookPoint[Any], fn: Callable[[Any], Any]) -> _Disposable:
        instance, registry = self._instance, self._registry
        handlers, handler = instance.hooks.setdefault(point, []), Handler(instance, fn, site)
        handlers.append(handler)
        if instance.state == "serving":
            registry.publish(registry.rehooked(point, instance))

        def remove() -> None:
            handlers.remove(handler)
            if instance.state == "serving":
                registry.publish(registry.rehooked(point, instance))

        return _Disposable(remove)

    def _add_transform(self, site: Site, domain: Domain[Any, Any], fn: Callable[[Any], Any]) -> _Disposable:
        instance, registry = self._instance, self._registry
        transforms, transform = instance.transforms.setdefault(domain, []), Transform(instance, fn, site)
        transforms.append(transform)
        if instance.state == "serving":
            generation = registry.rebuilt(transform)
            for fault in generation.faults:
                if fault.transform is transform:  # it never worked, so it is the caller's error
                    transforms.remove(transform)
                    raise fault.error
            registry.publish(generation)

        def remove() -> None:
            transforms.remove(transform)
            if instance.state == "serving":
                registry.publish(registry.rebuilt())

        return _Disposable(remove)

    def _subscribe(
        self, site: Site, kind: Any, handler: Callable[[Any], Any] | None, on_gap: Callable[[Any], Any] | None
    ) -> object:
        instance = self._instance
        stream = Stream(kind, lambda _: registration.undo())
        registration: _Disposable = self._add_hook(site, EVENTS, stream.offer)
        if handler is None:
            instance.scope.defer(stream.close)
            return stream

        async def deliver() -> None:
            async for event in stream:
                try:
                    if not isinstance(event, Gap):
                        await instance.invoke(handler, event)
                    elif on_gap is not None:
                        await instance.invoke(on_gap, event)
                    else:
                        instance.log.warning("subscriber fell behind", missed=event.missed)
                except Exception as error:  # one bad event should not end the subscription
                    instance.log.error("subscriber crashed", type=event.type, exception=trace(error))

        instance.add_delivery(stream, deliver)
        return _Disposable(stream.discard)

    def _open(self) -> Instance:
        instance = self._instance
        if instance.state == "closed":
            raise ContextClosed(f"{instance.id} (revision {instance.revision}) has stopped, so its ctx is closed")
        return instance


def make_context(operations: Operations, database: Database, instance: Instance, options: object) -> Context[Any]:
    return Context(
        _Port(instance, operations, database), instance.id, options, instance.location, instance.scope, VERSION
    )
