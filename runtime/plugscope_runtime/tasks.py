"""Tasks that belong to no task group, and all else in which asyncio differs from trio.

A Scope cannot use a task group: any task may close a scope, in any order, and a group must be left by the task that
entered it. So a scope starts its tasks here, holds them, and joins them itself.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextvars import copy_context
from functools import cache
from math import inf
from typing import Any, NoReturn

import anyio.lowlevel
from anyio.abc import AsyncBackend

from .tracing import get_tracer

_Main = Callable[..., Coroutine[Any, Any, None]]
# 3.12 has them too, but cannot take back a cancellation that one of them sends to its starter.
_EAGER_TASKS = sys.version_info >= (3, 13)


def running_trio() -> Any:
    """The trio module if it runs this task, or else None. Never imports it."""
    # trio tells sniffio, which answers several times sooner. Another thread may be half way through importing it.
    running = getattr(sys.modules.get("sniffio"), "thread_local", None)
    return sys.modules["trio"] if running is not None and running.name == "trio" else None


def current_time() -> float:
    """`anyio.current_time()`, without its search for the running back end."""
    return trio.current_time() if (trio := running_trio()) else asyncio.get_running_loop().time()


def cancel_scope() -> anyio.CancelScope:
    """`anyio.CancelScope()`, without its search for the running back end, which is a fifth of an empty Scope's cost."""
    return _back_end(running_trio()).create_cancel_scope()


def checkpoint_if_cancelled() -> Awaitable[None]:
    """`anyio.lowlevel.checkpoint_if_cancelled()`, without that search either."""
    return _back_end(running_trio()).checkpoint_if_cancelled()


@cache
def _back_end(trio: object) -> type[AsyncBackend]:
    return anyio.lowlevel.current_token().backend_class


def start_task(fn: _Main, *args: Any, eager: bool = False) -> object:
    """Run `fn`, which must let nothing escape, outside every cancel scope. Hold the result until it ends.

    An eager task runs up to its first suspension before this returns, where the event loop can do that.
    """
    if trio := running_trio():
        return trio.lowlevel.spawn_system_task(fn, *args, context=copy_context())
    loop = asyncio.get_running_loop()
    if _EAGER_TASKS and eager and loop.get_task_factory() is None:
        if (watching := get_tracer()) is None:
            return _start_eagerly(fn(*args), loop)
        if watching.allows_eager():
            return watching.starting(lambda work: _start_eagerly(work, loop), fn(*args))
    return _SureStart(fn, args)


def _start_eagerly(work: Coroutine[Any, Any, None], loop: asyncio.AbstractEventLoop) -> object:
    return asyncio.Task(work, loop=loop, eager_start=True)  # type: ignore[call-arg, unused-ignore]


class _SureStart:
    """asyncio never runs a task that is cancelled before its first step, and its scope would wait for it for ever."""

    __slots__ = ("_args", "_fn", "_started", "_task")

    def __init__(self, fn: _Main, args: tuple[Any, ...]) -> None:
        self._fn, self._args, self._started = fn, args, False
        self._start()

    def _start(self, _ended: object = None) -> None:
        if not self._started:
            self._task = asyncio.create_task(self._run())
            self._task.add_done_callback(self._start)

    async def _run(self) -> None:
        self._started = True
        await self._fn(*self._args)


def is_interruption(error: BaseException) -> bool:
    """Whether this is a cancellation or Ctrl-C, and nothing else."""
    if isinstance(error, BaseExceptionGroup):
        return all(is_interruption(inner) for inner in error.exceptions)
    return isinstance(error, (anyio.get_cancelled_exc_class(), KeyboardInterrupt))


def is_ctrl_c(error: BaseException | None) -> bool:
    """Whether this is, or holds, a KeyboardInterrupt."""
    if isinstance(error, BaseExceptionGroup):
        return any(is_ctrl_c(inner) for inner in error.exceptions)
    return isinstance(error, KeyboardInterrupt)


def is_cancellation(error: BaseException) -> bool:
    """Whether this is a cancellation, and nothing else."""
    return is_interruption(error) and not is_ctrl_c(error)


def is_being_cancelled() -> bool:
    """Whether anybody asked this task to stop. On asyncio, awaiting a cancelled future raises without that."""
    if running_trio():
        return True  # only trio can make a trio.Cancelled
    task = asyncio.current_task()
    return task is None or task.cancelling() > 0 or anyio.current_effective_deadline() == -inf


def cancel_again() -> None:
    """Repeat, at this task's next suspension, a `Task.cancel()` whose exception had to give way to something else."""
    task = None if running_trio() else asyncio.current_task()
    if task is None:
        return

    def repeat() -> None:
        if task.cancelling():  # an `asyncio.timeout` that has been left by now has taken its request back
            task.uncancel()
            task.cancel()

    task.get_loop().call_soon(repeat)


def raise_all(where: str, raised: Iterable[BaseException | None], postponed: BaseException | None) -> NoReturn:
    """Raise a lone error as it is and several as a group, along with what `Latch.outlast` postponed.

    Errors come before a cancellation, which asyncio would not recognise inside a group. It strikes again afterwards.
    """
    distinct = list({id(error): error for error in (*raised, postponed) if error is not None}.values())
    errors = [error for error in distinct if not is_cancellation(error)]
    if not errors:
        raise distinct[-1]
    if len(errors) < len(distinct) and (postponed is not None or anyio.current_effective_deadline() > -inf):
        cancel_again()  # a cancel scope does this by itself
    if len(errors) > 1:
        raise BaseExceptionGroup(f"errors in {where}", errors) from None
    raise errors[0]


class Latch:
    """An event that costs nothing until somebody has to wait for it."""

    __slots__ = ("_event", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._event: anyio.Event | None = None

    def set(self) -> None:
        """Wake all who wait, now and later."""
        self.is_set = True
        if self._event is not None:
            self._event.set()
            self._event = None

    async def wait(self) -> None:
        """Wait until it is set. If it is already, this does not suspend."""
        if not self.is_set:
            if self._event is None:
                self._event = _back_end(running_trio()).create_event()
            await self._event.wait()

    async def wait_for(self, seconds: float | None) -> bool:
        """Wait at most so long, and say whether it is set."""
        if not self.is_set:
            with anyio.move_on_after(seconds):
                await self.wait()
        return self.is_set

    async def outlast(self, interrupted: BaseException | None = None) -> BaseException | None:
        """Wait whatever happens, short of a second Ctrl-C, and return the interruption that the caller must raise.

        The shield stops anyio's cancellation; the loop stops `Task.cancel()`, which passes through shields.
        """
        postponed: BaseException | None = None
        while not self.is_set:
            try:
                with anyio.CancelScope(shield=True):
                    await self.wait()
            except asyncio.CancelledError as error:
                postponed = postponed or error
            except KeyboardInterrupt as error:
                if is_ctrl_c(interrupted) or is_ctrl_c(postponed):
                    raise
                postponed = error
        return postponed
