"""One request of a known tenant's, from its arguments to its answer."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import anyio
from returns.result import Failure, Result, Success
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from plugscope import Host
from plugscope.kernel import Json, to_json
from plugscope_api import ConfigError, SessionError, UnknownQuestion
from plugscope_runtime import Effect, run

from ..agent.grants import GRANTS
from ..agent.sessions import DETACHED
from .discretion import Discretion
from .limits import SMALL, Limits
from .load import Load
from .mending import Mending
from .outlet import Outlet
from .owners import Owned
from .refusal import explain, respond
from .requests import parse, read_body
from .stream import EventStream
from .table import Operation
from .tenant import Tenant


class Exchange:
    """A request and its answer. `broken` is the error of the tenant's Location, if that could not open."""

    def __init__(
        self, request: Request, send: Send, tenant: Tenant, load: Load, limits: Limits, broken: ConfigError | None
    ) -> None:
        self._request = request
        self._tenant = tenant
        self._load = load
        self._limits = limits
        self._host: Host[Any] = load.host
        self._mending = broken and Mending(tenant, broken)
        self._outlet = Outlet(send, load.bytes, tenant.location.ref)
        self._discretion = None if tenant.may("paths") else Discretion(tenant.location.ref, load.host.data)
        self._journal = load.serve(tenant.location)

    async def events(self) -> None:
        """Answer with the Location's events."""
        try:
            if self._mending:
                raise self._mending.refusal
            await self._watch(partial(self._stream().of_location, self._request, self._journal))
        except Exception as error:
            await self._refuse(error)

    async def perform(self, operation: Operation) -> None:
        """Answer with what an operation gives."""
        try:
            self._tenant.require(operation.name)
            arguments, size = await self._arguments(operation)
            if operation.streams:
                await self._watch(partial(self._stream_turn, operation, arguments, size))
            else:
                response = self._response(operation, await self._result(operation, arguments, size))
                await self._send(response, force=operation.runs)  # what has run cannot be refused
        except Exception as error:
            await self._refuse(error)

    async def _arguments(self, operation: Operation) -> tuple[dict[str, Any], int]:
        """The arguments, and how many bytes they count for."""
        with ExitStack() as held:

            def hold(size: int) -> None:
                held.enter_context(self._load.bytes.holding(self._tenant.location.ref, size))

            body = await read_body(self._request, self._limits.body, hold)
        arguments = operation.load(parse(body, self._limits.values))
        if self._mending:
            self._tenant = await self._mending.stand_in(self._host, operation.name, arguments)
        await self._tenant.confine(operation, arguments)
        return arguments, len(body) if len(body) > SMALL else 0

    async def _result(self, operation: Operation, arguments: dict[str, Any], size: int) -> Result[Any, Exception]:
        here, owned = self._tenant.location, Owned(self._tenant)
        try:
            await owned.confine(operation, arguments)
        except (SessionError, UnknownQuestion) as unknown:
            return Failure(unknown)
        result = await self._run(operation, operation.on(here, arguments), operation.session_in(arguments), size)
        await self._journal.flush()  # or what the client does next, on another worker, could be stored first
        return result if isinstance(result, Failure) else Success(await owned.keep(result.unwrap()))

    async def _run(
        self, operation: Operation, effect: Effect[Any, Exception, Any], session_id: str | None, size: int
    ) -> Result[Any, Exception]:
        here, receive = self._tenant.location, self._request.receive
        grants, detached = GRANTS.set(self._tenant.grants), DETACHED.set(operation.takes_turn)
        try:
            if operation.runs:
                return await self._load.run(effect, here, session_id if operation.takes_turn else None, size, receive)
            if operation.name != "session.wait":
                return await self._load.perform(effect)
            result: Result[Any, Exception] | None = await self._load.watch(here, receive, partial(run, effect))
            if result is None:
                raise HTTPException(503, "The server is stopping. Wait on another.")
            return result
        finally:
            GRANTS.reset(grants)
            DETACHED.reset(detached)

    async def _stream_turn(self, operation: Operation, arguments: dict[str, Any], size: int) -> None:
        result = await self._result(operation, arguments, size)
        if isinstance(result, Failure):
            await self._send(self._response(operation, result), force=True)
        else:
            async with result.unwrap() as events:
                await self._stream().of_turn(events)

    def _stream(self) -> EventStream:
        return EventStream(self._tenant, self._outlet, self._discreet, self._limits.stream)

    async def _watch(self, stream: Callable[[], Awaitable[None]]) -> None:
        await self._load.watch(self._tenant.location, self._request.receive, stream)
        if not self._outlet.started:
            raise HTTPException(503, "The server is stopping.")
        with anyio.move_on_after(1):
            await self._outlet.end()

    def _response(self, operation: Operation, result: Result[Any, Exception]) -> Response:
        if isinstance(result, Failure):
            return self._error(*operation.failure(result.failure()))
        text = to_json(result.unwrap(), defects=False)
        return respond(text if operation.verb == "call" else self._discreet(text))  # a plugin's own answer stays whole

    def _error(self, body: Json, status: int, headers: Mapping[str, str] | None = None) -> Response:
        if self._discretion is not None:
            body["message"] = self._discretion.error(body["message"])
        return respond(to_json(body, defects=False), status, headers)

    async def _refuse(self, error: Exception) -> None:
        if self._outlet.started:
            raise error
        await self._send(self._error(*explain(error)), force=True)

    async def _send(self, response: Response, *, force: bool) -> None:
        with self._outlet.holding(len(response.body), force=force), anyio.move_on_after(self._limits.stream):
            await self._outlet.start(response.status_code, response.raw_headers)
            await self._outlet.write(bytes(response.body))
            await self._outlet.end()

    def _discreet(self, json: str) -> str:
        return json if self._discretion is None else self._discretion.json(json)
