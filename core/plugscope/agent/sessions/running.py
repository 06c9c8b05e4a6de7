"""One worker's part in a turn: from a claim until the turn ends, or is parked."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Literal

import anyio.lowlevel
from attrs import evolve

from plugscope.kernel import logger, trace
from plugscope_api import (
    Gap,
    HostClosed,
    Interrupted,
    ModelError,
    Reply,
    SessionError,
    StoreError,
    StoreUnavailable,
    Turn,
    TurnResumed,
    TurnStarted,
    TurnSuspended,
    Unavailable,
)

from .calls import CallCancelled, name_defect
from .catalog import origin_in
from .claims import Claim
from .ending import record_end
from .history import History
from .loop import Loop, Services
from .step import Slot, Step

within: ContextVar[tuple[Running, ...]] = ContextVar("plugscope.turns", default=())
"""The turns that the running code is part of, the outermost first."""


class Running:
    """A turn that this worker has claimed, and how far it has come."""

    def __init__(self, claim: Claim, services: Services, *, detached: bool) -> None:
        self.claim = claim
        self.detached = detached
        """Whether it was only sent, so that no caller is there to hear that it did not run."""
        self.loop: Loop | None = None
        """Set for as long as the turn is taking steps."""
        self.agent: str | None = None
        self.children = 0
        """How many turns have been begun beneath it that can be suspended with it."""
        self.parks = False
        """Whether it is to be left for later, and not ended."""
        self.error: Exception | None = None
        """What a detached turn raised."""
        self._services = services
        self._outcome: Turn | None = None
        self.log = logger(location=str(services.events.location), session=claim.turn.session_id, turn=claim.turn.id)

    async def attempt(self, wait_in_line: Callable[[Running], Awaitable[None]]) -> Reply | None:
        """Run the turn once those ahead of it have ended. Gives None if it is to be parked."""
        claim = self.claim
        try:
            if claim.turn.status == "queued" and not claim.first:
                await wait_in_line(self)
                if self.parks:
                    return None
                await claim.write()  # an interrupt that ended the turn ahead may not have been heard here yet
                await anyio.lowlevel.checkpoint_if_cancelled()
            with claim.fence:
                reply = await self._take_steps()
            self._outcome = evolve(claim.turn, status="completed", reply=reply)
            return reply
        except (SessionError, ModelError, StoreError, Unavailable) as error:
            # A prompt that was acknowledged, or an answer, outlasts an outage and a guard that is down.
            passing = isinstance(error, StoreUnavailable | Unavailable)
            self.parks = passing and self.detached and (claim.turn.status == "queued" or bool(claim.lives))
            if not (self.parks or claim.fence.lost):
                self._fail("failed", str(error).encode(errors="replace").decode(), error)
                self.log.error("turn failed", error=type(error).__name__, reason=str(error))
            if isinstance(error, Unavailable):  # a guard went down, so none of the step's hooks may be passed
                raise SessionError(str(error)) from error
            raise
        except HostClosed:
            raise
        except Exception as defect:
            self._fail("crashed", name_defect(defect), defect)
            self.log.error("turn crashed", exception=trace(defect))
            raise
        finally:
            self.loop = None

    def _fail(self, status: Literal["failed", "crashed"], why: str, error: BaseException) -> None:
        self._outcome = evolve(self.claim.turn, status=status, error=why, error_type=type(error).__name__)

    async def _take_steps(self) -> Reply:
        claim, services = self.claim, self._services
        session = await services.catalog.require(claim.turn.session_id)
        self.agent = claim.request.agent or session.agent
        history = await History.load(claim.database, session.id)
        turn, here = evolve(claim.turn, status="running"), services.events.location
        if claim.turn.status == "queued":
            await history.take_in(claim, claim.request.message, claim.recording(turn))
            claim.turn = turn
            services.events.emit(TurnStarted(here, session.id, turn))
            self.loop = Loop(services, claim, session, history)
            prompt = claim.request.message
            return await (self.loop.compact() if prompt is None else self.loop.answer(prompt))
        step = await Step.last(claim.database, session.id)
        assert step is not None, "only a call can have given it lives"
        told = [*([Gap(here, 0)] if claim.orphaned else ()), TurnResumed(here, session.id, turn)]
        await claim.write_and_emit([claim.recording(turn)], lambda _: told)
        claim.turn = turn
        self.loop = Loop(services, claim, session, history)
        return await self.loop.resume(step)

    async def end(self) -> list[str]:
        """Store how things stand, and let go of the claim. Gives the children that are to end with it.

        It may be tried again after a StoreError.
        """
        claim = self.claim
        handed_over = self.detached and claim.turn.status == "queued" and claim.worker.shares and claim.worker.draining
        wanted = (self.parks or handed_over) and not claim.interrupted
        self.parks = self._outcome is None and (wanted or claim.goes_on)
        with suppress(Interrupted):  # whoever took the claim sees to it
            if not self.parks:
                return await self._end()
            if claim.turn.status == "running":
                turn = evolve(claim.turn, status="suspended")
                await claim.park(turn, TurnSuspended(claim.events.location, turn.session_id, turn))
            else:
                await claim.park(claim.turn)
        return []

    async def _end(self) -> list[str]:
        claim = self.claim
        turn = self._outcome or evolve(claim.turn, status="cancelled")
        if claim.has_crashed and self._outcome is None:
            turn = evolve(turn, status="crashed", error="its process died")
        unfinished = await self._unfinished() if claim.turn.status != "queued" and turn.status != "completed" else []
        return await record_end(claim, turn, unfinished)

    async def _unfinished(self) -> list[Slot]:
        claim, session_id = self.claim, self.claim.turn.session_id
        step = await Step.last(claim.database, session_id)
        slots = [slot for slot in step.slots if slot.result is None] if step else []
        if claim.lives is None:
            return [evolve(slot, state="begun") for slot in slots]
        if step and claim.turn.status == "suspended" and (session := await self._services.catalog.get(session_id)):
            origin = origin_in(session, claim.request.agent or session.agent, claim.request.caller)
            origin, error = evolve(origin, message_id=step.message.id), CallCancelled("The turn was interrupted.")
            for slot in slots:
                if slot.state != "begun":  # it was stopped without settling
                    await self._services.tools.settle_unrun(slot.use, origin, error)
        return slots
