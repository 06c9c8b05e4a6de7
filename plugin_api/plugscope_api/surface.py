"""Surface: one attribute of a Context or a Location handle, such as `.storage` or `.tool`."""

from __future__ import annotations

import builtins
from collections.abc import Awaitable, Callable, Generator, Mapping
from functools import wraps
from inspect import iscoroutinefunction, isfunction, isgeneratorfunction
from typing import Any, ClassVar, Generic, Never, Protocol, Self, TypeVar, overload

from plugscope_runtime import Effect, Op

from .action import Action, Line
from .domain import PLAIN_TRANSFORM, Domain, Rec, suggest
from .hooks import HookPoint
from .operation import Errors, Operation, remote
from .port import Callback, PluginPort, Port, Registration, Reporter, Table

__all__ = ["Attached", "CustomDomain", "CustomReader", "PluginSurface", "Reader", "Surface", "Transformer"]

A = TypeVar("A")
Ed = TypeVar("Ed")
Sf = TypeVar("Sf", bound="Surface", covariant=True)
Registered = Effect[Registration, Never, Never]


def action(port: Reporter, errors: Errors, fn: Callable[..., Awaitable[Any]], *args: Any) -> Action:
    """The effect of calling an async function, with `errors` as its typed failures."""
    return Action(port.report, errors, fn, args)


def registration(port: Port, register: Callable[..., Awaitable[Any]], *args: Any) -> Action:
    """As `action`, for a method of the port whose last argument is the line that asked."""
    line: Line
    made = action(port, (), lambda: register(*args, line))
    line = made.line
    return made


class Surface:
    """The base of a group of methods on a Context or a Location handle. Each method returns an Effect.

    A subclass that also inherits a Protocol of operations is that Protocol's client:

    ```python
    class Greeter(Surface, GreeterOperations):
        name = "greeter"

    await ctx.surface(Greeter).greet("Ann")
    ```
    """

    name: ClassVar[str]
    """The attribute of `ctx` that it is, and the start of its operations' names."""
    points: ClassVar[Mapping[str, HookPoint[Any]]] = {}
    """The hooks that plugins can register on it, by short name."""

    def __init__(self, port: Port) -> None:
        self._port = port

    @classmethod
    def on(cls, port: Port) -> Self:
        """An instance. To a type checker the class is abstract, since a client's methods are made at run time."""
        return cls(port)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for protocol in (base for base in cls.__bases__ if Protocol in base.__bases__):
            for name, declared in vars(protocol).items():
                if isfunction(declared) and not name.startswith("__"):
                    setattr(cls, name, _client(Operation(cls.name, protocol, declared), declared))

    def _perform(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Awaitable[Any]:
        return self._port.perform(operation, args, kwargs)


def _client(operation: Operation, declared: Callable[..., Any]) -> Callable[..., Action]:
    @wraps(declared)
    def method(self: Surface, /, *args: Any, **kwargs: Any) -> Action:
        declared(self, *args, **kwargs)  # its body is empty: this refuses wrong arguments at the caller's line
        return action(self._port, operation.errors, self._perform, operation, args, kwargs)

    return method


class PluginSurface(Surface):
    """The base of a Surface that only plugins have, because it registers."""

    _port: PluginPort

    def _hook(self, name: str, hook: Callback, when: Callable[[Any], bool] | None = None) -> Registered:
        if name not in self.points:
            raise ValueError(f"ctx.{self.name} has no hook {name!r}.{suggest(name, [*self.points])}")
        return add_hook(self._port, self.points[name], hook, when)


def add_hook(
    port: PluginPort, point: HookPoint[Any, Any], hook: Callback, when: Callable[[Any], bool] | None = None
) -> Registered:
    """The registration of `hook` at `point`, for the events that `when` accepts."""
    _require_function(hook, point.name)
    return registration(port, port.hook, point, hook if when is None else lambda e: hook(e) if when(e) else None)


def _require_function(given: Any, name: str) -> None:
    if not callable(given):
        raise TypeError(f"a {type(given).__name__} was registered for {name}, not a function")


class Reader(Surface, Generic[Rec]):
    """The base of a Surface that reads a `Domain`.

    A plugin's setup sees the records as they are being built. All other code sees the newest finished ones.
    """

    domain: Domain[Rec, Any]

    @remote
    def list(self) -> Effect[builtins.list[Rec], Never, Never]:
        """Every record, in the order in which they were added."""
        return self._read(lambda table: [*table.records.values()])

    @remote
    def get(self, id: str) -> Effect[Rec | None, Never, Never]:
        """The record with this id, if there is one."""
        return self._read(lambda table: table.records.get(id))

    @remote
    def default(self) -> Effect[Rec | None, Never, Never]:
        """The record that a transform named with `set_default`, if it exists."""
        return self._read(lambda table: table.records.get(table.default or ""))

    def _read(self, pick: Callable[[Table], A]) -> Effect[A, Never, Never]:
        async def read() -> A:
            return pick(await self._port.read(self.domain))

        return action(self._port, (), read)


class Transformer(PluginSurface, Generic[Ed]):
    """The base of a Surface that changes a `Domain`."""

    domain: Domain[Any, Ed]

    def transform(self, edit: Callable[[Ed], None]) -> Registered:
        """Register a function that adds, changes or removes records, through the editor that it is given.

        `edit` must be a plain function, so do slow work in setup. It runs again whenever what it saw has changed, and
        on `reload`. Its edits go when its plugin does.
        """
        _require_function(edit, self.domain.name)
        if iscoroutinefunction(edit) or isgeneratorfunction(edit):
            raise TypeError(PLAIN_TRANSFORM)
        return registration(self._port, self._port.transform, self.domain, edit)

    def reload(self) -> Effect[None, Never, Never]:
        """Run the transforms again now, because data that one of them reads has changed. The next read sees it."""
        return action(self._port, (), self._port.reload, self.domain)


class CustomReader(Reader[Rec]):
    """What `here.domain(D)` returns: the records of a Domain that an embedder defined."""

    def __init__(self, port: Port, domain: Domain[Rec, Any]) -> None:
        super().__init__(port)
        self.domain = domain

    @overload
    def use(self, id: str, fn: Callable[[Rec], Awaitable[A]]) -> Effect[A, KeyError, Never]: ...
    @overload
    def use(self, id: str, fn: Callable[[Rec], Generator[Op[Any, Any], Any, A]]) -> Effect[A, KeyError, Never]: ...
    @overload
    def use(self, id: str, fn: Callable[[Rec], Awaitable[A] | A]) -> Effect[A, KeyError, Never]: ...
    def use(self, id: str, fn: Callback) -> Effect[Any, KeyError, Never]:
        """Call `fn` on a record, with its plugin's services, and keep that version open until `fn` ends."""
        return action(self._port, (KeyError,), self._port.use, self.domain, id, fn)


class CustomDomain(CustomReader[Rec], Transformer[Ed]):
    """What `ctx.domain(D)` returns: a CustomReader that can also `transform`."""


class Attached(Generic[Sf]):
    """A Surface as an attribute, made on first use: most plugins touch two or three."""

    def __init__(self, surface: Callable[[Any], Sf]) -> None:
        self.surface: Any = surface
        """The class of the Surface."""

    @overload
    def __get__(self, holder: None, kind: object) -> Attached[Sf]: ...
    @overload
    def __get__(self, holder: object, kind: object) -> Sf: ...
    def __get__(self, holder: Any, kind: object) -> object:
        if holder is None:
            return self
        return holder.__dict__.setdefault(self.surface.name, self.surface(holder._port))


def surfaces_of(holder: type) -> list[type[Surface]]:
    """The surfaces that are attached to a class of Context or of Location handle, by name."""
    found = (getattr(holder, name) for name in dir(holder))
    return [each.surface for each in found if isinstance(each, Attached)]
