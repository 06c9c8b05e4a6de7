"""The MCP client.

configured   the servers in config, as records
pool         one connection for each record of the `mcp` domain
connection   one server over time: its state, retries and calls
offers       its tools and prompts as our records, with their `schemas` and their `content`
resources    the tools that list and read resources
integrations a remote server as one of those, with `oauth` for its method and `signin` for its credential
secrets      what is kept out of its errors
link         one session with it, on the SDK, over one of the `transports`: a `local` process or HTTP
listings     what is taken out of its lists
"""

from __future__ import annotations

from functools import partial

from plugscope_api import Context, McpOperations, Plugin
from plugscope_runtime import Layer, Need, layer

from ....models import Tls
from ....tools import ARRIVALS
from .integrations import add_integrations, add_methods, refresh_expiring
from .pool import Pool, the_pool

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
    await ctx.hook(ARRIVALS, lambda _: pool.settled())
    await ctx.integration.transform(add_integrations)
    await ctx.integration.method.transform(partial(add_methods, ctx.service(Tls)))


@Plugin.define("plugscope.mcp.config", layer=the_pool)
async def starter(ctx: Context) -> None:
    """Ranks last, so its setup is the first moment at which every server is known."""
    wait = ctx.options.get("wait", WAIT)
    if set(ctx.options) - {"wait"} or not isinstance(wait, int | float):
        raise ValueError("its one option is `wait`, a number of seconds")
    if not ctx.service(Pool).idle and (servers := await ctx.mcp.list()):
        await refresh_expiring(ctx, servers, wait)
        await ctx.service(Pool).start(servers, wait)
