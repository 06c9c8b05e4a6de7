"""The plugins that the embedder gave a Host."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from plugscope_api import DuplicateId, LocationRef, Plugin


class Definition(NamedTuple):
    plugin: Plugin[Any]
    options: object
    """Its own, or those that a Location's config gave it."""


class SdkPlugins:
    def __init__(self, plugins: Iterable[Plugin[Any]], services: Mapping[Any, Any]) -> None:
        self.services = services
        """The embedder's layer, built."""
        self.wanted: dict[str, Plugin[Any]] = {}
        self._worked: dict[str, dict[LocationRef | None, Definition]] = {}
        for position, plugin in enumerate(plugins):
            if isinstance(plugin, Plugin) and plugin.id in self.wanted:
                raise DuplicateId(plugin.id, f"plugins[{[*self.wanted].index(plugin.id)}]", f"plugins[{position}]")
            self.put(plugin)

    def put(self, plugin: Plugin[Any]) -> None:
        if not isinstance(plugin, Plugin):
            raise TypeError(f'{plugin!r} is not a Plugin: put `@Plugin.define("my.id")` above its setup function')
        self.wanted[plugin.id] = plugin

    def remove(self, id: str) -> None:
        if self.wanted.pop(id, None) is None:
            raise KeyError(f"no SDK plugin has the id {id!r}")
        self._worked.pop(id, None)

    def worked(self, definition: Definition, location: LocationRef) -> None:
        if definition.plugin.id in self.wanted:
            self._worked.setdefault(definition.plugin.id, {}).update({location: definition, None: definition})

    def fallback(self, failed: Definition, location: LocationRef) -> Definition | None:
        """The last definition that worked in this Location, or else anywhere, unless it is the one that failed."""
        worked = self._worked.get(failed.plugin.id, {})
        last = worked.get(location)
        if last is None and None in worked:
            plugin, configured = worked[None].plugin, failed.options is not failed.plugin.options
            last = Definition(plugin, failed.options if configured else plugin.options)  # never another Location's
        return None if last == failed else last
