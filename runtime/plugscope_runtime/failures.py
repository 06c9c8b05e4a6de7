"""Typed failures. `fail` raises the error itself and notes that it was meant; every other exception is a defect."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from contextvars import ContextVar
from typing import Any, Generic, Never, TypeVar, overload
from weakref import WeakValueDictionary

from returns.result import Failure, Result, Success

from .effects import Effect, lazy, steps, succeed
from .exits import SUCCEEDED, Cancelled, Crashed, Exit, Failed, Succeeded
from .tasks import is_being_cancelled, is_ctrl_c, is_interruption

A = TypeVar("A")
B = TypeVar("B")
E = TypeVar("E")
E2 = TypeVar("E2")
R = TypeVar("R")
R2 = TypeVar("R2")
X = TypeVar("X", bound=Exception)


class StrayCancellation(RuntimeError):
    """Stands for a CancelledError that nobody asked for, which is a defect and must not pass for a cancellation."""


class _Note:
    """Lives in `fail`'s frame, and so exactly as long as the error's traceback: nothing needs sweeping."""

    __slots__ = ("__weakref__",)


class TypedFailures:
    """The errors that were raised by `fail` within a block. Kept by identity: an error may be frozen or shared."""

    __slots__ = ("_notes", "_token")

    def __enter__(self) -> TypedFailures:
        self._notes: WeakValueDictionary[int, _Note] | None = None
        self._token = _typed.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _typed.reset(self._token)

    def __contains__(self, error: BaseException) -> bool:
        return self._notes is not None and id(error) in self._notes

    def note(self, error: BaseException) -> _Note:
        if self._notes is None:
            self._notes = WeakValueDictionary()
        return self._notes.setdefault(id(error), _Note())

    def forget(self, error: BaseException) -> None:
        if self._notes is not None:
            self._notes.pop(id(error), None)


_typed: ContextVar[TypedFailures | None] = ContextVar("plugscope.typed_failures", default=None)


def exit_of(error: BaseException | None) -> Exit[Any, Any]:
    """How the current block ended, given the exception that is leaving it."""
    if error is None:
        return SUCCEEDED
    typed = _typed.get()
    meant = typed is not None and error in typed
    if not is_interruption(error):
        return Failed(error) if meant else Crashed(error)
    if meant or is_ctrl_c(error) or is_being_cancelled():
        return Cancelled(error)
    stray = StrayCancellation(
        "CancelledError in a task that nobody cancelled: did it await a cancelled task or future?"
    )
    stray.__cause__ = error
    return Crashed(stray)


def tracking_failures(effect: Effect[A, Any, Any]) -> Generator[Any, Any, A]:
    """Run `effect` so that `exit_of` knows its typed failures, even if it was only awaited."""
    if _typed.get() is not None:
        return (yield from effect)
    with TypedFailures():
        return (yield from effect)


def fail(error: X) -> Effect[Never, X, Never]:
    """Raise `error` as a typed failure. `except` and `with` blocks see the error itself."""
    if not isinstance(error, Exception):
        raise TypeError(f"fail takes an instance of Exception, not of {type(error).__name__}")
    return lazy(_fail, error)


def _fail(error: Exception) -> Generator[Any, Any, Never]:
    typed = _typed.get()
    _note = typed.note(error) if typed is not None else None
    raise error
    yield


def wait(awaitable: Awaitable[A]) -> Effect[A, Never, Never]:
    """Await native async code. Whatever it raises is a defect; `catch(Error).wait` declares an error instead."""
    return lazy(waiting, awaitable)


def waiting(awaitable: object, declared: tuple[type[Exception], ...] = ()) -> Generator[Any, Any, Any]:
    """The steps of `wait`, with the exceptions that are `declared` as typed failures."""
    try:
        return (yield from steps(awaitable))
    except declared as error:
        _note = (typed := _typed.get()) and typed.note(error)
        raise
    except Exception as error:
        # The awaited code may have awaited a failing effect, but its type says nothing of that.
        make_defect(error)
        raise


def make_defect(error: BaseException) -> None:
    """Count `error` as a defect from here on, however it was raised."""
    if (typed := _typed.get()) is not None:
        typed.forget(error)


def _attempt(effect: Effect[A, Any, Any], kinds: tuple[type[Exception], ...]) -> Generator[Any, Any, Result[A, Any]]:
    typed = TypedFailures()
    try:
        with typed:
            return Success((yield from effect))
    except Exception as error:
        if error not in typed:
            raise
        if isinstance(error, kinds):
            return Failure(error)
        _note = (outer := _typed.get()) and outer.note(error)
        raise


async def run(effect: Effect[A, E, Never]) -> Result[A, E]:
    """Run an effect that requires nothing. A typed failure is returned; a defect or a cancellation is raised."""
    result: Result[A, E] = await lazy(_attempt, effect, (Exception,))
    return result


def from_result(result: Result[A, X], /) -> Effect[A, X, Never]:
    """The effect that gives a `Success`'s value, or fails with a `Failure`'s error."""
    return fail(result.failure()) if isinstance(result, Failure) else succeed(result.unwrap())


def outcome(effect: Effect[A, E, R], /) -> Effect[Exit[A, E], Never, R]:
    """Have a success, a typed failure or a defect as a value. The caller's own cancellation is still raised."""
    return lazy(_outcome, effect)


def _outcome(effect: Effect[Any, Any, Any]) -> Generator[Any, Any, Exit[Any, Any]]:
    with TypedFailures():
        try:
            return Succeeded((yield from effect))
        except BaseException as error:
            exit = exit_of(error)
            if isinstance(exit, Cancelled) or not isinstance(exit.error, Exception):
                raise
            return exit


class Catch(Generic[X]):
    """Handles one kind of typed failure, and takes it out of the type. Defects of the same class pass."""

    __slots__ = ("_kinds",)

    def __init__(self, kinds: tuple[type[X], ...]) -> None:
        self._kinds = kinds

    @overload
    def __call__(self, effect: Effect[A, X, R], /) -> Effect[Result[A, X], Never, R]: ...
    @overload
    def __call__(self, effect: Effect[A, X | E, R], /) -> Effect[Result[A, X], E, R]: ...
    def __call__(self, effect: Effect[Any, Any, Any], /) -> Effect[Any, Any, Any]:
        """Have the failure as a value."""
        return lazy(_attempt, effect, self._kinds)

    @overload
    def recover(
        self, effect: Effect[A, X, R], handler: Callable[[X], Effect[B, E2, R2]], /
    ) -> Effect[A | B, E2, R | R2]: ...
    @overload
    def recover(
        self, effect: Effect[A, X | E, R], handler: Callable[[X], Effect[B, E2, R2]], /
    ) -> Effect[A | B, E | E2, R | R2]: ...
    def recover(self, effect: Effect[Any, Any, Any], handler: Callable[[X], Any], /) -> Effect[Any, Any, Any]:
        """On the failure, run the effect that `handler` makes of it."""
        return lazy(self._recover, effect, handler)

    def _recover(self, effect: Effect[Any, Any, Any], handler: Callable[[X], Any]) -> Generator[Any, Any, Any]:
        result = yield from _attempt(effect, self._kinds)
        if isinstance(result, Failure):
            return (yield from steps(handler(result.failure())))
        return result.unwrap()

    def wait(self, awaitable: Awaitable[A], /) -> Effect[A, X, Never]:
        """Await native async code, and declare this kind of exception from it as a typed failure."""
        return lazy(waiting, awaitable, self._kinds)


def catch(kind: type[X], /, *more: type[X]) -> Catch[X]:
    """Name a kind of error, to handle it (`catch(K)(e)`, `.recover(e, f)`) or to declare it (`.wait(coroutine)`)."""
    return Catch((kind, *more))
