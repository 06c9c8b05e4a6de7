"""What the agent knows of plugin sources and the kernel does not: which are OpenCode's own, and what to tell users."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from attrs import evolve

from plugscope.kernel import PluginEntry, PluginFolder, Seen, Snapshots, Wording

from .files import Files
from .located import plain
from .policies import Policy, denial
from .records import Document

_INTERNAL = re.compile(r"(-?)opencode\.(.+)")
_RENAMED = {
    "agent": "agents",
    "config.agent": "config.agents",
    "config.command": "config.commands",
    "config.instruction": "config.instructions",
    "config.mcp": "config.mcp",
    "config.provider": "config.providers",
    "config.reference": "config.references",
    "config.skill": "config.skills",
    "config.websearch": "config.websearch",
    "config.worktree": "config.worktree",
    "tool.websearch": "websearch",
    "tools.mcp-resources": "tool.mcp-resources",
    "vcs.*": "git",
    "vcs.git": "git",
    "websearch.*": "searxng",
}
_SCRIPTS = (".ts", ".tsx", ".mts", ".js", ".jsx", ".mjs", ".cjs")
_SCRIPT_FOLDER = ("package.json", "index.ts", "index.js")
_NOT_PYTHON = "JavaScript and TypeScript plugins cannot run here"
WORDING = Wording(
    untrusted="this project is not trusted; run `plugscope trust`, or pass --trust",
    no_plugin='Setup calls `await ctx.tool.hook("execute.before", fn)` and the like; it does not return a table of '
    "hooks, as an OpenCode V1 plugin does.",
)


def folder_of(path: Path, trusted: bool, policies: Sequence[Policy], seen: Seen) -> PluginFolder:
    """A folder of plugins, with those in it that cannot or may not run. Blocks."""
    entries = (entry for entry in seen.entries(path) if not entry.name.startswith("_"))
    reasons = {
        entry: _NOT_PYTHON if _is_script(entry) else denial(policies, "plugin.use", str(entry)) for entry in entries
    }
    return PluginFolder(path, trusted, {entry: why for entry, why in reasons.items() if why}, WORDING)


def entries_of(document: Document, policies: Sequence[Policy], files: Files) -> Iterator[PluginEntry]:
    """A document's `plugins`, less those that a policy denies. Blocks."""
    for index, item in enumerate(plain(document.data.get("plugins", []))):
        spec, error = _in_our_terms(item["package"]), document.unusable_plugins.get(index)
        options, required = item.get("options"), item.get("required", False)
        entry = PluginEntry(spec, document.base, document.file, document.trusted, options, required, error)
        only_selects = spec.startswith(("-", "plugscope.")) or "*" in spec
        if not only_selects and (why := denial(policies, "plugin.use", spec, str(entry.path or spec))):
            files.report(f"the plugin {spec} is left out: {why}", document.file)
            continue
        foreign = _is_npm(entry) if entry.path is None else _is_script(entry.path)
        yield evolve(entry, unsupported=_NOT_PYTHON if foreign else None, wording=WORDING)


def _in_our_terms(spec: str) -> str:
    """A selector of OpenCode's internal plugins, as one of ours. One that has no counterpart stays as it is."""
    if (selector := _INTERNAL.fullmatch(spec)) is None:
        return spec
    sign, name = selector.groups()
    if name in _RENAMED or name.startswith(("tool.", "provider.")) or name in ("*", "config.*", "plan"):
        return f"{sign}plugscope.{_RENAMED.get(name, name)}"
    return spec


def shared_modules(entries: Sequence[PluginEntry], folders: Sequence[PluginFolder], seen: Seen) -> Iterator[Path]:
    """Blocks. The `_` modules of the plugins that are outside the plugin folders: they run as code too."""
    named = (entry.path for entry in entries if entry.trusted and not entry.unsupported)
    linked = (path for folder in folders if folder.trusted for path in seen.entries(folder.path) if path.is_symlink())
    snapshots = Snapshots(seen)
    for path in filter(None, (*named, *linked)):
        yield from (shared.path for shared in snapshots.take(path).shared.values())


def _is_script(path: Path) -> bool:
    if path.suffix in (*_SCRIPTS, ".py"):
        return path.suffix != ".py"
    return not os.path.exists(path / "__init__.py") and any(os.path.exists(path / name) for name in _SCRIPT_FOLDER)


def _is_npm(entry: PluginEntry) -> bool:
    in_opencode = Path(entry.file).stem == "opencode" and not entry.spec.startswith("-") and "*" not in entry.spec
    return in_opencode or "@" in entry.spec or entry.spec.startswith("opencode-")
