"""Launcher: makes a version of a plugin, checks it, and runs its layers and its setup."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from attrs import Factory, define

from plugscope_api import BaseContext, PluginFailure
from plugscope_api.activation import Phase
from plugscope_api.services import Provided, offered_by, uses_in
from plugscope_api.surface import surfaces_of
from plugscope_runtime import Environment, Layer, Scope
from plugscope_runtime.lowlevel import is_interruption, is_pending

from ..monitor import Activities, Activity
from ..plugin_port import Registered
from ..schema import Mismatch, Schemas, to_data
from ..settings import VERSION, Timeouts
from ..sources import BadEntry, Candidate
from ..state.events import EventBus
from ..state.version import Version

AnyLayer = Layer[Any, Any, Any]


class StartError(Exception):
    """Carries a version's failure to the round."""

    def __init__(self, phase: Phase, cause: BaseException) -> None:
        self.phase = phase
        self.cause = cause

    def failure(self, candidate: Candidate, revision: int, cleanup: tuple[BaseException, ...] = ()) -> PluginFailure:
        """As a record, with the last place in the plugin's own code that the cause came through."""
        return PluginFailure(candidate.id, revision, self.phase, self.cause, cleanup, *candidate.diagnose(self.cause))


@define(eq=False)
class Launch:
    """A version that has been checked and has not started, and the layers that it is to build."""

    version: Version
    ctx: BaseContext[Any]
    layer: AnyLayer | None = None
    provides: AnyLayer | None = None
    phase: Phase = "layer"
    error: BaseException | None = None


@define(eq=False)
class Launcher:
    """What a Location starts its plugins with."""

    scope: Scope
    events: EventBus
    schemas: Schemas
    timeouts: Timeouts
    services: Mapping[str, Mapping[Any, Any]]
    """What is injected into the plugins of each origin."""
    make_context: Callable[[Version, object], BaseContext[Any]]
    alive: dict[str, list[Version]] = Factory(dict)
    """The versions of each plugin that have not closed, oldest first."""

    async def prepare(self, candidate: Candidate, revision: int, activities: Activities) -> Launch:
        """All that can refuse a version before anything is acquired or stopped for it. Raises StartError."""
        options, plugin = self._check(candidate), candidate.plugin
        assert plugin is not None
        services = self.services[candidate.origin]
        version = Version(candidate, revision, services, self.scope, self.events, activities, self._forget)
        self.alive.setdefault(version.id, []).append(version)
        launch = Launch(version, self.make_context(version, options))
        try:
            if plugin.layer is not None:
                launch.layer = await version.call(_layer_of, plugin.layer, launch.ctx)
                version.uses = uses_in(launch.layer)
            if plugin.provides is not None:
                launch.provides = await version.call(_layer_of, plugin.provides, launch.ctx)
                version.uses = [*version.uses, *uses_in(launch.provides)]
                version.offers = offered_by(launch.provides)
        except Exception as error:
            await version.close(error)
            raise StartError("layer", error) from None
        return launch

    async def start(self, launch: Launch, providers: Mapping[object, Version]) -> None:
        """Raises StartError. In a task of its own, so that a setup that will not stop can be left behind."""
        version, seconds = launch.version, self.timeouts.setup
        version.has_run = True
        version.depend_on(providers)
        setup = version.setup = version.scope.spawn(self._run_setup, launch, eager=True)
        if version.crash is not None:
            setup.interrupt()
        if not await setup.done.wait_for(seconds):
            setup.interrupt()
            await setup.done.wait_for(min(1, self.timeouts.cleanup))
            late = TimeoutError(f"it did not end in {seconds:g} s. Put long-running work in ctx.background.")
            raise StartError(launch.phase, late.with_traceback(getattr(launch.error, "__traceback__", None)))
        version.setup = None
        if (error := version.crash or launch.error) is not None:
            raise StartError(launch.phase, error)

    async def _run_setup(self, launch: Launch) -> None:
        version = launch.version
        try:
            with Activity(version.activities, "setup", version.id, version):
                await _set_up(launch)
        except BaseException as error:
            launch.error = error
            if is_interruption(error):
                raise

    def _check(self, candidate: Candidate) -> object:
        """Returns its options."""
        plugin = candidate.plugin
        if candidate.error is not None or plugin is None:
            assert candidate.error is not None
            raise StartError("options" if isinstance(candidate.error, BadEntry) else "import", candidate.error)
        phase: Phase = "version"
        try:
            if plugin.host is not None:
                from packaging.specifiers import SpecifierSet

                if not SpecifierSet(plugin.host).contains(VERSION):
                    raise ValueError(f"it needs plugscope {plugin.host}, and this is {VERSION}. Upgrade one of them.")
            phase = "options"
            return self._options(plugin.options_type, {} if (given := candidate.options) is None else given)
        except Exception as error:
            raise StartError(phase, error) from None

    def _options(self, kind: type[Any] | None, given: object) -> object:
        if kind is None or isinstance(given, kind):
            return given
        try:
            return self.schemas[kind].load(to_data(given))
        except Mismatch as mismatch:
            raise Mismatch(f"the options do not match {kind.__name__}: {mismatch}") from None

    def _forget(self, version: Version) -> None:
        self.alive[version.id].remove(version)
        if not self.alive[version.id]:
            del self.alive[version.id]


def require_layer(given: object) -> AnyLayer:
    """`given`, if it is a Layer. Otherwise a TypeError that says how to make one."""
    if not isinstance(given, Layer):
        raise TypeError(
            f"expected a Layer, not {type(given).__name__}: make one with `layer(Key).value(v)` or `.build(effect)`"
        )
    return given


async def _set_up(launch: Launch) -> None:
    version = launch.version
    if version.providers:
        _inject(version, {Provided: {key: each.provided[key] for key, each in version.providers.items()}})
    if launch.layer is not None:
        _inject(version, (await version.call(launch.layer.acquire)).table)
    if launch.provides is not None:
        _inject(version, built := (await version.call(launch.provides.acquire)).table)
        version.provided = {key: built[key] for key in version.offers}
    launch.phase = "setup"
    assert version.candidate.plugin is not None
    cleanup = await version.call(version.candidate.plugin.setup, launch.ctx)
    while is_pending(cleanup):  # an async setup that returns an Effect means it to be run
        cleanup = await version.call(lambda pending: pending, cleanup)
    if callable(cleanup):
        await version.call(version.scope.defer, cleanup)
    elif cleanup is not None and not isinstance(cleanup, Registered):
        raise TypeError(
            f"setup returned a {type(cleanup).__name__}, and may return only a cleanup function. "
            f"Register hooks on ctx: `await {_hook_example(launch.ctx)}`."
        )


def _layer_of(given: object, ctx: BaseContext[Any]) -> AnyLayer:
    return require_layer(given(ctx) if callable(given) else given)


def _inject(version: Version, services: Mapping[Any, Any]) -> None:
    version.environment = Environment({**version.environment.services, **services}, version.scope)


def _hook_example(ctx: BaseContext[Any]) -> str:
    """How a hook is registered in this application."""
    hooks = [f'ctx.{each.name}.hook("{next(iter(each.points))}", fn)' for each in surfaces_of(type(ctx)) if each.points]
    return hooks[-1] if hooks else "ctx.hook(POINT, fn)"
