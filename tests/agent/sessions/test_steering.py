"""What reaches a turn while it runs: prompts that steer it, notes and new rules."""

from contextlib import asynccontextmanager

import anyio
import pytest

from plugscope_api import Interrupted, Rule, SessionError, SessionEvent, Tool, UnknownSession
from tests.agent.sessions.fakes import Fake, Gate, agents, results, statuses, texts, use
from tests.server.clients import served
from tests.support import giving, opened, saying, until


@asynccontextmanager
async def held(directory, fake, *plugins, **options):
    """A session whose first turn is in the tool `hold`."""
    gate = Gate()
    fake.replies.insert(0, [use("hold")])
    async with opened(directory, fake.plugin, giving(gate.tool, saying("said")), *plugins, **options) as (_, here):
        session = await here.session.create()
        first = await here.session.send(session.id, "first")
        await gate.reached.wait()
        yield here, session, first, gate


async def test_steering_and_notes_join_after_the_results_and_before_what_is_queued(tmp_path, store):
    fake = Fake("steered", "later")
    async with held(tmp_path, fake, store=store) as (here, session, first, gate):
        queued = await here.session.send(session.id, "queued")
        steering = await here.session.send(session.id, "left", steer=True, key="k", metadata={"n": 1})
        await here.session.note(session.id, "noted")
        assert texts(await here.session.messages(session.id)) == ["first", "", "noted"]
        gate.open.set()
        assert (await here.session.wait(session.id, steering.id)).text == "steered"
        assert (await here.session.wait(session.id, queued.id)).text == "later"
        assert (await here.session.prompt(session.id, "left", steer=True, key="k")).text == "steered"

        messages = await here.session.messages(session.id)
        assert texts(messages) == ["first", "", "", "noted", "left", "steered", "queued", "later"]
        assert texts(fake.requests[1].messages) == texts(messages[:5])
        assert (messages[3].synthetic, messages[4].synthetic, messages[4].metadata) == (True, False, {"n": 1})
        turns = await here.session.turns(session.id)
        assert [(turn.status, turn.joined) for turn in turns] == [*[("completed", None)] * 2, ("joined", first.id)]


async def test_another_worker_steers_notes_and_forbids(tmp_path, shared_store):
    fake = Fake([use("say")], "steered")
    async with (
        held(tmp_path, fake, store=shared_store) as (here, session, _, gate),
        opened(tmp_path, Fake().plugin, store=shared_store) as (_, there),
        anyio.create_task_group() as group,
    ):

        async def steer():
            assert (await there.session.prompt(session.id, "left", steer=True)).text == "steered"
            assert "noted" in texts(fake.requests[1].messages)
            assert await statuses(here, session) == (["completed", "denied"], ["completed", "joined"])

        async def is_queued():
            return len(await here.session.turns(session.id)) == 2

        await there.session.note(session.id, "noted")
        await there.session.set_rules(session.id, [Rule("say", "*", "deny")])
        group.start_soon(steer)
        await until(is_queued)
        gate.open.set()


@pytest.mark.parametrize(("steps", "second"), [(5, "joined"), (1, "completed")])
async def test_steering_during_the_last_reply_gets_a_step_or_else_a_turn(tmp_path, steps, second):
    async def reply(request):
        sent.append(await here.session.send(session.id, "also", steer=True))
        return "one"

    sent = []
    async with opened(tmp_path, Fake(reply, "two").plugin, agents(build={"steps": steps})) as (_, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "first", steer=True)
        assert (await here.session.wait(session.id, sent[0].id)).text == "two"
        assert texts(await here.session.messages(session.id)) == ["first", "one", "also", "two"]
        assert await statuses(here, session) == ([], ["completed", second])


async def test_a_prompt_never_steers_a_turn_with_another_caller_agent_or_model(tmp_path):
    async with held(tmp_path, Fake()) as (here, session, _, gate):
        for other in ({"caller": "u2"}, {"agent": "plan"}, {"model": "fake/two"}):
            last = await here.session.send(session.id, "mine", steer=True, **other)
        gate.open.set()
        await here.session.wait(session.id, last.id)
        assert await statuses(here, session) == (["completed"], ["completed"] * 4)


async def test_an_interrupt_drops_steering_and_keeps_notes(tmp_path):
    fake = Fake()
    async with held(tmp_path, fake) as (here, session, _, _):
        steering = await here.session.send(session.id, "left", steer=True)
        await here.session.note(session.id, "noted")
        await here.session.interrupt(session.id)
        with pytest.raises(Interrupted):
            await here.session.wait(session.id, steering.id)
        await here.session.prompt(session.id, "next")
        assert texts(fake.requests[-1].messages) == ["first", "", "", "noted", "next"]


async def test_a_note_runs_nothing_and_is_shown_to_the_next_request(tmp_path):
    fake = Fake()
    async with opened(tmp_path, fake.plugin) as (_, here):
        session = await here.session.create()
        async with await here.event.subscribe(SessionEvent) as events:
            note = await here.session.note(session.id, "noted", metadata={"build": 17})
            assert (await anext(events)).message == note
        assert (await here.session.messages(session.id), await here.session.turns(session.id)) == ([note], [])
        await here.session.generate("aside", session_id=session.id)
        assert [texts(request.messages) for request in fake.requests] == [["noted", "aside"]]
        with pytest.raises(UnknownSession):
            await here.session.note("ses_none", "noted")


@pytest.mark.parametrize("waits", ["in a tool that goes on to call it", "for an answer"])
async def test_new_rules_bind_a_call_that_had_yet_to_be_allowed(tmp_path, waits):
    async def forbid(*_):
        await here.session.set_rules(session.id, [Rule("say", "*", "deny")])
        return "once"

    async def outer(input, call):
        await forbid()
        return (await call.tool("say")).content

    fake = Fake([use("say" if waits == "for an answer" else "outer")], "done")
    tools = giving(saying("said"), Tool(name="outer", execute=outer))
    async with opened(tmp_path, fake.plugin, tools, ask=forbid) as (_, here):
        session = await here.session.create(rules=[Rule("say", "*", "ask" if waits == "for an answer" else "allow")])
        await here.session.prompt(session.id, "go")
        assert await statuses(here, session) == (["denied"], ["completed"])


async def test_new_rules_bind_a_call_that_the_model_was_already_writing(tmp_path):
    def setting(*rules):
        async def reply(request):
            await here.session.set_rules(session.id, rules)
            return [use("say")]

        return reply

    fake = Fake(setting(Rule("say", "*", "deny")), setting())
    async with opened(tmp_path, fake.plugin, giving(saying("said"))) as (_, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "go")
        assert await statuses(here, session) == (["denied", "completed"], ["completed"])


async def test_a_running_grandchild_is_bound_by_new_rules_and_cannot_shed_them(tmp_path, store):
    deny, own = Rule("say", "*", "deny"), Rule("edit", "*", "deny")

    async def tighten(input, call):
        await here.session.set_rules(root.id, [deny])
        return "tightened"

    fake = Fake([use("tighten")], [use("say")])
    tools = giving(saying("said"), Tool(name="tighten", execute=tighten))
    async with opened(tmp_path, fake.plugin, tools, store=store) as (_, here):
        root = await here.session.create()
        child = await here.session.create(parent_id=root.id)
        grandchild = await here.session.create(parent_id=child.id, rules=[own])
        await here.session.prompt(grandchild.id, "go")
        assert results(await here.session.messages(grandchild.id))[-1].status == "denied"
        assert (await here.session.get(grandchild.id)).rules == (deny, own)
        assert (await here.session.set_rules(grandchild.id, [])).rules == (deny,)
        with pytest.raises(SessionError, match="can only deny"):
            await here.session.set_rules(grandchild.id, [Rule("say", "*", "allow")])


async def test_sessions_nest_only_so_deep(tmp_path):
    async with opened(tmp_path) as (_, here):
        session = await here.session.create()
        with pytest.raises(SessionError, match="at most 50 deep"):
            while True:
                session = await here.session.create(parent_id=session.id)
        assert session.depth == 50


async def test_a_tenant_can_steer_but_neither_note_nor_set_rules(tmp_path):
    gate = Gate()
    async with served(tmp_path, Fake([use("hold")]).plugin, giving(gate.tool), grants=["*"]) as api:
        id = (await api("session.create"))["id"]
        first = await api("session.send", id=id, text="first")
        await gate.reached.wait()
        steering = await api("session.send", id=id, text="left", steer=True, metadata={"n": 1})
        gate.open.set()
        assert (await api("session.wait", id=id, turn_id=steering["id"]))["steps"] == 2
        assert (await api("session.turns", id=id))[1]["joined"] == first["id"]
        assert (await api("session.messages", id=id))[3]["metadata"] == {"n": 1}
        assert (await api.post("session.note", id=id, text="x")).status_code == 404
        assert (await api.post("session.set_rules", id=id, rules=[])).status_code == 404
