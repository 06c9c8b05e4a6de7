"""Turns: queueing a turn, and waiting for its end on whichever worker it runs."""

from __future__ import annotations

from contextlib import suppress

import anyio.lowlevel

from plugscope.kernel import Work
from plugscope_api import (
    BudgetExceeded,
    OutputError,
    Reply,
    SessionError,
    StoreError,
    Turn,
    TurnFailed,
    UnknownSession,
)
from plugscope_runtime import uninterruptible, wait

from ..activities import trace_context
from .claims import Claim, Standing
from .dispatcher import DETACHED, Dispatcher, interruption, suspendable_call
from .heartbeat import Heartbeat
from .loop import Loop, Services
from .records import Request, load
from .running import Running, within

MAX_CHILDREN = 200
_KEPT_ERRORS = {kind.__name__: kind for kind in (BudgetExceeded, OutputError)}


def loop_around(session_id: str) -> Loop | None:
    """The session's running turn, if the calling code is part of it: one of its tools or hooks, or a child's."""
    return next((r.loop for r in within.get() if r.loop and r.claim.turn.session_id == session_id), None)


class Turns:
    """The turns of one Location's sessions, as their callers see them."""

    def __init__(self, heartbeat: Heartbeat, work: Work, services: Services) -> None:
        self.dispatcher = Dispatcher(heartbeat, work, services)
        self._worker = heartbeat.worker
        self._services = services

    def claim(self, turn: Turn, request: Request) -> Claim:
        """A claim on a new turn, to `enqueue`."""
        if trace := trace_context(self._services.registry.activities, turn.session_id):
            request.extra["trace"] = trace
        return Claim(self._worker, self._services.events, turn, request)

    async def find(self, session_id: str, id: str, digest: str | None = None) -> Turn | None:
        """The turn with this id, if any. Raises SessionError if it was stored with another `digest`."""
        select = "SELECT record, digest FROM plugscope_turns WHERE session_id = ? AND id = ?"
        for record, stored in await self._worker.database.read(select, session_id, id):
            if digest not in (None, stored):
                raise SessionError("This key came with a different prompt before. Give each prompt a key of its own.")
            return load(record, Turn)
        return None

    async def enqueue(self, claim: Claim, digest: str, *, detached: bool, steer: bool = False) -> bool:
        """Store a turn, unless its id is taken. If it is not `detached`, the caller must `run` it at once."""
        if not detached and (call := suspendable_call()):
            claim.parent, top = call.claim.turn.id, within.get()[0]
            if (count := top.children + 1) > MAX_CHILDREN:
                raise SessionError(f"One prompt may start {MAX_CHILDREN} subagents. Do the rest without.")
            top.children = count
        try:
            stored = await claim.enqueue(digest, steer=steer)
            if stored and detached:
                self.dispatcher.start(Running(claim, self._services, detached=True))
            return stored
        except BaseException:  # a write that is cancelled still commits
            await self.dispatcher.end_now(Running(claim, self._services, detached=False))
            raise

    async def run(self, claim: Claim) -> Reply:
        """See a claimed turn to its end, wherever it is resumed, and give its reply. Cancelling this cancels it."""
        turn, running = claim.turn, Running(claim, self._services, detached=DETACHED.get())
        if running.detached:
            await self.dispatcher.start(running).done.wait()
            if running.error is not None and not running.parks:
                raise running.error
            return await self.reply(turn.session_id, turn.id)

        async def take_back(standing: Standing) -> Claim | None:
            return await self.dispatcher.take(standing, to_run=True)

        self.dispatcher.ours.add(turn.id)
        if call := suspendable_call() if claim.parent else None:
            call.children.add(turn.id)
            claim.above = call.claim
        try:
            while (reply := await self.dispatcher.run(running)) is None and (
                taken := await self.dispatcher.watch(turn.id, take_back)
            ):
                taken.request = claim.request  # which knows the class of its output
                taken.above = claim.above
                running = Running(taken, self._services, detached=False)
        except BaseException:
            self.dispatcher.ours.discard(turn.id)
            if running.parks and not (self._worker.draining or claim.cut_off or (call and call.goes_on)):
                await uninterruptible(wait(self.dispatcher.cancel(turn.id)))
            raise
        finally:
            self.dispatcher.ours.discard(turn.id)
            if call:
                call.children.discard(turn.id)
        return reply or await self.reply(turn.session_id, turn.id)

    async def reply(self, session_id: str, id: str) -> Reply:
        """Wait for a turn, on any worker, and give its reply or raise its failure."""
        if await self.find(session_id, id):
            await self.dispatcher.watch(id, self.dispatcher.adopt)
        match await self.find(session_id, id):
            case None:
                raise UnknownSession(f"The session {session_id} has no turn {id!r}.")
            case Turn(reply=Reply() as reply):
                return reply
            case Turn(joined=str() as joined):
                return await self.reply(session_id, joined)
            case Turn(status="cancelled"):
                raise interruption()
            case Turn(error_type=str() as kind) as turn if kind in _KEPT_ERRORS:
                raise _KEPT_ERRORS[kind](turn.error)
            case turn:
                raise TurnFailed(f"The turn {turn.status}: {turn.error}")

    async def interrupt(self, session_id: str) -> None:
        """Cancel a session's turns, on any worker, and wait until that is recorded."""
        flagged = await self.dispatcher.flag("session_id", session_id)
        if not loop_around(session_id):  # which would wait for itself
            for id in flagged:
                await self.dispatcher.watch(id, self.dispatcher.adopt)

    async def recover(self, session_id: str) -> None:
        """End the session's first turn if it has died with its worker, so that a reader sees how things stand."""
        for standing in await self.dispatcher.standing("session_id = ? ORDER BY number LIMIT 1", session_id):
            with suppress(StoreError):  # a full disk does not stop reading
                await self.dispatcher.adopt(standing, to_run=False)

    async def recover_all(self) -> None:
        """As `sweep`, but wait to see whether the holders of claims that have only just run out renew them."""
        if await self.dispatcher.sweep():
            await anyio.sleep(self._worker.patience)
            await self.dispatcher.sweep()
