"""The sessions of one Location. Every operation finds its session here first, so no other Location can reach it."""

from __future__ import annotations

import builtins
import re
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from attrs import evolve, field, frozen

from plugscope.kernel import EventBus, forgetting, write_and_emit
from plugscope.store import Database, Rows, Statement, location_key
from plugscope_api import (
    Event,
    Message,
    Origin,
    Rule,
    Session,
    SessionCreated,
    SessionError,
    SessionNoted,
    SessionRemoved,
    SessionUpdated,
    StoreError,
    UnknownSession,
    Usage,
)

from ..family import FAMILY
from ..holders import NEVER
from ..text import one_line
from .labels import checked_metadata, checked_owner, labelling, labels
from .pages import checked_limit
from .records import Lineage, digest_of, dump, dump_message, load, new_id

MAX_TITLE = 200
_REMEMBERED = 100
_SET = "id, agent, model, title, created, updated, parent_id, lineage, owner, metadata"
_COLUMNS = f"{_SET}, input, output, cache_read, cache_write, cost, unpriced"
_PARENT = _SET.split(", ").index("parent_id")
_CURSOR = re.compile(r"([0-9]{1,12}\.[0-9]{1,20})_(\w+)", re.ASCII)
_LOCK = "UPDATE plugscope_sessions SET revision = revision WHERE id = ?"
_EXISTS = "EXISTS (SELECT 1 FROM plugscope_sessions WHERE id = ?)"
_TABLES = ("claims", "turns", "messages", "notes", "calls", "questions", "labels")


@frozen
class Draft:
    """A session that is yet to be stored. A child takes the `owner` and `metadata` that it lacks from its parent."""

    agent: str | None
    model: str | None
    title: str | None
    parent: Session | None
    lineage: Lineage
    owner: str | None = field(converter=checked_owner)
    metadata: Mapping[str, Any] | None
    id: str = field(factory=lambda: new_id("ses"))


class Catalog:
    """The session records of one Location, and the events that tell of their changes."""

    def __init__(self, database: Database, events: EventBus) -> None:
        self._database = database
        self._events = events
        self._location = location_key(events.location)
        self.latest_rules: dict[str, tuple[Rule, ...]] = {}
        """The rules that this worker has lately given to sessions, by session id, so that they can be checked."""

    async def add(self, draft: Draft, history: Sequence[Statement] = (), *, source: str | None = None) -> Session:
        """Store a new session, and its `history`. Raises UnknownSession if its parent, or that `source`, has gone."""
        parent, parent_id, owner, metadata = draft.parent, None, draft.owner, draft.metadata
        if parent is not None:
            if owner not in (None, parent.owner):
                raise SessionError("A child session has its parent's owner, so it cannot be given another.")
            parent_id, owner, metadata = parent.id, parent.owner, parent.metadata if metadata is None else metadata
        now, metadata = time.time(), checked_metadata(metadata or {})
        head = draft.id, draft.agent, draft.model, _tidy(draft.title), now, now
        row = (*head, parent_id or "", dump(draft.lineage), owner, dump(metadata))
        needed = [*filter(None, (parent_id, source))]
        insert = (
            f"INSERT INTO plugscope_sessions (location, {_SET}) SELECT ?{', ?' * len(row)} "
            f"WHERE {' AND '.join([_EXISTS] * len(needed)) or 'TRUE'}"
        )
        statements = [
            *((_LOCK, [id]) for id in needed),
            (insert, (self._location, *row, *needed)),
            *labelling(draft.id, parent_id, metadata),
            *history,
        ]
        session = _session((*row, 0, 0, 0, 0, 0.0, 0), parent.rules if parent else ())
        created = SessionCreated(self._events.location, session.id, session)
        rows = await write_and_emit(
            self._database, self._events, statements, lambda rows: [created] * len(rows[len(needed)])
        )
        if not rows[len(needed)]:
            raise self.unknown(needed[-1])
        self._remember(session.id, draft.lineage.rules)
        return session

    async def add_once(self, draft: Draft, key: str) -> Session:
        """The child that has this key, which is stored if it is new. Its id follows from the key."""
        if draft.parent is None:
            raise SessionError("A `key` tells one session's children apart, so it needs a `parent_id`.")
        id = f"ses_{digest_of(draft.parent.id, key)[:20]}"
        try:
            return await self.get(id) or await self.add(evolve(draft, id=id))
        except StoreError:
            if (quicker := await self.get(id)) is None:
                raise
            return quicker

    async def get(self, id: str) -> Session | None:
        """The session with this id, if it is this Location's."""
        if isinstance(id, Session):
            raise TypeError("pass the session's `id`, not the Session")
        select = f"SELECT {_COLUMNS} FROM plugscope_sessions WHERE location = ? AND id = ?"
        return next(iter(await self._siblings(await self._database.read(select, self._location, id))), None)

    async def require(self, id: str) -> Session:
        """The session with this id. Raises UnknownSession."""
        if (session := await self.get(id)) is None:
            raise self.unknown(id)
        return session

    async def list(
        self,
        parent_id: str | None,
        owner: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> builtins.list[Session]:
        """As `session.list`. It walks one index: the owner's, or else that of the metadata's first item."""
        wanted = labels(parent_id or None, checked_metadata(metadata or {}))
        table, id, equal = "plugscope_sessions", "id", {"location": self._location, "parent_id": parent_id or ""}
        if checked_owner(owner) is not None:
            equal["owner"] = owner or ""
        elif wanted:
            table, id, equal = "plugscope_labels", "session_id", {"location": self._location, "label": wanted.pop(0)}
        # Not an EXISTS, which PostgreSQL turns into a join of all the rows with that label.
        has_label = f"(SELECT 1 FROM plugscope_labels WHERE session_id = listed.{id} AND label = ?) IS NOT NULL"
        conditions = [*(f"{column} = ?" for column in equal), *[has_label] * len(wanted)]
        values: builtins.list[object] = [*equal.values(), *wanted]
        if after is not None:
            if not (cursor := _CURSOR.fullmatch(after)):
                raise SessionError("`after` is the `cursor` of a session.")
            conditions.append(f"(updated, {id}) < (?, ?)")
            values += float(cursor[1]), cursor[2]
        select = (
            f"SELECT {_COLUMNS} FROM plugscope_sessions WHERE id IN (SELECT {id} FROM {table} AS listed "
            f"WHERE {' AND '.join(conditions)} ORDER BY updated DESC, {id} DESC LIMIT ?) ORDER BY updated DESC, id DESC"
        )
        return await self._siblings(await self._database.read(select, *values, checked_limit(limit)))

    async def lineage_of(self, id: str) -> Lineage:
        """What binds a session, less what it inherits. Raises UnknownSession."""
        for (stored,) in await self._database.read("SELECT lineage FROM plugscope_sessions WHERE id = ?", id):
            return load(stored, Lineage)
        raise self.unknown(id)

    async def bind(self, id: str, grants: tuple[str, ...]) -> None:
        """Store a remote caller's grants with a session, and lose no rules that it is given meanwhile."""
        swap = "UPDATE plugscope_sessions SET lineage = ? WHERE id = ? AND lineage = ?"
        while rows := await self._database.read("SELECT lineage FROM plugscope_sessions WHERE id = ?", id):
            before = load(stored := rows[0][0], Lineage)
            after = evolve(before, grants=grants)
            if after == before or (await self._database.write((swap, (dump(after), id, stored))))[0]:
                return

    async def family(self, id: str) -> dict[str, bool]:
        """A session and its descendants, each with whether it has a turn that is running, or due to."""
        due = f"EXISTS (SELECT 1 FROM plugscope_claims WHERE session_id = member AND expires < {NEVER})"
        return dict(await self._database.read(f"{FAMILY} SELECT member, {due} FROM family", id, self._location))

    async def update(
        self,
        id: str,
        *,
        agent: str | None = None,
        model: str | None = None,
        title: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Session:
        """Change the fields that are given."""
        update = (
            "UPDATE plugscope_sessions SET agent = COALESCE(?, agent), model = COALESCE(?, model), "
            "title = COALESCE(?, title), metadata = COALESCE(?, metadata), revision = revision + ? "
            f"WHERE id = ? RETURNING {_COLUMNS}"
        )
        session, stored = await self.require(id), None
        relabel: builtins.list[Statement] = []
        if metadata is not None:
            stored = dump(metadata := checked_metadata(metadata))
            relabel = [("DELETE FROM plugscope_labels WHERE session_id = ?", [id])]
            relabel += labelling(id, session.parent_id, metadata)
        switched = int(agent is not None or model is not None)
        return await self._change(session, (update, (agent, model, _tidy(title), stored, switched, id)), *relabel)

    async def rules_of(self, id: str) -> tuple[Rule, ...] | None:
        """All that bind a session now, or None if it has gone."""
        return None if (session := await self.get(id)) is None else session.rules

    async def set_rules(self, session: Session, rules: tuple[Rule, ...]) -> Session:
        """Replace a session's own rules, which bind its descendants too."""
        update = f"UPDATE plugscope_sessions SET lineage = ? WHERE id = ? RETURNING {_COLUMNS}"
        tell_family = (
            f"{FAMILY} UPDATE plugscope_sessions SET revision = revision + 1 WHERE id IN (SELECT member FROM family)"
        )
        self._remember(session.id, rules)
        return await self._change(
            session,
            (update, (dump(evolve(await self.lineage_of(session.id), rules=rules)), session.id)),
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

    async def remove(self, id: str) -> bool:
        """Delete all that the store has of a session, unless it has a child. Says whether it has gone."""
        here = self._events.location
        # In the order of the index, or PostgreSQL may scan the table in the hope of finding one soon.
        child = "SELECT id FROM plugscope_sessions WHERE location = ? AND parent_id = ? ORDER BY updated LIMIT 1"
        rest = [(f"DELETE FROM plugscope_{table} WHERE session_id = ?", [id]) for table in _TABLES]
        statements = [
            (_LOCK, [id]),  # which a child's creation takes too
            (f"DELETE FROM plugscope_sessions WHERE id = ? AND ({child}) IS NULL", (id, self._location, id)),
            *((f"{sql} AND NOT {_EXISTS}", (*values, id)) for sql, values in (*rest, forgetting(here, id))),
        ]
        found, deleted, *_ = await write_and_emit(
            self._database, self._events, statements, lambda rows: [SessionRemoved(here, id)] * len(rows[1])
        )
        self._remember(id, ())
        return bool(deleted or not found)

    def unknown(self, id: str) -> UnknownSession:
        """The error for a session that is not here."""
        return UnknownSession(f"There is no session {id!r} here. `plugscope list sessions` shows those there are.")

    def _remember(self, id: str, rules: tuple[Rule, ...]) -> None:
        self.latest_rules.pop(id, None)
        if rules:
            self.latest_rules[id] = rules
        if len(self.latest_rules) > _REMEMBERED:
            del self.latest_rules[next(iter(self.latest_rules))]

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
        if not rows or not (parent_id := rows[0][_PARENT]):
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
    id, agent, model, title, created, updated, parent_id, stored, owner, metadata, *totals = row
    input, output, cache_read, cache_write, cost, unpriced = totals
    lineage = load(stored, Lineage)
    return Session(
        id,
        agent,
        model,
        title,
        created=datetime.fromtimestamp(created, UTC),
        updated=datetime.fromtimestamp(updated, UTC),
        parent_id=parent_id or None,
        depth=lineage.depth,
        rules=(*inherited, *lineage.rules),
        ancestors=lineage.ancestors,
        owner=owner,
        metadata=load(metadata, dict) if metadata else {},
        usage=Usage(input, output, cache_read, cache_write, None if unpriced else cost),
        cursor=f"{updated!r}_{id}",
    )


def _tidy(title: str | None) -> str | None:
    return title and one_line(title[:MAX_TITLE])
