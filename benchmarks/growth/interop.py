"""MCP, as client and server at once, and Code Mode."""

import sys

from plugscope_api import McpServer, Plugin, Text

from .parts import INSTANT, count, model, tools, write_made
from .trial import CALLS
from .ways import http, python, through


async def mcp(trial):
    write_made(trial, "served", "tools", trial.size)
    command = [sys.executable, "-m", "plugscope", "mcp", "--trust", "-C", "served"]

    @Plugin.define("bench.mcp")
    async def plugin(ctx):
        server = McpServer("other", command, environment=trial.environment)
        await ctx.mcp.transform(lambda servers: servers.add(server))

    async with trial.host() as host:
        here = await host.location(trial.project)
        with trial.timing("MCP: start `plugscope mcp` and take its n tools", trial.size):
            await host.register(plugin)
            assert (await here.mcp.connect("other")).state == "connected"
        assert count(await here.tool.list(), "other_echo") == trial.size
        with trial.timing("MCP: call one of n", CALLS):
            for number in range(CALLS):
                assert (await here.tool.call(f"other_echo{number}", {"text": "hi"})).content == "hi"


_RESOURCES = """
import sys
from mcp.server import MCPServer

server = MCPServer("notes", log_level="ERROR")
for number in range(int(sys.argv[1])):
    server.resource(f"note://{number}", name=f"note{number}")(lambda: "A note")
server.run()
"""


async def resources(trial, way):
    """The server's own time is left out of CPU time, as it has not ended."""
    config = {"mcp": {"notes": {"type": "local", "command": [sys.executable, "-c", _RESOURCES, str(trial.size)]}}}
    async with way(trial, config=config | {"permission": "allow"}) as at:
        assert (await at.here.mcp.connect("notes")).state == "connected"
        with at.timing("MCP: list n resources", trial.size):
            assert "note7" in (await at.api.tool.call(tool="list_mcp_resources", input={"server": "notes"})).content
        with at.timing("MCP: read one resource of n", 20):
            for number in range(20):
                given = {"server": "notes", "uri": f"note://{number}"}
                assert "A note" in (await at.api.tool.call(tool="read_mcp_resource", input=given)).content


async def code_mode(trial):
    config = {"codemode": True, "plugins": [{"package": "plugscope.codemode", "options": {"calls": trial.size}}]}
    catalog = model(lambda request: [Text(spec.description) for spec in request.tools if spec.id == "execute"])
    async with trial.location(tools(trial.size), catalog, config=config) as here:

        async def execute(code):
            return (await here.tool.call("execute", {"code": code})).output

        session = await here.session.create(model=INSTANT)
        with trial.timing("Code Mode: describe n tools", trial.size):
            assert "echo" in (await here.session.prompt(session.id, "Go")).text
        with trial.timing("Code Mode: a step, beside n tools", 20):
            for _ in range(20):
                assert "echo" in (await here.session.prompt(session.id, "Go")).text
        assert await execute("1 + 1") == 2
        with trial.timing("Code Mode: a script of one call, beside n tools", 10):
            for _ in range(10):
                assert await execute("await tools.echo7(text='hi')") == "hi"
        with trial.timing("Code Mode: search n tools", trial.size):
            assert "echo77" in str(await execute("await search('team77')"))
        with trial.timing("Code Mode: a script of n calls", trial.size):
            script = f"len(await asyncio.gather(*[tools.echo0(text=str(n)) for n in range({trial.size})]))"
            assert await execute(script) == trial.size


USUAL_SIZES = {mcp: 100, code_mode: 100} | through((python, http), resources, 50)
