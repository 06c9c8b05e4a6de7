"""Candidate: one source's plugin, with the options that it is to start with."""

from __future__ import annotations

import inspect
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from attrs import define, field

from plugscope_api import Plugin
from plugscope_api.activation import PluginOrigin

from .importer import Module


class BadEntry(ValueError):
    """The config entry that names a plugin cannot be used."""


@define(eq=False)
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
    options: object = field(default=None, repr=False)

    @classmethod
    def of(cls, plugin: Plugin[Any], source: str, origin: PluginOrigin, module: Module | None = None) -> Candidate:
        return cls(plugin.id, source, origin, plugin, plugin.required, None, module, None, plugin.options)

    @property
    def home(self) -> Path | None:
        """The file or folder that is the plugin's own code, if it has one."""
        if self.module is not None:
            return self.module.snapshot.path
        code = getattr(inspect.unwrap(self.plugin.setup), "__code__", None) if self.plugin else None
        return Path(code.co_filename) if code else None

    @property
    def shared(self) -> Hashable | None:
        """Equal for the file plugins that import one revision of a folder's `_` modules. None if it imports none."""
        return None

    @property
    def shared_path(self) -> Path | None:
        """The folder of those modules, which stays the same from one revision to the next."""
        return None

    def hold(self) -> None:
        """Keep its module, if it has one, until `release`."""
        if self.module is not None:
            self.module.hold()

    def release(self) -> None:
        """Undo one `hold`. A module is freed when nothing holds it."""
        if self.module is not None:
            self.module.release()

    def same_revision(self, other: Candidate) -> bool:
        """Whether starting one would run the same code, with the same options, as starting the other."""
        return (
            (self.plugin is other.plugin or self.plugin == other.plugin)
            and self.module is other.module
            and self.origin == other.origin
            and (self.options is other.options or self.options == other.options)
            and (self.error is other.error or repr(self.error) == repr(other.error))
        )
