"""How a Scope closes: its tasks end, its finalizers run, and their errors are reported."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from contextvars import ContextVar
from operator import itemgetter
from types import CoroutineType, coroutine
from typing import Any, TypeVarTuple

import anyio

from .effects import awaitable, is_pending, name_of
from .exits import Exit, Failed
from .failures import exit_of, make_defect
from .fiber import Fiber
from .services import Environment, get_ambient, set_ambient
from .tasks import Latch, is_cancellation, raise_all, start_task
from .tracing import get_tracer

Args = TypeVarTuple("Args")
# A function, its arguments, and the environment in which it was registered.
_Finalizer = tuple[Callable[..., Any], tuple[Any, ...], Environment]
_THE_EXIT: Any = object()  # as a finalizer's argument: how the scope ended

inside: ContextVar[Cleanup | None] = ContextVar("plugscope.inside", default=None)
"""The scope whose task, finalizer or context manager the running code is."""
get_inside = inside.get


class CleanupTimeout(TimeoutError):
    """A task or a finalizer was still running at its scope's deadline."""


class Cleanup:
    """The closing half of a Scope. It is open, then closing (`_exit` is set), then `closed`.

    Scope's constructor fills in these fields: a second `__init__` would be paid for by every scope.
    """

    __slots__ = (
        "__weakref__", "_abandoned", "_children", "_errors", "_exit", "_fibers", "_on_crash", "_parent", "_running",
        "_stack", "_task", "_unwinding", "_unwound", "_waiters", "closed", "deadline", "name",
    )  # fmt: skip

    name: str
    deadline: float | None
    closed: bool
    _exit: Exit[Any, Any] | None
    _unwinding: bool
    _unwound: Latch | None  # made by the first who has to wait for that to end
    _task: object
    _on_crash: Callable[[BaseException], None] | None
    _parent: Cleanup | None
    _waiters: tuple[Cleanup, ...]  # scopes whose own code is waiting for this one to close
    _stack: list[_Finalizer]  # oldest first
    _children: dict[Cleanup, int]  # oldest first, each with the number of finalizers that are older than it
    _running: _Finalizer | Cleanup | None  # its turn has come, and it is not yet at its end
    _fibers: dict[Fiber[Any, Any], None]
    _abandoned: tuple[Fiber[Any, Any], ...]  # still running after the deadline
    _errors: list[BaseException]  # not reported yet

    def defer(self, fn: Callable[[*Args], object], /, *args: *Args) -> None:
        """Call `fn` when the scope closes, or at once if it has. It may be plain, async or a generator function."""
        if not callable(fn):
            raise TypeError(f"a finalizer is a function, not a {type(fn).__name__}: pass `x.close`, not `x.close()`")
        if (watching := get_tracer()) is not None:
            fn = watching.registered(self, fn)
        self._stack.append((fn, args, get_ambient()))
        if self.closed and not self._unwinding:  # a latecomer: unwind once more, where the parent can wait for it
            self._attach()
            self._unwind()

    def on_exit(self, fn: Callable[[Exit[None, Any]], object], /) -> None:
        """Like `defer`, and `fn` is told how the scope ended."""
        self.defer(fn, _THE_EXIT)

    def _is_empty(self) -> bool:
        return not (self._stack or self._children or self._fibers or self._in_use())

    def _in_use(self) -> bool:
        return False

    async def _outwait_users(self) -> None:
        """Only a CountedScope has any."""

    def _held(self) -> list[object]:
        """The finalizers' functions and the child scopes that have not ended, oldest first."""
        places = [*((older, child) for child, older in self._children.items()), *enumerate(self._stack)]
        held = [each for _, each in sorted(places, key=itemgetter(0))] + [self._running] * bool(self._running)
        return [each[0] if isinstance(each, tuple) else each for each in held]

    def _attach(self) -> None:
        if self._parent is not None and not self._parent.closed:
            self._parent._children.setdefault(self, len(self._parent._stack))

    def _detach(self) -> None:
        # With errors that nobody has taken, it stays for the parent to report them.
        if self._parent is not None and not self._errors:
            self._parent._children.pop(self, None)

    def _waits_for(self, other: Cleanup) -> bool:
        """Whether closing this scope waits for the code of `other`, which therefore must not wait for it."""
        seen, queue = {other}, [other]
        for scope in queue:
            further = {*scope._waiters, scope._parent or scope} - seen
            seen |= further
            queue += further
        return self in seen

    def _begin(self, exit: Exit[Any, Any]) -> None:
        if self._exit is None:
            self._exit = exit
            self._unwind()

    def _unwind(self) -> None:
        if self._is_empty():
            return self._end()
        # Plain finalizers cannot be cancelled, so they run here, and a scope that holds nothing else needs no task.
        outer, draining = get_ambient(), self._drain(in_task=False)
        try:
            if next(draining, False):
                task = start_task(self._go_on, draining, eager=True)
                self._task = task if self._unwinding else None
        finally:
            if get_ambient() is not outer:
                set_ambient(outer)

    async def _go_on(self, draining: Awaitable[None]) -> None:
        """Unwind to the end, in a task that no caller's cancellation reaches."""
        inside.set(self)
        await draining

    @coroutine
    def _drain(self, in_task: bool) -> Generator[Any, Any, None]:
        """End all that the scope holds. Unless `in_task`, it stops to ask for one before anything can suspend."""
        stack, children, fibers = self._stack, self._children, self._fibers
        self._unwinding = True
        while not self._is_empty():
            try:
                pending: Any
                if self._in_use():
                    pending = self._outwait_users()
                elif fibers:
                    self._running, pending = None, self._end_fibers()
                elif children and (child := self._child_in_turn()):
                    self._running, pending = child, child._close_in_turn(self)
                else:
                    self._running = fn, args, environment = stack.pop()
                    if get_ambient() is not environment:
                        set_ambient(environment)
                    pending = fn() if not args else fn(self._exit) if args[0] is _THE_EXIT else fn(*args)
                    if type(pending) is not CoroutineType:
                        if pending is None or not is_pending(pending):
                            continue
                        pending = _finish(pending)
                    if self.deadline is not None:
                        pending = self._run_by_deadline(pending, name_of(fn))
                if not in_task:
                    in_task = True
                    yield True
                yield from pending
            except BaseException as error:
                self._keep(error)
        self._running = None
        self._end()

    def _child_in_turn(self) -> Cleanup | None:
        """Take the newest child, unless a finalizer is newer."""
        child, older = self._children.popitem()
        if older >= len(self._stack):
            return child
        self._children[child] = older
        return None

    async def _close_in_turn(self, parent: Cleanup) -> None:
        """Unwind in the parent's task, and add any errors to the parent's."""
        if self._exit is None:
            self._exit = parent._exit
            inside.set(self)
            await self._drain(in_task=True)
            inside.set(parent)
        elif self._unwinding:
            await self._end_of_unwinding().wait()
        parent._errors += self._errors
        self._errors.clear()

    async def _run_by_deadline(self, pending: Any, name: str) -> None:
        # In a task of its own, so that a finalizer that ignores cancellation can be left behind.
        fiber: Fiber[Any, Any] = Fiber(name)
        fiber.start(lambda: pending, eager=True)
        if not await fiber.done.wait_for(self.deadline):
            self._overdue(f"finalizer {name}")
            fiber.interrupt()
            if not await fiber.done.wait_for(self.deadline):
                self._abandoned += (fiber,)
        if fiber.exit and fiber.exit.error is not None and not is_cancellation(fiber.exit.error):
            self._errors.append(fiber.exit.error)

    async def _end_fibers(self) -> None:
        fibers = list(self._fibers)
        for fiber in fibers:
            fiber.interrupt()
        with anyio.move_on_after(self.deadline):
            for fiber in fibers:
                await fiber.done.wait()
        for fiber in fibers:
            if fiber.exit is None:
                self._overdue(f"task {fiber.name}")
                self._abandoned += (fiber,)
            elif isinstance(fiber.exit, Failed) and fiber in self._fibers:  # nobody joined it
                self._errors.append(fiber.exit.error)
            self._fibers.pop(fiber, None)

    def _overdue(self, what: str) -> None:
        self._errors.append(CleanupTimeout(f"{self.name}: {what} did not end in {self.deadline:g} s"))

    def _keep(self, error: BaseException) -> None:
        if self._exit is None or error is not self._exit.error:
            make_defect(error)  # no type declares a finalizer's failure
        self._errors.append(exit_of(error).error or error)

    def _end(self) -> None:
        self.closed, self._unwinding = True, False
        # The task would make a cycle. And asyncio keeps a cancelled timer's context, with this scope, for a while.
        self._task = self._on_crash = None
        if self._unwound is not None:
            self._unwound.set()
            self._unwound = None
        if self._parent is not None:
            self._detach()

    def _end_of_unwinding(self) -> Latch:
        self._unwound = self._unwound or Latch()
        return self._unwound

    async def _outcome(self, body_error: BaseException | None) -> None:
        """Wait for closing to end, and raise what the caller has to see besides its own `body_error`."""
        postponed = await self._end_of_unwinding().outlast(body_error) if self._unwinding else None
        if self._errors or postponed is not None:
            errors, self._errors = self._errors, []
            self._detach()
            raise_all(self.name, [exit_of(body_error).error, *errors], postponed)


async def _finish(pending: Any) -> None:
    await awaitable(pending)
