"""The tools by which a model lists and reads the resources of servers, for as long as any has some."""

from __future__ import annotations

from typing import Any

from attrs import frozen

from plugscope_api import (
    Access,
    Context,
    McpError,
    McpResource,
    Plugin,
    Tool,
    ToolCall,
    ToolEditor,
    ToolError,
    ToolResult,
)

from .content import as_result
from .offers import safe_name
from .pool import Pool, the_pool


@frozen
class Listing:
    server: str


@frozen
class Reading:
    server: str
    uri: str


@frozen
class Listed:
    resources: list[McpResource]


@Plugin.define("plugscope.tool.mcp-resources", layer=the_pool)
async def plugin(ctx: Context) -> None:
    """Adds `list_mcp_resources` and `read_mcp_resource`. Their actions have OpenCode's names."""
    pool = ctx.service(Pool)

    async def list_resources(input: Listing, call: ToolCall) -> Listed:
        try:
            return Listed(await ctx.mcp.resources(input.server))
        except McpError as error:
            raise ToolError(str(error)) from None

    async def read(input: Reading, call: ToolCall) -> ToolResult[Any]:
        try:
            return as_result(await ctx.mcp.read(input.server, input.uri))
        except McpError as error:
            raise ToolError(str(error)) from None

    def offer(tools: ToolEditor) -> None:
        if not (servers := ", ".join(each.server.id for each in pool.connected(tools) if each.offers.has_resources)):
            return
        listing = Tool(
            name="list_mcp_resources",
            description=f"List the documents and data of an MCP server: {servers}. Fill in a template's {{fields}}.",
            input=Listing,
            output=Listed,
            execute=list_resources,
            action="opencode_list_mcp_resources",
            resources=lambda input: [input.server, _of_server(input.server, "*")],
        )
        reading: Tool[Reading, Any] = Tool(
            name="read_mcp_resource",
            description="Read a resource of an MCP server, by its URI.",
            input=Reading,
            execute=read,
            action="opencode_read_mcp_resource",
            resources=lambda input: [f"{input.server}:{input.uri}", _of_server(input.server, input.uri)],
        )
        tools.add(listing)
        tools.add(reading)

    await ctx.tool.transform(offer)


def _of_server(server: str, uri: str) -> Access:
    """So that a rule on `<server>_*`, by which people keep an agent from a server, covers its resources too."""
    return Access(f"{safe_name(server)}_resources", uri)
