"""The command line, in a new process each time, and HTTP, on loopback."""

import sys

import anyio

from .parts import INSTANT, calling, count, gate, model, tools, write_plugin, write_skills
from .trial import CALLS
from .ways import http

_PLUGSCOPE = (sys.executable, "-m", "plugscope")


async def command_line(trial):
    async def plugscope(*arguments):
        with trial.timing(f"command line: {' '.join(arguments)}", trial.size):
            command = [*_PLUGSCOPE, *arguments, "--trust"]
            return (await anyio.run_process(command, cwd=trial.project, env=trial.environment)).stdout.decode()

    plugins = trial.size // 10
    write_skills(trial)
    for number in range(plugins):
        write_plugin(trial, number)
    trial.write("plugscope.json", {"commands": {f"command{n}": {"template": "Review"} for n in range(trial.size)}})
    trial.write("replay.json", {"steps": [{"tool_calls": [{"tool": "say0", "input": {}}]}, {"text": "{results}"}]})
    assert (await plugscope("call", "say0")).strip() == "first"
    assert (await plugscope("list", "skills")).count("How to do job") == trial.size
    assert (await plugscope("status")).count("tool: say") == plugins
    assert (await plugscope("config")).count("Review") == trial.size
    assert "first" in await plugscope("run", "--model=script/replay.json", "Go")
    async with trial.location(store=None, data=trial.folder / "home" / "plugscope") as here:
        for _ in range(trial.size):
            await here.session.create(title="A ticket")
    assert (await plugscope("list", "sessions")).count("A ticket") == trial.size


async def served(trial):
    async with http(trial, tools(trial.size), calling(trial.size // 2)) as at:
        api, timing = at.api, at.timing
        with timing("list n tools", trial.size):
            assert count(await api.tool.list(), "echo") == trial.size
        with timing("call one tool of n", CALLS):
            for number in range(CALLS):
                assert (await api.tool.call(tool=f"echo{number}", input={"text": "hi"})).content == "hi"
        id = (await api.session.create(model=INSTANT)).id
        with timing("a turn that makes n messages, on a file", trial.size):
            assert (await api.session.prompt(id=id, text="Go")).text == "done"
        with timing("read n messages", trial.size):
            assert len(await api.session.messages(id=id)) == trial.size + 2
        with timing("stream the events of n messages", trial.size):
            await _follow(api.client, trial.size)
        with timing("stream those events to 10 clients", 10 * trial.size):
            async with anyio.create_task_group() as clients:
                for _ in range(10):
                    clients.start_soon(_follow, api.client, trial.size)
        more = trial.size // 5
        with timing("create n/5 sessions", more):
            for _ in range(more):
                await api.session.create(model=INSTANT)
        with timing("list n/5 sessions", more):
            assert len(await api.session.list()) == more + 1


async def inspection(trial):
    opened, entered = anyio.Event(), anyio.Semaphore(0)
    async with http(trial, gate(opened, entered.release), model()) as at:
        for _ in range(trial.size):
            await at.here.session.send((await at.here.session.create(model=INSTANT)).id, "Go")
            await entered.acquire()
        with trial.timing("inspect n running turns", trial.size):
            seen = at.host.inspect()
        assert repr(seen).count("bench.gate") >= trial.size
        with at.timing("inspect n running turns", trial.size):
            assert (await at.api.client.get("/inspect")).text.count("bench.gate") >= trial.size
        with trial.timing("command line: status --url, with n running turns", trial.size):
            url, environment = str(at.api.client.base_url), trial.environment | {"PLUGSCOPE_TOKEN": "any"}
            shown = await anyio.run_process([*_PLUGSCOPE, "status", "--url", url], env=environment)
        assert shown.stdout.count(b"bench.gate") >= trial.size
        opened.set()
        await at.here.session.settled()


async def _follow(client, messages):
    count = 0
    async with client.stream("GET", "/events", params={"after": 0}) as stream:
        async for line in stream.raise_for_status().aiter_lines():
            count += line.startswith("data:")
            if '"session.idle"' in line:
                break
    assert count > messages


USUAL_SIZES = {command_line: 100, served: 100, inspection: 50}
