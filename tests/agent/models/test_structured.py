"""Each protocol's own way of holding a reply to a schema."""

import json
from dataclasses import dataclass, field
from typing import Literal

import pytest
from jsonschema import Draft202012Validator

from plugscope.agent.builtins.providers.strict import for_anthropic, for_openai
from plugscope_api import TextDelta
from tests.agent.models.asking import ask, each_protocol, hooking, one_backend, served
from tests.agent.models.loopback import Loopback, says
from tests.support import opened

STRUCTURED = {"m": {"capabilities": {"structuredOutput": True}}}


@dataclass
class Line:
    sku: str
    count: int = 1


@dataclass
class Ticket:
    kind: Literal["refund", "question"]
    lines: list[Line] = field(default_factory=list)
    note: str | None = None


TICKET = Ticket("refund", [Line("a", 2)])
ANSWER = '{"kind": "refund", "lines": [{"sku": "a", "count": 2}], "note": null}'


def format_of(body):
    chat = body.get("response_format", {}).get("json_schema")
    return chat or body.get("text", body.get("output_config", {})).get("format")


def by_either(request):
    return says(ANSWER) if format_of(request.body) else says(calls=[("final_answer", ANSWER)])


@each_protocol
async def test_an_answer_is_asked_for_by_a_strict_schema_and_streams(tmp_path, protocol):
    async with served(tmp_path, protocol, says(ANSWER), models=STRUCTURED) as (server, here):
        session = await here.session.create(model="local/m#high")
        async with await here.session.stream(session.id, "Hi", output=Ticket) as events:
            deltas = [event.text async for event in events if isinstance(event, TextDelta)]
            assert (await events.reply()).output == TICKET
    assert (len(deltas), "".join(deltas)) == (2, ANSWER)
    [request] = server.requests
    format = format_of(request.body)
    assert protocol == "anthropic" or format["strict"]
    assert "final_answer" not in str(request.body)
    assert '"high"' in json.dumps(request.body)
    assert Draft202012Validator(format["schema"]).is_valid(json.loads(ANSWER))
    assert not Draft202012Validator(format["schema"]).is_valid(json.loads(ANSWER) | {"more": 1})


@one_backend
@pytest.mark.parametrize("vendor", ["openai", "anthropic"])
async def test_only_the_vendor_itself_is_trusted_with_a_schema(tmp_path, monkeypatch, vendor):
    def divert(event):
        event.base_url = server.url

    with Loopback(by_either) as server:
        for address in ("", server.url):
            monkeypatch.setenv(f"{vendor.upper()}_BASE_URL", address)
            config = {"model": f"{vendor}/m", "providers": {vendor: {"settings": {"apiKey": "fake"}}}}
            async with opened(tmp_path, hooking("model.request", divert), config=config) as (_, here):
                assert (await ask(here, output=Ticket)).output == TICKET
    assert [bool(format_of(request.body)) for request in server.requests] == [True, False]


@one_backend
@each_protocol
async def test_an_answer_of_no_fixed_shape_is_not_narrowed(tmp_path, protocol):
    def reply(request):
        return says('{"a": 1}') if format_of(request.body) else says(calls=[("final_answer", {"a": 1})])

    async with served(tmp_path, protocol, reply, models=STRUCTURED) as (server, here):
        assert (await ask(here, output=dict[str, int])).output == {"a": 1}
    [request] = server.requests
    assert format_of(request.body) is None if protocol == "anthropic" else not format_of(request.body)["strict"]


def record(required=("a",), **properties):
    return {"type": "object", "properties": properties, "required": [*required]}


def test_what_a_vendor_cannot_enforce_is_told_in_words():
    fields = {"type": "string", "minLength": 2, "format": "uri", "description": "Where"}
    either = {"oneOf": [{"$ref": "#/$defs/N", "description": "How many"}, {"type": "null"}], "default": None}
    schema = record(a=fields, title=either) | {"$defs": {"N": {"type": "integer", "minimum": 1}}}
    openai, anthropic = for_openai(schema)["schema"], for_anthropic(schema)["schema"]
    told = {"type": "string", "description": 'Where\n\n{"minLength": 2, "format": "uri"}'}
    assert openai["properties"]["a"] == anthropic["properties"]["a"] == told
    assert (openai["required"], anthropic["required"]) == (["a", "title"], ["a"])
    assert openai["properties"]["title"]["anyOf"][0] == {"anyOf": [{"$ref": "#/$defs/N"}], "description": "How many"}
    assert openai["$defs"]["N"] == {"type": "integer", "minimum": 1}
    assert anthropic["$defs"]["N"] == {"type": "integer", "description": '{"minimum": 1}'}


@pytest.mark.parametrize(
    "loose",
    [
        {},
        True,
        {"type": "object"},
        {"type": "array"},
        {"type": "array", "prefixItems": [{"type": "string"}]},
        {"type": ["object", "null"], "properties": {}, "additionalProperties": {"type": "string"}},
        {"allOf": [{"type": "string"}]},
    ],
)
def test_a_schema_that_allows_more_than_a_strict_one_could_is_sent_as_it_is(loose):
    assert for_openai(record(a=loose)) == {"name": "answer", "strict": False, "schema": record(a=loose)}
    assert for_anthropic(record(a=loose)) is None


def test_openai_is_not_made_to_invent_a_field_that_has_no_default():
    assert not for_openai(record((), a={"type": "string"}))["strict"]
