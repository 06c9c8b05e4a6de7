"""Calls between plugins, and from the embedder.

Values cross as JSON and are checked on the way, so each side builds its own classes, and neither keeps the other's
module alive.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Coroutine, Generator, Mapping
from time import monotonic_ns
from typing import Any, ClassVar, Generic, Never, Protocol, Self, TypeVar, overload

from attrs import field, frozen

from plugscope_runtime import Effect, Op, Scope

from .action import Line
from .domain import Domain, Editor
from .event import Event, EventStream, Gap
from .operation import remote
from .port import Registration
from .surface import PluginSurface, Surface, registration

__all__ = [
    "Handled", "Method", "PluginRpcs", "Rpc", "RpcCall", "RpcDescription", "RpcError", "RpcEvent", "RpcInvalid",
    "RpcOperations", "RpcServer", "RpcUnavailable", "Rpcs", "Signal",
]  # fmt: skip

In = TypeVar("In")
Out = TypeVar("Out")
Data = TypeVar("Data")
R = TypeVar("R", bound="Rpc")
JsonSchema = Mapping[str, Any]


class RpcError(Exception):
    """One of a method's named errors. A handler raises it; `data` must match the schema given for that `name`."""

    def __init__(self, name: str, data: Any = None) -> None:
        super().__init__(name)
        self.name = name
        self.data = data


class RpcUnavailable(RpcError):
    """Nothing serves this definition or method now."""


class RpcInvalid(RpcError):
    """An input, an output or an error does not match its schema."""


@frozen
class RpcCall:
    """One call, as its handler sees it.

    `scope` closes when the handler returns.
    """

    caller: Any
    scope: Scope


@frozen
class RpcEvent(Event):
    """The event of a server emitting one of its Signals."""

    type = "rpc.event"
    rpc: str
    name: str
    data: Any


class Rpc:
    """The definition of some calls between plugins.

        class Calc(Rpc, id="calc"):
            double = Method(int, int)

        await ctx.rpc.register(Calc, Calc.double.by(lambda n, call: 2 * n))
        assert await here.rpc.client(Calc).double(2) == 4

    Subclass it, with `id=`, and list Methods and Signals. An instance, from `rpc.client(...)`, is a typed client.
    """

    id: ClassVar[str]

    def __init_subclass__(cls, *, id: str) -> None:
        cls.id = id

    def __init__(self, rpcs: Rpcs, caller: Any) -> None:
        self._rpcs = rpcs
        self._caller = caller


class _Member:
    name: str

    def __set_name__(self, owner: type[Rpc], name: str) -> None:
        self.name = name


_Handler = Callable[[In, RpcCall], Out | Coroutine[Any, Any, Out] | Generator[Op[Any, Scope], Any, Out]]


class Handled:
    """A Method and its handler, from `Method.by`."""

    def __init__(self, method: Method[Any, Any], handler: _Handler[Any, Any]) -> None:
        self.method = method
        self.handler = handler


class Method(_Member, Generic[In, Out]):
    """One call of an Rpc.

    Each schema is a type or a JSON Schema. An error that carries no data has the schema None.
    """

    def __init__(
        self, input: type[In] | JsonSchema, output: type[Out] | JsonSchema, *, errors: Mapping[str, Any] | None = None
    ) -> None:
        self.input = input
        self.output = output
        self.errors = errors or {}

    def by(self, handler: _Handler[In, Out]) -> Handled:
        """Pair the method with its handler, for `ctx.rpc.register`. A plain handler runs in place."""
        return Handled(self, handler)

    @overload
    def __get__(self, client: None, owner: object) -> Self: ...
    @overload
    def __get__(self, client: Rpc, owner: object) -> Callable[[In], Effect[Out, RpcError, Never]]: ...
    def __get__(self, client: Rpc | None, owner: object) -> object:
        if client is None:
            return self
        return lambda input: client._rpcs._call_typed(client.id, self, input, client._caller)


class Signal(_Member, Generic[Data]):
    """An event of a definition. On a client, calling it subscribes."""

    def __init__(self, data: type[Data] | JsonSchema) -> None:
        self.data = data

    @overload
    def __get__(self, client: None, owner: object) -> Self: ...
    @overload
    def __get__(self, client: Rpc, owner: object) -> Callable[[], Effect[EventStream[Data], Never, Never]]: ...
    def __get__(self, client: Rpc | None, owner: object) -> object:
        if client is None:
            return self
        return lambda: registration(client._rpcs._port, self._subscribe, client)

    async def _subscribe(self, client: Rpc, line: Line) -> _Signals[Data]:
        return _Signals(client, self, await client._rpcs._port.stream(RpcEvent, line))


class _Signals(Generic[Data]):
    def __init__(self, client: Rpc, signal: Signal[Data], events: EventStream[RpcEvent]) -> None:
        self._client = client
        self._signal = signal
        self._events = events

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Data | Gap:
        async for event in self._events:
            if isinstance(event, Gap):
                return event
            if (event.rpc, event.name) == (self._client.id, self._signal.name):
                data: Data = await self._client._rpcs._load(self._signal.data, event.data)
                return data
        raise StopAsyncIteration

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._events.close()


@frozen
class Served:
    """The record of a definition that is being served."""

    id: str
    methods: Mapping[str, Handled]
    signals: Mapping[str, Signal[Any]]
    registered: int = field(factory=monotonic_ns)


RPCS: Domain[Served] = Domain("rpc", Served)
"""The domain of the definitions that are being served."""


@frozen
class RpcDescription:
    """The JSON Schemas of each method's `input`, `output` and `errors`, and of each event's data."""

    id: str
    methods: Mapping[str, Mapping[str, Any]]
    events: Mapping[str, JsonSchema]


@frozen
class RpcServer:
    """A registered definition."""

    _rpcs: Rpcs
    _served: Served
    _registration: Registration

    def emit(self, signal: Signal[Data], data: Data) -> Effect[None, RpcInvalid, Never]:
        """Send an event to subscribers. It is dropped unless this registration is the one serving."""
        if self._served.signals.get(signal.name) is not signal:
            raise ValueError(f"{signal.name} is not a Signal of {self._served.id}")
        return self._rpcs._emit(self._served, signal, data)

    def dispose(self) -> Effect[None, Never, Never]:
        """Stop serving now, rather than with the plugin."""
        return self._registration.dispose()


class RpcOperations(Protocol):
    """The operations of `ctx.rpc`."""

    @remote
    def list(self) -> Effect[builtins.list[RpcDescription], Never, Never]:
        """The definitions that are being served."""

    @remote
    def call(self, rpc: str, method: str, input: Any = None, *, caller: Any = None) -> Effect[Any, RpcError, Never]:
        """Call a method by name, with JSON data in and out."""

    def _call_typed(self, rpc: str, method: Method[Any, Any], input: Any, caller: Any) -> Effect[Any, RpcError, Never]:
        """As `call`, and the output or the error's data is built as the caller's own classes."""

    def _emit(self, served: Served, signal: Signal[Any], data: Any) -> Effect[None, RpcInvalid, Never]:
        """Check a signal's data, and send it if `served` is the registration that serves."""

    def _load(self, spec: Any, value: Any) -> Effect[Any, Never, Never]:
        """Check JSON data against a schema, and build its class."""


class Rpcs(Surface, RpcOperations):
    """`here.rpc`: calling the definitions that plugins serve."""

    name = "rpc"

    def client(self, definition: type[R], /, *, caller: Any = None) -> R:
        """A typed client. It finds the newest registration at each call, so it can be made before there is one."""
        return definition(self, caller)


class PluginRpcs(Rpcs, PluginSurface):
    """`ctx.rpc`: as `Rpcs`, and a plugin can serve a definition."""

    def register(self, definition: type[Rpc], /, *handlers: Handled) -> Effect[RpcServer, Never, Never]:
        """Serve a definition, with a handler for each of its methods: `register(Calc, Calc.add.by(add))`."""
        members = {name: getattr(definition, name) for name in dir(definition)}
        methods = {handled.method.name: handled for handled in handlers}
        if wrong := {m for m in members.values() if isinstance(m, Method)} ^ {handled.method for handled in handlers}:
            names = ", ".join(sorted(method.name for method in wrong))
            raise ValueError(f"{definition.id} takes one handler for each of its methods, and no other: see {names}")
        served = Served(definition.id, methods, {n: s for n, s in members.items() if isinstance(s, Signal)})

        def add_if_newest(rpcs: Editor[Served]) -> None:
            other = rpcs.get(served.id)
            if other is None or other.registered <= served.registered:
                rpcs.add(served)

        async def serve(line: Line) -> RpcServer:
            return RpcServer(self, served, await self._port.transform(RPCS, add_if_newest, line))

        return registration(self._port, serve)
