import pytest

from plugscope_api import Denied, NothingToExplain, Plugin, Rule
from tests.support import opened, write


async def test_the_effect_is_what_a_real_call_meets(tmp_path):
    project = tmp_path / "project"
    rules = {"bash": {"echo *": "allow", "false *": "deny"}, "read": {"secret/*": "deny"}}
    write(project / "plugscope.json", {"permission": rules})
    for path in ("project/notes", "project/secret/key", "project/.env", "outside"):
        write(tmp_path / path, "text")
    (project / "link").symlink_to("secret/key")
    reads = [("read", "path", path) for path in ("notes", "secret/key", "link", ".env", "../outside")]
    commands = [("shell", "command", text) for text in ("echo a", "echo a && false", "echo a > out", "echo $(true)")]
    asked, seen = [], set()
    async with opened(project, ask=lambda question: asked.append(question) or "reject") as (_, here):
        for action, key, resource in (*reads, *commands):
            asked.clear()
            found = await here.explain.permission(action, resource)
            assert not asked
            try:
                await here.tool.call(action, {key: resource}, agent=found.agent)
                met = "allow"
            except Denied:
                met = "ask" if asked else "deny"
            assert found.effect == met, resource
            seen.add(met)
    assert seen == {"allow", "ask", "deny"}


async def test_the_deciding_rule_is_named_for_an_agent_or_a_session(tmp_path):
    file = write(tmp_path / "plugscope.json", '{"permission":\n {"edit": "allow"}}')
    async with opened(tmp_path) as (_, here):
        session = await here.session.create(rules=[Rule("edit", "*.lock", "deny", "the ticket")])
        found = [
            await here.explain.permission("write", "a.lock", **whose)
            for whose in ({}, {"agent": "plan"}, {"session_id": session.id})
        ]
        with pytest.raises(NothingToExplain, match="Did you mean 'plan'"):
            await here.explain.permission("edit", "a", agent="pan")
        assert "Did you mean 'shell'" in (await here.explain.permission("shel")).notes[0]
    assert [(each.effect, each.decisions[0].rule.source) for each in found] == [
        ("allow", f"{file}:2"),
        ("deny", "the plan agent"),
        ("deny", "the ticket"),
    ]
    assert found[0].notes == ("write is judged as the action edit.",)


async def test_an_always_counts_and_evaluate_hooks_are_listed_but_not_run(tmp_path):
    ran = []

    @Plugin.define("judge")
    async def judge(ctx):
        await ctx.permission.hook("evaluate", ran.append)

    async with opened(tmp_path, judge, ask=lambda question: "always") as (_, here):
        before = await here.explain.permission("shell", "true")
        assert (before.effect, [hook.plugin for hook in before.hooks], ran) == ("ask", ["judge"], [])
        await here.tool.call("shell", {"command": "true"})
        after = await here.explain.permission("shell", "true")
    assert (after.effect, after.approved) == ("allow", before.decisions)
