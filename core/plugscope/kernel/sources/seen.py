"""Seen: the paths that a look at the files depended on, so that a watcher can tell when to look again."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from stat import S_ISDIR

from ..paths import real

Stamp = tuple[int, ...] | frozenset[str] | None
_NOISE = ("__pycache__", "node_modules")


def is_noise(name: str) -> bool:
    """Whether a folder's entry is one that tools leave behind."""
    return name.startswith(".") or name.endswith("~") or name in _NOISE


class Seen:
    """The paths that one look read, listed or missed, each with a stamp of how it was."""

    def __init__(self) -> None:
        self.stamps: dict[str, Stamp] = {}
        self.reported = False
        """Whether the watcher has told of a change."""
        self._listed: dict[str, list[Path]] = {}
        self._real_folders: dict[str, str] = {}

    def note(self, path: Path) -> Path:
        """Call before reading a path or testing that it exists."""
        name = os.fspath(path)
        if name not in self.stamps:
            self.stamps[name] = self._stamp(name)
            if os.path.islink(name):
                self.note(real(path))
        return path

    def entries(self, folder: Path) -> list[Path]:
        """A folder's entries in order, less the noise; none if it is not a folder. One look lists it once."""
        name = os.fspath(folder)
        if name not in self._listed:
            entries = self._listed[name] = []
            names = self.stamps[name] = self._stamp(name)
            entries += (folder / entry for entry in (sorted(names) if isinstance(names, frozenset) else ()))
        return [*self._listed[name]]

    def real(self, path: Path) -> Path:
        """With its links followed, as `paths.real` gives it. One look follows those of a folder once."""
        folder, name = os.path.split(path)
        if name == ".." or os.path.islink(path):
            return real(path)
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return path if self._real_folders[folder] == folder else Path(self._real_folders[folder], name)

    def is_file(self, name: str) -> bool:
        """Whether this was one of the paths, and a file."""
        stamp = self.stamps.get(name)
        return isinstance(stamp, tuple) and len(stamp) > 1

    def changed(self, names: Iterable[str] | None = None) -> bool:
        """Whether any of these paths, or of all, differs from its stamp."""
        return any(self._stamp(name) != self.stamps[name] for name in (self.stamps if names is None else names))

    def folders(self, names: Iterable[str] | None = None) -> dict[str, list[str]]:
        """The existing folders in which a change to these paths, or to any, would show, each with those paths."""
        by_folder: dict[str, list[str]] = {}
        for name in self.stamps if names is None else names:
            for folder in (os.path.dirname(name), name) if name in self._listed else [os.path.dirname(name)]:
                by_folder.setdefault(folder, []).append(name)
        existing: dict[str, list[str]] = {}
        for folder, inside in by_folder.items():
            while not os.path.isdir(folder):
                folder = os.path.dirname(folder)
            existing.setdefault(os.path.realpath(folder), []).extend(inside)
        return existing

    def _stamp(self, name: str) -> Stamp:
        try:
            if name in self._listed:
                return frozenset(entry for entry in os.listdir(name) if not is_noise(entry))
            status = os.stat(name)
        except OSError:
            return None
        if S_ISDIR(status.st_mode):
            return (status.st_ino,)
        return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
