"""What OpenCode's users write means here what it means there."""

import anyio
import pytest

from plugscope_api import Agent, Command, ConfigError, Plugin, Skill
from tests.agent.sources.repositories import git, repository
from tests.support import opened, saying, write


@pytest.fixture
def anyio_backend():
    return "asyncio"


def plugin_of(setup):
    return Plugin.define("test.port")(setup)


async def ids(reader):
    return {each.id for each in await reader.list()}


async def test_the_ids_of_its_internal_plugins_select_ours(tmp_path):
    write(tmp_path / ".opencode/commands/go.md", "Go")
    names = ["tool.shell", "plan", "config.command", "provider.openai", "vcs.git", "warming"]
    write(tmp_path / "opencode.json", {"plugins": [f"-opencode.{name}" for name in names]})
    async with opened(tmp_path) as (host, here):
        assert {"shell", "read"} & await ids(here.tool) == {"read"}
        assert [await ids(here.agent), await ids(here.command), await ids(here.vcs)] == [
            {"build", "general"},
            *[set()] * 2,
        ]
        assert "openai" not in await ids(here.provider)
        [problem] = await here.plugin.problems()
        assert "'-opencode.warming' matches no plugin" in problem.message
        await host.location(tmp_path, config={"plugins": ["-opencode.tool.*", "opencode.tool.shell"]})
        assert await ids(here.tool) == {"shell"}


async def test_a_setup_may_return_an_effect_and_subscribe_to_everything(tmp_path):
    def plain(ctx):
        return ctx.tool.transform(lambda tools: tools.add(saying("a", "plain")))

    async def setup(ctx):
        streams.append(await ctx.event.subscribe())
        return ctx.tool.transform(lambda tools: tools.add(saying("b", "awaiting")))

    streams = []
    async with opened(tmp_path, Plugin.define("test.plain")(plain), plugin_of(setup)) as (_, here):
        assert {"plain", "awaiting"} <= await ids(here.tool)
        await here.session.create()
        with anyio.fail_after(20):
            while (await anext(streams[0])).type != "session.created":
                pass


async def test_a_project_has_one_id_in_all_its_worktrees(tmp_path):
    async def setup(ctx):
        seen.append(ctx.location.project)

    seen, repo = [], repository(tmp_path / "repo")
    git(repo, "worktree", "add", "../linked")
    async with opened(repo, plugin_of(setup)) as (host, _):
        await host.location(tmp_path / "linked")
        await host.location(tmp_path)
    main, linked, other = seen
    assert main.id == linked.id != other.id
    assert (linked.directory, linked.canonical) == (tmp_path / "linked", repo)


async def test_without_build_the_next_primary_agent_is_the_default(tmp_path):
    def edit(agents):
        agents.remove("build")
        agents.remove("plan")
        agents.add(Agent("mine"))

    config = {"agents": {"build": {"steps": 3}}, "model": "script/default"}
    async with opened(tmp_path, plugin_of(lambda ctx: ctx.agent.transform(edit)), config=config) as (_, here):
        assert [(await here.session.create()).agent, await here.agent.get("build")] == ["mine", None]


async def test_plugins_edit_and_remove_what_files_define_but_do_not_replace_it(tmp_path):
    def edit(editor, own):
        editor.remove("gone")
        editor.update("edited", description=f"{editor.get('edited').description} and edited")
        editor.add(own)

    async def setup(ctx):
        await ctx.command.transform(lambda editor: edit(editor, Command("own", "the plugin's")))
        await ctx.skill.transform(lambda editor: edit(editor, Skill("own", "the plugin's")))
        await ctx.agent.transform(lambda editor: edit(editor, Agent("own", "the plugin's")))
        await ctx.reference.transform(lambda editor: editor.remove("gone"))

    for name in ("gone", "edited", "own"):
        for folder in ("commands", "skills", "agents"):
            write(tmp_path / f".opencode/{folder}/{name}.md", "---\ndescription: written\n---\nText")
    async with opened(tmp_path, plugin_of(setup), config={"references": {"gone": "."}}) as (_, here):
        for reader in (here.command, here.skill):
            described = {each.id: each.description for each in await reader.list()}
            assert described == {"edited": "written and edited", "own": "written"}
        assert [await here.agent.get("gone"), await here.reference.list()] == [None, []]
        assert [(await here.agent.get(id)).description for id in ("edited", "own")] == ["written"] * 2


def test_two_files_with_one_id_are_both_named(tmp_path, load):
    pairs = [("skills/a/lint/SKILL.md", "skills/b/lint/SKILL.md"), ("agent/x.md", "agents/x.md")]
    for name in (*pairs[0], *pairs[1], "commands/x.md"):
        write(tmp_path / ".opencode" / name, name)
    write(tmp_path / ".claude/skills/lint/SKILL.md", "another folder's, which is meant to be overridden")
    config = load()
    assert (config.skills[0].body, config.agents["x"].system) == (pairs[0][1], pairs[1][1])
    for problem, (first, second) in zip(config.problems, reversed(pairs), strict=True):
        assert problem.file.endswith(second) and first in problem.message


def test_a_restriction_in_the_wrong_place_is_not_told_to_stay_as_it_is(tmp_path, load):
    write(tmp_path / ".opencode/commands/a.md", "---\npermissions: {bash: deny}\n---\nGo")
    write(tmp_path / ".opencode/commands/b.md", "Go")
    config = load()
    assert [*config.commands] == ["b"]
    assert "give it an `agent`" in config.problems[0].message
    with pytest.raises(ConfigError, match="The keys here are: path, repository"):
        load({"references": {"r": {"path": ".", "disabled": True}}})
