"""The permission questions that are waiting in one Location, so that any worker can list and answer them."""

from __future__ import annotations

import builtins
import json
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

from plugscope.kernel import EventBus, from_wire, to_json, write_and_emit
from plugscope.store import Database, location_key
from plugscope_api import Answer, LocationRef, PermissionAsked, Question, StoreError

from ..holders import is_dead, new_holder

CLAIM_SECONDS = 15
_FORGOTTEN_SECONDS = 7 * 86400  # a sleeping laptop's claim runs out too, and it comes back
_MAX_NAMED = 100
_INSERT = "INSERT INTO plugscope_questions (id, location, record, asked, holder, expires) VALUES (?, ?, ?, ?, ?, ?)"
_WAITING = "SELECT record, holder, expires FROM plugscope_questions WHERE location = ? AND answer IS NULL"


class Questions:
    """A Location's rows in the table of questions."""

    def __init__(self, database: Database, location: LocationRef) -> None:
        self._database = database
        self._location = location_key(location)
        self._swept = 0.0

    async def add(self, question: Question, events: EventBus) -> None:
        """Store a question, and tell of it."""
        now = time.time()
        row = [question.id, self._location, to_json(question), now, new_holder(), now + CLAIM_SECONDS]
        statements = [(_INSERT, row)]
        if now - self._swept > CLAIM_SECONDS:  # it reads them all, so not for each of a burst
            self._swept = now
            statements.append(("DELETE FROM plugscope_questions WHERE expires < ?", [now - _FORGOTTEN_SECONDS]))
        await write_and_emit(self._database, events, statements, lambda _: [PermissionAsked(events.location, question)])

    async def list(self, naming: Collection[str]) -> builtins.list[Question]:
        """Oldest first. With `naming`, those that hold none of these strings may be left out, which saves decoding."""
        texts = [*map(to_json, naming)] if len(naming) <= _MAX_NAMED else []
        holds = " OR ".join(["replace(record, ?, '') <> record"] * len(texts)) or "1 = 1"
        return _living(await self._database.read(f"{_WAITING} AND ({holds}) ORDER BY asked", self._location, *texts))

    async def get(self, id: str) -> Question | None:
        """The question with this id, if it is waiting."""
        return next(iter(_living(await self._database.read(f"{_WAITING} AND id = ?", self._location, id))), None)

    async def answer(self, id: str, answer: Answer, message: str | None) -> bool:
        """Whether this was the first answer, which is the one that counts."""
        update = (
            "UPDATE plugscope_questions SET answer = ?, message = ? "
            "WHERE location = ? AND id = ? AND answer IS NULL RETURNING 1"
        )
        [first] = await self._database.write((update, (answer, message, self._location, id)))
        if first:
            self._database.notifier.notify(id)
        return bool(first)

    async def answered(self, id: str) -> tuple[Answer, str | None]:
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
        with suppress(StoreError):  # its claim runs out
            await self._database.write(("DELETE FROM plugscope_questions WHERE id = ?", [id]))


def _living(rows: Iterable[Sequence[Any]]) -> list[Question]:
    """A dead worker's are left out, since nothing waits for their answers."""
    return [from_wire(Question, json.loads(record)) for record, *claim in rows if not is_dead(*claim)]
