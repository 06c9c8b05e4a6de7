"""What real servers list and return, and what plugins may do to the servers in config."""

from base64 import b64encode

import pytest

from plugscope_api import Denied, File, InvalidInput, McpError, McpResource, McpServer, Plugin, Text, ToolError
from tests.agent.interop.common import PLAIN, config, local, said, serving, tool_ids
from tests.agent.interop.plain_server import PDF, text
from tests.support import opened


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_an_odd_tool_serves_if_it_can_and_takes_no_other_along(tmp_path):
    names = ("null", "untyped", "numbered", "dashed", "older", "looks")
    async with opened(tmp_path, config=config(s=local(*names))) as (_, here):
        [status] = await here.mcp.status()
        assert status.left_out == {"s_numbered": "its description is not valid MCP"}
        for name, input in {"null": {}, "untyped": {}, "dashed": {"x": "a-b.c", "y": ""}, "older": {"x": 1}}.items():
            assert await said(here, f"s_{name}", input) == f"the server's {name}"
        for name, input in {"dashed": {"x": "a b"}, "older": {"x": 0}}.items():
            with pytest.raises(InvalidInput):
                await here.tool.call(f"s_{name}", input)
        assert [(await here.tool.get(id)).mutates for id in ("s_looks", "s_null")] == [False, True]
        assert "read_mcp_resource" not in await tool_ids(here)


async def test_a_server_that_exits_when_asked_for_the_newest_protocol_is_started_with_an_older_one(tmp_path):
    servers = config(s=local("fragile"), old=local("fragile", protocol="legacy"), new=local(protocol="2026-07-28"))
    async with opened(tmp_path, config=servers) as (_, here):
        assert await said(here, "s_fragile") == await said(here, "old_fragile") == "the server's fragile"
        assert (await here.mcp.status())[2].error.endswith("does not speak the protocol 2026-07-28")


@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_structured_content_reaches_programs_and_reaches_the_model_once(tmp_path):
    data = {"rows": [{"city": "Köln\nSüd", "open": True}]}
    paper = {"uri": "x://y/paper.pdf?v=1", "mimeType": "application/pdf", "blob": b64encode(PDF).decode()}
    async with opened(tmp_path, config=config(s=local("mirror"))) as (_, here):
        summed_up = await here.tool.call("s_mirror", text("Found 1 row", structuredContent=data))
        assert summed_up.output == data
        assert summed_up.content == 'Found 1 row\n{"rows":[{"city":"Köln\\nSüd","open":true}]}'
        repeated = '{"city": "K\\u00f6ln\\nS\\u00fcd", "open": true}'
        assert await said(here, "s_mirror", text(repeated, structuredContent=data)) == repeated
        with pytest.raises(ToolError, match=r"No\n.*Köln"):
            await here.tool.call("s_mirror", text("No", structuredContent=data, isError=True))
        blob = await here.tool.call("s_mirror", {"content": [{"type": "resource", "resource": paper}]})
        assert (blob.content, blob.files) == ("", (File("application/pdf", PDF, "paper.pdf"),))


async def test_programs_and_models_list_and_read_resources_under_the_rules(tmp_path):
    rules = {"opencode_read_mcp_resource": {"s:lib://notes/secret*": "deny"}, "shut_*": "deny"}
    servers = config(s=local("library"), shut=local("library")) | {"permission": rules}
    async with opened(tmp_path, config=servers) as (_, here):
        listed = [
            McpResource("lib://a%20b.pdf", "Paper", media_type="application/pdf"),
            McpResource("lib://notes/{id}", "Note", template=True),
        ]
        assert await here.mcp.resources("s") == listed
        assert (await here.tool.call("list_mcp_resources", {"server": "s"})).output.resources == listed
        assert await here.mcp.read("s", "lib://notes/1") == [Text("On lib://notes/1")]
        paper = await here.tool.call("read_mcp_resource", {"server": "s", "uri": "lib://a%20b.pdf"})
        assert paper.files == (File("application/pdf", PDF, "a b.pdf"),)
        for server, uri in (("s", "lib://notes/secret"), ("shut", "lib://notes/1")):
            with pytest.raises(Denied):
                await here.tool.call("read_mcp_resource", {"server": server, "uri": uri})
        with pytest.raises(McpError, match="Did you mean 'shut'"):
            await here.mcp.read("shot", "lib://notes/1")
        assert await here.plugin.problems() == []


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_plugins_edit_and_remove_the_servers_in_config_and_its_switches_come_last(tmp_path):
    seen = []

    @Plugin.define("test.edit")
    async def editing(ctx):
        def edit(servers):
            servers.remove("gone")
            servers.update("edited", command=[*PLAIN, "added"], startup_timeout=1)
            servers.update("off", disabled=False)

        seen.extend(server.id for server in await ctx.mcp.list())
        await ctx.mcp.transform(edit)

    never = {"type": "local", "command": ["false"]}
    servers = config(gone=never, edited=never | {"timeout": 20_000}, off=never | {"enabled": False}, own=local("mine"))
    async with opened(tmp_path, editing, serving(McpServer("own", ["false"])), config=servers) as (_, here):
        assert seen == ["gone", "edited", "off", "own"]
        states = {status.id: status.state for status in await here.mcp.status()}
        assert states == {"edited": "connected", "off": "disabled", "own": "connected"}
        assert {"edited_added", "own_mine"} <= await tool_ids(here)
        assert (await here.mcp.get("edited")).startup_timeout == 20


@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_with_the_client_turned_off_nothing_starts_and_nothing_is_amiss(tmp_path):
    servers = config(s=local("library"))
    async with opened(tmp_path, config=servers | {"plugins": ["-plugscope.mcp"]}) as (host, here):
        assert {each.state for each in await here.plugin.list()} == {"active", "disabled"}
        assert "MCP server" not in str(host.snapshot())
        await host.location(tmp_path, config={"plugins": ["plugscope.mcp", *servers["plugins"]]})
        assert {"s_add", "read_mcp_resource"} <= await tool_ids(here)
