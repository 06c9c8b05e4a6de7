"""One run of a sweep's program, in a task of its own, under the detectors."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection, Iterator
from typing import Any

import anyio
from attrs import frozen

from ..exits import Crashed, Failed
from ..fiber import Fiber
from .blocks import Steering
from .recorder import Recorder
from .verdict import Verdict

Program = Callable[[Recorder], Awaitable[object]] | Callable[[], Awaitable[object]]


@frozen
class Subject:
    """A program, and how its runs are judged."""

    program: Program
    patience: float
    tolerate: Collection[str]
    ignore: Collection[str]

    def __attrs_post_init__(self) -> None:
        if not callable(self.program):
            if inspect.iscoroutine(self.program):
                self.program.close()
            raise TypeError("a sweep runs its program many times, so it takes an async function: pass `f`, not `f()`")

    def start(self, recorder: Recorder) -> Awaitable[object]:
        program: Any = self.program
        try:
            inspect.signature(program).bind(recorder)
        except TypeError:
            return program()  # type: ignore[no-any-return]
        return program(recorder)  # type: ignore[no-any-return]


class Run(Steering):
    """A sweep's own kind of Run bends it, and tells how in `story`."""

    story = "Left alone"

    def __init__(self, subject: Subject, eager: bool = True) -> None:
        self.subject, self.eager = subject, eager
        self.has_ended = False
        self.raised: BaseException | None = None
        """By the program. Its frames keep open what only the garbage collector would close."""
        self.task: asyncio.Task[Any] | None = None
        self.fiber: Fiber[Any, Any] = Fiber("program")

    def expects(self, error: BaseException) -> bool:
        return False

    async def check(self) -> None:
        __tracebackhide__ = True
        if (wrong := await self.what_went_wrong()) is not None:
            raise wrong

    async def what_went_wrong(self) -> AssertionError | None:
        recorder, patience = Recorder(ignore=self.subject.ignore), self.subject.patience
        recorder.steering, verdict = self, Verdict(recorder, self.subject.tolerate)
        try:
            with recorder:
                self.fiber.start(lambda: self._main(recorder, verdict))
                faults = [] if await self.fiber.done.wait_for(patience) else [f"it did not end in {patience:g} s"]
                self._end(recorder, verdict)
                faults += await verdict.reach_async()
        finally:
            self.fiber.interrupt()
            with anyio.CancelScope(shield=True):
                await self.fiber.done.wait_for(patience)
        error = self.fiber.exit.error if isinstance(self.fiber.exit, Failed | Crashed) else None
        if error is not None and not self.expects(error):
            faults = [f"it raised {error!r}", *faults]
        if not faults:
            return None
        lazily = ", with no task started eagerly" if self.asked_for_eager and not self.eager else ""
        wrong = AssertionError("\n  ".join([f"{self.story}{lazily}, the program went wrong:", *faults]))
        wrong.__cause__ = error
        return wrong

    async def _main(self, recorder: Recorder, verdict: Verdict) -> None:
        self.task = asyncio.current_task() if asyncio._get_running_loop() else None
        try:
            await self.subject.start(recorder)
        except BaseException as error:
            self.raised = error
            raise
        finally:
            self._end(recorder, verdict)  # now: a task that ends a moment later has still outlived it

    def _end(self, recorder: Recorder, verdict: Verdict) -> None:
        if not self.has_ended:
            self.has_ended, recorder.steering = True, None
            verdict.time_is_up()


def starts(whole: Run) -> Iterator[bool]:
    """Each value of `eager` that makes a difference, given a run that has ended."""
    yield from (True, False) if whole.asked_for_eager else (True,)
