"""Lists of models, and the hook that sees every attempt."""

import anyio
import pytest

from plugscope.server import DEFAULT_GRANTS
from plugscope_api import (
    BadKey,
    ContextOverflow,
    Cost,
    ModelError,
    ModelReply,
    RateLimited,
    SessionError,
    StepEnded,
    StepRetried,
    StepStarted,
    StreamCut,
    Text,
    TextDelta,
    Usage,
)
from tests.agent.models.asking import ask, at_once, one_backend, served
from tests.agent.models.loopback import Loopback, refuses, says
from tests.agent.sessions.fakes import Fake, hooking, use
from tests.server import clients
from tests.support import giving, opened, saying, until

BOTH = ["fake/one", "fake/two"]


def asked(model):
    return [request.model.id.partition("/")[2] for request in model.requests]


@one_backend
async def test_each_model_gets_its_own_key_headers_options_and_hooks_and_the_one_that_answers_is_named(
    tmp_path, anyio_backend
):
    def provider(name, server, protocol, price):
        model = {"cost": {"input": price, "output": 0}, "settings": {"mark": f"option-of-{name}"}}
        own = {"settings": {"apiKey": f"key-of-{name}"}, "headers": {"x-mark": f"header-of-{name}"}}
        return server.config(protocol, models={"m": model}, **own)["providers"]["local"]

    def marking(name):
        return hooking("context", lambda event: event.system.append(f"hook-of-{name}"), f"test.{name}", provider=name)

    with Loopback(refuses(503)) as a, Loopback(says("From b", usage=(1_000_000, 0))) as b:
        config = {"providers": {"a": provider("a", a, "anthropic", 1), "b": provider("b", b, "openai", 7)}}
        async with opened(tmp_path, marking("a"), marking("b"), config=config) as (_, here):
            session = await here.session.create()
            reply = await here.session.prompt(session.id, "go", model=["a/m", "b/m"])
            stored = (await here.session.messages(session.id))[-1]
    assert (reply.model, reply.usage.cost) == (stored.model, stored.usage.cost) == ("b/m", 7)
    for [request], own, other in ((a.requests, "a", "b"), (b.requests, "b", "a")):
        assert all(f"{what}-of-{own}" in str(request) for what in ("key", "header", "option", "hook"))
        assert f"-of-{other}" not in str(request)


async def test_a_reader_is_told_to_drop_what_a_failed_attempt_streamed(tmp_path):
    async def half(request):
        request.on_delta(Text("Half"))
        return StreamCut("cut", retryable=True)

    async with opened(tmp_path, Fake(half, "Whole").plugin) as (_, here):
        events = await here.event.subscribe((StepStarted, TextDelta, StepRetried, StepEnded))
        await ask(here, model=BOTH)
        started, half, retried, whole, ended = [await anext(events) for _ in range(5)]
    assert (started.model, half.text, retried.model, whole.text) == ("fake/one", "Half", "fake/two", "Whole")
    assert retried.message_id == half.message_id == ended.message.id


async def test_a_turn_stays_with_the_model_that_works_and_the_next_turn_starts_afresh(tmp_path):
    model = Fake(BadKey("no"), [use("say")], [use("say")], ModelError("down"), "done", "again")
    async with opened(tmp_path, model.plugin, giving(saying("hi"))) as (_, here):
        session = await here.session.create()
        for _ in range(2):
            await here.session.prompt(session.id, "go", model=BOTH)
    assert asked(model) == ["one", "two", "two", "two", "one", "one"]


async def test_only_the_last_model_is_waited_for_and_its_error_is_the_callers(tmp_path):
    model = Fake(*[RateLimited(f"busy {number}", retryable=True) for number in range(5)])
    async with opened(tmp_path, model.plugin, at_once()) as (_, here):
        with pytest.raises(RateLimited, match="busy 4"):
            await here.session.generate("go", model=BOTH)
    assert asked(model) == ["one", "two", "two", "two", "two"]


@pytest.mark.parametrize("error", [SessionError("Not today."), ZeroDivisionError()])
async def test_a_refusal_or_a_defect_is_passed_to_no_other_model(tmp_path, error):
    model = Fake(error)
    async with opened(tmp_path, model.plugin) as (_, here):
        with pytest.raises(type(error)):
            await ask(here, model=BOTH)
    assert asked(model) == ["one"]


async def test_a_retry_hook_chooses_the_next_model_and_none_that_has_failed(tmp_path):
    def choose(event):
        event.next_model = "fake/two" if event.model.id == "fake/one" else "fake/one"

    model = Fake("a" * 9000, ContextOverflow("long"), "fits", ModelError("first"), ModelError("second"))
    async with opened(tmp_path, model.plugin, hooking("retry", choose)) as (_, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "first")
        assert (await here.session.prompt(session.id, "go")).text == "fits"
        with pytest.raises(ModelError, match="second"):
            await here.session.prompt(session.id, "go")
    assert asked(model) == ["one", "one", "two", "one", "two"]


@one_backend
@pytest.mark.parametrize("chosen_by", ["list", "hook"])
async def test_a_fallback_needs_the_grant_of_whoever_prompted(tmp_path, anyio_backend, chosen_by):
    def choose(event):
        event.next_model = "fake/unlisted" if chosen_by == "hook" else None

    model, models = Fake(ModelError("down")), ["fake/one", "fake/unlisted" if chosen_by == "list" else "fake/two"]
    async with clients.served(tmp_path, model.plugin, hooking("retry", choose), grants=DEFAULT_GRANTS) as api:
        id = (await api("session.create"))["id"]
        assert (await api.refusal("session.prompt", id=id, text="go", model=models))[0] == 403
    assert asked(model) == ["one"] * (chosen_by == "hook")


async def test_a_summary_falls_back_too(tmp_path):
    full = ModelReply((Text("a" * 1200),), Usage(input=900))
    model = Fake(full, ModelError("down"), "THE SUMMARY", context_limit=1000)
    async with opened(tmp_path, model.plugin) as (_, here):
        session = await here.session.create()
        for text in ("first", "second"):
            await here.session.prompt(session.id, text, model=BOTH)
    assert asked(model) == ["one", "one", "two", "two"]
    assert model.requests[-1].messages[0].text.endswith("THE SUMMARY")


async def test_every_attempt_of_every_kind_settles_once_with_its_cost_and_is_in_the_totals(tmp_path, shared_store):
    def used(tokens, then=None):
        async def reply(request):
            request.on_usage(Usage(tokens))
            return await anyio.sleep_forever() if then == "hang" else then or ModelReply((Text("ok"),), Usage(tokens))

        return reply

    settled, busy = [], ModelError("busy", retryable=True)
    replies = used(1), used(2, busy), used(4), used(8), used(16), used(32, KeyError()), used(64, "hang")
    model, titled = Fake(*replies, cost=Cost(1e6, 0)), hooking("title", lambda e: setattr(e, "title", None), "test.t")
    plugins = model.plugin, titled, at_once(), hooking("model.settled", settled.append)
    async with opened(tmp_path, *plugins, store=shared_store) as (_, here):
        session = await here.session.create()
        assert (await here.session.prompt(session.id, "go")).usage == Usage(7, cost=7)
        await here.session.generate("aside", session_id=session.id)
        await here.session.compact(session.id)
        with pytest.raises(KeyError):
            await here.session.prompt(session.id, "crash")
        await here.session.send(session.id, "hang")
        await until(lambda: not model.replies)
        await here.session.interrupt(session.id)
        assert (await here.session.get(session.id)).usage == Usage(127, cost=127)
    assert [(each.kind, each.attempt, each.usage.cost, bool(each.reply), bool(each.error)) for each in settled] == [
        ("title", 1, 1, True, False),
        ("primary", 1, 2, False, True),
        ("primary", 2, 4, True, False),
        ("generate", 1, 8, True, False),
        ("compaction", 1, 16, True, False),
        ("primary", 1, 32, False, True),
        ("primary", 1, 64, False, True),
    ]


@one_backend
async def test_what_a_provider_counted_before_its_stream_was_cut_is_settled(tmp_path, anyio_backend):
    settled = []
    hook, cut = hooking("model.settled", settled.append), says("Half a reply", usage=(70, 5), keep=3, then="cut")
    async with served(tmp_path, "anthropic", cut, plugins=[hook]) as (_, here):
        with pytest.raises(StreamCut):
            await ask(here)
    assert [each.usage.input for each in settled] == [70]
