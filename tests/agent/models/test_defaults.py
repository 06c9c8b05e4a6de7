"""What a request holds and costs when the config says little or nothing."""

import json
import subprocess
import sys
from datetime import date

import pytest

from plugscope_api import ContextOverflow, Usage
from tests.agent.models.asking import ask, echo, hooking, served
from tests.agent.models.loopback import Loopback, Raw, says
from tests.support import giving, opened, write

pytestmark = pytest.mark.parametrize("anyio_backend", ["asyncio"])


@pytest.fixture
def server(monkeypatch):
    """Stands in for the vendors."""
    with Loopback() as server:
        for vendor in ("OPENAI", "OPENROUTER", "OLLAMA", "DEEPSEEK"):
            monkeypatch.setenv(f"{vendor}_BASE_URL", server.url)
            monkeypatch.setenv(f"{vendor}_API_KEY", "fake")
        yield server


async def test_a_listed_model_has_its_price_beneath_config_and_an_unknown_cost_is_none(tmp_path, server):
    server.replies[:] = [says("Hi", usage=(1000, 100), cached=2000)]
    config = {"providers": {"openai": {"models": {"gpt-4o-mini": {"cost": {"input": 1, "output": 1}}}}}}
    async with opened(tmp_path, config=config) as (_, here):
        costs = [
            (await ask(here, model=f"openai/{name}")).usage.cost for name in ("gpt-4o", "gpt-4o-mini", "unheard-of")
        ]
    assert costs == [pytest.approx((1000 * 2.5 + 2000 * 1.25 + 100 * 10) / 1e6), pytest.approx(3100 / 1e6), None]


async def test_a_sum_has_a_cost_only_if_all_its_tokens_have():
    priced = Usage(1, 1, cost=0.5)
    assert [(priced + other).cost for other in (priced, Usage(), Usage(1, 1))] == [1, 0.5, None]


@pytest.mark.parametrize(
    "cost",
    [
        [{"input": 1, "output": 0}, {"input": 2, "output": 0, "tier": {"type": "context", "size": 200_000}}],
        {"input": 1, "output": 0, "context_over_200k": {"input": 2, "output": 0, "cache_read": 1}},
    ],
)
async def test_a_long_request_is_priced_by_its_tier(tmp_path, cost):
    replies = says("Hi", usage=(200_000, 1)), says("Hi", usage=(300_000, 1))
    async with served(tmp_path, "openai", *replies, models={"m": {"cost": cost}}) as (_, here):
        assert [(await ask(here)).usage.cost for _ in replies] == pytest.approx([0.2, 0.6])


async def test_options_at_the_top_of_an_agent_are_sent_even_from_an_untrusted_project(tmp_path, server):
    write(tmp_path / ".opencode/agent/deep.md", "---\nreasoningEffort: high\nmaxTokens: 9\n---\nThink.")
    async with opened(tmp_path, trust=False) as (_, here):
        await ask(here, agent="deep", model="openai/m")
    body = server.requests[0].body
    assert (body["reasoning"], body["max_output_tokens"]) == ({"effort": "high"}, 9)


@pytest.mark.parametrize(
    ("limit", "used", "compacts"), [({}, 120_000, True), ({}, 90_000, False), ({"input": 99_000}, 90_000, True)]
)
async def test_a_session_is_compacted_near_the_listed_window_or_the_input_limit(
    tmp_path, server, limit, used, compacts
):
    server.replies[:] = says("x" * 80_000, usage=(used, 1)), says("More")
    config = {"model": "openai/gpt-4o", "providers": {"openai": {"models": {"gpt-4o": {"limit": limit}}}}}
    async with opened(tmp_path, config=config) as (_, here):
        session = await here.session.create()
        for text in ("One", "Two"):
            await here.session.prompt(session.id, text)
    assert ("<transcript>" in json.dumps(server.requests[1].body)) is compacts


async def test_a_host_starts_without_the_libraries_that_only_a_request_needs(tmp_path):
    program = """if True:
        import anyio, sys
        from plugscope import Host
        async def main():
            async with Host.open(store=":memory:", watch=False) as host:
                here = await host.location(".")
                await here.session.prompt((await here.session.create()).id, "Hi")
        anyio.run(main)
        print(*{"genai_prices", "imagesize", "pydantic_ai", "httpx2"} & sys.modules.keys())"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "\n"


async def test_the_model_is_told_the_directory_and_the_date(tmp_path):
    before = date.today()
    async with served(tmp_path, "openai") as (server, here):
        await ask(here)
    told = server.requests[0].body["instructions"]
    assert str(tmp_path) in told
    assert str(before) in told or str(date.today()) in told


@pytest.mark.parametrize(("name", "marked"), [("anthropic/claude-x", ["system", "user", "tool"]), ("meta/llama", [])])
async def test_claude_is_asked_to_cache_through_openrouter(tmp_path, server, name, marked):
    server.replies[:] = says(calls=[("echo", {})]), says("Done")
    async with opened(tmp_path, giving(echo())) as (_, here):
        await ask(here, model=f"openrouter/{name}")
    assert [each["role"] for each in server.requests[1].history if "cache_control" in json.dumps(each)] == marked


async def test_deepseek_gets_the_field_that_it_insists_on_in_another_models_replies(tmp_path, server):
    async with opened(tmp_path) as (_, here):
        session = await here.session.create()
        for model in ("openrouter/m", "deepseek/m"):
            await here.session.prompt(session.id, "Hi", model=model)
    assert server.requests[1].history[2] == {"role": "assistant", "content": "Hello", "reasoning_content": ""}


async def test_ollama_is_sent_nothing_that_it_would_cut(tmp_path, server):
    loaded = []

    def ollama(request):
        if request.path == "/api/generate":
            loaded.append({"model": f"{request.body['model']}:latest", "context_length": 8192})
        if request.path.startswith("/api/"):
            return Raw(body={"models": loaded})
        return says("Read", usage=(len(json.dumps(request.body)) // 4, 1))

    server.replies[:] = [ollama]
    async with opened(tmp_path, config={"model": "ollama/m"}) as (_, here):
        session = await here.session.create()
        with pytest.raises(ContextOverflow, match="room for 8192.*OLLAMA_CONTEXT_LENGTH"):
            await here.session.prompt(session.id, "x" * 40_000)
        for _ in range(6):
            await here.session.prompt(session.id, "y" * 8000)
    sent = [json.dumps(request.body) for request in server.requests if request.path.startswith("/v1/")]
    assert max(map(len, sent)) // 4 < 8192
    assert any("<transcript>" in body for body in sent)


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("openai-compatible", {"max_tokens": 7, "reasoning_effort": "low", "stop": "END", "seed": 1}),
        ("openai/chat", {"max_completion_tokens": 7, "reasoning_effort": "low", "stop": "END", "seed": 1}),
        ("openai", {"max_output_tokens": 7, "reasoning": {"effort": "low"}}),
        ("anthropic", {"max_tokens": 7, "output_config": {"effort": "low"}, "stop_sequences": ["END"]}),
    ],
)
async def test_an_option_means_the_same_however_it_is_spelt_and_the_last_to_set_it_wins(tmp_path, protocol, expected):
    given = {"maxTokens": 7, "topP": 0.5, "reasoningEffort": "low", "stopSequences": "END", "seed": 1, "own": 1}
    plugins = [hooking("context", lambda event: event.options.update(given))]
    layers = {"body": {"maxTokens": 1}, "models": {"m": {"body": {"max_output_tokens": 2}}}}
    async with served(tmp_path, protocol, plugins=plugins, **layers) as (server, here):
        await ask(here, model="local/m#high")
    fixed = {"model", "messages", "input", "instructions", "system", "tools", "thinking", "stream", "stream_options"}
    fixed |= {"store", "include", "prompt_cache_key"}
    options = {name: value for name, value in server.requests[0].body.items() if name not in fixed}
    assert options == {"top_p": 0.5, "own": 1, **expected}


async def test_a_schema_in_an_older_draft_is_sent_in_the_current_one(tmp_path):
    pair = {"type": "array", "items": [{"type": "string"}, {"type": "array"}], "additionalItems": False}
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "properties": {"items": pair}}
    async with served(tmp_path, "anthropic", plugins=[giving(echo(schema=schema))]) as (server, here):
        await ask(here)
    [shown] = [tool["input_schema"] for tool in server.requests[0].body["tools"] if tool["name"] == "echo"]
    pair = {"type": "array", "prefixItems": [{"type": "string"}, {"type": "array", "items": {}}], "items": False}
    assert shown == {"type": "object", "properties": {"items": pair}}


async def test_a_vendors_package_gives_its_address_and_key_only_to_a_provider_with_no_address(tmp_path):
    own = {"npm": "@ai-sdk/groq", "options": {"baseURL": "http://127.0.0.1:1/v1"}}
    async with opened(tmp_path, config={"provider": {"work": {"npm": "@ai-sdk/groq"}, "own": own}}) as (_, here):
        work, own, groq = [await here.provider.get(id) for id in ("work", "own", "groq")]
    assert (work.base_url, work.env, own.env) == (groq.base_url, groq.env, ())
