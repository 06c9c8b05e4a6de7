"""A session's last step, as the store has it: which calls have results, have begun, or have asked a person."""

from __future__ import annotations

from typing import Literal, Self

from attrs import Factory, define, frozen

from plugscope.store import Database
from plugscope_api import Message, Question, ToolReply, ToolUse

from ..permission.questions import Answered, asked_in
from .claims import Insert
from .history import calls_of
from .records import load_message

State = Literal["new", "begun", "resumable"]
"""How far a call has come. One that is `resumable` has begun, and its tool can be run again."""

CALL = Insert(
    "INSERT INTO plugscope_calls (session_id, number, state, tool) SELECT ?, ?, ?, ?",
    "ON CONFLICT (session_id, number) DO UPDATE SET state = excluded.state",
)
"""A call has a row once it has begun, or if its tool is not the one that it names. The turn's end deletes them."""

_LAST = "(SELECT max(number) FROM plugscope_messages WHERE session_id = ? AND role = 'assistant')"


@define
class Slot:
    """One call of a step. `number` is that of its result, and `tool` is None if the model was not offered it."""

    use: ToolUse
    number: int
    tool: str | None
    state: State = "new"
    result: Message | None = None
    asked: list[tuple[Question, Answered | None]] = Factory(list)

    def unfinished(self, *, crashed: bool) -> ToolReply:
        """The result that it is given if it has none, and never will."""
        use = self.use
        if self.state == "new":
            return ToolReply(use.id, use.tool, "cancelled", "The call was cancelled before it began, and did nothing.")
        why = "The call's result was lost in a crash." if crashed else "The call was cancelled."
        text = f"{why} It may have done some or all of its work."
        return ToolReply(use.id, use.tool, "crashed" if crashed else "cancelled", text)


@frozen
class Step:
    """A model's message, and its calls."""

    message: Message
    slots: list[Slot]

    @classmethod
    async def last(cls, database: Database, session_id: str) -> Self | None:
        """The session's last step, if it has had one."""
        select = f"SELECT number, record FROM plugscope_messages WHERE session_id = ? AND number >= {_LAST}"
        stored = {number: load_message(record) for number, record in await database.read(select, *[session_id] * 2)}
        if not stored:
            return None
        message = stored[first := min(stored)]
        slots = {n: Slot(use, n, use.tool, result=stored.get(n)) for n, use in enumerate(calls_of(message), first + 1)}
        select = "SELECT number, state, tool FROM plugscope_calls WHERE session_id = ? AND number > ?"
        for number, state, tool in await database.read(select, session_id, first):
            slots[number].state, slots[number].tool = state, tool
        by_id = {slot.use.id: slot for slot in slots.values()}
        for question, answered in await asked_in(database, session_id):
            if question.call_id in by_id:
                by_id[question.call_id].asked.append((question, answered))
        return cls(message, [*slots.values()])
