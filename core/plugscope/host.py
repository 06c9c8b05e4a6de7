"""Host: the embedder's way in."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, Never, TypedDict, Unpack

import anyio
from returns.result import Failure, Result
from typing_extensions import TypeVar

from plugscope.kernel import (
    Importer,
    Schemas,
    SdkPlugins,
    Settings,
    Timeouts,
    Watcher,
    is_working_copy,
    require_layer,
)
from plugscope_api import (
    Answer,
    ConfigError,
    DuplicateId,
    HostClosed,
    LocationRef,
    Plugin,
    Question,
    Reject,
    Replaced,
    RestoreFailed,
    RolledBack,
    Started,
    StartFailed,
    Stopped,
    Unchanged,
)  # fmt: skip
from plugscope_api.domain import suggest
from plugscope_runtime import Alive, Environment, Gen, Layer, Need, Scope, effect, layer, need, subscope

from .agent.migrations import MIGRATIONS
from .agent.models import Tls
from .agent.sessions import keeper, session_of
from .agent.settings import HostSettings
from .agent.tools import ToolThreads
from .kernel import Journal, JournaledBus
from .location import Location, Site
from .store import Database, open_store

if TYPE_CHECKING:
    from psycopg_pool import AsyncConnectionPool

Out = TypeVar("Out", default=Never)
Given = TypeVar("Given")

Outcomes = dict[
    LocationRef,
    Result[Started | Replaced | Unchanged | Stopped, StartFailed | RolledBack | RestoreFailed | DuplicateId],
]


class HostOptions(TypedDict, total=False):
    store: str | os.PathLike[str] | AsyncConnectionPool[Any] | None
    """A SQLite file, ":memory:", a postgresql:// URL or an open pool. By default, a file in the user's data folder."""
    trust: bool | None
    """Whether Locations' own files may run code. By default, only where `plugscope trust` has said so."""
    config: Mapping[str, Any] | None
    """Config for every Location that is given none of its own. It comes after the files."""
    ask: Callable[[Question], Answer | Reject | Awaitable[Answer | Reject]] | Literal["queue"] | None
    """Who answers permission questions. With nobody, ask means deny."""
    data: str | os.PathLike[str]
    """The folder for the default store, trust records and overlong tool results. By default, the user's."""
    user_config: bool
    watch: bool
    timeouts: Timeouts


@effect
def _watcher() -> Gen[Watcher, Never, Need[Settings] | Scope]:
    return Watcher((yield from subscope("watching")), enabled=(yield from need(Settings)).watch)


@effect
def _importer(data: Path) -> Gen[Importer, Never, Scope]:
    return Importer((yield from subscope("importer")), "plugscope", data)


def _services(settings: HostSettings, sdk: SdkPlugins) -> Layer[Any, Any, Any]:
    store = (
        layer(Database)
        .build(open_store(settings.data / "store.db" if settings.store is None else settings.store, MIGRATIONS))
        .then(keeper)
    )
    return (
        layer(Settings).value(settings).then(store | layer(Watcher).build(_watcher()))
        | layer(HostSettings).value(settings)
        | layer(Importer).build(_importer(settings.data))
        | layer(SdkPlugins).value(sdk)
        | layer(Schemas).value(Schemas())
        | layer(Tls).value(Tls())
        | layer(ToolThreads).value(ToolThreads())
    )


class Host(Generic[Out]):
    """Runs plugins in Locations, and gives its SDK plugins the services `Out`. Two Hosts share nothing."""

    def __init__(
        self, scope: Scope, services: Mapping[Any, Any], config: Mapping[str, Any] | None, trust: bool | None
    ) -> None:
        self._scope = scope
        self._services = services
        self._config = config
        self._trust = trust
        self._sdk: SdkPlugins = services[SdkPlugins]
        self._timeouts: Timeouts = services[Settings].timeouts
        self._sites: dict[LocationRef, Site] = {}
        self._closing = False
        self._locations = scope.child("locations")
        self._locations.spawn(self._evict_idle)
        scope.defer(self._close)

    @staticmethod
    def open(
        *, plugins: Iterable[Plugin[Never]] = (), **options: Unpack[HostOptions]
    ) -> AbstractAsyncContextManager[Host[Never]]:
        """Open a Host for an `async with` block.

        Leaving it refuses new work, gives running work a grace period, cancels the rest, and closes the plugins in
        reverse order and then the services.
        """
        return _open(None, plugins, options)

    @staticmethod
    def using(services: Layer[Given, Any, Never]) -> Using[Given]:
        """Follow with `.open(...)`. The layer is built once, and its services are injected into the SDK plugins."""
        return Using(require_layer(services))

    async def location(
        self,
        directory: str | os.PathLike[str],
        *,
        workspace: str | None = None,
        config: Mapping[str, Any] | None = None,
        trust: bool | None = None,
    ) -> Location:
        """Start a Location, unless it is running, and return a handle on it.

        Raises ConfigError or DuplicateId if it cannot open. A plugin that fails does not stop it: see `plugin.list()`.
        A `config` or `trust` that is given stays until another is.
        """
        self._require_open()
        ref, trust = find_location(directory, workspace), _checked_trust(trust)
        site = self._sites.get(ref)
        if site is None:
            site = self._sites[ref] = Site(
                ref, JournaledBus(ref), self._config, self._trust, self._locations, self._services
            )
        before = (site.config, site.trust)
        site.config, site.trust = site.config if config is None else config, site.trust if trust is None else trust
        if (site.config, site.trust) != before and site.activation:
            with suppress(HostClosed):  # it was starting, and failed to: it starts anew below
                await site.activation.refresh()
            await site.current()
        await site.started()
        return Location(site)

    async def register(self, plugin: Plugin[Out]) -> Outcomes:
        """Add an SDK plugin, or replace the one with its id, and return once every open Location has settled."""
        self._require_open()
        self._sdk.put(plugin)
        return await self._spread(plugin.id)

    async def unregister(self, id: str) -> Outcomes:
        """Remove an SDK plugin from every Location. Raises KeyError if there is none with this id."""
        self._require_open()
        self._sdk.remove(id)
        return await self._spread(id)

    async def settled(self) -> None:
        """Wait for the rounds under way, and for the closing of every old version that work has let go of."""
        for site in [*self._sites.values()]:
            if running := await site.current():
                await running.activation.settled()

    async def evict(self, location: Location) -> bool:
        """Stop a Location now, as if it had been idle, and say whether it did. One that is in use is left alone."""
        self._require_open()
        site = self._sites[location.ref]
        evicted = site.evict()
        await site.current()
        return evicted

    def journal(self, location: Location) -> Journal:
        """A Location's stored events, which every worker can read. This Host stores its own from the first call on."""
        self._require_open()
        events = self._sites[location.ref].events
        events.journal = events.journal or Journal(self._services[Database], location.ref, self._locations, session_of)
        return events.journal

    def snapshot(self) -> Alive:
        """The tree of every scope, task and finalizer that is alive."""
        return self._scope.snapshot()

    async def _spread(self, id: str) -> Outcomes:
        # Every Location is asked before any is waited for, so that cancelling the caller leaves none behind.
        requests = {ref: site.activation.request(rescan=False) for ref, site in self._sites.items() if site.activation}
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

    async def _evict_idle(self) -> None:
        while True:
            await anyio.sleep(self._timeouts.idle / 2)
            for site in () if self._closing else self._sites.values():
                site.evict_if_idle()

    def _require_open(self) -> None:
        if self._closing:
            raise HostClosed("the Host has closed")

    async def _close(self) -> None:
        self._closing = True
        async with anyio.create_task_group() as closing:
            for site in self._sites.values():
                closing.start_soon(site.close, self._timeouts.grace)
        with anyio.move_on_after(self._timeouts.cleanup):
            for site in self._sites.values():
                if site.events.journal:
                    await site.events.journal.flush()

    def __repr__(self) -> str:
        running = sum(site.running is not None for site in self._sites.values())
        return f"<Host: {running} Locations running, {len(self._sdk.wanted)} SDK plugins>"


class Using(Generic[Given]):
    def __init__(self, services: Layer[Given, Any, Never]) -> None:
        self._services = services

    def open(
        self, *, plugins: Iterable[Plugin[Given]] = (), **options: Unpack[HostOptions]
    ) -> AbstractAsyncContextManager[Host[Given]]:
        """As `Host.open`."""
        return _open(self._services, plugins, options)


@asynccontextmanager
async def _open(
    embedder: Layer[Any, Any, Never] | None, plugins: Iterable[Plugin[Any]], options: HostOptions
) -> AsyncIterator[Host[Any]]:
    known = [*HostOptions.__annotations__]
    for name in options.keys() - known:
        raise TypeError(f"Host.open has no option {name!r}.{suggest(name, ['plugins', *known])}")
    rest: dict[str, Any] = dict(options)
    config, trust = rest.pop("config", None), _checked_trust(rest.pop("trust", None))
    settings = HostSettings(**rest)
    async with Scope("host") as scope:
        build = Environment({}, scope).call  # whatever the opening task can see, the Host cannot
        sdk = SdkPlugins(plugins, {} if embedder is None else (await build(embedder.acquire)).table)
        yield Host(scope, (await build(_services(settings, sdk).acquire)).table, config, trust)


def _checked_trust(trust: object) -> bool | None:
    """The text "false", as from an environment variable, is true."""
    if trust is None or isinstance(trust, bool):
        return trust
    raise TypeError(f"`trust` is True, False or None, not {trust!r}")


def find_location(directory: str | os.PathLike[str], workspace: str | None) -> LocationRef:
    path = Path(directory).expanduser().resolve()
    if not path.is_dir():
        raise NotADirectoryError(f"a Location is an existing directory, and {path} is not")
    project = next(filter(is_working_copy, (path, *path.parents)), path)
    return LocationRef(path, workspace, project=project)
