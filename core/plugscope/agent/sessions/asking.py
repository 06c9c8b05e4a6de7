"""The questions of a call that has not begun. They belong to its turn, and need no worker to keep them alive."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from attrs import frozen

from plugscope.kernel import to_json
from plugscope.store import Rows, Statement, location_key
from plugscope_api import Event, LocationRef, PermissionAnswered, PermissionAsked, Question

from ..holders import NEVER, NOBODY
from ..permission.questions import Answered, load_question, read_answer
from .claims import HELD, Claim
from .step import Slot

LIVES = 10
"""A turn that has asked outlasts its worker, so that no answer is lost. Not for ever: it may be what kills them."""

_INSERT = (
    "INSERT INTO plugscope_questions (id, location, record, asked, holder, expires, session_id, turn_id) "
    f"SELECT ?, ?, ?, ?, '{NOBODY}', {NEVER}, ?, ? WHERE {HELD}"
)
_GIVE_LIVES = (
    "WITH RECURSIVE line (member) AS (SELECT turn_id FROM plugscope_claims WHERE turn_id = ? UNION ALL "
    "SELECT parent FROM line JOIN plugscope_claims ON turn_id = member) "
    f"UPDATE plugscope_claims SET lives = {LIVES} WHERE turn_id IN (SELECT member FROM line) AND {HELD}"
)


@frozen
class Asking:
    """One call's questions."""

    _claim: Claim
    _slot: Slot

    async def answer(
        self, question: Question, waiting: Callable[[str], AbstractContextManager[object, None]], *, queue: bool
    ) -> Answered | None:
        """Wait for the answer, unless it was given before. Without a `queue`, no new question is put."""
        for earlier, answered in self._slot.asked:
            if answered and (answered[0] == "reject" or _covers(earlier, question)):
                return answered
        if unanswered := [each for each, answered in self._slot.asked if not answered and _covers(each, question)]:
            question = unanswered[0]
        elif refusal := await self.withdraw():
            return refusal
        elif queue:
            await self._put(question)
        else:
            return None
        database = self._claim.database
        with database.notifier.listening(question.id) as listener:
            while (answered := await read_answer(database, question.id)) is None:
                with waiting(question.id):
                    await listener.wait()
                await self._claim.stay_if_suspending()
        self._slot.asked = [(each, answered if each is question else old) for each, old in self._slot.asked]
        return answered

    async def withdraw(self) -> Answered | None:
        """Take back those that are open, and give the refusal, if any has been refused."""
        if ids := [question.id for question, answered in self._slot.asked if not answered]:
            marks = ", ".join("?" * len(ids))
            delete = f"DELETE FROM plugscope_questions WHERE id IN ({marks}) AND answer IS NULL AND {HELD}"
            select = f"SELECT record, answer, message FROM plugscope_questions WHERE id IN ({marks}) AND {HELD}"
            _, late = await self._claim.write_and_emit(
                [(f"{delete} RETURNING record, answer", ids), (select, ids)],
                lambda rows: withdrawn(self._claim.events.location, rows[0]),
            )
            kept = [each for each in self._slot.asked if each[1]]
            self._slot.asked = [*kept, *((load_question(record), (answer, text)) for record, answer, text in late)]
        return next((answered for _, answered in self._slot.asked if answered and answered[0] == "reject"), None)

    async def _put(self, question: Question) -> None:
        here, turn = self._claim.events.location, self._claim.turn
        row = (question.id, location_key(here), to_json(question), time.time(), turn.session_id, turn.id)
        self._slot.asked.append((question, None))
        self._claim.lives = LIVES  # a write that is cancelled still commits
        statements: list[Statement] = [(_INSERT, row), (_GIVE_LIVES, [turn.id])]
        await self._claim.write_and_emit(statements, lambda _: [PermissionAsked(here, question)])


def withdrawn(here: LocationRef, deleted: Rows) -> list[Event]:
    """The events for the questions that were deleted with no answer. A row is one's record and its answer."""
    unanswered = (load_question(record) for record, answer in deleted if answer is None)
    return [PermissionAnswered(here, question, "withdrawn") for question in unanswered]


def _covers(earlier: Question, question: Question) -> bool:
    """Whether whoever answers the earlier one has seen all that this one would show."""
    seen = {need.key for need in earlier.needs}
    same = (earlier.tool, to_json(earlier.input)) == (question.tool, to_json(question.input))
    return same and seen.issuperset(need.key for need in question.needs)
