import pytest

from plugscope.agent.settings import HostSettings
from plugscope_api import Denied, Plugin, Rule
from tests.agent.permission.common import probe, use, verdict
from tests.agent.sessions import fakes
from tests.support import opened, write


async def test_by_default_reading_the_project_is_allowed_and_the_rest_asks(tmp_path):
    async with opened(tmp_path, probe) as (_, here):
        for action, resource in [("read", "a.py"), ("read", "."), ("read", ".env.example"), ("anything", "x")]:
            assert await verdict(here, action, resource) == "allow"
        for action, resource in [
            ("edit", "a.py"), ("shell", "ls"), ("read", ".env"), ("read", "a/.env.local"), ("read", "../x"),
            ("read", f"{tmp_path}-beside/x"),
        ]:  # fmt: skip
            assert await verdict(here, action, resource) == "ask"


async def test_the_last_matching_rule_wins_and_the_strictest_resource_decides(tmp_path):
    rules = {
        "*": "ask",
        "git *": "allow",
        "git push*": "deny",
        "l?": "allow",
        "a[b].": "allow",
        "*a" * 30 + "b": "allow",
    }
    async with opened(tmp_path, probe, config={"permission": {"bash": rules}}) as (_, here):
        for command, expected in [
            ("git", "allow"), ("git add a/b\nc", "allow"), ("gitk", "ask"), ("sudo git add", "ask"), ("ls", "allow"),
            ("less", "ask"), ("a[b].", "allow"), ("abx", "ask"), ("git push", "deny"), ("a" * 5000, "ask"),
        ]:  # fmt: skip
            assert await verdict(here, "shell", command) == expected
        assert await verdict(here, "shell", "git add", "rm") == "ask"
        assert await verdict(here, "shell", "rm", "git push") == "deny"
        assert await verdict(here, "shell", "git 'push'", aliases=["git push"]) == "deny"
        assert await verdict(here, "shell", "./ls", aliases=["ls"]) == "ask"


async def test_every_simple_command_is_judged(tmp_path):
    async with opened(tmp_path, config={"permission": {"bash": {"git add *": "allow"}}}) as (_, here):
        with pytest.raises(Denied, match="'git push'"):
            await here.tool.call("shell", {"command": "git add x && git push"})


async def test_no_pattern_vouches_for_what_is_opaque(tmp_path):
    async with opened(tmp_path, probe) as (host, here):
        for rules, expected in [
            ({"*": "allow"}, "allow"),
            ({"git *": "allow"}, "ask"),
            ({"*": "deny", "git *": "allow"}, "deny"),
            ({"*": "allow", "rm *": "deny"}, "ask"),
            ({"*": "allow", "rm *": "ask"}, "ask"),
        ]:
            await host.location(tmp_path, config={"permission": {"bash": rules}})
            assert await verdict(here, "shell", "git $x") == "allow"
            assert await verdict(here, "shell", "git $x", opaque=True) == expected


async def test_the_real_path_is_judged_also_for_a_file_not_yet_created(tmp_path, home):
    (tmp_path / "out").symlink_to(home)
    (tmp_path / "dangling").symlink_to(home / "new")
    (tmp_path / "notes").symlink_to(".env")
    (tmp_path / ".env.local").symlink_to("plain")
    rules = {"edit": {"*": "allow", f"{tmp_path}/locked/*": "deny"}, "external_directory": {"~/open/*": "allow"}}
    async with opened(tmp_path, probe, config={"permission": rules}) as (_, here):
        for path, expected in [
            ("a/new", "allow"), ("out/a/new", "ask"), ("dangling", "ask"), ("out/../x", "ask"), ("out/open/x", "allow"),
            (home / "open", "allow"), (home / "open/../x", "ask"), ("a/../locked/x", "deny"), ("a\0", "deny"),
        ]:  # fmt: skip
            assert await verdict(here, "edit", path) == expected, path
        assert await verdict(here, "read", "notes") == await verdict(here, "read", ".env.local") == "ask"


async def test_writing_config_or_plugin_files_asks_even_where_editing_is_allowed(tmp_path, home):
    (tmp_path / "opencode.json").symlink_to(write(tmp_path / "settings/real.json", {"plugin": ["./tools/p.py"]}))
    async with opened(tmp_path, probe, config={"permission": "allow"}) as (_, here):
        assert await verdict(here, "edit", "tools/other.py") == "allow"
        for path in [
            "sub/plugscope.jsonc", ".plugscope/plugins/new.py", "settings/real.json", "tools/p.py", ".git/hooks/x",
            home / "config/opencode/plugin/x.py", home / "data/plugscope/trusted/x",
        ]:  # fmt: skip
            assert await verdict(here, "edit", path) == "ask", path


async def test_skills_folders_and_kept_output_may_be_read_and_no_more(tmp_path, home):
    folder = write(home / ".claude/skills/s/SKILL.md", "A skill").parent
    async with opened(tmp_path, probe, user_config=True, config={"permission": {"edit": "allow"}}) as (_, here):
        assert await verdict(here, "read", folder / "notes.md", HostSettings().tool_output(here.ref) / "x") == "allow"
        assert await verdict(here, "edit", folder / "notes.md") == "ask"
        assert await verdict(here, "read", folder.parent / "x") == "ask"


async def test_searches_skip_the_files_that_may_not_be_read(tmp_path, home):
    for name in ("open.txt", ".env", "secret/x.txt"):
        write(tmp_path / name, f"needle in {name}")
    (tmp_path / "link.txt").symlink_to(write(home / "x.txt", "needle outside"))
    async with opened(tmp_path, config={"permission": {"read": {"secret/*": "deny"}}}) as (_, here):
        found = (await here.tool.call("grep", {"pattern": "needle"})).content
    assert found.count("needle") == 1 and "open.txt" in found


async def test_rules_apply_from_plugins_then_config_then_the_agent_with_every_internal_plugin_disabled(tmp_path):
    @Plugin.define("test.rules")
    async def plugin(ctx):
        await ctx.agent.transform(lambda agents: agents.update("a"))
        await ctx.permission.transform(lambda rules: [rules.add(Rule("x", name, "deny")) for name in "123"])

    config = {
        "plugins": ["-plugscope.*"],
        "permission": {"x": {"2": "ask", "3": "deny"}},
        "agent": {"a": {"permission": {"x": {"3": "allow", "4": "deny"}}}},
    }
    async with opened(tmp_path, probe, plugin, config=config) as (_, here):
        assert [await verdict(here, "x", name) for name in "1234"] == ["deny", "ask", "deny", "allow"]
        assert [await verdict(here, "x", name, agent="a") for name in "1234"] == ["deny", "ask", "allow", "deny"]
        with pytest.raises(Denied, match="the plugin test.rules"):
            await use(here, "x", "1")


async def test_plan_stays_read_only_until_its_own_config_says_otherwise(tmp_path):
    config = {"permission": "allow", "agent": {"plan": {"permission": {"edit": {"plans/*": "allow"}}}}}
    async with opened(tmp_path, probe, config=config) as (_, here):
        assert [await verdict(here, "edit", path, agent="plan") for path in ("a.py", "plans/a")] == ["deny", "allow"]


async def test_an_untrusted_projects_rules_tighten_and_never_loosen(tmp_path, home):
    write(home / "config/opencode/opencode.json", {"permission": {"x": "deny"}})
    write(tmp_path / "opencode.json", {"permission": {"*": "deny", "read": "allow", "bash": "allow", "x": "ask"}})
    write(tmp_path / ".opencode/agents/plan.md", "---\npermission:\n  edit: allow\n---\n")
    asked = [("read", "a"), ("read", ".env"), ("shell", "ls"), ("x", "1"), ("y", "1"), ("edit", "a")]
    async with opened(tmp_path, probe, trust=False, user_config=True) as (host, here):
        verdicts = [await verdict(here, *each, agent="plan") for each in asked]
        assert verdicts == ["allow", "ask", "ask", "deny", "deny", "deny"]
        await host.location(tmp_path, trust=True)
        verdicts = [await verdict(here, *each, agent="plan") for each in asked]
        assert verdicts == ["allow", "allow", "ask", "ask", "deny", "allow"]


async def outcome(here, session, action, resource):
    call = {"tool": "probe", "input": {"action": action, "resources": [resource]}}
    write(here.ref.directory / "s.json", {"steps": [{"tool_calls": [call]}, {"text": "{results}"}]})
    text = (await here.session.prompt(session.id, "Go", model="script/s.json")).text
    return "allow" if text == "done" else "ask" if "nobody can be asked" in text else "deny"


async def test_a_subagent_inherits_limits_that_only_its_own_definition_can_lift(tmp_path):
    config = {"permission": {"*": "allow", "x": "deny"}, "agent": {"writer": {"permission": "allow"}}}
    async with opened(tmp_path, probe, config=config) as (_, here):
        plan = await here.session.create(agent="plan", rules=[Rule("y", "*", "deny")])
        general = await here.session.create(agent="general", parent_id=plan.id)
        below = await here.session.create(agent="general", parent_id=general.id)
        writer = await here.session.create(agent="writer", parent_id=plan.id)
        for session, expected in [
            (below, ["deny", "ask", "deny", "deny"]),
            (writer, ["allow", "allow", "deny", "deny"]),
        ]:
            assert [await outcome(here, session, action, "a") for action in ("edit", "shell", "x", "y")] == expected


async def test_a_tool_that_is_denied_for_every_resource_is_not_shown(tmp_path):
    shown = set()

    @Plugin.define("test.listener")
    async def plugin(ctx):
        await ctx.session.hook("context", lambda step: shown.update(tool.id for tool in step.tools))

    rules = {
        "*": "deny",
        "bash": {"git *": "allow"},
        "read": {"*": "allow", "x": "deny"},
        "grep": {"a": "ask", "*": "deny"},
    }
    async with opened(tmp_path, plugin, config={"permission": rules}) as (_, here):
        await here.session.prompt((await here.session.create()).id, "Hello")
    assert shown == {"shell", "read"}


async def test_an_evaluate_hook_may_change_any_verdict_but_a_deny(tmp_path):
    def evaluate(event):
        event.effect, event.message = event.resources[0], "the hook says so"

    @Plugin.define("test.evaluate")
    async def plugin(ctx):
        await ctx.permission.hook("evaluate", evaluate)

    async with opened(tmp_path, probe, config={"permission": {"x": "deny"}}) as (host, here):
        assert await verdict(here, "y", "ask") == "allow"
        await host.register(plugin)
        assert [await verdict(here, action, "allow") for action in ("shell", "x")] == ["allow", "deny"]
        assert await verdict(here, "y", "ask") == "ask"
        with pytest.raises(Denied, match="the hook says so"):
            await use(here, "y", "deny")
        with pytest.raises(ValueError, match="effect"):
            await use(here, "y", "denied")


async def test_a_call_with_no_agent_has_the_default_agents_limits_and_none_of_its_rights(tmp_path):
    rules = {"x": "deny", "y": "ask", "bash": "allow"}
    config = {"default_agent": "own", "agent": {"own": {"permission": rules}}}
    async with opened(tmp_path, probe, config=config) as (_, here):
        assert [await verdict(here, action, "a") for action in ("x", "y", "shell")] == ["deny", "ask", "ask"]
        assert await verdict(here, "x", "a", agent="build") == "allow"


async def test_a_subfolders_rules_mean_the_same_in_a_repository(tmp_path):
    write(tmp_path / ".git/HEAD", "")
    write(tmp_path / "opencode.json", {"permission": {"edit": {"docs/*": "allow"}}})
    rules = {"read": {"secret.txt": "deny", "../a": "deny"}, "edit": {"src/*": "allow"}}
    write(tmp_path / "sub/opencode.json", {"permission": rules})
    write(tmp_path / "sub/secret.txt", "needle")
    async with opened(tmp_path / "sub", probe) as (_, here):
        assert [await verdict(here, "read", path) for path in ("secret.txt", "../a", "a")] == ["deny", "deny", "allow"]
        assert [await verdict(here, "edit", path) for path in ("src/a", "docs/a", "../docs/a")] == [
            "allow",
            "ask",
            "allow",
        ]
        assert "secret" not in (await here.tool.call("grep", {"pattern": "needle"})).content


@pytest.mark.parametrize(("rule", "third"), [({}, "completed"), ({"doom_loop": "deny"}, "denied")])
async def test_a_rule_on_doom_loop_judges_a_turns_third_identical_call(tmp_path, rule, third):
    same, other = ([fakes.use("glob", {"pattern": pattern})] for pattern in "ab")
    fake = fakes.Fake(same, same, same, other, same, same, "done", same)
    async with opened(tmp_path, fake.plugin, config={"permission": {"*": "deny", "glob": "allow", **rule}}) as (
        _,
        here,
    ):
        session = await here.session.create()
        for _ in range(2):
            await here.session.prompt(session.id, "Go")
        assert (await fakes.statuses(here, session))[0] == [*["completed"] * 2, third, *["completed"] * 4]
