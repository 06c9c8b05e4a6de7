from contextlib import asynccontextmanager

import anyio
import pytest

from plugscope_api import (
    Gap,
    HostClosed,
    Interrupted,
    ModelError,
    PermissionAsked,
    TextDelta,
    TurnFailed,
    TurnSuspended,
)
from tests.agent.sessions.fakes import Fake, Gate, use
from tests.postgres import run_sql
from tests.support import giving, opened, saying

ASKING = {"ask": "queue", "config": {"permission": {"say": "ask"}}}
STEP = ["step.started", "step.ended", "call.started"]
ANSWER = ["call.ended", "step.started", "text.delta", "step.ended", "turn.ended"]


async def read(events, until=()):
    """The events that are left, or those up to one of a class."""
    seen = []
    with anyio.fail_after(20):
        async for event in events:
            seen.append(event)
            if isinstance(event, until):
                break
    return seen


def types(events):
    return [event.type for event in events]


def said(events):
    return "".join(event.text for event in events if isinstance(event, TextDelta))


@asynccontextmanager
async def worker(directory, store, *replies, tools=(), **options):
    plugins = Fake(*replies).plugin, giving(saying("said"), *tools)
    async with opened(directory, *plugins, store=store, **ASKING, **options) as (_, here):
        yield here


async def test_a_stream_has_its_own_turn_alone_and_stores_no_event(tmp_path, shared_store):
    gate = Gate()
    async with worker(tmp_path, shared_store, [use("hold")], "other", "ahead", "mine", tools=[gate.tool]) as here:
        id, other = (await here.session.create()).id, (await here.session.create()).id
        await here.session.send(id, "ahead")
        await gate.reached.wait()
        async with await here.session.stream(id, "mine") as events:
            await here.session.send(id, "behind")
            await here.session.prompt(other, "other")
            gate.open.set()
            seen = await read(events)
        assert (types(seen), said(seen)) == (["turn.started", *ANSWER[1:]], "mine")
        assert {event.turn_id for event in seen} == {events.turn.id}
        assert (await events.reply()).text == "mine"
    assert run_sql(shared_store, "SELECT count(*) FROM plugscope_events") == [(0,)]


@pytest.mark.parametrize("key", [None, "journaled from the start"])
async def test_a_stream_goes_on_through_a_suspension_that_another_worker_ends(tmp_path, shared_store, key):
    # The first worker cannot resume the turn while it does not recover any.
    async with worker(tmp_path, shared_store, [use("say")], recover=False) as here:
        events = await here.session.stream((await here.session.create()).id, "go", key=key)
        *before, asked, _ = await read(events, TurnSuspended)
        assert types(before) == ["turn.started", *STEP]
        async with worker(tmp_path, shared_store, "from there") as there:
            await there.permission.reply(asked.question.id, "once")
            after = await read(events)
        assert (types(after)[0], types(after)[-5:], said(after)) == ("turn.resumed", ANSWER, "from there")
        assert len(after) <= 7 and {event.location for event in after} == {here.ref}
        assert after[-2].message == (await here.session.messages(events.turn.session_id))[-1]
        assert (await events.reply()).text == "from there"


async def test_a_key_gives_the_same_events_on_another_worker(tmp_path, shared_store):
    async with (
        worker(tmp_path, shared_store, [use("say")], "ok") as here,
        worker(tmp_path, shared_store, "ok") as there,
    ):
        id = (await here.session.create()).id
        first = await read(await here.session.stream(id, "go", key="k"), TurnSuspended)
        again = await there.session.stream(id, "go", key="k")
        assert await read(again, TurnSuspended) == first
        await there.session.interrupt(id)
        assert types(await read(again)) == ["call.ended", "turn.ended"]
        with pytest.raises(Interrupted):
            await again.reply()


async def test_events_that_nobody_stored_are_a_gap(tmp_path):
    async with worker(tmp_path, ":memory:", "unheard") as here:
        id = (await here.session.create()).id
        await here.session.prompt(id, "go", key="k")
        gap, ended = await read(await here.session.stream(id, "go", key="k"))
        assert (type(gap), ended.turn.reply.text) == (Gap, "unheard")


async def test_a_prompt_that_steers_follows_the_turn_that_it_joined(tmp_path, shared_store):
    gate = Gate()
    async with (
        worker(tmp_path, shared_store, [use("hold")], "to both", tools=[gate.tool]) as there,
        worker(tmp_path, shared_store) as here,
    ):
        id = (await there.session.create()).id
        running = await there.session.send(id, "first")
        await gate.reached.wait()
        events = await here.session.stream(id, "second", steer=True)
        gate.open.set()
        seen = await read(events)
        assert (types(seen), said(seen), seen[-1].turn.id) == (ANSWER[1:], "to both", running.id)


async def test_a_subagents_questions_come_in_the_stream_and_its_words_do_not(tmp_path, shared_store):
    delegate = use("subagent", {"agent": "general", "prompt": "do it"})
    async with worker(tmp_path, shared_store, [delegate], [use("say")], recover=False) as here:
        events = await here.session.stream((await here.session.create()).id, "go")
        [first] = (event for event in await read(events, TurnSuspended) if isinstance(event, PermissionAsked))
        async with worker(tmp_path, shared_store, [use("say")], "child", "parent") as there:
            await there.permission.reply(first.question.id, "once")
            [second] = await read(events, PermissionAsked)
            await there.permission.reply(second.question.id, "once")
            assert said(await read(events)) == "parent"


async def test_a_stream_ends_with_a_failed_turn_and_leaving_one_stops_no_turn(tmp_path):
    async with worker(tmp_path, ":memory:", ModelError("down"), "all the same") as here:
        id = (await here.session.create()).id
        with pytest.raises(TurnFailed, match="down"):
            await (await here.session.stream(id, "go")).reply()
        async with await here.session.stream(id, "again") as events:
            pass
        assert (await read(events), (await events.reply()).text) == ([], "all the same")


async def test_a_suspended_stream_ends_with_its_session_or_its_host(tmp_path):
    async with worker(tmp_path, tmp_path / "store.db", [use("say")], [use("say")]) as here:
        streams = []
        for _ in range(2):
            streams.append(await here.session.stream((await here.session.create()).id, "go"))
            await read(streams[-1], TurnSuspended)
        await here.session.remove(streams[0].turn.session_id)
        assert (await read(streams[0]))[-1].turn.status == "cancelled"
    with pytest.raises(HostClosed, match="goes on with another"):
        await read(streams[1])
