"""A turn, from its place in its session's queue to its recorded end."""

from __future__ import annotations

from contextlib import suppress
from contextvars import ContextVar

import anyio.lowlevel
from attrs import define, evolve

from plugscope.kernel import Work
from plugscope.store import Database
from plugscope_api import (
    Interrupted,
    ModelError,
    Reply,
    SessionError,
    StoreError,
    Turn,
    TurnFailed,
    TurnStarted,
    Unavailable,
    UnknownSession,
)
from plugscope_runtime import Scope, uninterruptible, wait

from .claims import Claim
from .heartbeat import Heartbeat
from .history import History, repairs
from .loop import Loop, Services, name_defect
from .records import Request, load

_AHEAD = "SELECT turn_id FROM plugscope_claims WHERE session_id = ? AND number < ? ORDER BY number DESC LIMIT 1"


@define
class Running:
    """A turn that this worker has claimed, and how far it has come."""

    claim: Claim
    loop: Loop | None = None
    """Set for as long as the turn is taking steps."""
    outcome: Turn | None = None
    orphaned: bool = False
    """Whether its worker died while it ran, perhaps with events yet to store."""


_within: ContextVar[tuple[Running, ...]] = ContextVar("plugscope.turns", default=())


def loop_around(session_id: str) -> Loop | None:
    """The session's running turn, if the calling code is part of it: one of its tools or hooks, or a child's."""
    return next((r.loop for r in _within.get() if r.loop and r.claim.turn.session_id == session_id), None)


class Turns:
    """The turns of one Location's sessions: queueing, running, awaiting and recovering them."""

    def __init__(self, database: Database, heartbeat: Heartbeat, work: Work, services: Services) -> None:
        self._database = database
        self._heartbeat = heartbeat
        self._work = work
        self._services = services
        self._ours: set[str] = set()
        """Turns that are alive here, though their claim may have run out while the machine slept."""
        self._unrecorded: dict[str, Running] = {}
        """Turns that have ended here, but whose end the store would not take, as when the disk is full."""

    def claim(self, turn: Turn, request: Request) -> Claim:
        """A claim on a new turn, to `enqueue`."""
        return Claim(self._database, turn, request)

    async def list(self, session_id: str) -> list[Turn]:
        """A session's turns, oldest first."""
        select = "SELECT record FROM plugscope_turns WHERE session_id = ? ORDER BY number"
        return [load(record, Turn) for (record,) in await self._database.read(select, session_id)]

    async def find(self, session_id: str, id: str, digest: str | None = None) -> Turn | None:
        """The turn with this id, if any. Raises SessionError if it was stored with another `digest`."""
        select = "SELECT record, digest FROM plugscope_turns WHERE session_id = ? AND id = ?"
        for record, stored in await self._database.read(select, session_id, id):
            if digest not in (None, stored):
                raise SessionError("This key came with a different prompt before. Give each prompt a key of its own.")
            return load(record, Turn)
        return None

    async def enqueue(self, claim: Claim, digest: str, *, detached: bool, steer: bool = False) -> bool:
        """Store a turn, unless its id is taken. If it is not `detached`, the caller must `run` it at once."""
        try:
            stored = await claim.enqueue(digest, steer=steer)
            if stored and detached:
                self._work.spawn(self._run_detached, claim)
            return stored
        except BaseException:  # a write that is cancelled still commits
            await self._end_now(Running(claim))
            raise

    async def run(self, claim: Claim) -> Reply:
        """Run a claimed turn once those ahead of it have ended, and record its end, however it comes."""
        running = Running(claim)
        token = _within.set((*_within.get(), running))
        self._ours.add(claim.turn.id)
        try:
            async with Scope(claim.turn.id) as scope:
                scope.defer(self._end, running)
                with self._heartbeat.watch(claim), claim.stop:
                    return await self._attempt(running)
        finally:
            self._ours.discard(claim.turn.id)
            _within.reset(token)
        raise _interrupted()

    async def reply(self, session_id: str, id: str) -> Reply:
        """Wait for a turn, on any worker, and give its reply or raise its failure."""
        if await self.find(session_id, id):
            await self._outwait(id)
        match await self.find(session_id, id):
            case None:
                raise UnknownSession(f"The session {session_id} has no turn {id!r}.")
            case Turn(reply=Reply() as reply):
                return reply
            case Turn(joined=str() as joined):
                return await self.reply(session_id, joined)
            case Turn(status="cancelled"):
                raise _interrupted()
            case turn:
                raise TurnFailed(f"The turn {turn.status}: {turn.error}")

    async def interrupt(self, session_id: str) -> None:
        """Cancel a session's turns, on any worker, and wait until that is recorded."""
        flag = "UPDATE plugscope_claims SET interrupted = 1 WHERE session_id = ? RETURNING turn_id"
        [flagged] = await self._database.write((flag, [session_id]))
        for (id,) in flagged:
            self._database.notifier.notify(id)
        if not loop_around(session_id):  # which would wait for itself
            for (id,) in flagged:
                await self._outwait(id)

    async def recover(self, session_id: str) -> None:
        """Take over the session's first turn if its worker has died, so that a reader sees how things stand."""
        select = "SELECT turn_id, holder, expires FROM plugscope_claims WHERE session_id = ? ORDER BY number LIMIT 1"
        for id, holder, expires in await self._database.read(select, session_id):
            with suppress(StoreError):  # a full disk does not stop reading
                await self._adopt(id, holder, expires, start=False)

    async def recover_all(self) -> None:
        """Take over every turn in the Location whose worker has died."""
        for id, holder, expires in await self._services.catalog.claims():
            await self._adopt(id, holder, expires, start=True)

    async def _outwait(self, id: str) -> None:
        """Return when a turn has ended, seeing to that if its worker dies."""
        select = "SELECT holder, expires FROM plugscope_claims WHERE turn_id = ?"
        with self._database.notifier.listening(id) as listener:
            while rows := await self._database.read(select, id):
                await self._adopt(id, rows[0][0], rows[0][1], start=True)
                await listener.wait()

    async def _adopt(self, id: str, holder: str, expires: float, *, start: bool) -> None:
        """End a dead worker's turn if it had begun. If it had not, nothing of it can run twice, so `start` it."""
        if unrecorded := self._unrecorded.pop(id, None):
            return await self._end_now(unrecorded)
        claim = None if id in self._ours else await Claim.take_over(self._database, id, holder, expires, queued=start)
        if claim is None:
            return
        if claim.turn.status == "running":
            crashed = evolve(claim.turn, status="crashed", error="its process died")
            await self._end_now(Running(claim, outcome=crashed, orphaned=True))
        elif claim.stop.cancel_called:
            await self._end_now(Running(claim))
        else:
            self._work.spawn(self._run_detached, claim, inherit=False)  # whoever noticed it did not ask for it

    async def _run_detached(self, claim: Claim) -> None:
        _within.set(())
        with suppress(SessionError, ModelError, StoreError):  # it is in the turn's record and its event
            await self.run(claim)

    async def _attempt(self, running: Running) -> Reply:
        claim = running.claim
        try:
            if not claim.first:
                while rows := await self._database.read(_AHEAD, claim.turn.session_id, claim.number):
                    await self._outwait(rows[0][0])
                await claim.write()  # an interrupt that ended the turn ahead may not have been heard here yet
                await anyio.lowlevel.checkpoint_if_cancelled()
            loop = running.loop = await self._begin(claim)
            prompt = claim.request.message
            reply = await (loop.compact() if prompt is None else loop.answer(prompt))
            running.outcome = evolve(claim.turn, status="completed", reply=reply)
            return reply
        except (SessionError, ModelError, StoreError) as error:
            running.outcome = evolve(claim.turn, status="failed", error=str(error).encode(errors="replace").decode())
            raise
        except Unavailable as error:  # a guard went down, so none of the step's hooks may be passed
            running.outcome = evolve(claim.turn, status="failed", error=str(error))
            raise SessionError(str(error)) from error
        except Exception as defect:
            running.outcome = evolve(claim.turn, status="crashed", error=name_defect(defect))
            raise
        finally:
            running.loop = None

    async def _begin(self, claim: Claim) -> Loop:
        session = await self._services.catalog.require(claim.turn.session_id)
        history = await History.load(self._database, session.id)
        turn = evolve(claim.turn, status="running")
        await history.take_in(claim, claim.request.message, claim.recording(turn))
        claim.turn = turn
        self._services.emit(TurnStarted, session.id, turn)
        return Loop(self._services, claim, session, history)

    async def _end_now(self, running: Running) -> None:
        await uninterruptible(wait(self._end(running)))

    async def _end(self, running: Running) -> None:
        try:
            await self._record_end(running)
        except StoreError:
            if running.claim.number:  # whoever next waits for it tries again, and need not outwait its claim
                self._unrecorded[running.claim.turn.id] = running
            raise

    async def _record_end(self, running: Running) -> None:
        claim = running.claim
        turn = running.outcome or evolve(claim.turn, status="cancelled")
        missing = []
        if claim.turn.status == "running" and turn.status == "cancelled":
            missing = await repairs(self._database, turn.session_id, "cancelled", "The call was cancelled.")
        elif claim.turn.status == "running" and turn.status != "completed":
            missing = await repairs(
                self._database, turn.session_id, "crashed", "The call's result was lost in a crash."
            )
        await claim.release(turn, missing, self._services.events, lost_events=running.orphaned)


def _interrupted() -> Interrupted:
    return Interrupted("The turn was interrupted. What it had done is kept, and the session can go on.")
