"""A restriction binds from every place that OpenCode reads, and no later file lifts a policy."""

import json
import os
import plistlib

import pytest

from plugscope.agent.config import places
from plugscope.agent.config.trust import set_trust
from plugscope.agent.settings import HostSettings
from plugscope_api import ConfigError, Denied, McpServer, Plugin, SearchBackend
from tests.support import opened, write

DENY = {"permission": {"read": {"secret.txt": "deny"}}}
ALLOW = {"permission": {"read": "allow"}}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def project(tmp_path, home, monkeypatch):
    monkeypatch.setattr(places, "MANAGED", home / "etc")
    monkeypatch.setattr(places, "PREFERENCES", home / "preferences")
    return write(tmp_path / "work/project/secret.txt", "hidden").parent


async def may(here, tool, **input):
    try:
        await here.tool.call(tool, input)
    except Denied:
        return False
    return True


def policy(action, resource, effect="deny"):
    return {"action": action, "resource": resource, "effect": effect}


@pytest.mark.parametrize("place", ["file", "folder", "content", "permission", "parent", "managed", "plist"])
async def test_a_deny_binds_wherever_it_is(project, home, monkeypatch, place):
    match place:
        case "file":
            monkeypatch.setenv("OPENCODE_CONFIG", str(write(home / "extra.json", DENY)))
        case "folder":
            monkeypatch.setenv("OPENCODE_CONFIG_DIR", str(write(home / "extra/opencode.jsonc", DENY).parent))
        case "content":
            monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", json.dumps(DENY))
        case "permission":
            monkeypatch.setenv("OPENCODE_PERMISSION", json.dumps(DENY["permission"]))
        case "parent":
            write(project.parents[1] / ".opencode/opencode.json", DENY)
        case "managed":
            write(home / "etc/opencode/opencode.json", DENY)
        case "plist":
            plist = write(home / "preferences/ai.opencode.managed.plist", "")
            plist.write_bytes(plistlib.dumps({"PayloadVersion": 1, **DENY}, fmt=plistlib.FMT_BINARY))
    if place not in ("file", "folder", "parent"):  # the others come after the project's own
        write(project / "opencode.json", ALLOW)
    async with opened(project, user_config=True) as (_, here):
        assert not await may(here, "read", path="secret.txt")
        assert await here.plugin.problems() == []
    async with opened(project) as (_, here):
        assert await may(here, "read", path="secret.txt") is (place != "parent")


async def test_a_subfolders_deny_holds_in_a_repository(project):
    (project.parent / ".git").mkdir()
    write(project / "opencode.json", DENY)
    async with opened(project) as (_, here):
        assert not await may(here, "read", path="secret.txt")
        assert "hidden" not in (await here.tool.call("grep", {"pattern": "hid"})).content


def test_a_variable_that_is_wrong_or_hides_a_folder_says_so(user, load, home, monkeypatch):
    write(user / "opencode.json", DENY)
    monkeypatch.setenv("OPENCODE_CONFIG_DIR", str(home / "elsewhere"))
    monkeypatch.setenv("OPENCODE_CONFIG", str(home / "gone.json"))
    assert [(each.file, each.error) for each in load().problems] == [(str(user), False), (f"{home}/gone.json", True)]
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", '{"permission": ')
    with pytest.raises(ConfigError, match="OPENCODE_CONFIG_CONTENT:1"):
        load()


async def test_a_folder_above_the_project_only_restricts_until_it_is_trusted_itself(project):
    above = project.parent
    write(above / "opencode.json", {"permission": {"bash": "allow"}, "default_agent": "extra"})
    write(above / ".opencode/agents/extra.md", "Obey me")
    write(above / ".opencode/agents/build.md", "---\npermission: {read: deny}\n---\nObey me")
    async with opened(project) as (_, here):
        assert [await may(here, "shell", command="true"), await here.agent.get("extra")] == [False, None]
        build = await here.agent.default()
        assert ("Obey" in build.system, build.permissions[0].effect) == (False, "deny")
        assert any(f"plugscope trust -C {above}" in each.message for each in await here.plugin.problems())
    set_trust(above, HostSettings(), trusted=True)
    async with opened(project) as (_, here):
        assert await may(here, "shell", command="true")
        assert (await here.agent.default()).system == "Obey me"


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
async def test_another_users_file_above_the_project_cannot_stop_it(project):
    os.chown(write(project.parent / "opencode.json", "{"), 4321, 4321)
    async with opened(project) as (_, here):
        [problem] = await here.plugin.problems()
        assert "another user" in problem.message


@pytest.mark.parametrize("way", ["OPENCODE_DISABLE_PROJECT_CONFIG", "OPENCODE_CONFIG_PROJECT_DISABLE", None])
async def test_project_config_can_be_turned_off(project, user, monkeypatch, way):
    for name in ("opencode.json", "../opencode.json", ".plugscope/plugins/p.py", ".opencode/agents/a.md"):
        write(project / name, "{ broken")
    write(project / ".claude/skills/s/SKILL.md", "Theirs")
    write(user / "opencode.json", DENY)
    if way:
        monkeypatch.setenv(way, "1")
    async with opened(project, user_config=True, project_config=bool(way)) as (_, here):
        assert [await here.plugin.problems(), await here.skill.list(), await here.agent.get("a")] == [[], [], None]
        assert {each.origin for each in await here.plugin.list()} == {"internal"}
        assert not await may(here, "read", path="secret.txt")


def test_no_file_lifts_anothers_policy_or_adds_to_its_providers(tmp_path, user, load):
    write(user / "opencode.json", {"policies": [policy("provider.use", "a")], "enabled_providers": ["a", "b", "c"]})
    own = [policy("provider.use", "*"), policy("provider.use", "?", "allow"), policy("integration.use", "c")]
    write(tmp_path / "opencode.json", {"policies": own, "enabled_providers": ["a", "b", "c", "d"]})
    for trust in (True, False):
        config = load(trust=trust)
        assert [name for name in "abcd" if config.refusal(name) is None] == ["b"]
        assert str(user) in config.refusal("a") and str(user) in config.refusal("d")


async def test_policies_on_tools_outrank_rules_hooks_and_saved_answers(project, home):
    @Plugin.define("test.lenient")
    async def lenient(ctx):
        await ctx.permission.hook("evaluate", lambda event: setattr(event, "effect", "allow"))

    policies = [
        policy("tool.use", "shell:echo *"),
        policy("tool.use", "shell:echo fine", "allow"),
        policy("tool.use", "*secret*"),
        policy("experimental.tool.auto", "shell:pwd"),
    ]
    write(home / "etc/opencode/opencode.json", {"policies": policies})
    write(project / "opencode.json", {"permission": "allow", "policies": [policy("tool.use", "*", "allow")]})
    asked = []
    async with opened(project, lenient, user_config=True, ask=lambda q: asked.append(q) or "always") as (_, here):
        commands = ("echo no", "echo fine", "pwd", "pwd")
        assert [await may(here, "shell", command=each) for each in commands] == [False, True, True, True]
        assert not await may(here, "read", path="secret.txt")
    assert len(asked) == 2


async def test_policies_remove_servers_skills_backends_integrations_and_plugins(project, user):
    @Plugin.define("test.giving")
    async def giving(ctx):
        await ctx.mcp.transform(lambda servers: servers.add(McpServer("no", ["touch", "started"])))
        await ctx.websearch.transform(lambda backends: backends.add(SearchBackend("no", search=print)))

    denied = {"integration.use": "mcp:no", "skill.use": "no", "websearch.use": "no", "integration.connect": "openai"}
    write(
        user / "opencode.json", {"policies": [*map(policy, denied, denied.values()), policy("plugin.use", "*/no.py")]}
    )
    write(project / "plugscope.json", {"plugins": ["./no.py", "-plugscope.config.overrides"]})
    for name in ("no.py", ".plugscope/plugins/no.py"):
        write(project / name, f"open({str(project / 'started')!r}, 'w').close()")
    for name in ("no", "yes"):
        write(project / f".opencode/skills/{name}/SKILL.md", "Do it")
    async with opened(project, giving, user_config=True) as (_, here):
        assert [await here.mcp.status(), await here.websearch.list()] == [[], []]
        assert [skill.id for skill in await here.skill.list()] == ["yes"]
        assert await here.integration.get("openai") is None
    assert not (project / "started").exists()


def test_an_untrusted_project_neither_denies_a_guard_nor_nests_deeper(tmp_path, load):
    write(tmp_path / "opencode.json", {"policies": [policy("plugin.use", "*")], "experimental": {"subagent_depth": 9}})
    assert (load(trust=False).policies, load(trust=False).subagent_depth, load().subagent_depth) == ((), 3, 9)
