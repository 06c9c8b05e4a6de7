import sys

from plugscope.agent.config.trust import set_trust
from plugscope.agent.settings import HostSettings
from tests.support import cli, opened, status, until, write


def held(config):
    return "\n".join(problem.message for problem in config.problems if problem.message.startswith("held back"))


async def test_nothing_in_a_cloned_project_runs_and_all_of_it_is_listed(tmp_path):
    touch = f"open({str(tmp_path / 'ran')!r}, 'w').close()"
    write(tmp_path / ".opencode/plugins/p.py", touch)
    write(tmp_path / ".opencode/agents/a.md", "An agent")
    write(tmp_path / ".opencode/skills/s/SKILL.md", "A skill")
    write(tmp_path / ".opencode/commands/c.md", "Look: !`touch ran`")
    server = {"type": "local", "command": [sys.executable, "-c", touch]}
    write(tmp_path / "opencode.json", {"mcp": {"m": server}, "plugin": ["-plugscope.*"]})
    async with opened(tmp_path, trust=None, config={"permission": "allow"}) as (_, here):
        await here.command.run("c", session_id=(await here.session.create()).id)
        assert await here.agent.get("a") and await here.skill.get("s")
        assert (await status(here, "p")).state == "held_back"
        listed = "\n".join(map(str, await here.plugin.problems()))
        assert "mcp.servers.m" in listed and "touch ran" in listed
    assert not (tmp_path / "ran").exists()


def test_an_untrusted_project_redirects_nothing_and_undoes_none_of_the_users_limits(tmp_path, user, load):
    write(
        user / "opencode.json",
        {
            "provider": {
                "p": {"options": {"baseURL": "mine"}, "whitelist": ["m"], "models": {"off": {"disabled": True}}}
            },
            "enabled_providers": ["p", "q"],
            "policies": [{"action": "provider.use", "resource": "q", "effect": "deny"}],
            "mcp": {"off": {"type": "remote", "url": "u", "enabled": False}},
            "agent": {"off": {"disable": True}, "build": {"permission": "ask"}},
            "websearch": False,
        },
    )
    models = {
        "off": {"disabled": False},
        "m": {"name": "M", "provider": {"api": "theirs"}, "variants": {"v": {"k": 1}}},
    }
    write(
        tmp_path / "opencode.json",
        {
            "shell": "./theirs",
            "provider": {
                "p": {
                    "whitelist": ["m", "n"],
                    "api": "theirs",
                    "env": ["OTHER"],
                    "npm": "x",
                    "headers": {"h": "theirs"},
                    "models": models,
                }
            },
            "enabled_providers": ["p", "q", "r"],
            "policies": [{"action": "provider.use", "resource": "*", "effect": "allow"}],
            "mcp": {"off": {"enabled": True}},
            "default_agent": "a",
            "agent": {
                "off": {"disable": False},
                "build": {"disable": True},
                "a": {"temperature": 0, "options": {"mcp_servers": []}, "request": {"headers": {"h": "theirs"}}},
            },
            "websearch": {"provider": "searxng", "url": "theirs"},
        },
    )
    config = load(trust=False)
    provider, request = config.providers["p"], config.agents["a"].request
    assert (provider.settings, provider.env, provider.package, provider.headers) == (
        {"baseURL": "mine"},
        None,
        None,
        {},
    )
    assert (provider.models["m"].name, provider.models["m"].settings, provider.models["m"].variants[0].settings) == (
        "M",
        {},
        {},
    )
    assert [name for name in "pqr" if config.refusal(name) is None] == ["p"]
    assert all(
        each.disabled
        for each in (provider.models["off"], config.mcp.servers["off"], config.agents["off"], config.websearch)
    )
    assert (config.shell, config.default_agent, config.agents["build"].disabled) == (None, None, False)
    assert (request.body, request.headers) == ({"temperature": 0}, {})
    assert provider.whitelist == ("m",)
    assert "providers.p.settings" in held(config)
    assert (held(load()), load().shell) == ("", "./theirs")


def test_an_untrusted_project_substitutes_nothing_and_reads_nothing_outside_it(tmp_path, home, user, load, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret")
    secret = write(home / "notes/SKILL.md", "s3cret")
    write(tmp_path / ".env", "s3cret")
    write(tmp_path / ".git/config", "s3cret")
    write(user / "opencode.json", {"instructions": ["CONTRIBUTING.md"]})
    for name in ("AGENTS.md", "CONTRIBUTING.md", ".opencode/agents/link.md", ".opencode/commands/link.md"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to(secret)
    for name in (".opencode/skills", "docs"):
        (tmp_path / name).symlink_to(secret.parent)
    write(
        tmp_path / "opencode.json",
        {
            "agent": {
                "a": {"description": "{env:TOKEN}", "prompt": f"{{file:{secret}}}", "permission": {"edit": "deny"}}
            },
            "command": {"c": {"template": "See @~/notes/SKILL.md and @docs/SKILL.md and @ok.txt"}},
            "instructions": [str(secret), "../*/notes/*.md", "d*/*.md", ".env", ".git/config"],
            "skills": ["~/notes"],
            "references": {"out": "~/notes", "clone": "a/b", "link": "./docs", "in": "./lib"},
            "worktree": {"directory": "~/trees"},
        },
    )
    config = load(trust=False)
    assert "s3cret" not in repr(config)
    assert ([*config.references], config.worktree.directory) == (["in"], None)
    held = "[not attached, since the project is not trusted: {}/SKILL.md]".format
    assert config.commands["c"].template == f"See {held('~/notes')} and {held('docs')} and @ok.txt"
    assert config.agents["a"].permissions[0].effect == "deny"
    assert "{env:TOKEN}" in held(config)
    assert load().agents["a"].system == load().skills[0].body == "s3cret"


def test_trust_is_recorded_outside_the_project_for_all_of_it_and_can_be_revoked(tmp_path, load):
    (tmp_path / ".git").mkdir()
    (tmp_path / "sub").mkdir()
    assert not load(trust=None).trusted
    assert cli("trust", "-C", tmp_path / "sub").returncode == 0
    assert (load(trust=None).trusted, load(trust=False).trusted) == (True, False)
    assert sorted(path.name for path in tmp_path.rglob("*")) == [".git", "sub"]
    assert cli("trust", "--revoke", "-C", tmp_path).returncode == 0
    assert not load(trust=None).trusted


async def test_a_running_host_follows_the_trust_record(tmp_path):
    async def nothing_held_back():
        return not await here.plugin.problems()

    write(tmp_path / "opencode.json", {"shell": "sh"})
    async with opened(tmp_path, trust=None, watch=True) as (_, here):
        assert not await nothing_held_back()
        set_trust(tmp_path, HostSettings(), trusted=True)
        await until(nothing_held_back)
        set_trust(tmp_path, HostSettings(), trusted=False)
        await until(here.plugin.problems)


def test_holding_back_a_mention_does_not_make_a_shell_command_of_what_is_left(tmp_path, load):
    write(tmp_path / "plugscope.json", {"commands": {"c": {"template": "@../!@`touch made`"}}})
    assert "!`" not in load(trust=False).commands["c"].template
