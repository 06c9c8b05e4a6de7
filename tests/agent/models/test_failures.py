"""Typed errors, retries, and the hooks around a request."""

import socket
import time
import traceback
from email.utils import formatdate

import anyio
import httpx2
import pytest

from plugscope_api import (
    BadKey,
    ContextOverflow,
    ModelError,
    RateLimited,
    StreamCut,
    StreamStalled,
    Unreachable,
)
from tests.agent.models.asking import ask, at_once, each_protocol, hooking, one_backend, served
from tests.agent.models.loopback import Loopback, Raw, chunk, refuses, says
from tests.support import opened, until

KEY = "sk-very-secret"

FAILURES = {
    "a refused key": (refuses(401, f"Bad key {KEY}\x1b[2J"), BadKey, "settings.apiKey"),
    "a stream cut short": (says("Half a reply", keep=3, then="cut"), StreamCut, "Try again"),
    "a stream that ends early": (says("Half a reply", keep=3), StreamCut, "Try again"),
    "a stalled stream": (says("Half a reply", keep=3, then="stall"), StreamStalled, "chunkTimeout"),
}


@each_protocol
@pytest.mark.parametrize("failure", FAILURES)
async def test_a_failure_is_typed_says_what_to_do_and_loses_no_history(tmp_path, protocol, failure):
    reply, kind, advice = FAILURES[failure]
    settings = {"apiKey": KEY, "chunkTimeout": 400 if kind is StreamStalled else False}
    async with served(tmp_path, protocol, says("One"), reply, says("Three"), settings=settings) as (server, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "first")
        with pytest.raises(kind, match=advice) as raised:
            await here.session.prompt(session.id, "second")
        assert (await here.session.prompt(session.id, "third")).text == "Three"
    told = "".join(traceback.format_exception(raised.value))
    assert KEY not in told
    assert "\x1b" not in told
    assert len(server.requests) == 3
    assert all(text in str(server.requests[-1].history) for text in ("first", "One", "second", "third"))


async def test_an_unreachable_server_is_tried_four_times_and_named_without_its_password(tmp_path):
    seen = []
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        config = {"model": "a/m", "providers": {"a": {"settings": {"baseURL": f"http://me:{KEY}@{address}/v1"}}}}
        async with opened(tmp_path, at_once(seen), config=config) as (_, here):
            with pytest.raises(Unreachable, match=f"a at http://{address} cannot be reached.*server is running"):
                await ask(here)
    assert [retry for retry, _ in seen] == [True, True, True, False]
    assert seen[0][1] < seen[1][1] < seen[2][1]


@one_backend
async def test_each_refusal_has_its_type_and_is_not_retried(tmp_path, anyio_backend):
    cases = [
        (refuses(400, "prompt is too long: 9 tokens > 8 maximum"), ContextOverflow, "Compact"),
        (Raw(status=400, body={"error": {"code": "context_length_exceeded"}}), ContextOverflow, "Compact"),
        (refuses(429, kind="insufficient_quota"), ModelError, "Add credit"),
        (refuses(429, retry_after="3600"), RateLimited, "in 3600 s"),
        (refuses(500, x_should_retry="false"), ModelError, "answered 500"),
        (Raw(status=404, body="<html>" + "x" * 200_000), ModelError, "Check the model's name, 'm'"),
        (Raw(body="<html>"), ModelError, "no event stream"),
        (Raw(body={"error": {"message": "Who?", "code": 401}}), BadKey, "Who"),
        (Raw([{"error": {"type": "invalid_request_error", "message": "Odd"}}], then="stall"), ModelError, "Odd"),
        (Raw(["not JSON", chunk("stop")]), ModelError, "cannot be read"),
        (Raw([chunk(content=5)], then="stall"), ModelError, "cannot be read.*content"),
    ]
    async with served(tmp_path, "openai-compatible", *[reply for reply, _, _ in cases]) as (server, here):
        for _, kind, advice in cases:
            with pytest.raises(kind, match=advice) as raised:
                await here.session.generate("Hi")
            assert type(raised.value) is kind
            assert len(str(raised.value)) < 1000
    assert len(server.requests) == len(cases)


@each_protocol
async def test_retries_wait_as_long_as_the_server_asks(tmp_path, protocol):
    seen = []
    in_a_while = formatdate(time.time() + 50, usegmt=True)
    busy = refuses(429, retry_after="7"), refuses(529, retry_after_ms="250"), refuses(503, retry_after=in_a_while)
    async with served(tmp_path, protocol, *busy, says("At last"), plugins=[at_once(seen)]) as (_, here):
        assert (await ask(here)).text == "At last"
    assert seen == [(True, 7), (True, 0.25), (True, pytest.approx(35, abs=15))]


async def test_a_stream_that_fails_before_it_says_anything_is_retried(tmp_path):
    overloaded = Raw([{"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}], then="stall")
    replies = overloaded, says("Lost", keep=1, then="cut"), says("Whole")
    async with served(tmp_path, "anthropic", *replies, plugins=[at_once()]) as (_, here):
        assert (await ask(here)).text == "Whole"


@each_protocol
async def test_a_whole_reply_stands_though_its_connection_lingers_or_breaks(tmp_path, protocol):
    async with served(tmp_path, protocol, says("One", then="stall"), says("Two", then="cut")) as (_, here):
        assert [(await ask(here)).text for _ in range(2)] == ["One", "Two"]


@one_backend
async def test_a_password_in_the_address_is_sent_and_not_logged(tmp_path, anyio_backend, caplog):
    caplog.set_level("INFO")
    with Loopback() as server:
        config = server.config(settings={"baseURL": server.url.replace("//", "//me:hunter2@")})
        async with opened(tmp_path, config=config) as (_, here):
            await ask(here)
    assert server.requests[0].headers["authorization"] == "Basic bWU6aHVudGVyMg=="
    assert server.url in caplog.text
    assert "hunter2" not in caplog.text


async def test_cancelling_a_prompt_hangs_up(tmp_path):
    async with served(tmp_path, "openai-compatible", says("Slow", keep=2, then="stall")) as (server, here):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ask, here)
            await until(lambda: server.requests)
            tasks.cancel_scope.cancel()
        await until(lambda: server.hang_ups)
        assert server.hang_ups == 1


@each_protocol
async def test_a_redirect_is_not_followed(tmp_path, protocol):
    with Loopback() as elsewhere:
        moved = Raw(status=307, headers={"location": f"{elsewhere.url}/messages"})
        async with served(tmp_path, protocol, moved, settings={"apiKey": KEY}) as (_, here):
            with pytest.raises(ModelError, match="Redirects are not followed"):
                await ask(here)
    assert elsewhere.requests == []


@one_backend
@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"apiKey": f"{KEY}\r\nx-more: 1"}, "one line of ASCII"),
        ({"baseURL": "127.0.0.1/v1"}, "needs an http or https address"),
        ({"baseURL": ""}, "needs an http or https address"),
    ],
)
async def test_a_request_that_cannot_be_sent_is_explained(tmp_path, anyio_backend, settings, advice):
    async with served(tmp_path, "openai-compatible", settings=settings) as (server, here):
        with pytest.raises(ModelError, match=advice) as raised:
            await ask(here)
    assert KEY not in str(raised.value)
    assert server.requests == []


@each_protocol
async def test_the_edits_of_the_request_hooks_reach_the_wire(tmp_path, protocol):
    with Loopback(says("From the gateway")) as gateway:

        def reroute(event):
            event.base_url = f"{gateway.url}/?version=2"
            event.headers["x-session"] = event.session_id
            event.body["temperature"] = 0

        async def sign(event):
            event.request.headers["x-size"] = str(len(event.request.content))

        plugins = [
            hooking("model.request", reroute, provider="local"),
            hooking("model.request", lambda event: event.headers.clear(), provider="other"),
            hooking("http.request", sign),
        ]
        async with served(tmp_path, protocol, plugins=plugins) as (server, here):
            assert (await ask(here)).text == "From the gateway"
            [session] = await here.session.list()
    [request] = gateway.requests
    assert server.requests == []
    assert request.path in ("/v1/messages?version=2", "/v1/chat/completions?version=2", "/v1/responses?version=2")
    assert (request.headers["x-session"], request.body["temperature"]) == (session.id, 0)
    assert request.headers["x-size"] == request.headers["content-length"]


async def test_a_request_hook_can_change_the_url(tmp_path):
    with Loopback(says("From the gateway")) as gateway:

        def reroute(event):
            event.request.url = httpx2.URL(f"{gateway.url}/chat/completions")

        async with served(tmp_path, "openai-compatible", plugins=[hooking("http.request", reroute)]) as (_, here):
            assert (await ask(here)).text == "From the gateway"
    assert gateway.url == f"http://{gateway.requests[0].headers['host']}/v1"


async def test_a_response_hook_can_read_and_replace_the_response(tmp_path):
    async def rewrite(event):
        body = (await event.response.aread()).replace(b'"ab"', b'"AB"')
        event.response = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=body)

    async with served(tmp_path, "openai-compatible", says("abcd"), plugins=[hooking("http.response", rewrite)]) as (
        _,
        here,
    ):
        assert (await ask(here)).text == "ABcd"


async def test_a_retry_hook_can_insist_and_can_forbid(tmp_path):
    def contrary(event):
        event.retry, event.delay = not event.retry, 0

    replies = refuses(400), refuses(503), says("Never")
    async with served(tmp_path, "openai-compatible", *replies, plugins=[hooking("retry", contrary)]) as (server, here):
        with pytest.raises(ModelError) as raised:
            await ask(here)
    assert (raised.value.status, len(server.requests)) == (503, 2)


@pytest.mark.parametrize("name", ["model.request", "http.request", "http.response"])
async def test_a_hook_that_logs_its_event_shows_no_address_which_may_hold_a_password(tmp_path, name):
    logged = []
    plugin = hooking(name, lambda event: logged.append(repr(event)))
    async with served(tmp_path, "openai-compatible", says("Hi"), plugins=[plugin]) as (_, here):
        await ask(here)
    assert ["://" in line for line in logged] == [False]


@pytest.mark.parametrize("name", ["model.request", "http.request", "http.response"])
async def test_a_broken_hook_stops_the_request_as_a_defect(tmp_path, name):
    async with served(tmp_path, "openai-compatible", plugins=[hooking(name, lambda event: 1 / 0)]) as (server, here):
        with pytest.raises(ZeroDivisionError):
            await ask(here)
    assert len(server.requests) == (name == "http.response")
