"""Server: the ASGI app."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

from starlette import types
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match, Route

from plugscope import Host
from plugscope.kernel import BROKEN, CONFIG, to_json
from plugscope_api import ConfigError, LocationRef
from plugscope_api.lowlevel import suggest
from plugscope_runtime import Scope
from plugscope_runtime.lowlevel import Opened

from .exchange import Exchange
from .limits import Limits
from .load import Load
from .openapi import document
from .refusal import explain, respond
from .requests import LOOPBACK, require_own_site
from .table import operations
from .tenant import Tenant

Authenticate = Callable[[Request, Host[Any]], Awaitable[Tenant | None]]

_HEALTH = ("/health/live", "/health/ready")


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
    """An ASGI app that serves a Host over HTTP. Each request goes to the Location of the Tenant that sent it.

    ```python
    async def authenticate(request: Request, host: Host) -> Tenant | None:
        user = await users.find(bearer(request))
        return Tenant(await host.location(workspace=user.team), owner=user.id) if user else None

    server = Server(authenticate, hosts=["agents.example.com"])

    @asynccontextmanager
    async def lifespan(app):
        async with Host.open() as host, server.serving(host):
            yield

    app = Starlette(lifespan=lifespan)
    app.mount("/agent", server)
    ```
    """

    def __init__(
        self,
        authenticate: Authenticate,
        *,
        operator: Callable[[Request], Awaitable[bool]] | None = None,
        hosts: Collection[str] = LOOPBACK,
        origins: Collection[str] = (),
        limits: Limits = Limits(),  # noqa: B008
    ) -> None:
        """Make the app. It answers once it is `serving` a Host.

        - `authenticate`: gives the Tenant that sent a request, or None, which is answered with 401.
        - `operator`: says whether a request may inspect the whole Host, which no tenant's grants allow.
        - `hosts`: the host names that it answers to. By default, only those of the loopback interface.
        - `origins`: the other sites whose pages may call it.
        - `limits`: the most that it takes on.
        """
        if isinstance(hosts, str) or isinstance(origins, str):
            raise TypeError("`hosts` and `origins` are lists of names")
        self._authenticate = authenticate
        self._is_operator = operator
        self._hosts = {host.lower() for host in hosts}
        self._origins = {*origins}
        self._limits = limits
        self._operations = {operation.path: operation for operation in operations()}
        self._anywhere = Route("/{path:path}", self)
        self._load: Load | None = None

    def serving(self, host: Host[Any]) -> AbstractAsyncContextManager[None, None]:
        """Serve this Host for an `async with` block, such as an app's lifespan. Leaving it drains."""
        scope = Scope("server")

        async def start() -> None:
            if self._load is not None:
                raise RuntimeError("this Server is serving a Host already: make one for each")
            scope.defer(setattr, self, "_load", None)
            host.draining = False
            self._load = Load(host, scope.child("operations"), self._limits)

        return _Draining(scope, start, self.drain)

    async def drain(self, seconds: float | None = None) -> None:
        """Refuse new runs, drain the Host, give what is running `seconds` to end, and end the requests and streams.

        Meanwhile readiness fails, questions can still be answered, and history read. `seconds` is by default
        `Limits.drain`.
        """
        if self._load is not None:
            await self._load.drain(self._limits.drain if seconds is None else seconds)

    async def __call__(self, scope: types.Scope, receive: types.Receive, send: types.Send) -> None:
        if scope["type"] != "http":
            if scope["type"] == "websocket":
                await send({"type": "websocket.close"})
            return
        try:
            answer = await self._route(Request(scope, receive), send)
        except Exception as error:
            body, status, headers = explain(error)
            answer = respond(to_json(body), status, headers)
        await (answer(scope, receive, send) if isinstance(answer, Response) else answer())

    async def _route(self, request: Request, send: types.Send) -> Response | Callable[[], Awaitable[None]]:
        match, found = self._anywhere.matches(request.scope)  # which takes off the prefix that we are mounted under
        path, load = "/" + (found["path_params"]["path"] if match is Match.FULL else ""), self._load
        if path in _HEALTH and request.method in ("GET", "HEAD"):  # under any host name, since a probe uses an address
            ready = load is not None and not load.host.draining
            return Response(None, 200 if ready or path == "/health/live" else 503, {"cache-control": "no-store"})

        require_own_site(request, self._hosts, self._origins)
        if load is None:
            raise HTTPException(503, "No Host is being served. Enter `server.serving(host)` in the app's lifespan.")
        if path == "/inspect" and request.method == "GET":
            if self._is_operator is None or await self._is_operator(request) is not True:
                raise HTTPException(403, "Only an operator may inspect the Host: see the Server's `operator=`.")
            return respond(to_json(load.host.inspect()))

        tenant, broken = await self._identify(request, load.host)
        routes = [*self._operations, "/events", "/openapi.json", "/inspect", *_HEALTH]
        if path not in routes:
            raise HTTPException(404, f"There is no such route.{suggest(path[:100], routes)}")
        if request.method != (method := "POST" if path in self._operations else "GET"):
            raise HTTPException(405, f"{path} takes {method}.", {"allow": method})

        exchange = Exchange(request, send, tenant, load, self._limits, broken)
        if path == "/openapi.json":
            granted = [operation for operation in self._operations.values() if tenant.may(operation.name)]
            return respond(to_json(document(granted, request.scope.get("root_path", ""))))
        return exchange.events if path == "/events" else partial(exchange.perform, self._operations[path])

    async def _identify(self, request: Request, host: Host[Any]) -> tuple[Tenant, ConfigError | None]:
        """Who sent it, and why their Location cannot open, if it cannot."""
        broken: dict[LocationRef, ConfigError] = {}
        token = BROKEN.set(broken)
        try:
            tenant = await self._authenticate(request, host)
        finally:
            BROKEN.reset(token)
        if tenant is None:
            raise HTTPException(401, "These credentials are not accepted.")
        if tenant.location.ref not in broken:
            try:
                await tenant.location.domain(CONFIG).get("config")  # a handle that was kept may have been evicted since
            except ConfigError as error:
                return tenant, error
        return tenant, broken.get(tenant.location.ref)
