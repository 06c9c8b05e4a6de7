"""Operations: the methods of a Protocol that says, once, what a surface can do.

    class GreeterOperations(Protocol):
        @remote
        def greet(self, name: str) -> Effect[str, Rude, Never]:
            '''Say hello.'''

A Surface that inherits the Protocol is its client. Whatever a Layer gives for the Protocol is its implementation, which
the type checker holds to the same names, arguments and errors.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from functools import cached_property, wraps
from typing import Any, Never, ParamSpec, Protocol, TypeVar, get_args, get_type_hints, overload

from plugscope_runtime import Effect
from plugscope_runtime.lowlevel import waiting

__all__ = ["after_setup", "implementation", "remote"]

P = ParamSpec("P")
A = TypeVar("A")
F = TypeVar("F", bound=Callable[..., Any])
E1 = TypeVar("E1", bound=Exception)
E2 = TypeVar("E2", bound=Exception)
E3 = TypeVar("E3", bound=Exception)
E_co = TypeVar("E_co", covariant=True)
Errors = tuple[type[Exception], ...]


def remote(method: F) -> F:
    """A mark for a surface's method whose arguments and result are data: the HTTP server gives it a route."""
    method.is_remote = True  # type: ignore[attr-defined]
    return method


def after_setup(method: F) -> F:
    """A mark for an operation that runs plugins' code or waits for plugins to start.

    Called in a plugin's setup or cleanup, the operation raises NotReady.
    """
    method.is_after_setup = True  # type: ignore[attr-defined]
    return method


class Operation:
    """One method of a Protocol, as the surface with this name offers it."""

    def __init__(self, surface: str, protocol: type, declared: Callable[..., Any]) -> None:
        self.surface = surface
        self.protocol = protocol
        self.name = declared.__name__
        self.after_setup = hasattr(declared, "is_after_setup")
        self._declared = declared

    @cached_property
    def errors(self) -> Errors:
        """Its typed failures."""
        return errors_of(self._declared)

    def on(self, service: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Awaitable[Any]:
        """Its effect in an implementation of its Protocol."""
        effect: Awaitable[Any] = getattr(service, self.name)(*args, **kwargs)
        return effect


def errors_of(method: Callable[..., Any]) -> Errors:
    """The classes in the `E` of the `Effect[A, E, R]` that a method is annotated to return."""
    _, errors, _ = get_args(get_type_hints(method)["return"])
    return () if errors is Never else get_args(errors) or (errors,)


class _Implements(Protocol[E_co]):
    def __call__(self, method: Callable[P, Awaitable[A]], /) -> Callable[P, Effect[A, E_co, Never]]: ...


@overload
def implementation() -> _Implements[Never]: ...
@overload
def implementation(a: type[E1], /) -> _Implements[E1]: ...
@overload
def implementation(a: type[E1], b: type[E2], /) -> _Implements[E1 | E2]: ...
@overload
def implementation(a: type[E1], b: type[E2], c: type[E3], /) -> _Implements[E1 | E2 | E3]: ...
def implementation(*errors: type[Exception]) -> _Implements[Any]:
    """A decorator with which an `async def` method implements an operation: it returns an Effect with these errors.

    ```python
    class Greeter:
        @implementation(Rude)
        async def greet(self, name: str) -> str: ...
    ```
    """

    def decorate(method: Callable[..., Awaitable[Any]]) -> Callable[..., Effect[Any, Any, Never]]:
        def steps(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return waiting(method(*args, **kwargs), errors)

        @wraps(method)
        def describe(*args: Any, **kwargs: Any) -> Effect[Any, Any, Never]:
            return Effect(steps, args, kwargs)

        return describe

    return decorate
