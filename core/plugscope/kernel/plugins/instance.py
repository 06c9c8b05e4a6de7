"""Instance: one version of a plugin, from its options to its cleanup."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import anyio
from returns.result import Success

from plugscope.log import trace
from plugscope_api import (
    Context,
    HostClosed,
    Outcome,
    PluginClosed,
    PluginDegraded,
    PluginFailure,
    Unchanged,
)
from plugscope_api.activation import Phase
from plugscope_runtime import Crashed, Environment, Fiber, Layer, Scope
from plugscope_runtime.lowlevel import Latch, is_interruption, name_of

from ..schema import Mismatch, Schemas, to_data
from ..settings import VERSION, Timeouts
from ..sources import BadEntry, Candidate
from ..state import EventBus, Member, Stream, current_lease

_LAST_EVENTS_SECONDS = 1


class Refusal(Exception):
    """Carries a version's failure to the round."""

    def __init__(self, phase: Phase, cause: BaseException) -> None:
        self.phase = phase
        self.cause = cause


class Starter(NamedTuple):
    """What a Location starts its plugins with."""

    scope: Scope
    events: EventBus
    schemas: Schemas
    timeouts: Timeouts
    services: Mapping[str, Mapping[Any, Any]]
    """What is injected into the plugins of each origin."""
    make_context: Callable[[Instance, object], Context[Any]]

    def check(self, candidate: Candidate) -> object:
        """All that can refuse a version before any of its code runs. Returns its options; raises Refusal."""
        plugin = candidate.plugin
        if candidate.error is not None or plugin is None:
            assert candidate.error is not None
            raise Refusal("options" if isinstance(candidate.error, BadEntry) else "import", candidate.error)
        phase: Phase = "version"
        try:
            if plugin.host is not None:
                from packaging.specifiers import SpecifierSet

                if not SpecifierSet(plugin.host).contains(VERSION):
                    raise ValueError(f"it needs plugscope {plugin.host}, and this is {VERSION}. Upgrade one of them.")
            phase = "options"
            return self._options(plugin.options_type, {} if (given := candidate.options) is None else given)
        except Exception as error:
            raise Refusal(phase, error) from None

    def _options(self, kind: type[Any] | None, given: object) -> object:
        if kind is None:
            return given
        if isinstance(given, kind):
            return given
        try:
            return self.schemas[kind].load(to_data(given))
        except Mismatch as mismatch:
            raise Mismatch(f"the options do not match {kind.__name__}: {mismatch}") from None


def require_layer(given: object) -> Layer[Any, Any, Any]:
    if not isinstance(given, Layer):
        raise TypeError(
            f"expected a Layer, not {type(given).__name__}: make one with `layer(Key).value(v)` or `.build(effect)`"
        )
    return given


class Instance(Member):
    def __init__(self, candidate: Candidate, revision: int, starter: Starter) -> None:
        scope = starter.scope.child(candidate.id, deadline=starter.timeouts.cleanup, on_crash=self._crashed)
        super().__init__(candidate.id, revision, starter.events.location, scope)
        assert candidate.plugin is not None
        self.plugin = candidate.plugin
        self.candidate = candidate
        candidate.hold()
        self.environment = Environment(starter.services[candidate.origin], scope)
        self.crash: BaseException | None = None
        """What ended one of its tasks."""
        self.unrun: dict[object, tuple[str, int]] = {}
        """Registrations that setup has made and not yet run."""
        self.generations = (0, 0)
        """The first and, once it is retired, the last generation that it is in."""
        self._starter = starter
        self._phase: Phase = "setup"
        self._setup: Fiber[Any, Any] | None = None
        self._setup_error: BaseException | None = None
        self._published = Latch()
        self._background: dict[object, Fiber[Any, Any]] = {}
        self._deliveries: dict[Stream, Fiber[Any, Any]] = {}
        self._closed = Latch()

    @cached_property
    def unchanged(self) -> Outcome:
        """Made once: nearly every plugin's outcome in nearly every round."""
        return Success(Unchanged(self.id, self.revision))

    async def start(self, options: object) -> None:
        """Raises Refusal. In a task of its own, so that a setup that will not stop can be left behind."""
        seconds = self._starter.timeouts.setup
        self._setup = self.scope.spawn(self._run_setup, options, eager=True)
        if self.crash is not None:
            self._setup.interrupt()
        if not await self._setup.done.wait_for(seconds):
            self._setup.interrupt()
            await self._setup.done.wait_for(min(1, self._starter.timeouts.cleanup))
            late = TimeoutError(f"it did not end in {seconds:g} s. Put long-running work in ctx.background.")
            stuck = self._setup_error
            raise Refusal(self._phase, late.with_traceback(None if stuck is None else stuck.__traceback__))
        self._setup = None
        if (error := self.crash or self._setup_error) is not None:
            raise Refusal(self._phase, error)

    async def _run_setup(self, options: object) -> None:
        try:
            ctx = self._starter.make_context(self, options)
            if (layer := self.plugin.layer) is not None:
                self._phase = "layer"
                own = await self.invoke(lambda: require_layer(layer(ctx) if callable(layer) else layer).acquire())
                self.environment = Environment({**self.environment.services, **own.table}, self.scope)
                self._phase = "setup"
            cleanup = await self.invoke(self.plugin.setup, ctx)
            if callable(cleanup):
                await self.invoke(self.scope.defer, cleanup)
            elif cleanup is not None:
                raise TypeError(
                    f"setup returned a {type(cleanup).__name__}, and may return only a cleanup function. "
                    'Register hooks on ctx: `await ctx.tool.hook("execute.before", fn)`.'
                )
            for file, line in self.unrun.values():
                raise RuntimeError(
                    f"the registration at {file}:{line} never ran. Put `await` or `yield from` before it."
                )
        except BaseException as error:
            self._setup_error = error
            if is_interruption(error):
                raise

    def _crashed(self, error: BaseException) -> None:
        if isinstance(error, HostClosed):
            return
        self.crash = self.crash or error
        if self.state != "starting":
            self.log.error("task crashed", exception=trace(error))
            self._starter.events.emit(PluginDegraded(self.location, self.id, error))
        elif self._setup is not None:
            self._setup.interrupt()

    def _spawn(
        self, name: str, run: Callable[[], Awaitable[object]], tasks: dict[Any, Fiber[Any, Any]], key: object
    ) -> Fiber[Any, Any]:
        """Start a task of the plugin's, as work of its own. It is in `tasks` until it ends."""

        async def task() -> None:
            current_lease.set(None)
            try:
                await run()
            finally:
                tasks.pop(key, None)

        task.__qualname__ = name
        fiber = tasks[key] = self.scope.spawn(task)
        return fiber

    def add_delivery(self, stream: Stream, deliver: Callable[[], Awaitable[None]]) -> None:
        """`deliver` reads the stream to its end."""
        self._spawn("event delivery", deliver, self._deliveries, stream)

    def add_background(self, fn: Callable[[], object]) -> Callable[[], None]:
        """Returns what stops it."""

        async def run() -> None:
            await self._published.wait()
            await anyio.lowlevel.checkpoint_if_cancelled()
            if self.state == "serving":
                await self.invoke(fn)

        return self._spawn(name_of(fn), run, self._background, run).interrupt

    def start_background(self) -> None:
        self._published.set()

    async def stop_background(self) -> None:
        """One that overstays is named when the scope closes."""
        for fiber in self._background.values():
            fiber.interrupt()
        await _ended([*self._background.values()], self._starter.timeouts.cleanup)

    async def _deliver_last_events(self) -> None:
        """What happened while it served is its to hear. A slow handler must not hold the Host up for long."""
        for stream in self._deliveries:
            stream.close()
        with anyio.CancelScope(shield=True):
            await _ended([*self._deliveries.values()], min(_LAST_EVENTS_SECONDS, self._starter.timeouts.cleanup))

    async def close(self, cause: BaseException | None = None) -> tuple[BaseException, ...]:
        """Returns the cleanup's errors, to its first caller."""
        if self.state in ("closing", "closed"):
            await self._closed.wait()
            return ()
        self.state = "closing"
        if self._deliveries:
            await self._deliver_last_events()
        errors: tuple[BaseException, ...] = ()
        try:
            await self.scope.close(None if cause is None else Crashed(cause))
        except BaseException as error:
            errors = tuple(error.exceptions) if isinstance(error, BaseExceptionGroup) else (error,)
        self.state = "closed"
        self.candidate.release()
        self._closed.set()
        for each in errors:
            self.log.error("cleanup failed", exception=trace(each))
        if self._starter.events.heard:
            self._starter.events.emit(PluginClosed(self.location, self.id, self.revision, errors))
        return errors


async def _ended(fibers: list[Fiber[Any, Any]], seconds: float) -> None:
    with anyio.move_on_after(seconds):
        for fiber in fibers:
            await fiber.done.wait()


def failure_of(
    candidate: Candidate, revision: int, refusal: Refusal, cleanup: tuple[BaseException, ...] = ()
) -> PluginFailure:
    """Adds the last place in the plugin's own code that the error came through."""
    cause = refusal.cause
    file, line = candidate.diagnose(cause)
    return PluginFailure(candidate.id, revision, refusal.phase, cause, cleanup, file, line)
