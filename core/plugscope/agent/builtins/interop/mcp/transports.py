"""The two ways to a server, in the form that the SDK's client takes."""

from __future__ import annotations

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


class _QuietURL(httpx2.URL):
    """httpx2 logs the URL of every request, and a server's may hold a key in its path or its query."""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.netloc.decode()}/..."


@asynccontextmanager
async def over_http(server: McpServer, tls: Tls, refusals: list[str]) -> AsyncIterator[Any]:
    """`refusals` gets the status of the last request if it was refused, which the SDK's errors leave out."""
    url = _QuietURL(server.url or "")
    if url.scheme not in ("http", "https") or not url.host:
        raise McpFailure("needs a `url` that starts with http:// or https:// and names a host")

    async def address(request: httpx2.Request) -> None:
        request.url = url if str(request.url) == str(url) else _QuietURL(request.url)

    async def note(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            refusals[:] = [f"HTTP {response.status_code}"] if response.is_error else []

    async with (
        httpx2.AsyncClient(
            verify=tls.context,
            headers=dict(server.headers),
            auth=(url.username, url.password) if url.userinfo else None,
            timeout=httpx2.Timeout(None, connect=server.startup_timeout),  # each request has a deadline of its own
            event_hooks={"request": [address], "response": [note]},
        ) as http,
        streamable_http_client(str(url), http_client=http, max_sse_event_size=MAX_BYTES) as streams,
    ):
        yield streams
