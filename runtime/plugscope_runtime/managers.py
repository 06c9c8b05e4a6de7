"""Keeps a context manager open in a task of its own.

A manager may hold a cancel scope or a task group, which must be left by the task that entered it and in reverse order.
One task for each manager is the least that lets any task close any scope at any time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .effects import awaitable, name_of
from .exits import SUCCEEDED, Cancelled, Crashed, Exit
from .failures import TypedFailures, exit_of, make_typed
from .tasks import Latch, cancel_scope, is_interruption, raise_all, start_task
from .threads import outlasting_threads


class ManagerExited(RuntimeError):
    """An entered context manager left before its scope closed, as one that holds a timeout does."""


class ManagerTask:
    """The task that enters and leaves one manager. It is also the manager's finalizer: calling it leaves."""

    def __init__(
        self, manager: Any, on_enter: Callable[[ManagerTask], None], on_crash: Callable[[BaseException], None]
    ):
        if not _is_manager(manager) and callable(manager):
            manager = manager()
        self.__qualname__ = name_of(getattr(manager, "gen", manager))  # a @contextmanager goes by its function's name
        if not _is_manager(manager):
            raise TypeError(f"enter takes a context manager or a function that returns one, not {self.__qualname__}")
        self._manager = manager
        self._on_enter = on_enter
        self._on_crash = on_crash
        # Once it has entered, the inner one shields it from a cancellation that came too late to stop that.
        self._stop_entry, self._stop_exit = cancel_scope(), cancel_scope()
        self._answered, self._released, self._done = Latch(), Latch(), Latch()
        self._entered = False
        self._value: Any = None
        self._shown: Exit[Any, Any] = SUCCEEDED  # how the scope ended
        self._error: BaseException | None = None  # what the manager raised of its own

    def start(self) -> None:
        self._task = start_task(self._own, eager=True)

    async def entered(self) -> Any:
        """The manager's value. If the wait is cancelled, the manager is either never entered or registered."""
        try:
            await self._answered.wait()
        except BaseException as interruption:
            if not self._answered.is_set:
                self._stop_entry.cancel()
            postponed = await self._answered.outlast(interruption)
            raise_all(self.__qualname__, [self._error, interruption], postponed)
        if not self._entered:
            raise self._error or ManagerExited(f"{self.__qualname__} was cancelled as it was being entered")
        return self._value

    async def __call__(self, exit: Exit[Any, Any]) -> None:
        self._shown = exit
        traceback = None if exit.error is None else exit.error.__traceback__
        self._released.set()
        try:
            await self._done.wait()
        except BaseException:
            self._stop_exit.cancel()
            await self._done.outlast()
            raise
        finally:
            if exit.error is not None:
                exit.error.with_traceback(traceback)  # without the frames of our showing it to the manager
        if self._error is not None:
            raise self._error

    async def _own(self) -> None:
        ending: Exit[Any, Any] = SUCCEEDED
        with TypedFailures():
            try:
                with self._stop_entry, self._stop_exit:
                    await awaitable(outlasting_threads(self._enter_and_leave()))
            except BaseException as error:
                ending = exit_of(_without(error, self._shown.error))
        if not self._entered or self._released.is_set:
            self._error = ending.error
        elif not isinstance(ending, Cancelled):  # which only a loop that is shutting down does to this task
            self._on_crash(ending.error or ManagerExited(f"{self.__qualname__} exited before its scope closed"))
        self._answered.set()
        self._done.set()

    async def _enter_and_leave(self) -> None:
        if hasattr(self._manager, "__aenter__"):
            async with self._manager as value:
                await self._hold(value)
        else:
            with self._manager as value:
                await self._hold(value)

    async def _hold(self, value: Any) -> None:
        self._stop_exit.shield = True
        self._entered, self._value = True, value
        self._on_enter(self)
        self._answered.set()
        await self._released.wait()
        if self._shown.error is not None:
            if not isinstance(self._shown, Crashed):
                make_typed(self._shown.error)  # so that a Scope inside the manager ends in the same way as ours
            raise self._shown.error


def _is_manager(thing: object) -> bool:
    return hasattr(type(thing), "__aenter__") or hasattr(type(thing), "__enter__")


def _without(error: BaseException, shown: BaseException | None) -> BaseException | None:
    """What a manager raised of its own, given the error that it was shown, which a task group may have regrouped."""
    if shown is None:
        return error
    known = {id(leaf) for leaf in _leaves(shown)}

    def is_echo(leaf: BaseException) -> bool:
        # @contextmanager assigns to the error that passes through it, and a frozen one answers with this.
        refused = isinstance(leaf, AttributeError) and "__traceback__" in str(leaf)
        return id(leaf) in known or refused or (is_interruption(shown) and is_interruption(leaf))

    own = [leaf for leaf in _leaves(error) if not is_echo(leaf)]
    return BaseExceptionGroup("errors in a context manager", own) if len(own) > 1 else next(iter(own), None)


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in _leaves(inner)]
    return [error]
