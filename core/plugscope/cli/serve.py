"""The command `plugscope serve`."""

import os
import secrets
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import anyio
from cyclopts import Parameter, validators

from plugscope import Host

from ..extras import require
from .project import Project, report
from .terminal import Failed, complain, show

if TYPE_CHECKING:
    from ..server import Server

_Repeated = Annotated[Sequence[str], Parameter(negative=(), show_default=False)]


async def command(
    *directories: Path,
    host: str = "127.0.0.1",
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 4096,
    name: _Repeated = (),
    grant: _Repeated = (),
    runs: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 1024,
    store: Annotated[str | None, Parameter(env_var="PLUGSCOPE_STORE")] = None,
    trust: Annotated[bool, Parameter(negative=())] = False,
) -> None:
    """Serve projects over HTTP, to whoever has the token: that in PLUGSCOPE_TOKEN, or else a new one, which is shown.

    Parameters
    ----------
    directories
        The projects; by default, this one. A request is for the first, or names another as `?project=`.
    host
        The address to listen on.
    port
        The port to listen on, or 0 for any that is free.
    name
        A host name to answer to, besides that address.
    grant
        More that clients may do, such as `rpc.*`, `vcs.*` or `agent:plan`.
    runs
        How many prompts and calls may be queued or running.
    store
        A SQLite file or a postgresql:// URL.
    trust
        Let the projects' own files run code, this once.
    """
    require("uvicorn", extra="server")
    from starlette.exceptions import HTTPException
    from starlette.requests import Request

    from ..server import OPERATOR_GRANTS, Limits, Server, Tenant, bearer
    from ..server.requests import LOOPBACK

    # Taken out of the environment, which tools' processes inherit.
    os.environ.pop("PLUGSCOPE_STORE", None)
    given = os.environ.pop("PLUGSCOPE_TOKEN", "").strip()
    token = given or secrets.token_urlsafe(32)
    address = f"[{host}]" if ":" in host else host

    async with Project(trust=trust).host(store=store or None, ask="queue", watch=True, recover=True) as running:
        projects = {str(directory): await running.location(directory) for directory in directories or [Path()]}
        for here in projects.values():
            await report(here)

        async def has_token(request: Request) -> bool:
            return secrets.compare_digest(bearer(request).encode(), token.encode())

        async def authenticate(request: Request, _: Host[Any]) -> Tenant | None:
            if not await has_token(request):
                return None
            named = str(Path(request.query_params.get("project", next(iter(projects)))))
            if named not in projects:
                raise HTTPException(403, f"That project is not served. Choose from: {', '.join(projects)}.")
            return Tenant(projects[named], grants=[*OPERATOR_GRANTS, *grant])

        # There is one token, so one tenant.
        limits = Limits(runs=runs, tenant_runs=runs, tenant_bytes=Limits().bytes, tenant_watchers=2 * runs)
        server = Server(authenticate, operator=has_token, hosts=[*LOOPBACK, address, *name], limits=limits)
        with _listen(host, port) as listener:
            if not given:
                complain(f"Token: {token}")
            async with server.serving(running):
                await _run(server, listener, f"http://{address}:{listener.getsockname()[1]}")


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Failed(f"cannot listen on {host} port {port}: {error.strerror}. Try another --port or --host.") from None
    # Connections inherit it. Without it, each answer's body waits 40 ms for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _run(server: "Server", listener: socket.socket, url: str) -> None:
    import uvicorn

    class Draining(uvicorn.Server):
        signals = 0

        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            show(url)

        def handle_exit(self, sig: int, frame: object) -> None:
            # uvicorn's own raises the signal again afterwards, which would end the process before the Host has closed.
            self.signals += 1
            self.should_exit = True

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            async def hurry() -> None:
                while self.signals < 2:
                    await anyio.sleep(0.1)
                await server.drain(0)

            async with anyio.create_task_group() as tasks:  # still listening, so that questions can be answered
                tasks.start_soon(hurry)
                await server.drain()
                tasks.cancel_scope.cancel()
            await super().shutdown(sockets)

    config = uvicorn.Config(server, lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=3)
    await Draining(config).serve([listener])
