"""The mistakes that people make on their first day. Each is refused with its mend, and none passes in silence."""

import pytest
from attrs import frozen

from plugscope import Host
from plugscope_api import Denied, Plugin, Tool, ToolError
from plugscope_runtime import layer
from tests.support import cli, giving, opened, saying, status, write


@frozen
class File:
    path: str


def test_a_setup_written_like_a_fixture_is_refused_where_it_is_defined():
    def plain(ctx):
        yield from ctx.tool.reload()
        yield

    async def asynchronous(ctx):
        yield

    for setup in (plain, asynchronous):
        with pytest.raises(TypeError, match="has a plain `yield`"):
            Plugin.define("a")(setup)


def test_values_in_place_of_the_options_class_are_refused():
    with pytest.raises(TypeError, match=r"plugin\.configure"):
        Plugin.define("a", options={"limit": 1})


async def test_a_file_that_a_tool_names_as_text_is_judged_as_a_path(tmp_path):
    cat = Tool(name="cat", input=File, action="read", resources=lambda file: [file.path], execute=lambda i, call: "ran")
    async with opened(tmp_path, giving(cat), config={"permission": {"read": {"secret": "deny"}}}) as (_, here):
        assert (await here.tool.call("cat", {"path": "./open"})).content == "ran"
        for path in ("./secret", str(tmp_path / "secret"), "../outside"):
            with pytest.raises(Denied):
                await here.tool.call("cat", {"path": path})


async def test_a_guard_that_returns_its_error_lets_nothing_through(tmp_path):
    async def harmless(event):
        return True

    async def returning(event):
        return ToolError("no")

    hooks = []

    async def setup(ctx):
        for hook in hooks:
            await ctx.tool.hook("execute.before", hook)

    async with opened(tmp_path, giving(saying("ran"))) as (host, here):
        for number, hooks[:] in enumerate(([lambda event: ToolError("no")], [returning], [harmless, returning])):
            await host.register(Plugin.define("guard")(setup).configure(options={"number": number}))
            with pytest.raises(TypeError, match="raise it instead"):
                await here.tool.call("say")


async def test_a_plugin_that_cannot_work_fails_at_once_and_says_what_to_write(tmp_path):
    @Plugin.define("mode")
    async def mode(ctx):
        await ctx.agent.transform(lambda agents: agents.update("a", mode="sub"))

    write(tmp_path / ".plugscope/plugins/split.py", "import _helper")
    write(tmp_path / ".plugscope/plugins/_helper.py", "")
    plugins = (
        mode,
        giving(Tool(name="a", execute=lambda city: ""), id="arguments"),
        giving(Tool(name="b", input={"city": {"type": "string"}}, execute=lambda i, call: ""), id="schema"),
        giving(id="layer", layer=layer(File)),
    )
    endings = {
        "mode": "(got 'sub')",
        "arguments": "give its function those two arguments",
        "schema": '"properties": {...}}`',
        "layer": "`.build(effect)`",
        "split": "`from . import helper`.",
    }
    async with opened(tmp_path, *plugins) as (_, here):
        for id, ending in endings.items():
            assert str((await status(here, id)).failure).endswith(ending)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ask": "allow"}, "a function of a Question"),
        ({"trust": "false"}, "True, False or None"),
        ({"timeouts": {"setup": 1}}, "plugscope.Timeouts"),
        ({"plugin": []}, "Did you mean 'plugins'"),
    ],
)
async def test_a_host_refuses_an_option_that_it_would_misread(options, message):
    with pytest.raises(TypeError, match=message):
        async with Host.open(store=":memory:", **options):
            pass


async def test_an_embedder_is_told_what_to_pass(tmp_path):
    with pytest.raises(TypeError, match="expected a Layer"):
        Host.using(File("a"))
    async with opened(tmp_path, store=None, data=str(tmp_path / "data")) as (host, here):
        assert (tmp_path / "data/store.db").exists()
        with pytest.raises(TypeError, match="True, False or None"):
            await host.location(tmp_path, trust="false")
        with pytest.raises(TypeError, match="the session's `id`"):
            await here.session.prompt(await here.session.create(), "Hello")


def test_status_says_each_thing_once_and_shows_a_logged_traceback_as_lines(tmp_path, monkeypatch):
    write(tmp_path / "project/opencode.json", {"shell": "zsh"})
    write(tmp_path / "project/.opencode/tool/query.ts", "")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    write(
        tmp_path / "config/plugscope/plugins/messy.py",
        """
        from plugscope_api import Plugin

        @Plugin.define("messy")
        async def plugin(ctx):
            return lambda: 1 / 0
        """,
    )
    done = cli("status", cwd=tmp_path / "project")
    assert (done.stdout + done.stderr).count("held back until") == 1
    assert "`plugscope trust`" in done.stdout and "query.ts" in done.stdout
    assert done.stderr.startswith("messy: cleanup failed\n  revision: 1\nTraceback")
    assert done.stderr.count('File "') == 1  # none of the host's own frames


async def test_config_for_opencodes_own_agents_makes_none_that_can_do_more_than_there(tmp_path):
    config = {"permission": "allow", "agent": {id: {"temperature": 0} for id in ("explore", "title")}}
    async with opened(tmp_path, config=config) as (_, here):
        with pytest.raises(Denied):
            await here.tool.call("write", {"path": "a", "content": ""}, agent="explore")
        offered = (await here.tool.get("subagent")).description
        assert "explore: Finds" in offered and "title" not in offered
