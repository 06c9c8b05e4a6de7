"""`catch`: where typed failures are taken out of an effect's type, and where ordinary exceptions are put into it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from functools import partial
from typing import Any, Generic, Never, ParamSpec, TypeVar, overload

from returns.result import Failure, Result, Success

from .effects import Effect, lazy, steps
from .failures import Kinds, TypedFailures, calling, fail, make_typed, waiting
from .scope import Manager, Scope
from .services import current_scope

P = ParamSpec("P")
A = TypeVar("A")
B = TypeVar("B")
E = TypeVar("E")
E2 = TypeVar("E2")
R = TypeVar("R")
R2 = TypeVar("R2")
X = TypeVar("X", bound=Exception)
X2 = TypeVar("X2", bound=Exception)
X3 = TypeVar("X3", bound=Exception)
X4 = TypeVar("X4", bound=Exception)
X5 = TypeVar("X5", bound=Exception)
X6 = TypeVar("X6", bound=Exception)


class Catch(Generic[X]):
    """What `catch` returns: the ways to handle or declare some kinds of error.

    It handles only typed failures. A defect of the same class passes through.
    """

    __slots__ = ("_kinds",)

    def __init__(self, kinds: Kinds) -> None:
        self._kinds = kinds

    @overload
    def __call__(self, effect: Effect[A, X, R], /) -> Effect[Result[A, X], Never, R]: ...
    @overload
    def __call__(self, effect: Effect[A, X | E, R], /) -> Effect[Result[A, X], E, R]: ...
    def __call__(self, effect: Effect[Any, Any, Any], /) -> Effect[Any, Any, Any]:
        """Run `effect`, and give a `Result`: its value, or its failure of these kinds."""
        return lazy(self._attempt, effect)

    def _attempt(self, effect: Effect[A, Any, Any]) -> Generator[Any, Any, Result[A, Any]]:
        typed = TypedFailures()
        try:
            with typed:
                return Success((yield from effect))
        except Exception as error:
            if error in typed:
                if isinstance(error, self._kinds):
                    return Failure(error)
                make_typed(error)
            raise

    # A handler that requires nothing has overloads of its own: to pyright, `R | R2` is Unknown if both are Never.
    @overload
    def recover(self, effect: Effect[A, X, R], handler: Callable[[X], Effect[B, E2]], /) -> Effect[A | B, E2, R]: ...
    @overload
    def recover(
        self, effect: Effect[A, X, R], handler: Callable[[X], Effect[B, E2, R2]], /
    ) -> Effect[A | B, E2, R | R2]: ...
    @overload
    def recover(
        self, effect: Effect[A, X | E, R], handler: Callable[[X], Effect[B, E2]], /
    ) -> Effect[A | B, E | E2, R]: ...
    @overload
    def recover(
        self, effect: Effect[A, X | E, R], handler: Callable[[X], Effect[B, E2, R2]], /
    ) -> Effect[A | B, E | E2, R | R2]: ...
    def recover(self, effect: Effect[Any, Any, Any], handler: Callable[[X], Any], /) -> Effect[Any, Any, Any]:
        """Run `effect`, and if it fails with one of these kinds, run the effect `handler(error)`."""
        return lazy(self._recover, effect, handler)

    def _recover(self, effect: Effect[Any, Any, Any], handler: Callable[[X], Any]) -> Generator[Any, Any, Any]:
        result = yield from self._attempt(effect)
        if isinstance(result, Failure):
            return (yield from steps(handler(result.failure())))
        return result.unwrap()

    @overload
    def map(self, effect: Effect[A, X, R], fn: Callable[[X], X2], /) -> Effect[A, X2, R]: ...
    @overload
    def map(self, effect: Effect[A, X | E, R], fn: Callable[[X], X2], /) -> Effect[A, E | X2, R]: ...
    def map(self, effect: Effect[Any, Any, Any], fn: Callable[[X], Exception], /) -> Effect[Any, Any, Any]:
        """Run `effect`, and if it fails with one of these kinds, fail with `fn(error)`, whose cause is `error`."""

        def replace(error: X) -> Effect[Never, Exception, Never]:
            failing = fail(new := fn(error))
            if new is not error:
                object.__setattr__(new, "__cause__", error)  # it may be frozen
            return failing

        return lazy(self._recover, effect, replace)

    def wait(self, awaitable: Awaitable[A], /) -> Effect[A, X, Never]:
        """Await ordinary async code, whose exceptions of these kinds become typed failures."""
        return lazy(waiting, awaitable, self._kinds)

    @overload
    def call(self, fn: Callable[P, Awaitable[A]], /, *args: P.args, **kwargs: P.kwargs) -> Effect[A, X, Never]: ...
    @overload
    def call(self, fn: Callable[P, A], /, *args: P.args, **kwargs: P.kwargs) -> Effect[A, X, Never]: ...
    def call(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Effect[Any, Any, Any]:
        """Like `wait`, for a plain or async function. It is called each time the effect runs, so it can be retried."""
        return lazy(calling, partial(fn, *args, **kwargs), self._kinds)

    def enter(self, make_manager: Callable[[], Manager[A]], /) -> Effect[A, X, Scope]:
        """As the function `enter`, but the manager's exceptions of these kinds become typed failures.

        On the way in, it is this effect that fails. On the way out, it is the one that closes the Scope, so handle them
        outside `scoped`.
        """
        return lazy(lambda: waiting(current_scope()._enter(make_manager, self._kinds), self._kinds))


# One type variable for each kind: mypy would join two kinds in one variable to their common base class.
@overload
def catch(a: type[X], /) -> Catch[X]: ...
@overload
def catch(a: type[X], b: type[X2], /) -> Catch[X | X2]: ...
@overload
def catch(a: type[X], b: type[X2], c: type[X3], /) -> Catch[X | X2 | X3]: ...
@overload
def catch(a: type[X], b: type[X2], c: type[X3], d: type[X4], /) -> Catch[X | X2 | X3 | X4]: ...
@overload
def catch(a: type[X], b: type[X2], c: type[X3], d: type[X4], e: type[X5], /) -> Catch[X | X2 | X3 | X4 | X5]: ...
@overload
def catch(
    a: type[X], b: type[X2], c: type[X3], d: type[X4], e: type[X5], f: type[X6], /
) -> Catch[X | X2 | X3 | X4 | X5 | X6]: ...
def catch(kind: type[Exception], /, *more: type[Exception]) -> Catch[Any]:
    """Name up to six kinds of error, in order to handle them or to declare them.

    ```python
    catch(NotFound).recover(price("tea"), lambda error: succeed(0))
    catch(OSError).call(path.read_text)
    ```

    See `Catch` for all that can follow.
    """
    return Catch((kind, *more))
