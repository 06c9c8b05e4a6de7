"""The table of operations, over HTTP."""

import json
from base64 import b64encode

import jsonschema_rs
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from plugscope import Location
from plugscope.server import DEFAULT_GRANTS
from plugscope_api import Image, Method, ModelError, ModelReply, Plugin, Rpc, RpcError, Text, Tool, ToolError, Usage
from plugscope_api.surface import Attached
from tests.agent.sessions.fakes import Fake, use
from tests.server.clients import served, types
from tests.support import giving, saying

ANN = {"authorization": "Bearer ann"}


def validator(document, schema):
    return jsonschema_rs.validator_for({**schema, "components": document["components"]}, offline=True)


def sent(response):
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: ")]


def body_of(document, part):
    part = document["components"]["responses"][part["$ref"].rpartition("/")[2]] if "$ref" in part else part
    return part["content"]["application/json"]["schema"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_every_operation_is_described_and_answers_as_described(tmp_path):
    on_handle = {
        f"/{name}/{verb}"
        for name in dir(Location)
        if isinstance(attached := getattr(Location, name), Attached)
        for verb in dir(attached.surface)
        if hasattr(getattr(attached.surface, verb), "is_remote")
    }
    broken = Plugin.define("test.broken")(lambda ctx: 1 / 0)
    async with served(tmp_path, Fake([use("say")]).plugin, giving(saying("hi")), broken, grants=["*"]) as api:
        document = (await api.client.get("/openapi.json", headers=ANN)).json()
        assert {*document["paths"]} == on_handle | {"/events"}
        assert "/session/prompt" in on_handle
        is_event = validator(document, {"$ref": "#/components/schemas/Event"})
        async with api.events() as events:
            session = await api("session.create")
            await api("session.prompt", id=session["id"], text="Go")
            for event in await events.until("session.idle"):
                is_event.validate(event)
        for path in sorted(on_handle, key=lambda path: (path == "/session/remove", path)):
            described = document["paths"][path]["post"]
            schema = body_of(document, described["requestBody"])
            assert "caller" not in schema["properties"]
            arguments = {
                name: [] if each.get("type") == "array" else each.get("enum", [session["id"]])[0]
                for name, each in schema["properties"].items()
                if name in schema["required"]
            }
            response = await api.client.post(path, json=arguments, headers=ANN)
            assert response.status_code in (200, 404, 409), (path, response.text)
            answer = described["responses"][str(response.status_code)]
            if response.headers["content-type"] == "text/event-stream":
                assert "text/event-stream" in answer["content"]
                for event in sent(response):
                    is_event.validate(event)
                continue
            validator(document, body_of(document, answer)).validate(response.json())


async def test_a_prompt_takes_attachments_and_its_history_can_be_read(tmp_path):
    model = Fake([use("say")], "Done")
    picture = {"type": "Image", "media_type": "image/png", "data": b64encode(b"\x89PNG").decode()}
    async with served(tmp_path, model.plugin, giving(saying("hi"))) as api:
        id = (await api("session.create"))["id"]
        reply = await api("session.prompt", id=id, text="Go", attachments=[picture, {"type": "Text", "text": "more"}])
        messages = await api("session.messages", id=id)
    assert (reply["text"], reply["steps"]) == ("Done", 2)
    assert model.requests[0].messages[0].parts == (Text("Go"), Image("image/png", b"\x89PNG"), Text("more"))
    assert messages[0]["parts"][1] == picture
    assert [message["parts"][0]["type"] for message in messages] == ["Text", "ToolUse", "ToolReply", "Text"]


async def test_a_prompt_takes_a_schema_fallbacks_a_budget_and_a_file_and_its_history_pages_and_forks(tmp_path):
    async def answer(request):
        return ModelReply((use(request.tools[-1].id, {"urgent": True}),), Usage(input=30, output=20))

    schema = {"type": "object", "properties": {"urgent": {"type": "boolean"}}, "required": ["urgent"]}
    file = {"type": "File", "media_type": "text/plain", "data": b64encode(b"a note").decode(), "name": "a.txt"}
    model = Fake(ModelError("down", status=404), answer, ModelReply((use("say"),), Usage(input=50)))
    async with served(tmp_path, model.plugin, giving(saying("hi")), grants=DEFAULT_GRANTS) as api:
        id = (await api("session.create", metadata={"plan": "gold"}))["id"]
        options = {"output": schema, "model": ["fake/one", "fake/two"], "attachments": [file]}
        reply = await api("session.prompt", id=id, text="Go", **options)
        assert (reply["output"], reply["model"]) == ({"urgent": True}, "fake/two")
        assert await api.refusal("session.prompt", id=id, text="More", budget={"tokens": 10}) == (409, "BudgetExceeded")
        for bad in ({"output": {"type": 3}}, {"budget": {"tokens": -1}}, {"output": "Ticket"}):
            assert (await api.post("session.prompt", id=id, text="Go", **bad)).status_code in (400, 409), bad

        [first] = await api("session.messages", id=id, limit=1)
        assert file.items() <= first["parts"][1].items()
        assert [first, *await api("session.messages", id=id, after=first["number"])] == await api(
            "session.messages", id=id
        )
        fork = await api("session.fork", id=id, at=first["id"])
        assert len(await api("session.messages", id=fork["id"])) == 1
        [newest] = await api("session.list", metadata={"plan": "gold"}, limit=1)
        assert {newest["id"], *(each["id"] for each in await api("session.list", after=newest["cursor"]))} == {
            id,
            fork["id"],
        }


async def test_a_turn_is_streamed_through_its_suspension_with_only_the_granted_events(tmp_path):
    options = {"ask": "queue", "config": {"permission": {"say": "ask"}}, "grants": DEFAULT_GRANTS}
    async with served(tmp_path, Fake([use("say")], "Said").plugin, giving(saying("hi")), **options) as api:
        prompt = {"id": (await api("session.create"))["id"], "text": "Go", "key": "k"}
        async with api.raw("/session/stream", prompt) as stream:
            assert await stream.status() == 200
            events = await stream.until("turn.suspended")
            here = await api.host.location(tmp_path, workspace="ann")
            await here.permission.reply((await here.permission.list())[0].id, "once")
            events += await stream.until("the end")
        assert (types(events)[0], events[-1]["turn"]["reply"]["text"]) == ("turn.started", "Said")
        assert ("text.delta" in types(events), "permission.asked" in types(events)) == (True, False)
        assert types(sent(await api.post("session.stream", **prompt))) == types(events)
        assert await api.refusal("session.stream", id="absent", text="Go") == (404, "UnknownSession")


async def test_a_typed_error_goes_by_the_nearest_public_class(tmp_path):
    class Mine(ToolError):
        pass

    class Shop(Rpc, id="shop"):
        buy = Method(int, int, errors={"sold_out": int})

    async def fails(input, call):
        raise Mine("no luck")

    def buy(count, call):
        raise RpcError("sold_out", count)

    @Plugin.define("test.shop")
    async def shop(ctx):
        await ctx.rpc.register(Shop, Shop.buy.by(buy))

    plugins = (Fake(ModelError("down")).plugin, giving(Tool(name="fails", execute=fails)), shop)
    async with served(tmp_path, *plugins, grants=["*"]) as api:
        assert (await api.post("tool.call", tool="fails")).json() == {"type": "ToolError", "message": "no luck"}
        assert await api.refusal("tool.call", tool="fails", input={"x": 1}) == (409, "InvalidInput")
        assert await api.refusal("tool.call", tool="absent") == (404, "UnknownTool")
        assert await api.refusal("session.prompt", id="absent\0", text="Go") == (404, "UnknownSession")
        assert await api.refusal("session.generate", text="Go") == (409, "ModelError")
        refused = (await api.post("rpc.call", rpc="shop", method="buy", input=3)).json()
        assert (refused["type"], refused["name"], refused["data"]) == ("RpcError", "sold_out", 3)


async def test_a_bad_request_is_told_what_is_wrong(tmp_path):
    image = b'{"id": "s", "text": "x", "attachments": [{"type": "Image", "media_type": "a", "data": "!"}]}'
    cases = [
        ("/session/get", b"{", 400, "not usable JSON"),
        ("/session/get", b"[" * 40_000, 400, "not usable JSON"),
        ("/session/get", b"[]", 400, "object"),
        ("/session/get", b"", 400, "'id' is a required"),
        ("/session/get", b'{"id": 1}', 400, "$.id"),
        ("/session/get", b'{"id": "a", "idd": 1}', 400, "idd"),
        ("/session/prompt", image, 400, "base64"),
        ("/session/get", b" " * 200_001, 413, "200,000 bytes"),
        ("/session/get", b'{"id": [' + b"[]," * 25_000 + b"[]]}", 413, "50,000 JSON values"),
        ("/session/get", b'{"id": [' + b'"",' * 60_000 + b'""]}', 413, "50,000 JSON values"),
        ("/session/get", b'{"id": "' + b',\\"' * 60_000, 400, "not usable JSON"),
        ("/session/get", b'{"id": ["' + b',\\"' * 60_000 + b'"]}', 400, "$.id"),
        ("/session/promt", b"{}", 404, "/session/prompt"),
        ("/events", b"{}", 405, "GET"),
    ]
    async with served(tmp_path, limits={"body": 200_000, "values": 50_000}) as api:
        for path, body, status, says in cases:
            response = await api.client.post(path, content=body, headers={**ANN, "content-type": "application/json"})
            assert (response.status_code, says in response.json()["message"]) == (status, True), response.text
        async with api.raw("/session/get", {"id": "x" * 200_000}) as undeclared:  # it has no Content-Length
            assert await undeclared.status() == 413
        assert (await api.client.get("/events?after=-1", headers=ANN)).status_code == 400


async def test_it_can_be_mounted_under_a_prefix(tmp_path):
    def mount(server):
        return Starlette(routes=[Mount("/agent/v1", server)]), "http://localhost/agent/v1"

    async with served(tmp_path, giving(saying("hi")), mount=mount) as api:
        assert (await api("tool.call", tool="say"))["content"] == "hi"
        document = (await api.client.get("/openapi.json", headers=ANN)).json()
    assert document["servers"] == [{"url": "/agent/v1"}]
    assert "/vcs/diff" not in document["paths"]
