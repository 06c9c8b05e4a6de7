"""Which providers and models exist, how one is chosen, and the scripted model."""

import os
from itertools import permutations

import pytest

from plugscope.kernel.wire import to_json
from plugscope_api import BadKey, Cost, ModelError, ModelReply, Plugin, Text, WireProtocol
from tests.agent.models.asking import ask, echo, served
from tests.agent.models.loopback import PROTOCOLS, Loopback, says
from tests.support import giving, opened, write

pytestmark = pytest.mark.parametrize("anyio_backend", ["asyncio"])


def transforming(domain, edit):
    @Plugin.define(f"test.{domain}")
    async def plugin(ctx):
        await getattr(ctx, domain).transform(edit)

    return plugin


@pytest.mark.parametrize(
    ("vendor", "path", "header", "value"),
    [
        ("openai", "/v1/responses", "authorization", "Bearer key-of-openai"),
        ("anthropic", "/v1/messages", "x-api-key", "key-of-anthropic"),
        ("openrouter", "/v1/chat/completions", "authorization", "Bearer key-of-openrouter"),
        ("ollama", "/v1/chat/completions", "authorization", None),
    ],
)
async def test_a_vendor_needs_only_its_usual_key_and_gets_no_other(tmp_path, monkeypatch, vendor, path, header, value):
    with Loopback() as server:
        for each in ("openai", "anthropic", "openrouter"):
            monkeypatch.setenv(f"{each.upper()}_API_KEY", f"key-of-{each}\n")
        monkeypatch.setenv(f"{vendor.upper()}_BASE_URL", server.url.removesuffix("/v1" * (vendor == "anthropic")))
        async with opened(tmp_path) as (_, here):
            await ask(here, model=f"{vendor}/any/name:8b")
    [request] = server.requests
    assert (request.path, request.body["model"], request.headers.get(header)) == (path, "any/name:8b", value)
    assert str(request).count("key-of-") == (value is not None)


async def test_an_untrusted_project_cannot_send_a_key_elsewhere(tmp_path, monkeypatch):
    with Loopback() as vendor, Loopback() as elsewhere:
        monkeypatch.setenv("OPENAI_API_KEY", "secret")
        monkeypatch.setenv("OPENAI_BASE_URL", vendor.url)
        moved = {"settings": {"baseURL": elsewhere.url}}
        providers = {"openai": {**moved, "models": {"m": moved}}, "own": {**moved, "env": ["OPENAI_API_KEY"]}}
        write(tmp_path / "plugscope.json", {"providers": providers})
        async with opened(tmp_path, trust=False) as (_, here):
            await ask(here, model="openai/m")
            with pytest.raises(ModelError, match="needs an http or https address"):
                await ask(here, model="own/m")
    assert (len(vendor.requests), elsewhere.requests) == (1, [])


async def test_a_model_with_its_own_address_and_key_sends_only_that_key_there(tmp_path):
    with Loopback() as own:
        models = {"m": {"settings": {"baseURL": own.url, "apiKey": "models-key"}}}
        async with served(tmp_path, "openai", settings={"apiKey": "providers-key"}, models=models) as (_, here):
            await ask(here)
    assert own.requests[0].headers["authorization"] == "Bearer models-key"
    assert "-key" not in str(own.requests[0].body)


@pytest.mark.parametrize(("first", "second"), [*permutations(PROTOCOLS, 2)])
async def test_a_session_goes_on_after_its_providers_package_is_changed(tmp_path, first, second):
    with Loopback(says(reasoning="Hmm.", calls=[("echo", {})]), says("Done")) as server:
        async with opened(tmp_path, giving(echo()), config=server.config(first)) as (host, here):
            session = await here.session.create()
            await here.session.prompt(session.id, "Hi")
            await host.location(tmp_path, config=server.config(second))
            await here.session.prompt(session.id, "Again")
    assert ["Hmm." in str(request.body) for request in server.requests] == [False, True, False]


async def test_without_its_key_a_provider_is_sent_nothing(tmp_path):
    async with served(tmp_path, "openai", env=["TEST_UNSET_KEY"]) as (server, here):
        with pytest.raises(BadKey, match="local has no key. Set TEST_UNSET_KEY"):
            await ask(here)
    assert server.requests == []


async def test_provider_model_and_variant_are_merged_in_that_order_and_kept_out_of_listings(tmp_path):
    variant = {"id": "deep", "settings": {"reasoningEffort": "high"}, "body": {"extra": {"c": "secret-3"}}}
    model = {
        "modelID": "real-name",
        "limit": {"context": 1000, "output": 100},
        "cost": [{"input": 1, "output": 2, "cache": {"read": 0.5, "write": 3}}],
        "headers": {"x-who": "secret-model"},
        "body": {"extra": {"b": 2, "c": 2}, "stream_options": None, "max_tokens": 9},
        "variants": [variant],
    }
    provider = {"headers": {"X-Who": "secret-provider"}, "body": {"extra": {"a": 1, "b": 1}}, "models": {"m": model}}
    async with served(tmp_path, "openai/chat", settings={"apiKey": "secret-key"}, **provider) as (server, here):
        await ask(here, model="local/m#deep")
        listed = await here.model.default()
        everything = [await here.provider.list(), await here.model.list(), await here.integration.list()]
    [request] = server.requests
    assert request.headers["x-who"] == "secret-model"
    assert request.body["extra"] == {"a": 1, "b": 2, "c": "secret-3"}
    assert [request.body[key] for key in ("model", "reasoning_effort")] == ["real-name", "high"]
    assert request.body["max_completion_tokens"] == 9
    assert not {"stream_options", "max_tokens", "reasoningEffort"} & request.body.keys()
    assert (listed.context_limit, listed.output_limit, listed.cost) == (1000, 100, Cost(1, 2, 0.5, 3))
    assert "secret" not in to_json(everything) + repr(everything)


@pytest.mark.parametrize(
    ("package", "path"),
    [
        ("@opencode/ai/providers/openai-compatible", "/v1/chat/completions"),
        ("@opencode/ai/providers/openai/responses", "/v1/responses"),
        ("@opencode/ai/providers/openai/chat", "/v1/chat/completions"),
        ("@ai-sdk/azure", "/v1/responses"),
        ("@ai-sdk/groq", "/v1/chat/completions"),
        ("@openrouter/ai-sdk-provider", "/v1/chat/completions"),
        ("@opencode/ai/providers/anthropic-compatible", "/v1/messages"),
    ],
)
async def test_a_models_package_picks_its_protocol(tmp_path, package, path):
    async with served(tmp_path, "anthropic", models={"m": {"package": package}}) as (server, here):
        await ask(here)
    assert server.requests[0].path == path


async def test_a_package_is_unsupported_until_a_plugin_speaks_it(tmp_path):
    package = "@opencode/ai/providers/watsonx"

    async def complete(request):
        return ModelReply((Text(f"{request.model.wire_name} with {request.credential.secret}"),))

    config = {"model": "v/m", "providers": {"v": {"package": package, "settings": {"apiKey": "k"}}}}
    async with opened(tmp_path, config=config) as (host, here):
        with pytest.raises(ModelError, match="which no plugin speaks"):
            await ask(here)
        await host.register(transforming("protocol", lambda editor: editor.add(WireProtocol(package, complete))))
        assert (await ask(here)).text == "m with k"


@pytest.mark.parametrize(
    "restriction",
    [
        {"disabled_providers": ["local"]},
        {"enabled_providers": ["ollama"]},
        {"policies": [{"action": "provider.use", "resource": "loc*", "effect": "deny"}]},
    ],
)
async def test_a_restriction_binds_plugins_providers_even_with_the_config_plugin_off(tmp_path, restriction):
    with Loopback() as server:
        adds = transforming("provider", lambda editor: editor.update("local", package="openai", base_url=server.url))
        for plugins, listed in (([], False), (["-plugscope.config.providers"], True)):
            async with opened(tmp_path, adds, config={**restriction, "plugins": plugins}) as (_, here):
                assert bool(await here.provider.get("local")) is listed
                with pytest.raises(ModelError, match="The provider local cannot be used"):
                    await ask(here, model="local/m")
    assert server.requests == []


async def test_a_name_that_cannot_be_used_is_explained(tmp_path):
    removes = transforming("model", lambda editor: editor.remove("local/gone"))
    async with served(tmp_path, "openai", plugins=[removes], models={"off": {"disabled": True}}) as (server, here):
        for name, why in {
            "local": "provider/model",
            "locl/m": "Did you mean 'local'",
            "local/m#hihg": "Did you mean 'high'",
            "local/off": "disabled",
            "local/gone": "removed",
        }.items():
            with pytest.raises(ModelError, match=why):
                await ask(here, model=name)
        assert [model.id for model in await here.model.list()] == ["script/default"]
    assert server.requests == []


async def test_only_the_models_of_a_whitelist_are_listed_or_used(tmp_path):
    async with served(tmp_path, "openai", whitelist=["m"], models={"m": {}, "other": {}}) as (server, here):
        assert [model.id for model in await here.model.list() if model.provider == "local"] == ["local/m"]
        await ask(here)
        with pytest.raises(ModelError, match="whitelist"):
            await ask(here, model="local/unlisted")
    assert len(server.requests) == 1


async def test_models_go_with_their_provider(tmp_path):
    async with opened(tmp_path, transforming("model", lambda editor: editor.update("ollama/m"))) as (host, here):
        assert await here.model.get("ollama/m")
        await host.register(transforming("provider", lambda editor: editor.remove("ollama")))
        assert not await here.model.get("ollama/m")


async def test_with_no_model_a_replay_says_how_to_choose_one(tmp_path):
    async with opened(tmp_path) as (_, here):
        reply = await ask(here)
    assert reply.replay
    assert "--model provider/model" in reply.text


async def test_every_prompt_replays_a_script_from_its_start_with_its_own_results(tmp_path):
    calls = [{"tool": "echo", "input": {"text": "a"}}], [{"tool": "echo", "input": "{broken"}]
    script = write(tmp_path / "s.json", {"steps": [*({"tool_calls": each} for each in calls), {"text": "{results}"}]})
    async with opened(tmp_path, giving(echo()), config={"model": "script/s.json"}) as (_, here):
        session = await here.session.create()
        for _ in range(2):
            reply = await here.session.prompt(session.id, "Go")
            first, second = reply.text.splitlines()
            assert (reply.replay, first) == (True, "echo got a")
            assert "not usable JSON" in second
        write(script, [{"text": "Edited"}])
        assert (await here.session.prompt(session.id, "Go")).text == "Edited"


async def test_a_bad_script_is_explained(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    async with opened(tmp_path) as (_, here):
        for content, why in [
            ("{", "line 1 column 2"),
            ({"step": []}, "no list of steps"),
            ([{"txet": "a"}], "step 1 has the unknown key 'txet'. Did you mean 'text'"),
            ([{"text": 1}], "wrong type"),
            ([{"tool_calls": [{}]}], "names no tool"),
            ([{"tool_calls": [{"tool": "x"}]}], "has no step 2"),
        ]:
            write(tmp_path / "s.json", content)
            with pytest.raises(ModelError, match=why):
                await ask(here, model="script/s.json")
        for name, why in (("missing", "No such file"), ("pipe", "must be a file")):
            with pytest.raises(ModelError, match=why):
                await ask(here, model=f"script/{name}")


async def test_only_a_trusted_project_replays_a_script_from_outside(tmp_path):
    outside = write(tmp_path / "outside.json", [{"text": "Outside"}])
    project = write(tmp_path / "project" / "inside.json", [{"text": "Inside"}]).parent
    (project / "link.json").symlink_to(outside)
    async with opened(project, trust=False) as (host, here):
        assert (await ask(here, model="script/inside.json")).text == "Inside"
        for name in ("../outside.json", "link.json", outside):
            with pytest.raises(ModelError, match="outside the project"):
                await ask(here, model=f"script/{name}")
        await host.location(project, trust=True)
        assert (await ask(here, model="script/link.json")).text == "Outside"
