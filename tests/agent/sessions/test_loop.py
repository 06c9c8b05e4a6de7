import anyio
import pytest

from plugscope_api import (
    Image,
    ModelError,
    ModelReply,
    Plugin,
    Reasoning,
    Rule,
    SessionError,
    SessionEvent,
    Text,
    Tool,
    ToolError,
    ToolResult,
    UnknownAgent,
    UnknownSession,
    Usage,
)
from tests.agent.sessions.fakes import Fake, Gate, agents, results, statuses, texts, use
from tests.support import giving, opened, saying


async def test_a_turn_runs_calls_until_the_model_answers(tmp_path, store):
    model = Fake(ModelReply((use("say"),), Usage(10, 2)), ModelReply((Text("it said hi"),), Usage(20, 3)))
    async with opened(tmp_path, model.plugin, giving(saying("hi")), store=store) as (_, here):
        session = await here.session.create()
        reply = await here.session.prompt(session.id, "Go on\nand more")
        assert (reply.text, reply.steps, reply.usage, reply.model) == ("it said hi", 2, Usage(30, 5), "fake/one")
        assert [m.role for m in await here.session.messages(session.id)] == ["user", "assistant", "tool", "assistant"]
        assert (await here.session.get(session.id)).title == "Go on"
    assert len(model.requests) == 2
    assert results(model.requests[1].messages)[0].content == "hi"


async def test_a_good_call_an_invented_tool_and_broken_json_get_three_results(tmp_path):
    model = Fake([use("say"), use("sey"), use("say", '{"a": ')])
    async with opened(tmp_path, model.plugin, giving(saying("hi"))) as (_, here):
        await here.session.prompt((await here.session.create()).id, "go")
    _, asked, *_ = sent = model.requests[1].messages
    good, invented, broken = results(sent)
    assert (good.status, invented.status, broken.status) == ("completed", "unknown", "invalid")
    assert "Did you mean 'say'" in invented.content
    assert "JSON" in broken.content
    assert [result.id for result in results(sent)] == [call.id for call in asked.parts]


async def test_call_ids_are_distinct_though_the_model_repeats_or_omits_them(tmp_path):
    model = Fake([use("say"), use("say"), use("say", id="")], "ok", [use("say")])
    async with opened(tmp_path, model.plugin, giving(saying("hi"))) as (_, here):
        session = await here.session.create()
        for _ in range(2):
            await here.session.prompt(session.id, "go")
        ids = [result.id for result in results(await here.session.messages(session.id))]
    assert len({*ids} - {""}) == 4


async def test_calls_run_side_by_side_and_their_results_keep_the_order_of_the_calls(tmp_path, store):
    gate = Gate()

    async def release(input, call):
        gate.open.set()
        return "released"

    model = Fake([use("hold"), use("release")])
    async with opened(
        tmp_path, model.plugin, giving(gate.tool, Tool(name="release", execute=release)), store=store
    ) as (_, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "go")
        stored = results(await here.session.messages(session.id))
    assert [result.content for result in stored] == ["let go", "released"]
    assert results(model.requests[1].messages) == stored


async def test_failed_and_crashed_calls_stay_distinct_and_a_defects_text_reaches_no_model(tmp_path):
    async def fails(input, call):
        raise ToolError("no such row")

    async def crashes(input, call):
        raise KeyError("sk-secret")

    tools = giving(Tool(name="fails", execute=fails), Tool(name="crashes", execute=crashes))
    model = Fake([use("fails"), use("crashes")])
    async with opened(tmp_path, model.plugin, tools) as (_, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "go")
        assert await statuses(here, session) == (["failed", "crashed"], ["completed"])
    assert "KeyError" in repr(model.requests[1].messages)
    assert "sk-secret" not in repr(model.requests[1].messages)


async def test_a_call_is_stored_before_it_runs_and_its_result_before_the_next_request(tmp_path, store):
    seen = []

    async def look(*_):
        seen.append([message.role for message in await here.session.messages(session.id)])
        return "looked"

    model = Fake([use("look")], look)
    async with opened(tmp_path, model.plugin, giving(Tool(name="look", execute=look)), store=store) as (_, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "go")
    assert seen == [["user", "assistant"], ["user", "assistant", "tool"]]


async def test_every_kind_of_part_comes_back_from_the_store_as_it_went_in(tmp_path, shared_store):
    picture = Image("image/png", bytes(range(256)))

    async def draw(input, call):
        return ToolResult("a\0b", images=(picture,))

    model = Fake(ModelReply((Reasoning("hm", "sig"), Text("é🙂"), use("draw")), Usage(1, 2, 3, 4, 0.5)))
    plugins = (model.plugin, giving(Tool(name="draw", execute=draw)))
    async with opened(tmp_path, *plugins, store=shared_store) as (_, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "it's '; --", attachments=[picture, Text("a file")])
    async with opened(tmp_path, *plugins, store=shared_store) as (_, here):
        await here.session.prompt(session.id, "again")
    assert model.requests[2].messages[:3] == model.requests[1].messages
    assert model.requests[2].messages[0].parts == (Text("it's '; --"), picture, Text("a file"))


async def test_events_tell_the_turn_in_order(tmp_path, store):
    async with opened(tmp_path, Fake([use("say")]).plugin, giving(saying("hi")), store=store) as (_, here):
        async with await here.event.subscribe(SessionEvent) as events:
            session = await here.session.create(title="Named")
            await here.session.prompt(session.id, "go")
            await here.session.remove(session.id)
        assert [event.type async for event in events] == [
            "session.created", "turn.started", "step.started", "step.ended", "call.started", "call.ended",
            "step.started", "text.delta", "step.ended", "turn.ended", "session.idle", "session.removed",
        ]  # fmt: skip


async def test_an_agents_step_limit_ends_the_turn_and_the_model_is_warned(tmp_path):
    model = Fake(*[[use("say")]] * 5)
    async with opened(tmp_path, model.plugin, giving(saying("hi")), agents(brief={"steps": 2})) as (_, here):
        session = await here.session.create(agent="brief")
        assert (await here.session.prompt(session.id, "go")).finish == "steps"
        assert await statuses(here, session) == (["completed"] * 2, ["completed"])
    assert ["last step" in "".join(request.system) for request in model.requests] == [False, True]


async def test_a_switch_holds_from_the_next_step_and_a_prompts_own_choice_for_its_turn_alone(tmp_path, store):
    async def switch(input, call):
        await here.session.update(call.session_id, agent="other", model="fake/two")
        return "switched"

    model = Fake([use("switch")])
    defined = agents(first={"model": "fake/one"}, other={"system": "Be other.", "body": {"top_p": 0.5}})
    async with opened(tmp_path, model.plugin, giving(Tool(name="switch", execute=switch)), defined, store=store) as (
        _,
        here,
    ):
        session = await here.session.create(agent="first")
        await here.session.prompt(session.id, "go")
        await here.session.prompt(session.id, "once", agent="first")
        await here.session.prompt(session.id, "back")
    first, other = ("first", "fake/one"), ("other", "fake/two")
    assert [(request.origin.agent, request.model.id) for request in model.requests] == [first, other, first, other]
    assert (model.requests[1].system[0], model.requests[1].options) == ("Be other.", {"top_p": 0.5})


async def test_a_call_runs_on_the_version_that_the_model_was_shown_and_the_next_step_on_the_new_one(tmp_path):
    async def replace_meanwhile(request):
        gate.reached.set()
        await gate.open.wait()
        return [use("say")]

    gate, model = Gate(), Fake(replace_meanwhile, [use("say")])
    async with opened(tmp_path, model.plugin, giving(saying("old"))) as (host, here):
        session = await here.session.create()
        turn = await here.session.send(session.id, "go")
        await gate.reached.wait()
        await host.register(giving(saying("new")))
        gate.open.set()
        await here.session.wait(session.id, turn.id)
    assert [result.content for result in results(model.requests[2].messages)] == ["old", "new"]


async def test_a_models_error_is_typed_and_loses_no_history(tmp_path, store):
    model = Fake([use("say")], ModelError("the key was refused"))
    async with opened(tmp_path, model.plugin, giving(saying("hi")), store=store) as (_, here):
        session = await here.session.create()
        with pytest.raises(ModelError, match="refused"):
            await here.session.prompt(session.id, "go")
        await here.session.prompt(session.id, "again")
        assert await statuses(here, session) == (["completed"], ["failed", "completed"])
    assert texts(model.requests[2].messages) == ["go", "", "", "again"]


async def test_bad_input_is_refused_before_anything_is_stored(tmp_path):
    async with opened(tmp_path, Fake().plugin) as (_, here):
        with pytest.raises(UnknownAgent, match="Did you mean 'build'"):
            await here.session.create(agent="biuld")
        session = await here.session.create()
        with pytest.raises(ModelError, match="fake"):
            await here.session.update(session.id, model="faek/one")
        for text, more, why in [(" ", {}, "empty"), ("\ud800", {}, "stored"), ("x", {"caller": object()}, "JSON")]:
            with pytest.raises(SessionError, match=why):
                await here.session.prompt(session.id, text, **more)
        assert await here.session.turns(session.id) == []
        assert await here.session.list() == [session]


async def test_another_location_can_neither_read_nor_prompt_a_session(tmp_path, store):
    async with opened(tmp_path, Fake().plugin, store=store) as (host, here):
        id = (await here.session.create()).id
        turn = await here.session.send(id, "go")
        there = (await host.location(tmp_path, workspace="other")).session
        assert (await there.list(), await there.get(id)) == ([], None)
        for effect in [
            there.prompt(id, "x"), there.send(id, "x"), there.wait(id, turn.id), there.messages(id), there.turns(id),
            there.update(id, title="x"), there.interrupt(id), there.remove(id), there.compact(id),
            there.generate("x", session_id=id), there.create(parent_id=id),
            there.wait((await there.create()).id, turn.id),
        ]:  # fmt: skip
            with pytest.raises(UnknownSession):
                await effect
        assert (await here.session.wait(id, turn.id)).text == "done"


@Plugin.define("test.delegate")
async def delegating(ctx):
    async def delegate(input, call):
        child = await ctx.session.create(agent="helper")
        return (await ctx.session.prompt(child.id, "help")).text

    await ctx.tool.transform(lambda tools: tools.add(Tool(name="delegate", execute=delegate)))


async def test_a_session_created_in_a_call_is_a_child_that_is_bound_by_its_parent(tmp_path, store):
    model, rules = Fake([use("delegate")], [use("say")], "helped"), (Rule("say", "*", "deny"),)
    async with opened(tmp_path, model.plugin, delegating, giving(saying("hi")), agents(helper={}), store=store) as (
        _,
        here,
    ):
        parent = await here.session.create(rules=rules, model="fake/two")
        await here.session.prompt(parent.id, "go", caller={"user": "u1"})
        [child] = await here.session.list(parent_id=parent.id)
        assert (child.depth, child.rules, child.ancestors, child.model) == (1, rules, ("build",), "fake/two")
        assert await statuses(here, child) == (["denied"], ["completed"])
        assert model.requests[1].origin.caller == {"user": "u1"}
        with pytest.raises(SessionError, match="only deny"):
            await here.session.create(parent_id=parent.id, rules=[Rule("say", "*", "allow")])
        assert [session.id for session in await here.session.list()] == [parent.id]
        await here.session.remove(parent.id)
        assert await here.session.get(child.id) is None


async def test_a_child_is_cancelled_with_its_call(tmp_path, store):
    gate, model = Gate(), Fake([use("delegate")], [use("hold")])
    async with opened(tmp_path, model.plugin, delegating, giving(gate.tool), agents(helper={}), store=store) as (
        _,
        here,
    ):
        parent = await here.session.create()
        await here.session.send(parent.id, "go")
        await gate.reached.wait()
        await here.session.interrupt(parent.id)
        for session in (parent, *await here.session.list(parent_id=parent.id)):
            assert await statuses(here, session) == (["cancelled"], ["cancelled"])


async def test_a_child_does_not_wait_for_a_drain_that_is_waiting_for_its_parent(tmp_path):
    async def once_draining(request):
        gate.reached.set()
        await anyio.wait_all_tasks_blocked()
        return [use("delegate")]

    gate, model = Gate(), Fake(once_draining, [use("say")], "helped", [use("say")])
    plugins = (model.plugin, delegating, giving(saying("old"), exclusive=True), agents(helper={}))
    async with opened(tmp_path, *plugins) as (host, here):
        session = await here.session.create()
        turn = await here.session.send(session.id, "go")
        await gate.reached.wait()
        await host.register(giving(saying("new"), exclusive=True))
        await here.session.wait(session.id, turn.id)
    assert [result.content for result in results(model.requests[2].messages)] == ["old"]
    assert [result.content for result in results(model.requests[4].messages)] == ["helped", "new"]
