"""One look at the disk: a Location's config, and the plugin files that it leads to."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from plugscope_api import PluginStatus

from ..config import Config
from .seen import Seen
from .snapshot import Snapshot, take

_SCRIPTS = (".ts", ".tsx", ".mts", ".js", ".jsx", ".mjs", ".cjs")
_SCRIPT_FOLDER = ("package.json", "index.ts", "index.js")
UNTRUSTED = "this project is not trusted; run `plugscope trust`, or pass --trust"
NOT_PYTHON = "JavaScript and TypeScript plugins cannot run here"

Found = Snapshot | PluginStatus
"""A plugin to import, or the status of one that will not be."""


class Scan(NamedTuple):
    config: Config
    discovered: Mapping[Path, Found]
    named: Mapping[int, tuple[Path, Found]]
    """For the entries of `config.plugins` that are paths, by position."""


def scan(config: Config, seen: Seen) -> Scan:
    """Blocks."""
    discovered = {
        path: _look(path, folder.trusted, seen)
        for folder in config.plugin_folders
        for path in seen.entries(folder.path)
        if _is_plugin(path, seen)
    }
    named = {
        position: (path, _look(path, entry.trusted, seen))
        for position, entry in enumerate(config.plugins)
        if (path := entry.path) is not None
    }
    return Scan(config, discovered, named)


def idle(name: str, source: str, *, trusted: bool) -> PluginStatus:
    """The status of a plugin that is not imported: unsupported if it is trusted, else held back."""
    if trusted:
        return PluginStatus(name, source, "external", "unsupported", imported=False, reason=NOT_PYTHON)
    return PluginStatus(name, source, "external", "held_back", imported=False, reason=UNTRUSTED)


def _look(path: Path, trusted: bool, seen: Seen) -> Found:
    if _is_script(path):
        return idle(path.name, str(path), trusted=True)
    return take(path, seen) if trusted else idle(path.stem, str(path), trusted=False)


def _is_plugin(path: Path, seen: Seen) -> bool:
    if path.name.startswith("_"):
        return False
    return path.suffix == ".py" or _is_script(path) or os.path.exists(seen.note(path / "__init__.py"))


def _is_script(path: Path) -> bool:
    if path.suffix in _SCRIPTS:
        return True
    return not os.path.exists(path / "__init__.py") and any(os.path.exists(path / name) for name in _SCRIPT_FOLDER)
