"""How a Scope closes: its tasks end, then its finalizers and child scopes take their turns, newest first."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextvars import ContextVar
from itertools import chain
from types import FrameType
from typing import TYPE_CHECKING, Any

import anyio
from attrs import define

from .effects import awaitable, is_pending, name_of
from .exits import Exit, Failed
from .failures import Kinds, exit_of, make_defect, make_typed
from .fiber import Fiber
from .frames import task_frames
from .services import Environment, ambient
from .tasks import Latch, is_cancellation, start_task

if TYPE_CHECKING:
    from .scope import Scope

inside: ContextVar[tuple[Scope, ...]] = ContextVar("plugscope.inside", default=())
"""The scopes that wait for the running code when they close: it is their task, finalizer, context manager or user."""

THE_EXIT: Any = object()
"""As a finalizer's argument: how the scope ended."""


class CleanupTimeout(TimeoutError):
    """A task, a finalizer or a user was still running at its scope's deadline."""


@define(eq=False)
class Finalizer:
    """A function to call at closing, with the services that were visible where it was added."""

    fn: Callable[..., Any]
    args: tuple[Any, ...]
    environment: Environment
    declared: Kinds
    """The errors of its that are typed failures."""


class Unwinding:
    """One pass over all that a scope holds. It raises nothing: errors collect in the scope.

    A scope has a second pass only if a finalizer is added after it has closed.
    """

    __slots__ = ("_exit", "_scope", "_task", "awaited", "done", "in_turn")

    def __init__(self, scope: Scope, exit: Exit[Any, Any]) -> None:
        self.done = Latch()
        self.in_turn: Finalizer | Scope | None = None
        """What is off the scope's stack, and not yet at its end."""
        self.awaited: Fiber[Any, Any] | None = None
        """The task that it last waited for: a finalizer's, or one that it has cancelled."""
        self._scope = scope
        self._exit = exit
        scope.closing, scope._exit, scope._unwinding = True, exit, self

    def start(self) -> None:
        """Take the steps that cannot suspend now, and the rest in a task that no caller's cancellation reaches."""
        callers = inside.get(), ambient.get()
        try:
            steps = self._steps()
            if (first := next(steps, None)) is not None:
                self._task = start_task(_await_each, chain([first], steps), eager=True)
        finally:
            inside.set(callers[0])
            ambient.set(callers[1])

    def _steps(self) -> Iterator[Awaitable[None]]:
        """Close the scope. What can suspend is yielded, to be awaited before the next step."""
        scope = self._scope
        if (users_leaving := scope._on_closing()) is not None:
            yield self._finish(users_leaving)
        while scope._fibers or scope._stack:
            if scope._fibers:
                yield self._finish(self._end_fibers())
                continue
            self.in_turn = newest = scope._stack.popitem()[0]
            if isinstance(newest, Finalizer):
                if (rest := self._call(newest)) is not None:
                    yield self._finish(rest, newest.declared)
            else:
                if not newest.closing:
                    yield from Unwinding(newest, self._exit)._steps()
                elif newest._unwinding is not None:
                    yield self._finish(newest._unwinding.done.wait())
                scope._errors += newest._take_errors()
            self.in_turn = None
        self.awaited = None
        scope._on_closed()
        self.done.set()

    def _call(self, finalizer: Finalizer) -> Awaitable[None] | None:
        """Call a finalizer, and give what is left to await of it."""
        inside.set((self._scope,))
        ambient.set(finalizer.environment)
        fn, args = finalizer.fn, finalizer.args
        try:
            rest = fn(self._exit) if args and args[0] is THE_EXIT else fn(*args)
        except BaseException as error:
            self._keep(error, finalizer.declared)
            return None
        if not is_pending(rest):
            return None
        return awaitable(rest) if self._scope.deadline is None else self._run_by_deadline(rest, name_of(fn))

    async def _finish(self, step: Awaitable[None], declared: Kinds = ()) -> None:
        try:
            await step
        except BaseException as error:
            self._keep(error, declared)

    async def _run_by_deadline(self, rest: object, name: str) -> None:
        # In a task of its own, so that a finalizer that ignores cancellation can be left behind.
        scope = self._scope
        fiber: Fiber[Any, Any] = Fiber(name)
        self.awaited = fiber
        fiber.start(lambda: rest, eager=True)
        if not await fiber.done.wait_for(scope.deadline):
            scope._overdue(f"finalizer {name}")
            fiber.interrupt()
            if not await fiber.done.wait_for(scope.deadline):
                scope._abandoned += (fiber,)
        if fiber.exit and fiber.exit.error is not None and not is_cancellation(fiber.exit.error):
            raise fiber.exit.error

    async def _end_fibers(self) -> None:
        scope = self._scope
        fibers = list(scope._fibers)
        for fiber in fibers:
            fiber.interrupt()
        with anyio.move_on_after(scope.deadline):
            for fiber in fibers:
                self.awaited = fiber
                await fiber.done.wait()
        for fiber in fibers:
            if fiber.exit is None:
                scope._overdue(f"task {fiber.name}")
                scope._abandoned += (fiber,)
            elif isinstance(fiber.exit, Failed) and fiber in scope._fibers:  # nobody joined it
                scope._errors.append(fiber.exit.error)
            scope._forget(fiber)

    def _keep(self, error: BaseException, declared: Kinds) -> None:
        if isinstance(error, declared):
            make_typed(error)
        elif error is not self._exit.error:
            make_defect(error)
        self._scope._errors.append(exit_of(error).error or error)


def closing_frames(scope: Scope) -> list[FrameType]:
    """The frames of the task that a closing scope is waiting for, if it is. With a `deadline`, a finalizer is one."""
    unwinding = scope._unwinding
    while unwinding is not None and unwinding.in_turn is not None and not isinstance(unwinding.in_turn, Finalizer):
        unwinding = unwinding.in_turn._unwinding
    task = unwinding and unwinding.awaited and unwinding.awaited._task
    return task_frames(getattr(task, "_task", task)) if task else []  # one that is sure to start is wrapped


async def _await_each(steps: Iterable[Awaitable[None]]) -> None:
    for step in steps:
        await step
