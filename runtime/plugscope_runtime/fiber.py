"""A task that a Scope owns."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, Generic, Never, TypeVar

from .effects import Effect, awaitable, is_pending, lazy, steps
from .exits import Cancelled, Crashed, Exit, Failed, Succeeded
from .failures import TypedFailures, exit_of, fail
from .tasks import Latch, cancel_scope, start_task
from .tracing import get_tracer

A_co = TypeVar("A_co", covariant=True)
E_co = TypeVar("E_co", covariant=True)


class FiberCancelled(RuntimeError):
    """Code joined a task that had been cancelled, so there is no value to give it."""


class Fiber(Generic[A_co, E_co]):
    """A handle on a task that a Scope owns, from `fork`, `background` or `Scope.spawn`."""

    __slots__ = ("_cancel", "_on_end", "_on_join", "_task", "done", "exit", "name")

    def __init__(
        self,
        name: str,
        on_end: Callable[[Fiber[Any, Any], Exit[Any, Any]], None] | None = None,
        on_join: Callable[[Fiber[Any, Any]], None] | None = None,
    ) -> None:
        self.name = name
        """What messages and snapshots call it."""
        self.exit: Exit[A_co, E_co] | None = None
        """How it ended, or None while it runs."""
        self.done = Latch()
        """Is set when the task has ended."""
        self._cancel = cancel_scope()
        self._on_end = on_end
        self._on_join = on_join
        if (watching := get_tracer()) is not None:
            watching.created(self)

    def start(self, fn: Callable[[], Any], *, eager: bool = False) -> None:
        """Run `fn` as this task. A Scope calls it for those that it makes."""
        task = start_task(self._run, fn, eager=eager)
        self._task = task if self.exit is None else None  # the loop holds it only weakly

    async def _run(self, fn: Callable[[], Any]) -> None:
        exit: Exit[Any, Any]
        with TypedFailures() as typed:
            try:
                with self._cancel:
                    try:
                        result = fn()
                        exit = Succeeded(await awaitable(result) if is_pending(result) else result)
                    except BaseException as error:
                        exit = exit_of(error)  # judged here, while it can still be seen who asked for a cancellation
                        if isinstance(error, BaseExceptionGroup):
                            raise  # for the cancel scope to take its own cancellation out
            except BaseException as rest:
                exit = exit if isinstance(exit, Cancelled) else exit_of(rest)
        typed.aborted = isinstance(exit, Crashed | Cancelled)
        self.exit = exit
        self.done.set()
        # A fiber that has ended must not make a cycle with its owner, or neither would be freed at once.
        on_end, self._on_end, self._task = self._on_end, None, None
        if not isinstance(exit, Failed):
            self._on_join = None
        if on_end is not None:
            on_end(self, exit)

    def interrupt(self) -> None:
        """Ask the task to stop, without waiting for it."""
        self._cancel.cancel()

    def cancel(self) -> Effect[None, Never, Never]:
        """Stop the task and wait for its cleanup. Does nothing to a task that has ended."""
        return lazy(self._stop)

    def _stop(self) -> Generator[Any, Any, None]:
        self.interrupt()
        yield from steps(self.done.wait())

    def outcome(self) -> Effect[Exit[A_co, E_co], Never, Never]:
        """Wait for the task, and give its `Exit`, even if that is `Cancelled`."""
        return lazy(self._outcome)

    def _outcome(self) -> Generator[Any, Any, Exit[Any, Any] | None]:
        yield from steps(self.done.wait())
        if self._on_join is not None:
            self._on_join(self)
        return self.exit

    def join(self) -> Effect[A_co, E_co, Never]:
        """Wait for the task, and give its value or its typed failure.

        Raises FiberCancelled if the task was cancelled. Cancelling a join leaves the task running.
        """
        return lazy(self._join)

    def _join(self) -> Generator[Any, Any, Any]:
        match (yield from self._outcome()):
            case Succeeded(value):
                return value
            case Failed(error):
                yield from fail(error)
            case Crashed(error):
                raise error
            case Cancelled():
                raise FiberCancelled(f"{self.name} was cancelled before it gave a value")

    def __repr__(self) -> str:
        return f"<Fiber {self.name}: {type(self.exit).__name__.lower() if self.exit else 'running'}>"
