"""Makes each of a program's acquisitions, layer builds and finalizers fail in turn."""

from collections.abc import Collection
from itertools import count

from .frames import Trail
from .runs import Program, Run, Subject, starts

_MISTAKES = (AssertionError, AttributeError, NameError, TypeError)  # as of a cleanup that counts on what was never made


class InjectedFailure(OSError):
    """The error that `failure_sweep` plants. It is an OSError, as most real failures to acquire something are."""


async def failure_sweep(
    program: Program, *, patience: float = 10, tolerate: Collection[str] = (), ignore: Collection[str] = ()
) -> int:
    """Run `program` once whole, then again and again, with one later step raising InjectedFailure each time.

    The steps are the runtime's acquisitions, layer builds and finalizers, `Recorder.acquire`, and the making of a file,
    socket, database, thread or process. A finalizer fails after it has done its work.

    The program may handle the failure, or raise an error that stems from it. An AssertionError, AttributeError,
    NameError or TypeError counts as that only if it is raised `from` another error.

    Returns the number of runs in which a step failed. Raises AssertionError for the first run that leaks, raises
    anything else or takes more than `patience` seconds. The arguments are as for `cancellation_sweep`.
    """
    __tracebackhide__ = True
    subject = Subject(program, patience, tolerate, ignore)
    await (whole := _Run(subject)).check()
    failed = 0
    for eager in starts(whole):
        for point in count(1):
            await (run := _Run(subject, eager, point)).check()
            if run.steps < point:
                break
            failed += 1
    return failed


class _Run(Run):
    story = "Without any failure"

    def __init__(self, subject: Subject, eager: bool = True, point: int = 0) -> None:
        super().__init__(subject, eager)
        self.steps = 0
        self._point = point

    def attempting(self, kind: str, name: str, trail: Trail) -> None:
        self.steps += 1
        if self.steps == self._point:
            line, what = trail.origin(self.subject.ignore), f"{kind} {name}".strip()
            self.story = f"With a failure at step {self._point}, {what}" + (f" ({line})" if line else "")
            raise InjectedFailure(f"failure_sweep made this fail: {what}")

    def expects(self, error: BaseException) -> bool:
        if isinstance(error, BaseExceptionGroup):
            return all(map(self.expects, error.exceptions))
        return _stems_from_injection(error) and (error.__cause__ is not None or not isinstance(error, _MISTAKES))


def _stems_from_injection(error: BaseException) -> bool:
    chain = [error]
    for link in chain:
        further = (link.__cause__, link.__context__, *getattr(link, "exceptions", ()))
        chain += [each for each in further if each is not None and not any(each is seen for seen in chain)]
    return any(isinstance(link, InjectedFailure) for link in chain)
