"""Scope: the owner of tasks and finalizers. docs/guarantees.md states what it promises."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from types import TracebackType
from typing import Any, Never, Self, TypeVar, TypeVarTuple, overload

from attrs import frozen

from .block import Block
from .closing import THE_EXIT, CleanupTimeout, Finalizer, Unwinding, inside
from .effects import Effect, lazy, name_of
from .exits import SUCCEEDED, Crashed, Exit, Failed
from .failures import Kinds, exit_of, wait
from .fiber import Fiber
from .managers import ManagerTask
from .services import Environment, ambient
from .tasks import is_ctrl_c, raise_all
from .tracing import get_tracer

A = TypeVar("A")
E = TypeVar("E")
R = TypeVar("R")
Args = TypeVarTuple("Args")
Manager = AbstractAsyncContextManager[A] | AbstractContextManager[A]

MAX_DEPTH = 200  # closing takes a frame or two of the stack for each level, and must never run out


class ScopeClosed(RuntimeError):
    """Code used a scope, or something that a scope owns, after it began to close. What it acquired is released."""


@frozen
class Alive:
    """A scope, a task, a finalizer or a resource that has not ended. `print` it to see it as a tree."""

    kind: str
    """What sort of thing it is, such as "scope", "task" or "finalizer"."""
    name: str
    """Its own name, or its function's."""
    children: tuple[Alive, ...] = ()
    """What it owns, if it is a scope."""
    origin: str | None = None
    """The line that created it. This is known only under the tools of `plugscope_runtime.testing`."""

    def __str__(self) -> str:
        lines = [line for child in self.children for line in str(child).splitlines()]
        return "\n  ".join([f"{self.kind} {self.name}" + (f" ({self.origin})" if self.origin else ""), *lines])


class Scope:
    """The owner of tasks and finalizers, which ends them all when it closes.

    ```python
    async with Scope("app") as scope:
        client = await scope.enter(Client())
        scope.spawn(poll, client)
    ```

    Closing cancels its tasks and waits for them. Then it runs its finalizers and closes its child scopes, newest first.
    """

    def __init__(
        self,
        name: str = "scope",
        *,
        deadline: float | None = None,
        on_crash: Callable[[BaseException], None] | None = None,
    ) -> None:
        """Make an open scope.

        `on_crash` is called with the error of each task that crashes. Without it, the error interrupts the `async with`
        block that holds the scope.
        """
        if deadline is not None and not deadline >= 0:
            raise ValueError(f"{name} needs a deadline of 0 seconds or more, or None, not {deadline}")
        self.name = name
        """What messages and snapshots call it."""
        self.deadline = deadline
        """How many seconds closing waits for the tasks, and for each finalizer. Child scopes inherit it.

        A finalizer that outlasts it is cancelled, given as long again, and then left behind, where `snapshot` shows it.
        """
        self.closing = False
        """Whether closing has begun. It stays true afterwards."""
        self.closed = False
        """Whether closing has ended."""
        self._on_crash = on_crash
        self._parent: Scope | None = None
        self._depth = 0
        self._block: Block | None = None
        self._fibers: dict[Fiber[Any, Any], None] = {}
        self._stack: dict[Finalizer | Scope, None] = {}  # oldest first
        self._errors: list[BaseException] = []  # not reported yet
        self._exit: Exit[Any, Any] | None = None  # set when closing begins
        self._unwinding: Unwinding | None = None  # until it ends
        self._abandoned: tuple[Fiber[Any, Any], ...] = ()  # still running after the deadline
        self._waiters: tuple[Scope, ...] = ()  # scopes whose own code is waiting for this one to close
        if (tracer := get_tracer()) is not None:
            tracer.created(self)

    def defer(self, fn: Callable[[*Args], object], /, *args: *Args) -> None:
        """Call `fn` when the scope closes, or at once if it has. It may be plain, async or a generator function."""
        self._defer(fn, args)

    def on_exit(self, fn: Callable[[Exit[None, Any]], object], /) -> None:
        """As `defer`, but `fn` is given the `Exit` that says how the scope ended."""
        self._defer(fn, (THE_EXIT,))

    async def enter(self, manager: Manager[A] | Callable[[], Manager[A]], /) -> A:
        """Enter a context manager, and leave it when the scope closes. It sees the scope's error but cannot stop it."""
        value: A = await self._enter(manager)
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
        return lazy(lambda: Environment(ambient.get().services, self).run(effect))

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

    async def close(self, exit: Exit[Any, Any] | None = None, /) -> None:
        """End the tasks, run the finalizers, and raise what went wrong in them, unless another caller already has.

        Any task may call this any number of times, and cancellation waits for it. Called from one of the scope's own
        tasks or finalizers, it starts the closing and returns.
        """
        await self._close(exit or SUCCEEDED, None)

    def snapshot(self) -> Alive:
        """The tree of what is alive."""
        origin = tracer.origin if (tracer := get_tracer()) else lambda thing: None
        held = [
            each.snapshot() if isinstance(each, Scope) else Alive("finalizer", name_of(each.fn), (), origin(each.fn))
            for each in (*self._stack, self._unwinding.in_turn if self._unwinding else None)
            if each is not None
        ]
        running = [fiber for fiber in (*self._fibers, *self._abandoned) if fiber.exit is None]
        tasks = [Alive("task", fiber.name, (), origin(fiber)) for fiber in running]
        return Alive("scope", self.name, (*held, *tasks), origin(self))

    def __repr__(self) -> str:
        state = "closed" if self.closed else "closing" if self.closing else "open"
        return f"<Scope {self.name}: {state}, {len(self._fibers)} tasks, {len(self._stack)} finalizers>"

    # The block

    async def __aenter__(self) -> Self:
        self._require_open()
        if self._block is not None:
            raise RuntimeError(f"{self.name} is in an `async with` block already. Use `{self.name}.child()`.")
        self._waiters += inside.get()
        self._block = Block()
        if self._errors:  # a task crashed before the block began
            self._block.interrupt(self._errors[0])
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        left = self._leave_block(error)
        self._begin(exit_of(left))
        await self._outcome(left)
        if left is not None and left is not error:  # a crash cut the body short, and `close` has raised it since
            raise left

    def _leave_block(self, error: BaseException | None) -> BaseException | None:
        block, self._block = self._block, None
        assert block is not None
        return block.leave(error)

    async def _attempt(self, work: Callable[[], Awaitable[A]]) -> A:
        """Run `work` as the scope's block, but leave the scope open if it succeeds."""
        await self.__aenter__()
        try:
            value = await work()
            if self._block is not None and self._block.crash is not None:
                raise self._block.crash
        except BaseException as error:
            await self.__aexit__(type(error), error, error.__traceback__)
            raise
        self._leave_block(None)
        return value

    # Taking things on

    def _require_open(self) -> None:
        if self.closed:
            raise ScopeClosed(f"{self.name} has closed, so it can own nothing more")

    def _require_room(self, child: str) -> None:
        self._require_open()
        if self._depth >= MAX_DEPTH:
            raise RecursionError(
                f"{child} would be more than {MAX_DEPTH} scopes deep. Make it a child of an outer scope."
            )

    def _adopt(self, child: Scope) -> None:
        child._parent, child._depth = self, self._depth + 1
        if child.deadline is None:
            child.deadline = self.deadline
        self._stack[child] = None

    def _defer(self, fn: Callable[..., object], args: tuple[Any, ...], declared: Kinds = ()) -> None:
        if not callable(fn):
            raise TypeError(f"a finalizer is a function, not a {type(fn).__name__}: pass `x.close`, not `x.close()`")
        if (tracer := get_tracer()) is not None:
            fn = tracer.registered(self, fn)
        self._stack[Finalizer(fn, args, ambient.get(), declared)] = None
        if self._exit and not self._unwinding:  # it has closed: unwind once more, where the parent can wait for it
            if self._parent is not None and not self._parent.closed:
                self._parent._stack[self] = None
            Unwinding(self, self._exit).start()

    async def _enter(self, manager: Any, declared: Kinds = ()) -> Any:
        self._require_open()
        if (tracer := get_tracer()) is not None:
            tracer.attempting("acquisition", manager)
        task = ManagerTask(manager, lambda leave: self._defer(leave, (THE_EXIT,), declared), self._crash)
        self._start(task.start)
        try:
            value = await task.entered()
        except BaseException:
            if self.closed:  # it may have entered all the same, and is being released
                await self.close()
            raise
        await self._refuse_latecomer()
        return value

    async def _refuse_latecomer(self) -> None:
        """If closing has begun, only the scope's own code can use what was just acquired, before it is released."""
        if self.closed:
            await self.close()
        elif not self.closing or self._waits_for(inside.get()):
            return
        raise ScopeClosed(f"{self.name} has begun to close, so it releases whatever is acquired in it")

    def _fork(self, name: str, fn: Callable[[], Any], eager: bool = False) -> Fiber[Any, Any]:
        self._require_open()
        fiber: Fiber[Any, Any] = Fiber(name, self._fiber_ended, self._forget)
        if self._unwinding and not (isinstance(self._unwinding.in_turn, Finalizer) and self in inside.get()):
            fiber.interrupt()  # a finalizer's own task may run until the finalizer ends
        self._fibers[fiber] = None
        try:
            self._start(lambda: fiber.start(fn, eager=eager))
        except BaseException:  # no event loop in this thread: closing must not wait for a task that never was
            self._forget(fiber)
            raise
        return fiber

    def _start(self, start: Callable[[], None]) -> None:
        token = inside.set((self,))
        try:
            start()
        finally:
            inside.reset(token)

    def _is_empty(self) -> bool:
        return not (self._stack or self._fibers)

    def _forget(self, ended: Fiber[Any, Any] | Scope) -> None:
        if isinstance(ended, Scope):
            self._stack.pop(ended, None)
        else:
            self._fibers.pop(ended, None)
            if not self._fibers:
                self._fibers.clear()  # which frees its table: many a scope runs one task, and then lives long

    # Crashes

    def _fiber_ended(self, fiber: Fiber[Any, Any], exit: Exit[Any, Any]) -> None:
        if isinstance(exit, Failed):
            return  # it waits for its join; if none comes, closing reports it
        if exit.error is not None and (isinstance(exit, Crashed) or is_ctrl_c(exit.error)):
            self._crash(exit.error)
        self._forget(fiber)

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
        self._fail(error)

    def _fail(self, error: BaseException) -> None:
        self._errors.append(error)
        if self._block is not None:
            self._block.interrupt(error)

    # Closing

    async def _abort(self, error: BaseException) -> None:
        """Close because of `error`, which the caller goes on to raise."""
        await self._close(exit_of(error), error)

    async def _close(self, exit: Exit[Any, Any], error: BaseException | None) -> None:
        """Close, and wait for that unless the caller would be waiting for itself."""
        can_wait = not self._waits_for(inside.get())
        if can_wait and (self._unwinding or not self.closed):
            self._waiters += inside.get()
        self._begin(exit)
        if can_wait:
            await self._outcome(error)

    def _waits_for(self, others: Iterable[Scope]) -> bool:
        """Whether closing this scope waits for the code of any of `others`, which therefore must not wait for it."""
        queue = list(others)
        seen = set(queue)
        for scope in queue:
            further = {*scope._waiters, scope._parent or scope} - seen
            seen |= further
            queue += further
        return self in seen

    def _begin(self, exit: Exit[Any, Any]) -> None:
        if self.closing:
            return
        self.closing = True
        self._exit = Crashed(self._errors[0]) if exit is SUCCEEDED and self._errors else exit
        if self._is_empty():
            self._on_closed()
        else:
            Unwinding(self, self._exit).start()

    def _on_closing(self) -> Awaitable[None] | None:
        """What must be awaited before anything that the scope holds is ended."""
        return None

    def _on_closed(self) -> None:
        self.closed = True
        self._unwinding = self._on_crash = None  # asyncio keeps a cancelled timer's context, and so us, for a while
        if self._parent is not None and not self._errors:  # or it stays, for the parent to report them
            self._parent._forget(self)

    def _overdue(self, what: str) -> None:
        self._errors.append(CleanupTimeout(f"{self.name}: {what} did not end in {self.deadline:g} s"))

    def _take_errors(self) -> list[BaseException]:
        errors, self._errors = self._errors, []
        if errors and self._parent is not None:
            self._parent._forget(self)
        return errors

    async def _outcome(self, body_error: BaseException | None) -> None:
        """Wait for closing to end, and raise what the caller has to see besides its own `body_error`."""
        postponed = await self._unwinding.done.outlast(body_error) if self._unwinding else None
        if self._errors or postponed is not None:
            raise_all(self.name, [exit_of(body_error).error, *self._take_errors()], postponed)
