"""The sessions of one Location. Every operation finds its session here first, so no other Location can reach it."""

from __future__ import annotations

import builtins
import time
from datetime import UTC, datetime
from typing import Any

from plugscope.kernel import EventBus, forgetting, write_and_emit
from plugscope.store import Database, Rows, Statement, location_key
from plugscope_api import (
    Event,
    Message,
    Origin,
    Rule,
    Session,
    SessionCreated,
    SessionNoted,
    SessionRemoved,
    SessionUpdated,
    UnknownSession,
)

from ..text import one_line
from .records import Lineage, dump, dump_message, load, new_id

MAX_TITLE = 200
_REMEMBERED = 100
_COLUMNS = "id, agent, model, title, created, updated, parent_id, lineage"


class Catalog:
    """The session records of one Location, and the events that tell of their changes."""

    def __init__(self, database: Database, events: EventBus) -> None:
        self._database = database
        self._events = events
        self._location = location_key(events.location)
        self.latest_rules: dict[str, tuple[Rule, ...]] = {}
        """The rules that this worker has lately given to sessions, by session id, so that they can be checked."""

    async def add(
        self, agent: str | None, model: str | None, title: str | None, parent: Session | None, lineage: Lineage
    ) -> Session:
        """Store a new session."""
        now = time.time()
        row = (new_id("ses"), agent, model, _tidy(title), now, now, parent.id if parent else "", dump(lineage))
        insert = f"INSERT INTO plugscope_sessions (location, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        session = _session(row, parent.rules if parent else ())
        created = SessionCreated(self._events.location, session.id, session)
        await write_and_emit(self._database, self._events, [(insert, (self._location, *row))], lambda _: [created])
        self._remember(session.id, lineage.rules)
        return session

    async def get(self, id: str) -> Session | None:
        """The session with this id, if it is this Location's."""
        if isinstance(id, Session):
            raise TypeError("pass the session's `id`, not the Session")
        return next(iter(await self._select("id = ?", id)), None)

    async def require(self, id: str) -> Session:
        """The session with this id. Raises UnknownSession."""
        if (session := await self.get(id)) is None:
            raise self.unknown(id)
        return session

    async def list(self, parent_id: str | None) -> builtins.list[Session]:
        """A session's children, or with None the top sessions, the latest first."""
        return await self._select("parent_id = ? ORDER BY updated DESC", parent_id or "")

    async def claims(self) -> Rows:
        """The turn, holder and expiry of each claim on these sessions, in the order of their queues."""
        select = (
            "SELECT turn_id, holder, expires FROM plugscope_claims JOIN plugscope_sessions ON id = session_id "
            "WHERE location = ? ORDER BY number"
        )
        return await self._database.read(select, self._location)

    async def update(
        self, id: str, *, agent: str | None = None, model: str | None = None, title: str | None = None
    ) -> Session:
        """Change the fields that are given."""
        update = (
            "UPDATE plugscope_sessions SET agent = COALESCE(?, agent), model = COALESCE(?, model), "
            f"title = COALESCE(?, title), revision = revision + ? WHERE location = ? AND id = ? RETURNING {_COLUMNS}"
        )
        switched = int(agent is not None or model is not None)
        values = (agent, model, _tidy(title), switched, self._location, id)
        return await self._change(await self.require(id), (update, values))

    async def rules_of(self, id: str) -> tuple[Rule, ...] | None:
        """All that bind a session now, or None if it has gone."""
        return None if (session := await self.get(id)) is None else session.rules

    async def set_rules(self, session: Session, rules: tuple[Rule, ...]) -> Session:
        """Replace a session's own rules, which bind its descendants too."""
        update = f"UPDATE plugscope_sessions SET lineage = ? WHERE id = ? RETURNING {_COLUMNS}"
        tell_family = (
            "WITH RECURSIVE family (member) AS (SELECT id FROM plugscope_sessions WHERE id = ? UNION ALL "
            "SELECT id FROM family JOIN plugscope_sessions ON location = ? AND parent_id = member) "
            "UPDATE plugscope_sessions SET revision = revision + 1 WHERE id IN (SELECT member FROM family)"
        )
        self._remember(session.id, rules)
        return await self._change(
            session,
            (update, (dump(Lineage(session.depth, rules, session.ancestors)), session.id)),
            (tell_family, (session.id, self._location)),
        )

    async def note(self, id: str, message: Message) -> None:
        """Store a note, for a turn to take in between steps. Raises UnknownSession."""
        statements: builtins.list[Statement] = [
            ("UPDATE plugscope_sessions SET revision = revision + 1 WHERE id = ?", [id]),
            (
                "INSERT INTO plugscope_notes (session_id, number, record) "
                "SELECT id, revision, ? FROM plugscope_sessions WHERE id = ?",
                (dump_message(message), id),
            ),
        ]
        noted = SessionNoted(self._events.location, id, message)
        found, _ = await write_and_emit(self._database, self._events, statements, lambda rows: [noted] * len(rows[0]))
        if not found:
            raise self.unknown(id)

    async def remove(self, session: Session) -> None:
        """Delete a session, with its history and its stored events."""
        here = self._events.location
        statements = [
            ("DELETE FROM plugscope_sessions WHERE id = ?", [session.id]),
            *(
                (f"DELETE FROM plugscope_{table} WHERE session_id = ?", [session.id])
                for table in ("claims", "turns", "messages", "notes")
            ),
            forgetting(here, session.id),
        ]
        await write_and_emit(self._database, self._events, statements, lambda _: [SessionRemoved(here, session.id)])
        self._remember(session.id, ())

    def unknown(self, id: str) -> UnknownSession:
        """The error for a session that is not here."""
        return UnknownSession(f"There is no session {id!r} here. `plugscope list sessions` shows those there are.")

    def _remember(self, id: str, rules: tuple[Rule, ...]) -> None:
        self.latest_rules.pop(id, None)
        if rules:
            self.latest_rules[id] = rules
        if len(self.latest_rules) > _REMEMBERED:
            del self.latest_rules[next(iter(self.latest_rules))]

    async def _select(self, condition: str, value: str) -> builtins.list[Session]:
        select = f"SELECT {_COLUMNS} FROM plugscope_sessions WHERE location = ? AND {condition}"
        return await self._siblings(await self._database.read(select, self._location, value))

    async def _change(self, session: Session, *statements: Statement) -> Session:
        """Run the statements, of which the first gives the session's new row."""
        inherited = (await self.require(session.parent_id)).rules if session.parent_id else ()

        def updated(rows: builtins.list[Rows]) -> builtins.list[SessionUpdated]:
            return [SessionUpdated(self._events.location, session.id, _session(row, inherited)) for row in rows[0]]

        for event in updated(await write_and_emit(self._database, self._events, statements, updated)):
            return event.session
        raise self.unknown(session.id)

    async def _siblings(self, rows: Rows) -> builtins.list[Session]:
        """Sessions with one parent, bound by the rules that it has now. If it has gone, so have they."""
        if not rows or not (parent_id := rows[0][-2]):
            return [_session(row, ()) for row in rows]
        parent = await self.get(parent_id)
        return [_session(row, parent.rules) for row in rows] if parent else []


def origin_in(session: Session, agent: str | None, caller: Any) -> Origin:
    """The Origin of work in a session that is no step of a turn. The session's rules and ancestors still bind it."""
    return Origin(session.id, None, agent, caller, session.rules, session.ancestors)


def session_of(event: Event) -> str | None:
    """The id of the session that an event is about, if any: its subject in the journal."""
    return getattr(getattr(event, "question", event), "session_id", None)


def _session(row: tuple[Any, ...], inherited: tuple[Rule, ...]) -> Session:
    id, agent, model, title, created, updated, parent_id, stored = row
    lineage = load(stored, Lineage)
    rules = (*inherited, *lineage.rules)
    created, updated = datetime.fromtimestamp(created, UTC), datetime.fromtimestamp(updated, UTC)
    return Session(
        id, agent, model, title, created, updated, parent_id or None, lineage.depth, rules, lineage.ancestors
    )


def _tidy(title: str | None) -> str | None:
    return title and one_line(title[:MAX_TITLE])
