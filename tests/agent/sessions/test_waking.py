import anyio
import pytest

from plugscope_api import Budget, Plugin, SessionError, SessionIdle, UnknownSession
from tests.agent.sessions.fakes import Fake, Gate, hooking, texts, use
from tests.support import giving, opened


async def test_a_program_wakes_a_session_with_words_that_are_not_the_users(tmp_path):
    model, hooked = Fake("on it"), []
    async with opened(tmp_path, model.plugin, hooking("prompt", hooked.append)) as (_, here):
        id = (await here.session.create()).id
        turn = await here.session.wake(id, "The build failed.", metadata={"build": 7})
        assert (await here.session.wait(id, turn.id)).text == "on it"
        woken, _ = await here.session.messages(id)
        assert (woken.synthetic, woken.metadata, hooked) == (True, {"build": 7}, [])
        assert [each.synthetic for each in await here.session.turns(id)] == [True]
        assert texts(model.requests[0].messages) == ["The build failed."]


async def test_a_programs_words_join_a_running_turn_unless_they_act_for_another(tmp_path):
    gate, model = Gate(), Fake([use("hold")])
    async with opened(tmp_path, model.plugin, giving(gate.tool)) as (_, here):
        id = (await here.session.create()).id
        await here.session.send(id, "go", caller="ann", budget=Budget(tokens=10**6))
        await gate.reached.wait()
        await here.session.wake(id, "joins")
        await here.session.wake(id, "for bob", caller="bob")
        await here.session.wake(id, "queues", steer=False)
        gate.open.set()
        await here.session.settled(id)
        assert [turn.status for turn in await here.session.turns(id)] == ["completed", "joined", *["completed"] * 2]
        assert [request.origin.caller for request in model.requests] == ["ann", "ann", "bob", None]


@pytest.mark.parametrize(("reader", "whole_location"), [("handler", False), ("loop", True)])
async def test_a_session_is_at_rest_only_once_plugins_have_let_it_be(tmp_path, shared_store, reader, whole_location):
    rounds = ["1", "2", "3"]

    @Plugin.define("goal")
    async def goal(ctx):
        async def go_on(event):
            await anyio.sleep(0.01)
            if rounds:
                child = await ctx.session.create(parent_id=event.session_id)
                await ctx.session.wake(child.id, rounds.pop())

        async def loop():
            async for event in events:
                await go_on(event)

        if reader == "handler":
            await ctx.event.subscribe(SessionIdle, go_on)
        else:
            events = await ctx.event.subscribe(SessionIdle)
            await ctx.background(loop)

    model = Fake()
    async with opened(tmp_path, model.plugin, goal, store=shared_store) as (_, here):
        id = (await here.session.create()).id
        await here.session.send(id, "go")
        await here.session.settled(None if whole_location else id)
        assert len(model.requests) == 4


async def test_nothing_can_wait_for_a_rest_that_it_prevents(tmp_path):
    async def wait(event):
        if event.session_id == own.id:
            await here.session.send(helper.id, "help")
            await here.session.settled(helper.id)
            assert texts(await here.session.messages(helper.id)) == ["help", "done"]
            with pytest.raises(SessionError, match="its own session"):
                await here.session.settled(own.id)
            await here.session.settled()

    async with opened(tmp_path, Fake().plugin, hooking("context", wait)) as (_, here):
        own, helper = await here.session.create(), await here.session.create()
        with pytest.raises(SessionError, match="wait for itself"):
            await here.session.prompt(own.id, "go")
        with pytest.raises(UnknownSession):
            await here.session.settled("ses_x")
