"""Every failed turn, takeover, rollback and crash is logged once, with the ids to search by."""

import sqlite3
from contextlib import closing, suppress

import pytest
from structlog.testing import capture_logs

from plugscope_api import ModelError, Plugin, SessionError, Tool
from tests.agent.sessions.desk import desk, orders, reaches, tool_hook
from tests.agent.sessions.fakes import Fake, Gate, hooking, use
from tests.kernel.common import kernel_with
from tests.support import giving, opened, saying, until

pytestmark = pytest.mark.anyio


@pytest.fixture
def troubles():
    """Gives the warnings and errors so far. A slow machine may add a stall."""
    with capture_logs() as logs:
        yield lambda: [log for log in logs if log["log_level"] != "info" and log["event"] != "event loop blocked"]


def includes(log, **fields):
    return {name: log.get(name) for name in fields} == fields


async def crash(*_):
    raise KeyError("oops")


@pytest.mark.parametrize("way", ["prompt", "send"])
@pytest.mark.parametrize(
    ("reply", "plugin", "event"),
    [
        (ModelError("no"), giving(), "turn failed"),
        ("never", hooking("context", crash), "turn crashed"),
        ([use("crash", id="c1")], giving(Tool(name="crash", execute=crash)), "call crashed"),
        ([use("say", id="c1")], tool_hook("execute.before", crash), "call crashed"),
        ([use("say", id="c1")], tool_hook("execute.settled", crash), "hook crashed"),
    ],
    ids=["model", "hook", "tool", "guard", "observer"],
)
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_what_goes_wrong_in_a_turn(troubles, tmp_path, way, reply, plugin, event):
    async with opened(tmp_path, Fake(reply).plugin, plugin, giving(saying("x"), id="say")) as (_, here):
        session = await here.session.create(title="-")
        with suppress(ModelError, SessionError, KeyError):
            if way == "prompt":
                await here.session.prompt(session.id, "Go")
            else:
                await here.session.wait(session.id, (await here.session.send(session.id, "Go")).id)
        [turn] = await here.session.turns(session.id)
    [log] = troubles()
    call = None if event.startswith("turn") else "c1"
    assert includes(log, event=event, location=str(tmp_path), session=session.id, turn=turn.id, call=call)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_takeover(troubles, tmp_path):
    store, gate = tmp_path / "store.db", Gate()
    async with desk(tmp_path, store, print, giving(gate.tool)) as (_, one):
        turn = await one.session.send((await one.session.create()).id, orders(("hold", {})))
        await gate.reached.wait()
        with closing(sqlite3.connect(store)) as database, database:
            database.execute("UPDATE plugscope_claims SET holder = 'dead 7 elsewhere', expires = 0")
        async with desk(tmp_path, store, print) as (_, two):
            await reaches(two, turn, "crashed")
        gate.open.set()
    [log] = troubles()
    assert includes(log, event="turn taken over", session=turn.session_id, turn=turn.id, machine="elsewhere")


async def test_a_rollback(troubles):
    async def nothing(ctx):
        pass

    async with kernel_with(Plugin.define("p")(nothing)) as (kernel, here):
        await kernel.register(Plugin.define("p")(crash))
        await here.plugin.refresh()  # which finds it as it was, and is no news
    [log] = troubles()
    assert includes(log, event="plugin failed", plugin="p", location="default", revision=2, rolled_back_to=1)


@pytest.mark.parametrize("event", ["task crashed", "cleanup failed"])
async def test_a_plugins_crash(troubles, event):
    @Plugin.define("p")
    async def plugin(ctx):
        if event == "cleanup failed":
            return crash
        await ctx.background(crash)

    async with kernel_with(plugin):
        await until(lambda: event == "cleanup failed" or troubles())
    [log] = troubles()
    assert includes(log, event=event, plugin="p", revision=1, location="default") and "oops" in log["exception"]
