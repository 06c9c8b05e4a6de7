"""Copying a history into a new session."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from plugscope.store import Database, Statement
from plugscope_api import Message, UnknownSession

from .history import calls_of, read_messages
from .records import Summary, dump, dump_message, load

_INSERT = "INSERT INTO plugscope_messages (session_id, number, role, record)"
_COPY = (
    f"{_INSERT} SELECT fork.id, number, role, record FROM plugscope_sessions AS fork, plugscope_messages "
    "WHERE fork.id = ? AND session_id = ? AND number < ?"
)
_ADD = f"{_INSERT} SELECT id, ?, 'user', ? FROM plugscope_sessions WHERE id = ?"


async def copying(database: Database, source: str, fork: str, at: str | None) -> list[Statement]:
    """The statements that give the session `fork` the history of `source`, through the message with the id `at`."""
    summaries = await database.read("SELECT summary FROM plugscope_sessions WHERE id = ?", source)
    messages, notes = await read_messages(database, source)
    ids = [message.id for message in (*messages, *notes.values())]
    if at is not None and at not in ids:
        raise UnknownSession(f"The session {source} has no message {at!r}.")
    wanted = len(ids) if at is None else ids.index(at) + 1
    end = _whole_steps(messages, wanted)
    statements: list[Statement] = [(_COPY, (fork, source, end))]
    waiting = [*notes.values()][: max(0, wanted - len(messages))]
    statements += ((_ADD, (number, dump_message(note), fork)) for number, note in enumerate(waiting, end))
    for (stored,) in summaries:
        if stored and (summary := load(stored, Summary)).kept <= end:  # otherwise it tells of what came later
            summary = evolve(summary, made=min(summary.made, end))
            statements.append(("UPDATE plugscope_sessions SET summary = ? WHERE id = ?", (dump(summary), fork)))
    return statements


def _whole_steps(messages: Sequence[Message], wanted: int) -> int:
    """How many messages to take for the first `wanted`: no model accepts a call without its result."""
    for index in reversed(range(min(wanted, len(messages)))):
        if messages[index].role != "tool":
            end = index + 1 + len(calls_of(messages[index]))
            return end if end <= len(messages) else index
    return 0
