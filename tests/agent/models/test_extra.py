"""The vendors that the `models` extra reaches, each through its own SDK, against loopback imitations."""

import json
import struct
import zlib
from itertools import product

import anyio
import pytest

from plugscope_api import BadKey, ContextOverflow, ModelError, OutputError, RateLimited, StreamStalled, TextDelta, Usage
from tests.agent.models.asking import ask, at_once, echo, hooking, one_backend, pdf, png, served
from tests.agent.models.loopback import Loopback, Raw, anthropic_events, chunk, openai_events
from tests.support import giving, opened, until

KEY = "fake-key-of-the-vendor"
SETTINGS = {"apiKey": KEY, "project": "p", "region": "us-east-1"}
CALL = {"text": "a"}


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch):
    """No SDK may look for real credentials, or for a cloud's metadata service."""
    fake = {"AWS_ACCESS_KEY_ID": "fake-id", "AWS_SECRET_ACCESS_KEY": "fake-secret"}
    for name, value in {**fake, "AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}.items():
        monkeypatch.setenv(name, value)
    for name in ("AWS_PROFILE", "AWS_BEARER_TOKEN_BEDROCK", "GOOGLE_APPLICATION_CREDENTIALS"):
        monkeypatch.delenv(name, raising=False)


def gemini(calls):
    def event(part, **more):
        counts = {"promptTokenCount": 13, "candidatesTokenCount": 5, "cachedContentTokenCount": 3}
        candidate = {"content": {"role": "model", "parts": [part]}, **more}
        return {"candidates": [candidate], "usageMetadata": counts, "modelVersion": "m"}

    last = {"functionCall": {"name": "echo", "args": CALL}, "thoughtSignature": "signed00"} if calls else {"text": ""}
    return Raw([event({"text": "Do"}), event({"text": "ne"}), event(last, finishReason="STOP")])


def chat(calls):
    """Mistral sends each call whole."""
    *start, finish, usage, done = openai_events("Done", [], "", (10, 5), 3)
    call = {"index": 0, "id": "call_1", "function": {"name": "echo", "arguments": json.dumps(CALL)}}
    return Raw([*start, chunk("tool_calls", tool_calls=[call]) if calls else finish, usage, done])


def claude(calls):
    return Raw([*anthropic_events("Done", [("call_1", "echo", json.dumps(CALL))] * calls, "Hmm", (10, 5), 3)])


def bedrock(calls):
    def frame(kind, data):
        fields = {":event-type": kind, ":message-type": "event", ":content-type": "application/json"}
        head = b"".join(
            struct.pack(f">B{len(k)}sBH", len(k), k.encode(), 7, len(v)) + v.encode() for k, v in fields.items()
        )
        body = json.dumps(data).encode()
        start = struct.pack(">II", 16 + len(head) + len(body), len(head))
        whole = start + struct.pack(">I", zlib.crc32(start)) + head + body
        return whole + struct.pack(">I", zlib.crc32(whole))

    def delta(index, **delta):
        return frame("contentBlockDelta", {"contentBlockIndex": index, "delta": delta})

    frames = [frame("messageStart", {"role": "assistant"}), delta(0, reasoningContent={"text": "Hmm"})]
    frames += [delta(0, reasoningContent={"signature": "signed"}), delta(1, text="Do"), delta(1, text="ne")]
    if calls:
        start = {"contentBlockIndex": 2, "start": {"toolUse": {"toolUseId": "call_1", "name": "echo"}}}
        frames += [frame("contentBlockStart", start), delta(2, toolUse={"input": json.dumps(CALL)})]
    counts = {"inputTokens": 10, "outputTokens": 5, "totalTokens": 18, "cacheReadInputTokens": 3}
    frames += [frame("messageStop", {"stopReason": "tool_use" if calls else "end_turn"})]
    frames += [frame("metadata", {"usage": counts, "metrics": {"latencyMs": 1}})]
    return Raw(frames, headers={"content-type": "application/vnd.amazon.eventstream"})


VENDORS = {
    "google": (gemini, "gemini-3-pro-preview"),
    "google-vertex": (gemini, "gemini-3-pro-preview"),
    "google-vertex/anthropic": (claude, "claude-opus-5-5"),
    "amazon-bedrock": (bedrock, "us.anthropic.claude-opus-5-5"),
    "mistral": (chat, "mistral-large-latest"),
}
each_sdk = pytest.mark.parametrize("package", [each for each in VENDORS if each != "google-vertex"])


def vendor(directory, package, *replies, settings=SETTINGS, **more):
    return served(
        directory, package, *replies, settings=settings, models={"m": {"modelID": VENDORS[package][1]}}, **more
    )


@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_an_sdk_that_needs_asyncio_says_so(tmp_path):
    async with vendor(tmp_path, "mistral", chat(False)) as (_, here):
        with pytest.raises(ModelError, match="runs only on asyncio"):
            await ask(here)


@pytest.mark.parametrize(
    ("package", "anyio_backend"),
    [pair for pair in product(VENDORS, ["asyncio", "trio"]) if pair != ("mistral", "trio")],
)
async def test_a_turn_streams_calls_tools_counts_tokens_and_gives_back_what_was_signed(tmp_path, package):
    reply, more = VENDORS[package][0], {"body": {"maxTokens": 4321}, "headers": {"x-team": "core"}}
    async with vendor(tmp_path, package, reply(True), reply(False), plugins=[giving(echo())], **more) as (server, here):
        async with await here.event.subscribe(TextDelta) as events:
            answer = await ask(here, attachments=[png(), pdf()])
            assert [(await anext(events)).text for _ in range(2)] == ["Do", "ne"]
        _, last = server.requests
    assert (answer.text, answer.usage) == ("Done", Usage(20, 10, 6))
    assert all(word in json.dumps(last.body) for word in ("echo got a", "iVBOR", "JVBER", "4321", "software engineer"))
    assert package == "mistral" or "signed" in json.dumps(last.body)
    assert KEY in str(last.headers)
    assert last.headers["x-team"] == "core"


@one_backend
@each_sdk
async def test_a_schema_goes_in_the_vendors_own_format_or_else_as_a_tool(tmp_path, package):
    reply, name = VENDORS[package]
    models = {"m": {"modelID": name, "capabilities": {"structuredOutput": True}}}
    async with served(tmp_path, package, reply(False), settings=SETTINGS, models=models) as (server, here):
        with pytest.raises(OutputError, match="not JSON"):
            await ask(here, output={"type": "object", "properties": {"verdict": {"type": "string"}}})
    body = json.dumps(server.requests[0].body)
    assert "verdict" in body
    assert ("final_answer" in body) == (package == "mistral")


@one_backend
async def test_what_was_counted_before_a_stream_broke_off_is_counted(tmp_path):
    cut, settled = Raw(claude(False).events[:3], then="cut"), []
    plugins = [hooking("model.settled", settled.append)]
    async with vendor(tmp_path, "google-vertex/anthropic", cut, plugins=plugins) as (_, here):
        with pytest.raises(ModelError):
            await ask(here)
    assert [each.usage.input for each in settled] == [10]


@one_backend
@each_sdk
async def test_errors_are_ours_and_so_are_the_retries(tmp_path, package):
    def refused(status, words):
        return Raw(status=status, body={"message": words, "error": {"message": words}})

    async with vendor(tmp_path, package, plugins=[at_once()]) as (server, here):
        for reply, kind, attempts in [
            (refused(429, "Slow down"), RateLimited, 4),
            (refused(403, f"Who is {KEY}?"), BadKey, 1),
            (refused(400, "Input is too long"), ContextOverflow, 1),
        ]:
            server.replies[:], server.requests[:] = [reply], []
            with pytest.raises(kind) as raised:
                await ask(here)
            assert (len(server.requests), KEY in str(raised.value)) == (attempts, False)


@one_backend
@each_sdk
@pytest.mark.parametrize(("then", "kind"), [("end", ModelError), ("stall", StreamStalled)])
async def test_a_stream_that_does_not_reach_its_end_is_no_reply(tmp_path, package, then, kind):
    whole = VENDORS[package][0](False)
    half = Raw(whole.events[:2], headers=whole.headers, then=then)
    settings = SETTINGS | ({"chunkTimeout": 200} if then == "stall" else {})
    async with vendor(tmp_path, package, half, settings=settings, plugins=[at_once()]) as (_, here):
        with pytest.raises(kind):
            await ask(here)


@one_backend
@each_sdk
async def test_cancelling_a_prompt_hangs_up(tmp_path, package):
    whole = VENDORS[package][0](False)
    async with vendor(tmp_path, package, Raw(whole.events[:4][:-1], headers=whole.headers, then="stall")) as (
        server,
        here,
    ):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ask, here)
            await until(lambda: server.requests)
            tasks.cancel_scope.cancel()
        await until(lambda: server.hang_ups)


@one_backend
@each_sdk
async def test_a_request_passes_the_http_hooks_and_a_broken_one_stops_it(tmp_path, package):
    def sign(event):
        event.request.headers["x-signed"] = str(1 / len(seen))

    seen = []
    async with vendor(tmp_path, package, VENDORS[package][0](False), plugins=[hooking("http.request", sign)]) as (
        server,
        here,
    ):
        with pytest.raises(ZeroDivisionError):
            await ask(here)
        seen.append(1)
        await ask(here)
    assert [request.headers["x-signed"] for request in server.requests] == ["1.0"]


@one_backend
async def test_bedrock_signs_with_the_usual_credentials_and_has_its_listed_price(tmp_path):
    with Loopback(bedrock(False)) as server:
        config = {"providers": {"amazon-bedrock": {"settings": {"baseURL": server.url, "region": "eu-west-1"}}}}
        async with opened(tmp_path, config=config) as (_, here):
            assert (await ask(here, model="amazon-bedrock/eu.anthropic.claude-opus-5-5")).usage.cost > 0
    assert "Credential=fake-id/" in server.requests[0].headers["authorization"]
    assert "/eu-west-1/" in server.requests[0].headers["authorization"]


@one_backend
async def test_any_provider_of_pydantic_ais_is_reached_by_its_name_and_its_own_key_goes_nowhere_else(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("NEBIUS_API_KEY", KEY)
    with Loopback(chat(False)) as server:
        config = {"providers": {"nebius": {"package": "pydantic-ai", "settings": {"baseURL": server.url}}}}
        async with opened(tmp_path, config=config) as (_, here):
            assert (await ask(here, model="nebius/meta/llama")).text == "Done"
    assert KEY not in str(server.requests)


@one_backend
async def test_without_the_extra_a_vendor_names_it(tmp_path, monkeypatch):
    monkeypatch.setattr("plugscope.extras.installed", lambda module: False)
    async with vendor(tmp_path, "google") as (_, here):
        with pytest.raises(ModelError, match=r'pip install ".\[models\]"'):
            await ask(here)
