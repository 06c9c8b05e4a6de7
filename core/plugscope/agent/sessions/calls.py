"""Runs the calls of one step, and stops the turn to be suspended when all that are left wait for a person.

A call is suspended by cancelling it. When the turn resumes, it takes the whole path again, and finds its answer stored.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from itertools import dropwhile, islice, takewhile

from attrs import frozen

from plugscope.kernel import EventBus, logger, trace
from plugscope.store import Statement
from plugscope_api import (
    CallEnded,
    CallStarted,
    Denied,
    Interrupted,
    Message,
    Origin,
    Question,
    StoreError,
    ToolError,
    ToolReply,
    UnknownTool,
)
from plugscope_runtime import Scope, uninterruptible, wait
from plugscope_runtime.lowlevel import checkpoint_if_cancelled

from ..models.media import checked_result
from ..permission import Answered, stored_call
from ..tools import ToolPath
from .asking import Asking
from .claims import HELD, Claim
from .history import History, calls_of
from .step import CALL, Slot, Step


class CallCancelled(ToolError):
    """What a call settles with if its turn ends before it begins."""

    status = "cancelled"


def name_defect(defect: BaseException) -> str:
    """A defect's name, for the history. Its own text goes only to the log, since it may hold a secret."""
    return " ".join([type(defect).__name__, *getattr(defect, "__notes__", ())])


@frozen
class Surroundings:
    """What the calls of a turn work with. `emit` takes the class of one of its events, and that class's own fields."""

    tools: ToolPath
    events: EventBus
    claim: Claim
    history: History
    emit: Callable[..., None]


class Calls:
    """The calls of one step. Those that change things keep their order, and the rest run side by side."""

    def __init__(self, around: Surroundings, step: Step) -> None:
        self.around = around
        self._step = step
        self._calls = [ModelCall(self, slot) for slot in step.slots]
        self._busy = 0
        self.stopped = False
        """Whether a person has ended the turn, so that the calls which were waiting for their place do not begin."""

    @classmethod
    def of(cls, around: Surroundings, message: Message, tools: Mapping[str, str | None]) -> Calls:
        """Those of the next message. `tools` has the names that hooks made up, and None for those taken out."""
        numbered = enumerate(calls_of(message), around.history.next + 1)
        return cls(
            around, Step(message, [Slot(use, number, tools.get(use.tool, use.tool)) for number, use in numbered])
        )

    def __len__(self) -> int:
        return len(self._calls)

    def statements(self) -> list[Statement]:
        """Those to store with the message, so that a worker which resumes the step knows what the hooks decided."""
        claim = self.around.claim
        statements = [CALL.fenced(call.row("new")) for call in self._calls if call.slot.tool != call.slot.use.tool]
        if claim.lives:  # an earlier step's answers must not cover a call that comes to have the same id
            forget = f"DELETE FROM plugscope_questions WHERE session_id = ? AND turn_id = ? AND {HELD}"
            statements.append((forget, (claim.turn.session_id, claim.turn.id)))
        return statements

    async def run(self, origin: Origin) -> bool:
        """Give every call its result, and add those to the history. Says whether a person has ended the turn."""
        if len(self._calls) == 1:
            self._busy = 1
            await self._calls[0].run(origin)
        else:
            await self._run_several(origin)
        self.around.history.messages += [slot.result for slot in self._step.slots if slot.result]
        return any(call.rejected for call in self._calls)

    async def resume(self, origin: Origin) -> bool:
        """As `run`, for a step that was read from the store. The history lacks it, unless it was finished."""
        if all(slot.result for slot in self._step.slots):
            return any(call.rejected for call in self._calls)
        self.around.history.add_unfinished(self._step.message)
        return await self.run(origin)

    async def _run_several(self, origin: Origin) -> None:
        groups: list[list[ModelCall]] = [[]]
        for call in self._calls:
            if call.slot.tool and self.around.tools.changes(call.slot.tool):
                groups += [[call], []]
            else:
                groups[-1].append(call)
        for group in filter(None, groups):
            await checkpoint_if_cancelled()
            left = [call for call in group if call.slot.result is None]
            self._busy = len(left)
            try:
                async with Scope("calls") as scope:
                    for fiber in [scope.spawn(call.run, origin) for call in left]:
                        await fiber.done.wait()
            except ExceptionGroup as errors:  # only the store can fail, and then it fails alike for each
                raise errors.exceptions[0] from None
            self.stopped |= any(call.rejected for call in group)

    async def settle_unrun(self, origin: Origin, error: BaseException) -> None:
        """The turn ends for this error. The calls that it has not reached get results all the same, and so settle."""
        if not self.around.claim.goes_on:
            for call in self._calls:
                if not call.entered and call.slot.result is None:
                    await self.around.tools.settle_unrun(call.slot.use, origin, error)

    def ended(self) -> None:
        """Take note that one of the calls has its result."""
        self._busy -= 1
        self.suspend_if_idle()

    def suspend_if_idle(self) -> None:
        """Stop the turn if every call that is under way only waits."""
        claim = self.around.claim
        idle = [call for call in self._calls if call.awaited and call.children.issubset(call.awaited)]
        if idle and len(idle) >= self._busy and not claim.stop.cancel_called:
            claim.awaits = {id for call in idle for id in call.awaited}
            claim.stop.cancel()


class ModelCall:
    """One call of a step, as a StoredCall."""

    def __init__(self, calls: Calls, slot: Slot) -> None:
        self.calls = calls
        self.slot = slot
        self.id = slot.use.id
        self.claim = calls.around.claim
        self.resumed = slot.state == "resumable"
        self.entered = False
        """Whether it has taken the call path, which settles it."""
        self.rejected = any(answered == ("reject", None) for _, answered in slot.asked)
        self.children: set[str] = set()
        """The turns that it has begun and sees to. Stopping it would end one that is running."""
        self.awaited: list[str] = []
        self._running = False

    def waiting(self, id: str) -> ExitStack[None]:
        """A `with` block in which it waits for this question, or this child turn."""
        self.awaited.append(id)
        self.calls.suspend_if_idle()
        block: ExitStack[None] = ExitStack()
        block.callback(self.awaited.remove, id)
        return block

    @property
    def suspendable(self) -> bool:
        """Whether its tool is running, and can be run again."""
        return self._running and self.slot.state == "resumable"

    @property
    def goes_on(self) -> bool:
        return self.slot.state != "begun" and self.claim.goes_on

    def row(self, state: str) -> tuple[object, ...]:
        """Its row in the table of calls."""
        return self.claim.turn.session_id, self.slot.number, state, self.slot.tool

    async def run(self, origin: Origin) -> None:
        """Take the call path, and store the result."""
        around, slot = self.calls.around, self.slot
        if slot.state == "begun":  # on a worker that died, or that stopped before the call was done
            reply = slot.unfinished(crashed=self.claim.orphaned)
        else:
            around.emit(CallStarted, slot.use)
            self.entered, token = True, stored_call.set(self)
            try:
                reply = await self._reply(origin)
            finally:
                self._running = False
                stored_call.reset(token)
        message = Message("tool", (reply,), f"{origin.message_id}_{slot.number}")
        if slot.asked:
            await self._asking().withdraw()
        await self.claim.append(around.history.row(message, slot.number))
        slot.result = message
        around.emit(CallEnded, reply)
        self.calls.ended()

    async def _reply(self, origin: Origin) -> ToolReply:
        tools, use = self.calls.around.tools, self.slot.use
        try:
            if self.calls.stopped or self.slot.tool is None:
                refusal = (
                    CallCancelled("The user refused an earlier call, so this one did not begin.")
                    if self.calls.stopped
                    else UnknownTool(f"The tool {use.tool!r} is not on offer in this step. Use one of those that are.")
                )
                await tools.settle_unrun(use, origin, refusal)
                raise refusal
            result = await tools.run(self.slot.tool, use.input, origin, use.id)
            self.rejected = False  # it asked from within, and made do with the answer
            reply = ToolReply(
                use.id,
                use.tool,
                "completed",
                result.content,
                result.images,
                files=result.files,
                metadata={**result.metadata},
            )
            return checked_result(reply) if reply.images or reply.files else reply
        except ToolError as error:
            return ToolReply(use.id, use.tool, error.status, str(error).encode(errors="replace").decode())
        except Exception as defect:
            if self.claim.fence.lost or (isinstance(defect, StoreError) and not self._running):
                raise  # no fault of the tool's
            ids = {"session": origin.session_id, "turn": self.claim.turn.id, "call": use.id}
            logger(location=str(self.claim.events.location), **ids).error(
                "call crashed", tool=use.tool, exception=trace(defect)
            )
            return ToolReply(use.id, use.tool, "crashed", f"The call crashed with {name_defect(defect)}.")

    async def answer(self, question: Question, *, queue: bool) -> Answered | None:
        return None if self._running else await self._asking().answer(question, self.waiting, queue=queue)

    async def begin(self, id: str, *, resumable: bool) -> None:
        if id != self.id:
            if self._running or self.claim.fence.lost:
                await self.claim.confirm()
            return
        if self.slot.asked and (refusal := await self._asking().withdraw()):  # though the rules no longer ask
            self.rejected = refusal[1] is None
            raise Denied("The user refused this call" + (f": {refusal[1]}" if refusal[1] else "."))
        before, state = self.slot.state, "resumable" if resumable else "begun"
        try:
            if resumable:  # a child's question may give the turn lives, and its progress has to be stored by then
                await self.claim.write(CALL.fenced(self.row(state)))
            else:
                await self.claim.insert(CALL, self.row(state))
            await self.claim.confirm()
            await checkpoint_if_cancelled()
        except BaseException:  # a write that is cancelled still commits
            with suppress(StoreError, Interrupted):
                await uninterruptible(wait(self.claim.write(CALL.fenced(self.row(before)))))
            raise
        self.slot.state, self._running = "resumable" if resumable else "begun", True

    def repeats(self, times: int) -> bool:
        since = takewhile(lambda message: message.role != "user", reversed(self.calls.around.history.messages))
        uses = (use for message in since for use in reversed(calls_of(message)))
        ours, *before = islice(dropwhile(lambda use: use.id != self.id, uses), times + 1)
        return [(use.tool, use.input) for use in before] == [(ours.tool, ours.input)] * times

    def _asking(self) -> Asking:
        return Asking(self.claim, self.slot)
