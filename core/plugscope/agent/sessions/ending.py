"""Records the end of a turn, in one transaction with all that follows from it."""

from __future__ import annotations

from datetime import UTC, datetime

from attrs import evolve

from plugscope.store import Rows, Statement
from plugscope_api import CallEnded, Event, Gap, Message, SessionIdle, ToolReply, Turn, TurnEnded

from ..holders import DUE, NOBODY, UNCLAIMED, WAKE
from .asking import withdrawn
from .claims import HELD, LOCK_SESSION, MESSAGE, Claim
from .records import dump, dump_message, new_id
from .step import Slot

INTERRUPT = f"UPDATE plugscope_claims SET interrupted = 1, {WAKE}"
_NEXT = "(SELECT min(number) FROM plugscope_claims WHERE session_id = ? AND number > ?)"
_WAKE = f"UPDATE plugscope_claims SET expires = {DUE} WHERE holder = '{NOBODY}' AND"


async def record_end(claim: Claim, turn: Turn, unfinished: list[Slot]) -> list[str]:
    """Give the unfinished calls their results, store the turn, wake what waits for it, and delete the claim.

    Gives the children that it was waiting for, which it has interrupted. Raises Interrupted if the claim is not ours.
    """
    here, session_id = claim.events.location, turn.session_id
    turn = evolve(turn, ended=datetime.now(UTC))
    results = [slot.unfinished(crashed=turn.status != "cancelled") for slot in unfinished]

    def ended(rows: list[Rows]) -> list[Event]:
        behind, questions, *_ = rows[len(results) + 1 :]
        repaired = (result for result, was_missing in zip(results, rows, strict=False) if was_missing)
        return [
            *([Gap(here, 0)] if claim.orphaned else ()),
            *withdrawn(here, questions),
            *(CallEnded(here, session_id, result, turn_id=turn.id) for result in repaired),
            TurnEnded(here, session_id, turn),
            *(() if behind else [SessionIdle(here, session_id, turn_id=turn.id)]),
        ]

    statements: list[Statement] = [
        *(_storing(result, session_id, slot.number) for result, slot in zip(results, unfinished, strict=True)),
        (LOCK_SESSION, [session_id]),
        (
            f"SELECT 1 FROM plugscope_claims WHERE session_id = ? AND turn_id <> ? AND {HELD} LIMIT 1",
            (session_id, turn.id),
        ),
        (
            f"DELETE FROM plugscope_questions WHERE session_id = ? AND turn_id = ? AND {HELD} RETURNING record, answer",
            (session_id, turn.id),
        ),
        (f"UPDATE plugscope_turns SET record = ?, request = NULL WHERE id = ? AND {HELD}", (dump(turn), turn.id)),
    ]
    if claim.turn.status != "queued":
        statements.append((f"DELETE FROM plugscope_calls WHERE session_id = ? AND {HELD}", [session_id]))
    waking: list[Statement] = [
        (f"{_WAKE} session_id = ? AND number = {_NEXT} AND {HELD}", (session_id, session_id, claim.number))
    ]
    if claim.parent:
        parents = "(SELECT session_id FROM plugscope_claims WHERE turn_id = ?)"
        statements.append((LOCK_SESSION.replace("?", parents, 1), [claim.parent]))
        waking.append((f"{_WAKE} turn_id = ? AND {HELD}", [claim.parent]))
    delete: Statement = ("DELETE FROM plugscope_claims WHERE turn_id = ? AND holder = ?", ())
    if claim.lives:
        waking.append((f"{INTERRUPT} WHERE parent = ? AND {HELD} RETURNING turn_id", [turn.id]))
    rows = await claim.write_and_emit([*statements, *waking, delete], ended)
    children = [id for (id,) in rows[-2]] if claim.lives else []
    for topic in (turn.id, *children, *([UNCLAIMED] if any(rows[len(statements) : -1]) else ())):
        claim.database.notifier.notify(topic)
    return children


def _storing(result: ToolReply, session_id: str, number: int) -> Statement:
    """It gives a row if the call had no result."""
    return MESSAGE.fenced((session_id, number, "tool", dump_message(Message("tool", (result,), new_id("msg")))))
