"""Assembles a Location: a Layer of services in a child Scope of its Host's, started on use and evicted when idle."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from functools import partial
from typing import Any, Never

from attrs import define, field

from plugscope.kernel import (
    Activation,
    EventBus,
    Importer,
    JournaledBus,
    Operations,
    Prepare,
    Registry,
    Schemas,
    SdkPlugins,
    Selector,
    Settings,
    Starter,
    Table,
    Watcher,
    Work,
    make_context,
)
from plugscope_api import SECRET, TOOLS, Domain, HookPoint, HostClosed, LocationRef, Registration
from plugscope_api.context import Handle
from plugscope_api.port import later
from plugscope_api.rpc import RPCS
from plugscope_runtime import Effect, Environment, Fiber, Gen, Need, Scope, effect, layer, need
from plugscope_runtime.lowlevel import current_scope, is_interruption, steps

from .agent import builtins, models, permission, sessions, tools
from .agent.config import load_config
from .log import logger, trace
from .store import Database


@effect
def _registry() -> Gen[Registry, Never, Need[EventBus] | Need[Schemas]]:
    schemas = yield from need(Schemas)
    prepare: Prepare = {TOOLS: partial(tools.prepare, schemas), RPCS: partial(builtins.rpc.prepare, schemas)}
    return Registry((yield from need(EventBus)), prepare)


@effect
def _work() -> Gen[Work, Never, Need[Registry] | Need[Settings] | Need[LocationRef] | Scope]:
    settings, ref = (yield from need(Settings)), (yield from need(LocationRef))
    scope = current_scope().child("work", deadline=settings.timeouts.cleanup, on_crash=partial(_report, ref))
    return Work((yield from need(Registry)), scope)


def _report(ref: LocationRef, error: BaseException) -> None:
    logger(location=str(ref)).error("work crashed", exception=trace(error))


SERVICES = (
    layer(Registry)
    .build(_registry())
    .then(layer(Work).build(_work()))
    .then(permission.live)
    .then(tools.live)
    .then(models.live)
    .then(sessions.live)
)
SURFACES = {"tool": tools.ToolPath, "session": sessions.Sessions, "permission": permission.Permissions}


@define
class Running:
    scope: Scope
    operations: Operations
    activation: Activation


@define(eq=False)
class Site:
    """All that a Host keeps of a Location, running or not. It is the port behind the embedder's handle."""

    ref: LocationRef
    events: JournaledBus
    config: Mapping[str, Any] | None = field(repr=SECRET)
    trust: bool | None
    _host_scope: Scope
    _host_services: Mapping[Any, Any] = field(repr=False)
    running: Running | None = None
    activation: Activation | None = None
    """Set from the start of the first round, before the Location is `running`."""
    closed: bool = False
    _change: Fiber[BaseException | None, Never] | None = None
    """The start or the stop that is under way."""
    _idle_checks: int = 0

    async def started(self) -> Running:
        while self.running is None:
            if self.closed:
                raise HostClosed("the Host has closed")
            if self._change is None or self._change.exit is not None:
                self._change = self._host_scope.spawn(self._start)
            change = self._change
            await change.done.wait()
            if isinstance(error := getattr(change.exit, "value", None), BaseException):
                raise error
        return self.running

    async def current(self) -> Running | None:
        """The running Location, after any start or stop that is under way. Starts nothing."""
        while self._change is not None and self._change.exit is None:
            await self._change.done.wait()
        return self.running

    async def _start(self) -> BaseException | None:
        scope = self._host_scope.child(str(self.ref), on_crash=partial(_report, self.ref))
        try:
            running = await self._assemble(scope)
            self.activation = running.activation
            await running.activation.refresh()
        except BaseException as error:
            self.activation = None
            await scope.close()
            if is_interruption(error):
                raise
            return error
        self.running, self._idle_checks = running, 0
        return None

    async def _assemble(self, scope: Scope) -> Running:
        core = {**self._host_services, LocationRef: self.ref, EventBus: self.events}
        core.update((await Environment(core, scope).call(SERVICES.acquire)).table)
        settings, sdk, registry = core[Settings], core[SdkPlugins], core[Registry]
        operations = Operations(registry, core[Work], {name: core[key] for name, key in SURFACES.items()})
        writer = scope.child("plugins")
        starter = Starter(
            writer.child("versions"),
            self.events,
            core[Schemas],
            settings.timeouts,
            {"internal": core, "sdk": sdk.services, "external": {}},
            partial(make_context, operations, core[Database]),
        )
        selector = Selector(self.ref, core[Importer], sdk, (builtins.PRE, builtins.POST), settings.timeouts.setup)
        activation = operations.services["plugin"] = core[Activation] = Activation(
            writer,
            registry,
            starter,
            selector,
            sdk,
            core[Watcher],
            lambda seen: load_config(
                self.ref, settings, [] if self.config is None else [self.config], self.trust, seen
            ),
        )
        return Running(scope, operations, activation)

    def evict_if_idle(self) -> None:
        """Called twice in each idle period."""
        if self.running is not None:
            work = self.running.operations.work
            work.used, self._idle_checks = False, 0 if work.used or work.busy else self._idle_checks + 1
            if self._idle_checks >= 2:
                self.evict()

    def evict(self) -> bool:
        """Begin to stop, unless something is running or would be lost."""
        running = self.running
        if running is None or running.operations.work.busy or not running.activation.restartable:
            return False
        self.running = self.activation = None
        self._change = self._host_scope.spawn(self._stop, running, 0)
        return True

    async def close(self, grace: float) -> None:
        self.closed = True
        if self.running is None and self._change is not None:
            await self._change.cancel()
        if self.running is not None:
            await self._stop(self.running, grace)  # it stays reachable meanwhile, for work that is ending
        self.running = self.activation = None
        self.events.close()

    async def _stop(self, running: Running, grace: float) -> None:
        for step in (partial(running.operations.work.finish, grace), running.scope.close):
            try:
                await step()
            except Exception as error:
                logger(location=str(self.ref)).error("cleanup failed", exception=trace(error))
        self.events.handlers = ()

    async def read(self, domain: Domain[Any, Any]) -> Table:
        operations = (self.running or await self.started()).operations
        operations.work.used = True
        return operations.registry.current[domain]

    async def perform(self, surface: str, operation: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return await (self.running or await self.started()).operations.perform(surface, operation, args, kwargs)

    def firing(self, point: HookPoint[Any], event: Any) -> Generator[Any, Any, Any]:
        if self.running is None or self.closed:
            return steps(self._fire_slowly(point, event))
        operations = self.running.operations
        operations.work.used = True
        return operations.registry.firing(point, event)

    async def _fire_slowly(self, point: HookPoint[Any], event: Any) -> Any:
        operations = (await self.started()).operations
        return await operations.work.run(operations.registry.fire, point, event)

    def subscribe(self, kind: Any, handler: object, on_gap: object) -> Effect[Any, Never, Never]:
        async def subscribe() -> object:
            if self.closed:
                raise HostClosed("the Host has closed")
            return self.events.subscribe(kind)

        return later((), subscribe)

    def register(
        self, key: object, fn: Callable[[Any], Any], when: Callable[[Any], bool] | None = None
    ) -> Effect[Registration, Never, Never]:
        raise TypeError("only a plugin can register hooks and transforms: pass one to `host.register`")


class Location(Handle):
    """An embedder's handle on a Location: a Context's reads and actions. It stays good across eviction."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.ref = site.ref

    def __repr__(self) -> str:
        return f"<Location {self.ref}>"
