"""The plugins that the embedder gave a Host."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from attrs import evolve

from plugscope_api import DuplicateId, LocationRef, Plugin

from .candidate import Candidate


class SdkPlugins:
    def __init__(self, plugins: Iterable[Plugin[Any]], services: Mapping[Any, Any]) -> None:
        self.services = services
        """The embedder's layer, built."""
        self.wanted: dict[str, Plugin[Any]] = {}
        self._worked: dict[str, dict[LocationRef | None, Candidate]] = {}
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

    def worked(self, candidate: Candidate, location: LocationRef) -> None:
        """Note that a candidate serves. Those of other origins are passed over."""
        if candidate.origin == "sdk" and candidate.id in self.wanted:
            self._worked.setdefault(candidate.id, {}).update({location: candidate, None: candidate})

    def fallback(self, failed: Candidate, location: LocationRef) -> Candidate | None:
        """The last version of an SDK plugin that worked in this Location, or else anywhere, unless it is `failed`."""
        if failed.origin != "sdk" or failed.plugin is None:
            return None
        worked = self._worked.get(failed.id, {})
        last = worked.get(location) or worked.get(None)
        if last is None or last.plugin is None:
            return None
        options = last.options
        if location not in worked:  # never another Location's
            options = last.plugin.options if failed.options is failed.plugin.options else failed.options
        if (last.plugin, options) == (failed.plugin, failed.options):
            return None
        return evolve(failed, plugin=last.plugin, options=options, error=None)
