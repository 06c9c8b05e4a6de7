"""Candidate: one source's plugin, with the options that it is to start with."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Collection, Hashable
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen

from plugscope_api import Plugin, PluginDefect
from plugscope_api.activation import PluginOrigin

from .diagnosis import advise
from .importer import Module
from .options import copied, same
from .snapshot import Snapshot


class BadEntry(ValueError):
    """The config entry that names a plugin cannot be used."""


@frozen(eq=False)
class Candidate:
    """One source's plugin, or the `error` that kept it from giving one."""

    id: str
    source: str
    origin: PluginOrigin
    plugin: Plugin[Any] | None
    required: bool
    error: BaseException | None = None
    module: Module | None = None
    disabled_by: str | None = None
    configured: object = field(default=None, repr=False)
    """The options that config gives it, in place of the plugin's own."""

    @classmethod
    def of(cls, plugin: Plugin[Any], source: str, origin: PluginOrigin, module: Module | None = None) -> Candidate:
        """With the plugin's options as they are now, whatever is done to them later."""
        if plugin.options is not None:
            plugin = evolve(plugin, options=copied(plugin.options))
        return cls(plugin.id, source, origin, plugin, plugin.required, None, module)

    @property
    def options(self) -> object:
        """A fresh copy, so that a plugin that edits its options changes neither its revision nor another Location's."""
        return None if self._options is None else copied(self._options)

    @property
    def _options(self) -> object:
        return self.plugin.options if self.configured is None and self.plugin is not None else self.configured

    @property
    def home(self) -> Path | None:
        """The file or folder that is the plugin's own code, if it has one. `diagnose` counts shared modules too."""
        if self.module is not None:
            return self.module.snapshot.path
        code = getattr(inspect.unwrap(self.plugin.setup), "__code__", None) if self.plugin else None
        return Path(code.co_filename) if code else None

    @property
    def shared(self) -> Hashable | None:
        """The revisions of the `_` modules that it imports, or None if it imports none.

        It changes exactly when one of them does. Two plugins of one folder may import different ones, so those that
        change together are those with one `shared_path` whose `shared` differs from their serving version's.
        """
        return frozenset(each.digest for each in self._shared) or None

    @property
    def shared_path(self) -> Path | None:
        """The folder of those modules, which stays the same from one revision to the next."""
        return self.module.snapshot.path.parent if self.module and self._shared else None

    @property
    def _shared(self) -> Collection[Snapshot]:
        return self.module.snapshot.shared.values() if self.module else ()

    def hold(self) -> None:
        """Keep its module, if it has one, until `release`. One that has been freed cannot be held again."""
        if self.module is not None:
            self.module.hold()

    def release(self) -> None:
        """Undo one `hold`. A module is freed when nothing holds it."""
        if self.module is not None:
            self.module.release()

    def same_revision(self, other: Candidate) -> bool:
        """Whether starting one would run the same code, with the same options, as starting the other."""
        return self is other or (
            self.module is other.module
            and self.origin == other.origin
            and (self.plugin is other.plugin or _code(self.plugin) == _code(other.plugin))
            and same(self._options, other._options)
            and (self.error is other.error or repr(self.error) == repr(other.error))
        )

    def diagnose(self, error: BaseException) -> tuple[str | None, int | None]:
        """The last file and line of its own code that an error came through. Adds a note, if it knows the way out."""
        inner = error.__cause__ if isinstance(error, PluginDefect) and error.__cause__ else error
        places = [(frame.f_code.co_filename, number) for frame, number in traceback.walk_tb(inner.__traceback__)]
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            places.append((error.filename, error.lineno))
        homes = [self.home, *(each.path for each in self._shared)]
        if self.origin == "external":
            advise(error)
        for name, number in reversed(places):
            if any(home is not None and Path(name).is_relative_to(home) for home in homes):
                return name, number
        return None if self.module is None else str(self.home), None


def _code(plugin: Plugin[Any] | None) -> Plugin[Any] | None:
    return plugin if plugin is None or plugin.options is None else evolve(plugin, options=None)
