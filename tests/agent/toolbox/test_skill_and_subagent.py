import anyio
import pytest

from plugscope_api import Denied, Plugin, Rule, Skill, Tool, ToolError
from tests.support import giving, opened, write

WRITE = {"tool": "write", "input": {"path": "made", "content": ""}}


def rule(effect, action, resource="*"):
    return {"effect": effect, "action": action, "resource": resource}


def delegating(agent):
    return {"tool": "subagent", "input": {"agent": agent, "prompt": "Go"}}


@pytest.fixture
def agent(project):
    """An agent that makes one call, and reports its result."""

    def agent(name, call, *rules, **fields):
        write(project / f"{name}.json", {"steps": [{"tool_calls": [call]}, {"text": f"{name}: {{results}}"}]})
        return {name: {"model": f"script/{name}.json", "permissions": [*rules], **fields}}

    return agent


async def reply(project, agents, *permissions, rules=()):
    async with opened(project, config={"agents": agents, "permissions": [*permissions]}) as (_, here):
        session = await here.session.create(agent="top", rules=rules)
        return (await here.session.prompt(session.id, "Go")).text


async def test_a_skill_is_loaded_unless_it_is_hidden_or_denied(project, tools):
    @Plugin.define("test.skills")
    async def plugin(ctx):
        skills = Skill("review", body="Be kind.", folder=project), Skill("manual", hidden=True), Skill("secret")
        await ctx.skill.transform(lambda editor: [editor.add(skill) for skill in skills])

    async with tools("deny skill secret", plugins=[plugin]) as tool:
        loaded = await tool.call("skill", {"name": "review"})
        assert loaded.content == f"[This skill's files are in {project}]\n\nBe kind."
        for name, error, reason in [
            ("reveiw", ToolError, "'review'"),
            ("manual", ToolError, "no skill"),
            ("secret", Denied, "deny"),
        ]:
            with pytest.raises(error, match=reason):
                await tool.call("skill", {"name": name})


async def test_a_subagent_works_in_a_child_session_for_the_same_caller(project, agent):
    callers = []

    @Plugin.define("test.watch")
    async def watch(ctx):
        await ctx.tool.hook("execute.before", lambda event: callers.append((event.tool, event.agent, event.caller)))

    agents = agent("top", delegating("helper")) | agent("helper", WRITE, description="Helps.")
    async with opened(project, watch, config={"agents": agents, "permissions": [rule("allow", "edit")]}) as (_, here):
        session = await here.session.create(agent="top")
        assert (await here.session.prompt(session.id, "Go", caller="u1")).text == "top: helper: Wrote made."
        assert [child.agent for child in await here.session.list(parent_id=session.id)] == ["helper"]
        offered = (await here.tool.get("subagent")).description
    assert callers == [("subagent", "top", "u1"), ("write", "helper", "u1")]
    assert "- helper: Helps." in offered
    assert "- plan" not in offered


async def test_an_agent_that_may_not_edit_cannot_have_its_descendants_edit(project, agent):
    agents = (
        agent("top", delegating("mid"), rule("deny", "edit")) | agent("mid", delegating("low")) | agent("low", WRITE)
    )
    assert (await reply(project, agents, rule("allow", "edit"))).startswith("top: mid: low: ")
    assert not (project / "made").exists()


async def test_a_call_outside_any_session_binds_its_subagent_too(project, agent, tools):
    async with tools("allow edit *", config={"agents": agent("helper", WRITE)}) as tool:
        assert (await tool.call("subagent", delegating("helper")["input"], agent="plan")).content.startswith("helper: ")
    assert not (project / "made").exists()


async def test_a_subagents_own_allow_lifts_its_parents_deny_but_not_the_locations_or_the_sessions(project, agent):
    agents = agent("top", delegating("helper"), rule("deny", "edit")) | agent("helper", WRITE, rule("allow", "edit"))
    await reply(project, agents, rule("deny", "edit"))
    await reply(project, agents, rules=[Rule("edit", "*", "deny")])
    assert not (project / "made").exists()
    assert await reply(project, agents) == "top: helper: Wrote made."


async def test_subagents_nest_only_three_deep(project, agent):
    text = await reply(project, agent("top", delegating("top")))
    assert text.startswith("top: " * 4 + "Subagents may be nested only 3 deep")


async def test_a_subagent_that_cannot_run_is_an_error_that_its_parent_can_read(tools):
    async with tools("deny subagent general", config={"agents": {"broken": {"model": "script/missing.json"}}}) as tool:
        for name, reason in {
            "plan": "no subagent 'plan'",
            "broken": "did not finish.*missing",
            "general": "deny",
        }.items():
            with pytest.raises(ToolError, match=reason):
                await tool.call("subagent", delegating(name)["input"])


async def test_interrupting_a_session_cancels_its_subagent(project, agent):
    started = anyio.Event()

    async def hang(input, call):
        started.set()
        await anyio.sleep_forever()

    agents = agent("top", delegating("helper")) | agent("helper", {"tool": "hang", "input": {}})
    async with opened(project, giving(Tool(name="hang", execute=hang)), config={"agents": agents}) as (_, here):
        session = await here.session.create(agent="top")
        await here.session.send(session.id, "Go")
        await started.wait()
        await here.session.interrupt(session.id)
        [child] = await here.session.list(parent_id=session.id)
        assert [turn.status for turn in await here.session.turns(child.id)] == ["cancelled"]
