"""What the kernel needs of a Location's config: where its plugins are, and how they are configured."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote

from attrs import field, frozen

from plugscope_api import SECRET, Domain, Problem

from .paths import absolute


@frozen
class Wording:
    """What an application tells its users about a plugin that does not load."""

    untrusted: str = "it comes from a place that is not trusted"
    no_plugin: str | None = None
    """Added to the error for a module that exports no Plugin."""


@frozen
class PluginEntry:
    """One item of a `plugins` list: a path, an installed name or a selector. A path is relative to `base`."""

    spec: str
    base: Path
    file: str
    trusted: bool
    options: Mapping[str, Any] | None = field(default=None, repr=SECRET)
    required: bool = False
    error: str | None = None
    """Why the entry cannot be used, such as an unset variable in its options."""
    unsupported: str | None = None
    """Why it cannot run, if it looks like another language's. A bare name that is installed runs all the same."""
    wording: Wording = Wording()

    @property
    def path(self) -> Path | None:
        """The file or folder that it names, if it names one."""
        spec = self.spec
        if spec.startswith("file://"):
            spec = "/" + unquote(spec.removeprefix("file://").partition("/")[2])
        elif not spec.startswith(("./", "../", "~")) and not os.path.isabs(spec):
            return None
        return absolute(self.base, spec)


@frozen
class PluginFolder:
    """A `plugin/` or `plugins/` folder, which need not exist."""

    path: Path
    trusted: bool
    unsupported: Mapping[Path, str] = field(factory=dict, hash=False)
    """The plugins in it that are another language's, each with why it cannot run."""
    wording: Wording = Wording()


class BaseConfig(Protocol):
    """What the kernel reads of a Location's config. An extension's may hold anything besides."""

    @property
    def id(self) -> str:
        """Always "config"."""

    @property
    def plugins(self) -> Sequence[PluginEntry]:
        """The entries that add, select and configure plugins, in order."""

    @property
    def plugin_folders(self) -> Sequence[PluginFolder]:
        """The folders in which to look for plugin files."""

    @property
    def problems(self) -> Sequence[Problem]:
        """What the Location's user should hear of."""


CONFIG: Domain[Any] = Domain("config", object)
"""Holds one record. It is part of the generation, so a config edit and all that follows from it land in one step."""
