"""The effects that put things in the current Scope, and `scoped`, which supplies one."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from contextlib import AbstractAsyncContextManager
from types import TracebackType
from typing import Any, Never, TypeVar, overload

from .effects import Effect, lazy, lazy_async, name_of, steps
from .exits import Exit
from .failures import calling, tracking_failures, wait
from .fiber import Fiber
from .scope import Manager, Scope
from .services import current_scope
from .threads import outlasting_threads
from .tracing import get_tracer

A = TypeVar("A")
E = TypeVar("E")
R = TypeVar("R")


@overload
def scoped(effect: Effect[A, E, Scope], /) -> Effect[A, E, Never]: ...
@overload
def scoped(effect: Effect[A, E, Scope | R], /) -> Effect[A, E, R]: ...
def scoped(effect: Effect[Any, Any, Any], /) -> Effect[Any, Any, Any]:
    """Run `effect` in a new Scope, which closes when it ends.

    ```python
    await scoped(copy("a.txt", "b.txt"))  # whatever `copy` acquired is released by now
    ```
    """
    return lazy(tracking_failures, lazy_async(_scoped, effect))


async def _scoped(effect: Effect[Any, Any, Any]) -> Any:
    async with Scope(name_of(effect)) as scope:
        return await scope.provide(effect)


class Opened(AbstractAsyncContextManager[A, None]):
    """An `async with` block in `scope`, whose value is what `start()` gives. If that fails, the scope closes.

    Use it in place of `@asynccontextmanager`, which assigns to the errors that pass through it: a frozen one refuses.
    """

    def __init__(self, scope: Scope, start: Callable[[], Awaitable[A]]) -> None:
        self._scope = scope
        self._start = start

    async def __aenter__(self) -> A:
        await self._scope.__aenter__()
        try:
            return await self._start()
        except BaseException as error:
            await self.__aexit__(type(error), error, error.__traceback__)
            raise

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None, /
    ) -> None:
        await self._scope.__aexit__(kind, error, traceback)


@overload
def acquire(get: Effect[A, E, R], release: Callable[[A], object], /) -> Effect[A, E, R | Scope]: ...
@overload
def acquire(get: Callable[[], Awaitable[A]], release: Callable[[A], object], /) -> Effect[A, Never, Scope]: ...
@overload
def acquire(get: Callable[[], A], release: Callable[[A], object], /) -> Effect[A, Never, Scope]: ...
def acquire(get: Any, release: Callable[[Any], object], /) -> Effect[Any, Any, Any]:
    """Get a resource, and release it when the Scope closes.

    ```python
    connection = yield from acquire(connect, Connection.close)
    ```

    `get` is an effect or a function, and `release` is given its value. Nothing, not even a cancellation, can come
    between getting the resource and registering its release.
    """
    return lazy(_acquire, get, release)


def _acquire(get: Any, release: Callable[[Any], object]) -> Generator[Any, Any, Any]:
    scope = current_scope()  # with none, nothing must be acquired
    if not callable(get) and not isinstance(get, Effect):
        raise TypeError(f"acquire takes a function or an Effect, not a {type(get).__name__}: pass `f`, not `f()`")
    if (tracer := get_tracer()) is not None:
        tracer.attempting("acquisition", get)
    value = yield from outlasting_threads(get if isinstance(get, Effect) else calling(get))
    scope.defer(release, value)
    if scope.closing:
        yield from steps(scope._refuse_latecomer())
    return value


def enter(make_manager: Callable[[], Manager[A]], /) -> Effect[A, Never, Scope]:
    """Enter the context manager that `make_manager` returns, and leave it when the Scope closes."""
    return lazy(lambda: iter(wait(current_scope().enter(make_manager))))


def defer(fn: Callable[[], object], /) -> Effect[None, Never, Scope]:
    """Call `fn` when the Scope closes. It may be a plain, coroutine or generator function."""
    return lazy(_register, Scope.defer, fn)


def on_exit(fn: Callable[[Exit[None, Any]], object], /) -> Effect[None, Never, Scope]:
    """As `defer`, but `fn` is given the `Exit` that says how the Scope ended."""
    return lazy(_register, Scope.on_exit, fn)


def _register(add: Callable[[Scope, Any], None], fn: Callable[..., object]) -> Generator[Any, Any, None]:
    scope = current_scope()
    add(scope, fn)
    if scope.closed:
        yield from steps(scope.close())


def fork(effect: Effect[A, E, R], /) -> Effect[Fiber[A, E], Never, R | Scope]:
    """Run `effect` in a task that the Scope owns. A defect in it fails the Scope; a typed failure waits for `join`.

    A typed failure that nobody joins is raised when the Scope closes, as a defect.
    """
    return lazy(_fork, effect)


def _fork(effect: Effect[Any, Any, Any], run: Callable[[Any], object] = iter) -> Generator[Any, Any, Fiber[Any, Any]]:
    return current_scope()._fork(name_of(effect), lambda: run(effect))
    yield


def background(effect: Effect[A, object, R], /) -> Effect[Fiber[A, Never], Never, R | Scope]:
    """Like `fork`, for a worker that nobody joins: a typed failure in it fails the Scope at once, as a defect does."""
    return lazy(_fork, effect, wait)


def subscope(name: str = "scope", /) -> Effect[Scope, Never, Scope]:
    """A child of the current Scope, for a service that goes on to start tasks or acquire things after it is built."""
    return lazy(_subscope, name)


def _subscope(name: str) -> Generator[Any, Any, Scope]:
    return current_scope().child(name)
    yield
