"""Paths: as they are written, where they lead, and folders named after a key."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path


def absolute(base: Path, written: str) -> Path:
    """With `~` expanded and `..` folded away, and its links left in."""
    return Path(os.path.normpath(base / os.path.expanduser(written)))


def real(path: Path) -> Path:
    """With its links followed. Unlike `Path.resolve`, it does not raise on a loop."""
    return Path(os.path.realpath(path))


def is_working_copy(folder: Path) -> bool:
    return os.path.exists(folder / ".git")


def folder_name(*key: str | None) -> str:
    """A name that is the same for equal keys, and gives none of them away."""
    return hashlib.sha256(repr(key).encode()).hexdigest()[:24]
