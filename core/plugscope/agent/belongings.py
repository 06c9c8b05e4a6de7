"""What the agent keeps of one Location, for `Host.purge` and `Host.move`."""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import anyio

from plugscope.kernel import Belongings, Settings, folder_name
from plugscope.store import Database, Statement, location_key
from plugscope_api import LocationRef

from .config.trust import record_of
from .holders import NOBODY, has_exited
from .settings import HostSettings

_BY_LOCATION = ("plugscope_sessions", "plugscope_questions", "plugscope_labels")
_BY_SESSION = ("plugscope_messages", "plugscope_notes", "plugscope_turns", "plugscope_claims", "plugscope_calls")
_ITS_SESSIONS = "session_id IN (SELECT id FROM plugscope_sessions WHERE location = ?)"


def belongings(location: LocationRef, settings: Settings, references: Iterable[Path]) -> Belongings:
    """Its sessions with all that is in them, its questions, and its files in the data folder."""
    assert isinstance(settings, HostSettings)
    paths = [settings.tool_output(location), *references]
    if location.has_directory and location.directory == location.project:
        paths.append(
            settings.data / "worktrees" / folder_name(str(location.project), *filter(None, [location.workspace]))
        )
        if location.workspace is None:  # all workspaces share it
            paths.append(record_of(location.project, settings))
    key = location_key(location)
    erasing: list[Statement] = [(f"DELETE FROM {table} WHERE {_ITS_SESSIONS}", [key]) for table in _BY_SESSION]
    if location.workspace is not None:
        erasing += [_keys_of(location.workspace, kind) for kind in ("credential", "pending")]
    halt = partial(_interrupt_turns, key, settings.timeouts.claim)
    return Belongings(tables=_BY_LOCATION, erasing=erasing, paths=paths, halt=halt)


def _keys_of(workspace: str, kind: str) -> Statement:
    """Erases a workspace's credentials of one kind, whose keys are JSON lists."""
    start = json.dumps([kind, workspace, ""]).removesuffix('"]')
    delete = "DELETE FROM plugscope_values WHERE plugin = ? AND view = '' AND substr(key, 1, CAST(? AS INTEGER)) = ?"
    return delete, ("plugscope credentials", len(start), start)


async def _interrupt_turns(key: str, seconds: float, database: Database) -> None:
    """Wait for every worker to record that, or it would do so after the purge. The Location is not started for it."""
    flag = f"UPDATE plugscope_claims SET interrupted = 1 WHERE {_ITS_SESSIONS} RETURNING turn_id, holder"
    held = "SELECT 1 FROM plugscope_claims WHERE turn_id = ? AND holder = ?"
    [flagged] = await database.write((flag, [key]))
    running = [(id, holder) for id, holder in flagged if holder != NOBODY and not has_exited(holder)]
    for id, _ in running:
        database.notifier.notify(id)
    with anyio.move_on_after(seconds):  # a worker that is dead or frozen never answers, and is fenced off
        for id, holder in running:
            with database.notifier.listening(id) as listener:
                while await database.read(held, id, holder):
                    await listener.wait()
