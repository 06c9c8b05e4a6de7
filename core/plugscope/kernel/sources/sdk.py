"""The plugins that the embedder gave a Host."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from attrs import evolve

from plugscope_api import DuplicateId, LocationRef, Plugin

from .candidate import Candidate


class SdkPlugins:
    """A Host's SDK plugins, and the last version of each that worked. All Locations share their candidates."""

    def __init__(self, plugins: Iterable[Plugin[Any]], services: Mapping[Any, Any]) -> None:
        self.services = services
        """The embedder's layer, built."""
        self.wanted: dict[str, Candidate] = {}
        self.unread: dict[object, set[str]] = {}
        """For each Selector, the ids that have been put or removed since it last looked."""
        self._worked: dict[str, dict[LocationRef | None, Candidate]] = {}
        for position, plugin in enumerate(plugins):
            if isinstance(plugin, Plugin) and plugin.id in self.wanted:
                raise DuplicateId(plugin.id, f"plugins[{[*self.wanted].index(plugin.id)}]", f"plugins[{position}]")
            self.put(plugin)

    def put(self, plugin: Plugin[Any]) -> None:
        """Add a plugin, or replace the one with its id."""
        if not isinstance(plugin, Plugin):
            raise TypeError(f'{plugin!r} is not a Plugin: put `@Plugin.define("my.id")` above its setup function')
        new, old = Candidate.of(plugin, "sdk", "sdk"), self.wanted.get(plugin.id)
        if old is None or not old.same_revision(new):
            self.wanted[plugin.id] = new
            self._changed(plugin.id)

    def remove(self, id: str) -> None:
        """Raises KeyError."""
        if self.wanted.pop(id, None) is None:
            raise KeyError(f"no SDK plugin has the id {id!r}")
        self._worked.pop(id, None)
        self._changed(id)

    def worked(self, candidate: Candidate, location: LocationRef) -> None:
        """Note that a candidate serves. Those of other origins are passed over."""
        if candidate.origin == "sdk" and candidate.id in self.wanted:
            self._worked.setdefault(candidate.id, {}).update({location: candidate, None: candidate})

    def fallback(self, failed: Candidate, location: LocationRef) -> Candidate | None:
        """The last version of an SDK plugin that worked in this Location, or else anywhere, unless it is `failed`."""
        worked = self._worked.get(failed.id, {}) if failed.origin == "sdk" else {}
        if (last := worked.get(location) or worked.get(None)) is None:
            return None
        configured = last.configured if location in worked else failed.configured  # never another Location's
        fallback = evolve(failed, plugin=last.plugin, configured=configured)
        return None if fallback.same_revision(failed) else evolve(fallback, error=None)

    def _changed(self, id: str) -> None:
        for ids in self.unread.values():
            ids.add(id)
