"""The table of operations, over HTTP."""

import subprocess
import sys
from base64 import b64encode

import jsonschema_rs
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from plugscope import Location
from plugscope_api import Image, Method, ModelError, Plugin, Rpc, RpcError, Text, Tool, ToolError
from plugscope_api.surface import Attached
from tests.agent.sessions.fakes import Fake, use
from tests.server.clients import served
from tests.support import ROOT, giving, saying

ANN = {"authorization": "Bearer ann"}


def validator(document, schema):
    return jsonschema_rs.validator_for({**schema, "components": document["components"]}, offline=True)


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
                name: schema["properties"][name].get("enum", [session["id"]])[0] for name in schema["required"]
            }
            response = await api.client.post(path, json=arguments, headers=ANN)
            assert response.status_code in (200, 404, 409), (path, response.text)
            answer = described["responses"][str(response.status_code)]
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
        ("/session/get", b" " * 50_001, 413, "50,000 bytes"),
        ("/session/promt", b"{}", 404, "/session/prompt"),
        ("/events", b"{}", 405, "GET"),
    ]
    async with served(tmp_path, limits={"body": 50_000}) as api:
        for path, body, status, says in cases:
            response = await api.client.post(path, content=body, headers={**ANN, "content-type": "application/json"})
            assert (response.status_code, says in response.json()["message"]) == (status, True), response.text
        async with api.raw("/session/get", {"id": "x" * 50_000}) as undeclared:  # it has no Content-Length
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


def test_the_example_keeps_its_tenants_apart(tmp_path):
    done = subprocess.run([sys.executable, ROOT / "examples/tenants.py"], capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout.splitlines() == [
        "acme asks for its plan: 200 acme is on the gold plan",
        "zenith asks for its plan: 200 zenith is on the free plan",
        "zenith reads acme's session: 404 UnknownSession",
        "zenith reads acme's folder: 409 Denied",
        "a stranger lists sessions: 401 Unauthorized",
    ], done.stderr
