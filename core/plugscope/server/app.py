"""Server: the ASGI app."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

from returns.result import Failure
from starlette import types
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match, Route

from plugscope import Host
from plugscope_api.lowlevel import suggest
from plugscope_runtime import Scope, run
from plugscope_runtime.lowlevel import Opened

from .load import Limits, Load
from .openapi import document
from .refusal import refuse, respond
from .requests import LOOPBACK, read_arguments, require_own_site
from .stream import EventStream
from .table import Operation, operations
from .tenant import Tenant

Authenticate = Callable[[Request, Host[Any]], Awaitable[Tenant | None]]


class _Draining(Opened[None]):
    """Drains before its scope closes, unless the block failed. As a finalizer, that could not be cancelled."""

    def __init__(
        self, scope: Scope, start: Callable[[], Awaitable[None]], drain: Callable[[], Awaitable[None]]
    ) -> None:
        super().__init__(scope, start)
        self._drain = drain

    async def __aexit__(self, kind: Any, error: BaseException | None, traceback: Any, /) -> None:
        try:
            if error is None:
                await self._drain()
        except BaseException as interruption:
            await super().__aexit__(type(interruption), interruption, interruption.__traceback__)
            raise
        await super().__aexit__(kind, error, traceback)


class Server:
    """An ASGI app that serves each request on the Location that `authenticate` gives. None is answered with 401.

    `hosts` are the names that it answers to, and `origins` the other sites whose pages may call it.
    """

    def __init__(
        self,
        authenticate: Authenticate,
        *,
        hosts: Collection[str] = LOOPBACK,
        origins: Collection[str] = (),
        limits: Limits = Limits(),  # noqa: B008
    ) -> None:
        if isinstance(hosts, str) or isinstance(origins, str):
            raise TypeError("`hosts` and `origins` are lists of names")
        self._authenticate = authenticate
        self._hosts = {host.lower() for host in hosts}
        self._origins = {*origins}
        self._limits = limits
        self._operations = {operation.path: operation for operation in operations()}
        self._anywhere = Route("/{path:path}", self)
        self._serving: tuple[Host[Any], Load] | None = None

    def serving(self, host: Host[Any]) -> AbstractAsyncContextManager[None, None]:
        """Serve this Host for an `async with` block, such as an app's lifespan. Leaving it drains."""
        scope = Scope("server")

        async def start() -> None:
            if self._serving is not None:
                raise RuntimeError("this Server is serving a Host already: make one for each")
            scope.defer(setattr, self, "_serving", None)
            self._serving = host, Load(scope.child("operations"), self._limits)

        return _Draining(scope, start, self.drain)

    async def drain(self, seconds: float | None = None) -> None:
        """Refuse new runs, give those under way `seconds` to end, cancel the rest, and end the event streams.

        Meanwhile questions can still be answered, and history read. `seconds` is by default `Limits.drain`.
        """
        if self._serving is not None:
            await self._serving[1].drain(self._limits.drain if seconds is None else seconds)

    async def __call__(self, scope: types.Scope, receive: types.Receive, send: types.Send) -> None:
        if scope["type"] != "http":
            if scope["type"] == "websocket":
                await send({"type": "websocket.close"})
            return
        try:
            response = await self._answer(Request(scope, receive), send)
        except Exception as error:
            response = refuse(error)
        if response is not None:
            await response(scope, receive, send)

    async def _answer(self, request: Request, send: types.Send) -> Response | None:
        require_own_site(request, self._hosts, self._origins)
        if self._serving is None:
            raise HTTPException(503, "No Host is being served. Enter `server.serving(host)` in the app's lifespan.")
        host, load = self._serving
        tenant = await self._authenticate(request, host)
        if tenant is None:
            raise HTTPException(401, "These credentials are not accepted.")
        journal = host.journal(tenant.location)  # from the first request on, so that nothing it causes is missed

        match, found = self._anywhere.matches(request.scope)  # which takes off the prefix that we are mounted under
        path = "/" + (found["path_params"]["path"] if match is Match.FULL else "")
        routes = [*self._operations, "/events", "/openapi.json"]
        if path not in routes:
            raise HTTPException(404, f"There is no such route.{suggest(path[:100], routes)}")
        if request.method != (method := "POST" if path in self._operations else "GET"):
            raise HTTPException(405, f"{path} takes {method}.", {"allow": method})

        if path == "/openapi.json":
            granted = [operation for operation in self._operations.values() if tenant.may(operation.name)]
            return respond(document(granted, request.scope.get("root_path", "")))
        if path == "/events":
            stream = EventStream(request, tenant, journal, send)
            await load.watch(tenant.location, request.receive, partial(stream.run, self._limits.stream))
            if not stream.started:
                raise HTTPException(503, "The server is stopping.")
            await stream.end()
            return None
        response = await self._perform(self._operations[path], request, tenant, load)
        await journal.flush()  # or what the client does next, on another worker, could be stored first
        return response

    async def _perform(self, operation: Operation, request: Request, tenant: Tenant, load: Load) -> Response:
        tenant.require(operation.name)
        arguments = operation.load(await read_arguments(request, self._limits.body))
        await tenant.confine(operation, arguments)
        effect = operation.on(tenant.location, arguments)
        if operation.name == "session.wait":
            result = await load.watch(tenant.location, request.receive, partial(run, effect))
            if result is None:
                raise HTTPException(503, "The server is stopping. Wait on another.")
        else:
            result = await load.perform(effect, tenant.location if operation.runs else None)
        if isinstance(result, Failure):
            return respond(*operation.failure(result.failure()))
        return respond(result.unwrap())
