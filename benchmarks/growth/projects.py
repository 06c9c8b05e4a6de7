"""What grows with a project: its config, skills, rules and files."""

import subprocess

import anyio

from plugscope_api import ConfigChanged, Denied, PermissionAsked, Text, ToolProgress
from plugscope_runtime import run

from .parts import INSTANT, count, holder, model, tools, write_skills
from .trial import CALLS
from .ways import http, python, through


async def config(trial):
    numbers = range(trial.size)
    agents = {f"agent{n}": {"description": f"Does job {n}", "system": "Be brief."} for n in numbers}
    commands = {f"command{n}": {"template": "Review $ARGUMENTS"} for n in numbers}
    providers = {"lab": {"settings": {"baseURL": "http://127.0.0.1/v1"}, "models": {f"m{n}": {} for n in numbers}}}
    trial.write("plugscope.json", {"agents": agents, "commands": commands, "providers": providers})
    async with trial.host() as host:
        with trial.timing("config: open with n agents, commands and models", 3 * trial.size):
            here = await host.location(trial.project)
        assert count(await here.agent.list(), "agent") == count(await here.command.list(), "command") == trial.size
        with trial.timing("config: list n models", trial.size):
            assert count(await here.model.list(), "lab/") == trial.size
        with trial.timing("config: explain one agent of n", CALLS):
            for _ in range(CALLS):
                assert (await here.explain.record("agent", "agent7")).changes


async def skills(trial):
    write_skills(trial)
    contexts = []
    async with trial.host(holder(contexts), model(lambda request: [Text(str(request.system))])) as host:
        with trial.timing("skills: open with n", trial.size):
            here = await host.location(trial.project)
        trial.write(".plugscope/skills/skill0/SKILL.md", "---\nname: skill0\ndescription: New\n---\nChanged")
        with trial.timing("skills: reload one, beside n", 1):
            await here.plugin.refresh()
        assert (await here.skill.get("skill0")).description == "New"
        with trial.timing("skills: load one of n", CALLS):
            for _ in range(CALLS):
                assert "Do job 7 well" in (await here.tool.call("skill", {"name": "skill7"})).content
        with trial.timing("skills: read a file after a change, beside n", CALLS):
            for _ in range(CALLS):
                (await contexts[0].event.subscribe(ToolProgress)).close()
                assert (
                    "Changed" in (await here.tool.call("read", {"path": ".plugscope/skills/skill0/SKILL.md"})).content
                )
        with trial.timing("skills: tell a model of n, in 10 sessions", 10 * trial.size):
            for _ in range(10):
                session = await here.session.create(model=INSTANT)
                assert "skill1" in (await here.session.prompt(session.id, "Go")).text


async def rules(trial):
    denied = (("read", "secrets{}/*"), ("shell", "deploy{} *"), ("echo{}", "*"), ("echo0", "place{}/*"))
    given = [
        {"action": action.format(n), "resource": resource.format(n), "effect": "deny"}
        for n in range(1, trial.size // len(denied) + 1)
        for action, resource in denied
    ]
    trial.write("plugscope.json", {"permissions": given})
    for number in range(10 * CALLS):
        trial.write(f"src/{number}.txt", "needle\n")
    async with trial.location(tools(CALLS, resources=lambda input: [input["text"]])) as here:
        with trial.timing("rules: judge a new resource by n", CALLS):
            for number in range(CALLS):
                assert (await here.tool.call("echo0", {"text": str(number)})).content == str(number)
        with trial.timing("rules: read a file under n", CALLS):
            for number in range(CALLS):
                assert "needle" in (await here.tool.call("read", {"path": f"src/{number}.txt"})).content
        assert isinstance((await run(here.tool.call("read", {"path": "secrets1/key"}))).failure(), Denied)
        with trial.timing("rules: judge a shell command by n", CALLS):
            for _ in range(CALLS):
                assert (await here.explain.permission("shell", "ls && deploy1 now")).effect == "deny"
        with trial.timing("rules: choose which of 100 tools to offer, by n", CALLS):
            offered = {each.id for each in await here.tool.offered()}
        assert offered & {"echo0", "echo1"} == {"echo0"}
        with trial.timing("rules: glob 1,000 files under n", 10 * CALLS):
            found = await here.tool.call("glob", {"pattern": "src/*.txt", "limit": 10 * CALLS})
        assert found.content.count(".txt") == 10 * CALLS


async def approvals(trial):
    async def call(number):
        assert (await here.tool.call("echo0", {"text": str(number)})).content == str(number)

    plugin, asking = tools(1, resources=lambda input: [input["text"]]), {"permission": {"echo0": "ask"}}
    async with trial.location(plugin, config=asking, ask="queue") as here:
        asked = await here.event.subscribe(PermissionAsked)
        with trial.timing("approvals: n questions at once, answered always", trial.size):
            async with asked, anyio.create_task_group() as calls:
                for number in range(trial.size):
                    calls.start_soon(call, number)
                for event in [await anext(asked) for _ in range(trial.size)]:
                    await here.permission.reply(event.question.id, "always")
        with trial.timing("approvals: a call that one of n allows", CALLS):
            for number in range(CALLS):
                await call(number)
        assert len(await here.permission.saved()) == trial.size


async def tree(trial):
    trial.write(".gitignore", "".join(f"build{n}/\n*.tmp{n}\n" for n in range(20)))
    for number in range(trial.size):
        last = "needle\n" * (number % 100 == 0)
        trial.write(f"src/{number // 400}/{number // 20}/file{number}.py", "value = compute(1, 2)\n" * 100 + last)
    subprocess.run(["git", "init", "-q"], cwd=trial.project, check=True)
    async with trial.location() as here:
        with trial.timing("tree: grep n files", trial.size):
            found = await here.tool.call("grep", {"pattern": "ne+dle", "limit": 1000})
        assert found.content.count("needle") == trial.size // 100
        with trial.timing("tree: glob n files", trial.size):
            found = await here.tool.call("glob", {"pattern": "**/*00.py", "limit": 1000})
        assert found.content.count("00.py") == trial.size // 100 - 1
        with trial.timing("tree: vcs status of n new files", trial.size):
            assert len(await here.vcs.status()) == trial.size + 1


async def ignored_tree(trial):
    trial.write(".gitignore", "build/\n")
    trial.write("plugscope.json", {"instructions": ["**/AGENTS.md"]})
    trial.write("src/AGENTS.md", "Be brief.")
    for number in range(trial.size):
        trial.write(f"build/{number // 20}/{number}/AGENTS.md", "Ignored.")
    subprocess.run(["git", "init", "-q"], cwd=trial.project, check=True)
    async with trial.host(model(lambda request: [Text(str(request.system))]), watch=True) as host:
        with trial.timing("instructions: watch **/AGENTS.md, beside n ignored folders", 1):
            here = await host.location(trial.project)
        async with await here.event.subscribe(ConfigChanged) as changes:
            with trial.timing("instructions: hear of a change, beside n ignored folders", 5):
                for number in range(5):
                    trial.write("src/AGENTS.md", f"Be kind{'!' * number}")
                    await anext(changes)
        await here.plugin.refresh()
        told = (await here.session.prompt((await here.session.create(model=INSTANT)).id, "Go")).text
        assert "Be kind!!!!" in told and "Ignored" not in told


async def changes(trial, way):
    numbers, files = range(trial.size), range(trial.size // 5)
    trial.write("long.txt", "".join(f"line {n}\n" + "same\n" * 9 for n in numbers))
    trial.write("loose.txt", "".join(f"  line {n}\n" + "same\n" * 9 for n in numbers))
    hunks = "".join(f"@@\n-line {n}\n+new {n}\n same\n" for n in numbers)
    denied = [{"action": "read", "resource": f"secrets{n}/*", "effect": "deny"} for n in numbers]
    allowed = [{"action": action, "resource": "*", "effect": "allow"} for action in ("edit", "shell")]
    async with way(trial, config={"permissions": allowed}) as at:
        for work, text, last in (
            ("n hunks in 10n lines", f"*** Update File: long.txt\n{hunks}", "long.txt"),
            ("n hunks that match loosely", f"*** Update File: loose.txt\n{hunks}", "loose.txt"),
            ("n/5 files", "".join(f"*** Add File: {n}.txt\n+new {numbers[-1]}\n" for n in files), f"{files[-1]}.txt"),
        ):
            with at.timing(f"patch: {work}", trial.size):
                await at.api.tool.call(tool="patch", input={"patchText": f"*** Begin Patch\n{text}*** End Patch"})
            assert f"new {numbers[-1]}" in (trial.project / last).read_text()
        for work, units, rules, commands in (
            ("n commands that name files, under a rule", trial.size, denied[:1], numbers),
            ("20 commands that name files, under n rules", 20, denied, range(20)),
        ):
            trial.write("plugscope.json", {"permissions": rules})
            await at.here.plugin.refresh()
            command = "; ".join(f"test -f src/{n}.txt" for n in commands) + "; echo done"
            with at.timing(f"shell: {work}", units):
                assert "done" in (await at.api.tool.call(tool="shell", input={"command": command})).content
        assert isinstance((await run(at.here.tool.call("shell", {"command": "cat secrets1/key"}))).failure(), Denied)


async def long_file(trial):
    trial.write("long.txt", "".join(f"line {number} of the file\n" for number in range(trial.size)))
    last = f"line {trial.size - 1} of"
    async with trial.location(config={"permission": "allow"}) as here:
        with trial.timing("file: read the last of n lines", trial.size):
            assert last in (await here.tool.call("read", {"path": "long.txt", "offset": trial.size})).content
        with trial.timing("file: edit one of n lines", trial.size):
            await here.tool.call("edit", {"path": "long.txt", "old": last, "new": "the end of"})
        with trial.timing("file: a shell command prints n lines", trial.size):
            assert "line" in (await here.tool.call("shell", {"command": "cat long.txt"})).content
    assert (trial.project / "long.txt").read_text().endswith("the end of the file\n")


USUAL_SIZES = {config: 100, skills: 100, rules: 100, approvals: 100, tree: 1000, long_file: 20_000}
USUAL_SIZES |= {ignored_tree: 200} | through((python, http), changes, 100)
