import anyio
import pytest

from plugscope import Timeouts
from plugscope_api import (
    HostClosed,
    Interrupted,
    PermissionAnswered,
    Plugin,
    Reject,
    Tool,
    TurnEnded,
    TurnResumed,
    TurnSuspended,
)
from tests.agent.sessions.desk import delegating, desk, orders, reaches, refund, suspended, tool_hook
from tests.agent.sessions.fakes import Fake, Gate, hooking, results, statuses, use
from tests.postgres import run_sql
from tests.support import giving, until


async def only_question(here):
    [question] = await until(here.permission.list)
    return question


async def test_a_refund_waits_through_a_deploy_and_runs_once_when_it_is_approved(tmp_path, shared_store):
    ran, settled = [], []
    observer = tool_hook("execute.settled", lambda event: settled.append((event.tool, event.status)))
    async with desk(tmp_path, shared_store, ran.append, observer) as (_, here):
        await suspended(here, refund(500), ("look", {}))
    async with desk(tmp_path, shared_store, ran.append, observer) as (_, here):
        events, question = await here.event.subscribe((TurnResumed, TurnEnded)), await only_question(here)
        assert (question.input, ran) == ({"cents": 500}, [("look",)])
        await here.permission.reply(question.id, "once")
        assert (await anext(events)).turn.status == "running"
        reply = (await anext(events)).turn.reply
        assert (reply.text, reply.steps) == ("refund done | look done", 2)
    assert (ran, settled) == ([("look",), ("refund", 500)], [("look", "completed"), ("refund", "completed")])
    for table in ("claims", "calls", "questions"):
        assert run_sql(shared_store, f"SELECT * FROM plugscope_{table}") == []


async def test_suspended_turns_and_those_queued_behind_them_have_no_task_and_hold_no_location(tmp_path):
    ran = []
    async with desk(tmp_path, ":memory:", ran.append) as (host, here):
        await here.session.prompt((await here.session.create()).id, orders())
        await anyio.wait_all_tasks_blocked()
        before = len(anyio.get_running_tasks())
        turns = [await suspended(here, refund(cents)) for cents in range(20)]
        queued = [await here.session.send(turn.session_id, orders(("look", {}))) for turn in turns[:1] * 3]
        await until(lambda: len(anyio.get_running_tasks()) <= before)
        await until(lambda: host.evict(here))
        for question in await here.permission.list():
            await here.permission.reply(question.id, "once")
        await until(lambda: len(ran) == 23)
        assert (await here.session.wait(queued[-1].session_id, queued[-1].id)).text == "look done"


async def test_a_turn_is_not_suspended_while_another_of_its_calls_runs(tmp_path, store):
    ran, gate = [], Gate()
    async with desk(tmp_path, store, ran.append, giving(gate.tool)) as (_, here):
        events, session = await here.event.subscribe((TurnSuspended, TurnEnded)), await here.session.create()
        await here.session.send(session.id, orders(refund(1), ("hold", {})))
        await here.permission.reply((await only_question(here)).id, "once")
        await until(lambda: ran)
        gate.open.set()
        assert (await anext(events)).turn.reply.text == "refund done | let go"


async def test_an_answer_covers_only_the_input_that_was_shown(tmp_path, shared_store):
    ran = []
    async with desk(tmp_path, shared_store, ran.append) as (_, here):
        turn, shown = await suspended(here, refund(5)), await only_question(here)
    raising = tool_hook("execute.before", lambda event: event.input.update(cents=5000))
    async with desk(tmp_path, shared_store, ran.append, raising) as (_, here):
        await here.permission.reply(shown.id, "once")
        again = await only_question(here)
        assert (again.input, ran) == ({"cents": 5000}, [])
        await here.permission.reply(again.id, "reject", message="too much")
        assert (await here.session.wait(turn.session_id, turn.id)).text.endswith("too much")
    assert ran == []


@pytest.mark.parametrize(("answer", "rule"), [("reject", "allow"), ("once", "deny")])
async def test_a_call_runs_only_if_both_its_answer_and_the_newest_rules_let_it(tmp_path, answer, rule):
    ran, store = [], tmp_path / "store.db"
    async with desk(tmp_path, store, ran.append, recover=False) as (_, here):
        turn = await suspended(here, refund(5))
        await here.permission.reply((await only_question(here)).id, answer)
    async with desk(tmp_path, store, ran.append, config={"permission": {"refund": rule}}) as (_, here):
        await reaches(here, turn, "completed")
        assert [result.status for result in results(await here.session.messages(turn.session_id))] == ["denied"]
    assert ran == []


async def test_a_tool_that_a_hook_took_out_stays_out_when_its_step_resumes(tmp_path):
    def without_look(event):
        event.tools = [tool for tool in event.tools if tool.id != "look"]

    ran, store, config = [], tmp_path / "store.db", {"permission": {"write": "ask", "edit": "ask"}}
    async with desk(tmp_path, store, ran.append, hooking("context", without_look), config=config) as (_, here):
        turn = await suspended(here, ("write", {"path": "a", "content": "b"}), ("look", {}))
    async with desk(tmp_path, store, ran.append, config=config) as (_, here):
        await here.permission.reply((await only_question(here)).id, "once")
        assert "not on offer" in (await here.session.wait(turn.session_id, turn.id)).text
    assert (ran, (tmp_path / "a").read_text()) == ([], "b")


async def test_a_turn_does_not_resume_while_a_required_plugin_is_down(tmp_path):
    @Plugin.define("test.guard", required=True)
    async def broken(ctx):
        raise OSError("no policy")

    @Plugin.define("test.guard", required=True)
    async def mended(ctx):
        pass

    ran, store = [], tmp_path / "store.db"
    async with desk(tmp_path, store, ran.append) as (_, here):
        turn = await suspended(here, refund(5))
    async with desk(tmp_path, store, ran.append, broken) as (host, here):
        await here.permission.reply((await only_question(here)).id, "once")
        await here.session.recover()
        await reaches(here, turn, "suspended")
        await host.register(mended)
        assert (await here.session.wait(turn.session_id, turn.id)).text == "refund done"


async def test_interrupting_a_suspended_turn_settles_its_call_which_did_nothing(tmp_path, store):
    settled = []
    observer = tool_hook("execute.settled", lambda event: settled.append(event.status))
    async with desk(tmp_path, store, print, observer) as (_, here):
        answers, turn = await here.event.subscribe(PermissionAnswered), await suspended(here, refund(5))
        await here.session.interrupt(turn.session_id)
        [result] = results(await here.session.messages(turn.session_id))
        assert (result.status, settled, (await anext(answers)).answer) == ("cancelled", ["cancelled"], "withdrawn")
        assert "did nothing" in result.content and await here.permission.list() == []


async def test_prompt_waits_through_a_suspension_and_cancelling_it_cancels_the_turn(tmp_path, store):
    async def prompt():
        replies.append((await here.session.prompt(session.id, orders(refund(5)))).text)

    replies = []
    async with desk(tmp_path, store, replies.append) as (_, here):
        session, events = await here.session.create(), await here.event.subscribe(TurnSuspended)
        async with anyio.create_task_group() as group:
            group.start_soon(prompt)
            await anext(events)
            await here.permission.reply((await only_question(here)).id, "once")
        async with anyio.create_task_group() as group:
            group.start_soon(prompt)
            await anext(events)
            group.cancel_scope.cancel()
        assert await statuses(here, session) == (["completed", "cancelled"], ["completed", "cancelled"])
    assert replies == [("refund", 5), "refund done"]


async def test_closing_the_host_ends_a_prompts_wait_and_keeps_its_suspended_turn(tmp_path):
    async def prompt():
        with pytest.raises(HostClosed, match="is stored"):
            await here.session.prompt(session.id, orders(refund(5)))

    async with anyio.create_task_group() as group, desk(tmp_path, tmp_path / "db", print) as (_, here):
        session, events = await here.session.create(), await here.event.subscribe(TurnSuspended)
        group.start_soon(prompt)
        await anext(events)
    async with desk(tmp_path, tmp_path / "db", print) as (_, here):
        assert await statuses(here, session) == ([], ["suspended"])


async def test_a_turn_that_has_asked_is_handed_over_when_its_host_closes(tmp_path, shared_store):
    ran, gate = [], Gate()
    async with desk(tmp_path, shared_store, ran.append, giving(gate.tool), timeouts=Timeouts(grace=0)) as (_, here):
        turn = await here.session.send((await here.session.create()).id, orders(refund(5), ("hold", {})))
        question = await only_question(here)
        await gate.reached.wait()
    async with desk(tmp_path, shared_store, ran.append, giving(gate.tool)) as (_, here):
        await here.permission.reply(question.id, "once")
        text = (await here.session.wait(turn.session_id, turn.id)).text
    assert text == "refund done | The call was cancelled. It may have done some or all of its work."
    assert (ran, gate.runs) == ([("refund", 5)], 1)


async def test_a_question_from_inside_a_running_tool_waits_in_memory(tmp_path):
    async def outer(input, call):
        return (await call.tool(*refund(5))).content

    async with desk(tmp_path, ":memory:", print, giving(Tool(name="outer", execute=outer))) as (_, here):
        turn = await here.session.send((await here.session.create()).id, orders(("outer", {})))
        question = await only_question(here)
        await anyio.wait_all_tasks_blocked()
        assert [each.status for each in await here.session.turns(turn.session_id)] == ["running"]
        await here.permission.reply(question.id, "once")
        assert (await here.session.wait(turn.session_id, turn.id)).text == "refund done"


async def test_a_subagents_question_suspends_its_parents_too(tmp_path, shared_store):
    ran = []
    async with desk(tmp_path, shared_store, ran.append) as (_, here):
        turn = await suspended(here, delegating(delegating(refund(1))), delegating(refund(2)))
    for _ in range(2):
        async with desk(tmp_path, shared_store, ran.append) as (_, here):
            before = len(ran)
            await here.permission.reply((await here.permission.list())[0].id, "once")
            await until(lambda: len(ran) > before)  # noqa: B023
    async with desk(tmp_path, shared_store, ran.append) as (_, here):
        assert (await here.session.wait(turn.session_id, turn.id)).text == "refund done | refund done"
        assert len(await here.session.list(parent_id=turn.session_id)) == 2
    assert sorted(ran) == [("refund", 1), ("refund", 2)]


async def test_interrupting_a_parent_ends_its_suspended_subagents(tmp_path, store):
    async with desk(tmp_path, store, print, recover=False) as (_, here):
        turn = await suspended(here, delegating(delegating(refund(1))))
        await here.session.interrupt(turn.session_id)
        assert await here.permission.list() == []
        with pytest.raises(Interrupted):
            await here.session.wait(turn.session_id, turn.id)


async def test_one_prompt_starts_at_most_200_subagents(tmp_path):
    async with desk(tmp_path, ":memory:", print) as (_, here):
        session = await here.session.create()
        reply = await here.session.prompt(session.id, orders(*[delegating(*[delegating()] * 14)] * 14))
    assert (reply.text.count("nothing"), reply.text.count("may start 200 subagents")) == (200 - 14, 10)


@pytest.mark.parametrize(("answer", "finish", "steps"), [("reject", "rejected", 1), (Reject("no"), "stop", 2)])
async def test_a_rejection_ends_the_turn_unless_it_has_a_message_for_the_model(tmp_path, answer, finish, steps):
    async with desk(tmp_path, ":memory:", print, ask=lambda question: answer) as (_, here):
        reply = await here.session.prompt((await here.session.create()).id, orders(refund(1)))
    assert (reply.finish, reply.steps) == (finish, steps)


async def test_a_rejection_ends_the_turn_though_it_is_suspended_again_for_another_call(tmp_path):
    ran = []
    async with desk(tmp_path, ":memory:", ran.append) as (_, here):
        turn, events = await suspended(here, ("wipe", {}), refund(1)), await here.event.subscribe(TurnSuspended)
        ids = {question.tool: question.id for question in await here.permission.list()}
        await here.permission.reply(ids["wipe"], "reject")
        await anext(events)
        await here.permission.reply(ids["refund"], "once")
        assert (await here.session.wait(turn.session_id, turn.id)).finish == "rejected"
    assert ran == [("refund", 1)]


async def test_calls_that_change_files_keep_their_order(tmp_path):
    def replace(old, new):
        return "edit", {"path": "f", "old": old, "new": new}

    calls = [("write", {"path": "f", "content": "one"}), replace("one", "two"), replace("two", "three")]
    async with desk(tmp_path, ":memory:", print, config={"permission": "allow"}) as (_, here):
        for _ in range(10):
            session = await here.session.create()
            reply = await here.session.prompt(session.id, orders(*calls, ("read", {"path": "f"})))
            assert "three" in reply.text.rpartition(" | ")[2]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_subagent_is_found_again_though_its_session_was_forked_and_relabelled(tmp_path):
    ran = []
    async with desk(tmp_path, ":memory:", ran.append) as (_, here):
        turn = await suspended(here, delegating(("look", {}), refund(5)))
        [question] = await here.permission.list(session_id=turn.session_id)
        await here.session.fork(question.session_id)
        await here.session.update(question.session_id, metadata={"seen": True})
        await here.permission.reply(question.id, "once")
        await reaches(here, turn, "completed")
    assert ran == [("look",), ("refund", 5)]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_call_is_not_suspended_for_one_of_its_children_while_another_runs(tmp_path):
    gate = Gate()

    @Plugin.define("test.both")
    async def plugin(ctx):
        async def delegate(order):
            child = await ctx.session.create(key=order[0])
            await ctx.session.prompt(child.id, orders(order), key="task")

        async def both(input, call):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(delegate, refund(1))
                tasks.start_soon(delegate, ("hold", {}))
            return "both done"

        await ctx.tool.transform(lambda tools: tools.add(Tool(name="both", execute=both, resumable=True)))

    async with desk(tmp_path, ":memory:", [].append, plugin, giving(gate.tool)) as (_, here):
        turn = await here.session.send((await here.session.create()).id, orders(("both", {})))
        question = await only_question(here)
        await anyio.wait_all_tasks_blocked()
        gate.open.set()
        await reaches(here, turn, "suspended")
        await here.permission.reply(question.id, "once")
        assert (await here.session.wait(turn.session_id, turn.id)).text == "both done"


async def test_a_parent_that_resumes_as_its_host_closes_is_suspended_again_for_its_other_subagent(tmp_path):
    async def until_closing(event):
        if ran and event.tool == "subagent":
            resumed.set()
            await until(lambda: host.draining)

    ran, resumed, store = [], anyio.Event(), tmp_path / "store.db"
    async with desk(tmp_path, store, ran.append, tool_hook("execute.before", until_closing)) as (host, here):
        turn = await suspended(here, delegating(refund(1)), delegating(refund(2)))
        await here.permission.reply((await here.permission.list())[0].id, "once")
        await resumed.wait()
    async with desk(tmp_path, store, ran.append) as (_, here):
        await here.permission.reply((await only_question(here)).id, "once")
        assert (await here.session.wait(turn.session_id, turn.id)).text == "refund done | refund done"


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_rejection_that_ends_the_turn_stops_the_calls_that_were_to_follow_it(tmp_path):
    ran = []
    async with desk(tmp_path, ":memory:", ran.append) as (_, here):
        turn = await suspended(here, ("write", {"path": "a", "content": "b"}), ("look", {}))
        await here.permission.reply((await only_question(here)).id, "reject")
        assert (await here.session.wait(turn.session_id, turn.id)).finish == "rejected"
        assert [each.status for each in results(await here.session.messages(turn.session_id))] == [
            "denied",
            "cancelled",
        ]
    assert ran == []


async def test_a_subagent_whose_session_is_removed_while_it_waits_is_not_started_again(tmp_path):
    ran = []
    async with desk(tmp_path, ":memory:", ran.append) as (_, here):
        turn = await suspended(here, delegating(("look", {}), refund(5)))
        await here.session.remove((await only_question(here)).session_id)
        assert "did not finish" in (await here.session.wait(turn.session_id, turn.id)).text
        assert (ran, await here.session.list(parent_id=turn.session_id)) == ([("look",)], [])


async def test_an_answer_is_forgotten_once_its_step_is_over(tmp_path):
    model = Fake([use("refund", {"cents": 1}, "first")], [use("refund", {"cents": 1}, "second")], id="other")
    async with desk(tmp_path, store := tmp_path / "store.db", print, model.plugin) as (_, here):
        events = await here.event.subscribe(TurnSuspended)
        await here.session.send((await here.session.create(model="other/one")).id, "go")
        await anext(events)
        await here.permission.reply((await only_question(here)).id, "once")
        await anext(events)
        assert run_sql(store, "SELECT answer FROM plugscope_questions") == [(None,)]


@pytest.mark.parametrize("call", [refund(5), delegating(refund(5))], ids=["its own", "a subagent's"])
async def test_an_answer_that_comes_just_as_the_turn_is_suspended_runs_its_call_whole(tmp_path, call):
    async def slow(input, call):
        for _ in range(20):
            await anyio.lowlevel.checkpoint()
        return "whole"

    for moments in range(8):
        gate = Gate()
        tools = giving(gate.tool, Tool(name="refund", input={"type": "object"}, execute=slow))
        async with desk(tmp_path, ":memory:", print, tools) as (_, here):
            turn = await here.session.send((await here.session.create()).id, orders(call, ("hold", {})))
            question = await only_question(here)
            await anyio.wait_all_tasks_blocked()
            gate.open.set()
            for _ in range(moments):
                await anyio.lowlevel.checkpoint()
            await here.permission.reply(question.id, "once")
            assert (await here.session.wait(turn.session_id, turn.id)).text == "whole | let go"
