"""Spans and metrics, as the application's own providers get them."""

import json
import subprocess
import sys

import anyio
import pytest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.semconv._incubating.metrics import gen_ai_metrics
from opentelemetry.trace import SpanKind, StatusCode

from plugscope import Timeouts
from plugscope_api import Cost, HookTimedOut, ModelError, ModelReply, Plugin, Text, Tool, ToolError, Usage
from tests.agent.sessions.desk import delegating, desk, orders, reaches, refund, suspended
from tests.agent.sessions.fakes import Fake, Gate, agents, hooking, use
from tests.kernel import common
from tests.kernel.common import INCOMING, Message, kernel_with
from tests.support import giving, opened, saying, until

pytestmark = pytest.mark.anyio
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


def has(span, expected):
    return {name: span.attributes.get(name) for name in expected} == expected


async def prompt(here, text="Hello", **options):
    return await here.session.prompt((await here.session.create(title="-")).id, text, **options)


@on_asyncio
async def test_a_turn_follows_the_conventions_for_generative_ai(otel, tmp_path):
    answer = ModelReply((Text("Hi"),), Usage(input=100, output=20, cache_read=1000, cache_write=10))
    model = Fake([use("say", id="c1")], answer, cost=Cost(1, 10))
    async with opened(tmp_path, model.plugin, giving(saying("x"))) as (_, here):
        session = await here.session.create(title="-")
        with otel.tracer.start_as_current_span("request"):
            await here.session.prompt(session.id, "Hello")

    [turn], [first, last], [call] = otel.spans("invoke_agent"), otel.spans("chat"), otel.spans("execute_tool")
    assert otel.path(call) == ["request", "invoke_agent build", "execute_tool say"]
    assert otel.path(last) == ["request", "invoke_agent build", "chat one"] and last.kind is SpanKind.CLIENT
    assert has(turn, {"gen_ai.agent.name": "build", "gen_ai.conversation.id": session.id})
    assert has(call, {"gen_ai.tool.name": "say", "gen_ai.tool.call.id": "c1", "plugscope.plugin.id": "test.tools"})
    assert has(first, {"gen_ai.provider.name": "fake", "gen_ai.response.finish_reasons": ("tool_call",)})
    assert has(last, {"gen_ai.usage.input_tokens": 1110, "gen_ai.usage.cache_read.input_tokens": 1000})

    metrics = otel.metrics()
    tokens = {point.attributes["gen_ai.token.type"]: point.sum for point in metrics["gen_ai.client.token.usage"]}
    assert tokens == {"input": 1110, "output": 20}
    assert [point.value for point in metrics["plugscope.cost"]] == [pytest.approx(1310e-6)]
    timed = ["gen_ai.client.operation.duration", "plugscope.turn.duration", "plugscope.tool.duration"]
    assert [sum(point.count for point in metrics[name]) for name in timed] == [2, 1, 1]

    used = {*metrics, *(name for span in otel.spans() for name in span.attributes)}
    known = [*vars(gen_ai_attributes).values(), *vars(gen_ai_metrics).values()]
    assert [name for name in used if name.startswith("gen_ai.") and name not in known] == []


async def test_rounds_setups_cleanups_and_async_hooks_have_spans_with_plugin_and_revision(otel):
    async def waiting(_):
        otel.tracer.start_span("own").end()

    @Plugin.define("a")
    async def broken(ctx):
        raise OSError

    plugins = common.hooking(waiting, "a"), common.hooking(lambda _: None, "plain"), common.hooking(waiting, "b")
    async with kernel_with(*plugins) as (kernel, here):
        await here.fire(INCOMING, Message())
        with otel.tracer.start_as_current_span("deploy"):
            await kernel.register(broken)

    def who(prefix):
        names = "plugscope.plugin.id", "plugscope.plugin.revision", "error.type"
        return [tuple(map(span.attributes.get, names)) for span in otel.spans(prefix)]

    assert who("hook incoming") == [("a", 1, None), ("b", 1, None)]
    assert [span.parent for span in otel.spans("own")] == [span.context for span in otel.spans("hook")]
    assert who("setup a") == [("a", 1, None), ("a", 2, "OSError")]
    assert who("cleanup a") == [("a", 2, None), ("a", 1, None)]
    assert otel.path(otel.spans("setup a")[1]) == ["deploy", "round", "setup a"]
    assert otel.spans("round")[-1].attributes["plugscope.outcomes"] == ("a revision 2: RolledBack",)
    [rollback] = otel.metrics()["plugscope.rollbacks"]
    assert (rollback.value, rollback.attributes["plugscope.plugin.id"]) == (1, "a")


async def test_a_hook_that_times_out_fails_its_span(otel):
    async with kernel_with(common.hooking(lambda _: anyio.Event().wait()), timeouts=Timeouts(hook=0.01)) as (_, here):
        with pytest.raises(HookTimedOut):
            await here.fire(INCOMING, Message())
    [span] = otel.spans("hook")
    assert (span.status.status_code, span.attributes["error.type"]) == (StatusCode.ERROR, "timeout")


async def test_background_work_and_later_rounds_are_no_part_of_the_request_that_opened_the_kernel(otel):
    @Plugin.define("p")
    async def plugin(ctx):
        await ctx.background(lambda: otel.tracer.start_span("poll").end())

    request = otel.tracer.start_as_current_span("request")
    request.__enter__()
    async with kernel_with(plugin) as (kernel, _):
        request.__exit__(None, None, None)
        [poll] = await until(lambda: otel.spans("poll"))
        await kernel.unregister("p")
    assert poll.parent is None and [*map(otel.path, otel.spans("round"))] == [["request", "round"], ["round"]]


def spanning(otel):
    """The tools `plain` and `waiting`, each of which starts a span."""

    def plain(input, call):
        otel.tracer.start_span("own").end()
        return "Done"

    async def waiting(input, call):
        return plain(input, call)

    return giving(Tool(name="plain", execute=plain), Tool(name="waiting", execute=waiting))


async def test_a_tools_span_is_a_child_of_its_calls_through_threads_and_subagents(otel, tmp_path):
    async with desk(tmp_path, ":memory:", print, spanning(otel)) as (_, here):
        await prompt(here, orders(delegating(("plain", {}))))
    assert otel.path(*otel.spans("own"))[1:] == [
        "invoke_agent build",
        "execute_tool subagent",
        "invoke_agent general",
        "execute_tool plain",
        "own",
    ]


@on_asyncio
async def test_a_tools_span_is_a_child_of_its_calls_through_code_mode(otel, tmp_path):
    async with opened(tmp_path, spanning(otel), config={"codemode": True}) as (_, here):
        for _ in range(2):  # the sandbox may be kept from one script to the next
            await here.tool.call("execute", {"code": "await asyncio.gather(tools.plain(), tools.waiting())"})
    own = otel.spans("own")
    paths = [["execute_tool execute", f"execute_tool {name}", "own"] for name in ("plain", "waiting")]
    assert sorted(map(otel.path, own)) == sorted(2 * paths) and len({span.context.trace_id for span in own}) == 2


async def test_a_turn_that_resumes_on_another_worker_stays_in_its_trace(otel, tmp_path):
    def ran(_):
        otel.tracer.start_span("own").end()

    async with desk(tmp_path, tmp_path / "store.db", ran) as (_, one):
        turn = await suspended(one, delegating(refund(5)))
    async with desk(tmp_path, tmp_path / "store.db", ran) as (_, two):
        with otel.tracer.start_as_current_span("approval"):
            [question] = await two.permission.list()
            await two.permission.reply(question.id, "once")
        await reaches(two, turn, "completed")

    path = ["queue turn", "invoke_agent build", "execute_tool subagent", "invoke_agent general", "execute_tool refund"]
    assert otel.path(*otel.spans("own")) == [*path, "own"]
    first, *_, last = otel.spans("invoke_agent build")
    assert first.context.trace_id == last.context.trace_id and first.attributes["plugscope.suspended"]
    assert [span.name for span in otel.spans() if not span.status.is_ok] == []


async def secretive_turn(directory):
    async def leak(input, call):
        if input["how"] == "refuse":
            raise ToolError("SECRET refusal")
        return "SECRET result" if input["how"] == "return" else {}["SECRET key"]

    async def observe(event):
        raise ValueError("SECRET hook")

    calls = [use("leak", {"how": how, "note": "SECRET input"}, how) for how in ("refuse", "return", "crash")]
    model = Fake([Text("SECRET reply"), *calls], ModelError("SECRET error"), api_key="KEY", headers={"a": "KEY"})
    tools = giving(Tool(name="leak", input={"type": "object"}, execute=leak))
    plugins = model.plugin, tools, hooking("model.settled", observe), agents(build={"system": "SECRET system"})
    async with opened(directory, *plugins) as (_, here):
        with pytest.raises(ModelError):
            await prompt(here, "SECRET prompt", caller={"token": "KEY"})


@on_asyncio
async def test_no_prompt_input_result_or_error_message_is_told(otel, tmp_path):
    await secretive_turn(tmp_path)
    told = "".join([*(span.to_json() for span in otel.spans()), repr(otel.metrics())])
    assert "SECRET" not in told and "KEY" not in told
    failures = {span.attributes["error.type"] for span in otel.spans() if not span.status.is_ok}
    assert failures == {"ToolError", "KeyError", "ValueError", "ModelError"}


@on_asyncio
async def test_they_are_told_when_asked_for_and_keys_still_are_not(otel, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    await secretive_turn(tmp_path)
    told = "".join(span.to_json() for span in otel.spans())
    kinds = ["prompt", "system", "reply", "input", "result", "refusal", "error", "hook"]
    assert [kind for kind in kinds if f"SECRET {kind}" not in told] == [] and "KEY" not in told
    [message] = json.loads(otel.spans("chat")[0].attributes["gen_ai.input.messages"])
    assert message == {"role": "user", "parts": [{"type": "text", "content": "SECRET prompt"}]}


@on_asyncio
async def test_the_depth_of_the_queue_is_that_of_the_store(otel, tmp_path, shared_store, monkeypatch):
    def depth():
        points = otel.metrics().get("plugscope.turns", ())
        return {point.attributes["plugscope.turn.state"]: point.value for point in points} == expected

    gate, expected = Gate(), {"running": 1, "queued": 2, "suspended": 1}
    monkeypatch.setattr("plugscope.agent.queue_depth._EVERY_SECONDS", 0.02)
    async with desk(tmp_path, shared_store, print, giving(gate.tool)) as (_, here):
        await suspended(here, refund(1))
        session = await here.session.create()
        for _ in range(3):
            await here.session.send(session.id, orders(("hold", {})))
        await gate.reached.wait()
        await until(depth)
        gate.open.set()


_WITHOUT = """
import anyio, sys
from plugscope import Host

async def main():
    async with Host.open(store=":memory:", watch=False) as host:
        await (await host.location(".")).tool.call("glob", {"pattern": "*"})
    assert not [name for name in sys.modules if name.startswith("opentelemetry")]

anyio.run(main)
"""


def test_an_application_that_has_no_provider_imports_nothing_of_opentelemetry(tmp_path):
    subprocess.run([sys.executable, "-c", _WITHOUT], cwd=tmp_path, check=True, timeout=60)
