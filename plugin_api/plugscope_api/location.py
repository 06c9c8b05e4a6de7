"""Where plugins run."""

from __future__ import annotations

import os
from pathlib import Path

from attrs import field, frozen

__all__ = ["LocationRef"]

_NOWHERE = Path(os.devnull)


@frozen(cache_hash=True)
class LocationRef:
    """Which Location something is in: a directory, a workspace and a name, each of which is optional."""

    directory: Path = _NOWHERE
    """Where its files are. If it has none, this is `os.devnull`, under which nothing can be read or made."""
    workspace: str | None = None
    """Whose it is. Locations in different workspaces share nothing that is stored."""
    project: Path = field(default=_NOWHERE, eq=False, kw_only=True)
    """The Git root above the directory, or else the directory."""
    name: str | None = field(default=None, kw_only=True)
    """What the store knows it by in place of its directory, which may then move, or differ between machines."""

    @property
    def has_directory(self) -> bool:
        """Whether it was given a directory."""
        return self.directory != _NOWHERE

    @property
    def place(self) -> str:
        """What tells it from the rest of its workspace, in the store: its name, or else its directory's path."""
        if self.name is not None:
            return f"name:{self.name}"
        return os.fspath(self.directory) if self.has_directory else ""

    def __str__(self) -> str:
        place = self.place if self.name is None else self.name
        if not place:
            return "default" if self.workspace is None else self.workspace
        return place if self.workspace is None else f"{place} ({self.workspace})"
