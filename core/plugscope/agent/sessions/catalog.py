"""The sessions of one Location. Every operation finds its session here first, so no other Location can reach it."""

from __future__ import annotations

import builtins
import time
from datetime import UTC, datetime
from typing import Any

from plugscope.kernel import EventBus
from plugscope.store import Database, Rows, location_key
from plugscope_api import Origin, Rule, Session, SessionCreated, SessionRemoved, SessionUpdated, UnknownSession

from ..text import one_line
from .records import Lineage, dump, load, new_id

MAX_TITLE = 200
_COLUMNS = "id, agent, model, title, created, updated, parent_id, lineage"


class Catalog:
    def __init__(self, database: Database, events: EventBus) -> None:
        self._database = database
        self._events = events
        self._location = location_key(events.location)

    async def add(
        self, agent: str | None, model: str | None, title: str | None, parent: Session | None, lineage: Lineage
    ) -> Session:
        now = time.time()
        row = (new_id("ses"), agent, model, _tidy(title), now, now, parent.id if parent else "", dump(lineage))
        insert = f"INSERT INTO plugscope_sessions (location, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        await self._database.write((insert, (self._location, *row)))
        session = _session(row, parent.rules if parent else ())
        self._events.emit(SessionCreated(self._events.location, session.id, session))
        return session

    async def get(self, id: str) -> Session | None:
        if isinstance(id, Session):
            raise TypeError("pass the session's `id`, not the Session")
        return next(iter(await self._select("id = ?", id)), None)

    async def require(self, id: str) -> Session:
        if (session := await self.get(id)) is None:
            raise self.unknown(id)
        return session

    async def list(self, parent_id: str | None) -> builtins.list[Session]:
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
        update = (
            "UPDATE plugscope_sessions SET agent = COALESCE(?, agent), model = COALESCE(?, model), "
            f"title = COALESCE(?, title), revision = revision + ? WHERE location = ? AND id = ? RETURNING {_COLUMNS}"
        )
        switched = int(agent is not None or model is not None)
        [rows] = await self._database.write((update, (agent, model, _tidy(title), switched, self._location, id)))
        return await self._updated(id, rows)

    async def set_rules(self, session: Session, rules: tuple[Rule, ...]) -> Session:
        update = f"UPDATE plugscope_sessions SET lineage = ? WHERE id = ? RETURNING {_COLUMNS}"
        tell_family = (
            "WITH RECURSIVE family (member) AS (SELECT id FROM plugscope_sessions WHERE id = ? UNION ALL "
            "SELECT id FROM family JOIN plugscope_sessions ON location = ? AND parent_id = member) "
            "UPDATE plugscope_sessions SET revision = revision + 1 WHERE id IN (SELECT member FROM family)"
        )
        rows, _ = await self._database.write(
            (update, (dump(Lineage(session.depth, rules, session.ancestors)), session.id)),
            (tell_family, (session.id, self._location)),
        )
        return await self._updated(session.id, rows)

    async def remove(self, session: Session) -> None:
        await self._database.write(
            ("DELETE FROM plugscope_sessions WHERE id = ?", [session.id]),
            *(
                (f"DELETE FROM plugscope_{table} WHERE session_id = ?", [session.id])
                for table in ("claims", "turns", "messages", "notes")
            ),
        )
        self._events.emit(SessionRemoved(self._events.location, session.id))

    def unknown(self, id: str) -> UnknownSession:
        return UnknownSession(f"There is no session {id!r} here. `plugscope list sessions` shows those there are.")

    async def _select(self, condition: str, value: str) -> builtins.list[Session]:
        select = f"SELECT {_COLUMNS} FROM plugscope_sessions WHERE location = ? AND {condition}"
        return await self._siblings(await self._database.read(select, self._location, value))

    async def _updated(self, id: str, rows: Rows) -> Session:
        for session in await self._siblings(rows):
            self._events.emit(SessionUpdated(self._events.location, id, session))
            return session
        raise self.unknown(id)

    async def _siblings(self, rows: Rows) -> builtins.list[Session]:
        """Sessions with one parent, bound by the rules that it has now. If it has gone, so have they."""
        if not rows or not (parent_id := rows[0][-2]):
            return [_session(row, ()) for row in rows]
        parent = await self.get(parent_id)
        return [_session(row, parent.rules) for row in rows] if parent else []


def origin_in(session: Session, agent: str | None, caller: Any) -> Origin:
    """For work in a session that is no step of a turn. The session's rules and ancestors bind it all the same."""
    return Origin(session.id, None, agent, caller, session.rules, session.ancestors)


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
