"""The effects that put things in the current Scope, and `scoped`, which supplies one."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from types import CoroutineType, coroutine
from typing import Any, Never, TypeVar, overload

from .branches import ServiceBranch
from .effects import Effect, is_pending, lazy, lazy_async, name_of, steps
from .exits import Exit
from .failures import make_defect, tracking_failures, wait
from .fiber import Fiber
from .scope import Manager, Scope
from .services import current_scope, get_ambient
from .tracing import get_tracer

A = TypeVar("A")
E = TypeVar("E")
R = TypeVar("R")


@overload
def scoped(effect: Effect[A, E, Scope], /) -> Effect[A, E, Never]: ...
@overload
def scoped(effect: Effect[A, E, Scope | R], /) -> Effect[A, E, R]: ...
def scoped(effect: Effect[Any, Any, Any], /) -> Effect[Any, Any, Any]:
    """Run `effect` in a new Scope, which closes when it ends."""
    return lazy(tracking_failures, lazy_async(_scoped, effect))


async def _scoped(effect: Effect[Any, Any, Any]) -> Any:
    async with Scope(name_of(effect)) as scope:
        return await scope.provide(effect)


@overload
def acquire(get: Effect[A, E, R], release: Callable[[A], object], /) -> Effect[A, E, R | Scope]: ...
@overload
def acquire(get: Callable[[], Awaitable[A]], release: Callable[[A], object], /) -> Effect[A, Never, Scope]: ...
@overload
def acquire(get: Callable[[], A], release: Callable[[A], object], /) -> Effect[A, Never, Scope]: ...
def acquire(get: Any, release: Callable[[Any], object], /) -> Effect[Any, Any, Any]:
    """Get a resource, and release it when the Scope closes. Nothing can come between getting and registering it."""
    acquiring = _Acquiring()
    acquiring._get = get
    acquiring._release = release
    return acquiring


class _Acquiring(Effect[Any, Any, Any]):
    """What `acquire` returns. It is run so often that it pays to be its own generator function."""

    __slots__ = ("_get", "_release")
    _get: Any
    _release: Callable[[Any], object]
    _fn = staticmethod(acquire)

    @coroutine  # which can `yield from` a coroutine as it is, at half the cost
    def __iter__(self) -> Generator[Any, Any, Any]:
        given = get_ambient()._scope
        if type(given) is not ServiceBranch:
            given = current_scope()  # with none, nothing must be acquired
        if (watching := get_tracer()) is not None:
            watching.attempting("acquisition", self._get)
        if callable(get := self._get):
            try:
                if type(value := get()) is CoroutineType:
                    value = yield from value  # type: ignore[misc]
                elif is_pending(value):
                    value = yield from steps(value)
            except Exception as error:
                make_defect(error)  # as `wait` does
                raise
        elif isinstance(get, Effect):
            value = yield from get
        else:
            raise TypeError(f"acquire takes a function or an Effect, not a {type(get).__name__}: pass `f`, not `f()`")
        scope: Any = given.keeper if type(given) is ServiceBranch else given
        scope.defer(self._release, value)
        if scope._exit is not None:
            yield from steps(scope._refuse_latecomer())
        return value

    def __await__(self) -> Generator[Any, Any, Any]:
        return (yield from self)


def enter(make_manager: Callable[[], Manager[A]], /) -> Effect[A, Never, Scope]:
    """Enter the context manager that `make_manager` returns, and leave it when the Scope closes."""
    return lazy(lambda: iter(wait(current_scope().enter(make_manager))))


def defer(fn: Callable[[], object], /) -> Effect[None, Never, Scope]:
    """Call `fn` when the Scope closes. It may be a plain, coroutine or generator function."""
    return lazy(_register, Scope.defer, fn)


def on_exit(fn: Callable[[Exit[None, Any]], object], /) -> Effect[None, Never, Scope]:
    """Like `defer`, and `fn` is told how the Scope ended."""
    return lazy(_register, Scope.on_exit, fn)


def _register(add: Callable[[Scope, Any], None], fn: Callable[..., object]) -> Generator[Any, Any, None]:
    scope = given.keeper if type(given := get_ambient()._scope) is ServiceBranch else current_scope()
    add(scope, fn)
    if scope.closed:
        yield from steps(scope.close())


def fork(effect: Effect[A, E, R], /) -> Effect[Fiber[A, E], Never, R | Scope]:
    """Run `effect` in a task that the Scope owns. A defect in it fails the Scope; a typed failure waits for `join`."""
    return lazy(_fork, effect)


def _fork(effect: Effect[Any, Any, Any]) -> Generator[Any, Any, Fiber[Any, Any]]:
    return current_scope()._fork(name_of(effect), effect.__iter__)
    yield


def subscope(name: str = "scope", /) -> Effect[Scope, Never, Scope]:
    """A child of the current Scope, for a service that goes on to start tasks or acquire things after it is built."""
    return lazy(_subscope, name)


def _subscope(name: str) -> Generator[Any, Any, Scope]:
    return current_scope().child(name)
    yield
