"""The services and the Scope that running code can see."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from contextvars import ContextVar
from sys import _getframe
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, Never, TypeVar

from attrs import frozen
from typing_extensions import TypeForm

from .effects import Effect, is_pending, lazy, name_of, steps

if TYPE_CHECKING:
    from .scope import Scope

S = TypeVar("S")


class Need(Generic[S]):
    """A requirement for the service `S`, in the type of an effect or a layer. It has no instances."""

    if TYPE_CHECKING:
        service: S  # makes S invariant


class MissingService(LookupError):
    """Code asked for a service, or a Scope, that nothing provides. A type checker reports this before it runs."""


class Environment:
    """The services and the Scope that running code can see. A Kernel gives each plugin its own."""

    __slots__ = ("_scope", "services")

    def __init__(
        self,
        services: Mapping[Any, Any] = MappingProxyType({}),
        scope: Scope | Callable[[], Scope | None] | None = None,
    ) -> None:
        self.services = services
        """The services, by key."""
        self._scope = scope

    @property
    def scope(self) -> Scope | None:
        """The Scope, which may have been given as a function that makes it on first use."""
        return self._scope() if callable(self._scope) else self._scope

    def adding(self, services: Mapping[Any, Any]) -> Environment:
        """A copy with the same Scope, and more services."""
        return Environment({**self.services, **services} if self.services else services, self._scope)

    def call(self, fn: Callable[..., Any], /, *args: Any) -> Effect[Any, Any, Never]:
        """Call a plain, coroutine or generator function in this environment, in place of the caller's."""
        return lazy(self._call, fn, args)

    def run(self, pending: Any) -> Generator[Any, Any, Any]:
        """Run an effect, a coroutine or a generator in this environment. Use it with `yield from`."""
        token = ambient.set(self)
        try:
            return (yield from steps(pending))
        finally:
            ambient.reset(token)

    def _call(self, fn: Callable[..., Any], args: tuple[Any, ...]) -> Generator[Any, Any, Any]:
        token = ambient.set(self)
        try:
            result = fn(*args)
            return (yield from steps(result)) if is_pending(result) else result
        finally:
            ambient.reset(token)


NO_SERVICES = Environment()
"""The environment of code that was given none: no service, and no Scope."""
ambient: ContextVar[Environment] = ContextVar("plugscope.environment", default=NO_SERVICES)
"""The environment of the running code."""
get_ambient, set_ambient = ambient.get, ambient.set
"""Its `get` and `set`."""


def need(key: TypeForm[S] | Callable[..., S]) -> Effect[S, Never, Need[S]]:
    """The effect that gives the service for `key`, which is a class, a Protocol, an ABC or a NewType.

    ```python
    db = yield from need(Db)
    ```

    If no Layer provides it, a type checker says so. At run time, `MissingService` names the function that asked.
    """
    return lazy(_need, key)


def _need(key: object) -> Generator[Any, Any, Any]:
    services = ambient.get().services
    if key not in services:
        raise missing(key)
    service = services[key]
    return (yield from service.effect) if type(service) is OnDemand else service


@frozen
class OnDemand:
    """Stands in an environment for a service that is built only if something asks for it."""

    effect: Effect[Any, Any, Any]


def missing(key: object) -> MissingService:
    name = name_of(key)
    return MissingService(f"{_asker()} needs {name}, which nothing provides. Add a `layer({name})` that it can see.")


def current_scope() -> Scope:
    """The Scope of the running effect. Raises `MissingService` if it has none."""
    scope = ambient.get().scope
    if scope is None:
        raise MissingService(f"{_asker()} needs a Scope to own what it acquires. Run it through `scoped(...)`.")
    return scope


def _asker() -> str:
    frame = _getframe(1)
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return f"{frame.f_code.co_qualname} ({frame.f_code.co_filename}:{frame.f_lineno})"
