"""No message ends a session for good. The provider here refuses what real ones do, in their words."""

import hashlib
import json
import random
import re
from base64 import b64decode
from contextlib import suppress
from math import nan

import pytest
from structlog.testing import capture_logs

from plugscope_api import Image, Message, ModelError, SessionError, Text, Tool, ToolError, ToolResult
from tests.agent.models.asking import ask, at_once, each_protocol, echo, hooking, omissions, one_backend, png, served
from tests.agent.models.loopback import Loopback, Raw, chunk, refuses, says
from tests.support import giving, opened

SEEDS = 2
WINDOW = 120_000
"""In characters."""
TALL, CUT_OFF, CORRUPT = png(1280, 9000), Image("image/png", png().data[:-4]), png(0, 0)
REFUSAL_OF = {'"stop"': '"content_filter"', '"end_turn"': '"refusal"'}


class Strict:
    """Gives the replies in `script`, and then "Fine". Its reasoning is bound to all that came before it."""

    def __init__(self):
        self.script = []

    def __call__(self, request):
        text = json.dumps(request.body)
        if len(text) > WINDOW:
            return refuses(400, "prompt is too long")
        for data in map(b64decode, re.findall(r"iVBOR[\w+/=]+", text)):
            if data in (TALL.data, CORRUPT.data):
                return refuses(400, "Could not process image")
        if "POISON" in text:
            return refuses(400, "Request rejected.")
        for index, message in enumerate(request.history):
            if (seal := re.search(r"seal-\w+", json.dumps(message))) and seal[0] != _seal(request, index):
                return refuses(400, "Invalid `signature` in `thinking` block. It is bound to a different conversation.")
        reply = self.script.pop(0) if self.script and "<transcript>" not in text else says("Fine", reasoning="Hmm")
        reply = reply(request) if callable(reply) else reply
        return replaced(reply, {'"signed"': json.dumps(_seal(request, len(request.history)))})


def replaced(reply, words):
    def edit(event):
        text = event if isinstance(event, str) else json.dumps(event)
        for old, new in words.items():
            text = text.replace(old, new)
        return text

    return Raw([*map(edit, reply.events)], then=reply.then) if reply.events else reply


def _seal(request, length):
    before = [request.body.get(key) for key in ("system", "instructions", "tools")], request.history[:length]
    text = json.dumps(before).replace(', "cache_control": {"type": "ephemeral"}', "")
    return f"seal-{hashlib.sha256(text.encode()).hexdigest()}"


def returning(name, content, *images):
    async def execute(input, call):
        return ToolResult(content, images=images)

    return Tool(name=name, execute=execute, codemode=False)


@pytest.mark.parametrize("protocol", ["anthropic", "openai"])
async def test_reasoning_that_a_change_has_made_stale_is_left_out_once_and_for_all(tmp_path, protocol):
    system = []
    plugins = [hooking("context", lambda event: event.system.extend(system))]
    async with served(tmp_path, protocol, Strict(), plugins=plugins) as (server, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "One")
        system.append("Be brief.")
        with capture_logs() as logs:
            for text in ("Two", "Three"):
                assert (await here.session.prompt(session.id, text)).text == "Fine"
        assert await omissions(here, session) == ["reasoning"]
    assert [json.dumps(request.body).count("seal-") for request in server.requests] == [0, 1, 0, 1]
    assert [log["kind"] for log in logs if log["log_level"] == "warning"] == ["reasoning"]


@one_backend
@each_protocol
async def test_a_refused_image_is_left_out_for_that_model_alone_and_others_stay(tmp_path, protocol):
    async with served(tmp_path, protocol, Strict()) as (server, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "Good", attachments=[png()])
        await here.session.prompt(session.id, "Tall", attachments=[TALL])
        await here.session.prompt(session.id, "Plain")
        assert await omissions(here, session) == ["images"]
        assert "An image was left out" in json.dumps(server.requests[-1].body)
        await here.session.prompt(session.id, "Plain", model="local/other")
    assert [json.dumps(request.body).count("iVBOR") for request in server.requests] == [1, 2, 1, 1, 2, 1]


@one_backend
async def test_an_image_is_checked_on_its_way_in(tmp_path):
    (tmp_path / "cut.png").write_bytes(CUT_OFF.data)
    (tmp_path / "tall.png").write_bytes(TALL.data)
    replies, plugins = [says(calls=[("shoot", {})]), says("Done")], [giving(returning("shoot", "Here", CUT_OFF))]
    async with served(tmp_path, "anthropic", *replies, plugins=plugins) as (server, here):
        for name, why in (("cut.png", "cut off"), ("tall.png", "over 8000 pixels")):
            with pytest.raises(ToolError, match=why):
                await here.tool.call("read", {"path": name})
        with pytest.raises(SessionError, match="cut off"):
            await ask(here, attachments=[CUT_OFF])
        await ask(here, attachments=[Image("image/jpeg", png().data)])
    sent = json.dumps(server.requests[1].body)
    assert (sent.count("iVBOR"), "image/jpeg" in sent, "cut off before its end" in sent) == (1, False, True)


@one_backend
@pytest.mark.parametrize("limit", [{}, {"context": WINDOW // 4}])
@pytest.mark.parametrize("text", ["x" * 1_200_000, "POISON"], ids=["huge", "forbidden"])
@pytest.mark.parametrize("next", ["prompt", "compact"])
async def test_a_prompt_that_is_refused_fails_only_its_own_turn(tmp_path, limit, text, next):
    async with served(tmp_path, "anthropic", Strict(), models={"m": {"limit": limit}}) as (server, here):
        session = await here.session.create()
        with pytest.raises(ModelError):
            await here.session.prompt(session.id, text)
        assert len(server.requests) == 1
        if next == "compact":
            await here.session.compact(session.id)
        assert (await here.session.prompt(session.id, "Plain")).text == "Fine"
        assert (await here.session.messages(session.id))[0].text == text
    assert len(server.requests) < 12


@one_backend
async def test_a_prompt_that_could_never_fit_costs_the_session_none_of_its_history(tmp_path):
    async with served(tmp_path, "openai", Strict(), models={"m": {"limit": {"context": WINDOW // 4}}}) as (
        server,
        here,
    ):
        session = await here.session.create()
        await here.session.prompt(session.id, "Remember this")
        with pytest.raises(ModelError):
            await here.session.prompt(session.id, "x" * 1_200_000)
        await here.session.prompt(session.id, "Plain")
    sent = json.dumps(server.requests[-1].body)
    assert ("Remember this" in sent, "This was left out" in sent) == (True, True)


@one_backend
async def test_the_newest_prompt_and_the_summary_are_never_left_out_whatever_a_hook_adds(tmp_path):
    remind = hooking("context", lambda event: event.messages.append(Message("user", (Text("Be brief."),))))
    provider = Strict()
    async with served(tmp_path, "openai-compatible", provider, plugins=[remind]) as (server, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "One")
        await here.session.compact(session.id)
        with pytest.raises(ModelError, match="rejected"):
            await here.session.prompt(session.id, "POISON")
        provider.script[:] = [lambda request: replaced(says("So")(request), REFUSAL_OF)]
        for text in ("Risky", "Plain"):
            await here.session.prompt(session.id, text)
    assert "this summary" in json.dumps(server.requests[-1].body)


@one_backend
async def test_what_a_filter_stopped_a_reply_over_is_not_sent_again(tmp_path):
    def filtered(request):
        return replaced(says("So")(request), REFUSAL_OF if "Risky" in json.dumps(request.body) else {})

    async with served(tmp_path, "anthropic", filtered) as (_, here):
        session = await here.session.create()
        finishes = [(await here.session.prompt(session.id, text)).finish for text in ("Risky", "Plain")]
    assert finishes == ["refusal", "stop"]


@one_backend
@each_protocol
async def test_options_that_a_model_refuses_are_left_out_and_refused_only_once(tmp_path, protocol):
    def picky(request):
        unwanted = [name for name in ("temperature", "top_p") if name in request.body]
        return refuses(400, f"Unsupported parameter: '{unwanted[0]}'") if unwanted else says("Fine")

    async with served(tmp_path, protocol, picky, body={"temperature": 0.2, "topP": 0.9}) as (server, here):
        session = await here.session.create()
        for text in ("One", "Two"):
            await here.session.prompt(session.id, text)
        assert await omissions(here, session) == ["option"] * 4
    assert len(server.requests) == 4


@one_backend
@pytest.mark.parametrize(
    ("words", "sent"),
    [
        ("max_tokens: 9000 > 8192, which is the maximum allowed number of output tokens", {"max_tokens": 8192}),
        ("'max_tokens' is not supported. Use 'max_completion_tokens' instead.", {"max_completion_tokens": 9000}),
    ],
)
async def test_a_limit_on_output_is_lowered_or_renamed_but_never_lifted(tmp_path, words, sent):
    replies = refuses(400, words), says("Fine")
    async with served(tmp_path, "openai-compatible", *replies, body={"max_tokens": 9000}) as (server, here):
        await ask(here)
    assert {name: value for name, value in server.requests[1].body.items() if "tokens" in name} == sent


@one_backend
async def test_an_option_that_may_be_a_safeguard_is_never_left_out(tmp_path):
    refused = refuses(400, "Unknown parameter: 'provider'")
    async with served(tmp_path, "openai", refused, says("Fine"), body={"provider": {"zdr": True}}) as (_, here):
        with pytest.raises(ModelError, match="provider"):
            await ask(here)


@one_backend
async def test_a_tool_that_is_refused_does_not_take_the_others_along(tmp_path):
    def picky(request):
        names = [tool["name"] for tool in request.body["tools"]]
        return refuses(400, f"tools.{names.index('odd')}.input_schema: invalid") if "odd" in names else says("Fine")

    async with served(tmp_path, "anthropic", picky, plugins=[giving(echo("odd"), echo())]) as (server, here):
        for _ in range(2):
            await ask(here)
    first, second, third = ({tool["name"] for tool in request.body["tools"]} for request in server.requests)
    assert first - {"odd"} == second == third


@one_backend
@each_protocol
async def test_after_any_one_reply_refusal_attachment_or_reload_the_next_plain_prompt_succeeds(tmp_path, protocol):
    provider, system = Strict(), []
    tools = [echo(), returning("tall", "A", TALL), returning("cut", "A", CUT_OFF), returning("poison", "POISON")]

    def replying(*replies):
        async def happen():
            provider.script[:] = replies
            await here.session.prompt(id, "Go")

        return happen

    async def change_the_system_prompt():
        system.append(f"Rule {len(system)}")

    def change_the_config():
        agents = {"build": {"system": f"Rule {chance.random()}", "steps": chance.randint(2, 3)}}
        return host.location(tmp_path, config=server.config(protocol) | {"agents": agents})

    mishaps = {
        "a huge prompt": lambda: here.session.prompt(id, "x" * 10 * WINDOW),
        "a long prompt": lambda: here.session.prompt(id, "x" * (WINDOW // 3)),
        "a forbidden prompt": lambda: here.session.prompt(id, "POISON"),
        "a huge note": lambda: here.session.note(id, "x" * 2 * WINDOW),
        "a tall image": lambda: here.session.prompt(id, "See", attachments=[TALL]),
        "a corrupt image": lambda: here.session.prompt(id, "See", attachments=[png(), CORRUPT]),
        "a cut-off image": lambda: here.session.prompt(id, "See", attachments=[CUT_OFF]),
        "a tool's tall image": replying(says(reasoning="Hmm", calls=[("tall", {})])),
        "a tool's cut-off image": replying(says(calls=[("cut", {})])),
        "a tool's forbidden result": replying(says(reasoning="Hmm", calls=[("poison", {}), ("echo", {})])),
        "broken calls": replying(says(calls=[("echo", '{"a":'), ("no such", "[]"), ("", "")])),
        "a huge reply": replying(says("x" * 2 * WINDOW)),
        "an empty reply": replying(says(reasoning="Hmm")),
        "half a reply": replying(says("Half", reasoning="Hmm", keep=4, then="cut")),
        "half a surrogate pair": replying(says("\ud83d", reasoning="\ude42", calls=[("echo", '{"a": "\ud83d"}')])),
        "a filtered reply": replying(lambda request: replaced(says("So")(request), REFUSAL_OF)),
        "an attachment that is no JSON": replying(
            Raw([chunk("stop", content="Hi", extra_content={"n": nan}), "[DONE]"])
        ),
        "an outage": replying(*[refuses(503)] * 4),
        "a refusal for no reason": replying(refuses(400), refuses(400)),
        "a new tool": lambda: host.register(giving(echo(f"new{chance.randrange(9)}"), id="test.new")),
        "a new system prompt": change_the_system_prompt,
        "a new config": change_the_config,
        "another agent": lambda: here.session.prompt(id, "Plan", agent="plan"),
        "another model": lambda: here.session.prompt(id, "Hi", model="local/other"),
        "a compaction": lambda: here.session.compact(id),
    }
    plugins = giving(*tools), at_once(), hooking("context", lambda event: event.system.extend(system))
    with Loopback(provider) as server:
        async with opened(tmp_path, *plugins, config=server.config(protocol)) as (host, here):
            for seed in range(SEEDS):
                chance, id = random.Random(f"{protocol} {seed}"), (await here.session.create()).id
                order = chance.sample([*mishaps], len(mishaps))
                for done, name in enumerate(order, 1):
                    with suppress(ModelError, SessionError):
                        await mishaps[name]()
                    provider.script.clear()
                    assert (await here.session.prompt(id, "Plain")).text == "Fine", order[:done]
                    assert "Plain" in json.dumps(server.requests[-1].history[-1])
