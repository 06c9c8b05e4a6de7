"""The command `plugscope login`."""

import sys
from contextlib import suppress
from getpass import getpass
from typing import Annotated
from urllib.parse import parse_qs, urlsplit

import anyio
from anyio.abc import SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream
from cyclopts import Parameter

from plugscope import Location
from plugscope_api import Authorization, IntegrationError, Unavailable

from ..agent.models.credentials import SIGN_IN_SECONDS
from .project import HERE, Project
from .terminal import Failed, complain, show

_Flag = Annotated[bool, Parameter(negative=())]
_DONE = b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\nYou can close this tab, and go back to the terminal."


async def command(
    id: str, /, *, method: str | None = None, paste: _Flag = False, logout: _Flag = False, project: Project = HERE
) -> None:
    """Sign in to a remote MCP server, or to another integration. One that has no sign-in method asks for its key.

    Parameters
    ----------
    id
        The server or the integration.
    method
        Which of its methods to use, if not the first.
    paste
        Ask for the address that the browser ends at, for a browser on another machine.
    logout
        Forget the stored credential instead.
    """
    async with project.open() as here:
        server = await here.mcp.get(id)
        integration = (server and server.integration) or id
        try:
            if logout:
                await here.integration.disconnect(integration)
                return show(f"No credential is stored for {id}.")
            await _sign_in(here, integration, method, paste)
            status = await here.mcp.connect(id) if server and server.integration else None
        except (IntegrationError, Unavailable) as error:
            raise Failed(str(error)) from None
    if status is not None and status.error:
        raise Failed(f"The credential is stored, but: {status.error}")
    show(f"Signed in to {id}.")


async def _sign_in(here: Location, id: str, method: str | None, paste: bool) -> None:
    methods = (await here.integration.connection(id)).methods
    if method is None and not methods:
        await here.integration.connect(id, getpass(f"The key for {id}: ") if sys.stdin.isatty() else sys.stdin.read())
    elif authorization := await here.integration.authorize(id, method or methods[0]):
        await here.integration.complete(id, await (_pasted if paste else _redirected)(authorization))


async def _pasted(authorization: Authorization) -> str | None:
    complain(f"{authorization.instructions or 'Open this address:'}\n{authorization.url}")
    complain("The code, if there is one: ", end="")
    return sys.stdin.readline().strip() or None


async def _redirected(authorization: Authorization) -> str | None:
    """The address that the browser is sent back to, if that is on this machine; or else what the user pastes."""
    asked = parse_qs(urlsplit(authorization.url).query)
    back = urlsplit(asked.get("redirect_uri", [""])[0])
    if back.scheme != "http" or back.hostname not in ("127.0.0.1", "localhost", "::1"):
        return await _pasted(authorization)
    try:
        listener = await anyio.create_tcp_listener(local_host=back.hostname, local_port=back.port or 80)
    except OSError as error:
        complain(f"Cannot listen at {back.netloc}: {error.strerror}.")
        return await _pasted(authorization)
    arrived: list[str] = []

    async def answer(stream: SocketStream) -> None:
        with suppress(anyio.IncompleteRead, anyio.DelimiterNotFound, anyio.BrokenResourceError, ValueError):
            async with stream:
                _, target, _ = (await BufferedByteReceiveStream(stream).receive_until(b"\r\n\r\n", 65536)).split(
                    b" ", 2
                )
                url = urlsplit(target.decode())
                ours = url.path == (back.path or "/") and parse_qs(url.query).get("state") == asked.get("state")
                if ours:
                    arrived.append(back._replace(query=url.query).geturl())
                await stream.send(_DONE if ours else b"HTTP/1.0 404 Not Found\r\n\r\n")
        if arrived:
            waiting.cancel()

    complain(f"Open this address to sign in:\n{authorization.url}")
    async with listener:
        with anyio.move_on_after(SIGN_IN_SECONDS) as waiting:
            await listener.serve(answer)
    if not arrived:
        raise Failed("No browser came back. If it is on another machine, use --paste.")
    return arrived[0]
