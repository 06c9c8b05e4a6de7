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
    """An error of a call between plugins. A handler raises it for one of its Method's `errors`."""

    def __init__(self, name: str, data: Any = None) -> None:
        """Make the error that a Method lists under `name`."""
        super().__init__(name)
        self.name = name
        """Its key in the Method's `errors`."""
        self.data = data
        """Its details, which must match the schema under that key."""


class RpcUnavailable(RpcError):
    """Nothing serves this definition or method now, or a `required` plugin is not serving."""


class RpcInvalid(RpcError):
    """An input, an output, a signal or an error does not match its schema, or the error was not declared."""


@frozen
class RpcCall:
    """One call, as its handler sees it."""

    caller: Any
    """The JSON value by which the client said who is calling."""
    scope: Scope
    """Closes when the handler returns."""


@frozen
class RpcEvent(Event):
    """A plugin has emitted one of the Signals of an Rpc that it serves."""

    type = "rpc.event"
    rpc: str
    """The Rpc's id."""
    name: str
    """The Signal's name."""
    data: Any
    """Its data, as JSON."""


class Rpc:
    """The definition of some calls between plugins.

    ```python
    class Calc(Rpc, id="calc"):
        double = Method(int, int)

    await ctx.rpc.register(Calc, Calc.double.by(lambda n, call: 2 * n))
    assert await here.rpc.client(Calc).double(2) == 4
    ```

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
        """The Method."""
        self.handler = handler
        """A function `(input, call)` that gives the output."""


class Method(_Member, Generic[In, Out]):
    """One call of an Rpc. On a client, `await client.name(input)` makes the call."""

    def __init__(
        self, input: type[In] | JsonSchema, output: type[Out] | JsonSchema, *, errors: Mapping[str, Any] | None = None
    ) -> None:
        """Declare a method. Each schema is a type or a JSON Schema."""
        self.input = input
        """The schema of its one argument."""
        self.output = output
        """The schema of its result."""
        self.errors = errors or {}
        """The schema of each error's data, by name. It is None for an error that has no data."""

    def by(self, handler: _Handler[In, Out]) -> Handled:
        """Pair the method with its handler `(input, call)`, for `ctx.rpc.register`.

        The handler is a plain, async or generator function. A plain one runs on the event loop, so it must not block.
        """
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
    """An event of an Rpc. On a client, `await client.name()` gives a stream of its data."""

    def __init__(self, data: type[Data] | JsonSchema) -> None:
        """Declare a signal."""
        self.data = data
        """The schema of what it carries: a type or a JSON Schema."""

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
    """An Rpc that is being served, as `rpc.list()` describes it."""

    id: str
    methods: Mapping[str, Mapping[str, Any]]
    """The JSON Schemas of each method's `input`, `output` and `errors`, by its name."""
    events: Mapping[str, JsonSchema]
    """The JSON Schema of each Signal's data, by its name."""


@frozen
class RpcServer:
    """What `ctx.rpc.register` returns: the plugin's handle on an Rpc that it serves."""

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
    """`here.rpc`: calling the Rpcs that plugins serve."""

    name = "rpc"

    def client(self, definition: type[R], /, *, caller: Any = None) -> R:
        """A typed client. It finds the newest registration at each call, so it can be made before there is one."""
        return definition(self, caller)


class PluginRpcs(Rpcs, PluginSurface):
    """`ctx.rpc`: serving an Rpc, and calling those that plugins serve."""

    def register(self, definition: type[Rpc], /, *handlers: Handled) -> Effect[RpcServer, Never, Never]:
        """Serve a definition, with a handler for each of its methods: `register(Calc, Calc.add.by(add))`.

        The newest registration of an id serves. A plugin's setup can call the plugins that come before it in
        `plugin.list()`.
        """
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
