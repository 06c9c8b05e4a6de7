"""Effects: lazy calls whose types list their errors and their needs.

There is no interpreter. An effect is a generator that passes the event loop's own signals straight through, so what
it "yields" exists only for the type checker.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from functools import wraps
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from opcode import opmap
from traceback import walk_tb
from types import GeneratorType, coroutine
from typing import Any, Generic, Never, ParamSpec, overload

from returns.primitives.exceptions import UnwrapFailedError
from returns.result import Result
from typing_extensions import TypeAliasType, TypeVar

P = ParamSpec("P")
A = TypeVar("A")
E = TypeVar("E", default=Never)
R = TypeVar("R", default=Never)
A_co = TypeVar("A_co", covariant=True)
E_co = TypeVar("E_co", covariant=True, default=Never)
R_co = TypeVar("R_co", covariant=True, default=Never)


class _Slots(Generic[E_co, R_co]):
    """An `Op`'s two parameters, each in a tuple, where `_Nothing` can match it."""


_Nothing = tuple[bytes] | tuple[range]
"""Matches only `tuple[Never]`. That itself would match a type variable too, which mypy would then fix as Never."""


class Op(_Slots[tuple[E_co], tuple[R_co]], Generic[E_co, R_co]):
    """The type that an effect's generator yields, which carries its errors and requirements. It has no instances."""


Gen = TypeAliasType("Gen", Generator[Op[E, R], Any, A], type_params=(A, E, R))
"""What an `@effect` function returns: `Gen[value, errors, requirements]`."""


class Effect(Generic[A_co, E_co, R_co]):
    """A call that has not happened yet: it gives an `A`, may fail with an `E`, and requires `R`.

    `R` is a union of `Need[Service]` and `Scope`, or `Never` if it requires nothing.

    Inside another effect, `yield from` it. Once it requires nothing, async code can `await` it, which raises its error,
    or pass it to `run`, which returns the error. Each time runs it afresh. mypy's `unused-awaitable` catches one that
    is never run.
    """

    __slots__ = ("_args", "_fn", "_kwargs")

    def __init__(
        self, fn: Callable[..., Generator[Any, Any, Any]], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._fn = fn
        self._args = args
        self._kwargs = kwargs

    def __iter__(self) -> Generator[Op[E_co, R_co], Any, A_co]:
        return self._fn(*self._args, **self._kwargs)

    def __await__(self: Effect[A, object, Never]) -> Generator[Any, Any, A]:
        try:
            return (yield from self)
        except (RuntimeError, TypeError, UnwrapFailedError) as error:
            # A Result can be iterated, so `yield from` takes one, and it is the event loop that complains.
            if any(frame.f_code is Result.__iter__.__code__ for frame, _ in walk_tb(error.__traceback__)):
                raise TypeError("a Result is not an effect: write `yield from from_result(result)`") from error
            raise

    def _excuse(self) -> None:
        """Hear that it may rightly never run, as the loser of a race. A subclass can report those that are dropped."""
        for each in (*self._args, *self._kwargs.values()):
            if isinstance(each, Effect):
                each._excuse()

    def __repr__(self) -> str:
        # The arguments may be secrets, and this text is what an event loop prints after a bare `yield`.
        return f"<Effect {name_of(self._fn)}(), which runs by `yield from` or `await`>"


# The last overload says it all. The others are for mypy, which loses a generic function's own type variables whenever
# it solves one of ours as Never.
@overload
def effect(fn: Callable[P, Generator[_Slots[_Nothing, _Nothing], Any, A]]) -> Callable[P, Effect[A]]: ...
@overload
def effect(fn: Callable[P, Generator[_Slots[_Nothing, tuple[R]], Any, A]]) -> Callable[P, Effect[A, Never, R]]: ...
@overload
def effect(fn: Callable[P, Generator[_Slots[tuple[E], _Nothing], Any, A]]) -> Callable[P, Effect[A, E]]: ...
@overload
def effect(fn: Callable[P, Generator[Op[E, R], Any, A]]) -> Callable[P, Effect[A, E, R]]: ...
def effect(fn: Callable[P, Generator[Any, Any, Any]]) -> Callable[P, Effect[Any, Any, Any]]:
    """A decorator that makes calling a generator function return an Effect.

    ```python
    @effect
    def price(item: str) -> Gen[int, NotFound, Need[Db]]:
        db = yield from need(Db)
        return (yield from db.price(item))
    ```

    Annotate it with `Gen[value, errors, requirements]`, and a type checker holds its body to that. For mypy, a function
    that is generic in its errors must be generic in its requirements too.
    """
    if iscoroutinefunction(fn) or isasyncgenfunction(fn):
        raise TypeError(f"@effect takes a generator function: write `def {name_of(fn)}`, and `yield from wait(...)`")
    if has_plain_yield(fn):
        raise TypeError(f"{name_of(fn)} has a plain `yield`. Run effects with `yield from`, and clean up with `defer`.")
    body = fn if isgeneratorfunction(fn) else _checked(fn)

    @wraps(fn)
    def describe(*args: P.args, **kwargs: P.kwargs) -> Effect[Any, Any, Any]:
        return Effect(body, args, kwargs)

    return describe


def _checked(fn: Callable[..., Any]) -> Callable[..., Generator[Any, Any, Any]]:
    """A function with no `yield` may still give a generator, as a decorator's wrapper does. Only calling it tells."""

    @wraps(fn)
    def body(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        if isinstance(result := fn(*args, **kwargs), Generator | Effect):
            return (yield from result)
        raise TypeError(f"{name_of(fn)} has no `yield from`: write `return (yield from succeed(value))`, or no @effect")

    return body


def has_plain_yield(fn: object) -> bool:
    """Whether a function has a `yield` that is not a `yield from`.

    asyncio takes one for a pause, so a cleanup written after it, as in a pytest fixture, would run at once.
    """
    code = fn.__code__.co_code if hasattr(fn, "__code__") else b""
    # The low bits of RESUME's argument say what it follows: 1 is `yield`, 2 is `yield from` and 3 is `await`.
    return any(op == opmap["RESUME"] and arg & 3 == 1 for op, arg in zip(code[::2], code[1::2], strict=True))


def lazy(fn: Callable[..., Generator[Any, Any, Any]], *args: Any, **kwargs: Any) -> Effect[Any, Any, Any]:
    """The effect of calling a generator function, untyped: for combinators whose own signature states the types."""
    return Effect(fn, args, kwargs)


def lazy_async(fn: Callable[..., Awaitable[Any]], *args: Any) -> Effect[Any, Any, Any]:
    """Like `lazy`, for a coroutine function whose typed failures are to stay typed."""
    return lazy(_awaiting, fn, args)


def _awaiting(fn: Callable[..., Awaitable[Any]], args: tuple[Any, ...]) -> Generator[Any, Any, Any]:
    return (yield from fn(*args).__await__())


def succeed(value: A, /) -> Effect[A, Never, Never]:
    """The effect that gives `value`."""
    return lazy(_give, value)


def _give(value: A) -> Generator[Any, Any, A]:
    return value
    yield


def is_pending(result: object) -> bool:
    """Whether what a callback returned has still to run: a coroutine, a generator, an Effect or another awaitable."""
    return hasattr(result, "__await__") or type(result) is GeneratorType


def steps(pending: Any) -> Generator[Any, Any, Any]:
    """Anything that `is_pending`, in the form that `yield from` takes."""
    return pending if type(pending) is GeneratorType else pending.__await__()


def awaitable(pending: Any) -> Awaitable[Any]:
    """Anything that `is_pending`, in the form that `await` takes."""
    return _delegate(pending) if type(pending) is GeneratorType else pending


@coroutine
def _delegate(generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    return (yield from generator)


def name_of(thing: object) -> str:
    """A function's, class's or effect's name, for messages."""
    if isinstance(thing, str):
        return thing
    if isinstance(thing, Effect):
        thing = thing._fn
    thing = getattr(thing, "func", thing)
    return str(getattr(thing, "__qualname__", type(thing).__qualname__))
