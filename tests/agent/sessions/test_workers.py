"""Turns pass from one worker to another: at a deploy, after a freeze, and not after a mere outage."""

import time

import anyio
import pytest

from plugscope import Timeouts
from plugscope_api import Plugin, StoreError, Tool, TurnEnded, TurnSuspended
from tests.agent.sessions.desk import delegating, desk, orders, reaches, refund, suspended, tool_hook
from tests.agent.sessions.fakes import Gate, results, statuses
from tests.postgres import run_sql
from tests.support import giving, until

LOOK = ("look", {})


async def test_queued_prompts_pass_to_a_live_worker_unasked(tmp_path, shared_store):
    ran, gate, brief = [], Gate(), Timeouts(grace=0, claim=1)
    async with desk(tmp_path, shared_store, ran.append, timeouts=brief) as (_, staying):
        ended = await staying.event.subscribe(TurnEnded)
        async with desk(tmp_path, shared_store, print, giving(gate.tool), timeouts=Timeouts(grace=0)) as (_, leaving):
            session = await leaving.session.create()
            for call in [("hold", {}), LOOK, LOOK]:
                await leaving.session.send(session.id, orders(call))
            await gate.reached.wait()
        assert [(await anext(ended)).turn.status for _ in range(2)] == ["completed"] * 2
    assert ran == [("look",)] * 2


async def test_a_worker_is_told_of_a_location_that_it_has_not_opened(tmp_path, shared_store):
    async def open_it(ref):
        await opened.wait()
        await host.location(ref.directory, workspace=ref.workspace)

    ran, opened = [], anyio.Event()
    async with desk(tmp_path, shared_store, print, recover=False) as (first, _):
        acme = await first.location(tmp_path, workspace="acme")
        await suspended(acme, refund(5))
        await acme.permission.reply((await acme.permission.list())[0].id, "once")
    async with desk(tmp_path, shared_store, ran.append, recover=open_it) as (host, _):
        opened.set()
        await until(lambda: ran)


async def test_a_claim_that_has_only_just_run_out_is_left_for_its_holder_to_renew(tmp_path):
    gate, store = Gate(), tmp_path / "store.db"
    async with (
        desk(tmp_path, store, print, giving(gate.tool)) as (_, one),
        desk(tmp_path, store, print) as (_, two),
    ):
        turn = await one.session.send((await one.session.create()).id, orders(("hold", {})))
        await gate.reached.wait()
        run_sql(store, f"UPDATE plugscope_claims SET expires = {time.time() - 5}")  # as after an outage
        assert [each.status for each in await two.session.turns(turn.session_id)] == ["running"]
        gate.open.set()
        assert (await two.session.wait(turn.session_id, turn.id)).text == "let go"


@pytest.mark.parametrize("where", ["in a guard", "in a tool"])
async def test_a_worker_that_thaws_after_a_takeover_starts_nothing_and_writes_nothing(tmp_path, shared_store, where):
    ran, gate, refused = [], Gate(), []

    async def frozen(*_):
        with anyio.CancelScope(shield=True):
            await gate.hold(None, None)

    @Plugin.define("test.writer")
    async def writer(ctx):
        async def write(input, call):
            with anyio.CancelScope(shield=True):
                await frozen()
                with pytest.raises(StoreError, match="taken this work over") as error:
                    await ctx.storage.set("value", "stale")
                refused.append(error)
            return "written"

        await ctx.tool.transform(lambda tools: tools.add(Tool(name="keep", execute=write)))

    async def taken_over():
        run_sql(shared_store, "UPDATE plugscope_claims SET expires = 0")
        return (await statuses(two, session))[1] == ["crashed"]

    plugin, call = (writer, ("keep", {})) if where == "in a tool" else (tool_hook("execute.before", frozen), LOOK)
    async with desk(tmp_path, shared_store, ran.append) as (_, two):
        async with desk(tmp_path, shared_store, ran.append, plugin) as (_, one):
            session = await one.session.create()
            await one.session.send(session.id, orders(call))
            await gate.reached.wait()
            await until(taken_over)
            gate.open.set()
        [result] = results(await two.session.messages(session.id))
    assert (ran, len(refused)) == ([], where == "in a tool")
    assert ("may have done" if where == "in a tool" else "did nothing") in result.content


async def test_a_turn_that_has_asked_outlasts_only_so_many_workers(tmp_path):
    store = tmp_path / "store.db"
    async with desk(tmp_path, store, print, giving((gate := Gate()).tool)) as (_, one):
        turn = await one.session.send((await one.session.create()).id, orders(refund(1), ("hold", {})))
        await until(one.permission.list)
        await gate.reached.wait()
        run_sql(store, "UPDATE plugscope_claims SET holder = 'dead 0 elsewhere', expires = 0, lives = 1")
        async with desk(tmp_path, store, print) as (_, two):
            await reaches(two, turn, "crashed")
            assert await two.permission.list() == []


async def test_a_worker_that_has_lost_a_parent_leaves_its_subagents_question_standing(tmp_path):
    store, ran = tmp_path / "store.db", []
    async with desk(tmp_path, store, ran.append, giving((gate := Gate()).tool)) as (_, here):
        events = await here.event.subscribe((TurnSuspended, TurnEnded))
        await here.session.send((await here.session.create()).id, orders(delegating(refund(1), ("hold", {}))))
        [question] = await until(here.permission.list)
        await gate.reached.wait()
        run_sql(store, "UPDATE plugscope_claims SET holder = 'new 0 elsewhere', expires = 1e12 WHERE parent IS NULL")
        assert isinstance(await anext(events), TurnSuspended)
        await here.permission.reply(question.id, "once")
        await until(lambda: ran)
