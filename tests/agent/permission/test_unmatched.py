"""A rule that can match nothing is reported."""

import pytest

from plugscope_api import Access, Agent, McpServer, Plugin, Rule, Tool
from tests.support import cli, giving, opened, saying, write


async def nothing(input, call):
    return ""


@Plugin.define("test.servers")
async def servers(ctx):
    await ctx.mcp.transform(lambda servers: servers.add(McpServer("git.hub", ["true"], disabled=True)))


async def reported(folder, rule, *plugins):
    rules = [dict(zip(("effect", "action", "resource"), rule.split(" ", 2), strict=True))]
    tools = giving(saying("hi", "refund"), Tool(name="size", action="read", execute=nothing))
    config = {"permissions": rules, "plugins": ["-plugscope.tool.grep"]}
    async with opened(folder, tools, servers, *plugins, config=config) as (_, here):
        return [(problem.message.partition("nothing: ")[2], problem.error) for problem in await here.plugin.problems()]


@pytest.mark.parametrize(
    ("rule", "says", "error"),
    [
        ("deny shel *", "no tool has that action. Did you mean 'shell'?", True),
        ("ask Bash *", "no tool has that action. Did you mean 'shell'?", True),
        ("allow refnud *", "no tool has that action. Did you mean 'refund'?", False),
        ("deny size *", "size is judged as the action 'read'", True),
        ("deny refund 42", "its tool names no resources, so write '*'", True),
        ("deny read ", "its resource is empty", True),
        ("deny webfetch *", "no tool here has that action", False),
        ("deny jira_* *", "no tool here has that action", False),
    ],
)
async def test_it_says_why(tmp_path, rule, says, error):
    assert await reported(tmp_path, rule) == [(says, error)]


@pytest.mark.parametrize("action", ["refund", "ref*", "*", "bash", "grep", "git_hub_push", "git_hub_*", "git*"])
async def test_a_tool_that_is_added_turned_off_or_awaited_is_no_alarm(tmp_path, action):
    assert await reported(tmp_path, f"deny {action} *") == []


async def test_nor_is_an_action_that_only_a_call_reveals(tmp_path):
    fetch = giving(Tool(name="pay", execute=nothing, resources=lambda _: [Access("credit", "x")]), id="test.pay")
    assert await reported(tmp_path, "deny credit x", fetch) == []
    assert len(await reported(tmp_path, "deny shel *", fetch)) == 1


async def test_plugins_and_agents_rules_are_judged_by_the_tools_that_serve_now(tmp_path):
    @Plugin.define("test.policy")
    async def policy(ctx):
        await ctx.permission.transform(lambda rules: rules.add(Rule("bash", "*", "deny")))
        await ctx.agent.transform(lambda agents: agents.add(Agent("a", permissions=(Rule("late", "*", "deny"),))))

    async with opened(tmp_path, policy) as (host, here):
        assert [str(each).partition(",")[0] for each in await here.plugin.problems()] == [
            "in the agent a",
            "in the plugin test.policy",
        ]
        await host.register(giving(saying("hi", "late")))
        assert len(await here.plugin.problems()) == 1


def test_status_names_the_line_once_and_fails(tmp_path):
    write(tmp_path / ".opencode/agents/a.md", "---\npermission:\n  eidt: deny\n---\nHi")
    done = cli("status", "-C", tmp_path)
    assert (done.returncode, done.stderr.count("a.md:3: the rule `deny eidt '*'` can match nothing")) == (1, 1)


async def test_so_are_a_sessions_rules_until_they_are_replaced(tmp_path):
    async with opened(tmp_path) as (_, here):
        session = await here.session.create(rules=[Rule("shel", "*", "deny")])
        [problem] = await here.plugin.problems()
        assert problem.error and session.id in problem.message
        await here.session.set_rules(session.id, [Rule("shell", "*", "deny")])
        assert await here.plugin.problems() == []
