import sys
from contextlib import suppress
from pathlib import Path

from plugscope_api import Plugin

PLAIN = [sys.executable, "-S", str(Path(__file__).with_name("plain_server.py"))]


def local(*names, **fields):
    """The config entry of a plain server that also has tools of these names."""
    return {"type": "local", "command": [*PLAIN, *names], **fields}


def config(wait=15, **servers):
    """It waits longer than the default, so that a busy machine fails no test."""
    return {"mcp": {"servers": servers}, "plugins": [{"package": "plugscope.mcp.config", "options": {"wait": wait}}]}


def serving(*servers):
    @Plugin.define("test.servers")
    async def plugin(ctx):
        await ctx.mcp.transform(lambda editor: [editor.add(server) for server in servers])

    return plugin


def alive(pid):
    """A process that has ended, and waits to be reaped by whoever adopted it, is not."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


async def said(here, tool, input=None):
    return (await here.tool.call(tool, input)).content


async def tool_ids(here):
    return {tool.id for tool in await here.tool.list()}
