"""Serves `ctx.rpc`: finds the handler, and checks all that goes in and comes out."""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from plugscope_api import (
    BaseContext,
    Method,
    Plugin,
    RpcCall,
    RpcDescription,
    RpcError,
    RpcEvent,
    RpcInvalid,
    RpcOperations,
    RpcUnavailable,
    Signal,
    Unavailable,
    implementation,
)
from plugscope_api.domain import suggest
from plugscope_api.rpc import RPCS, Served
from plugscope_runtime import Scope, layer

from .schema import Mismatch, Schema, Schemas, to_data
from .state.events import EventBus
from .state.generation import Generation
from .state.registry import Registry


def prepare(schemas: Schemas, served: Served) -> list[Schema]:
    """Compiles a definition's schemas when it is registered, so that a bad one fails there and then."""
    methods = [handled.method for handled in served.methods.values()]
    specs = [spec for method in methods for spec in (method.input, method.output, *method.errors.values())]
    return [schemas[spec] for spec in (*specs, *(signal.data for signal in served.signals.values()))]


class _Rpcs:
    def __init__(self, ctx: BaseContext) -> None:
        self._registry = ctx.service(Registry)
        self._schemas = ctx.service(Schemas)
        self._events = ctx.service(EventBus)
        # Clients' schemas stay compiled until the plugins change, and so never outlive the module that they came from.
        self._clients: WeakKeyDictionary[Generation, set[Schema]] = WeakKeyDictionary()

    @implementation()
    async def list(self) -> builtins.list[RpcDescription]:
        with await self._registry.lease() as lease:
            return [self._describe(served) for served in lease.generation[RPCS].records.values()]

    @implementation(RpcError)
    async def call(self, rpc: str, method: str, input: Any = None, *, caller: Any = None) -> Any:
        try:
            self._registry.require_guards()
            lease = await self._registry.lease(lambda generation: generation[RPCS].authors_of(rpc))
        except Unavailable as error:
            raise RpcUnavailable(str(error)) from None
        with lease:
            entries = lease.generation[RPCS].entries
            if (entry := entries.get(rpc)) is None:
                raise RpcUnavailable(f"No plugin serves {rpc!r}.{suggest(rpc, [*entries])}")
            if (handled := entry.record.methods.get(method)) is None:
                raise RpcUnavailable(f"{rpc} has no method {method!r}.{suggest(method, [*entry.record.methods])}")
            name, declared = f"{rpc}.{method}", handled.method
            input = self._built(declared.input, input, f"the input for {name}", output=False)
            try:
                async with Scope(name) as scope:
                    output = await entry.owner.call(handled.handler, input, RpcCall(caller, scope), scope=scope)
            except (RpcInvalid, RpcUnavailable):
                raise
            except RpcError as error:
                if error.name not in declared.errors:
                    raise RpcInvalid(f"{name} raised {error.name!r}, which is not among its errors") from error
                data = self._checked(declared.errors[error.name], error.data, f"the error {error.name} of {name}")
                raise RpcError(error.name, data) from error
            return self._checked(declared.output, output, f"the output of {name}")

    @implementation(RpcError)
    async def _call_typed(self, rpc: str, method: Method[Any, Any], input: Any, caller: Any) -> Any:
        try:
            output = await self.call(rpc, method.name, input, caller=caller)
        except RpcError as error:
            if type(error) is RpcError and error.name in method.errors:
                error.data = self._built(method.errors[error.name], error.data)
            raise
        return self._built(method.output, output, f"the output of {rpc}.{method.name}")

    @implementation(RpcInvalid)
    async def _emit(self, served: Served, signal: Signal[Any], data: Any) -> None:
        data = self._checked(signal.data, data, f"the event {served.id}.{signal.name}")
        if self._registry.current[RPCS].records.get(served.id) is served:
            self._events.emit(RpcEvent(self._events.location, served.id, signal.name, data))

    @implementation()
    async def _load(self, spec: Any, value: Any) -> Any:
        return self._built(spec, value)

    def _built(self, spec: Any, value: Any, what: str = "what the server sent", *, output: bool = True) -> Any:
        schema = self._schemas[spec]
        self._clients.setdefault(self._registry.current, set()).add(schema)
        with _as_invalid(what):
            return schema.load(to_data(value), output=output)

    def _checked(self, spec: Any, value: Any, what: str) -> Any:
        with _as_invalid(what):
            self._schemas[spec].check(data := to_data(value))
        return data

    def _describe(self, served: Served) -> RpcDescription:
        schemas = self._schemas
        methods = {
            name: {
                "input": schemas[handled.method.input].json,
                "output": schemas[handled.method.output].output_json,
                "errors": {error: schemas[spec].output_json for error, spec in handled.method.errors.items()},
            }
            for name, handled in served.methods.items()
        }
        return RpcDescription(
            served.id, methods, {name: schemas[s.data].output_json for name, s in served.signals.items()}
        )


@contextmanager
def _as_invalid(what: str) -> Iterator[None]:
    try:
        yield
    except Mismatch as mismatch:
        raise RpcInvalid(f"{what} is not valid: {mismatch}") from None


@Plugin.define("plugscope.rpc", provides=lambda ctx: layer(RpcOperations).value(_Rpcs(ctx)))
async def plugin(ctx: BaseContext) -> None:
    """Provides `ctx.rpc`."""
