"""What the agent knows of plugin sources and the kernel does not: which are OpenCode's own, and what to tell users."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from attrs import evolve

from plugscope.kernel import PluginEntry, PluginFolder, Seen, Snapshots, Wording

_SCRIPTS = (".ts", ".tsx", ".mts", ".js", ".jsx", ".mjs", ".cjs")
_SCRIPT_FOLDER = ("package.json", "index.ts", "index.js")
_NOT_PYTHON = "JavaScript and TypeScript plugins cannot run here"
WORDING = Wording(
    untrusted="this project is not trusted; run `plugscope trust`, or pass --trust",
    no_plugin='Setup calls `await ctx.tool.hook("execute.before", fn)` and the like; it does not return a table of '
    "hooks, as an OpenCode V1 plugin does.",
)


def folder_of(path: Path, trusted: bool, seen: Seen) -> PluginFolder:
    """Blocks."""
    scripts = (entry for entry in seen.entries(path) if not entry.name.startswith("_") and _is_script(entry))
    return PluginFolder(path, trusted, dict.fromkeys(scripts, _NOT_PYTHON), WORDING)


def entry_of(entry: PluginEntry) -> PluginEntry:
    """Blocks."""
    foreign = _is_npm(entry) if entry.path is None else _is_script(entry.path)
    return evolve(entry, unsupported=_NOT_PYTHON if foreign else None, wording=WORDING)


def shared_modules(entries: Sequence[PluginEntry], folders: Sequence[PluginFolder], seen: Seen) -> Iterator[Path]:
    """Blocks. The `_` modules of the plugins that are outside the plugin folders: they run as code too."""
    named = (entry.path for entry in entries if entry.trusted and not entry.unsupported)
    linked = (path for folder in folders if folder.trusted for path in seen.entries(folder.path) if path.is_symlink())
    snapshots = Snapshots(seen)
    for path in filter(None, (*named, *linked)):
        yield from (shared.path for shared in snapshots.take(path).shared.values())


def _is_script(path: Path) -> bool:
    if path.suffix in _SCRIPTS:
        return True
    return not os.path.exists(path / "__init__.py") and any(os.path.exists(path / name) for name in _SCRIPT_FOLDER)


def _is_npm(entry: PluginEntry) -> bool:
    in_opencode = Path(entry.file).stem == "opencode" and not entry.spec.startswith("-") and "*" not in entry.spec
    return in_opencode or "@" in entry.spec or entry.spec.startswith("opencode-")
