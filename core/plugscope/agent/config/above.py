"""The config in the folders above a project. Trusting the project says nothing of it, but its restrictions bind."""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from attrs import evolve

from plugscope_api import LocationRef

from .documents import RESTRICTIONS, Reader
from .files import Files
from .places import FILE_NAMES, FOLDER_NAMES
from .records import Document
from .trust import Restriction


def config_paths(folder: Path) -> list[Path]:
    """The config files and folders that are in it. They are not noted, since `/tmp` is too busy to watch."""
    return [path for name in (*FILE_NAMES, *FOLDER_NAMES) if os.path.exists(path := folder / name)]


def read_above(
    folder: Path, location: LocationRef, files: Files, users: dict[str, Any], agents: Collection[str]
) -> Iterator[Document]:
    """The restrictions of a folder that is not trusted. `users` is the trusted config, and only the `agents` exist."""
    own = Files(files.seen, Path(folder.anchor))  # nothing of its text is kept, so its links may lead anywhere
    reader = Reader(own, location)
    advice = f"For the rest, run `plugscope trust -C {shlex.quote(str(folder))}`."
    for path in config_paths(folder):
        if _is_a_strangers(path, location.project):
            files.report("not read, since it is above the project and belongs to another user", path)
            continue
        for whole in reader.folders([(path, False)]) if path.is_dir() else reader.json(path, False):
            unusable = [id for id in whole.unusable_agents if id in agents]
            kept = Document(whole.file, whole.base, False, _restrictions_in(whole.data, agents), unusable)
            if kept.data != whole.data:
                files.report(f"it is above the project, so only its restrictions apply. {advice}", path)
            Restriction(kept, users, own, location.directory).apply()
            yield kept
    files.protected |= own.protected
    for each in own.problems:
        if each.error or each.held_back:
            message = each.message.replace("until the project", f"until {folder}", 1)
            files.problems[evolve(each, message=message, held_back=False)] = None


def _is_a_strangers(path: Path, project: Path) -> bool:
    """Whether it belongs to another user, who could otherwise stop every project in a shared folder."""
    try:
        return path.lstat().st_uid not in (0, os.getuid(), project.stat().st_uid)
    except OSError:
        return False


def _restrictions_in(data: dict[str, Any], agents: Collection[str]) -> dict[str, Any]:
    kept = {key: data[key] for key in RESTRICTIONS if key in data}
    if data.get("websearch", {}).get("disabled"):
        kept["websearch"] = {"disabled": True}
    if servers := [name for name, server in data.get("mcp", {}).get("servers", {}).items() if server.get("disabled")]:
        kept["mcp"] = {"servers": {name: {"disabled": True} for name in servers}}
    for id, agent in data.get("agents", {}).items():
        if id in agents and (limits := {key: agent[key] for key in ("permissions", "disabled") if agent.get(key)}):
            kept.setdefault("agents", {})[id] = limits
    return kept
