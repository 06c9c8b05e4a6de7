"""The cache of references' repositories, which Locations and processes share, and who uses what in it.

references/NAME/files        the tree
references/NAME/users/KEY    a mark for each Location that uses it, as old as that use
"""

from __future__ import annotations

import shutil
import time
from contextlib import suppress
from pathlib import Path

from plugscope.kernel import own_folder
from plugscope_api import LocationRef

from .git.fetching import fetched_at

_DAY = 24 * 3600
KEPT_DAYS = 30


def cache_in(data: Path) -> Path:
    """The cache's folder."""
    return (data / "references").resolve()


def mark_used(files: Path, data: Path, location: LocationRef) -> None:
    """Note that a Location uses a tree now."""
    mark = files.with_name("users") / own_folder(data, location).name
    with suppress(OSError):  # a fetch says so, if the cache cannot be written
        if fetched_at(mark) < time.time() - _DAY:
            files.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            mark.parent.mkdir(exist_ok=True)
            mark.touch()


def held_by(data: Path, location: LocationRef) -> list[Path]:
    """What goes when a Location is purged: its marks, and the trees that no other uses. Blocks."""
    marks = cache_in(data).glob(f"*/users/{own_folder(data, location).name}")
    return [mark if len([*mark.parent.iterdir()]) > 1 else mark.parent.parent for mark in marks]


def is_due(data: Path) -> bool:
    """Whether there is a cache, which has not been pruned today."""
    return (data / "references").is_dir() and fetched_at(data / "references" / "pruned") < time.time() - _DAY


def prune(data: Path) -> None:
    """Delete each tree that nobody has used or fetched for `KEPT_DAYS`. Blocks."""
    cache, oldest = cache_in(data), time.time() - KEPT_DAYS * _DAY
    with suppress(OSError):
        (cache / "pruned").touch()
        for folder in filter(Path.is_dir, cache.iterdir()):
            if max(map(fetched_at, (folder, folder / "files", *folder.glob("users/*")))) < oldest:
                shutil.rmtree(folder, ignore_errors=True)
