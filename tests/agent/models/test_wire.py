"""What goes over the wire, and what is made of what comes back."""

import gc
import json
import re
import ssl
import weakref

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from plugscope.agent.builtins.providers.fragments import Calls
from plugscope_api import (
    Image,
    ModelError,
    Plugin,
    Reasoning,
    ReasoningDelta,
    Rule,
    Text,
    TextDelta,
    Tool,
    ToolReply,
    ToolResult,
    ToolSpec,
    ToolUse,
    Usage,
)
from tests.agent.models.asking import ask, each_protocol, echo, hooking, one_backend, pdf, served
from tests.agent.models.loopback import (
    Loopback,
    Raw,
    anthropic_events,
    chunk,
    openai_events,
    responses_events,
    says,
)
from tests.support import giving, opened

PICTURE = Image("image/png", b"\x89PNG")


def camera():
    async def shoot(input, call):
        return ToolResult("a photo", images=(PICTURE,), files=(pdf(),))

    return Tool(name="camera", execute=shoot, codemode=False)


def names(body):
    return [tool.get("function", tool)["name"] for tool in body["tools"]]


async def parts(here, kind):
    [session] = await here.session.list()
    messages = await here.session.messages(session.id)
    return [part for message in messages for part in message.parts if isinstance(part, kind)]


@each_protocol
async def test_a_turn_streams_reasoning_and_text_runs_calls_and_adds_up_cost(tmp_path, protocol):
    replies = says("Looking", reasoning="Hmm.", calls=[("echo", {"text": "é"})], cached=100), says("Done")
    models = {"m": {"cost": {"input": 2, "output": 10, "cache": {"read": 1}}}}
    async with served(tmp_path, protocol, *replies, plugins=[giving(echo())], models=models) as (server, here):
        async with await here.event.subscribe((TextDelta, ReasoningDelta)) as events:
            reply = await ask(here)
            assert [(await anext(events)).text for _ in range(6)] == ["Hm", "m.", "Loo", "king", "Do", "ne"]
        assert [part.content for part in await parts(here, ToolReply)] == ["echo got é"]
    assert (reply.text, reply.replay) == ("Done", False)
    assert reply.usage == Usage(20, 10, 100, 0, pytest.approx((20 * 2 + 10 * 10 + 100) / 1e6))
    first, second = server.requests
    assert first.port == second.port
    assert "Hmm." in json.dumps(second.body)


def _same_as_declared(kind, data):
    """pydantic drops keys that a type does not declare, and checks an Iterable only as it is read."""
    from pydantic import TypeAdapter

    def read(value):
        if isinstance(value, dict):
            return {key: read(item) for key, item in value.items()}
        return value if isinstance(value, str) or not hasattr(value, "__iter__") else [*map(read, value)]

    adapter = TypeAdapter(kind)
    return read(adapter.validate_python(data)) == data


@each_protocol
@one_backend
async def test_requests_and_the_loopbacks_events_have_the_types_of_the_vendors_sdk(tmp_path, protocol, anyio_backend):
    from pydantic import TypeAdapter

    if protocol == "openai":
        from openai.types.responses import ResponseStreamEvent as Event
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as Params

        events, reasoning = [*responses_events("Hi", [("id", "echo", "{}")], "Hmm", (1, 2), 3)], "Hmm"
    elif protocol == "openai-compatible":
        from openai.types.chat import ChatCompletionChunk as Event
        from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as Params

        events, reasoning = [*openai_events("Hi", [("id", "echo", "{}")], "", (1, 2), 3)][:-1], ""
    else:
        from anthropic.types import RawMessageStreamEvent as Event
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as Params

        events, reasoning = [*anthropic_events("Hi", [("id", "echo", "{}")], "Hmm", (1, 2), 3)], "Hmm"
    for event in events:
        TypeAdapter(Event).validate_python(event)

    replies = says("Looking", reasoning=reasoning, calls=[("camera", {}), ("echo", "{oops")]), says('{"value": 1}')
    more = {"plugins": [giving(echo(), camera())], "models": {"m": {"capabilities": {"structuredOutput": True}}}}
    async with served(tmp_path, protocol, *replies, **more) as (server, here):
        await ask(here, attachments=[PICTURE, pdf("")], model="local/m#high", output=int)
    body = server.requests[1].body
    assert json.dumps(body).count("iVBORw==") == json.dumps(body).count("JVBERi") == 2
    assert "json_schema" in json.dumps(body)
    assert _same_as_declared(Params, body)
    assert not _same_as_declared(Params, body | {"tool": []})


@each_protocol
async def test_a_good_call_an_invented_tool_and_broken_json_give_three_results(tmp_path, protocol):
    calls = [("echo", {"text": "a"}), ("no such.tool", {}), ("echo", '{"text": ')]
    async with served(tmp_path, protocol, says(calls=calls), says("Done"), plugins=[giving(echo())]) as (server, here):
        await ask(here)
        assert [part.status for part in await parts(here, ToolReply)] == ["completed", "unknown", "invalid"]
    sent = server.requests[1].history
    if protocol == "openai":
        uses = [(item["name"], json.loads(item["arguments"])) for item in sent[-6:-3]]
        errors = [item["output"].startswith("Error") for item in sent[-3:]]
    elif protocol == "openai-compatible":
        functions = [call["function"] for call in sent[-4]["tool_calls"]]
        uses = [(function["name"], json.loads(function["arguments"])) for function in functions]
        errors = [message["content"].startswith("Error") for message in sent[-3:]]
    else:
        uses = [(block["name"], block["input"]) for block in sent[-2]["content"]]
        errors = [block["is_error"] for block in sent[-1]["content"]]
    assert errors == [False, True, True]
    assert all(re.fullmatch(r"[\w-]+", name) and isinstance(input, dict) for name, input in uses)


@each_protocol
async def test_odd_tool_names_go_out_safe_and_distinct_and_are_mapped_back(tmp_path, protocol):
    odd = ["a.b", "a/b", "a_b", "检索", "x" * 70 + "1", "x" * 70 + "2"]

    def call_each(request):
        return says(calls=[(name, {"text": "it"}) for name in names(request.body)[-len(odd) :]])

    plugins = [giving(*map(echo, odd))]
    async with served(tmp_path, protocol, call_each, says("Done"), plugins=plugins) as (server, here):
        await ask(here)
        assert [part.content for part in await parts(here, ToolReply)] == [f"{name} got it" for name in odd]
    first, second = (names(request.body) for request in server.requests)
    assert first == second
    assert len(set(first)) == len(first)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in first)


@one_backend
async def test_a_name_has_a_suffix_only_while_another_would_be_the_same(tmp_path, anyio_backend):
    async with served(tmp_path, "anthropic", plugins=[giving(echo("a.b"), echo("a_b"))]) as (server, here):

        async def call(name):
            server.replies[:] = [says(calls=[(name, {"text": "it"})]), says("Done")]
            await here.session.prompt(session.id, "Go")
            blocks = [block for turn in server.requests[-1].history for block in turn["content"]]
            return names(server.requests[-1].body)[-1], [block["name"] for block in blocks if "name" in block]

        session = await here.session.create()
        await call("a_b")
        suffixed = names(server.requests[0].body)[-2]
        assert re.fullmatch("a_b_[0-9a-f]{8}", suffixed)
        assert await call(suffixed) == ("a_b", ["a_b", suffixed])
        await here.session.set_rules(session.id, [Rule("a_b", "*", "deny")])
        for name in ("a_b", suffixed):
            offered, (earlier, *later) = await call(name)
            assert (offered, set(later)) == ("a_b", {"a_b"})
            assert earlier != "a_b"  # that call was of the other tool
        assert [part.content for part in await parts(here, ToolReply)] == ["a_b got it", *["a.b got it"] * 3]


@each_protocol
@one_backend
async def test_each_step_is_sent_what_its_hooks_leave_and_nothing_of_an_earlier_request(tmp_path, protocol):
    def edit(step):
        number = len(step.messages) // 2
        if number == 1:
            step.messages[0] = evolve(step.messages[0], parts=(Text("Edited \udce9"),))
        if number == 2:
            step.tools = [*step.tools, ToolSpec("e_cho", "", {})]

    plugins = [giving(echo("e.cho")), hooking("context", edit)]
    replies = *[says(calls=[("e_cho", {})])] * 2, says(calls=[("nothing", {})]), says("Done")
    async with served(tmp_path, protocol, *replies, plugins=plugins) as (server, here):
        await ask(here, "First")
    sent = [json.dumps(request.history) for request in server.requests]
    assert [("First" in each, "Edited ?" in each) for each in sent] == [(n != 1, n == 1) for n in range(4)]
    assert ['"e_cho"' in each for each in sent] == [False, True, False, True]
    assert sent[-1].count("cache_control") == 2 * (protocol == "anthropic")


@one_backend
async def test_a_turns_messages_are_not_kept_once_it_has_ended(tmp_path):
    seen = []
    plugins = [hooking("context", lambda step: seen.extend(weakref.ref(each.parts[-1]) for each in step.messages))]
    async with served(tmp_path, "openai", plugins=plugins) as (_, here):
        await ask(here, attachments=[pdf()])
    gc.collect()
    assert [each() for each in seen] == [None]


@one_backend
async def test_plugins_see_edit_and_remove_configs_models_and_config_has_the_last_word(tmp_path):
    def edit_models(models):
        for model in models.list():
            if not model.tools:
                models.remove(model.id)
            elif model.provider == "local":
                models.update(model.id, name="Edited", context_limit=5, output_limit=7)

    def edit_providers(providers):
        providers.update("local", name=providers.get("local").base_url, base_url="http://127.0.0.1:1")
        providers.remove("gone")

    @Plugin.define("test.edits")
    async def plugin(ctx):
        await ctx.model.transform(edit_models)
        await ctx.provider.transform(edit_providers)

    models = {"m": {"limit": {"context": 9000}}, "plain": {"capabilities": {"tools": False}}}
    with Loopback() as server:
        config = server.config(models=models)
        config["providers"]["gone"] = config["providers"]["local"]
        async with opened(tmp_path, plugin, config=config) as (_, here):
            [model] = [each for each in await here.model.list() if each.provider != "script"]
            assert (model.id, model.name, model.context_limit, model.output_limit) == ("local/m", "Edited", 9000, 7)
            assert (await here.provider.get("local")).name == server.url
            await ask(here)
            for name, why in (("local/plain", "removed"), ("gone/m", "No provider")):
                with pytest.raises(ModelError, match=why):
                    await ask(here, model=name)
    assert len(server.requests) == 1


@one_backend
async def test_a_schema_that_vendors_refuse_is_told_in_words_and_still_enforced(tmp_path, anyio_backend):
    either = echo(schema={"anyOf": [{"required": ["text"]}, {"required": ["file"]}]})
    replies = says(calls=[("echo", {})]), says("Done")
    async with served(tmp_path, "anthropic", *replies, plugins=[giving(either)]) as (server, here):
        await ask(here)
        assert [part.status for part in await parts(here, ToolReply)] == ["invalid"]
    [shown] = [tool for tool in server.requests[0].body["tools"] if tool["name"] == "echo"]
    assert shown["input_schema"] == {"type": "object", "properties": {}}
    assert '"required": ["file"]' in shown["description"]


NUMBERINGS = {
    "by the book": (True, lambda n: {"index": n, "id": f"c{n}"}, lambda n: {"index": n}),
    "from seven": (True, lambda n: {"index": 7 + 2 * n, "id": f"c{n}"}, lambda n: {"index": 7 + 2 * n, "id": ""}),
    "ids alone": (True, lambda n: {"id": f"c{n}"}, lambda n: {"id": f"c{n}"}),
    "indexes alone": (True, lambda n: {"index": n}, lambda n: {"index": n}),
    "one id": (True, lambda n: {"index": n, "id": "c"}, lambda n: {"index": n, "id": "c"}),
    "one index, ids throughout": (True, lambda n: {"index": 0, "id": f"c{n}"}, lambda n: {"index": 0, "id": f"c{n}"}),
    "one index": (False, lambda n: {"index": 0, "id": f"c{n}"}, lambda n: {"index": 0}),
    "no index": (False, lambda n: {"id": f"c{n}"}, lambda n: {}),
    "a stray index": (False, lambda n: {"index": n + 1, "id": f"c{n}"}, lambda n: {"index": 99}),
    "neither": (False, lambda n: {}, lambda n: {}),
}


@pytest.mark.parametrize("numbering", NUMBERINGS)
@given(st.lists(st.tuples(st.sampled_from(["a", "b"]), st.text("{}x", max_size=4)), max_size=4), st.randoms())
def test_streamed_calls_are_assembled_whole_however_they_are_numbered(numbering, calls, random):
    interleaves, first, later = NUMBERINGS[numbering]
    calls = [(name, json.dumps({"in": {"text": text}})) for name, text in calls]
    queues = []
    for n, (name, input) in enumerate(calls):
        a, b = sorted(random.randint(1, len(input)) for _ in range(2))
        rest = [later(n) | {"function": {"arguments": piece}} for piece in (input[a:b], input[b:])]
        queues.append([first(n) | {"function": {"name": name, "arguments": input[:a]}}, *rest])
    assembled = Calls()
    while any(queues):
        waiting = [queue for queue in queues if queue]
        assembled.add((random.choice(waiting) if interleaves else waiting[0]).pop(0))
    assert sorted((part.tool, part.input) for part in assembled) == sorted(calls)


async def test_interleaved_calls_that_share_an_id_or_are_sent_again_each_get_one_result(tmp_path):
    def fragment(index, arguments, **function):
        return chunk(tool_calls=[{"index": index, "id": "same", "function": {"arguments": arguments, **function}}])

    starts = [fragment(n, '{"text": ', name="echo") for n in (0, 1)]
    again = fragment(0, '{"text": "a"}', name="echo")
    reply = Raw([*starts, fragment(1, '"b"}', name="echo"), fragment(0, '"a"}'), again, chunk("stop")])
    async with served(tmp_path, "openai-compatible", reply, says("Done"), plugins=[giving(echo())]) as (server, here):
        await ask(here)
    results = {each["tool_call_id"]: each["content"] for each in server.requests[1].body["messages"][-2:]}
    assert [*results.values()] == ["echo got a", "echo got b"]


@one_backend
@pytest.mark.parametrize(("reason", "finish"), [("length", "length"), ("content_filter", "refusal")])
async def test_a_call_that_was_cut_off_or_withdrawn_does_not_run(tmp_path, anyio_backend, reason, finish):
    call = chunk(content="So", tool_calls=[{"index": 0, "id": "c", "function": {"name": "echo"}}])
    async with served(tmp_path, "openai-compatible", Raw([call, chunk(reason)]), plugins=[giving(echo())]) as (_, here):
        assert (await ask(here)).finish == finish
        assert await parts(here, ToolUse) == []


@one_backend
async def test_signed_reasoning_goes_back_to_its_own_model_alone(tmp_path, anyio_backend):
    replies = says(reasoning="Hmm.", calls=[("echo", {})]), says("Done")
    async with served(tmp_path, "anthropic", *replies, plugins=[giving(echo())]) as (server, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "Hi")
        await here.session.prompt(session.id, "Again", model="local/other")
        assert await parts(here, Reasoning) == [Reasoning("Hmm.", "signed")]
    own, other = (request.body["messages"][1]["content"] for request in server.requests[1:])
    assert own[0] == {"type": "thinking", "thinking": "Hmm.", "signature": "signed"}
    assert [block["type"] for block in other] == ["tool_use"]


@one_backend
async def test_openrouters_reasoning_goes_back_whole_and_its_cost_is_taken(tmp_path, anyio_backend):
    def piece(text, **more):
        return chunk(reasoning=text, reasoning_details=[{"type": "reasoning.text", "index": 0, "text": text, **more}])

    call = chunk("tool_calls", tool_calls=[{"index": 0, "id": "c", "function": {"name": "echo", "arguments": {}}}])
    reply = Raw([piece("Hm"), piece("m."), piece("", signature="s"), call | {"usage": {"cost": 0.25}}])
    free = Raw([chunk("stop", content="Done") | {"usage": {"prompt_tokens": 1, "cost": 0}}])
    async with served(tmp_path, "openai-compatible", reply, free, plugins=[giving(echo())]) as (server, here):
        assert (await ask(here)).usage.cost == 0.25
    details = server.requests[1].body["messages"][-2]["reasoning_details"]
    assert details == [{"type": "reasoning.text", "index": 0, "text": "Hmm.", "signature": "s"}]


@one_backend
async def test_anthropic_is_asked_to_cache_within_its_four_marks_and_gets_no_empty_turn(tmp_path, anyio_backend):
    cut_short = Raw([{"type": "message_delta", "delta": {"stop_reason": "max_tokens"}}, {"type": "message_stop"}])
    async with served(tmp_path, "anthropic", says("One"), cut_short, says("More")) as (server, here):
        session = await here.session.create()
        for text in "abcd":
            await here.session.prompt(session.id, text)
    body = server.requests[-1].body
    turns = [[(block["text"], "cache_control" in block) for block in turn["content"]] for turn in body["messages"]]
    assert turns == [[("a", False)], [("One", False)], [("b", False), ("c", True)], [("More", False)], [("d", True)]]
    assert json.dumps(body).count("cache_control") == 3


@each_protocol
@one_backend
async def test_a_model_gets_no_tools_or_images_that_it_cannot_take(tmp_path, protocol, anyio_backend):
    models = {"m": {"capabilities": {"tools": False, "input": ["text"]}}}
    async with served(tmp_path, protocol, plugins=[giving(echo())], models=models) as (server, here):
        await ask(here, attachments=[PICTURE, Text("See above")])
    body = server.requests[0].body
    assert "tools" not in body
    assert "iVBORw" not in json.dumps(body)
    assert "An image was left out" in json.dumps(body)


async def test_a_hosts_locations_load_certificates_once_and_share_no_connection_or_cookie(tmp_path, monkeypatch):
    loads, load = [], ssl.SSLContext.load_verify_locations
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *args: loads.append(load(*args)))
    with Loopback(Raw([chunk("stop", content="Hi"), "[DONE]"], headers={"set-cookie": "tenant=a"})) as server:
        async with opened(tmp_path, config=server.config()) as (host, here):
            await ask(here)
            await ask(await host.location(tmp_path, workspace="other"))
    first, second = server.requests
    assert (len(loads), first.port == second.port, "cookie" in second.headers) == (1, False, False)


@one_backend
@each_protocol
async def test_an_absurd_count_of_tokens_is_a_model_error(tmp_path, anyio_backend, protocol):
    priced = {"m": {"cost": {"input": 1, "output": 1}}}
    async with served(tmp_path, protocol, says("Hi", usage=(10**400, 1)), models=priced) as (_, here):
        with pytest.raises(ModelError, match="cannot be read"):
            await ask(here)


@one_backend
async def test_a_plugin_names_a_package_as_config_does(tmp_path):
    @Plugin.define("test.adds")
    async def plugin(ctx):
        chat = "@opencode/ai/providers/openai-compatible"
        await ctx.provider.transform(lambda providers: providers.update("co", package=chat, base_url=server.url))
        await ctx.model.transform(lambda models: models.update("co/claude", package="@ai-sdk/anthropic"))

    with Loopback() as server:
        async with opened(tmp_path, plugin) as (_, here):
            for model in ("co/m", "co/claude"):
                await ask(here, model=model)
    assert [request.path for request in server.requests] == ["/v1/chat/completions", "/v1/messages"]
