"""A session's messages and turns, a page at a time. A page is found by its key, so a late one costs no more."""

from __future__ import annotations

from itertools import count
from typing import get_args

from attrs import evolve

from plugscope.store import Database
from plugscope_api import Message, SessionError, Turn, TurnStatus, UnknownSession

from .records import load, load_message

_ALL = 2**31 - 1
_UNENDED = ("queued", "running", "suspended")
_SCANNED = 200
_MESSAGES = "FROM plugscope_messages WHERE session_id = ?"
# One statement, since a note may be on its way into the history.
_TAIL = f"""
    SELECT 'step', number, '' {_MESSAGES}
        AND number >= (SELECT number {_MESSAGES} AND role <> 'tool' ORDER BY number DESC LIMIT 1)
    UNION ALL SELECT 'note', number, record FROM plugscope_notes WHERE session_id = ?
    UNION ALL SELECT 'turn', 0, '' WHERE EXISTS (SELECT 1 FROM plugscope_claims WHERE session_id = ?)
    ORDER BY 2"""


def checked_limit(limit: int | None) -> int:
    """A number for LIMIT. Raises SessionError."""
    if limit is not None and limit < 1:
        raise SessionError("`limit` is at least 1. Leave it out for no limit.")
    return min(limit or _ALL, _ALL)


async def messages_of(
    database: Database, id: str, role: str | None, *, newest_first: bool, limit: int | None, after: int | None
) -> list[Message]:
    """As `session.messages`."""
    if role not in (None, "user", "assistant", "tool"):
        raise SessionError(f"A message's role is user, assistant or tool, not {role!r}.")
    if not isinstance(after, int | None):
        raise TypeError("`after` is the `number` of a message")
    most, paged = checked_limit(limit), limit is not None or after is not None
    end, notes = await _tail(database, id, paged=paged)
    low, high = (-1, _ALL)
    if after is not None:
        low, high = (low, min(max(after, 0), high)) if newest_first else (min(max(after, low), high), high)
    select = (
        f"SELECT number, record {_MESSAGES} AND number > ? AND number < ? {'AND role = ?' if role else ''} "
        f"ORDER BY number {'DESC' if newest_first else ''} LIMIT ?"
    )
    rows = await database.read(select, id, low, min(high, end), *filter(None, [role]), most)
    stored = [evolve(load_message(record), number=number) for number, record in rows]
    notes = [note for note in notes if role in (None, "user") and low < (note.number or 0) < high]
    return ([*reversed(notes), *stored] if newest_first else [*stored, *notes])[:most]


async def _tail(database: Database, id: str, *, paged: bool) -> tuple[int, list[Message]]:
    """The number at which the stored messages end, and the notes that wait to follow them.

    Pages hold only what has its final place: no result beyond one that is missing, and no note while a turn may go on.
    """
    rows = await database.read(_TAIL, id, id, id, id)
    step = [number for kind, number, _ in rows if kind == "step"]
    notes = [load_message(record) for kind, _, record in rows if kind == "note"]
    end = step[-1] + 1 if step else 0
    if not any(kind == "turn" for kind, *_ in rows):
        return end, [evolve(note, number=number) for number, note in enumerate(notes, end)]
    if not paged:
        return end, notes
    return next((due for due, number in zip(count(min(step, default=0)), step) if due != number), end), []


async def turns_of(
    database: Database, id: str, status: TurnStatus | None, *, newest_first: bool, limit: int | None, after: str | None
) -> list[Turn]:
    """As `session.turns`."""
    if status not in (None, *get_args(TurnStatus)):
        raise SessionError(f"A turn's status is one of {', '.join(get_args(TurnStatus))}, not {status!r}.")
    most, position = checked_limit(limit), _ALL if newest_first else -1
    if after is not None:
        rows = await database.read("SELECT number FROM plugscope_turns WHERE session_id = ? AND id = ?", id, after)
        if not rows:
            raise UnknownSession(f"The session {id} has no turn {after!r}.")
        [(position,)] = rows
    source = "plugscope_turns AS listed"
    if status in _UNENDED:  # these have claims, which are few
        source = "plugscope_claims AS listed JOIN plugscope_turns ON id = turn_id"
    select = (
        f"SELECT listed.number, record FROM {source} WHERE listed.session_id = ? AND listed.number "
        f"{'< ? ORDER BY listed.number DESC' if newest_first else '> ? ORDER BY listed.number'} LIMIT ?"
    )
    turns: list[Turn] = []
    size = most if status is None else _SCANNED
    while True:
        rows = await database.read(select, id, position, size)
        turns += (turn for _, record in rows if status in (None, (turn := load(record, Turn)).status))
        if len(rows) < size or len(turns) >= most:
            return turns[:most]
        position = rows[-1][0]
