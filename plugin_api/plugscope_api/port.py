"""The port through which a Context, or an embedder's Location handle, reaches the host; and what is built on it."""

from __future__ import annotations

import builtins
from collections.abc import Awaitable, Callable, Generator, Mapping
from typing import Any, ClassVar, Generic, Never, Protocol, TypeVar

from plugscope_runtime import Effect
from plugscope_runtime.lowlevel import lazy, waiting

from .domain import Domain, Rec, suggest
from .hooks import HookPoint

__all__ = ["Registration"]

A = TypeVar("A")
Ed = TypeVar("Ed")
F = TypeVar("F", bound=Callable[..., Any])
Errors = tuple[type[Exception], ...]


class Registration(Protocol):
    def dispose(self) -> Effect[None, Never, Never]:
        """End the registration now, rather than with its plugin. A second call does nothing."""
        ...


class Table(Protocol):
    @property
    def records(self) -> Mapping[str, Any]: ...
    @property
    def default(self) -> str | None: ...


class Port(Protocol):
    async def read(self, domain: Domain[Any, Any]) -> Table: ...

    async def perform(self, surface: str, operation: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...

    def firing(self, point: HookPoint[Any], event: Any) -> Generator[Any, Any, Any]: ...

    def register(
        self,
        key: Domain[Any, Any] | HookPoint[Any],
        fn: Callable[[Any], Any],
        when: Callable[[Any], bool] | None = None,
    ) -> Effect[Registration, Never, Never]: ...

    def subscribe(
        self, kind: Any, handler: Callable[[Any], Any] | None, on_gap: Callable[[Any], Any] | None
    ) -> Effect[Any, Never, Never]: ...


def operation(method: F) -> F:
    """Put a method in the table of operations: its arguments and result are data, so it can be served remotely."""
    method.is_operation = True  # type: ignore[attr-defined]
    return method


def later(errors: Errors, fn: Callable[..., Awaitable[Any]], *args: Any) -> Effect[Any, Any, Never]:
    """The effect of calling an async function, with `errors` as its typed failures."""
    return lazy(_later, errors, fn, args)


def _later(errors: Errors, fn: Callable[..., Awaitable[Any]], args: tuple[Any, ...]) -> Generator[Any, Any, Any]:
    return waiting(fn(*args), errors)


class Surface:
    """One attribute of a Context or a Location handle, such as `.tool`."""

    name: ClassVar[str]
    points: ClassVar[Mapping[str, HookPoint[Any]]] = {}

    def __init__(self, port: Port) -> None:
        self._port = port

    def _perform(self, operation: str, errors: Errors, /, *args: Any, **kwargs: Any) -> Effect[Any, Any, Never]:
        """Call the method of this name on whatever serves this surface in the host."""
        return lazy(_later, errors, self._port.perform, (self.name, operation, args, kwargs))

    def _hook(
        self, name: str, hook: Callable[[Any], Any], when: Callable[[Any], bool] | None = None
    ) -> Effect[Registration, Never, Never]:
        if name not in self.points:
            raise ValueError(f"ctx.{self.name} has no hook {name!r}.{suggest(name, [*self.points])}")
        return self._port.register(self.points[name], hook, when)


class Reader(Surface, Generic[Rec]):
    """Reads a domain. A plugin's setup sees the generation being built; all else sees the newest one."""

    domain: Domain[Rec, Any]

    @operation
    def list(self) -> Effect[builtins.list[Rec], Never, Never]:
        """Every record, in the order in which they were added."""
        return self._read(lambda table: [*table.records.values()])

    @operation
    def get(self, id: str) -> Effect[Rec | None, Never, Never]:
        """The record with this id, if there is one."""
        return self._read(lambda table: table.records.get(id))

    @operation
    def default(self) -> Effect[Rec | None, Never, Never]:
        """The record that a transform named with `set_default`, if it exists."""
        return self._read(lambda table: table.records.get(table.default or ""))

    def _read(self, pick: Callable[[Table], A]) -> Effect[A, Never, Never]:
        async def read() -> A:
            return pick(await self._port.read(self.domain))

        return later((), read)


class Transformer(Surface, Generic[Ed]):
    """Changes a domain. Only plugins have this half."""

    domain: Domain[Any, Ed]

    def transform(self, edit: Callable[[Ed], None]) -> Effect[Registration, Never, Never]:
        """Say what exists. `edit` is a plain function, and is called again on every replay."""
        return self._port.register(self.domain, edit)

    def reload(self) -> Effect[None, Never, Never]:
        """Replay the domain now, because data that a transform reads has changed. The next read sees it."""
        return later((), self._port.perform, "state", "reload", (self.domain,), {})


class CustomReader(Reader[Rec]):
    """Reads a Domain that an embedder defined."""

    name = "state"

    def __init__(self, port: Port, domain: Domain[Rec, Any]) -> None:
        super().__init__(port)
        self.domain = domain

    def use(self, id: str, fn: Callable[[Rec], Awaitable[A] | A]) -> Effect[A, KeyError, Never]:
        """Call `fn` on a record, with its plugin's services, and keep that version open until `fn` ends."""
        return self._perform("use", (KeyError,), self.domain, id, fn)


class CustomDomain(CustomReader[Rec], Transformer[Ed]):
    pass
