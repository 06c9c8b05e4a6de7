"""The config in the folders above a project. Trusting the project says nothing of it, but its restrictions bind."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from .places import FILE_NAMES, FOLDER_NAMES

_RESTRICTIONS = ("permissions", "policies", "enabled_providers", "disabled_providers", "subagent_depth")


def config_paths(folder: Path) -> list[Path]:
    """The config files and folders that are in it. They are not noted, since `/tmp` is too busy to watch."""
    return [path for name in (*FILE_NAMES, *FOLDER_NAMES) if os.path.exists(path := folder / name)]


def is_a_strangers(path: Path, project: Path) -> bool:
    """Whether it belongs to another user, who could otherwise stop every project in a shared folder."""
    try:
        return path.lstat().st_uid not in (0, os.getuid(), project.stat().st_uid)
    except OSError:
        return False


def restrictions_in(data: dict[str, Any], agents: Collection[str]) -> dict[str, Any]:
    """The part of a document that restricts. Of its agents, only these exist."""
    kept = {key: data[key] for key in _RESTRICTIONS if key in data}
    if data.get("websearch", {}).get("disabled"):
        kept["websearch"] = {"disabled": True}
    if servers := [name for name, server in data.get("mcp", {}).get("servers", {}).items() if server.get("disabled")]:
        kept["mcp"] = {"servers": {name: {"disabled": True} for name in servers}}
    for id, agent in data.get("agents", {}).items():
        if id in agents and (limits := {key: agent[key] for key in ("permissions", "disabled") if agent.get(key)}):
            kept.setdefault("agents", {})[id] = limits
    return kept
