"""Makes an integration of each remote server, so that its tokens are stored and refreshed as any credential is."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import anyio

from plugscope_api import (
    MCP_SERVERS,
    AuthMethod,
    Context,
    Editor,
    Integration,
    IntegrationEditor,
    IntegrationError,
    McpServer,
    StoreError,
    Unavailable,
)

from ....models import Tls
from ....settings import HostSettings
from .sdk import import_sdk
from .signin import METHOD


def add_integrations(integrations: IntegrationEditor) -> None:
    for server in integrations.read(MCP_SERVERS).values():
        if server.integration:
            integrations.add(Integration(server.integration, f"The MCP server {server.id}"))


def add_methods(tls: Tls, methods: Editor[AuthMethod]) -> None:
    async def step(server: McpServer, name: str, *args: Any) -> Any:
        await import_sdk()
        from .oauth import Flow

        return await getattr(Flow(server, tls), name)(*args)

    for server in methods.read(MCP_SERVERS).values():
        if server.integration:
            steps = {name: partial(step, server, name) for name in ("begin", "finish", "refresh")}
            methods.add(AuthMethod(integration=server.integration, name=METHOD, **steps))


async def refresh_expiring(ctx: Context, servers: Iterable[McpServer], seconds: float) -> None:
    """For a setup to call: until its round is published, nothing else can see the methods that refresh."""

    async def refresh(id: str) -> None:
        with suppress(IntegrationError, Unavailable, StoreError):  # the connection finds it out again, and says so
            await ctx.integration.resolve(id)

    tasks = [ctx.scope.spawn(refresh, each.integration) for each in servers if each.integration and not each.disabled]
    with anyio.move_on_after(min(seconds, ctx.service(HostSettings).timeouts.setup / 4)):
        for task in tasks:
            await task.done.wait()
