"""All that the store and the data folder hold of one Location: erasing it, and giving it to another."""

from __future__ import annotations

import shutil
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import anyio
from attrs import frozen

from plugscope.store import Database, Statement, location_key
from plugscope_api import LocationRef
from plugscope_api.port import View

from .journal import journal_key
from .storage import view_key


@frozen(kw_only=True)
class Belongings:
    """What an extension keeps of one Location, for `Kernel.purge` and `Kernel.move`.

    Extension(belongings=lambda location, settings: Belongings(tables=["mail_outbox"]))
    """

    tables: Sequence[str] = ()
    """Its tables that have a `location` column, which holds `plugscope.store.location_key(location)`."""
    erasing: Sequence[Statement] = ()
    """Statements that erase its other rows. They run before those of `tables` go, in the same transaction."""
    paths: Sequence[Path] = ()
    """Files and folders to erase, besides `own_folder`. They need not exist."""
    halt: Callable[[Database], Awaitable[None]] | None = None
    """Is awaited before a purge, to end what other workers are doing in the Location."""


async def erase(database: Database, location: LocationRef, own: Belongings) -> None:
    """Erase a Location that is not running."""
    await database.write(
        *_forgetting_events(location),
        *own.erasing,
        *((f"DELETE FROM {table} WHERE location = ?", [location_key(location)]) for table in own.tables),
        *(("DELETE FROM plugscope_values WHERE view = ?", [view_key(location, view)]) for view in _views(location)),
    )
    await remove(own.paths)


async def hand_over(database: Database, source: LocationRef, target: LocationRef, own: Belongings) -> None:
    """Give one Location's rows to another. Where both have a value under one key, that of `source` stays."""
    keys = location_key(target), location_key(source)
    statements: list[Statement] = [
        (f"UPDATE {table} SET location = ? WHERE location = ?", keys) for table in own.tables
    ]
    for view in ("location", "project"):
        if (old := view_key(source, view)) != (new := view_key(target, view)):
            statements.append((_COPY_VALUES, (new, old)))
            if view == "location" or is_whole_project(source):
                statements.append(("DELETE FROM plugscope_values WHERE view = ?", [old]))
    await database.write(*statements, *_forgetting_events(source))


def is_whole_project(location: LocationRef) -> bool:
    """Whether it is its project's root. What belongs to the project then belongs to it."""
    return location.name is not None or location.directory == location.project


async def remove(paths: Iterable[Path]) -> None:
    """Delete files and folders, if they exist."""

    def delete(path: Path) -> None:
        with suppress(FileNotFoundError):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()

    for path in paths:
        await anyio.to_thread.run_sync(delete, path)


_COPY_VALUES = (
    "INSERT INTO plugscope_values (plugin, view, key, value) SELECT plugin, ?, key, value FROM plugscope_values "
    "WHERE view = ? ON CONFLICT (plugin, view, key) DO UPDATE SET value = excluded.value"
)


def _views(location: LocationRef) -> list[View]:
    # A workspace's values for a project are a tenant's, wherever in the project its directory is.
    return ["location", "project"] if is_whole_project(location) or location.workspace is not None else ["location"]


def _forgetting_events(location: LocationRef) -> list[Statement]:
    tables = ("plugscope_journals", "plugscope_events")  # the first is the lock
    return [(f"DELETE FROM {table} WHERE location = ?", [journal_key(location)]) for table in tables]
