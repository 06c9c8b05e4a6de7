import pytest

from plugscope_api import Plugin, UnknownAgent
from tests.support import opened, write


@pytest.mark.parametrize(
    ("text", "description", "body"),
    [
        ("---\ndescription: Use when: it fails\n---\nBody", "Use when: it fails", "Body"),
        ("---\ndescription: [WIP] one: two\n  three\n---\nBody", "[WIP] one: two three", "Body"),
        ('---\ndescription: "Quoted" and not\n---\nBody', '"Quoted" and not', "Body"),
        ("---\n# note\ndescription: >-\n  a\n  b\nargument-hint: [x] [y]\n---\nA\n---\nB", "a b", "A\n---\nB"),
        ("\ufeff\r\n--- \r\ndescription: no\r\n---\r\nA\r\nB\r\n", "no", "A\nB"),
        ("---\ndescription: " + "x" * 2000 + "\n---\nBody", "x" * 2000, "Body"),
        ("---\n---\nBody", None, "Body"),
        ("Only a body", None, "Only a body"),
    ],
    ids=range(8),
)
def test_front_matter_loads_as_people_write_it(tmp_path, load, text, description, body):
    (tmp_path / ".opencode/agent").mkdir(parents=True)
    (tmp_path / ".opencode/agent/a.md").write_bytes(text.encode())
    agent = load().agents["a"]
    assert (agent.description, agent.system) == (description, body)


def test_markdown_overrides_its_folders_json_and_takes_v1_rules(tmp_path, load):
    write(tmp_path / ".opencode/opencode.json", {"agent": {"no": {"prompt": "old", "color": "red"}}})
    write(tmp_path / ".opencode/modes/m.md", "Mode")
    file = write(
        tmp_path / ".opencode/agents/team/x.md",
        """
        ---
        name: no
        description: Reviews: everything
        hidden: yes
        temperature: 0.1
        tools: {write: false}
        permissions:
          bash: &rules
            "git *": allow
          task: *rules
        ---
        new
        """,
    )
    agents = load().agents
    agent = agents["no"]
    assert (agent.system, agent.color, agent.hidden, agent.request.body) == ("new", "red", True, {"temperature": 0.1})
    assert [str(rule) for rule in agent.permissions] == [
        f"deny edit '*' ({file}:6)",
        f"allow shell 'git *' ({file}:9)",
        f"allow subagent 'git *' ({file}:9)",
    ]
    assert agents["m"].mode == "primary"


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 99))


@pytest.mark.parametrize(
    ("matter", "line", "says"),
    [
        ("permission:\n  bash:\n    *: deny\n---\n", 4, "not YAML"),
        ("description: x\n  permission: deny\n---\n", 3, "not YAML"),
        ("permission:\nedit: deny\n---\n", 3, "looks like a restriction"),
        ("permission: {edit: deny\n---\n", 2, "'deny'"),
        ("permision:\n  edit: ask\n---\n", 2, "Did you mean 'permissions'"),
        ("tools: Read, Grep\n---\n", 2, "true or false"),
        ("tools:\n\xa0\xa0write: false\n---\n", 3, "looks like a restriction"),
        ("mode: all\ndescription: \x1b[1m\n---\n", 3, "control character"),
        ("mode: main\n---\n", 2, "'primary'"),
        ("permission: deny\n", 1, "never closed"),
        ("a: &a [*a]\n---\n", 2, "no anchor"),
        (LAUGHS + "---\n", 14, "counting aliases"),
        (TOWER + "---\n", 65, "nested more than 64"),
        ("a: " + "[" * 99 + "]" * 99 + "\n---\n", 2, "nested more than 64"),
        ("a: " + "x" * 70_000 + "\n---\n", 1, "64 KiB"),
    ],
    ids=range(15),
)
def test_a_bad_agent_file_is_reported_and_left_out_whole(tmp_path, load, matter, line, says):
    file = write(tmp_path / ".opencode/agents/a.md", f"---\n{matter}Body")
    write(tmp_path / ".opencode/agents/b.md", "Fine")
    config = load({"agents": {"a": {"disabled": False}}})
    [problem] = config.problems
    assert (problem.file, problem.line, problem.error) == (str(file), line, True)
    assert says in problem.message
    assert (config.agents["a"].disabled, config.agents["b"].system) == (True, "Fine")


async def test_no_agent_takes_the_place_of_a_default_whose_file_is_broken(tmp_path):
    write(tmp_path / ".opencode/agents/build.md", "---\npermission: denny\n---\n")
    async with opened(tmp_path) as (_, here):
        with pytest.raises(UnknownAgent):
            await here.session.create()


async def test_the_default_agent_is_build_unless_config_says_otherwise(tmp_path):
    async with opened(tmp_path) as (host, here):
        assert [agent.id for agent in await here.agent.list()] == ["build", "plan", "general"]
        assert (await here.agent.default()).id == "build"
        for config, id in (
            ({"default_agent": "general"}, "general"),
            ({"agent": {"build": {"disable": True}}}, "plan"),
        ):
            await host.location(tmp_path, config=config)
            assert (await here.agent.default()).id == id


async def test_config_edits_plugins_agents_until_its_own_plugin_is_disabled(tmp_path):
    @Plugin.define("test.agent")
    async def plugin(ctx):
        await ctx.agent.transform(lambda agents: agents.update("a", system="plugin's", description="kept"))

    write(tmp_path / ".opencode/agents/a.md", "file's")
    write(tmp_path / ".opencode/commands/c.md", "Do it")
    write(tmp_path / ".opencode/skills/s.md", "How")
    async with opened(tmp_path, plugin) as (host, here):
        agent = await here.agent.get("a")
        assert (agent.system, agent.description) == ("file's", "kept")
        assert await here.command.get("c") and await here.skill.get("s")
        await host.location(tmp_path, config={"plugins": ["-plugscope.config.*"]})
        assert (await here.agent.get("a")).system == "plugin's"
        assert await here.command.list() == await here.skill.list() == []


def test_skills_are_found_in_rising_precedence(tmp_path, home, user, load):
    roots = [home / ".claude/skills", home / ".agents/skills", tmp_path / ".claude/skills", user / "skill"]
    roots += [tmp_path / ".opencode/skills", tmp_path / "extra"]
    for number, root in enumerate(roots):
        for id in range(number, len(roots)):
            write(root / f"s{id}" / "SKILL.md", f"---\nname: Other\n---\n{number}")
    write(tmp_path / "extra/1/2/3/4/5/six/SKILL.md", "deep")
    write(tmp_path / "extra/1/2/3/4/5/6/seven/SKILL.md", "too deep")
    write(tmp_path / "extra/loose.md", "---\ndisable-model-invocation: true\n---\nloose")
    write(tmp_path / "extra/s5/notes.md", "no skill")
    (tmp_path / "extra/loop").symlink_to(tmp_path / "extra")
    skills = {skill.id: skill for skill in load({"skills": {"paths": ["extra"]}}).skills}
    assert {id: skill.body for id, skill in skills.items()} == {f"s{n}": str(n) for n in range(6)} | {
        "six": "deep",
        "loose": "loose",
    }
    assert (skills["loose"].hidden, skills["s0"].folder) == (True, roots[0] / "s0")


async def test_the_model_is_told_instructions_and_the_skills_that_it_may_load(tmp_path):
    told = []

    @Plugin.define("test.listener")
    async def plugin(ctx):
        await ctx.session.hook("context", lambda step: told.extend(step.system))

    write(tmp_path / "AGENTS.md", "Use tabs.")
    for id, more in (("shown", ""), ("denied", ""), ("manual", "disable-model-invocation: true\n")):
        write(tmp_path / f".opencode/skills/{id}/SKILL.md", f"---\ndescription: About {id}\n{more}---\nThe body")
    async with opened(tmp_path, plugin, config={"permission": {"skill": {"denied": "deny"}}}) as (_, here):
        await here.session.prompt((await here.session.create()).id, "Hello")
    system = "\n".join(told)
    assert "Use tabs." in system and "- shown: About shown" in system
    assert not any(text in system for text in ("denied", "manual", "The body"))


def test_links_that_multiply_the_ways_through_a_folder_stop_the_search(tmp_path, load, monkeypatch):
    monkeypatch.setattr("plugscope.agent.config.files.MAX_LINKS", 50)
    for n in range(30):
        (tmp_path / str(n)).mkdir()
        for name in "ab":
            (tmp_path / str(n) / name).symlink_to(tmp_path / str(n + 1))
    (tmp_path / ".plugscope").mkdir()
    (tmp_path / ".plugscope/commands").symlink_to(tmp_path / "0")
    assert "50 links to folders" in load(trust=False).problems[0].message
