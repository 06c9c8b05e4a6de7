"""One look at the disk: a Location's config, and the plugin files that it leads to."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from plugscope_api import PluginStatus

from ..config import BaseConfig, Wording
from .seen import Seen
from .snapshot import Snapshot, Snapshots


class Found(NamedTuple):
    """A plugin to import, and the path that led to it."""

    path: Path
    snapshot: Snapshot
    wording: Wording


class Scan(NamedTuple):
    """What one look found: each plugin to import, or the status of one that will not be."""

    config: BaseConfig
    seen: Seen
    discovered: Sequence[Found | PluginStatus]
    named: Mapping[int, Found | PluginStatus]
    """For the entries of `config.plugins` that are paths, by position."""
    other_folders: Sequence[Path]
    """Those among the plugins that have no __init__.py. One may be a guard that is half written."""


def scan(config: BaseConfig, seen: Seen) -> Scan:
    """Blocks. Read the plugin files that a config leads to."""
    snapshots = Snapshots(seen)

    def look(path: Path, trusted: bool, unsupported: str | None, wording: Wording) -> Found | PluginStatus:
        if unsupported or not trusted:
            return idle(path.name if unsupported else path.stem, str(path), unsupported, wording)
        return Found(path, snapshots.take(path), wording)

    discovered, other_folders = [], []
    for folder in config.plugin_folders:
        for path in seen.entries(folder.path):
            if path.name.startswith("_"):
                continue
            if path.suffix == ".py" or path in folder.unsupported or os.path.exists(seen.note(path / "__init__.py")):
                discovered.append(look(path, folder.trusted, folder.unsupported.get(path), folder.wording))
            elif folder.trusted and (os.path.isdir(path) or os.path.islink(path)):
                other_folders.append(path)
    named = {
        position: look(named_path, entry.trusted, entry.unsupported, entry.wording)
        for position, entry in enumerate(config.plugins)
        if (named_path := entry.path) is not None
    }
    return Scan(config, seen, discovered, named, other_folders)


def idle(name: str, source: str, unsupported: str | None, wording: Wording) -> PluginStatus:
    """The status of a plugin that is not imported: unsupported if there is a reason, else held back."""
    if unsupported:
        return PluginStatus(name, source, "external", "unsupported", imported=False, reason=unsupported)
    return PluginStatus(name, source, "external", "held_back", imported=False, reason=wording.untrusted)
