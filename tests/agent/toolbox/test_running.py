"""Deadlines, limits on how many calls run at once, and what is kept of long results."""

import os
import re
import threading
import time
from math import inf
from pathlib import Path

import anyio
import pytest

from plugscope import Host, Timeouts
from plugscope.testing import advance
from plugscope_api import Denied, Tool, ToolCall, ToolTimedOut
from tests.agent.sessions.fakes import Fake, results, use
from tests.support import giving, opened, saying, until

LONG = "line\n" * 3000


def kept(content):
    return Path(re.search(r"is in (.*)\]", content)[1])


async def test_a_call_that_outlasts_its_deadline_is_cancelled(project):
    stopped = threading.Event()

    async def hang() -> str:
        await anyio.sleep_forever()

    def spin(call: ToolCall) -> None:
        while not call.cancelled:
            time.sleep(0.005)
        stopped.set()

    async def patient(call: ToolCall) -> None:
        with pytest.raises(ToolTimedOut, match="hang took over 0.02 s"):
            await call.tool("hang")
        with pytest.raises(ToolTimedOut, match="spin took over 0.01 s"):
            await call.tool("spin")

    tools = giving(Tool.of(hang), Tool.of(spin, timeout=0.01), Tool.of(patient, timeout=inf))
    async with opened(project, tools, timeouts=Timeouts(tool=0.02)) as (_, here):
        await here.tool.call("patient")
        await until(stopped.is_set)


@pytest.mark.parametrize("how", ["require", "nested", "subagent"])
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_time_spent_waiting_for_a_person_does_not_count(project, how):
    async def outer(call: ToolCall) -> str:
        if how == "require":
            await call.require("say")
            return "said"
        input = {"agent": "general", "prompt": "Say it"} if how == "subagent" else {}
        return (await call.tool("subagent" if input else "say", input)).content

    fake = Fake([use("outer")], *([[use("say")], "said"] if how == "subagent" else []))
    plugins = giving(Tool.of(outer, timeout=20), saying("said")), fake.plugin
    async with opened(project, *plugins, ask="queue", config={"permission": {"say": "ask"}}) as (_, here):
        session = await here.session.create()
        turn = await here.session.send(session.id, "Go")
        [question] = await until(here.permission.list)
        await advance(24)
        await here.permission.reply(question.id, "once")
        await here.session.wait(session.id, turn.id)
        assert results(await here.session.messages(session.id))[0].content == "said"


async def test_calls_beyond_a_tools_concurrency_wait_their_turn(project):
    running, most, release = [], [], anyio.Event()

    async def work() -> None:
        running.append(1)
        most.append(len(running))
        await release.wait()
        running.pop()

    async def call():
        await here.tool.call("work")

    async with opened(project, giving(Tool.of(work, concurrency=2))) as (_, here), anyio.create_task_group() as group:
        for _ in range(6):
            group.start_soon(call)
        await anyio.wait_all_tasks_blocked()
        release.set()
    assert (len(most), max(most)) == (6, 2)


async def test_a_tool_can_opt_out_of_cutting(project):
    def page() -> str:
        return LONG

    async with opened(project, giving(Tool.of(page, cut=False))) as (_, here):
        assert (await here.tool.call("page")).content == LONG


async def test_a_cut_result_can_be_read_though_all_else_outside_is_denied(tools):
    async with tools("deny external_directory *", "allow shell *", plugins=[giving(saying(LONG))]) as tool:
        path = str(kept((await tool.call("say")).content))
        assert (await tool.call("read", {"path": path, "offset": 3000})).content == "3000: line"
        assert (await tool.call("grep", {"path": path, "pattern": "x"})).content == "[Nothing was found.]"
        assert (await tool.call("shell", {"command": f"tail -1 {path}"})).content == "line\n"
        with pytest.raises(Denied):
            await tool.call("shell", {"command": f"rm {path}"})


async def test_kept_output_goes_with_its_session_its_location_or_its_week(project):
    async with opened(project, giving(saying(LONG)), Fake(*[[use("say")], "done"] * 2).plugin) as (_, here):
        sessions, files = [await here.session.create() for _ in range(2)], []
        for session in sessions:
            await here.session.prompt(session.id, "Go")
            files.append(kept(results(await here.session.messages(session.id))[0].content))
        files.append(kept((await here.tool.call("say")).content))
        await here.session.remove(sessions[0].id)
    assert [each.exists() for each in files] == [False, True, True]
    os.utime(files[1], (0, time.time() - 7 * 86400 - 1))
    async with Host.open(store=":memory:") as host:
        await until(lambda: not files[1].exists())
        assert files[2].exists()
        await host.purge(await host.location(project))
    assert not files[2].exists()


async def test_a_location_with_no_directory_has_no_files(home):
    def peek(path: str) -> str:
        return "seen"

    tools = giving(saying(LONG), Tool.of(peek, action="read", resources=lambda input: [input.path]))
    async with Host.open(plugins=[tools], store=":memory:", ask=lambda question: "once") as host:
        here = await host.location(workspace="acme")
        names = {tool.id for tool in await here.tool.list()}
        assert not names & {"read", "write", "edit", "patch", "glob", "grep", "shell"}
        assert (await here.tool.call("say")).content.endswith("[Cut to 10,000 of 15,000 bytes.]")
        for path in ("a", str(home)):
            with pytest.raises(Denied, match="no directory"):
                await here.tool.call("peek", {"path": path})
