"""Opens a Kernel: checks its options, and builds its services in a Scope."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Never

from typing_extensions import TypeVar

from plugscope.store import Database, lazy_store, open_store
from plugscope_api import (
    Plugin,
)
from plugscope_api.domain import suggest
from plugscope_runtime import Environment, Gen, Layer, Scope, effect, layer, subscope
from plugscope_runtime.lowlevel import Opened, name_of

from .extension import Extension
from .location import Locations
from .monitor import Monitor
from .schema import Schemas
from .settings import Settings
from .sources import Importer, SdkPlugins, Watcher

K = TypeVar("K")


def known_options(method: str, options: Mapping[str, Any], kind: type) -> dict[str, Any]:
    """A copy of some keyword arguments, each of which must be a key of the TypedDict `kind`."""
    for name in options.keys() - kind.__annotations__.keys():
        raise TypeError(f"{method} has no option {name!r}.{suggest(name, ['plugins', *kind.__annotations__])}")
    return dict(options)


def open_kernel(
    kind: Callable[[Scope, Mapping[Any, Any], Mapping[str, Any] | None, bool | None], K],
    settings: Callable[..., Settings],
    extension: Extension,
    services: Layer[Any, Any, Never] | None,
    plugins: Iterable[Plugin[Any]],
    options: dict[str, Any],
) -> AbstractAsyncContextManager[K, None]:
    """The `async with` of a Kernel, or of a subclass such as Host. `settings` is given the rest of the options."""
    config, trust = options.pop("config", None), checked_trust(options.pop("trust", None))
    chosen, scope = settings(**options), Scope(name_of(kind).lower())

    async def start() -> K:
        build = Environment({}, scope).call  # whatever the opening task can see, the Kernel cannot
        sdk = SdkPlugins(plugins, {} if services is None else (await build(services.acquire)).table)
        return kind(scope, (await build(_services(chosen, extension, sdk).acquire)).table, config, trust)

    return Opened(scope, start)


def _services(settings: Settings, extension: Extension, sdk: SdkPlugins) -> Layer[Any, Any, Any]:
    @effect
    def watcher() -> Gen[Watcher, Never, Scope]:
        return Watcher((yield from subscope("watching")), enabled=settings.watch)

    @effect
    def importer() -> Gen[Importer, Never, Scope]:
        return Importer((yield from subscope("importer")), settings.name, settings.data)

    store = settings.data / "store.db" if settings.store is None else settings.store
    # An extension with tables will soon use them, and a store that cannot be opened is best known at once.
    open = lazy_store if settings.store is None and extension.migrations is None else open_store
    own: Layer[Any, Any, Any] = (
        layer(Settings).value(settings)
        | layer(type(settings)).value(settings)
        | layer(Extension).value(extension)
        | layer(Database).build(open(store, extension.migrations))
        | layer(Watcher).build(watcher())
        | layer(Importer).build(importer())
        | layer(SdkPlugins).value(sdk)
        | layer(Locations).value(Locations())
        | layer(Schemas).value(Schemas())
        | layer(Monitor).build(Monitor.open(settings.timeouts))
    )
    return own if extension.layer is None else own.then(extension.layer)


def checked_trust(trust: object) -> bool | None:
    """`trust`, if it is one. The text "false", as from an environment variable, would be true."""
    if trust is None or isinstance(trust, bool):
        return trust
    raise TypeError(f"`trust` is True, False or None, not {trust!r}")
