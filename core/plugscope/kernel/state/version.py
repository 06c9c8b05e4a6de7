"""Version: one plugin as it runs in one Location, from its setup to its cleanup."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from contextvars import copy_context
from itertools import count
from time import monotonic
from types import CodeType, CoroutineType, coroutine
from typing import TYPE_CHECKING, Any, Literal

import anyio
from attrs import Factory, define

from plugscope.log import logger, trace
from plugscope_api import Domain, HookPoint, HostClosed, PluginClosed, PluginDefect, PluginDegraded
from plugscope_api.action import Line, last_dropped
from plugscope_api.domain import Edit
from plugscope_api.services import Use
from plugscope_runtime import Crashed, Environment, Fiber, Scope
from plugscope_runtime.lowlevel import (
    CountedScope,
    Latch,
    ambient,
    closing_frames,
    is_being_cancelled,
    is_interruption,
    is_pending,
    name_of,
    run_in,
    set_ambient,
    steps,
)

from ..graphs import reachable
from ..monitor import Activities, Activity, Untraced
from ..monitor.frames import Stack, way_in
from ..sources import Candidate
from .events import EventBus, Stream

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

_LAST_EVENTS_SECONDS = 1
_numbers = count()

Ranks = Mapping["Version", int]
"""Each version's place among those of a generation."""


@define(eq=False)
class Transform:
    """A function with which a version edits a domain."""

    owner: Version
    domain: Domain[Any, Any]
    fn: Callable[[Any], Any]
    line: Line
    number: int = Factory(_numbers.__next__)
    edits: Sequence[Edit] = ()
    """What it did the last time that it ran to its end and was published."""

    @property
    def siblings(self) -> dict[Any, None]:
        """Its version's transforms of its domain."""
        return self.owner.transforms.setdefault(self.domain, {})

    def is_in(self, ranks: Ranks) -> bool:
        """Whether it belongs in a generation of these versions."""
        return self.owner in ranks and self in self.siblings


@define(eq=False)
class Handler:
    """A function with which a version hooks a point."""

    owner: Version
    point: HookPoint[Any]
    fn: Callable[[Any], Any]
    line: Line
    number: int = Factory(_numbers.__next__)

    @property
    def siblings(self) -> dict[Any, None]:
        """Its version's hooks at its point."""
        return self.owner.hooks.setdefault(self.point, {})

    def is_in(self, ranks: Ranks) -> bool:
        """Whether it belongs in a generation of these versions."""
        return self.owner in ranks and self in self.siblings


def place_of(registered: Transform | Handler, ranks: Ranks) -> tuple[int, int]:
    """Transforms and hooks run in the order of their plugins' rank, and then of registration."""
    return ranks[registered.owner], registered.number


class Version:
    """One revision of one plugin in one Location: its Scope, its services, and what it has registered.

    It is `starting` until a round publishes it, `serving` until another round replaces or removes it, and `retired`
    until its last user lets go. Its users are the generations that work still holds, and the versions that it provides
    a service to.
    """

    __slots__ = (  # an instance with this many attributes would have a whole dict of its own
        "__weakref__", "_background", "_closed", "_context", "_deliveries", "_events", "_home", "_log", "_on_closed",
        "_published", "_timeouts", "activities", "candidate", "crash", "dependants", "depth", "environment", "has_run",
        "has_served", "hooks", "id", "location", "offers", "provided", "providers", "retired_at", "revision", "scope",
        "setup", "state", "transforms", "users", "uses",
    )  # fmt: skip

    def __init__(
        self,
        candidate: Candidate,
        revision: int,
        services: Mapping[Any, Any],
        parent: Scope,
        events: EventBus,
        activities: Activities,
        on_closed: Callable[[Version], None],
    ) -> None:
        self.id = candidate.id
        self.candidate = candidate
        self.revision = revision
        self.location = events.location
        self.activities = activities
        self._timeouts = timeouts = activities.monitor.timeouts
        self.state: Literal["starting", "serving", "retired", "closing", "closed"] = "starting"
        self.scope = parent.child(self.id, deadline=timeouts.cleanup, on_crash=self._crashed)
        self.environment = Environment(services, self.scope)
        self.transforms: dict[Domain[Any, Any], dict[Transform, None]] = {}
        self.hooks: dict[HookPoint[Any], dict[Handler, None]] = {}

        self.uses: Sequence[Use] = ()
        self.offers: Sequence[object] = ()
        """The keys that it is to provide. Both are read off its layers before anything runs."""
        self.provided: Mapping[object, object] = {}
        """The services for those keys, once they are built."""
        self.providers: Mapping[object, Version] = {}
        self.dependants: dict[Version, None] = {}
        self.depth = 0
        """How long a chain of providers it stands on."""

        self.setup: Fiber[Any, Any] | None = None
        """The task of its setup, while that runs."""
        self.has_run = self.has_served = False
        self.retired_at: float | None = None
        self.crash: BaseException | None = None
        """What ended one of its tasks."""
        self.users: CountedScope | None = None
        """Counts its users, from the first one on. Most versions never have any."""

        self._home: str | None = None
        self._log: FilteringBoundLogger | None = None
        self._events = events
        self._on_closed = on_closed
        self._context = copy_context()
        self._published, self._closed = Latch(), Latch()
        self._background: dict[object, Fiber[Any, Any]] = {}
        self._deliveries: dict[Stream, Fiber[Any, Any]] = {}
        candidate.hold()

    @property
    def log(self) -> FilteringBoundLogger:
        """A logger bound to the plugin and its Location."""
        if self._log is None:
            self._log = logger(plugin=self.id, location=str(self.location))
        return self._log

    @property
    def exclusive(self) -> bool:
        """Whether it cannot run beside another version of its plugin."""
        return self.candidate.plugin is not None and self.candidate.plugin.exclusive

    @property
    def stopped(self) -> bool:
        """Whether it has begun to close, so that none of its callbacks may be called."""
        return self.state in ("closing", "closed") or (self.users is not None and self.users.closing)

    def wrote(self, file: str) -> bool:
        """Whether a source file is its plugin's own, or the one that its plugin is defined in."""
        if self._home is None:  # an inspection asks this of every frame of all work
            self._home = f"{self.candidate.home}{os.sep}"
        return f"{file}{os.sep}".startswith(self._home)

    def defined(self, code: CodeType) -> bool:
        """Whether a function is its plugin's for certain. An SDK plugin may share its file with the application."""
        setup = getattr(self.candidate.plugin, "setup", None)
        is_own = self.candidate.origin == "external" or code.co_qualname.startswith(f"{name_of(setup)}.")
        return is_own and self.wrote(code.co_filename)

    @way_in
    @coroutine
    def call(
        self,
        fn: Callable[..., Any],
        *args: Any,
        scope: Scope | None = None,
        before_waiting: Callable[[Version], None] | None = None,
    ) -> Generator[Any, Any, Any]:
        """Run a plain, coroutine or generator function of the plugin's, with its services and Scope, not the caller's.

        Every setup, transform, hook, handler and tool is called from here.
        `before_waiting` is called once the function turns out not to be plain, before any of it has run.
        """
        token = set_ambient(self.environment if scope is None else Environment(self.environment.services, scope))
        dropped_before = last_dropped.get()
        try:
            result = fn(*args)
            if result is not None and (type(result) is CoroutineType or is_pending(result)):
                if before_waiting is not None:
                    before_waiting(self)
                result = yield from result if type(result) is CoroutineType else steps(result)  # type: ignore[misc]
        except (SystemExit, asyncio.CancelledError) as error:
            if is_interruption(error) and is_being_cancelled():
                raise
            raise PluginDefect(f"{self.id} raised {error!r}") from error  # it would stop the host, or pass for a cancel
        finally:
            ambient.reset(token)
            if (dropped := last_dropped.get()) is not dropped_before:
                last_dropped.set(dropped_before)
        if dropped is not dropped_before and dropped is not None:
            raise dropped
        return result

    def call_plain(self, fn: Callable[..., Any], *args: Any, scope: Scope | None = None) -> Any:
        """As `call`, from code that cannot suspend. What `fn` returns is given as it is, though it has yet to run."""
        returned = []
        next(self.call(lambda: returned.append(fn(*args)), scope=scope), None)
        return returned[0]

    def retire(self) -> None:
        """Cease to serve."""
        self.state, self.retired_at = "retired", monotonic()

    def hold(self) -> None:
        """Count one more user."""
        if self.users is None:
            self.users = run_in(self._context, self._count_users)
        self.users.hold()

    def release(self) -> None:
        """Undo one `hold`."""
        assert self.users is not None
        self.users.release()

    def depend_on(self, providers: Mapping[object, Version]) -> None:
        """Become a user of these versions, so that each closes after this one."""
        self.providers = providers
        for provider in providers.values():
            provider.hold()
            provider.dependants[self] = None
            self.depth = max(self.depth, provider.depth + 1)

    def add_delivery(self, stream: Stream, deliver: Callable[[], Awaitable[None]]) -> None:
        """Start a task that reads the stream to its end."""
        self._spawn("event delivery", deliver, self._deliveries, stream)

    def add_background(self, fn: Callable[[], object]) -> Callable[[], None]:
        """Run `fn` while this version is the one that serves. Returns what stops it."""

        async def run() -> None:
            await self._published.wait()
            await anyio.lowlevel.checkpoint_if_cancelled()
            if self.state == "serving":
                with Untraced(self.activities, "background", name_of(fn), self):
                    await self.call(fn)

        return self._spawn(name_of(fn), run, self._background, run).interrupt

    def start_background(self) -> None:
        """Let its background work begin."""
        self._published.set()

    async def stop_background(self) -> None:
        """Cancel its background work, and wait for that. A task that overstays is named when the scope closes."""
        for fiber in self._background.values():
            fiber.interrupt()
        await _ended([*self._background.values()], self._timeouts.cleanup)

    async def close(self, cause: BaseException | None = None) -> tuple[BaseException, ...]:
        """Close now, whoever uses it. Returns the cleanup's errors, to its first caller."""
        if self.state in ("closing", "closed"):
            await self._closed.wait()
            return ()
        self.state = "closing"
        await self._deliver_last_events()
        errors: tuple[BaseException, ...] = ()
        try:
            with _Cleanup(self.activities, "cleanup", self.id, self):
                await self.scope.close(None if cause is None else Crashed(cause))
        except BaseException as error:
            errors = tuple(error.exceptions) if isinstance(error, BaseExceptionGroup) else (error,)
        self.state = "closed"
        for each in errors:
            self.log.error("cleanup failed", revision=self.revision, exception=trace(each))
        if self.has_run and self._events.heard:
            self._events.emit(PluginClosed(self.location, self.id, self.revision, errors))
        self._closed.set()
        self._on_closed(self)
        self.candidate.release()
        if self.users is not None:
            self.users.retire()
        for provider in self.providers.values():
            provider.dependants.pop(self, None)
            provider.release()
        return errors

    def _count_users(self) -> CountedScope:
        users = CountedScope(f"the users of {self.id}")
        users.defer(lambda: None if self.state == "closed" else self._close_unused())
        return users

    async def _close_unused(self) -> None:
        if self.provided:  # its last dependant is still closing, further up a stack that a long chain would use up
            await anyio.lowlevel.checkpoint()
        await self.close()

    def _spawn(
        self, name: str, run: Callable[[], Awaitable[object]], tasks: dict[Any, Fiber[Any, Any]], key: object
    ) -> Fiber[Any, Any]:
        async def task() -> None:
            self.activities.monitor.detach()
            try:
                await run()
            finally:
                tasks.pop(key, None)

        task.__qualname__ = name
        # After setup it is some request that asks. The task is no part of that, and must not see its ContextVars.
        context = copy_context() if self.state == "starting" else self._context
        fiber = tasks[key] = run_in(context, lambda: self.scope.spawn(task))
        return fiber

    async def _deliver_last_events(self) -> None:
        """What happened while it served is its to hear. A slow handler must not hold the Host up for long."""
        if not self._deliveries:
            return
        for stream in self._deliveries:
            stream.close()
        with anyio.CancelScope(shield=True):
            await _ended([*self._deliveries.values()], min(_LAST_EVENTS_SECONDS, self._timeouts.cleanup))
        if missed := sum(map(len, self._deliveries)):
            self.log.warning("subscriber stopped before its last events", missed=missed)

    def _crashed(self, error: BaseException) -> None:
        if isinstance(error, HostClosed):
            return
        self.crash = self.crash or error
        if self.state != "starting":
            self.log.error("task crashed", revision=self.revision, exception=trace(error))
            self._events.emit(PluginDegraded(self.location, self.id, error))
        elif self.setup is not None:
            self.setup.interrupt()

    def __repr__(self) -> str:
        return f"<{self.id} revision {self.revision}: {self.state}>"


class _Cleanup(Activity):
    def stack(self) -> Stack:
        assert isinstance(self.version, Version)
        return closing_frames(self.version.scope) or super().stack()


def with_dependants(versions: Iterable[Version]) -> list[Version]:
    """These versions and all that depend on them, in an order for closing: each before its providers."""
    found = reachable(versions, lambda version: reversed(version.dependants))
    return sorted(found, key=lambda version: -version.depth)


async def _ended(fibers: list[Fiber[Any, Any]], seconds: float) -> None:
    if fibers:
        with anyio.move_on_after(seconds):
            for fiber in fibers:
                await fiber.done.wait()
