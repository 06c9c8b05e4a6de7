"""Which streams count as a reply, and what of them goes back to the provider."""

import json
import time

import pytest

from plugscope_api import (
    BadKey,
    ContextOverflow,
    ModelError,
    RateLimited,
    StreamCut,
    StreamStalled,
    TextDelta,
    ToolReply,
)
from tests.agent.models.asking import ask, at_once, each_protocol, echo, hooking, one_backend, served
from tests.agent.models.loopback import EVENTS, Raw, anthropic_events, chunk, refuses, responses_events, says
from tests.support import giving

CHAT = "openai-compatible"
HALF_A_CALL = chunk(tool_calls=[{"index": 0, "id": "c", "function": {"name": "echo"}}])
never_retry = hooking("retry", lambda event: setattr(event, "retry", False))


def fragment(arguments, **more):
    return chunk(tool_calls=[{"index": 0, "function": {"arguments": arguments}, **more}])


def ending_in(status, **response):
    *events, last = responses_events("", [("c", "echo", "{}")], "", (1, 1), 0)
    return Raw([*events, {"type": f"response.{status}", "response": last["response"] | {"status": status, **response}}])


async def results(here):
    [session] = await here.session.list()
    messages = await here.session.messages(session.id)
    return [part.content for message in messages for part in message.parts if isinstance(part, ToolReply)]


@one_backend
@pytest.mark.parametrize(
    ("protocol", "reply", "kind", "words"),
    [
        (CHAT, Raw([HALF_A_CALL, chunk("error"), chunk("stop"), "[DONE]"]), ModelError, "with 'error'"),
        (CHAT, Raw([HALF_A_CALL, chunk("something_new"), "[DONE]"]), ModelError, "something_new"),
        (CHAT, Raw([HALF_A_CALL, "[DONE]"]), StreamCut, "before its reply"),
        ("openai", ending_in("failed", error={"code": "server_error", "message": "Oops"}), ModelError, "Oops"),
        ("openai", ending_in("failed"), ModelError, "with 'failed'"),
        ("openai", ending_in("incomplete"), ModelError, "with 'incomplete'"),
        ("openai", Raw([{"type": "error", "code": "rate_limit_exceeded", "message": "Slow"}]), RateLimited, "Slow"),
        ("anthropic", Raw([*anthropic_events("", [("c", "echo", "")], "", (1, 1), 0)][:-2]), StreamCut, "before"),
        ("anthropic", Raw([{"type": "message_stop"}]), StreamCut, "before its reply"),
        *((protocol, says(" ", reasoning="Hmm"), ModelError, "empty reply") for protocol in EVENTS),
    ],
)
async def test_only_a_known_good_ending_is_success(tmp_path, protocol, reply, kind, words):
    async with served(tmp_path, protocol, reply, plugins=[giving(echo()), never_retry]) as (_, here):
        with pytest.raises(kind, match=words):
            await ask(here)
        assert await results(here) == []


@one_backend
async def test_an_empty_reply_is_asked_for_again(tmp_path):
    async with served(tmp_path, CHAT, says(""), says("Here"), plugins=[at_once()]) as (_, here):
        assert (await ask(here)).text == "Here"


@pytest.mark.parametrize("sign_of_life", [b": waiting\n\n", {"type": "ping"}, chunk(role="assistant", content="")])
async def test_keep_alives_alone_time_out(tmp_path, sign_of_life):
    def for_ever():
        while True:
            time.sleep(0.01)
            yield sign_of_life

    async with served(tmp_path, CHAT, Raw(for_ever()), settings={"chunkTimeout": 200}) as (_, here):
        with pytest.raises(StreamStalled):
            await ask(here)


@one_backend
@pytest.mark.parametrize("repeated", [{}, {"id": "c"}])
async def test_a_placeholder_before_a_calls_arguments_is_no_part_of_them(tmp_path, repeated):
    events = [HALF_A_CALL, *(fragment(text, **repeated) for text in ("{}", '{"text"', ': "a"}')), chunk("tool_calls")]
    async with served(tmp_path, CHAT, Raw(events), says("Done"), plugins=[giving(echo())]) as (_, here):
        await ask(here)
        assert await results(here) == ["echo got a"]


@one_backend
@each_protocol
async def test_a_surrogate_pair_may_be_split_over_two_deltas(tmp_path, protocol):
    pair = "\ud83d\ude42"
    replies = says(f"a{pair}b", calls=[("echo", f'{{"text":"{pair}"       }}')]), says("lone \ud83d")
    async with served(tmp_path, protocol, *replies, plugins=[giving(echo())]) as (_, here):
        async with await here.event.subscribe(TextDelta) as events:
            assert (await ask(here)).text == "lone \ufffd"
            assert [(await anext(events)).text for _ in range(2)] == ["a", "🙂b"]
        assert await results(here) == ["echo got 🙂"]


@one_backend
async def test_what_a_compatible_server_attaches_goes_back_to_its_model_alone(tmp_path):
    signed = {"extra_content": {"google": {"thought_signature": "sealed"}}}
    calling = Raw([HALF_A_CALL, fragment("{}", **signed), chunk("tool_calls")])
    answering = Raw([chunk(reasoning_content="Hmm", token_id=7), chunk("stop", content="Done", **signed)])
    async with served(tmp_path, CHAT, calling, answering, plugins=[giving(echo())]) as (server, here):
        session = await here.session.create()
        for model in ("local/m", "local/m", "local/other"):
            await here.session.prompt(session.id, "Hi", model=model)
    call, answer = (each for each in server.requests[2].history if each["role"] == "assistant")
    assert call["tool_calls"][0]["extra_content"] == signed["extra_content"]
    assert answer == {"role": "assistant", "content": "Done", "reasoning_content": "Hmm", **signed}
    assert "sealed" not in json.dumps(server.requests[3].body)


@one_backend
async def test_responses_carries_reasoning_between_steps_and_restarts_and_stores_nothing(tmp_path):
    replies = says("Looking", reasoning="Hmm", calls=[("echo", {})]), says("Done")
    async with served(tmp_path, "openai", *replies, plugins=[giving(echo())]) as (server, here):
        session = await here.session.create()
        for text in ("One", "Two"):
            await here.session.prompt(session.id, text)
    _, during, after = server.requests
    summary = [{"type": "summary_text", "text": "Hmm"}]
    assert during.history[1:3] == [
        {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "signed"},
        {"type": "message", "role": "assistant", "content": "Looking", "phase": "commentary"},
    ]
    assert after.history[:5] == during.history
    assert (after.body["store"], after.body["prompt_cache_key"]) == (False, session.id)


@one_backend
async def test_anthropic_gets_back_the_blocks_of_its_own_tools(tmp_path):
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    start, *rest = anthropic_events("Found", [], "", (1, 1), 0)
    events = [
        {"type": "content_block_start", "index": 7, "content_block": search},
        {"type": "content_block_delta", "index": 7, "delta": {"partial_json": '{"query": "x"}'}},
    ]
    async with served(tmp_path, "anthropic", Raw([start, *events, *rest])) as (server, here):
        session = await here.session.create()
        for text in ("One", "Two"):
            await here.session.prompt(session.id, text)
    assert server.requests[1].history[1]["content"][0] == search | {"input": {"query": "x"}}


@one_backend
async def test_a_stand_in_for_openai_that_has_no_responses_is_asked_for_chat_from_then_on(tmp_path):
    async with served(tmp_path, "openai", refuses(404), says("Hi")) as (server, here):
        assert [(await ask(here)).text for _ in range(2)] == ["Hi", "Hi"]
    assert [request.path for request in server.requests] == ["/v1/responses", *["/v1/chat/completions"] * 2]


MEANINGS = [
    (400, "Please reduce the length of the messages or completion.", ContextOverflow, False),
    (400, "Range of input length should be [1, 129024]", ContextOverflow, False),
    (400, "The input token count (9) exceeds the maximum number of tokens allowed (8).", ContextOverflow, False),
    (400, "Input is too long for requested model.", ContextOverflow, False),
    (400, "Current length is 9000 while limit is 8192", ContextOverflow, False),
    (422, "`inputs` tokens + `max_new_tokens` must be <= 8192", ContextOverflow, False),
    (500, "the request exceeds the available context size", ContextOverflow, False),
    (413, "Request too large for model on tokens per minute (TPM): Limit 6000", RateLimited, False),
    (429, "Too many tokens, please wait before trying again.", RateLimited, True),
    (429, "You exceeded your current quota, please check your plan and billing details.", RateLimited, True),
    (429, "Budget has been exceeded! Current cost: 11, Max budget: 10", ModelError, False),
    (429, "project_spend_limit_exceeded", ModelError, False),
    (400, "Your credit balance is too low to access the API.", ModelError, False),
    (400, "API key not valid. Please pass a valid API key.", BadKey, False),
    (403, "Your input was flagged by moderation", ModelError, False),
]


@one_backend
async def test_an_error_is_known_by_its_meaning_in_any_vendors_words(tmp_path):
    async with served(tmp_path, CHAT, plugins=[never_retry]) as (server, here):
        for status, words, kind, retryable in MEANINGS:
            for body in ({"error": {"message": words}}, [{"error": {"message": words}}], words):
                server.replies[:] = [Raw(status=status, body=body)]
                with pytest.raises(ModelError) as raised:
                    await here.session.generate("Hi")
                assert (type(raised.value), raised.value.retryable) == (kind, retryable), words


@one_backend
@pytest.mark.parametrize(
    ("package", "reply"),
    [
        ("anthropic", says("Half", keep=3)),
        (CHAT, Raw([chunk(content="Half") | {"usage": {"prompt_tokens": 10}}])),
        (
            "openai",
            Raw(
                [{"type": "response.failed", "response": {"error": {"code": "invalid"}, "usage": {"input_tokens": 10}}}]
            ),
        ),
    ],
)
async def test_what_a_provider_counted_before_it_failed_is_counted(tmp_path, package, reply):
    settled = []
    plugins = [hooking("model.settled", settled.append)]
    async with served(tmp_path, package, reply, plugins=plugins) as (_, here):
        with pytest.raises(ModelError):
            await ask(here)
    assert [each.usage.input for each in settled] == [10]
