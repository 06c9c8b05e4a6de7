"""Claim: a worker's fenced right to run a turn, which expires unless it is renewed.

A turn is claimed in the transaction that stores it, and until the one that records its end. It runs when no earlier
turn of its session is claimed. Whoever waits for a turn whose holder has died takes the claim over; from then on,
nothing that the old holder writes has any effect.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import anyio

from plugscope.kernel import EventBus, write_and_emit
from plugscope.store import Database, Rows, Statement
from plugscope_api import CallEnded, Event, Gap, Interrupted, SessionError, SessionIdle, ToolReply, Turn, TurnEnded

from ..holders import is_dead, new_holder
from .records import Request, dump, dump_request, load, load_request

CLAIM_SECONDS = 15
MAX_QUEUED = 1000
HELD = "EXISTS (SELECT 1 FROM plugscope_claims WHERE turn_id = ? AND holder = ?)"
"""The fence. Every statement that is given to `Claim.write` has it as its last condition."""

_REVISION = "(SELECT revision FROM plugscope_sessions WHERE id = session_id)"
_RENEW = f"UPDATE plugscope_claims SET expires = ? WHERE turn_id = ? AND holder = ? RETURNING interrupted, {_REVISION}"
RENEW_AT = CLAIM_SECONDS * 2 / 3
_INSERT = "INSERT INTO plugscope_messages (session_id, number, role, record) SELECT ?, ?, ?, ?"
INSERT_MESSAGE = f"{_INSERT} WHERE {HELD} ON CONFLICT (session_id, number) DO NOTHING"
_INSERT_IF_QUIET = (
    f"{_INSERT} FROM plugscope_claims WHERE turn_id = ? AND holder = ? AND interrupted = 0 AND expires > ? "
    f"AND {_REVISION} = ? {{}} ON CONFLICT (session_id, number) DO NOTHING"
)


class Claim:
    """One worker's right to run one turn. All that the turn stores goes through it."""

    def __init__(self, database: Database, turn: Turn, request: Request) -> None:
        self.database = database
        self.turn = turn
        self.request = request
        self.number = 0
        self.stop = anyio.CancelScope()
        """Cancelled when the turn is interrupted or taken over."""
        self.revision = 0
        """The session's as of the last write. Whatever a running turn should hear of moves it, so none has to poll."""
        self.first = False
        """Whether it is known that no turn is ahead of it."""
        self.holder = new_holder()
        self._insert_if_quiet = _INSERT_IF_QUIET.format(database.row_lock)

    async def enqueue(self, digest: str, *, steer: bool) -> bool:
        """Store the turn and claim it, unless its id is taken or its session has gone."""
        turn, now = self.turn, time.time()
        queued = "SELECT count(*) FROM plugscope_claims WHERE session_id = ?"
        _, [(ahead,)], _, claimed = await self.database.write(
            (
                "UPDATE plugscope_sessions SET revision = revision + 1, updated = ? WHERE id = ?",
                (now, turn.session_id),
            ),
            (queued, [turn.session_id]),
            (
                "INSERT INTO plugscope_turns (id, session_id, number, digest, record, request) "
                f"SELECT ?, id, revision, ?, ?, ? FROM plugscope_sessions WHERE id = ? AND ({queued}) < {MAX_QUEUED} "
                "ON CONFLICT (id) DO NOTHING",
                (turn.id, digest, dump(turn), dump_request(self.request), turn.session_id, turn.session_id),
            ),
            (
                "INSERT INTO plugscope_claims (turn_id, session_id, number, holder, expires, steers) "
                f"SELECT id, session_id, number, ?, ?, ? FROM plugscope_turns WHERE id = ? AND number = {_REVISION} "
                "RETURNING number",
                (self.holder, now + CLAIM_SECONDS, int(steer), turn.id),
            ),
        )
        if claimed:
            self.number, self.first = claimed[0][0], not ahead
        elif ahead >= MAX_QUEUED:
            raise SessionError(f"The session has {MAX_QUEUED:,} prompts queued. Wait for them, or interrupt it.")
        return bool(claimed)

    @classmethod
    async def take_over(
        cls, database: Database, turn_id: str, holder: str, expires: float, *, queued: bool
    ) -> Claim | None:
        """The claim, if its holder is dead and nobody has been quicker. A `queued` turn is taken only if wanted."""
        if not is_dead(holder, expires):
            return None
        rows = await database.read("SELECT record, request FROM plugscope_turns WHERE id = ?", turn_id)
        if not rows or rows[0][1] is None:
            return None
        claim = cls(database, load(rows[0][0], Turn), load_request(rows[0][1]))
        if claim.turn.status == "queued" and not queued:
            return None
        swap = (  # `write` moves `expires`, so what was read above still stands if this matches
            "UPDATE plugscope_claims SET holder = ?, expires = ? WHERE turn_id = ? AND holder = ? AND expires = ? "
            "RETURNING number, interrupted"
        )
        [taken] = await database.write((swap, (claim.holder, time.time() + CLAIM_SECONDS, turn_id, holder, expires)))
        if not taken:
            return None
        claim.number, interrupted = taken[0]
        if interrupted:
            claim.stop.cancel()
        return claim

    async def write(self, *statements: Statement) -> Sequence[Rows]:
        """Renew the claim and run the statements, in one transaction. Raises Interrupted if it is no longer ours."""
        return self._renewed(await self.database.write(*self._fenced(statements)))

    def _fenced(self, statements: Sequence[Statement]) -> list[Statement]:
        fence = (self.turn.id, self.holder)
        renew = (_RENEW, (time.time() + CLAIM_SECONDS, *fence))
        return [renew, *[(sql, (*values, *fence)) for sql, values in statements]]

    def _renewed(self, rows: list[Rows]) -> Sequence[Rows]:
        renewed, *results = rows
        if not renewed:
            self.stop.cancel()
            raise Interrupted("Another worker took this turn over, or its session was removed.")
        interrupted, revision = renewed[0]
        self.revision = max(self.revision, revision)  # the writes of calls that run side by side return in any order
        if interrupted:
            self.stop.cancel()
        return results

    async def append(self, row: Sequence[Any]) -> None:
        """Store a message: by one fenced statement, unless the claim is due for renewal or there is news to hear."""
        quiet = (self.turn.id, self.holder, time.time() + RENEW_AT, self.revision)
        if not (await self.database.write((self._insert_if_quiet, (*row, *quiet))))[0]:
            await self.write((INSERT_MESSAGE, row))

    async def absorb(self, joined: Turn, row: Sequence[Any]) -> bool:
        """End a queued turn and store its prompt as part of this one, unless it has ended or been interrupted."""
        ours = (joined.id, self.holder)
        taken, *_ = await self.write(
            (
                f"UPDATE plugscope_claims SET holder = ? WHERE turn_id = ? AND interrupted = 0 AND {HELD}",
                (self.holder, joined.id),
            ),
            (f"{_INSERT} WHERE {HELD} AND {HELD}", (*row, *ours)),
            (
                f"UPDATE plugscope_turns SET record = ?, request = NULL WHERE id = ? AND {HELD} AND {HELD}",
                (dump(joined), joined.id, *ours),
            ),
            (f"DELETE FROM plugscope_claims WHERE turn_id = ? AND holder = ? AND {HELD}", ours),
        )
        self.database.notifier.notify(joined.id)
        return bool(taken)

    def recording(self, turn: Turn) -> Statement:
        """The statement, for `write`, that stores the turn's record."""
        return f"UPDATE plugscope_turns SET record = ? WHERE id = ? AND {HELD}", (dump(turn), turn.id)

    async def release(
        self, turn: Turn, repairs: Sequence[tuple[ToolReply, Statement]], events: EventBus, *, lost_events: bool
    ) -> None:
        """Record how the turn ended, tell of it, and let go, in one transaction. Does nothing if the claim is not ours.

        Each of the `repairs` is a call's result, and a statement that gives a row if the call had none.
        """
        here, session_id = events.location, turn.session_id

        def ended(rows: list[Rows]) -> list[Event]:
            renewed, *repaired, _, _, behind, _ = rows
            if not renewed:  # whoever took the claim records the end
                return []
            results = [result for (result, _), was_missing in zip(repairs, repaired, strict=True) if was_missing]
            return [
                *([Gap(here, 0)] if lost_events else ()),
                *(CallEnded(here, session_id, result) for result in results),
                TurnEnded(here, session_id, turn),
                *(() if behind else [SessionIdle(here, session_id)]),
            ]

        statements = [
            *(statement for _, statement in repairs),
            (f"UPDATE plugscope_turns SET record = ?, request = NULL WHERE id = ? AND {HELD}", (dump(turn), turn.id)),
            # This locks the session, or two turns that end at once would each see the other behind it.
            (f"UPDATE plugscope_sessions SET revision = revision WHERE id = ? AND {HELD}", [session_id]),
            (
                f"SELECT 1 FROM plugscope_claims WHERE session_id = ? AND turn_id <> ? AND {HELD} LIMIT 1",
                (session_id, turn.id),
            ),
            ("DELETE FROM plugscope_claims WHERE turn_id = ? AND holder = ?", ()),
        ]
        await write_and_emit(self.database, events, self._fenced(statements), ended)
        self.database.notifier.notify(turn.id)
