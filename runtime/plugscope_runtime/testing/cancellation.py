"""Cancels a program at each of its suspensions in turn."""

from asyncio import CancelledError
from collections.abc import Collection, Iterable
from functools import partial
from itertools import count, product

from ..tasks import running_trio
from .frames import suspended_frames, trail_of
from .loops import TURNS
from .relay import Work, relayed
from .runs import Program, Run, Subject, starts

_BY_SCOPE, _BY_TASK = "a cancel scope", "Task.cancel()"


async def cancellation_sweep(
    program: Program, *, patience: float = 10, tolerate: Collection[str] = (), ignore: Collection[str] = ()
) -> int:
    """Run `program` once whole, then again and again, cancelled one suspension later each time.

    ```python
    async def program():
        async with Client() as client:
            await client.fetch("a")

    assert await cancellation_sweep(program) > 0
    ```

    `program` is an async function that takes a Recorder, or nothing, and makes its state afresh each time. The
    suspensions of every task that it starts count too. It is cancelled by a cancel scope and, on asyncio, by
    `Task.cancel()`.

    Returns the number of runs that were cancelled. Raises AssertionError for the first run that leaks, raises an error
    or takes more than `patience` seconds. `tolerate` and `ignore` are as for `no_leaks`.

    On Python 3.13 and later, where the runtime starts some tasks eagerly, every sweep tries lazy starts too.
    """
    __tracebackhide__ = True
    subject = Subject(program, patience, tolerate, ignore)
    await (whole := _Run(subject)).check()
    cancelled = 0
    for eager, way in product(starts(whole), [_BY_SCOPE] if running_trio() else [_BY_SCOPE, _BY_TASK]):
        # Threads and timers make the number of suspensions vary, so it is not counted ahead.
        for point in count(1):
            await (run := _Run(subject, eager, way, point)).check()
            if run.suspensions < point:
                break
            cancelled += 1
    return cancelled


class _Run(Run):
    story = "Without any cancellation"

    def __init__(self, subject: Subject, eager: bool = True, way: str = "", point: int = 0) -> None:
        super().__init__(subject, eager)
        self.suspensions = 0
        self._way, self._point = way, point

    def expects(self, error: BaseException) -> bool:
        # An anyio task group can lose count of its host's `Task.cancel()`, which then looks like nobody's.
        return self._way == _BY_TASK and self.suspensions >= self._point and isinstance(self.raised, CancelledError)

    def relay(self, work: Work) -> Work:
        return relayed(work, partial(self._suspended, work))

    def _suspended(self, work: Work, is_checkpoint: bool) -> Iterable[object]:
        if self.has_ended:
            return ()
        self.suspensions += 1
        if self.suspensions != self._point:
            return ()
        line = trail_of(suspended_frames(work)).origin(self.subject.ignore)
        self.story = f"Cancelled by {self._way} at suspension {self._point}" + (f" ({line})" if line else "")
        self.task.cancel() if self._way == _BY_TASK and self.task else self.fiber.interrupt()
        return range(TURNS if is_checkpoint else 0)  # as if it were a real wait
