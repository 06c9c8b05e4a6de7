"""Who may do what."""

from dataclasses import dataclass, field

import attrs
import pytest
from pydantic import BaseModel, Field, RootModel

from plugscope.server import Tenant
from plugscope_api import SECRET, Plugin, Tool, ToolResult
from tests.agent.sessions.fakes import Fake, agents, use
from tests.server.clients import served, types
from tests.support import giving, saying, until

ASKS = {"permission": {"say": "ask"}}


async def test_every_route_needs_a_token(tmp_path):
    async with served(tmp_path) as api:
        for headers in ({}, {"authorization": "Bearer eve"}, {"authorization": "Basic ann"}):
            for method, path in (("POST", "/session/list"), ("GET", "/events"), ("GET", "/openapi.json"), ("GET", "/")):
                response = await api.client.request(method, path, headers=headers)
                assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")


async def test_a_page_in_a_browser_is_refused_even_with_the_token(tmp_path):
    cases = [
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://localhost:3000"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"host": "rebound.example", "origin": "http://rebound.example"}, 403),
        ({"host": "localhost.rebound.example:80"}, 403),
        ({"content-type": "text/plain"}, 415),
        ({"content-type": "application/x-www-form-urlencoded"}, 415),
        ({"origin": "http://localhost"}, 200),
        ({"origin": "https://ours.example"}, 200),
        ({"host": "[::1]:4096", "content-type": "application/json; charset=utf-8"}, 200),
    ]
    async with served(tmp_path, origins=["https://ours.example"]) as api:
        for headers, status in cases:
            response = await api.client.post(
                "/session/create", json={}, headers={"authorization": "Bearer ann"} | headers
            )
            assert response.status_code == status, headers
            assert "access-control-allow-origin" not in response.headers
        assert len(await api("session.list")) == 3


async def test_one_tenant_cannot_read_prompt_approve_or_watch_another(tmp_path, store):
    plugins = (Fake([use("say")]).plugin, giving(saying("hi")))
    async with served(tmp_path, *plugins, ask="queue", config=ASKS, store=store) as ann:
        bob = ann.of("bob")
        id = (await ann("session.create"))["id"]
        turn = await ann("session.send", id=id, text="Go")
        [question] = await until(lambda: ann("permission.list"))

        assert await bob("session.list") == await bob("permission.list", session_id=id) == []
        assert await bob("session.get", id=id) is None
        for operation, arguments in {
            **{verb: {"id": id} for verb in ("messages", "turns", "interrupt", "remove", "compact")},
            **{verb: {"id": id, "text": "Mine now"} for verb in ("prompt", "send")},
            "update": {"id": id, "title": "Mine now"},
            "wait": {"id": id, "turn_id": turn["id"]},
            "create": {"parent_id": id},
            "generate": {"session_id": id, "text": "What was said?"},
        }.items():
            assert await bob.refusal(f"session.{operation}", **arguments) == (404, "UnknownSession")
        assert await bob.refusal("permission.reply", id=question["id"], answer="once") == (404, "UnknownQuestion")

        await ann("permission.reply", id=question["id"], answer="always")
        assert (await ann("session.wait", id=id, turn_id=turn["id"]))["text"] == "done"
        assert (await ann("permission.saved"), await bob("permission.saved")) == ([["say", "*"]], [])
        own = await bob("session.create")
        async with bob.events(last_event_id=0) as events:
            assert [event["session_id"] for event in await events.until("session.created")] == [own["id"]]


async def test_the_caller_comes_only_from_the_auth_function(tmp_path):
    async def whoami(input, call):
        return call.caller["user"]

    async with served(tmp_path, giving(Tool(name="whoami", execute=whoami))) as api:
        assert (await api.of("bob")("tool.call", tool="whoami"))["content"] == "bob"
        assert await api.refusal("tool.call", tool="whoami", caller={"user": "bob"}) == (400, "BadRequest")


async def test_a_tenant_cannot_loosen_its_own_permissions(tmp_path):
    config = {"default_agent": "meek", "agent": {"meek": {"permission": {"say": "deny"}}}}
    plugins = (Fake().plugin, giving(saying("hi")), agents(bold={}))
    async with served(tmp_path, *plugins, config=config) as api:
        id = (await api("session.create", rules=[{"action": "edit", "resource": "*", "effect": "deny"}]))["id"]
        assert await api("session.prompt", id=id, text="Go", agent="meek", model="fake/two")
        assert await api.refusal("tool.call", tool="say") == (409, "Denied")
        for operation, arguments in [
            ("session.create", {"rules": [{"action": "say", "resource": "*", "effect": "allow"}]}),
            ("session.create", {"rules": [{"action": "say", "resource": "*", "effect": "ask", "trusted": False}]}),
            ("session.create", {"agent": "bold"}),
            ("session.update", {"id": id, "agent": "bold"}),
            ("session.prompt", {"id": id, "text": "Go", "agent": "bold"}),
            ("tool.call", {"tool": "say", "agent": "bold"}),
            ("tool.call", {"tool": "say", "agent": ""}),
            ("session.generate", {"text": "Go", "model": "script/../settings.json"}),
            ("session.generate", {"text": "Go", "model": "fake/costly"}),
        ]:
            assert await api.refusal(operation, **arguments) == (403, "Forbidden"), arguments
    async with served(tmp_path, *plugins, config=config, grants=["tool.call", "agent:bold"]) as api:
        assert (await api("tool.call", tool="say", agent="bold"))["content"] == "hi"


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_what_goes_around_the_call_path_is_closed_by_default(tmp_path):
    closed = (
        "vcs.diff worktree.create reference.resolve websearch.search skill.list provider.list integration.connect "
        "rpc.call plugin.refresh plugin.problems"
    )
    async with served(tmp_path) as api:
        for operation in closed.split():
            assert await api.refusal(operation) == (403, "Forbidden")
        with pytest.raises(TypeError, match="list of patterns"):
            Tenant(await api.host.location(tmp_path), grants="session.*")


async def test_a_field_that_repr_hides_is_not_sent(tmp_path):
    @dataclass
    class Login:
        user: str
        password: str = field(repr=False)

    async def login(input, call):
        call.progress(logins=[Login("ann", "hunter2")])
        return ToolResult("done")

    async with served(tmp_path, giving(Tool(name="login", execute=login))) as api, api.events() as events:
        await api("tool.call", tool="login")
        assert (await events.until("tool.progress"))[-1]["metadata"] == {"logins": [{"user": "ann"}]}


async def test_a_pydantic_field_that_repr_hides_is_not_sent(tmp_path):
    class Login(BaseModel):
        user: str = Field(serialization_alias="userName")
        password: str = Field(repr=False, serialization_alias="pass")

    class Team(BaseModel):
        logins: dict[str, list[Login]]

    async def login(input, call):
        ann = Login(user="ann", password="hunter2")
        call.progress(team=Team(logins={"db": [ann]}), bare=RootModel[list[Login]]([ann]))
        return ToolResult("done")

    async with served(tmp_path, giving(Tool(name="login", execute=login))) as api, api.events() as events:
        await api("tool.call", tool="login")
        sent = (await events.until("tool.progress"))[-1]["metadata"]
        assert sent == {"team": {"logins": {"db": [{"userName": "ann"}]}}, "bare": [{"userName": "ann"}]}


async def test_a_tools_output_lacks_only_its_secrets(tmp_path):
    @dataclass
    class Page:
        body: str = field(repr=False)
        token: str = field(repr=SECRET)

    @attrs.frozen
    class Pages:
        pages: list[Page] = attrs.field(repr=False)
        token: str = attrs.field(repr=SECRET)

    class Model(BaseModel):
        pages: list[Page] = Field(repr=False)
        token: str = Field(repr=SECRET)

    for kind in (Pages, Model):
        output = kind(pages=[Page("long", "hunter2")], token="hunter2")
        assert "hunter2" not in repr(output)

        async def fetch(input, call, output=output):
            return ToolResult("done", output)

        async with served(tmp_path, giving(Tool(name="fetch", output=kind, execute=fetch))) as api:
            assert (await api("tool.call", tool="fetch"))["output"] == {"pages": [{"body": "long"}]}


async def test_a_defects_text_reaches_the_log_and_no_client(tmp_path, caplog):
    async def crash(*_):
        raise RuntimeError("hunter2")

    @Plugin.define("test.degraded")
    async def degraded(ctx):
        await ctx.background(crash)

    plugins = (Fake([use("crash")], RuntimeError("hunter2")).plugin, giving(Tool(name="crash", execute=crash)))
    async with served(tmp_path, *plugins, grants=["*"]) as api, api.events() as events:
        await api.host.register(Plugin.define("test.failed")(crash))
        await api.host.register(degraded)
        seen = await events.until("plugin.degraded")
        id = (await api("session.create"))["id"]
        crashed = [await api.post("tool.call", tool="crash"), await api.post("session.prompt", id=id, text="Go")]
        assert [(each.status_code, each.json()["type"]) for each in crashed] == [(500, "Defect")] * 2
        seen += await events.until("session.idle")
        told = [await api("plugin.list"), await api("plugin.refresh"), await api("plugin.problems")]
        told += [await api("session.messages", id=id), await api("session.turns", id=id)]
    assert {"plugin.settled", "call.ended", "turn.ended"} <= {*types(seen)}
    assert "RuntimeError" in str(told[0])
    assert "hunter2" not in str([seen, told, [each.text for each in crashed]])
    assert "hunter2" in caplog.text
