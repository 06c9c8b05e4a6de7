"""The MCP client.

pool         one connection for each record of the `mcp` domain
connection   one server over time: its state, retries and calls
offers       its tools and prompts as our records
secrets      what is kept out of its errors
link         one session with it, on the SDK, over one of the `transports`: a `local` process or HTTP
"""

from __future__ import annotations

from typing import Any

from plugscope_api import Context, McpEditor, McpOperations, McpServer, Plugin, uses
from plugscope_runtime import Layer, Need, layer

from ....config import config_of
from .pool import Pool

WAIT = 5
"""The longest, in seconds, that a starting Location waits for its servers."""


def _pool(ctx: Context) -> Layer[Need[Pool] | Need[McpOperations]]:
    pool = Pool(ctx)
    return layer(Pool).value(pool) | layer(McpOperations).value(pool)


@Plugin.define("plugscope.mcp", provides=_pool)
async def client(ctx: Context) -> None:
    """Ranks before the users' plugins, so that they can edit, replace and remove what a server offers."""
    pool = ctx.service(Pool)
    await ctx.tool.transform(pool.offer_tools)
    await ctx.command.transform(pool.offer_commands)


@Plugin.define("plugscope.mcp.config", layer=uses(Pool))
async def configured(ctx: Context) -> None:
    """Ranks last, so its setup is the first moment at which every server is known."""
    wait = ctx.options.get("wait", WAIT)
    if set(ctx.options) - {"wait"} or not isinstance(wait, int | float):
        raise ValueError("its one option is `wait`, a number of seconds")
    await ctx.mcp.transform(_apply_config)
    if servers := await ctx.mcp.list():
        await ctx.service(Pool).start(servers, wait)


def _apply_config(servers: McpEditor) -> None:
    config = config_of(servers).mcp
    for id, entry in config.servers.items():
        if entry.type is None:
            servers.update(id, disabled=entry.disabled)
            continue
        fields: dict[str, Any] = (
            {"command": entry.command, "cwd": entry.cwd, "environment": entry.environment}
            if entry.type == "local"
            else {"url": entry.url, "headers": entry.headers}
        )
        for name in ("startup", "catalog", "execution"):
            if milliseconds := getattr(entry.timeout, name) or getattr(config.timeout, name):
                fields[f"{name}_timeout"] = milliseconds / 1000
        servers.add(McpServer(id, disabled=entry.disabled, codemode=entry.codemode is not False, **fields))
