"""The port behind one plugin version's Context."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any

from plugscope.log import trace
from plugscope.store import Database
from plugscope_api import (
    ContextClosed,
    Domain,
    Event,
    Gap,
    HookPoint,
    NeverRan,
    NotReady,
    Registration,
    StorageOperations,
)
from plugscope_api.action import Action, Line
from plugscope_api.operation import Operation
from plugscope_api.port import Callback, View
from plugscope_api.surface import action
from plugscope_runtime import MissingService, Scope
from plugscope_runtime.lowlevel import name_of

from .monitor import Untraced
from .operations import Operations, emit_own
from .state.events import EVENTS, EventBus, Stream
from .state.generation import Table
from .state.version import Handler, Transform, Version
from .storage import Values

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


class VersionPort:
    """Implements `plugscope_api.port.PluginPort` for one version."""

    def __init__(self, version: Version, operations: Operations, events: EventBus, database: Database) -> None:
        self._version = version
        self._operations = operations
        self._registry = operations.registry
        self._events = events
        self._database = database
        self._storage: dict[View, Values] = {}

    @property
    def scope(self) -> Scope:
        return self._version.scope

    @property
    def log(self) -> FilteringBoundLogger:
        return self._version.log

    def report(self, dropped: NeverRan) -> None:
        self.log.error("action never ran", reason=str(dropped))

    def service(self, key: Any) -> Any:
        try:
            return self._open().environment.services[key]
        except KeyError:
            raise MissingService(
                f"{self._version.id} needs {name_of(key)}, which was not injected. Give the plugin a `layer=`, with "
                f"`uses({name_of(key)})` if another provides it, or register it on a Host opened with "
                "`Host.using(layer)`."
            ) from None

    def storage(self, view: View) -> StorageOperations:
        version = self._open()
        if view not in self._storage:
            self._storage[view] = Values(self._database, version.id, version.location, view)
        return self._storage[view]

    def keep_alive(self) -> AbstractContextManager[None]:
        self._open()
        return self._operations.work.keep_alive()

    def perform(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Awaitable[Any]:
        if operation.after_setup:
            self._require_serving(f"{operation.surface}.{operation.name}")
        if self._open().state in ("starting", "closing"):
            return self._operations.perform_in_round(self._version, operation, args, kwargs)
        return self._operations.perform(operation, args, kwargs)

    def fire(self, point: HookPoint[Any], event: Any) -> Awaitable[Any]:
        self._require_serving("fire")
        return self._operations.fire(point, event)

    def use(self, domain: Domain[Any, Any], id: str, fn: Callback) -> Awaitable[Any]:
        self._require_serving("use")
        return self._operations.use(domain, id, fn)

    async def read(self, domain: Domain[Any, Any]) -> Table:
        return self._registry.read(domain, self._open())

    async def reload(self, domain: Domain[Any, Any]) -> None:
        self._open()
        self._registry.reload(domain)

    async def emit(self, event: Event) -> None:
        self._open()
        emit_own(self._events, event)

    async def hook(self, point: HookPoint[Any], fn: Callback, line: Line) -> Registered:
        return self._register(Handler(self._open(), point, fn, line))

    async def transform(self, domain: Domain[Any, Any], fn: Callback, line: Line) -> Registration:
        return self._register(Transform(self._open(), domain, fn, line))

    async def stream(self, kind: Any, line: Line) -> Stream:
        stream = await self._listen(kind, line)
        self.scope.defer(stream.close)
        return stream

    async def subscribe(self, kind: Any, handler: Callback, on_gap: Callback | None, line: Line) -> Registration:
        version, stream = self._version, await self._listen(kind, line)
        stream.has_handler = True

        async def deliver() -> None:
            async for event in stream:
                try:
                    with Untraced(version.activities, "subscriber", event.type, version):
                        if not isinstance(event, Gap):
                            await version.call(handler, event)
                        elif on_gap is not None:
                            await version.call(on_gap, event)
                        else:
                            version.log.warning("subscriber fell behind", missed=event.missed)
                except Exception as error:  # one bad event should not end the subscription
                    version.log.error("subscriber crashed", type=event.type, exception=trace(error))

        version.add_delivery(stream, deliver)
        return Registered(self, stream.discard)

    async def background(self, fn: Callable[[], object]) -> Registration:
        return Registered(self, self._open().add_background(fn))

    async def _listen(self, kind: Any, line: Line) -> Stream:
        stream = Stream(kind, lambda _: registration.undo())
        registration: Registered = await self.hook(EVENTS, stream.offer, line)
        return stream

    def _register(self, registered: Transform | Handler) -> Registered:
        self._registry.register(registered)
        return Registered(self, partial(self._registry.dispose, registered))

    def _open(self) -> Version:
        version = self._version
        if version.state == "closed":
            raise ContextClosed(f"{version.id} (revision {version.revision}) has stopped, so its ctx is closed")
        return version

    def _require_serving(self, what: str) -> None:
        version = self._open()
        if version.state == "starting":
            raise NotReady(f"{version.id} called {what} in setup, before it is serving. Do it in ctx.background.")
        if version.state == "closing":
            raise NotReady(f"{version.id} called {what} in cleanup, when it is no longer serving.")


class Registered:
    """Implements `Registration`."""

    __slots__ = ("_port", "_undo")

    def __init__(self, port: VersionPort, undo: Callable[[], None]) -> None:
        self._port = port
        self._undo: Callable[[], None] | None = undo

    def dispose(self) -> Action:
        return action(self._port, (), self._dispose)

    def undo(self) -> None:
        undo, self._undo = self._undo, None
        if undo is not None:
            undo()

    async def _dispose(self) -> None:
        self.undo()
