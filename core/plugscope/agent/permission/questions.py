"""The permission questions that are waiting in one Location, so that any worker can list and answer them.

One that a model's call puts before it begins belongs to its turn, and has no holder. Any other is held by the process
that waits for it.
"""

from __future__ import annotations

import builtins
import json
import os
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

from plugscope.kernel import EventBus, from_wire, to_json, write_and_emit
from plugscope.store import Database, Statement, location_key
from plugscope_api import (
    Answer,
    LocationRef,
    PermissionAnswered,
    PermissionAsked,
    Question,
    StoreError,
    StoreUnavailable,
)

from ..family import FAMILY
from ..holders import NOBODY, UNCLAIMED, WAKE, is_dead, new_holder

CLAIM_SECONDS = 15
_FORGOTTEN_SECONDS = 7 * 86400  # a sleeping laptop's claim runs out too, and it comes back
_MAX_NAMED = 100
_PAGE = 1000
_INSERT = (
    "INSERT INTO plugscope_questions (id, location, record, asked, holder, expires, session_id) "
    "VALUES (?, ?, ?, ?, ?, ?, ?)"
)
_WAITING = "SELECT id, record, holder, expires FROM plugscope_questions WHERE location = ? AND answer IS NULL"
_MEMBERS = f"{FAMILY} SELECT member FROM family"  # a subagent's question holds up the turns above it

Answered = tuple[Answer, str | None]
"""An answer, and the message that came with it."""


class Questions:
    """A Location's rows in the table of questions."""

    def __init__(self, database: Database, location: LocationRef) -> None:
        self._database = database
        self._location = location_key(location)
        self._swept = 0.0
        self._awaited: set[str] = set()
        """Those that this process waits for, even if it has been too busy to renew their claims."""

    async def add(self, question: Question, events: EventBus) -> None:
        """Store a question that lives only as long as this process waits for it, and tell of it."""
        self._awaited.add(question.id)
        now = time.time()
        row = [
            question.id,
            self._location,
            to_json(question),
            now,
            new_holder(),
            now + CLAIM_SECONDS,
            question.session_id,
        ]
        statements = [(_INSERT, row)]
        if now - self._swept > CLAIM_SECONDS:  # it reads them all, so not for each of a burst
            self._swept = now
            statements.append(("DELETE FROM plugscope_questions WHERE expires < ?", [now - _FORGOTTEN_SECONDS]))
        await write_and_emit(self._database, events, statements, lambda _: [PermissionAsked(events.location, question)])

    async def list(
        self,
        naming: Collection[str],
        session_id: str | None,
        after: str | None,
        limit: int | None,
        *,
        tool: str | None = None,
        owner: str | None = None,
    ) -> builtins.list[Question]:
        """Oldest first. With `naming`, those that hold none of these strings may be left out, which saves decoding."""
        page = _PAGE if limit is None or tool else min(limit, _PAGE)
        texts = [*map(to_json, naming)] if len(naming) <= _MAX_NAMED else []
        holds = " OR ".join(["replace(record, ?, '') <> record"] * len(texts)) or "1 = 1"
        select, values = f"{_WAITING} AND ({holds})", [self._location, *texts]
        if session_id is not None:
            select, values = f"{select} AND session_id IN ({_MEMBERS})", [*values, session_id, self._location]
        if owner is not None:
            owned = "SELECT id FROM plugscope_sessions WHERE location = ? AND owner = ?"
            select, values = f"{select} AND session_id IN ({owned})", [*values, self._location, owner]
        # Or SQLite reads everybody's, to use the index that has them in order.
        order = "id" if owner is session_id is None else "id || ''"
        select = f"{select} AND id > ? ORDER BY {order} LIMIT {page}"
        found: builtins.list[Question] = []
        while limit is None or len(found) < limit:
            rows = await self._database.read(select, *values, after or "")
            found += [question for question in self._living(rows) if tool in (None, question.tool)]
            if len(rows) < page:
                break
            after = rows[-1][0]
        return found[:limit]

    async def get(self, id: str) -> Question | None:
        """The question with this id, if it is waiting."""
        rows = await self._database.read(f"{_WAITING} AND id = ?", self._location, id)
        return next(iter(self._living(rows)), None)

    async def answer(self, question: Question, answer: Answer, message: str | None, events: EventBus) -> bool:
        """Whether this was the first answer, which is the one that counts. If so, its turn is due."""
        waiting, this = "location = ? AND id = ? AND answer IS NULL", (self._location, question.id)
        its_turn = f"(SELECT turn_id FROM plugscope_questions WHERE {waiting})"
        statements: builtins.list[Statement] = [
            (f"UPDATE plugscope_claims SET {WAKE} WHERE turn_id = {its_turn} RETURNING turn_id, holder", this),
            (f"UPDATE plugscope_questions SET answer = ?, message = ? WHERE {waiting}", (answer, message, *this)),
        ]
        # For one that has a holder, that process tells of it.
        told = PermissionAnswered(events.location, question, answer)
        turns, first = await write_and_emit(self._database, events, statements, lambda rows: [told] * all(rows))
        if first:
            self._database.notifier.notify(question.id)
        for turn_id, holder in turns:
            if holder == NOBODY:
                self._database.notifier.notify(turn_id)
                self._database.notifier.notify(UNCLAIMED)
        return bool(first)

    async def answered(self, id: str) -> Answered:
        """Wait for the answer and its message, and meanwhile keep the question's claim."""
        select = "SELECT answer, message, expires FROM plugscope_questions WHERE id = ?"
        renew = "UPDATE plugscope_questions SET expires = ? WHERE id = ?"
        with self._database.notifier.listening(id) as listener:
            while True:
                with suppress(StoreError):  # a question can wait for hours, so it outlasts an outage
                    rows = await self._database.read(select, id)
                    answer, message, expires = rows[0] if rows else ("reject", "The question expired.", 0)
                    if answer is not None:
                        return answer, message
                    if expires - time.time() < CLAIM_SECONDS * 2 / 3:
                        await self._database.write((renew, (time.time() + CLAIM_SECONDS, id)))
                await listener.wait()

    async def remove(self, id: str) -> None:
        """Delete a question, answered or not."""
        self._awaited.discard(id)
        with suppress(StoreError):  # its claim runs out
            await self._database.write(("DELETE FROM plugscope_questions WHERE id = ?", [id]))

    def _living(self, rows: Iterable[Sequence[Any]]) -> builtins.list[Question]:
        """A dead worker's are left out, since nothing waits for their answers."""
        return [load_question(record) for id, record, *claim in rows if id in self._awaited or not is_dead(*claim)]


def new_question_id() -> str:
    """An id that sorts after earlier ones, so that a page can begin after a question that has gone."""
    return f"ask_{time.time_ns():016x}{os.urandom(8).hex()}"


def load_question(record: str) -> Question:
    """The question that was stored as this text."""
    question: Question = from_wire(Question, json.loads(record))
    return question


async def read_answer(database: Database, id: str) -> Answered | None:
    """The answer to a question, if it has one and the store can be read."""
    with suppress(StoreUnavailable):
        select = "SELECT answer, message FROM plugscope_questions WHERE id = ? AND answer IS NOT NULL"
        for answer, message in await database.read(select, id):
            return answer, message
    return None


async def asked_in(database: Database, session_id: str) -> builtins.list[tuple[Question, Answered | None]]:
    """The questions that belong to a session's current turn, with their answers."""
    select = "SELECT record, answer, message FROM plugscope_questions WHERE session_id = ? AND holder = ? ORDER BY id"
    rows = await database.read(select, session_id, NOBODY)
    return [(load_question(record), answer and (answer, message)) for record, answer, message in rows]
