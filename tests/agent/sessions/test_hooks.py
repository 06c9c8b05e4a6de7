import anyio
import pytest
from attrs import evolve

from plugscope import Timeouts
from plugscope_api import (
    Budget,
    BudgetExceeded,
    ContextOverflow,
    Image,
    Message,
    ModelError,
    ModelReply,
    Plugin,
    SessionError,
    Text,
    Tool,
    ToolSpec,
    Usage,
)
from tests.agent.models.asking import served
from tests.agent.models.loopback import PROTOCOLS, says
from tests.agent.sessions.desk import desk, reaches, refund, suspended, tool_hook
from tests.agent.sessions.fakes import Fake, Gate, agents, hooking, results, statuses, texts, use
from tests.support import giving, opened, saying


async def test_the_prompt_hook_edits_a_prompt_before_it_is_stored(tmp_path):
    def redact(event):
        event.text = event.text.replace("hunter2", f"[hidden from {event.caller}]")
        event.attachments.append(Image("image/png", b"x"))

    model, store = Fake(), tmp_path / "store.db"
    async with opened(tmp_path, model.plugin, hooking("prompt", redact), store=store) as (_, here):
        await here.session.prompt((await here.session.create()).id, "use hunter2", caller="u1", key="k")
    assert model.requests[0].messages[0].parts == (Text("use [hidden from u1]"), Image("image/png", b"x"))
    assert b"hunter2" not in store.read_bytes()


async def test_the_context_hooks_edits_reach_the_model_and_last_for_one_request(tmp_path):
    def edit(event):
        event.system.append("Be brief.")
        event.options["thinking"]["budget"] += 1
        del event.messages[:-1]

    model = Fake()
    defined = agents(build={"body": {"thinking": {"budget": 1}}})
    async with opened(tmp_path, model.plugin, hooking("context", edit), defined) as (_, here):
        session = await here.session.create()
        for text in ("one", "two"):
            await here.session.prompt(session.id, text)
        assert texts(await here.session.messages(session.id)) == ["one", "done", "two", "done"]
    last = model.requests[1]
    assert (last.system.count("Be brief."), texts(last.messages)) == (1, ["two"])
    assert last.options == {"thinking": {"budget": 2}}


async def test_a_tool_that_a_hook_took_out_is_out_of_the_models_reach_but_not_of_another_tools(tmp_path):
    settled = []

    async def relay(input, call):
        return (await call.tool("say")).content

    @Plugin.define("test.narrow")
    async def narrow(ctx):
        def edit(event):
            event.unlisted = [spec for spec in event.tools if spec.id == "quiet"]
            event.tools = [spec for spec in event.tools if spec.id == "relay"]

        await ctx.session.hook("context", edit)
        await ctx.tool.hook("execute.settled", lambda event: settled.append((event.tool, event.status)))

    model = Fake([use("say")], [use("relay")], [use("quiet")])
    tools = giving(saying("hi"), saying("shh", "quiet"), Tool(name="relay", execute=relay, codemode=False))
    async with opened(tmp_path, model.plugin, tools, narrow) as (_, here):
        await here.session.prompt((await here.session.create()).id, "go")
    assert [spec.id for spec in model.requests[0].tools] == ["relay"]
    assert [result.status for result in results(model.requests[3].messages)] == ["unknown", "completed", "completed"]
    assert settled == [("say", "unknown"), ("say", "completed"), ("relay", "completed"), ("quiet", "completed")]


async def test_what_the_request_hook_hides_reaches_no_request_of_any_kind(tmp_path):
    def hide(event):
        event.system[:] = [text.replace("hunter2", "***") for text in event.system]
        event.messages[:] = [
            evolve(each, parts=(Text(each.text.replace("hunter2", "***")),)) for each in event.messages
        ]

    model = Fake()
    later = hooking("context", lambda event: event.system.append("hunter2"), id="test.later")
    titled = hooking("title", lambda event: setattr(event, "title", None), id="test.title")
    async with opened(tmp_path, model.plugin, hooking("request", hide), later, titled) as (_, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "use hunter2")
        await here.session.generate("aside", session_id=session.id)
        await here.session.compact(session.id)
    assert [request.origin.kind for request in model.requests] == ["title", "primary", "generate", "compaction"]
    assert ["use ***" in repr(request) and "hunter2" not in repr(request) for request in model.requests] == [True] * 4


async def test_a_summary_that_fails_ahead_of_need_does_not_stop_the_turn(tmp_path):
    model = Fake(ModelReply((Text("a" * 1200),), Usage(input=900)), ModelError("no summary"), context_limit=1000)
    async with opened(tmp_path, model.plugin) as (_, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "first")
        assert (await here.session.prompt(session.id, "second")).text == "done"


async def test_a_provider_filter_keeps_a_hook_to_that_provider(tmp_path):
    seen = []
    hook = hooking("context", lambda event: seen.append(event.model.id), provider="other")
    async with opened(tmp_path, Fake().plugin, Fake(id="other").plugin, hook) as (_, here):
        session = await here.session.create()
        for model in ("fake/one", "other/one"):
            await here.session.prompt(session.id, "go", model=model)
    assert seen == ["other/one"]


async def test_a_broken_context_hook_stops_the_request_and_the_turn_is_crashed(tmp_path):
    model = Fake()
    async with opened(tmp_path, model.plugin, hooking("context", lambda event: 1 / 0)) as (_, here):
        session = await here.session.create()
        with pytest.raises(ZeroDivisionError):
            await here.session.prompt(session.id, "go")
        [turn] = await here.session.turns(session.id)
    assert (turn.status, model.requests) == ("crashed", [])
    assert "test.hook" in turn.error


@pytest.mark.parametrize(
    ("title", "replies", "expected"),
    [("Mine", [], "Mine"), (None, [" By\nthe model "], "By the model"), (None, [ModelError("down")], "go")],
)
async def test_the_title_hook_gives_a_title_or_has_the_model_write_one(tmp_path, title, replies, expected):
    def name(event):
        event.title = title

    async with opened(tmp_path, Fake(*replies).plugin, hooking("title", name)) as (_, here):
        session = await here.session.create()
        assert (await here.session.prompt(session.id, "go")).text == "done"
        assert (await here.session.get(session.id)).title == expected


async def test_generate_goes_through_its_hook_and_stores_nothing(tmp_path):
    model = Fake("first", "aside")
    hook = hooking("generate", lambda event: event.system.append("Hooked."))
    async with opened(tmp_path, model.plugin, hook, giving(saying("hi"))) as (_, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "go")
        assert (await here.session.generate("sum up", session_id=session.id, system="Mine.")).text == "aside"
        assert texts(await here.session.messages(session.id)) == ["go", "first"]
    aside = model.requests[1]
    assert (aside.system, texts(aside.messages)) == (["Mine.", "Hooked."], ["go", "first", "sum up"])
    assert not aside.tools


async def test_generate_during_a_call_leaves_out_the_step_that_has_no_results_yet(tmp_path):
    async def ask(input, call):
        return (await here.session.generate("aside", session_id=call.session_id)).text

    model = Fake([use("ask")])
    async with opened(tmp_path, model.plugin, giving(Tool(name="ask", execute=ask))) as (_, here):
        await here.session.prompt((await here.session.create()).id, "go")
    assert texts(model.requests[1].messages) == ["go", "aside"]


async def test_near_the_limit_old_messages_give_way_to_a_summary_and_the_history_stays_whole(tmp_path):
    nearly_full = ModelReply((use("say"),), Usage(input=900))
    model = Fake("a" * 1200, nearly_full, "THE SUMMARY", context_limit=1000)
    hook = hooking("compaction", lambda event: event.system.append("Keep the numbers."))
    async with opened(tmp_path, model.plugin, giving(saying("hi")), hook) as (_, here):
        session = await here.session.create()
        for text in ("first", "second", "third"):
            await here.session.prompt(session.id, text)
        assert texts(await here.session.messages(session.id))[:3] == ["first", "a" * 1200, "second"]
    _, _, summarising, after, resumed = model.requests
    assert "Keep the numbers." in summarising.system
    assert not summarising.tools
    assert "[user] first" in summarising.messages[0].text
    assert after.messages[0].text.endswith("THE SUMMARY")
    assert [message.role for message in after.messages] == ["user", "user", "assistant", "tool"]
    assert resumed.messages[:4] == after.messages


async def test_an_overflow_is_compacted_in_pieces_that_fit_and_tried_once_more(tmp_path):
    model = Fake("a" * 9000, ContextOverflow("too long"), "part", "whole", "answer")
    async with opened(tmp_path, model.plugin) as (_, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "first")
        assert (await here.session.prompt(session.id, "second")).text == "answer"
    _, _, one, two, retried = model.requests
    assert max(len(one.messages[0].text), len(two.messages[0].text)) < 5000
    assert "part" in two.messages[0].text
    assert [text[-6:] for text in texts(retried.messages)] == ["\nwhole", "second"]


@pytest.mark.parametrize("earlier", [0, 1])
async def test_an_overflow_is_the_callers_when_compaction_is_off_or_has_nothing_to_drop(tmp_path, earlier):
    model = Fake(*["a" * 9000] * earlier, ContextOverflow("too long"))
    async with opened(tmp_path, model.plugin, config={"compaction": {"auto": not earlier}}) as (_, here):
        session = await here.session.create()
        for _ in range(earlier):
            await here.session.prompt(session.id, "first")
        with pytest.raises(ContextOverflow):
            await here.session.prompt(session.id, "last")


async def test_a_compaction_hook_can_write_the_summary_itself(tmp_path):
    def summarise(event):
        event.summary = f"{len(event.messages)} messages"

    model = Fake()
    async with opened(tmp_path, model.plugin, hooking("compaction", summarise)) as (_, here):
        session = await here.session.create()
        with pytest.raises(SessionError, match="Nothing"):
            await here.session.compact(session.id)
        await here.session.prompt(session.id, "first")
        assert (await here.session.compact(session.id)).text == "2 messages"
        await here.session.prompt(session.id, "second")
    assert [text[-10:] for text in texts(model.requests[1].messages)] == ["2 messages", "second"]


async def test_an_empty_summary_hides_nothing(tmp_path):
    model = Fake("one", " ")
    async with opened(tmp_path, model.plugin) as (_, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "first")
        with pytest.raises(ModelError, match="no summary"):
            await here.session.compact(session.id)
        await here.session.prompt(session.id, "second")
        assert await statuses(here, session) == ([], ["completed", "failed", "completed"])
    assert texts(model.requests[2].messages) == ["first", "one", "second"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_the_edits_of_each_hook_reach_the_wire(tmp_path, protocol):
    @Plugin.define("test.marks")
    async def marks(ctx):
        await ctx.session.hook("prompt", lambda event: setattr(event, "text", "edited prompt"))
        await ctx.session.hook("title", lambda event: setattr(event, "title", None))
        for name in names:
            await ctx.session.hook(name, lambda event, name=name: event.system.append(f"marked by {name}"))
            await ctx.session.hook(name, lambda event, name=name: event.options.update(mark=name))

    names = ["title", "context", "generate", "compaction"]
    async with served(tmp_path, protocol, says("words"), plugins=[marks]) as (server, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "go")
        await here.session.generate("aside", session_id=session.id)
        await here.session.compact(session.id)
    for name, request in zip(names, server.requests, strict=True):
        assert request.body["mark"] == name
        assert f"marked by {name}" in str(request.body)
        assert "edited prompt" in str(request.history)


async def test_a_call_to_a_withheld_tool_settles_like_any_other_though_an_observer_is_stuck(tmp_path):
    settled = []

    @Plugin.define("test.observers")
    async def observers(ctx):
        await ctx.tool.hook("execute.settled", lambda event: anyio.sleep_forever())
        await ctx.tool.hook("execute.settled", lambda event: settled.append(event.status))

    withhold = hooking("context", lambda event: setattr(event, "tools", []))
    plugins = Fake([use("say")]).plugin, giving(saying("hi")), withhold, observers
    async with opened(tmp_path, *plugins, timeouts=Timeouts(cleanup=0.2)) as (_, here):
        with anyio.fail_after(10):
            await here.session.prompt((await here.session.create()).id, "Go")
    assert settled == ["unknown"]


@pytest.mark.parametrize(
    "rename", [lambda spec: evolve(spec, id="Speak"), lambda spec: ToolSpec("Speak", spec.description, spec.input)]
)
async def test_a_renamed_tool_is_called_by_its_new_name_alone_and_under_its_own_rules(tmp_path, rename):
    def edit(event):
        event.tools = [rename(spec) if spec.id == "say" else spec for spec in event.tools]

    asked, model = [], Fake([use("Speak")], [use("say")])
    options = {"config": {"permission": {"say": "ask"}}, "ask": lambda question: asked.append(question.tool) or "once"}
    async with opened(tmp_path, model.plugin, giving(saying("hi")), hooking("context", edit), **options) as (_, here):
        await here.session.prompt((await here.session.create()).id, "go")
    called = [(result.tool, result.status) for result in results(model.requests[2].messages)]
    assert (called, asked) == ([("Speak", "completed"), ("say", "unknown")], ["say"])


@pytest.mark.parametrize("name", ["generate", "compaction"])
async def test_tools_that_a_hook_shows_outside_a_step_are_sent_and_never_run(tmp_path, name):
    def show(event):
        event.tools = [*event.tools, ToolSpec("hold", "", {"type": "object"})]

    gate, model = Gate(), Fake("first", [Text("words"), use("hold")])
    async with opened(tmp_path, model.plugin, giving(gate.tool), hooking(name, show)) as (_, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "go")
        reply = await (here.session.generate("aside") if name == "generate" else here.session.compact(session.id))
    assert (reply.text, [spec.id for spec in model.requests[1].tools], gate.runs) == ("words", ["hold"], 0)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_wrong_value_in_an_event_names_its_field_and_its_plugin(tmp_path, anyio_backend):
    cases = [
        ("context", lambda event: event.system.append({"type": "text"}), r"event.system\[\] must be str, not dict"),
        ("context", lambda event: setattr(event, "system", "text"), "event.system must be list"),
        ("context", lambda event: event.messages.append("hi"), r"event.messages\[\] must be Message"),
        ("context", lambda event: event.messages.append(Message("user", ("hi",))), r"parts\[\] must be Text or"),
        ("request", lambda event: setattr(event, "tools", ["say"]), r"event.tools\[\] must be ToolSpec"),
        ("request", lambda event: event.options.update(a={"b": [len]}), r"event.options\['a'\]\['b'\]"),
        ("prompt", lambda event: setattr(event, "text", None), "event.text must be str"),
        ("title", lambda event: setattr(event, "title", 1), "event.title must be str or None"),
        ("model.request", lambda event: event.headers.update(n=1), "event.headers"),
        ("idle", lambda event: setattr(event, "message", True), "event.message"),
    ]
    bystander = hooking("request", lambda event: None, id="test.bystander")
    async with opened(tmp_path, Fake().plugin, bystander) as (host, here):
        for name, hook, why in cases:
            await host.register(hooking(name, hook))
            with pytest.raises(TypeError, match=why) as raised:
                await here.session.prompt((await here.session.create()).id, "go")
            assert raised.value.__notes__ == [f"in the session.{name} hook of test.hook"]


def keep_going(event):
    if "FINISHED" not in event.text:
        event.message = "Keep going."


async def test_an_idle_hook_keeps_one_turn_going_with_words_that_are_not_the_users(tmp_path):
    prompts = []
    noting = hooking("prompt", lambda event: prompts.append(event.text), id="test.prompts")
    model = Fake("a start", [use("say")], "FINISHED")
    async with opened(tmp_path, model.plugin, giving(saying("hi")), hooking("idle", keep_going), noting) as (_, here):
        session = await here.session.create()
        reply = await here.session.prompt(session.id, "go")
        told = [(each.text, each.synthetic) for each in await here.session.messages(session.id) if each.role == "user"]
        assert await statuses(here, session) == (["completed"], ["completed"])
        await here.session.compact(session.id)
    assert "[a program's note] Keep going." in model.requests[-1].messages[0].text
    assert (reply.text, reply.steps, reply.finish, prompts) == ("FINISHED", 3, "stop", ["go"])
    assert told == [("go", False), ("Keep going.", True)]


async def test_an_idle_hook_is_bounded_by_the_step_limit_and_the_budget(tmp_path):
    model = Fake(*[ModelReply((Text("more"),), Usage(10))] * 9)
    async with opened(tmp_path, model.plugin, hooking("idle", keep_going), agents(build={"steps": 3})) as (_, here):
        session = await here.session.create()
        assert (await here.session.prompt(session.id, "go")).finish == "steps"
        assert texts(await here.session.messages(session.id))[-1] == "more"
        with pytest.raises(BudgetExceeded):
            await here.session.prompt(session.id, "go", budget=Budget(tokens=20))
    assert len(model.requests) == 5


async def test_an_idle_hook_gives_way_to_a_waiting_prompt_and_may_wake_the_turn(tmp_path):
    async def queue_another(request):
        await here.session.send(session.id, "second")
        return "one"

    async def wake(event):
        seen.append(event.text)
        if event.text == "two":
            await here.session.wake(event.session_id, "And?")

    seen = []
    async with opened(tmp_path, Fake(queue_another, "two", "three").plugin, hooking("idle", wake)) as (_, here):
        session = await here.session.create()
        assert (await here.session.prompt(session.id, "first")).text == "one"
        second = (await here.session.turns(session.id))[1]
        assert (await here.session.wait(session.id, second.id)).text == "three"
    assert seen == ["two", "three"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_suspended_call_settles_though_its_agent_has_gone_by_the_time_of_its_answer(tmp_path):
    ran, settled, store = [], [], tmp_path / "store.db"
    observer = tool_hook("execute.settled", lambda event: settled.append((event.tool, event.origin.agent)))
    async with desk(tmp_path, store, ran.append) as (_, here):
        turn = await suspended(here, refund(5))
    config = {"agent": {"build": {"disable": True}}}
    async with desk(tmp_path, store, ran.append, observer, config=config) as (_, here):
        await here.permission.reply((await here.permission.list())[0].id, "once")
        await reaches(here, turn, "failed")
    assert (ran, settled) == ([], [("refund", "build")])
