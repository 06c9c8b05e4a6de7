"""Paths: as they are written, where they lead, and folders named after a key."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from plugscope_api import LocationRef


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


def find_location(directory: str | os.PathLike[str], workspace: str | None) -> LocationRef:
    """The Location of an existing directory. Its project is the Git root above it, or else itself."""
    path = Path(directory).expanduser().resolve()
    if not path.is_dir():
        raise NotADirectoryError(f"a Location is an existing directory, and {path} is not")
    project = next(filter(is_working_copy, (path, *path.parents)), path)
    return LocationRef(path, workspace, project=project)
