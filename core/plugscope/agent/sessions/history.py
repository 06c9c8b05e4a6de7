"""A session's messages. The results of a message's calls have the numbers after its own, one each and in call order.

So the key of the table sees to it that no call has two results, and a gap shows which have none.

Only the running turn gives out those numbers, so a note waits in a table of its own until a turn is between steps.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from attrs import evolve

from plugscope.store import Database, Statement
from plugscope_api import Message, Part, Text, ToolUse

from ..models.sizes import CHARACTERS_A_TOKEN, estimate_tokens
from .claims import HELD, MESSAGE, Claim
from .records import Summary, dump, dump_message, load, load_message, new_id

_NOTES = "SELECT 1, number, record FROM plugscope_notes WHERE session_id = ?"

Notes = dict[int, Message]


class History:
    """What the model is shown: the last summary, if there is one, and the messages that it does not stand for."""

    def __init__(self, session_id: str, summary: Summary | None, messages: list[Message], notes: Notes) -> None:
        self.session_id = session_id
        self.messages = messages
        self.notes = notes
        """Those that are waiting to be taken in."""
        self._summary = summary
        self._first = summary.kept if summary else 0
        self._call_ids = {call.id for message in messages for call in calls_of(message)}

    @classmethod
    async def load(cls, database: Database, session_id: str) -> Self:
        """The history as it is stored now."""
        rows = await database.read("SELECT summary FROM plugscope_sessions WHERE id = ?", session_id)
        summary = load(rows[0][0], Summary) if rows and rows[0][0] else None
        messages, notes = await read_messages(database, session_id, summary.kept if summary else 0)
        for results, message in enumerate(reversed(messages)):
            if message.role != "tool":
                if results < len(calls_of(message)):  # a turn is at this step now, and no model takes half of one
                    del messages[-results - 1 :]
                break
        return cls(session_id, summary, messages, notes)

    @property
    def next(self) -> int:
        """The number that the next message gets."""
        return self._first + len(self.messages)

    def shown(self, end: int | None = None) -> list[Message]:
        """The summary and the messages, or those before `end`, in a list of the caller's own."""
        messages = self.messages[:end]
        if self._summary:
            text = f"The conversation so far has been replaced by this summary of it.\n\n{self._summary.text}"
            messages.insert(0, Message("user", (Text(text),)))
        return messages

    def row(self, message: Message, number: int) -> Sequence[Any]:
        """The row that stores a message under this number."""
        return self.session_id, number, message.role, dump_message(message)

    async def take_in(self, claim: Claim, prompt: Message | None, *statements: Statement) -> None:
        """Store the notes that are waiting, and then the prompt, in one transaction with the statements."""
        messages = [*self.notes.values(), *filter(None, [prompt])]
        delete = f"DELETE FROM plugscope_notes WHERE session_id = ? AND number = ? AND {HELD}"
        await claim.write(
            *statements,
            *((delete, (self.session_id, number)) for number in self.notes),
            *(MESSAGE.fenced(self.row(message, number)) for number, message in enumerate(messages, self.next)),
        )
        self.messages += messages
        self.notes = {}

    async def take_notes(self, claim: Claim) -> None:
        """Take in the notes that have been stored meanwhile."""
        rows = await claim.database.read(f"{_NOTES} ORDER BY number", self.session_id)
        self.notes = {number: load_message(record) for _, number, record in rows}
        if self.notes:
            await self.take_in(claim, None)

    def add_unfinished(self, message: Message) -> None:
        """Add the stored message that `load` left out, since some of its calls had no results."""
        self.messages.append(message)
        self._call_ids.update(call.id for call in calls_of(message))

    def with_distinct_ids(self, parts: Sequence[Part]) -> tuple[Part, ...]:
        """The parts, with a new id for each call whose own is missing or taken: results are matched by it."""
        distinct = []
        for part in parts:
            if isinstance(part, ToolUse):
                if not part.id or part.id in self._call_ids:
                    part = evolve(part, id=new_id("call"))
                self._call_ids.add(part.id)
            distinct.append(part)
        return tuple(distinct)

    def tokens(self) -> int:
        """What the provider last counted, and an estimate for all that has come since."""
        total, counted_from = 0, self._summary.made if self._summary else 0
        for back, message in enumerate(reversed(self.messages), 1):
            usage = message.usage if self.next - back >= counted_from else None
            if usage and (sent := usage.input + usage.cache_read + usage.cache_write):
                return total + sent + usage.output
            total += estimate_tokens(message)
        return total + (len(self._summary.text) // CHARACTERS_A_TOKEN if self._summary else 0)

    def cut(self, keep: int) -> int:
        """Where the last `keep` tokens begin. The latest prompt or step always stays, and results stay with calls."""
        total, cut = 0, None
        for index in reversed(range(len(self.messages))):
            total += estimate_tokens(self.messages[index])
            if total > keep and cut is not None:
                break
            if self.messages[index].role != "tool":
                cut = index
        return cut or 0

    async def summarise(self, claim: Claim, cut: int, text: str) -> None:
        """Store a summary that stands for the messages before `cut`."""
        summary = Summary(text, self._first + cut, self.next)
        update = f"UPDATE plugscope_sessions SET summary = ? WHERE id = ? AND {HELD}"
        await claim.write((update, (dump(summary), self.session_id)))
        self._summary, self._first, self.messages = summary, summary.kept, self.messages[cut:]


async def read_messages(database: Database, session_id: str, first: int = 0) -> tuple[list[Message], Notes]:
    """The messages, and the notes that wait. They are read together, since a note may be on its way between them."""
    stored = "SELECT 0, number, record FROM plugscope_messages WHERE session_id = ? AND number >= ?"
    rows = await database.read(f"{stored} UNION ALL {_NOTES} ORDER BY number", session_id, first, session_id)
    messages = [load_message(record) for waits, _, record in rows if not waits]
    return messages, {number: load_message(record) for waits, number, record in rows if waits}


def calls_of(message: Message) -> list[ToolUse]:
    """The calls that a message asks for."""
    return [part for part in message.parts if isinstance(part, ToolUse)]
