from dataclasses import dataclass
from dataclasses import field as data_field

import pytest
from attrs import field, frozen

from plugscope.kernel.wire import to_json
from plugscope_api import Agent, Domain, HookPoint, NothingToExplain, Plugin, Reference, Rule
from tests.support import giving, opened, saying, write

LIMITED = {"limit": {"context": 9}}
SERVER = {"type": "local", "command": ["x"], "enabled": False, "timeout": {"startup": 9}}


def editing(id, surface, edit):
    @Plugin.define(id)
    async def plugin(ctx):
        await (getattr(ctx, surface) if isinstance(surface, str) else ctx.domain(surface)).transform(edit)

    return plugin


def story(found, field):
    return [(change.plugin, change.fields[field]) for change in found.history(field)]


def files(found, field):
    return found.history(field)[-1].sources


async def test_each_field_names_its_plugin_or_its_file_in_order(tmp_path, home):
    user = write(home / "config/plugscope/plugscope.json", {"agent": {"reviewer": {"steps": 9, "mode": "all"}}})
    markdown = write(tmp_path / ".plugscope/agents/reviewer.md", "---\nmode: primary\n---\nReview it.")
    first = editing("first", "agent", lambda agents: agents.add(Agent("reviewer", mode="subagent", steps=5)))
    second = editing("second", "agent", lambda agents: agents.update("reviewer", steps=7, color="red"))
    async with opened(tmp_path, first, second, user_config=True) as (_, here):
        found = await here.explain.record("agent", "reviewer")
    assert story(found, "steps") == [("first", 5), ("second", 7), ("plugscope.config.overrides", 9)]
    assert [change.sources for change in found.changes[-2:]] == [(str(user),), (str(markdown),)]
    assert files(found, "mode") == files(found, "system") == (str(markdown),)
    assert files(found, "color")[0].startswith(f"{__file__}:")
    assert found.fields["steps"] == 9
    assert found.history("hidden") == found.history("headers") == []


@pytest.mark.parametrize(
    ("domain", "id", "name", "config"),
    [
        ("command", "go", "template", {"command": {"go": {"template": "Go"}}}),
        ("provider", "openai", "base_url", {"provider": {"openai": {"options": {"baseURL": "http://localhost"}}}}),
        ("model", "openai/a/b", "context_limit", {"provider": {"openai": {"models": {"a/b": LIMITED}}}}),
        ("mcp", "m", "startup_timeout", {"mcp": {"m": SERVER}}),
        ("reference", "docs", "path", {"references": {"docs": "./docs"}}),
        ("worktree", "git", "directory", {"worktree": {"directory": "trees"}}),
    ],
)
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_config_is_named_in_every_domain_that_it_edits(tmp_path, domain, id, name, config):
    file = write(tmp_path / "opencode.json", config)
    write(tmp_path / "plugscope.json", {"provider": {"openai": {"name": "Other"}}})
    async with opened(tmp_path) as (_, here):
        assert files(await here.explain.record(domain, id), name) == (str(file),)


async def test_a_value_that_moves_to_another_file_is_followed(tmp_path):
    skill = write(tmp_path / ".claude/skills/ship.md", "Ship it.")
    old = write(tmp_path / "opencode.json", {"agent": {"build": {"steps": 3}}})
    async with opened(tmp_path) as (_, here):
        assert files(await here.explain.record("skill", "ship"), "body") == (str(skill),)
        new = old.rename(tmp_path / "plugscope.json")
        await here.plugin.refresh()
        assert files(await here.explain.record("agent", "build"), "steps") == (str(new),)


async def test_secrets_show_as_set_and_never_as_their_values(tmp_path):
    provider = {"options": {"apiKey": "hush-1"}, "models": {"m": {"variants": {"v": {"token": "hush-2"}}}}}
    repository = editing("refs", "reference", lambda refs: refs.add(Reference("r", repository="https://hush-3@h/r")))
    async with opened(tmp_path, repository, config={"provider": {"openai": provider}}) as (_, here):
        asked = (("provider", "openai"), ("model", "openai/m"), ("reference", "r"))
        found = [await here.explain.record(*each) for each in asked]
    assert (found[0].fields["api_key"], found[0].fields["headers"]) == ("***", {})
    assert found[1].fields["variants"] == {"v": {"body": "***", "headers": {}}}
    assert "hush" not in to_json(found) + repr(found)


async def test_a_removed_record_says_who_removed_it(tmp_path):
    file = write(tmp_path / "plugscope.json", {"agent": {"plan": {"disable": True}}, "disabled_providers": ["ollama"]})
    async with opened(tmp_path, editing("strict", "tool", lambda tools: tools.remove("shell"))) as (_, here):
        shell = await here.explain.record("tool", "shell")
        assert shell.fields is None
        assert [(c.verb, c.plugin) for c in shell.changes] == [("add", "plugscope.tool.shell"), ("remove", "strict")]
        for asked in (("agent", "plan"), ("provider", "ollama")):
            last = (await here.explain.record(*asked)).changes[-1]
            assert (last.verb, last.sources) == ("remove", (str(file),))


async def test_a_replacing_add_starts_a_history_anew_and_a_rule_is_not_said_to_be_removed(tmp_path):
    again = editing("again", "agent", lambda agents: agents.add(Agent("build", "Mine")))
    rules = editing("rules", "permission", lambda rules: rules.add(Rule("shell", "ls", "allow")))
    async with opened(tmp_path, again, rules) as (_, here):
        build = await here.explain.record("agent", "build")
        assert (story(build, "description"), story(build, "mode"), build.is_default) == ([("again", "Mine")], [], True)
        assert [change.verb for change in (await here.explain.record("permission", "shell ls")).changes] == ["add"]


async def test_an_unknown_name_says_what_to_try(tmp_path):
    write(tmp_path / ".plugscope/plugins/broken.py", "raise OSError")
    async with opened(tmp_path, giving(saying("hi", "greet"))) as (_, here):
        with pytest.raises(NothingToExplain, match=r"Did you mean 'greet'\?.*not running: broken \(failed\)"):
            await here.explain.record("tool", "gret")
        with pytest.raises(NothingToExplain, match="Did you mean 'agent'"):
            await here.explain.record("agents", "build")
        with pytest.raises(NothingToExplain, match="session.model.request or session.http.request"):
            await here.explain.hook("request")
        with pytest.raises(NothingToExplain, match="Did you mean 'tool.execute.before'"):
            await here.explain.hook("tool.execute.befor")


async def test_it_describes_what_is_serving_and_runs_no_transform(tmp_path):
    runs = []

    def count(agents):
        runs.append(None)
        agents.update("build", steps=len(agents.list()))

    def version(*extra):
        @Plugin.define("first")
        async def plugin(ctx):
            await ctx.agent.transform(lambda agents: [agents.update(id) for id in extra])
            if extra:
                await ctx.agent.list()
                raise OSError

        return plugin

    async with opened(tmp_path, version(), editing("count", "agent", count)) as (host, here):
        await host.register(version("a", "b"))
        before = len(runs)
        found = await here.explain.record("agent", "build")
        assert story(found, "steps") == [("count", 3)]
        assert (found.fields["steps"], len(runs)) == (3, before)


async def test_a_failing_transform_is_noted(tmp_path):
    steps, contexts = [4], []

    @Plugin.define("flaky")
    async def flaky(ctx):
        contexts.append(ctx)
        await ctx.agent.transform(lambda agents: agents.update("build", steps=steps.pop()))

    async with opened(tmp_path, flaky) as (_, here):
        await contexts[0].agent.reload()
        found = await here.explain.record("agent", "build")
    assert story(found, "steps") == [("flaky", 4)]
    assert "flaky is failing" in found.notes[0]


async def test_an_embedders_own_domain_is_explained_in_python_alone(tmp_path):
    @dataclass
    class Login:
        user: str
        password: str = data_field(repr=False)

    class Client:
        def __repr__(self):
            return "hush"

    @frozen
    class Route:
        id: str
        login: Login
        client: Client
        _weight: int = field(default=1)

    routes = Domain("route", Route)
    adds = editing("adds", routes, lambda editor: editor.add(Route("home", Login("me", "hush"), Client())))
    tunes = editing("tunes", routes, lambda editor: editor.update("home", weight=2))
    async with opened(tmp_path, adds, tunes) as (_, here):
        found = await here.explain.own_record(routes, "home")
        with pytest.raises(NothingToExplain):
            await here.explain.record("route", "home")
    login = {"user": "me", "password": "***"}
    assert found.fields == {"id": "home", "login": login, "client": "<Client>", "_weight": 2}
    assert story(found, "_weight") == [("tunes", 2)]


async def test_hooks_are_listed_in_the_order_in_which_they_run(tmp_path):
    point, ran = HookPoint("page.render", list), []

    def hooking(id):
        @Plugin.define(id)
        async def plugin(ctx):
            await ctx.hook(point, lambda event: event.append(id))

        return plugin

    async with opened(tmp_path, hooking("one"), hooking("two")) as (host, here):
        await host.register(hooking("one"))
        found = await here.explain.hook("render")
        assert [hook.plugin for hook in found.hooks] == await here.fire(point, ran) == ["one", "two"]
        assert found.hooks[0].source.startswith(f"{__file__}:")
        assert (await here.explain.hook("session.retry")).hooks == ()
