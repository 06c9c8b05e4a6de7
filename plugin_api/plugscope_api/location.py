"""Where plugins run."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path, PosixPath

from attrs import Factory, field, frozen

__all__ = ["LocationRef"]

_NOWHERE = Path(os.devnull)


class Project(PosixPath):
    """The root of a project: a Path that also has OpenCode's `id`, `directory` and `canonical`."""

    main: Path | None = None
    """The repository's main working copy, if this is a linked worktree."""

    @property
    def directory(self) -> Path:
        """The root, as a plain Path."""
        return Path(self)

    @property
    def canonical(self) -> Path:
        """The main working copy if this is a linked worktree, and otherwise the root."""
        return self.main or self.directory

    @property
    def id(self) -> str:
        """A name that is the same in all worktrees of one repository, and gives no path away."""
        return hashlib.sha256(os.fsencode(self.canonical)).hexdigest()[:24]


def _project(root: Path) -> Project:
    return root if isinstance(root, Project) else Project(root)


@frozen(cache_hash=True)
class LocationRef:
    """Which Location something is in: a directory, a workspace and a name, each of which is optional."""

    directory: Path = field(default=_NOWHERE, converter=Path)
    """Where its files are. If it has none, this is `os.devnull`, under which nothing can be read or made."""
    workspace: str | None = None
    """Whose it is. Locations in different workspaces share nothing that is stored."""
    project: Project = field(
        default=Factory(lambda self: _project(self.directory), takes_self=True),
        converter=_project,
        eq=False,
        kw_only=True,
    )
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
