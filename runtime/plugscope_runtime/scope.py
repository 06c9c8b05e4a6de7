"""Scope: the owner of tasks and finalizers. docs/runtime/guarantees.md states what it promises."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from types import TracebackType
from typing import Any, Never, Self, TypeVar, TypeVarTuple, overload

import anyio
from attrs import frozen

from .cleanup import Cleanup, get_inside, inside
from .effects import Effect, lazy, name_of
from .exits import SUCCEEDED, Crashed, Exit, Failed
from .failures import exit_of, wait
from .fiber import Fiber
from .managers import ManagerTask
from .services import Environment, get_ambient
from .tasks import cancel_scope, is_ctrl_c
from .tracing import get_tracer

A = TypeVar("A")
E = TypeVar("E")
R = TypeVar("R")
Args = TypeVarTuple("Args")
Manager = AbstractAsyncContextManager[A] | AbstractContextManager[A]

MAX_DEPTH = 200  # closing takes two frames of the stack for each level, and must never run out


class ScopeClosed(RuntimeError):
    """Code tried to start or acquire something in a scope too late. The scope releases what it acquired."""


@frozen
class Alive:
    """A scope, task or finalizer. Its `origin`, the line that created it, is known only under test."""

    kind: str
    name: str
    children: tuple[Alive, ...] = ()
    origin: str | None = None

    def __str__(self) -> str:
        lines = [line for child in self.children for line in str(child).splitlines()]
        return "\n  ".join([f"{self.kind} {self.name}" + (f" ({self.origin})" if self.origin else ""), *lines])


class Scope(Cleanup):
    """Owns tasks and finalizers, and ends them all when it closes.

    `deadline` is how many seconds closing waits for the tasks, and for each finalizer; child scopes inherit it.
    `on_crash` takes the errors of crashed tasks, which otherwise interrupt the `async with` block that holds the scope.
    """

    __slots__ = ("_block", "_depth")
    _parent: Scope | None

    def __init__(
        self,
        name: str = "scope",
        *,
        deadline: float | None = None,
        on_crash: Callable[[BaseException], None] | None = None,
    ) -> None:
        self.name = name
        self.deadline = deadline
        self.closed = self._unwinding = False
        self._on_crash = on_crash
        self._depth = 0
        self._block: anyio.CancelScope | None = None
        self._parent = self._exit = self._running = self._unwound = None
        self._waiters = self._abandoned = ()
        self._stack = []
        self._children = {}
        self._fibers = {}
        self._errors = []
        if (watching := get_tracer()) is not None:
            watching.created(self)

    @property
    def closing(self) -> bool:
        """Whether closing has begun. It stays true afterwards."""
        return self._exit is not None

    async def enter(self, manager: Manager[A] | Callable[[], Manager[A]], /) -> A:
        """Enter a context manager, and leave it when the scope closes. It sees the scope's error but cannot stop it."""
        self._require_open()
        if (watching := get_tracer()) is not None:
            watching.attempting("acquisition", manager)
        owner = ManagerTask(manager, self.on_exit, self._crash)
        self._start(owner.start)
        try:
            value: A = await owner.entered()
        except BaseException:
            if self.closed:  # it may have entered all the same, and is being released
                await self.close()
            raise
        if self.closing:
            await self._refuse_latecomer()
        return value

    def spawn(self, fn: Callable[[*Args], Awaitable[A]], /, *args: *Args, eager: bool = False) -> Fiber[A, Never]:
        """Run an async function in a task, which is cancelled and awaited before any finalizer runs.

        With `eager`, it may run up to its first suspension before `spawn` returns.
        """
        return self._fork(name_of(fn), lambda: wait(fn(*args)), eager)

    @overload
    def provide(self, effect: Effect[A, E, Scope], /) -> Effect[A, E, Never]: ...
    @overload
    def provide(self, effect: Effect[A, E, Scope | R], /) -> Effect[A, E, R]: ...
    def provide(self, effect: Effect[Any, Any, Any], /) -> Effect[Any, Any, Any]:
        """Run `effect` with this as its Scope, which stays open afterwards."""
        return lazy(lambda: Environment(get_ambient().services, self).run(effect))

    def child(
        self,
        name: str = "scope",
        *,
        deadline: float | None = None,
        on_crash: Callable[[BaseException], None] | None = None,
    ) -> Scope:
        """A scope that closes with this one, in its turn among the finalizers, unless it has closed before."""
        self._require_room(name)
        child = Scope(name, deadline=deadline, on_crash=on_crash)
        self._adopt(child)
        return child

    def _require_room(self, name: str) -> None:
        self._require_open()
        if self._depth >= MAX_DEPTH:
            raise RecursionError(
                f"{name} would be more than {MAX_DEPTH} scopes deep. Make it a child of an outer scope."
            )

    def _adopt(self, child: Scope) -> None:
        child._parent, child._depth = self, self._depth + 1
        if child.deadline is None:
            child.deadline = self.deadline
        child._attach()

    async def close(self, exit: Exit[Any, Any] | None = None, /) -> None:
        """End the tasks, run the finalizers, and raise what went wrong in them, unless another caller already has.

        Any task may call this any number of times, and cancellation waits for it. Called from one of the scope's own
        tasks or finalizers, it starts the closing and returns.
        """
        if self._close(exit or SUCCEEDED):
            await self._outcome(None)

    def snapshot(self) -> Alive:
        """The tree of what is alive."""
        origin = watching.origin if (watching := get_tracer()) else lambda thing: None
        held = [
            each.snapshot() if isinstance(each, Scope) else Alive("finalizer", name_of(each), (), origin(each))
            for each in self._held()
        ]
        running = [fiber for fiber in (*self._fibers, *self._abandoned) if fiber.exit is None]
        tasks = [Alive("task", fiber.name, (), origin(fiber)) for fiber in running]
        return Alive("scope", self.name, (*held, *tasks), origin(self))

    def __repr__(self) -> str:
        state = "closed" if self.closed else "closing" if self.closing else "open"
        finalizers = len(self._stack) + len(self._children)
        return f"<Scope {self.name}: {state}, {len(self._fibers)} tasks, {finalizers} finalizers>"

    async def __aenter__(self) -> Self:
        if self.closed or self._block is not None:
            self._require_open()
            raise RuntimeError(f"{self.name} is in an `async with` block already. Use `{self.name}.child()`.")
        if (caller := get_inside()) is not None:
            self._waiters += (caller,)
        self._block = cancel_scope().__enter__()
        if self._errors:  # a task crashed before the block began
            self._block.cancel()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        block, self._block = self._block, None
        assert block is not None
        try:
            if block.__exit__(kind, error, traceback):
                error = None  # we interrupted the block ourselves, for a crash that is waiting in _errors
        except BaseException as rest:
            error = rest
        self._begin(SUCCEEDED if error is None and not self._errors else self._ending(error))
        if self._errors or self._unwinding:
            await self._outcome(error)

    async def _abort(self, error: BaseException) -> None:
        """Close because of `error`, which the caller goes on to raise."""
        if self._close(exit_of(error)):
            await self._outcome(error)

    def _ending(self, error: BaseException | None) -> Exit[Any, Any]:
        return Crashed(self._errors[0]) if error is None and self._errors else exit_of(error)

    def _close(self, exit: Exit[Any, Any]) -> bool:
        """Begin closing, and say whether the caller can wait for the end without waiting for itself."""
        caller = get_inside()
        can_wait = caller is None or not self._waits_for(caller)
        if can_wait and caller is not None and (self._unwinding or not self.closed):
            self._waiters += (caller,)
        self._begin(self._ending(None) if exit is SUCCEEDED else exit)
        return can_wait

    def _require_open(self) -> None:
        if self.closed:
            raise ScopeClosed(f"{self.name} has closed, so it can own nothing more")

    async def _refuse_latecomer(self) -> None:
        """Something was acquired after closing began. Only the scope's own code can use it before it is released."""
        if self.closed:
            await self.close()
        elif (caller := get_inside()) is not None and self._waits_for(caller):
            return
        raise ScopeClosed(f"{self.name} has begun to close, so it releases whatever is acquired in it")

    def _start(self, start: Callable[[], None]) -> None:
        token = inside.set(self)
        try:
            start()
        finally:
            inside.reset(token)

    def _fork(self, name: str, fn: Callable[[], Any], eager: bool = False) -> Fiber[Any, Any]:
        self._require_open()
        fiber: Fiber[Any, Any] = Fiber(name, self._fiber_ended, self._forget)
        if self.closing:
            fiber.interrupt()
        self._fibers[fiber] = None
        try:
            self._start(lambda: fiber.start(fn, eager=eager))
        except BaseException:  # no event loop in this thread: closing must not wait for a task that never was
            self._forget(fiber)
            raise
        return fiber

    def _fiber_ended(self, fiber: Fiber[Any, Any], exit: Exit[Any, Any]) -> None:
        if isinstance(exit, Failed):
            return  # it waits for its join; if none comes, closing reports it
        self._forget(fiber)
        if exit.error is not None and (isinstance(exit, Crashed) or is_ctrl_c(exit.error)):
            self._crash(exit.error)

    def _forget(self, fiber: Fiber[Any, Any]) -> None:
        self._fibers.pop(fiber, None)

    def _crash(self, error: BaseException) -> None:
        if self.closing:
            self._errors.append(error)
        else:
            self._escalate(error)

    def _escalate(self, error: BaseException) -> None:
        """Hand the error to the nearest scope that somebody is attending."""
        if self._on_crash is not None and not is_ctrl_c(error):
            try:
                return self._on_crash(error)
            except BaseException as worse:
                error = BaseExceptionGroup(f"a crash in {self.name}, and its on_crash", [error, worse])
        if self._block is None and self._parent is not None:
            return self._parent._crash(error)
        self._errors.append(error)
        if self._block is not None:
            self._block.cancel()
