"""Kernel: the embedder's way in."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Never, TypedDict, Unpack, overload

import anyio
from attrs import evolve
from returns.result import Failure, Result
from typing_extensions import TypeVar

from plugscope.log import logger, trace
from plugscope.store import Database, location_key
from plugscope_api import (
    BaseHandle,
    ConfigError,
    DuplicateId,
    Event,
    EventStream,
    HostClosed,
    Inspection,
    LocationRef,
    Plugin,
    Replaced,
    RestoreFailed,
    RolledBack,
    Started,
    StartFailed,
    Stopped,
    Unchanged,
    Waiting,
)
from plugscope_runtime import Alive, Layer, Scope
from plugscope_runtime.lowlevel import ScopeMap

from .belongings import erase, hand_over, remove
from .extension import Extension
from .journal import Journal, JournaledBus
from .journals import Journals
from .location import BROKEN, LocationPort, Locations, Running
from .monitor import Monitor
from .opening import checked_trust, known_options, open_kernel
from .paths import completed, find_location, own_folder
from .rounds.launcher import require_layer
from .settings import Settings, Timeouts
from .sources import SdkPlugins
from .state.events import Streams

if TYPE_CHECKING:
    from psycopg_pool import AsyncConnectionPool

Out = TypeVar("Out", default=Never)
Given = TypeVar("Given")
Ev = TypeVar("Ev", bound=Event)
Where = str | os.PathLike[str]

Outcomes = dict[
    LocationRef,
    Result[Started | Replaced | Unchanged | Stopped, StartFailed | RolledBack | RestoreFailed | Waiting | DuplicateId],
]
"""What became of one plugin in each running Location."""


class CommonOptions(TypedDict, total=False):
    """The options that `Kernel.open` and `Host.open` both take."""

    store: Where | AsyncConnectionPool[Any] | None
    """Where to keep what is stored: a SQLite file, ":memory:", a postgresql:// URL or an open pool.

    By default, a SQLite file in the `data` folder.
    """
    config: Mapping[str, Any] | None
    """Config for every Location. It is laid over a Location's files, and under the `config` given to `location`."""
    trust: bool | None
    """Whether a Location's own files may run code. In a Host, by default, only where `plugscope trust` said so."""
    data: Where
    """The folder for the default store. By default, the user's data folder for the application.

    A Host also keeps trust records, fetched references, worktrees and overlong tool results there.
    """
    watch: bool
    """Whether to reload plugins and config as their files change. By default, yes."""
    timeouts: Timeouts
    """How long to wait for each thing that could hang."""


class KernelOptions(CommonOptions, total=False):
    """The options of `Kernel.open`."""

    folders: Iterable[Where]
    """Folders of plugin files. They are trusted, and reloaded as they change."""
    extension: Extension
    """The services, surfaces and built-in plugins that the application adds."""


class Kernel(Generic[Out]):
    """A host of plugins for any application. It knows nothing of agents: `Host` adds those.

    ```python
    async with Kernel.open("chatbot", plugins=[spam_filter], folders=["plugins"]) as kernel:
        here = await kernel.location()
        result = await run(here.fire(INCOMING, Message("hi")))
    ```

    It runs each plugin once in each Location. `Out` is the services that it was given by `using`. Two Kernels share
    nothing.
    """

    def __init__(
        self, scope: Scope, services: Mapping[Any, Any], config: Mapping[str, Any] | None, trust: bool | None
    ) -> None:
        self._scope = scope
        self._services = services
        self._config = config
        self._trust = trust
        self._sdk: SdkPlugins = services[SdkPlugins]
        self._settings: Settings = services[Settings]
        self._extension: Extension = services[Extension]
        self._locations: Locations = services[Locations]
        self._ports: dict[LocationRef, LocationPort] = self._locations.ports
        self._everywhere = Streams()
        self._tasks = scope.child("locations", on_crash=_log_crash)
        claim = self._settings.timeouts.claim
        self._journals = Journals(services[Database], self._tasks, self._extension.subject_of, claim)
        self._running: ScopeMap[LocationRef, Running] = ScopeMap(
            self._tasks,
            lambda ref, scope: self._ports[ref].assemble(scope, services),
            name="running Locations",
            idle=self._settings.timeouts.idle,
        )
        scope.defer(self._close)

    @staticmethod
    def open(
        name: str, *, plugins: Iterable[Plugin[Never]] = (), **options: Unpack[KernelOptions]
    ) -> AbstractAsyncContextManager[Kernel[Never], None]:
        """Open the Kernel of the application `name` for an `async with` block. The `plugins` run in every Location.

        Installed plugins are in the entry point group `name.plugins`. The default store is made on first use.

        Leaving the block refuses new work, gives running work `Timeouts.grace` to end, cancels the rest, and closes the
        plugins in reverse order and then the services.
        """
        return Using[Never](None).open(name, plugins=plugins, **options)

    @staticmethod
    def using(services: Layer[Given, Any, Never]) -> Using[Given]:
        """Give the application's own services to the plugins that it passes to `open` or `register`.

        ```python
        async with Kernel.using(database).open("chatbot", plugins=[history]) as kernel:
            ...
        ```

        The layer is built once, for all Locations.
        """
        return Using(require_layer(services))

    async def location(
        self,
        directory: Where | None = None,
        *,
        workspace: str | None = None,
        name: str | None = None,
        config: Mapping[str, Any] | None = None,
        trust: bool | None = None,
    ) -> BaseHandle:
        """Start a Location, unless it is running, and return a handle on it.

        Without a `directory`, it has no files. With a `name`, the store knows it by that and its `workspace`, wherever
        its directory is. A `config` or `trust` that is given stays until another is.

        Raises ConfigError or DuplicateId if it cannot open. A plugin that fails does not stop it: see `plugin.list()`.
        """
        self._require_open()
        trust, port = checked_trust(trust), self._port(find_location(directory, workspace, name))
        try:
            await port.start(config, trust)
        except ConfigError as error:
            if (broken := BROKEN.get()) is None:
                raise
            broken[port.ref] = error
        return self._extension.handle(port, port.ref)

    async def stand_in(self, location: BaseHandle) -> BaseHandle:
        """A Location in the same directory that reads none of its files, from which a broken one can be mended.

        It has the same `config` and `trust`, and nothing of what the other has stored.
        """
        self._require_open()
        original, port = self._port(location.ref), self._port(_stand_in_for(location.ref))
        port.stands_in = True
        await port.start(original.config, original.trust)
        return self._extension.handle(port, port.ref)

    async def purge(self, location: BaseHandle | LocationRef) -> None:
        """End a Location's work, stop it, and erase all that the store and the data folder hold of it.

        Its directory is left alone. Used again, it starts empty. A LocationRef will do for one that cannot be opened.
        """
        self._require_open()
        database, ref = self._services[Database], _ref_of(location)
        for each in (ref, _stand_in_for(ref)) if ref.has_directory else [ref]:
            own = await anyio.to_thread.run_sync(self._extension.belongings, each, self._settings)
            own = evolve(own, paths=[*own.paths, own_folder(self._settings.data, each)])
            if own.halt is not None:
                await own.halt(database)
            await self._while_stopped([each], 0, partial(erase, database, each, own))
        await database.scrub()

    async def move(self, source: BaseHandle | LocationRef, target: BaseHandle | LocationRef) -> None:
        """Give what one Location has in the store to another, as when a directory has moved, or is to get a `name`.

        Both are stopped meanwhile, and no other worker should be using them. Stored events stay behind, and are erased.
        """
        self._require_open()
        old, new = _ref_of(source), _ref_of(target)
        if location_key(old) != location_key(new):
            own = await anyio.to_thread.run_sync(self._extension.belongings, old, self._settings)
            handing = partial(hand_over, self._services[Database], old, new, own)
            await self._while_stopped([old, new], self._settings.timeouts.grace, handing)
            await remove([own_folder(self._settings.data, old)])

    @overload
    def subscribe(self, /) -> EventStream[Event]: ...
    @overload
    def subscribe(self, kind: type[Ev] | tuple[type[Ev], ...], /) -> EventStream[Ev]: ...
    def subscribe(self, kind: Any = Event, /) -> EventStream[Any]:
        """A stream of the events of all its Locations, also of those that are yet to start. Each has its `location`."""
        self._require_open()
        return self._everywhere.subscribe(kind)

    async def register(self, plugin: Plugin[Out]) -> Outcomes:
        """Add a plugin to every Location, or replace the one that was passed with the same id.

        Returns its outcome in each running Location, once all have one. A plugin that fails raises nothing here: its
        outcome is a `Failure`.

        It changes this process only. Changes that arrive while plugins are starting are applied together afterwards,
        and each gets the outcome of the last.
        """
        self._require_open()
        self._sdk.put(plugin)
        return await self._spread(plugin.id)

    async def unregister(self, id: str) -> Outcomes:
        """Remove a plugin that was passed to `open` or `register`, and return its outcome in each running Location.

        Raises KeyError if there is none with this id.
        """
        self._require_open()
        self._sdk.remove(id)
        return await self._spread(id)

    async def settled(self) -> None:
        """Wait until no plugin is starting or being replaced, and every old version that no work uses has closed."""
        for ref, port in [*self._ports.items()]:
            await self._running.wait_evicted(ref)
            if running := port.started:
                await running.rounds.settled()
                await running.lifecycle.started()

    async def evict(self, location: BaseHandle) -> bool:
        """Stop a Location now, as if it had been idle, and say whether it did. One that is in use is left alone."""
        self._require_open()
        if running := self._ports[location.ref].started:
            await running.lifecycle.started()
        evicted = self._running.evict_if_unused(self._ports[location.ref].ref)
        await self._running.wait_evicted(location.ref)
        return evicted

    def journal(self, location: BaseHandle) -> Journal:
        """A Location's stored events, which every worker can read. This one stores its own from the first call on."""
        self._require_open()
        return self._ports[location.ref].events.keep()

    @property
    def data(self) -> Path:
        """Its data folder."""
        return self._settings.data

    def inspect(self) -> Inspection:
        """What is running now, as data: each Location's plugins, the old versions that are still open, and all work."""
        monitor: Monitor = self._services[Monitor]
        return monitor.inspect()

    def snapshot(self) -> Alive:
        """The tree of every scope, task and finalizer that is alive."""
        return self._scope.snapshot()

    def _port(self, ref: LocationRef) -> LocationPort:
        if ref not in self._ports:
            events = JournaledBus(ref, self._journals.open)
            events.everywhere = self._everywhere
            self._ports[ref] = LocationPort(ref, events, self._running, self._config, self._trust)
        return self._ports[ref]

    async def _while_stopped(self, refs: list[LocationRef], grace: float, fn: Callable[[], Awaitable[None]]) -> None:
        # By key: a named Location may be open in more than one directory. In one order, or two callers could deadlock.
        keys = {*map(location_key, refs)}
        for port in [each for ref, each in self._ports.items() if location_key(ref) in keys]:
            fn = partial(port.while_stopped, grace, fn)
        await fn()

    async def _spread(self, id: str) -> Outcomes:
        # Every Location is asked before any is waited for, so that cancelling the caller leaves none behind.
        requests = {
            ref: running.rounds.request(rescan=False, ids=[id])
            for ref in self._running.built()
            if (running := self._ports[ref].started)
        }
        outcomes: Outcomes = {}
        for ref, request in requests.items():
            try:
                if (outcome := (await request.outcomes()).get(id)) is not None:
                    outcomes[ref] = outcome
            except DuplicateId as duplicate:
                outcomes[ref] = Failure(duplicate)
            except (ConfigError, HostClosed):
                self._require_open()  # otherwise the Location failed to open, and has no outcome
        return outcomes

    def _require_open(self) -> None:
        if self._locations.closing:
            raise HostClosed(f"the {type(self).__name__} has closed")

    async def _close(self) -> None:
        self._locations.closing = True
        self._services[Database].hurry()
        timeouts = self._settings.timeouts
        for port in self._ports.values():
            port.closed = True
        async with anyio.create_task_group() as closing:
            for ref in self._running.built():
                closing.start_soon(self._ports[ref].stop, timeouts.grace)
        await self._running.scope.close()
        for port in self._ports.values():
            port.events.close()
        self._everywhere.close()
        with anyio.move_on_after(timeouts.cleanup):  # the last events say how the cancelled work ended
            await self._journals.close()

    def __repr__(self) -> str:
        running = len(self._running.built())
        return f"<{type(self).__name__}: {running} Locations running, {len(self._sdk.wanted)} SDK plugins>"


class Using(Generic[Given]):
    """What `Kernel.using` returns."""

    def __init__(self, services: Layer[Given, Any, Never] | None) -> None:
        self._services = services

    def open(
        self, name: str, *, plugins: Iterable[Plugin[Given]] = (), **options: Unpack[KernelOptions]
    ) -> AbstractAsyncContextManager[Kernel[Given], None]:
        """As `Kernel.open`."""
        rest = known_options("Kernel.open", options, KernelOptions)
        extension = rest.pop("extension", Extension())
        return open_kernel(Kernel, partial(Settings, name=name), extension, self._services, plugins, rest)


def _ref_of(location: BaseHandle | LocationRef) -> LocationRef:
    return location.ref if isinstance(location, BaseHandle) else completed(location)


def _stand_in_for(location: LocationRef) -> LocationRef:
    return evolve(location, name=f"stand-in for {location.place}")


def _log_crash(error: BaseException) -> None:
    logger().error("cleanup failed", exception=trace(error))
