"""Paths: as they are written, where they lead, and folders named after a key."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from plugscope_api import LocationRef
from plugscope_api.location import Project


def absolute(base: Path, written: str) -> Path:
    """With `~` expanded and `..` folded away, and its links left in."""
    return Path(os.path.normpath(base / os.path.expanduser(written)))


def real(path: Path) -> Path:
    """With its links followed. Unlike `Path.resolve`, it does not raise on a loop."""
    return Path(os.path.realpath(path))


def is_working_copy(folder: Path) -> bool:
    """Whether a folder is the root of a Git working copy."""
    return os.path.exists(folder / ".git")


def folder_name(*key: str | None) -> str:
    """A name that is the same for equal keys, and gives none of them away."""
    return hashlib.sha256(repr(key).encode()).hexdigest()[:24]


def own_folder(data: Path, location: LocationRef) -> Path:
    """The folder in `data` for what is kept for one Location and can be had again. Purging or moving it erases this."""
    return data / "locations" / folder_name(location.place, location.workspace)


def find_location(
    directory: str | os.PathLike[str] | None, workspace: str | None, name: str | None = None
) -> LocationRef:
    """The Location of an existing directory, or of none. Its project is the Git root above it, or else itself."""
    if not isinstance(name, str | None):
        raise TypeError(f"a Location's `name` is text, not {name!r}")
    if directory is None:
        return LocationRef(workspace=workspace, name=name)
    path = Path(directory).expanduser().resolve()
    if not path.is_dir():
        raise NotADirectoryError(f"a Location is an existing directory, and {path} is not")
    root = next(filter(is_working_copy, (path, *path.parents)), path)
    project = Project(root)
    project.main = _main_working_copy(root)
    return LocationRef(path, workspace, project=project, name=name)


def completed(location: LocationRef) -> LocationRef:
    """A ref that somebody wrote, as `find_location` would give it, even if its directory has gone."""
    if not location.has_directory:
        return location
    try:
        return find_location(location.directory, location.workspace, location.name)
    except NotADirectoryError:
        paths = (real(path.expanduser()) for path in (location.directory, location.project))
        return LocationRef(next(paths), location.workspace, project=next(paths), name=location.name)


def location_from_key(key: str) -> LocationRef:
    """The Location that `plugscope.store.location_key` gave this text for. The store knows no named one's directory."""
    place, workspace = json.loads(key)
    if os.path.isabs(place):
        return completed(LocationRef(Path(place), workspace))
    return LocationRef(workspace=workspace, name=place.removeprefix("name:") if place else None)


def _main_working_copy(root: Path) -> Path | None:
    """That of a linked worktree. The repository has to link back, or any folder could claim to be part of it."""
    with suppress(OSError, ValueError):
        record = _linked(root / ".git")
        if record.parts[-3:-1] == (".git", "worktrees") and _linked(record / "gitdir") == root / ".git":
            return record.parents[2]
    return None


def _linked(file: Path) -> Path:
    if not file.is_file():  # a pipe would never open
        raise FileNotFoundError(file)
    with file.open("rb") as opened:
        return real(file.parent / os.fsdecode(opened.read(4096)).removeprefix("gitdir: ").rstrip("\n"))
