"""Typed failures. `fail` raises the error itself and notes that it was meant; every other exception is a defect."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from contextvars import ContextVar
from types import CoroutineType
from typing import Any, Never, TypeVar, cast
from weakref import WeakValueDictionary

from returns.result import Failure, Result, Success

from .effects import Effect, is_pending, lazy, steps, succeed
from .exits import SUCCEEDED, Cancelled, Crashed, Exit, Failed, Succeeded
from .tasks import is_being_cancelled, is_ctrl_c, is_interruption

A = TypeVar("A")
E = TypeVar("E")
R = TypeVar("R")
X = TypeVar("X", bound=Exception)
Kinds = tuple[type[Exception], ...]


class StrayCancellation(RuntimeError):
    """A CancelledError that nobody asked for. It is a defect, and must not be taken for a cancellation."""


class TypedFailures:
    """The errors that were raised by `fail` within a `with` block.

    They are known by identity, as an error may be frozen or shared, and held weakly, as the block may last for ever.
    """

    __slots__ = ("_errors", "_token", "aborted", "outer")

    def __enter__(self) -> TypedFailures:
        self.outer = _typed.get()
        self.aborted = False
        """Whether a defect or a cancellation has ended the block."""
        self._errors: WeakValueDictionary[int, object] | None = None
        self._token = _typed.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _typed.reset(self._token)
        del self._token
        self.outer = None
        self.aborted |= error is not None and error not in self

    def __contains__(self, error: BaseException) -> bool:
        return self._errors is not None and id(error) in self._errors

    def add(self, error: BaseException) -> None:
        if self._errors is None:
            self._errors = WeakValueDictionary()
        self._errors[id(error)] = _weakly_held(error)

    def discard(self, error: BaseException) -> None:
        if self._errors is not None:
            self._errors.pop(id(error), None)


_typed: ContextVar[TypedFailures | None] = ContextVar("plugscope.typed_failures", default=None)


class _Attributes(dict[str, Any]):
    """A built-in exception cannot be referred to weakly. With this as its `__dict__`, that can be, in its place."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _weakly_held(error: BaseException) -> object:
    if type(error).__weakrefoffset__:
        return error
    if not isinstance(error.__dict__, _Attributes):
        object.__setattr__(error, "__dict__", _Attributes(error.__dict__))
    return error.__dict__


def make_typed(error: BaseException) -> None:
    """Count `error` as a typed failure from here on."""
    if (typed := _typed.get()) is not None:
        typed.add(error)


def make_defect(error: BaseException) -> None:
    """Count `error` as a defect from here on, however it was raised."""
    if (typed := _typed.get()) is not None:
        typed.discard(error)


def surrounding_blocks() -> list[TypedFailures]:
    """One for each `run`, `catch`, `outcome` and Fiber that the running code is within."""
    blocks, block = [], _typed.get()
    while block is not None:
        blocks.append(block)
        block = block.outer
    return blocks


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
    """The effect that raises `error` as a typed failure: one that its type lists, and that `catch` and `retry` handle.

    Any other exception is a defect. `except` and `with` blocks see the error itself.
    """
    if not isinstance(error, Exception):
        raise TypeError(f"fail takes an instance of Exception, not of {type(error).__name__}")
    return lazy(_fail, error)


def _fail(error: Exception) -> Generator[Any, Any, Never]:
    make_typed(error)
    raise error
    yield


def wait(awaitable: Awaitable[A]) -> Effect[A, Never, Never]:
    """The effect that awaits ordinary async code.

    Whatever that raises is a defect. To declare an error, use `catch(Error).wait`. A coroutine runs only once, and so
    does this effect: to `retry` a call, use `Catch.call`.
    """
    return lazy(waiting, awaitable)


def waiting(awaitable: object, declared: Kinds = ()) -> Generator[Any, Any, Any]:
    """The steps of `wait`, with the exceptions that are `declared` as typed failures."""
    if type(awaitable) is CoroutineType and awaitable.cr_frame is None:
        name = awaitable.__name__
        raise TypeError(
            f"{name}() has been awaited already, and a coroutine runs once. "
            f"For an effect that can run again, write `catch(Error).call({name}, ...)`."
        )
    try:
        return (yield from steps(awaitable))
    except declared as error:
        make_typed(error)
        raise
    except Exception as error:
        # The awaited code may have awaited a failing effect, but its type says nothing of that.
        make_defect(error)
        raise


def calling(fn: Callable[[], object], declared: Kinds = ()) -> Generator[Any, Any, Any]:
    """The steps of calling a plain or async function, with the exceptions that are `declared` as typed failures."""
    return waiting(_call(fn), declared)


def _call(fn: Callable[[], object]) -> Generator[Any, Any, Any]:
    return (yield from steps(result)) if is_pending(result := fn()) else result


async def run(effect: Effect[A, E, Never]) -> Result[A, E]:
    """Run an effect that requires nothing, and return `Success(value)` or `Failure(error)`.

    ```python
    match await run(services.provide(price("tea"))):
        case Success(cents):
            print(cents)
        case Failure(error):
            print("no price:", error)
    ```

    Only a typed failure is returned. A defect or a cancellation is raised.
    """
    typed = TypedFailures()
    try:
        with typed:
            return Success(await effect)
    except Exception as error:
        if error in typed:
            return Failure(cast(E, error))
        raise


def from_result(result: Result[A, X], /) -> Effect[A, X, Never]:
    """The effect that gives a `Success`'s value, or fails with a `Failure`'s error."""
    if not isinstance(result, Result):
        raise TypeError(
            f"from_result takes a Result, not this {type(result).__name__}. "
            "Of an IOResult, pass `unsafe_perform_io(IO.from_ioresult(result))`."
        )
    return fail(result.failure()) if isinstance(result, Failure) else succeed(result.unwrap())


def outcome(effect: Effect[A, E, R], /) -> Effect[Exit[A, E], Never, R]:
    """The effect that runs `effect`, and gives how it ended: `Succeeded`, `Failed` or `Crashed`.

    The caller's own cancellation is still raised, and so is `SystemExit`.
    """
    return lazy(_outcome, effect)


def _outcome(effect: Effect[Any, Any, Any]) -> Generator[Any, Any, Exit[Any, Any]]:
    with TypedFailures() as typed:
        try:
            return Succeeded((yield from effect))
        except BaseException as error:
            exit = exit_of(error)
            if isinstance(exit, Cancelled) or not isinstance(exit.error, Exception):
                raise
            typed.aborted = isinstance(exit, Crashed)
            return exit
