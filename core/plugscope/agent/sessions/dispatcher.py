"""Dispatcher: runs the turns that this worker has in one Location, and takes over those that no worker has."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from typing import Never, TypeVar

from plugscope.kernel import Work, logger, trace
from plugscope.store import location_key, unfenced
from plugscope_api import (
    HostClosed,
    Interrupted,
    Reply,
    StoreUnavailable,
    waiting_for_person,
)
from plugscope_runtime import Fiber, Scope, uninterruptible, wait
from plugscope_runtime.lowlevel import Latch

from ..activities import TurnActivity
from ..holders import NEVER, NOBODY, is_dead
from ..permission import stored_call
from .calls import ModelCall
from .claims import STANDING, Claim, Standing
from .ending import INTERRUPT
from .heartbeat import Heartbeat
from .loop import Services
from .running import Running, within

A = TypeVar("A")

MAX_ADOPTED = 1024
_AHEAD = "SELECT turn_id FROM plugscope_claims WHERE session_id = ? AND number < ? ORDER BY number DESC LIMIT 1"

DETACHED = ContextVar("plugscope.detached", default=False)
"""Whether a turn that is waited for runs by itself all the same, as a sent one does, and so outlives its caller."""


class Dispatcher:
    """A Location's turns, as one worker sees them."""

    def __init__(self, heartbeat: Heartbeat, work: Work, services: Services) -> None:
        self._heartbeat = heartbeat
        self._worker = heartbeat.worker
        self._database = heartbeat.worker.database
        self._work = work
        self._services = services
        self.running: dict[Running, str] = {}
        """The session of each turn that is running here, until its last event has been emitted."""
        self.ours: set[str] = set()
        """Turns that a task here sees to, though their claim may be parked, or have run out while the machine slept."""
        self._in_line: dict[str, Latch] = {}
        """Those that wait for the one ahead. Each latch is set when its turn leaves the line."""
        self._unrecorded: dict[str, Running] = {}
        """Turns that have stopped here, but whose record the store would not take, as when the disk is full."""
        self._worker.look()

    async def run(self, running: Running) -> Reply | None:
        """Run a claimed turn in the caller's task, and record its end however it comes. Gives None if it is parked."""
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
                raise interruption()
        return reply

    def start(self, running: Running, *, inherit: bool = True) -> Fiber[None, Never]:
        """Run a turn in a task of its own. Unless it is to `inherit` them, it sees none of the caller's ContextVars."""
        self.running[running] = running.claim.turn.session_id  # its task may not begin at once
        return self._work.spawn(self._run_detached, running, inherit=inherit)

    async def _run_detached(self, running: Running) -> None:
        within.set(())
        stored_call.set(None)
        DETACHED.set(False)
        self.ours.add(id := running.claim.turn.id)
        try:
            with unfenced():
                await self.run(running)
        except Exception as error:  # it is in the turn's record, its event and the log
            running.error = error
        finally:
            self.ours.discard(id)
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
                await self.adopt(ahead)
            return running.parks or None

        left = self._in_line[claim.turn.id] = Latch()
        try:
            while not running.parks and (
                rows := await self._database.read(_AHEAD, claim.turn.session_id, claim.number)
            ):
                # Only the first in line here watches the store, or a long queue would keep it busy.
                await (ahead.wait() if (ahead := self._in_line.get(rows[0][0])) else self.watch(rows[0][0], look))
        finally:
            del self._in_line[claim.turn.id]
            left.set()
        running.parks |= leaves()

    async def watch(self, id: str, look: Callable[[Standing], Awaitable[A | None]]) -> A | None:
        """Wait until a turn has ended, or until `look`, which is shown its claim at each change, gives something."""
        call = suspendable_call()
        with self._database.notifier.listening(id) as listener:
            while True:
                with ExitStack() as waiting:
                    with suppress(StoreUnavailable):  # a turn can take days, and so can meet an outage
                        if not (found := await self.standing("turn_id = ?", id)):
                            return None
                        if (result := await look(standing := found[0])) is not None:
                            return result
                        # To a turn this would be a defect. It is suspended, or stopped after the grace period.
                        if self._work.closing and standing.holder == NOBODY and not within.get():
                            raise HostClosed(f"the Host is closing. The turn {id} is stored, and goes on with another.")
                        if call and standing.parent == call.claim.turn.id:
                            waiting.enter_context(call.waiting(id))
                        if standing.parked:
                            waiting.enter_context(waiting_for_person())
                    await listener.wait()
                if call:
                    await call.claim.stay_if_suspending()

    async def sweep(self) -> bool:
        """Take over every turn in the Location that is due, or whose worker has died. Says whether any is in doubt."""
        here = "(SELECT location FROM plugscope_sessions WHERE id = session_id) = ?"
        key, in_doubt = location_key(self._services.events.location), False
        for standing in await self.standing(f"expires < {NEVER} AND {here} ORDER BY number", key):
            has_room = self._can_run and len(self._heartbeat) < MAX_ADOPTED
            if standing.turn_id not in self.ours and (has_room or standing.holder != NOBODY):
                await self.adopt(standing, to_run=has_room)
                in_doubt |= is_dead(*standing[1:3]) and not self._worker.may_take(*standing[1:3])
        return in_doubt

    async def standing(self, condition: str, value: str) -> list[Standing]:
        """The claims that meet a condition of SQL with one parameter."""
        rows = await self._database.read(f"SELECT {STANDING} FROM plugscope_claims WHERE {condition}", value)
        return [Standing(*row) for row in rows]

    @property
    def _can_run(self) -> bool:
        """A turn that was taken over while a guard is down would only fail."""
        return not (self._worker.draining or self._work.closing or self._services.registry.current.missing)

    async def take(self, standing: Standing, *, to_run: bool) -> Claim | None:
        """The claim, if no worker has it."""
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

    async def adopt(self, standing: Standing, *, to_run: bool = True) -> None:
        """Take a turn if no worker has it, and end it or start it."""
        if unrecorded := self._unrecorded.pop(standing.turn_id, None):
            return await self.end_now(unrecorded)
        if standing.turn_id in self.ours or (claim := await self.take(standing, to_run=to_run)) is None:
            return
        running = Running(claim, self._services, detached=True)
        if claim.interrupted or claim.has_crashed or self._work.closing:
            running.parks = not claim.has_crashed
            await self.end_now(running)
        else:
            self.start(running, inherit=False)  # whoever noticed it did not ask for it

    async def flag(self, column: str, value: str) -> list[str]:
        """Mark the turns with this value as interrupted, tell their workers, and give their ids."""
        flag = f"{INTERRUPT} WHERE {column} = ? RETURNING turn_id"
        [flagged] = await self._database.write((flag, [value]))
        for (id,) in flagged:
            self._database.notifier.notify(id)
        return [id for (id,) in flagged]

    async def cancel(self, id: str) -> None:
        """Interrupt a turn, and end it if no worker has it."""
        with unfenced():
            await self._end_unheld(await self.flag("turn_id", id))

    async def _end_unheld(self, interrupted: Sequence[str]) -> None:
        """End those that no worker has. The workers of the others hear of it."""
        for id in interrupted:
            for standing in await self.standing("turn_id = ?", id):
                await self.adopt(standing, to_run=False)

    async def end_now(self, running: Running) -> None:
        """Record a turn that is not going to run here, even if the caller is cancelled."""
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


def suspendable_call() -> ModelCall | None:
    """The model's call that the running code is part of, if it can be suspended with a turn that it waits for."""
    call = stored_call.get()
    return call if isinstance(call, ModelCall) and call.suspendable else None


def interruption() -> Interrupted:
    """What the caller of a cancelled turn is told."""
    return Interrupted("The turn was interrupted. What it had done is kept, and the session can go on.")
