"""Where plugins run."""

from __future__ import annotations

from pathlib import Path

from attrs import field, frozen

__all__ = ["LocationRef"]


@frozen(cache_hash=True)
class LocationRef:
    """A directory and an optional workspace. `project` is the Git root above the directory, else the directory."""

    directory: Path
    workspace: str | None = None
    project: Path = field(eq=False, kw_only=True)

    def __str__(self) -> str:
        return f"{self.directory}" if self.workspace is None else f"{self.directory} ({self.workspace})"
