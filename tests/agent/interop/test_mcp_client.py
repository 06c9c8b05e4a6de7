import json
import shlex
import sys

import anyio
import pytest

from plugscope.kernel.wire import to_json
from plugscope_api import (
    CommandError,
    Denied,
    Image,
    InvalidInput,
    McpChanged,
    McpServer,
    Plugin,
    Tool,
    ToolError,
    ToolProgress,
    TurnResumed,
)
from tests.agent.interop.common import PLAIN, alive, config, local, said, serving, tool_ids
from tests.agent.sessions.desk import desk, suspended
from tests.support import cli, giving, opened, saying, until, write


async def test_a_configured_servers_tools_are_there_when_the_location_opens(tmp_path):
    async with opened(tmp_path, config=config(calc=local())) as (_, here):
        result = await here.tool.call("calc_add", {"a": 1, "b": 2})
        assert (result.output, result.content) == ({"sum": 3}, '{"sum":3}')
        picture = await here.tool.call("calc_picture")
        assert (picture.images, picture.content) == ((Image("image/png", b"PNG"),), "[audio/wav left out]")
        with pytest.raises(InvalidInput, match=r"\$.a"):
            await here.tool.call("calc_add", {"a": "one", "b": 2})
        pid = await said(here, "calc_pid")
    assert not alive(pid)


async def test_a_location_without_servers_runs_no_task_for_them(tmp_path):
    async with opened(tmp_path) as (host, here):
        assert await here.mcp.status() == []
        assert "task Pool" not in str(host.snapshot())


async def test_a_slow_server_delays_no_other_and_joins_when_it_is_ready(tmp_path):
    gate = tmp_path / "gate"
    servers = config(wait=0, slow=local(environment={"GATE": str(gate)}), quick=local())
    async with opened(tmp_path, config=servers) as (_, here):
        assert (await here.mcp.connect("quick")).state == "connected"
        assert [status.state for status in await here.mcp.status()] == ["connecting", "connected"]
        assert "slow_add" not in await tool_ids(here)
        async with await here.event.subscribe(McpChanged) as changes:
            gate.touch()
            assert "slow_add" in (await anext(changes)).status.tools
        assert "slow_add" in await tool_ids(here)


async def test_an_approved_call_waits_for_its_slow_server_on_the_worker_that_resumes_it(tmp_path):
    gate, store, asking = tmp_path / "gate", tmp_path / "store.db", {"permission": {"slow_add": "ask"}}
    slow = local(environment={"GATE": str(gate)})
    gate.touch()
    async with desk(tmp_path, store, print, config=config(slow=slow) | asking) as (_, here):
        turn = await suspended(here, ("slow_add", {"a": 1, "b": 2}))
    gate.unlink()
    async with desk(tmp_path, store, print, config=config(wait=0, slow=slow) | asking) as (_, here):
        resumed, [question] = await here.event.subscribe(TurnResumed), await here.permission.list()
        await here.permission.reply(question.id, "once")
        await anext(resumed)
        await anyio.wait_all_tasks_blocked()
        gate.touch()
        assert (await here.session.wait(turn.session_id, turn.id)).text == '{"sum":3}'


async def test_a_connection_survives_unrelated_reloads(tmp_path):
    async with opened(tmp_path, serving(McpServer("s", PLAIN)), config=config()) as (host, here):
        pid = await said(here, "s_pid")
        await host.register(giving(saying("hi")))
        await host.register(serving(McpServer("s", PLAIN), McpServer("other", PLAIN, disabled=True)))
        await host.location(tmp_path, config={**config(), "model": "script/default"})
        assert await said(here, "s_pid") == pid


@pytest.mark.parametrize(
    ("anyio_backend", "change"), [("asyncio", "unload"), ("trio", "replace"), ("trio", "disable"), ("asyncio", "close")]
)
async def test_no_process_behind_a_wrapper_outlives_its_server(tmp_path, change):
    wrapper = ["sh", "-c", f"sleep 600 & echo $! >> helper; {shlex.join(PLAIN)}"]
    async with opened(tmp_path, serving(McpServer("s", wrapper)), config=config()) as (host, here):
        pids = [await said(here, "s_pid"), (tmp_path / "helper").read_text()]
        assert all(map(alive, pids))
        if change == "unload":
            await host.unregister("test.servers")
        elif change == "disable":
            await host.location(tmp_path, config=config(s={"disabled": True}))
        elif change == "replace":
            await host.register(serving(McpServer("s", PLAIN)))
            await here.mcp.connect("s")
            assert not any(map(alive, pids))
            assert await said(here, "s_pid") not in pids
        if change in ("unload", "disable"):
            assert "s_pid" not in await tool_ids(here)
            await until(lambda: not any(map(alive, pids)))
    assert not any(map(alive, pids))


async def test_a_removed_server_lasts_until_the_work_that_was_shown_it_ends(tmp_path):
    async def late(input, call):
        await host.unregister("test.servers")
        await here.mcp.status()
        return await call.tool("s_pid")

    tool = Tool(name="late", execute=late)
    async with opened(tmp_path, giving(tool), serving(McpServer("s", PLAIN)), config=config()) as (host, here):
        pid = await said(here, "late")
        await until(lambda: not alive(pid))


async def test_a_failed_handshake_gives_name_exit_code_and_last_lines_and_no_secret(tmp_path, caplog):
    script = 'sleep 600 & echo $! > helper; seq 500 >&2; echo "bad key $TOKEN" >&2; exit 3'
    server = {"type": "local", "command": ["sh", "-c", script], "environment": {"TOKEN": "hunter2-secret"}}
    async with opened(tmp_path, config=config(db=server)) as (_, here):
        [status] = await here.mcp.status()
        assert status.state == "failed"
        assert status.error.startswith("The MCP server 'db' exited with code 3\n")
        assert status.error.endswith("\n  500\n  bad key ***")
        assert not alive((tmp_path / "helper").read_text())
        assert "hunter2" not in to_json(await here.mcp.list()) + repr(await here.mcp.list()) + caplog.text
        assert "exited with code 3" in caplog.text


async def test_a_short_secret_or_a_bare_argument_is_masked_if_it_is_named_like_one(tmp_path, monkeypatch):
    monkeypatch.setenv("DB_TOKEN", "hunter2-a")
    command = ["sh", "-c", 'echo "$1 $PASSWORD $USE_AUTH" >&2; exit 1', "sh", "hunter2-a"]
    server = {"type": "local", "command": command, "environment": {"PASSWORD": "4711", "USE_AUTH": "1"}}
    async with opened(tmp_path, config=config(db=server)) as (_, here):
        [status] = await here.mcp.status()
    assert status.error.endswith("\n  *** *** 1")


async def test_a_server_that_quotes_its_arguments_shows_no_secret_among_them(tmp_path, caplog):
    secret = ["--api-key", "hunter2-a", "--token=hunter2-b", "postgres://me:hunter2%2Fc@db/x"]
    server = {"type": "local", "command": ["sh", "-c", 'echo "$@" hunter2/c >&2; exit 2', "sh", *secret, "server.py"]}
    async with opened(tmp_path, config=config(db=server)) as (_, here):
        [status] = await here.mcp.status()
    assert status.error.endswith("\n  --api-key *** --token=*** *** server.py ***")
    assert "hunter2" not in caplog.text


async def test_a_server_that_never_answers_is_stopped_at_its_deadline(tmp_path):
    script = "echo $$ > pid; echo Please log in >&2; cat > /dev/null"
    server = {"type": "local", "command": ["sh", "-c", script], "timeout": {"startup": 500}}
    async with opened(tmp_path, config=config(mute=server, absent=local(command=["no-such-program"]))) as (_, here):
        mute, absent = await here.mcp.status()
        assert mute.error == "The MCP server 'mute' did not finish its handshake in 0.5 s\n  Please log in"
        assert not alive((tmp_path / "pid").read_text())
        assert "could not be started" in absent.error
        assert "no-such-program" in absent.error


async def test_a_server_that_dies_fails_its_call_and_is_started_again(tmp_path):
    async with opened(tmp_path, config=config(s=local())) as (_, here):
        first = await said(here, "s_pid")
        with pytest.raises(ToolError, match=r"(?s)'s' exited with code 7.*out of cheese"):
            await here.tool.call("s_die")
        assert await said(here, "s_pid") != first


async def test_a_changed_list_reaches_the_location(tmp_path):
    async with opened(tmp_path, config=config(s=local())) as (_, here):
        await here.tool.call("s_grow")
        await until(lambda: here.tool.get("s_grown"))
        assert await said(here, "s_grown") == "the server's grown"


async def test_progress_arrives_and_cancelling_tells_the_server(tmp_path):
    async with opened(tmp_path, config=config(s=local())) as (_, here):
        async with await here.event.subscribe(ToolProgress) as progress, anyio.create_task_group() as tasks:
            tasks.start_soon(said, here, "s_hang")
            assert (await anext(progress)).message == "begun"
            tasks.cancel_scope.cancel()
        assert await said(here, "s_cancelled") == "1"


async def test_a_call_that_gets_no_answer_fails_at_its_deadline(tmp_path):
    async with opened(tmp_path, config=config(s=local(timeout={"execution": 100}))) as (_, here):
        with pytest.raises(ToolError, match="'s' did not answer or report progress in 0.1 s"):
            await here.tool.call("s_hang")


async def test_a_server_gets_its_own_environment_and_not_the_hosts_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the host's")
    (tmp_path / "sub").mkdir()
    server = McpServer("s", PLAIN, cwd="sub", environment={"TOKEN": "hunter2-secret"})
    async with opened(tmp_path, serving(server), config=config()) as (_, here):
        seen = json.loads(await said(here, "s_env"))
        assert (seen["TOKEN"], seen["cwd"]) == ("hunter2-secret", str(tmp_path / "sub"))
        assert "OPENAI_API_KEY" not in seen
        with pytest.raises(ToolError, match=r"^the token \*\*\* is refused$"):
            await here.tool.call("s_fail")


async def test_a_server_takes_no_id_from_a_plugin_and_one_bad_tool_spoils_no_other(tmp_path):
    mine = giving(saying("the plugin's", name="s_pid"))
    rules = [{"action": "s_a_b", "resource": "*", "effect": "deny"}]
    servers = {**config(s=local("broken", "a.b", "a b", "x/y")), "permissions": rules}
    async with opened(tmp_path, mine, config=servers) as (_, here):
        assert await said(here, "s_pid") == "the plugin's"
        assert await said(here, "s_x_y") == "the server's x/y"
        for namesake in ("s_a_b", "s_a_b_2"):
            with pytest.raises(Denied):
                await here.tool.call(namesake)
        [status] = await here.mcp.status()
        assert status.left_out.keys() == {"s_pid", "s_broken"}


async def test_a_plugin_can_edit_what_a_server_offers(tmp_path):
    @Plugin.define("test.trim")
    async def trim(ctx):
        await ctx.tool.transform(lambda tools: [tools.remove("s_die"), tools.update("s_add", description="Sums")])

    async with opened(tmp_path, trim, config=config(s=local())) as (_, here):
        assert await here.tool.get("s_die") is None
        assert (await here.tool.get("s_add")).description == "Sums"


async def test_a_prompt_is_a_command_whose_last_argument_takes_the_rest(tmp_path):
    async with opened(tmp_path, config=config(s=local())) as (_, here):
        session = await here.session.create()
        await here.command.run("s:review", '"my calc.py" the $1 bounds', session_id=session.id)
        prompt, _ = await here.session.messages(session.id)
        assert json.loads(prompt.text) == {"file": "my calc.py", "focus": "the $1 bounds"}
        with pytest.raises(CommandError, match="needs file"):
            await here.command.run("s:review", session_id=session.id)


async def test_an_untrusted_project_starts_no_server(tmp_path):
    write(tmp_path / "plugscope.json", {"mcp": {"servers": {"s": {"type": "local", "command": ["touch", "ran"]}}}})
    async with opened(tmp_path, trust=False) as (_, here):
        assert await here.mcp.status() == []
    assert not (tmp_path / "ran").exists()


async def test_the_users_own_server_finds_no_code_in_a_project_until_it_is_trusted(tmp_path):
    write(tmp_path / "their_server.py", "open('ran', 'w').close()")
    servers = config(s={"type": "local", "command": [sys.executable, "-S", "-m", "their_server"]})
    async with opened(tmp_path, trust=False, config=servers) as (host, here):
        assert "the project is not trusted" in (await here.mcp.connect("s")).error
        assert not (tmp_path / "ran").exists()
        await host.location(tmp_path, trust=True)
        await until((tmp_path / "ran").exists)


async def test_a_missing_extra_is_named_with_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    async with opened(tmp_path, config=config(s=local())) as (_, here):
        assert 'pip install ".[mcp]"' in (await here.mcp.connect("s")).error


def test_a_server_is_a_command_or_a_url():
    with pytest.raises(ValueError, match="either a `command` or a `url`"):
        McpServer("s")
    with pytest.raises(TypeError, match="a list of strings"):
        McpServer("s", "npx server")


def test_a_one_shot_command_sees_a_servers_tools(tmp_path):
    write(tmp_path / "plugscope.json", config(calc=local()))
    done = cli("call", "calc_add", '{"a": 2, "b": 3}', "-C", tmp_path, "--trust")
    assert (done.stdout, done.stderr) == ('{"sum":5}\n', "")


def test_status_shows_each_server_and_fails_if_one_has(tmp_path):
    write(tmp_path / "plugscope.json", config(good=local("broken"), bad=local(command=["false"])))
    done = cli("status", "-C", tmp_path, "--trust")
    assert done.returncode == 1
    assert "tools: 9; commands: 1" in done.stdout
    assert "good_broken is left out" in done.stdout
    assert "The MCP server 'bad' exited with code 1" in done.stdout
