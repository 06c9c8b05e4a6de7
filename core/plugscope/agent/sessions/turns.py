"""The turns of one Location: queueing them, waiting for them, and taking over those that no worker has."""

from __future__ import annotations

import builtins
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from typing import TypeVar

import anyio.lowlevel

from plugscope.kernel import Work, logger, trace
from plugscope.store import Database, location_key, unfenced
from plugscope_api import (
    BudgetExceeded,
    HostClosed,
    Interrupted,
    OutputError,
    Reply,
    SessionError,
    StoreError,
    StoreUnavailable,
    Turn,
    TurnFailed,
    UnknownSession,
    waiting_for_person,
)
from plugscope_runtime import Scope, uninterruptible, wait

from ..activities import TurnActivity, trace_context
from ..holders import NEVER, NOBODY, is_dead
from ..permission import stored_call
from .calls import ModelCall
from .claims import STANDING, Claim, Standing
from .ending import INTERRUPT
from .heartbeat import Heartbeat
from .loop import Loop, Services
from .records import Request, load
from .running import Running, within

A = TypeVar("A")

MAX_CHILDREN = 200
MAX_ADOPTED = 1024
_AHEAD = "SELECT turn_id FROM plugscope_claims WHERE session_id = ? AND number < ? ORDER BY number DESC LIMIT 1"
_KEPT_ERRORS = {kind.__name__: kind for kind in (BudgetExceeded, OutputError)}

DETACHED = ContextVar("plugscope.detached", default=False)
"""Whether a turn that is waited for runs by itself all the same, as a sent one does, and so outlives its caller."""


def loop_around(session_id: str) -> Loop | None:
    """The session's running turn, if the calling code is part of it: one of its tools or hooks, or a child's."""
    return next((r.loop for r in within.get() if r.loop and r.claim.turn.session_id == session_id), None)


class Turns:
    """The turns of one Location's sessions."""

    def __init__(self, database: Database, heartbeat: Heartbeat, work: Work, services: Services) -> None:
        self._database = database
        self._heartbeat = heartbeat
        self._worker = heartbeat.worker
        self._work = work
        self._services = services
        self.running: dict[Running, str] = {}
        """The session of each turn that is running here, until its last event has been emitted."""
        self._ours: set[str] = set()
        """Turns that a task here sees to, though their claim may be parked, or have run out while the machine slept."""
        self._unrecorded: dict[str, Running] = {}
        """Turns that have stopped here, but whose record the store would not take, as when the disk is full."""
        self._worker.look()

    def claim(self, turn: Turn, request: Request) -> Claim:
        """A claim on a new turn, to `enqueue`."""
        if trace := trace_context(self._services.registry.activities, turn.session_id):
            request.extra["trace"] = trace
        return Claim(self._worker, self._services.events, turn, request)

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
        if not detached and (call := _suspendable_call()):
            claim.parent, top = call.claim.turn.id, within.get()[0]
            if (count := top.children + 1) > MAX_CHILDREN:
                raise SessionError(f"One prompt may start {MAX_CHILDREN} subagents. Do the rest without.")
            top.children = count
        try:
            stored = await claim.enqueue(digest, steer=steer)
            if stored and detached:
                self._start(claim)
            return stored
        except BaseException:  # a write that is cancelled still commits
            await self._end_now(Running(claim, self._services, detached=False))
            raise

    async def run(self, claim: Claim) -> Reply:
        """See a claimed turn to its end, wherever it is resumed, and give its reply. Cancelling this cancels it."""
        turn, running = claim.turn, Running(claim, self._services, detached=DETACHED.get())
        if running.detached:
            await self._work.spawn(self._run_detached, running).done.wait()
            if running.error is not None and not running.parks:
                raise running.error
            return await self.reply(turn.session_id, turn.id)

        async def take_back(standing: Standing) -> Claim | None:
            return await self._take(standing, to_run=True)

        self._ours.add(turn.id)
        try:
            while (reply := await self._run(running)) is None and (taken := await self._watch(turn.id, take_back)):
                taken.request = claim.request  # which knows the class of its output
                running = Running(taken, self._services, detached=False)
        except BaseException:
            self._ours.discard(turn.id)
            call = _suspendable_call() if claim.parent else None
            if running.parks and not (self._worker.draining or (call and call.goes_on)):
                await uninterruptible(wait(self._cancel(turn.id)))
            raise
        finally:
            self._ours.discard(turn.id)
        return reply or await self.reply(turn.session_id, turn.id)

    async def reply(self, session_id: str, id: str) -> Reply:
        """Wait for a turn, on any worker, and give its reply or raise its failure."""
        if await self.find(session_id, id):
            await self._watch(id, self._adopt)
        match await self.find(session_id, id):
            case None:
                raise UnknownSession(f"The session {session_id} has no turn {id!r}.")
            case Turn(reply=Reply() as reply):
                return reply
            case Turn(joined=str() as joined):
                return await self.reply(session_id, joined)
            case Turn(status="cancelled"):
                raise _interrupted()
            case Turn(error_type=str() as kind) as turn if kind in _KEPT_ERRORS:
                raise _KEPT_ERRORS[kind](turn.error)
            case turn:
                raise TurnFailed(f"The turn {turn.status}: {turn.error}")

    async def interrupt(self, session_id: str) -> None:
        """Cancel a session's turns, on any worker, and wait until that is recorded."""
        flagged = await self._flag("session_id", session_id)
        if not loop_around(session_id):  # which would wait for itself
            for id in flagged:
                await self._watch(id, self._adopt)

    async def recover(self, session_id: str) -> None:
        """End the session's first turn if it has died with its worker, so that a reader sees how things stand."""
        for standing in await self._standing("session_id = ? ORDER BY number LIMIT 1", session_id):
            with suppress(StoreError):  # a full disk does not stop reading
                await self._adopt(standing, to_run=False)

    async def recover_all(self) -> None:
        """As `sweep`, but wait to see whether the holders of claims that have only just run out renew them."""
        if await self.sweep():
            await anyio.sleep(self._worker.patience)
            await self.sweep()

    async def sweep(self) -> bool:
        """Take over every turn in the Location that is due, or whose worker has died. Says whether any is in doubt."""
        here = "(SELECT location FROM plugscope_sessions WHERE id = session_id) = ?"
        key, in_doubt = location_key(self._services.events.location), False
        for standing in await self._standing(f"expires < {NEVER} AND {here} ORDER BY number", key):
            has_room = self._can_run and len(self._heartbeat) < MAX_ADOPTED
            if standing.turn_id not in self._ours and (has_room or standing.holder != NOBODY):
                await self._adopt(standing, to_run=has_room)
                in_doubt |= is_dead(*standing[1:3]) and not self._worker.may_take(*standing[1:3])
        return in_doubt

    async def _standing(self, condition: str, value: str) -> builtins.list[Standing]:
        rows = await self._database.read(f"SELECT {STANDING} FROM plugscope_claims WHERE {condition}", value)
        return [Standing(*row) for row in rows]

    async def _run(self, running: Running) -> Reply | None:
        """Gives None if the turn has been parked."""
        claim, reply = running.claim, None
        turn, request = claim.turn, claim.request
        activities, trace = self._services.registry.activities, request.extra.get("trace")
        token = within.set((*within.get(), running))
        self.running[running] = turn.session_id
        with TurnActivity(activities, turn.session_id, turn.id, request.agent, trace) as activity:
            try:
                async with Scope(turn.id) as scope:
                    scope.defer(self._end, running)
                    with self._heartbeat.watch(claim), claim.stop:
                        if not (claim.interrupted or claim.has_crashed):
                            reply = await running.attempt(self._wait_in_line)
            finally:
                within.reset(token)
                del self.running[running]
                activity.name, activity.suspended = running.agent or activity.name, running.parks
            if reply is None and not running.parks:
                raise _interrupted()
        return reply

    def _start(self, claim: Claim, *, inherit: bool = True) -> None:
        running = Running(claim, self._services, detached=True)
        self.running[running] = claim.turn.session_id  # its task may not begin at once
        self._work.spawn(self._run_detached, running, inherit=inherit)

    async def _run_detached(self, running: Running) -> None:
        within.set(())
        stored_call.set(None)
        DETACHED.set(False)
        self._ours.add(id := running.claim.turn.id)
        try:
            with unfenced():
                await self._run(running)
        except Exception as error:  # it is in the turn's record, its event and the log
            running.error = error
        finally:
            self._ours.discard(id)
            running.claim.on_leave()
            if running.parks:  # it may have fallen due while it was still ours
                self._worker.look()

    async def _wait_in_line(self, running: Running) -> None:
        """Return when no turn is ahead of it, or when there is no point in this worker's keeping it."""
        claim, worker = running.claim, self._worker

        def leaves() -> bool:
            return running.detached and worker.shares and worker.draining

        async def look(ahead: Standing) -> bool | None:
            running.parks = leaves() or (running.detached and ahead.parked)
            if not running.parks:
                await self._adopt(ahead)
            return running.parks or None

        while not running.parks and (rows := await self._database.read(_AHEAD, claim.turn.session_id, claim.number)):
            await self._watch(rows[0][0], look)
        running.parks |= leaves()

    async def _watch(self, id: str, look: Callable[[Standing], Awaitable[A | None]]) -> A | None:
        """Wait until a turn has ended, or until `look`, which is shown its claim at each change, gives something."""
        call = _suspendable_call()
        with self._database.notifier.listening(id) as listener:
            while True:
                with ExitStack() as waiting:
                    with suppress(StoreUnavailable):  # a turn can take days, and so can meet an outage
                        if not (found := await self._standing("turn_id = ?", id)):
                            return None
                        if (result := await look(standing := found[0])) is not None:
                            return result
                        if self._work.closing and standing.holder == NOBODY:
                            raise HostClosed(f"the Host is closing. The turn {id} is stored, and goes on with another.")
                        if call and standing.parent == call.claim.turn.id:
                            waiting.enter_context(call.calls.waiting(id))
                        if standing.parked:
                            waiting.enter_context(waiting_for_person())
                    await listener.wait()
                await anyio.lowlevel.checkpoint_if_cancelled()

    @property
    def _can_run(self) -> bool:
        """A turn that was taken over while a guard is down would only fail."""
        return not (self._worker.draining or self._work.closing or self._services.registry.current.missing)

    async def _take(self, standing: Standing, *, to_run: bool) -> Claim | None:
        to_run = to_run and self._can_run
        claim = await Claim.take_over(self._worker, self._services.events, standing, to_run=to_run)
        if claim is not None:
            claim.serve_stream(claim.request)
        if claim is not None and standing.holder != NOBODY:
            ids = {"location": str(self._services.events.location), "session": claim.turn.session_id}
            outcome = "crashed" if claim.has_crashed else "cancelled" if claim.interrupted else "goes on"
            _, pid, machine = standing.holder.split(" ", 2)
            logger(**ids, turn=claim.turn.id).warning("turn taken over", outcome=outcome, pid=pid, machine=machine)
        return claim

    async def _adopt(self, standing: Standing, *, to_run: bool = True) -> None:
        """Take a turn if no worker has it, and end it or start it."""
        if unrecorded := self._unrecorded.pop(standing.turn_id, None):
            return await self._end_now(unrecorded)
        if standing.turn_id in self._ours or (claim := await self._take(standing, to_run=to_run)) is None:
            return
        if claim.interrupted or claim.has_crashed or self._work.closing:
            running = Running(claim, self._services, detached=True)
            running.parks = not claim.has_crashed
            await self._end_now(running)
        else:
            self._start(claim, inherit=False)  # whoever noticed it did not ask for it

    async def _flag(self, column: str, value: str) -> builtins.list[str]:
        flag = f"{INTERRUPT} WHERE {column} = ? RETURNING turn_id"
        [flagged] = await self._database.write((flag, [value]))
        for (id,) in flagged:
            self._database.notifier.notify(id)
        return [id for (id,) in flagged]

    async def _cancel(self, id: str) -> None:
        with unfenced():
            await self._end_unheld(await self._flag("turn_id", id))

    async def _end_unheld(self, interrupted: Sequence[str]) -> None:
        """End those that no worker has. The workers of the others hear of it."""
        for id in interrupted:
            for standing in await self._standing("turn_id = ?", id):
                await self._adopt(standing, to_run=False)

    async def _end_now(self, running: Running) -> None:
        await uninterruptible(wait(self._end(running)))

    async def _end(self, running: Running) -> None:
        claim = running.claim
        try:
            children = await running.end()
        except Exception as error:
            running.log.error("turn was not recorded", exception=trace(error))
            if claim.number:  # whoever next looks at it tries again, and need not outwait its claim
                self._unrecorded[claim.turn.id] = running
            raise
        await self._end_unheld(children)


def _suspendable_call() -> ModelCall | None:
    call = stored_call.get()
    return call if isinstance(call, ModelCall) and call.suspendable else None


def _interrupted() -> Interrupted:
    return Interrupted("The turn was interrupted. What it had done is kept, and the session can go on.")
