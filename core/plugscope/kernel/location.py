"""A Location: started on first use, evicted when idle, and started again behind the same handle."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from attrs import Factory, define, field

from plugscope.log import logger, trace
from plugscope.store import Database
from plugscope_api import (
    SECRET,
    BaseContext,
    ConfigError,
    Domain,
    Event,
    HookPoint,
    HostClosed,
    LocationRef,
    NeverRan,
    PluginOperations,
)
from plugscope_api.action import Line
from plugscope_api.operation import Operation
from plugscope_api.port import Callback
from plugscope_api.rpc import RPCS
from plugscope_runtime import Environment, Scope, ScopeClosed
from plugscope_runtime.lowlevel import Entry, Latch, ScopeMap

from . import explain, rpc
from .config import BaseConfig
from .extension import Extension
from .journal import JournaledBus
from .lifecycle import Lifecycle
from .loader import ConfigRequest
from .monitor import Monitor
from .operations import Operations, emit_own
from .plugin_port import VersionPort
from .rounds.launcher import Launcher
from .rounds.rounds import Request, Rounds, Sources
from .schema import Schemas
from .settings import VERSION, Settings
from .sources import Importer, SdkPlugins, Seen, Selector, Watcher
from .state.events import EventBus, Stream
from .state.generation import Table
from .state.registry import Registry
from .state.version import Version
from .state.work import Work

BROKEN: ContextVar[dict[LocationRef, ConfigError] | None] = ContextVar("broken", default=None)
"""Where a front end has set it, `Kernel.location` notes a ConfigError here and gives the handle, instead of raising."""


@define(eq=False)
class Running:
    """The parts of a Location that eviction lets go of."""

    operations: Operations
    rounds: Rounds
    lifecycle: Lifecycle
    first_round: Request | None = None
    opened: bool = False


@define(eq=False)
class LocationPort:
    """All that a Kernel keeps of a Location, running or not. It implements `plugscope_api.port.Port` for the handle."""

    ref: LocationRef
    events: JournaledBus
    _running: ScopeMap[LocationRef, Running]
    _base_config: Mapping[str, Any] | None = field(repr=SECRET)
    trust: bool | None
    config: Mapping[str, Any] | None = field(default=None, repr=SECRET)
    """Its own, which is laid over the Kernel's."""
    closed: bool = False
    stands_in: bool = False
    """Whether it is there to mend another's files, and so must not read them."""
    _served: set[str] = Factory(set)
    _paused: Latch | None = None

    async def assemble(self, parent: Scope, shared: Mapping[Any, Any]) -> Running:
        """Build the Location's services in `parent`, on those that are `shared` by its Kernel. No plugin starts yet."""
        extension, settings, sdk, schemas = shared[Extension], shared[Settings], shared[SdkPlugins], shared[Schemas]
        scope = parent.child(str(self.ref), on_crash=self._crashed)
        prepare = {RPCS: rpc.prepare, **extension.prepare}
        preparers = {domain: partial(each, schemas) for domain, each in prepare.items()}
        registry = Registry(self.events, preparers, shared[Monitor])
        scope.defer(registry.close)
        work = Work(registry, scope.child("work", deadline=settings.timeouts.cleanup))
        lifecycle = Lifecycle(self.ref, work, settings.timeouts.cleanup)
        services = {**shared, LocationRef: self.ref, EventBus: self.events, Registry: registry, Work: work}
        services[Lifecycle] = lifecycle
        if extension.location_layer is not None:
            services |= (await Environment(services, scope).call(extension.location_layer.acquire)).table
        operations = Operations(registry, work, services)

        def make_context(version: Version, options: object) -> BaseContext[Any]:
            port = VersionPort(version, operations, self.events, shared[Database])
            context: type[BaseContext[Any]] = extension.context
            return context(port, version.id, options, self.ref, VERSION)

        writer = scope.child("plugins")
        injected = {"internal": services, "sdk": sdk.services, "external": {}}
        launcher = Launcher(writer.child("versions"), self.events, schemas, settings.timeouts, injected, make_context)
        built_in = (rpc.plugin, explain.plugin, *extension.first), extension.last
        selector = Selector(self.ref, shared[Importer], sdk, built_in, settings.timeouts.setup)
        sources = Sources(partial(self._load_config, extension, settings), selector, sdk, shared[Watcher])
        rounds = Rounds(
            writer,
            registry,
            work,
            launcher,
            sources,
            self._served,
            lambda generation: extension.problems(generation, services),
        )
        serves: PluginOperations = rounds
        services[PluginOperations] = serves
        self.events.stopping = False
        scope.defer(setattr, self.events, "stopping", True)
        scope.defer(lifecycle.stop, 0)
        return Running(operations, rounds, lifecycle)

    @property
    def started(self) -> Running | None:
        """The Location, if it is running or its first round is under way."""
        entry = self._running.peek(self.ref)
        return entry.value if entry is not None and entry.value.first_round is not None else None

    async def start(self, config: Mapping[str, Any] | None, trust: bool | None) -> None:
        """Have the Location running, with this `config` and `trust` unless they are None."""
        changed = config is not None or trust not in (None, self.trust)
        self.config, self.trust = self.config if config is None else config, self.trust if trust is None else trust
        if changed and (running := self.started):
            with suppress(HostClosed):  # it was starting, and failed to: it starts anew below
                await running.rounds.refresh()
        await self.operations()

    async def operations(self) -> Operations:
        """Those of the running Location, which is started if need be. Use them before the next suspension."""
        if (running := self.started) is not None and running.opened and self._paused is None:
            return running.operations
        entry = await self._hold()
        running = entry.value
        try:
            if running.first_round is None:
                running.operations.work.attach(entry)
                running.first_round = running.rounds.request(rescan=True)
                running.lifecycle.start(running.first_round)
            await running.first_round.outcomes()
            running.opened = True
        finally:
            entry.release()
        return running.operations

    async def stop(self, grace: float) -> None:
        """Give running work so many seconds, and close the running Location."""
        if (entry := self._running.peek(self.ref)) is not None:
            for step in (partial(entry.value.lifecycle.stop, grace), entry.close):
                try:
                    await step()
                except Exception as error:
                    logger(location=str(self.ref)).error("cleanup failed", exception=trace(error))

    @property
    def paused(self) -> bool:
        """Whether `while_stopped` is keeping it from starting."""
        return self._paused is not None

    async def while_stopped(self, grace: float, fn: Callable[[], Awaitable[None]]) -> None:
        """Stop the Location and store its last events, and let nothing start it until `fn` has returned."""
        (await self._hold()).release()  # one that is being built cannot be stopped yet
        paused = self._paused = Latch()
        try:
            await self.stop(grace)
            await self._running.wait_evicted(self.ref)
            if self.events.journal is not None:
                await self.events.journal.flush()
            await fn()
        finally:
            self._paused = None
            paused.set()

    async def _hold(self) -> Entry[Running]:
        while True:
            while self._paused is not None:
                await self._paused.wait()
            if self.closed:
                raise HostClosed("the Host has closed")
            try:
                entry = await self._running.hold(self.ref)
            except ScopeClosed:
                raise HostClosed("the Host has closed") from None
            if self._paused is None:
                return entry
            entry.release()

    def report(self, dropped: NeverRan) -> None:
        logger(location=str(self.ref)).error("action never ran", reason=str(dropped))

    async def perform(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return await (await self.operations()).perform(operation, args, kwargs)

    async def fire(self, point: HookPoint[Any], event: Any) -> Any:
        return await (await self.operations()).fire(point, event)

    async def use(self, domain: Domain[Any, Any], id: str, fn: Callback) -> Any:
        return await (await self.operations()).use(domain, id, fn)

    async def read(self, domain: Domain[Any, Any]) -> Table:
        operations = await self.operations()
        with operations.work.keep_alive():  # a read is a use, and puts off eviction
            return operations.registry.current[domain]

    async def emit(self, event: Event) -> None:
        await self.operations()  # its plugins may be among the subscribers
        emit_own(self.events, event)

    async def stream(self, kind: Any, line: Line) -> Stream:
        if self.closed:
            raise HostClosed("the Host has closed")
        return self.events.subscribe(kind)

    def _load_config(self, extension: Extension, settings: Settings, seen: Seen) -> BaseConfig:
        inline = [each for each in (self._base_config, self.config) if each is not None]
        own_files = self.ref.has_directory and not self.stands_in
        return extension.load_config(ConfigRequest(self.ref, settings, inline, self.trust, seen, own_files))

    def _crashed(self, error: BaseException) -> None:
        logger(location=str(self.ref)).error("work crashed", exception=trace(error))


class Locations:
    """A service of the Kernel's, for an extension's `layer`: the Locations that it has been asked for."""

    def __init__(self) -> None:
        self.ports: dict[LocationRef, LocationPort] = {}
        self.closing = False
        """Whether the Kernel has begun to close."""

    def refs(self) -> list[LocationRef]:
        """All of them, running or evicted."""
        return [*self.ports]

    async def services(self, ref: LocationRef) -> Mapping[Any, Any]:
        """One's services, for which it is started if need be. Use them before the next suspension, or hold its `Work`.

        Raises ConfigError or DuplicateId if it cannot start, and HostClosed if it is closed or being purged.
        """
        if self.closing or ref not in self.ports or self.ports[ref].paused:
            raise HostClosed(f"{ref} has closed")
        return (await self.ports[ref].operations()).services
