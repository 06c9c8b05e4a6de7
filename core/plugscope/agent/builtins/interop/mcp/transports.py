"""The two ways to a server, in the form that the SDK's client takes."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from plugscope.kernel import MAX_BYTES
from plugscope_api import McpServer

from ....models import Tls
from .errors import McpFailure
from .local import LocalServer
from .oauth import Bearer
from .signin import SignIn
from .urls import QuietURL


@asynccontextmanager
async def over_stdio(local: LocalServer) -> AsyncIterator[Any]:
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, collect = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        while (line := await local.receive()) is not None:
            try:
                message = jsonrpc_message_adapter.validate_json(line, by_name=False)
            except ValueError:  # a banner or a stray print
                local.keep(line + b"\n")
                continue
            with suppress(anyio.BrokenResourceError):  # the client is closing
                await deliver.send(SessionMessage(message))

    async def write() -> None:
        async for each in collect:
            await local.send(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode())

    async with deliver, incoming, outgoing, collect, anyio.create_task_group() as pumps:
        pumps.start_soon(read)
        pumps.start_soon(write)
        yield incoming, outgoing
        pumps.cancel_scope.cancel()


@asynccontextmanager
async def over_http(server: McpServer, tls: Tls, sign_in: SignIn | None, refusals: list[str]) -> AsyncIterator[Any]:
    """`refusals` gets the status of the last request if it was refused, which the SDK's errors leave out."""
    url = QuietURL(server.url or "")
    if url.scheme not in ("http", "https") or not url.host:
        raise McpFailure("needs a `url` that starts with http:// or https:// and names a host")

    async def address(request: httpx2.Request) -> None:
        request.url = url if str(request.url) == str(url) else QuietURL(request.url)

    async def note(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            refusals[:] = [f"HTTP {response.status_code}"] if response.is_error else []
            if await _has_forgotten(response):
                response.status_code = 404

    bearer = Bearer(server, sign_in) if sign_in else None
    async with (
        httpx2.AsyncClient(
            verify=tls.context,
            headers=dict(server.headers),
            auth=(url.username, url.password) if url.userinfo else bearer,
            timeout=httpx2.Timeout(None, connect=server.startup_timeout),  # each request has a deadline of its own
            event_hooks={"request": [address], "response": [note]},
        ) as http,
        streamable_http_client(str(url), http_client=http, max_sse_event_size=MAX_BYTES) as streams,
    ):
        yield streams


async def _has_forgotten(response: httpx2.Response) -> bool:
    """Whether a 400 is for our session. The protocol has 404 for that, but many servers follow the SDKs' examples."""
    if response.status_code != 400 or "Mcp-Session-Id" not in response.request.headers:
        return False
    body = await response.aread()
    with suppress(ValueError):
        if getattr(jsonrpc_message_adapter.validate_json(body, by_name=False), "id", None) is not None:
            return bool(re.search(b"(?i)session id|session not|(no|invalid|unknown) session|not initiali", body))
    return True
