import asyncio
import sys
from contextvars import ContextVar
from itertools import product

import anyio
import pytest

from plugscope import Timeouts
from plugscope_api import (
    CallEnded,
    Interrupted,
    ModelError,
    SessionError,
    SessionIdle,
    Tool,
    TurnEnded,
    TurnFailed,
)
from tests.agent.sessions.fakes import Fake, Gate, hooking, results, statuses, texts, use
from tests.postgres import run_sql
from tests.support import giving, opened, saying, until


async def test_prompts_that_arrive_meanwhile_queue_and_the_session_is_idle_after_the_last(tmp_path, store):
    gate = Gate()
    async with opened(tmp_path, Fake([use("hold")], "1", "2", "3").plugin, giving(gate.tool), store=store) as (_, here):
        session = await here.session.create()
        async with await here.event.subscribe((TurnEnded, SessionIdle)) as events:
            turns = [await here.session.send(session.id, text) for text in "abc"]
            await gate.reached.wait()
            assert await statuses(here, session) == ([], ["running", "queued", "queued"])
            gate.open.set()
            assert [(await here.session.wait(session.id, turn.id)).text for turn in turns] == ["1", "2", "3"]
            assert [(await anext(events)).type for _ in range(4)] == ["turn.ended"] * 3 + ["session.idle"]
        assert texts(await here.session.messages(session.id)) == ["a", "", "", "1", "b", "2", "c", "3"]


async def test_a_key_makes_a_repeated_prompt_run_once(tmp_path, store):
    model, replies = Fake("once", ModelError("down")), []

    async def prompt():
        replies.append(await here.session.prompt(session.id, "go", key="k"))

    async with opened(tmp_path, model.plugin, store=store) as (_, here):
        session = await here.session.create()
        async with anyio.create_task_group() as group:
            for _ in range(3):
                group.start_soon(prompt)
        await prompt()
        assert [reply.text for reply in replies] == ["once"] * 4
        with pytest.raises(SessionError, match="different prompt"):
            await here.session.prompt(session.id, "something else", key="k")
        for error in (ModelError, TurnFailed):
            with pytest.raises(error, match="down"):
                await here.session.prompt(session.id, "go", key="other")
    assert len(model.requests) == 2


@pytest.mark.parametrize(
    ("anyio_backend", "how"), [*product(["asyncio", "trio"], ["interrupt", "cancel scope"]), ("asyncio", "Task.cancel")]
)
async def test_a_cancel_with_one_of_two_calls_finished_leaves_each_one_result(tmp_path, store, how, anyio_backend):
    gate, model = Gate(), Fake([use("hold"), use("say")])
    async with opened(tmp_path, model.plugin, giving(gate.tool, saying("hi")), store=store) as (_, here):
        session = await here.session.create()
        ended = await here.event.subscribe(CallEnded)

        async def prompt():
            with pytest.raises(Interrupted):
                await here.session.prompt(session.id, "go")

        if how == "Task.cancel":
            task = asyncio.create_task(prompt())
            await anext(ended)
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled()
        else:
            async with anyio.create_task_group() as group:
                group.start_soon(prompt)
                await anext(ended)
                await here.session.interrupt(session.id) if how == "interrupt" else group.cancel_scope.cancel()
        assert await statuses(here, session) == (["cancelled", "completed"], ["cancelled"])
        assert (await anext(ended)).result.status == "cancelled"
        assert (await here.session.prompt(session.id, "next")).text == "done"
    assert (gate.runs, len(results(model.requests[1].messages))) == (1, 2)


async def test_a_cancel_at_any_moment_leaves_a_session_that_goes_on(tmp_path):
    async def pause(*_):
        await anyio.lowlevel.checkpoint()
        return "paused"

    model, tools = Fake(), giving(Tool(name="say", execute=pause))
    async with opened(tmp_path, model.plugin, tools, hooking("context", pause)) as (_, here):
        endings = set()
        for moments in [*range(30), None]:
            session, model.replies = await here.session.create(), [[use("say")], [use("say"), use("say")]]
            async with anyio.create_task_group() as group:
                group.start_soon(_await, here.session.prompt(session.id, "go"))
                if moments is not None:
                    for _ in range(moments):
                        await anyio.lowlevel.checkpoint()
                    group.cancel_scope.cancel()
            endings.update(turn.status for turn in await here.session.turns(session.id))
            model.replies = []
            await here.session.prompt(session.id, "next")
            sent = model.requests[-1].messages
            asked = [
                part.id
                for message in sent
                if message.role == "assistant"
                for part in message.parts
                if hasattr(part, "id")
            ]
            assert asked == [result.id for result in results(sent)]
    assert endings == {"cancelled", "completed"}


async def _await(effect):
    await effect


async def test_cancelling_a_queued_prompt_leaves_the_running_one_alone(tmp_path):
    gate = Gate()
    async with opened(tmp_path, Fake([use("hold")]).plugin, giving(gate.tool)) as (_, here):
        session = await here.session.create()
        first = await here.session.send(session.id, "a")
        await gate.reached.wait()
        async with anyio.create_task_group() as group:
            group.start_soon(_await, here.session.prompt(session.id, "b"))
            group.start_soon(_await, here.session.wait(session.id, first.id))
            await anyio.wait_all_tasks_blocked()
            group.cancel_scope.cancel()
        gate.open.set()
        await here.session.wait(session.id, first.id)
        assert await statuses(here, session) == (["completed"], ["completed", "cancelled"])


async def test_a_turn_cannot_wait_for_its_own_session_but_can_queue_more_or_interrupt_it(tmp_path, store):
    async def meddle(input, call):
        with pytest.raises(SessionError, match="its own session"):
            await here.session.prompt(call.session_id, "deadlock")
        await here.session.interrupt(call.session_id)
        with anyio.CancelScope(shield=True):
            queued.append(await here.session.send(call.session_id, "later"))
        return "ok"

    queued, model = [], Fake([use("meddle")])
    async with opened(tmp_path, model.plugin, giving(Tool(name="meddle", execute=meddle)), store=store) as (_, here):
        session = await here.session.create()
        with pytest.raises(Interrupted):
            await here.session.prompt(session.id, "go")
        assert (await here.session.wait(session.id, queued[0].id)).text == "done"
    assert len(model.requests) == 2


async def test_closing_the_host_cancels_the_running_turn_and_leaves_the_queued_one_to_the_next(tmp_path, shared_store):
    gate = Gate()
    plugins = (Fake([use("hold")]).plugin, giving(gate.tool))
    async with opened(tmp_path, *plugins, store=shared_store, timeouts=Timeouts(grace=0)) as (_, here):
        session = await here.session.create()
        for text in "ab":
            await here.session.send(session.id, text)
        await gate.reached.wait()
    async with opened(tmp_path, store=shared_store, recover=False) as (_, here):
        assert await statuses(here, session) == (["cancelled"], ["cancelled", "queued"])
    async with opened(tmp_path, (model := Fake()).plugin, store=shared_store) as (_, here):
        await until(lambda: model.requests)
    async with opened(tmp_path, store=shared_store) as (_, here):
        assert await statuses(here, session) == (["cancelled"], ["cancelled", "completed"])


async def test_two_workers_take_turns_each_running_its_own_prompts_and_either_can_interrupt(tmp_path, shared_store):
    gate = Gate()
    async with (
        opened(
            tmp_path, Fake([use("hold")], "first's", [use("hold")]).plugin, giving(gate.tool), store=shared_store
        ) as (
            _,
            one,
        ),
        opened(tmp_path, Fake("second's").plugin, store=shared_store) as (_, two),
    ):
        session = await one.session.create()
        await one.session.send(session.id, "a")
        await gate.reached.wait()
        turn = await two.session.send(session.id, "b")
        gate.open.set()
        assert (await one.session.wait(session.id, turn.id)).text == "second's"
        assert texts(await two.session.messages(session.id)) == ["a", "", "", "first's", "b", "second's"]
        gate.open = anyio.Event()
        await one.session.send(session.id, "c")
        await until(lambda: gate.runs == 2)
        await two.session.interrupt(session.id)
        assert await statuses(two, session) == (["completed", "cancelled"], ["completed", "completed", "cancelled"])


async def test_a_worker_that_stalls_past_its_claim_is_taken_over_and_can_write_no_more(tmp_path, shared_store):
    gate = Gate()

    async def stall(input, call):
        with anyio.CancelScope(shield=True):
            return await gate.hold(input, call)

    async def taken_over():
        run_sql(shared_store, "UPDATE plugscope_claims SET expires = 0")
        return await statuses(two, session) == (["crashed"], ["crashed"])

    stalling = giving(Tool(name="stall", execute=stall))
    async with (
        opened(tmp_path, Fake([use("stall")], "stale").plugin, stalling, store=shared_store) as (_, one),
        opened(tmp_path, Fake("fresh").plugin, store=shared_store) as (_, two),
    ):
        session = await one.session.create()
        await one.session.send(session.id, "a")
        await gate.reached.wait()
        await until(taken_over)
        await two.session.prompt(session.id, "b")
        gate.open.set()
    async with opened(tmp_path, store=shared_store) as (_, here):
        assert texts(await here.session.messages(session.id)) == ["a", "", "", "b", "fresh"]
        assert await statuses(here, session) == (["crashed"], ["crashed", "completed"])


async def test_a_claim_that_ran_out_during_a_long_call_is_renewed_and_not_taken_by_its_own_worker(
    tmp_path, shared_store
):
    gate = Gate()
    async with opened(tmp_path, Fake([use("hold")]).plugin, giving(gate.tool), store=shared_store) as (_, here):
        session = await here.session.create()
        await here.session.send(session.id, "a")
        await gate.reached.wait()
        run_sql(shared_store, "UPDATE plugscope_claims SET expires = 0")
        assert await statuses(here, session) == ([], ["running"])
        await until(lambda: run_sql(shared_store, "SELECT expires FROM plugscope_claims")[0][0])
        gate.open.set()


async def test_removing_a_running_session_leaves_nothing_of_it(tmp_path, shared_store):
    gate = Gate()
    async with opened(tmp_path, Fake([use("hold")]).plugin, giving(gate.tool), store=shared_store) as (_, here):
        session = await here.session.create()
        for text in "ab":
            await here.session.send(session.id, text)
        await gate.reached.wait()
        await here.session.remove(session.id)
    for table in ("sessions", "messages", "turns", "claims"):
        assert run_sql(shared_store, f"SELECT * FROM plugscope_{table}") == []


async def test_a_loop_that_never_waits_can_still_be_interrupted(tmp_path):
    async with opened(tmp_path, Fake(*[[use("say")]] * 999).plugin, giving(saying("hi"))) as (_, here):
        session, ended = await here.session.create(), await here.event.subscribe(CallEnded)
        await here.session.send(session.id, "go")
        await anext(ended)
        await here.session.interrupt(session.id)
        assert (await statuses(here, session))[1] == ["cancelled"]


async def test_a_full_queue_refuses_more(tmp_path):
    gate = Gate()
    async with opened(tmp_path, Fake([use("hold")]).plugin, giving(gate.tool)) as (_, here):
        session = await here.session.create()
        for _ in range(1000):
            await here.session.send(session.id, "go")
        with pytest.raises(SessionError, match="1,000 prompts"):
            await here.session.send(session.id, "go")
        await here.session.interrupt(session.id)
        assert (await statuses(here, session))[1] == ["cancelled"] * 1000


async def test_recover_ends_a_dead_workers_running_turn_and_runs_its_queued_one(tmp_path, shared_store):
    gate = Gate()
    async with (
        opened(tmp_path, Fake([use("hold")]).plugin, giving(gate.tool), store=shared_store) as (_, one),
        opened(tmp_path, Fake("taken over").plugin, store=shared_store) as (_, two),
    ):
        session, ended = await one.session.create(), await two.event.subscribe(TurnEnded)
        for text in "ab":
            await one.session.send(session.id, text)
        await gate.reached.wait()
        run_sql(shared_store, "UPDATE plugscope_claims SET holder = 'dead 0 elsewhere', expires = 0")
        await two.session.recover()
        assert [(await anext(ended)).turn.status for _ in "ab"] == ["crashed", "completed"]
        assert texts(await two.session.messages(session.id))[-2:] == ["b", "taken over"]
        gate.open.set()


async def test_of_many_running_turns_only_the_one_that_another_worker_interrupts_stops(
    tmp_path, shared_store, monkeypatch
):
    monkeypatch.setattr(sys.modules["plugscope.agent.sessions.heartbeat"], "_AT_ONCE", 8)
    gate, many = Gate(), 20  # more than are looked at in one query
    async with (
        opened(tmp_path, Fake(*[[use("hold")]] * many).plugin, giving(gate.tool), store=shared_store) as (_, here),
        opened(tmp_path, store=shared_store) as (_, other),
    ):
        turns = [await here.session.send((await here.session.create()).id, "go") for _ in range(many)]
        await until(lambda: gate.runs == many)
        await other.session.interrupt(turns.pop(many // 2).session_id)
        gate.open.set()
        assert {(await here.session.wait(turn.session_id, turn.id)).text for turn in turns} == {"done"}


async def test_an_adopted_turn_sees_no_context_of_whoever_noticed_it(tmp_path, shared_store):
    user, gate = ContextVar("user", default="nobody"), Gate()

    async def audited(request):
        return user.get()

    async with (
        opened(tmp_path, Fake([use("hold")]).plugin, giving(gate.tool), store=shared_store) as (_, dying),
        opened(tmp_path, Fake(audited).plugin, store=shared_store) as (_, here),
    ):
        session = await dying.session.create()
        await dying.session.send(session.id, "a")
        await gate.reached.wait()
        queued = await dying.session.send(session.id, "b")
        run_sql(shared_store, "UPDATE plugscope_claims SET expires = 0, holder = 'gone 1 elsewhere'")
        token = user.set("bystander")
        await here.session.recover()
        user.reset(token)
        assert (await here.session.wait(session.id, queued.id)).text == "nobody"
