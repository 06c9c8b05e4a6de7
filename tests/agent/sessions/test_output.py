"""Typed answers."""

import json
from typing import Literal

import pytest
from attrs import field, frozen, validators

from plugscope_api import ModelError, ModelReply, OutputError, StepRetried, Text, TextDelta, TurnEnded, Usage
from tests.agent.models.asking import ask, each_protocol, one_backend, served
from tests.agent.models.loopback import refuses, says
from tests.agent.sessions.fakes import Fake, agents, hooking, results, statuses, use
from tests.support import giving, opened, saying

pytestmark = one_backend  # nothing here depends on the event loop
each_way = pytest.mark.parametrize("native", [True, False])


@frozen
class Ticket:
    title: str
    priority: int = field(validator=validators.le(3))


GOOD, TICKET = {"title": "Lost", "priority": 2}, Ticket("Lost", 2)


def answer(data):
    """A reply that answers in whichever way it was asked to."""

    async def reply(request):
        return json.dumps(data) if request.output else [use("final_answer", json.dumps(data))]

    return reply


@each_way
async def test_an_answer_follows_ordinary_calls_and_is_stored_as_text(tmp_path, native):
    model = Fake([use("say")], answer(GOOD), structured_output=native)
    async with opened(tmp_path, model.plugin, giving(saying("hi"))) as (_, here):
        session, events = await here.session.create(), await here.event.subscribe(TextDelta)
        reply = await here.session.prompt(session.id, "go", output=Ticket)
        assert (reply.output, json.loads(reply.text), reply.steps) == (TICKET, GOOD, 2)
        assert (await anext(events)).text == reply.text
        assert await statuses(here, session) == (["completed"], ["completed"])
        assert (await here.session.prompt(session.id, "thanks")).output is None
    shown = [(bool(each.output), "final_answer" in [tool.id for tool in each.tools]) for each in model.requests]
    assert shown == [(native, not native)] * 2 + [(False, False)]


@each_way
async def test_any_type_can_be_asked_for_though_a_provider_is_shown_an_object(tmp_path, native):
    cases = [
        (list[Ticket], {"value": [GOOD]}, [TICKET]),
        (Literal["spam", "ham"], {"value": "ham"}, "ham"),
        (Ticket | None, {"value": None}, None),
        (dict[str, int], {"value": 1}, {"value": 1}),
        ({"type": "array", "items": {"type": "integer"}}, {"value": [1]}, [1]),
    ]
    model = Fake(*[answer(data) for _, data, _ in cases for _ in "ab"], structured_output=native)
    async with opened(tmp_path, model.plugin) as (_, here):
        for kind, _, expected in cases:
            assert (await ask(here, output=kind)).output == expected
            assert (await here.session.generate("go", output=kind)).output == expected
    assert {(each.output or each.tools[-1].input)["type"] for each in model.requests} == {"object"}


@each_way
async def test_a_misfit_goes_back_through_the_hooks_with_its_fault_and_is_not_stored(tmp_path, native):
    hooked = []
    replies = "Sure!", answer(GOOD | {"priority": 9}), answer(GOOD)
    model, hook = Fake(*replies, structured_output=native), hooking("request", lambda event: hooked.append(event))
    async with opened(tmp_path, model.plugin, hook) as (_, here):
        session, events = await here.session.create(), await here.event.subscribe((StepRetried, TurnEnded))
        assert (await here.session.prompt(session.id, "go", output=Ticket)).output == TICKET
        assert [each.text for each in await here.session.messages(session.id)] == ["go", json.dumps(GOOD)]
        assert [type(await anext(events)) for _ in range(3)] == [StepRetried, StepRetried, TurnEnded]
    _, _, first, _, second = model.requests[2].messages
    assert ("not JSON" in first.text, "must be <= 3" in second.text, second.synthetic) == (True, True, True)
    assert hooked[2].messages[-1].text == second.text


async def test_misfits_are_bounded_over_the_whole_turn_and_then_fail_typed(tmp_path):
    spent = ModelReply((Text("no"),), Usage(10, 1, cost=0.5))
    model = Fake(spent, [use("say")], spent, spent)
    async with opened(tmp_path, model.plugin, giving(saying("hi"))) as (_, here):
        session = await here.session.create()
        turn = await here.session.send(session.id, "go", output=Ticket)
        with pytest.raises(OutputError, match="3 answers did not fit"):
            await here.session.wait(session.id, turn.id)
        assert len(model.requests) == 4
        assert (await here.session.get(session.id)).usage == Usage(30, 3, cost=1.5)
        assert (await here.session.prompt(session.id, "never mind")).text == "done"


@pytest.mark.parametrize(
    ("reply", "why"), [(ModelReply((Text("No."),), finish="refusal"), "refused"), ([use("say")], "step limit")]
)
async def test_a_turn_that_ends_with_no_answer_says_why(tmp_path, reply, why):
    async with opened(tmp_path, Fake(reply).plugin, giving(saying("hi")), agents(build={"steps": 1})) as (_, here):
        with pytest.raises(OutputError, match=why):
            await ask(here, output=Ticket)


async def test_a_prompt_that_a_filter_refused_is_left_out_of_the_next_typed_turn(tmp_path):
    model = Fake(ModelReply((), finish="refusal"), answer(GOOD))
    async with opened(tmp_path, model.plugin) as (_, here):
        session = await here.session.create()
        with pytest.raises(OutputError):
            await here.session.prompt(session.id, "flagged", output=Ticket)
        assert (await here.session.prompt(session.id, "harmless", output=Ticket)).output == TICKET
    assert "flagged" not in repr(model.requests[1].messages)


async def test_an_answer_beside_a_call_waits_for_its_result_and_takes_no_tools_name(tmp_path):
    early = [use("final_answer", id="a"), use("final_answer_", GOOD | {"title": "Guess"}, id="b")]
    model = Fake(early, [Text("Here it is."), use("final_answer_", GOOD)])
    async with opened(tmp_path, model.plugin, giving(saying("mine", "final_answer"))) as (_, here):
        assert (await ask(here, output=Ticket)).output == TICKET
    assert [result.content for result in results(model.requests[1].messages)] == ["mine"]


async def test_a_model_that_takes_no_tools_is_told_the_schema(tmp_path):
    model = Fake(json.dumps(GOOD), tools=False)
    async with opened(tmp_path, model.plugin) as (_, here):
        assert (await ask(here, output=Ticket)).output == TICKET
    assert '"priority"' in model.requests[0].system[-1]


async def test_a_fallback_is_asked_in_its_own_way(tmp_path):
    first, second = Fake(ModelError("down"), structured_output=True), Fake(answer(GOOD), id="other")
    async with opened(tmp_path, first.plugin, second.plugin) as (_, here):
        assert (await ask(here, output=Ticket, model=["fake/one", "other/one"])).output == TICKET
    assert (bool(first.requests[0].output), second.requests[0].output) == (True, None)


@each_protocol
async def test_a_schema_that_a_provider_refuses_goes_by_a_tool_from_then_on(tmp_path, protocol):
    by_tool, native = says(calls=[("final_answer", GOOD)]), says('{"value": 1}')
    replies = refuses(400, "Invalid schema for response_format"), by_tool, by_tool, native
    models = {"m": {"capabilities": {"structuredOutput": True}}}
    async with served(tmp_path, protocol, *replies, models=models) as (server, here):
        assert [(await here.session.generate("go", output=kind)).output for kind in (Ticket, Ticket, int)] == [
            TICKET,
            TICKET,
            1,
        ]
    assert ["json_schema" in str(each.body) for each in server.requests] == [True, False, False, True]
