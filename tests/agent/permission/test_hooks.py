"""What plugins and running tools add to the rules: `evaluate`, and `require`."""

from pathlib import Path

import pytest

from plugscope_api import Denied, Plugin, Tool, ToolCall
from tests.agent.permission.common import probe, use
from tests.agent.sessions import fakes
from tests.support import giving, opened, until, write


def evaluating(hook):
    @Plugin.define("test.evaluate")
    async def plugin(ctx):
        await ctx.permission.hook("evaluate", hook)

    return plugin


async def test_evaluate_sees_the_input_and_what_it_says_reaches_the_person(tmp_path):
    def evaluate(event):
        event.effect, event.message = "ask", f"It has {event.input.pop('resources')}."

    asked = []
    async with opened(tmp_path, probe, evaluating(evaluate), ask=lambda q: asked.append(q) or "once") as (_, here):
        await use(here, "allowed", "a")
        await use(here, "shell", "ls")
    assert [each.message for each in asked] == ["It has ['a'].", "It has ['ls']."]
    assert asked[0].input["resources"] == ["a"]


async def test_searches_show_no_sign_of_a_file_that_a_hook_would_not_let_be_read(tmp_path):
    async def evaluate(event):
        if event.action == "read":
            event.effect = Path(event.resources[0]).stem

    for name in ("allow", "ask", "deny"):
        write(tmp_path / f"{name}.txt", "needle")
    async with opened(tmp_path, evaluating(evaluate)) as (_, here):
        assert (await here.tool.call("grep", {"pattern": "needle"})).content == "allow.txt:1: needle"
        assert (await here.tool.call("glob", {"pattern": "*"})).content == "allow.txt"


async def test_a_tool_can_ask_for_what_it_finds_that_it_needs(tmp_path):
    @Plugin.define("test.late")
    async def plugin(ctx):
        async def follow(to: str) -> str:
            await ctx.permission.require("read", Path(to))
            return "read"

        await ctx.tool.transform(lambda tools: tools.add(Tool.of(follow)))

    async def deploy(call: ToolCall) -> str:
        await call.require("release", "staging", "production")
        return "released"

    asked, config = [], {"permission": {"release": {"production": "ask"}, "read": {"secret": "deny"}}}
    options = {"config": config, "ask": lambda question: asked.append(question) or "once"}
    async with opened(tmp_path, plugin, giving(Tool.of(deploy)), **options) as (_, here):
        assert (await here.tool.call("follow", {"to": "open"})).content == "read"
        with pytest.raises(Denied, match="follow may not use read on 'secret'"):
            await here.tool.call("follow", {"to": "./secret"})
        assert (await here.tool.call("deploy", caller="ann")).content == "released"
        with pytest.raises(RuntimeError, match="in a tool"):
            await here.permission.require("release")
        assert await here.plugin.problems() == []
    assert [(q.tool, q.caller, [need.resource for need in q.needs]) for q in asked] == [
        ("deploy", "ann", ["production"])
    ]


async def test_waiting_questions_are_listed_a_page_at_a_time(tmp_path, store):
    calls = [fakes.use("probe", {"action": "shell", "resources": [name]}, name) for name in "abc"]
    async with opened(tmp_path, probe, fakes.Fake(calls).plugin, ask="queue", store=store) as (_, here):
        session = await here.session.create(owner="ann")
        await here.session.send(session.id, "Go")

        async def all_asked():
            return len(waiting := await here.permission.list(session_id=session.id)) == 3 and waiting

        first, *rest = await until(all_asked)
        assert await here.permission.list(limit=1) == [first]
        await here.permission.reply(first.id, "once")
        assert await here.permission.list(after=first.id, limit=5) == rest
        assert await here.permission.list(owner="ann", tool="probe") == rest
        for filter in ("session_id", "owner", "tool"):
            assert await here.permission.list(**{filter: "other"}) == []
