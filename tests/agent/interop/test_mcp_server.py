"""`plugscope mcp`, through the official client. Each process is slow to start, so it is asked several things."""

import json
import signal
import subprocess
import sys

import anyio
import pytest
from mcp import Client, StdioServerParameters, stdio_client, types

from tests.agent.interop.common import config
from tests.support import cli, opened, until, write

SERVE = [sys.executable, "-m", "plugscope", "mcp", "--trust"]
PLUGIN = """
    import os, subprocess, anyio
    from attrs import frozen
    from plugscope_api import Plugin, Tool, ToolError, ToolResult

    print("noise at import")

    @frozen
    class Echo:
        text: str

    async def echo(input, call):
        print("noise from print")
        os.write(1, b"noise from a descriptor, with no newline")
        subprocess.run("cat; echo noise from a child", shell=True)
        call.progress("echoing")
        return ToolResult(content=input.text, output=input)

    async def crash(input, call):
        raise KeyError("hunter2")

    async def hang(input, call):
        try:
            call.progress("hanging")
            await anyio.sleep_forever()
        finally:
            open("cancelled", "w").close()

    def guard(event):
        if event.input == {"text": "forbidden"}:
            raise ToolError("not that")

    @Plugin.define("demo")
    async def plugin(ctx):
        tools = [Tool(name="NAME", description="Echoes", input=Echo, output=Echo, execute=echo)]
        tools += [Tool(name=name, execute=crash) for name in ("crash", "denied", "asking")]
        tools += [Tool(name="hang", execute=hang)]
        await ctx.tool.transform(lambda editor: [editor.add(tool) for tool in tools])
        await ctx.tool.hook("execute.before", guard)
        return lambda: open("closed", "w").close()
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


def plugin(project, name="echo"):
    write(project / ".plugscope/plugins/demo.py", PLUGIN.replace("NAME", name))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_client_gets_the_tools_under_hooks_and_permissions_and_hears_of_reloads(tmp_path, home, mode):
    plugin(tmp_path)
    write(tmp_path / "plugscope.json", {"permission": {"denied": "deny", "asking": "ask"}})
    messages, progress = [], []

    async def hear(message):
        messages.append(message)

    async def note(done, total, message):
        progress.append(message)

    async def refusal(name, input=None):
        result = await client.call_tool(name, input)
        assert result.is_error
        return result.content[0].text

    server = StdioServerParameters(command=SERVE[0], args=SERVE[1:], cwd=tmp_path)
    with open(home / "stderr", "w") as errors:
        async with Client(stdio_client(server, errors), mode=mode, message_handler=hear) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert tools["echo"].input_schema["required"] == tools["echo"].output_schema["required"] == ["text"]
            assert not {"denied", "execute"} & tools.keys()
            result = await client.call_tool("echo", {"text": "hi"}, progress_callback=note)
            assert (result.content[0].text, result.structured_content) == ("hi", {"text": "hi"})

            long = (await client.call_tool("echo", {"text": "x" * 300_000})).structured_content
            assert 1000 < len(long["text"]) < 51_200 and "not the whole output" in long["_cut"]

            assert await refusal("echo", {"text": "forbidden"}) == "blocked: not that"
            assert (await refusal("echo", {"text": 1})).startswith("invalid: ")
            assert (await refusal("denied")).startswith("denied: ")
            assert (await refusal("asking")).startswith("denied: ")
            assert "hunter2" not in await refusal("crash")

            async with anyio.create_task_group() as tasks:
                tasks.start_soon(client.call_tool, "hang", None, None, note)
                await until(lambda: progress == ["echoing", "hanging"])
                tasks.cancel_scope.cancel()
            await until((tmp_path / "cancelled").exists)

            if mode == "auto":
                async with client.listen(tools_list_changed=True) as changes:
                    plugin(tmp_path, "shout")
                    await anext(aiter(changes))
            else:
                plugin(tmp_path, "shout")
                await until(lambda: any(isinstance(each, types.ToolListChangedNotification) for each in messages))
            assert "shout" in [tool.name for tool in (await client.list_tools()).tools]
    assert not any(isinstance(message, Exception) for message in messages)
    assert (home / "stderr").read_text().count("noise") == 8


async def test_sigterm_runs_the_plugins_cleanup(tmp_path):
    plugin(tmp_path)
    async with await anyio.open_process(SERVE, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        await process.stdin.send(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"}).encode() + b"\n")
        await process.stdout.receive()
        process.send_signal(signal.SIGTERM)
        assert await process.wait() == 0
    assert (tmp_path / "closed").exists()


async def test_a_project_that_names_its_own_server_does_not_start_itself_without_end(tmp_path):
    write(tmp_path / "opencode.json", config(me={"type": "local", "command": SERVE}))
    async with opened(tmp_path) as (_, here):
        status = await here.mcp.connect("me")
        assert (status.state, status.tools) == ("connected", ())


def test_a_project_that_cannot_open_ends_the_server_with_the_reason(tmp_path):
    write(tmp_path / "plugscope.json", "{ nonsense")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client_that_stays:
        done = cli("mcp", "-C", tmp_path, stdin=client_that_stays.stdout)
    assert (done.returncode, done.stdout) == (1, "")
    assert "plugscope.json:1" in done.stderr
    assert "Traceback" not in done.stderr
