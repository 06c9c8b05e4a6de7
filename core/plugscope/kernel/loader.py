"""What a config loader is given, and the loader of a Kernel that has no other."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import field, frozen

from plugscope_api import SECRET, ConfigError, LocationRef, Problem
from plugscope_api.domain import suggest

from .config import BaseConfig, PluginEntry, PluginFolder
from .settings import Settings
from .sources import Seen


@frozen
class ConfigRequest:
    """What a config loader is given."""

    location: LocationRef
    settings: Settings
    inline: Sequence[Mapping[str, Any]] = field(repr=SECRET)
    """The embedder's `config=`: the Kernel's, and over it the Location's."""
    trust: bool | None
    seen: Seen
    """`seen.note(path)` each path before reading that or testing that it exists, so that a change to it is seen."""
    own_files: bool = True
    """Whether to read the Location's own files. Not if it has no directory, or stands in while they are mended."""


@frozen
class _PlainConfig:
    plugins: Sequence[PluginEntry]
    plugin_folders: Sequence[PluginFolder]
    problems: Sequence[Problem]
    id = "config"


_INLINE = "config="
_ENTRY = {"package": str, "options": Mapping, "required": bool}


def load_plain_config(request: ConfigRequest) -> BaseConfig:
    """The config of a Kernel with no loader of its own: its `folders=`, and the `plugins` in its `config=`."""
    entries = [entry for each in request.inline for entry in _entries(each.get("plugins", ()), request.settings.home)]
    unknown = [key for each in request.inline for key in each if key != "plugins"]
    problems = [Problem(f"{key!r} is ignored: the only key here is 'plugins'.", _INLINE) for key in unknown]
    return _PlainConfig(entries, [PluginFolder(path, True) for path in request.settings.folders], problems)


def _entries(listed: object, base: Path) -> Iterator[PluginEntry]:
    if not isinstance(listed, list | tuple):
        raise ConfigError(
            Problem('plugins: expected a list, such as ["acme_jira", "-acme.notes"]', _INLINE, error=True)
        )
    for index, item in enumerate(listed):
        entry: Any = {"package": os.fspath(item)} if isinstance(item, str | Path) else item
        if not isinstance(entry, Mapping) or "package" not in entry:
            raise _bad_entry(index, 'expected a name, a path, a selector or {"package": ..., "options": {...}}')
        for key, value in entry.items():
            if key not in _ENTRY:
                raise _bad_entry(index, f"there is no key {key!r}.{suggest(str(key), [*_ENTRY])}")
            if not isinstance(value, _ENTRY[key]):
                raise _bad_entry(index, f"{key} must be a {_ENTRY[key].__name__}, not a {type(value).__name__}")
        yield PluginEntry(entry["package"], base, _INLINE, True, entry.get("options"), entry.get("required", False))


def _bad_entry(index: int, message: str) -> ConfigError:
    return ConfigError(Problem(f"plugins[{index}]: {message}", _INLINE, error=True))
