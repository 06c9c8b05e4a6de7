"""Seen: the paths that a look at the files depended on, so that a watcher can tell when to look again."""

from __future__ import annotations

import os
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
        self._listed: set[str] = set()

    def note(self, path: Path) -> Path:
        """Call before reading a path or testing that it exists."""
        name = os.fspath(path)
        if name not in self.stamps:
            self.stamps[name] = self._stamp(name)
            if os.path.islink(name):
                self.note(real(path))
        return path

    def entries(self, folder: Path) -> list[Path]:
        """A folder's entries in order, less the noise; none if it is not a folder."""
        name = os.fspath(folder)
        self._listed.add(name)
        names = self.stamps[name] = self._stamp(name)
        return [folder / entry for entry in sorted(names)] if isinstance(names, frozenset) else []

    def is_file(self, name: str) -> bool:
        """Whether this was one of the paths, and a file."""
        stamp = self.stamps.get(name)
        return isinstance(stamp, tuple) and len(stamp) > 1

    def changed(self) -> bool:
        """Whether any of the paths differs from its stamp."""
        return any(self._stamp(name) != stamp for name, stamp in self.stamps.items())

    def folders(self) -> set[str]:
        """The existing folders in which a change to any of the paths would show."""
        folders = set()
        for name in self._listed | {os.path.dirname(name) for name in self.stamps}:
            while not os.path.isdir(name):
                name = os.path.dirname(name)
            folders.add(os.path.realpath(name))
        return folders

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
