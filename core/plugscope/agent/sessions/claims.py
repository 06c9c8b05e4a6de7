"""Claim: a worker's fenced right to run a turn, which expires unless it is renewed.

A turn has a claim from the transaction that stores it until the one that records its end. It runs when no earlier turn
of its session has one. A turn that has to wait for long is parked: nobody holds its claim, until what it waits for
makes it due. Any worker may take a claim that is due, or whose holder has died. From then on, nothing that the old
holder writes has any effect.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import anyio

from plugscope.kernel import EventBus, JournaledBus, flush_events, join_journal, write_and_emit
from plugscope.store import Rows, Statement, fenced, unfenced
from plugscope_api import Event, Interrupted, SessionError, StoreError, Turn
from plugscope_runtime import uninterruptible, wait

from ..holders import DUE, NEVER, NOBODY, UNCLAIMED, new_holder
from .records import Request, dump, dump_request, load, load_request
from .worker import Worker

MAX_QUEUED = 1000
_OURS = "plugscope_claims WHERE turn_id = ? AND holder = ?"
HELD = f"EXISTS (SELECT 1 FROM {_OURS})"
"""The fence. Every statement that is given to `Claim.write` ends in its two parameters."""
LOCK_SESSION = f"UPDATE plugscope_sessions SET revision = revision WHERE id = ? AND {HELD}"
"""Of two writes that each look for the other's claim, this makes one go first."""
STANDING = "turn_id, holder, expires, parent"

_REVISION = "(SELECT revision FROM plugscope_sessions WHERE id = session_id)"
_RENEW = (
    "UPDATE plugscope_claims SET expires = ?, progress = ? WHERE turn_id = ? AND holder = ? "
    f"RETURNING interrupted, lives, {_REVISION}"
)
_QUIET = f"FROM {_OURS} AND interrupted = 0 AND COALESCE(lives, 0) = 0 AND expires > ? AND {_REVISION} = ?"


class Insert(NamedTuple):
    """An INSERT ... SELECT of one row, in two parts between which a fence goes."""

    head: str
    on_conflict: str

    def fenced(self, row: Sequence[Any]) -> Statement:
        """The statement, for `Claim.write`."""
        return f"{self.head} WHERE {HELD} {self.on_conflict}", row


MESSAGE = Insert(
    "INSERT INTO plugscope_messages (session_id, number, role, record) SELECT ?, ?, ?, ?",
    "ON CONFLICT (session_id, number) DO NOTHING",
)


class Standing(NamedTuple):
    """A claim as it was read from the store."""

    turn_id: str
    holder: str
    expires: float
    parent: str | None

    @property
    def parked(self) -> bool:
        """Whether its turn waits, and no worker has it."""
        return self.expires == NEVER


class Claim:
    """One worker's right to run one turn. All that the turn stores goes through it."""

    def __init__(self, worker: Worker, events: EventBus, turn: Turn, request: Request) -> None:
        self.worker = worker
        self.events = events
        self.database = worker.database
        self.turn = turn
        self.request = request
        self.holder = new_holder()
        self.fence = fenced((f"SELECT 1 FROM {_OURS}", (turn.id, self.holder)))
        """A `with` block that puts plugins' writes behind the claim too."""
        self.stop = anyio.CancelScope()
        """Cancelled when the turn is interrupted, taken over or about to be suspended."""
        self.number = 0
        self.revision = 0
        """The session's as of the last write. Whatever a running turn should hear of moves it, so none has to poll."""
        self.first = False
        """Whether it is known that no turn is ahead of it."""
        self.parent: str | None = None
        """The turn whose call waits for this one, and can be suspended with it."""
        self.above: Claim | None = None
        """That turn's claim, while its call waits here."""
        self.lives: int | None = 0
        """How many more deaths of its worker it outlasts. None if it is from format 1, which marks no call begun."""
        self.progress: Any = None
        """What its steps need to go on elsewhere. It is stored once the turn has lives, and comes back as JSON data."""
        self.orphaned = False
        """Whether its last worker died while it ran, perhaps with events yet to store."""
        self.interrupted = False
        self.awaits: Collection[str] = ()
        """Once it is to be suspended: the ids of the questions and the child turns that its calls wait for."""
        self.on_leave: Callable[[], None] = lambda: None
        """Called after the last event of a detached turn here, whether it has ended, been parked or been lost."""
        self._expires = 0.0

    @property
    def goes_on(self) -> bool:
        """Whether the turn is to be parked if it is stopped now, and not ended."""
        handed_over = self.worker.shares and (self.worker.draining or self.cut_off) and bool(self.lives)
        return bool(self.awaits) or (handed_over and not self.interrupted)

    @property
    def cut_off(self) -> bool:
        """Whether a turn above it has been taken over. That turn's new worker decides what becomes of this one."""
        return self.above is not None and (self.above.fence.lost or self.above.cut_off)

    async def stay_if_suspending(self) -> None:
        """For a call that has waited. The cancellation takes a moment to reach its task, in which it must not go on."""
        if self.awaits:
            await anyio.sleep_forever()

    def interrupt(self) -> None:
        """Stop the turn for good, as far as this worker goes."""
        self.interrupted = True
        self.stop.cancel()

    def lose(self) -> None:
        """Take note that the claim is no longer ours."""
        self.fence.lost = True
        self.interrupt()

    async def enqueue(self, digest: str, *, steer: bool) -> bool:
        """Store the turn and claim it, unless its id is taken or its session has gone."""
        turn, now = self.turn, time.time()
        self._expires = now + self.worker.seconds
        queued = "SELECT count(*) FROM plugscope_claims WHERE session_id = ?"
        _, _, [(ahead,)], _, claimed = await self.database.write(
            (
                "UPDATE plugscope_sessions SET revision = revision + 1, updated = ? WHERE id = ?",
                (now, turn.session_id),
            ),
            ("UPDATE plugscope_labels SET updated = ? WHERE session_id = ?", (now, turn.session_id)),
            (queued, [turn.session_id]),
            (
                "INSERT INTO plugscope_turns (id, session_id, number, digest, record, request) "
                f"SELECT ?, id, revision, ?, ?, ? FROM plugscope_sessions WHERE id = ? AND ({queued}) < {MAX_QUEUED} "
                "ON CONFLICT (id) DO NOTHING",
                (turn.id, digest, dump(turn), dump_request(self.request), turn.session_id, turn.session_id),
            ),
            (
                "INSERT INTO plugscope_claims (turn_id, session_id, number, holder, expires, steers, parent, lives) "
                "SELECT id, session_id, number, ?, ?, ?, ?, 0 FROM plugscope_turns "
                f"WHERE id = ? AND number = {_REVISION} RETURNING number",
                (self.holder, self._expires, int(steer), self.parent, turn.id),
            ),
        )
        if claimed:
            self.number, self.first = claimed[0][0], not ahead
        elif ahead >= MAX_QUEUED:
            raise SessionError(f"The session has {MAX_QUEUED:,} prompts queued. Wait for them, or interrupt it.")
        return bool(claimed)

    def serve_stream(self, request: Request) -> None:
        """Store the Location's events from now on, if a stream follows a request that was taken from the store."""
        if request.streamed and isinstance(self.events, JournaledBus):
            self.events.keep()

    @classmethod
    async def take_over(cls, worker: Worker, events: EventBus, standing: Standing, *, to_run: bool) -> Claim | None:
        """The claim, if it is free and nobody has been quicker. Unless it is `to_run`, only if its turn is to end."""
        if not worker.may_take(standing.holder, standing.expires):
            return None
        select = (
            "SELECT record, request, lives, interrupted FROM plugscope_turns JOIN plugscope_claims ON turn_id = id "
            "WHERE id = ?"
        )
        for record, request, lives, interrupted in await worker.database.read(select, standing.turn_id):
            claim = cls(worker, events, load(record, Turn), load_request(request))
            claim.orphaned = claim.turn.status == "running"
            claim.lives = lives and lives - 1 if claim.orphaned else 0
            if (to_run or interrupted or claim.has_crashed) and await claim._swap(standing):
                return claim
        return None

    @property
    def has_crashed(self) -> bool:
        """Whether its worker died while it ran, and it has no life left in which to go on."""
        return self.orphaned and not self.lives

    async def _swap(self, standing: Standing) -> bool:
        lives = "CASE WHEN lives > 0 THEN lives - 1 ELSE lives END" if self.orphaned else "COALESCE(lives, 0)"
        swap = (  # every write moves `expires`, so its holder has not come back if this matches
            f"UPDATE plugscope_claims SET holder = ?, expires = ?, lives = {lives} WHERE turn_id = ? AND holder = ? "
            "AND expires = ? RETURNING number, interrupted, parent, lives, progress, "
            "(SELECT record FROM plugscope_turns WHERE id = turn_id)"
        )
        give_back = "UPDATE plugscope_claims SET holder = ?, expires = ? WHERE turn_id = ? AND holder = ?"
        id, holder, expires, _ = standing
        await join_journal(self.database, self.events)  # or its readers on other workers would miss the turn
        self._expires = time.time() + self.worker.seconds
        with unfenced():
            try:
                [taken] = await self.database.write((swap, (self.holder, self._expires, id, holder, expires)))
            except anyio.get_cancelled_exc_class():  # a write that is cancelled still commits
                with suppress(StoreError):
                    await uninterruptible(wait(self.database.write((give_back, (holder, expires, id, self.holder)))))
                self.database.notifier.notify(UNCLAIMED)
                raise
        if not taken:
            return False
        self.number, interrupted, self.parent, self.lives, progress, record = taken[0]
        self.turn, self.progress = load(record, Turn), progress and load(progress, object)
        if interrupted:
            self.interrupt()
        return True

    async def write(self, *statements: Statement) -> Sequence[Rows]:
        """Renew the claim and run the statements, in one transaction. Raises Interrupted if it is no longer ours."""
        await flush_events(self.events)  # or another worker could see the write, and act, before the turn's events
        expires = time.time() + self.worker.seconds
        with unfenced():
            return self._renewed(await self.database.write(*self._fenced(statements, expires)), expires)

    async def write_and_emit(
        self, statements: Sequence[Statement], announce: Callable[[list[Rows]], Sequence[Event]]
    ) -> Sequence[Rows]:
        """As `write`, with the events that tell of it. `announce` is given the rows of the statements."""
        expires = time.time() + self.worker.seconds
        with unfenced():
            rows = await write_and_emit(
                self.database,
                self.events,
                self._fenced(statements, expires),
                lambda rows: announce(rows[1:]) if rows[0] else (),
            )
        return self._renewed(rows, expires)

    def _fenced(self, statements: Sequence[Statement], expires: float) -> list[Statement]:
        fence = (self.turn.id, self.holder)
        renew = (_RENEW, (expires, dump(self.progress), *fence))
        return [renew, *[(sql, (*values, *fence)) for sql, values in statements]]

    def _renewed(self, rows: list[Rows], expires: float) -> Sequence[Rows]:
        renewed, *results = rows
        if not renewed:
            self.lose()
            raise Interrupted("Another worker took this turn over, or its session was removed.")
        interrupted, lives, revision = renewed[0]
        # The writes of calls that run side by side return in any order.
        self.lives = lives or self.lives
        self.revision, self._expires = max(self.revision, revision), max(self._expires, expires)
        if interrupted:
            self.interrupt()
        return results

    @staticmethod
    async def renew(claims: Sequence[Claim]) -> None:
        """Put off the expiry of some of one session's. This may cross a claim's last write, so it concludes nothing."""
        worker, by_holder = claims[0].worker, {claim.holder: claim for claim in claims}
        expires, holders = time.time() + worker.seconds, ", ".join("?" * len(claims))
        ours = f"session_id = ? AND holder IN ({holders})"
        renew = f"UPDATE plugscope_claims SET expires = ? WHERE {ours} RETURNING holder"
        [renewed] = await worker.database.write((renew, (expires, claims[0].turn.session_id, *by_holder)))
        for (holder,) in renewed:
            by_holder[holder]._expires = max(by_holder[holder]._expires, expires)

    async def confirm(self) -> None:
        """Return once no other worker can have the turn. One that was frozen finds out here, before a tool starts."""
        while time.time() >= self._expires:
            await self.write()

    async def append(self, row: Sequence[Any], *also: Statement) -> None:
        """Store a message, after these statements and in one transaction with them."""
        await (self.write(*also, MESSAGE.fenced(row)) if also else self.insert(MESSAGE, row))

    async def insert(self, insert: Insert, row: Sequence[Any]) -> None:
        """Store a row: by one fenced statement, unless the claim is due for renewal, has lives or has news."""
        sql = f"{insert.head} {_QUIET} {self.database.row_lock} {insert.on_conflict}"
        await flush_events(self.events)
        with unfenced():
            [stored] = await self.database.write(
                (sql, (*row, self.turn.id, self.holder, self.worker.renew_at, self.revision))
            )
        if not stored:
            await self.write(insert.fenced(row))

    def recording(self, turn: Turn) -> Statement:
        """The statement, for `write`, that stores the turn's record."""
        return f"UPDATE plugscope_turns SET record = ? WHERE id = ? AND {HELD}", (dump(turn), turn.id)

    async def park(self, turn: Turn, *told: Event) -> None:
        """Record the turn and let go of it. It is due at once, unless all that it waits for is still to come."""
        if turn.status == "queued":
            waits = "EXISTS (SELECT 1 FROM plugscope_claims WHERE session_id = ? AND number < ?)"
            values = [turn.session_id, self.number]
        else:
            ids = ", ".join("?" * len(self.awaits)) or "NULL"
            waits = (
                f"(SELECT count(*) FROM plugscope_questions WHERE id IN ({ids}) AND answer IS NULL) + "
                f"(SELECT count(*) FROM plugscope_claims WHERE turn_id IN ({ids})) = {len(self.awaits) or 1}"
            )
            values = [*self.awaits] * 2
        let_go = (
            f"UPDATE plugscope_claims SET holder = '{NOBODY}', "
            f"expires = CASE WHEN interrupted = 0 AND {waits} THEN {NEVER} ELSE {DUE} END "
            "WHERE turn_id = ? AND holder = ? RETURNING expires"
        )
        statements = [(LOCK_SESSION, [turn.session_id]), self.recording(turn), (let_go, values)]
        *_, [(expires,)] = await self.write_and_emit(statements, lambda _: told)
        self.database.notifier.notify(turn.id)
        if expires == DUE:
            self.database.notifier.notify(UNCLAIMED)
