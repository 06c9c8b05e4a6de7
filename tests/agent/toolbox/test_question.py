"""The `question` tool, and the forms behind it."""

import pytest

from plugscope_api import Answers, Denied, FormField, FormOption, InvalidAnswers, Reject, Tool, ToolCall
from tests.agent.sessions.fakes import Fake, results, use
from tests.server.clients import served
from tests.support import giving, opened, until

ASKED = {
    "questions": [
        {"question": "Which store?", "header": "Store", "options": [{"label": "SQLite"}, {"label": "PostgreSQL"}]},
        {"question": "Which extras?", "multiple": True},
    ]
}


async def test_a_callback_is_shown_the_form_and_its_answers_reach_the_model(tools):
    given, seen = [Answers(["SQLite", ["mcp", "otel"]]), "always", Reject("Decide yourself.")], []
    async with tools(ask=lambda question: seen.append(question) or given.pop(0)) as tool:
        result = await tool.call("question", ASKED)
        assert result.content == "The user answered:\n\nWhich store?\nSQLite\n\nWhich extras?\nmcp; otel"
        assert (await tool.call("question", ASKED)).output.answers == ((), ())
        with pytest.raises(Denied, match="Decide yourself"):
            await tool.call("question", ASKED)
    assert seen[0].form[0] == FormField("Which store?", "Store", (FormOption("SQLite"), FormOption("PostgreSQL")))


async def test_it_is_not_offered_with_nobody_to_ask(tools):
    async with tools() as tool:
        assert await tool.get("question") is None


async def test_a_queued_form_suspends_its_turn_and_is_answered_after_a_restart(project, shared_store):
    options = {"store": shared_store, "ask": "queue"}
    async with opened(project, Fake([use("question", ASKED)]).plugin, **options) as (_, here):
        session = await here.session.create()
        turn = await here.session.send(session.id, "Go")

        async def suspended():
            return (await here.session.turns(session.id))[0].status == "suspended"

        await until(suspended)
    async with opened(project, Fake().plugin, **options) as (_, here):
        [question] = await here.permission.list()
        for wrong in (["SQLite"], [["SQLite", "PostgreSQL"], []], [[1], []], ["x" * 100_001, []]):
            with pytest.raises(InvalidAnswers):
                await here.permission.answer(question.id, wrong)
        await here.permission.answer(question.id, ["Redis", []])
        await here.session.wait(session.id, turn.id)
        [result] = results(await here.session.messages(session.id))
    assert result.metadata == {"answers": [["Redis"], []]}


async def test_filling_in_a_form_gives_no_permission(project):
    async def refund(cents: int, call: ToolCall) -> str:
        return call.answers[0][0]

    tool = Tool.of(refund, form=lambda input: [FormField(f"Why {input.cents}?")])
    plugins = giving(tool), Fake([use("refund", {"cents": 5})]).plugin
    async with opened(project, *plugins, ask="queue", config={"permission": {"refund": "ask"}}) as (_, here):
        session = await here.session.create()
        turn = await here.session.send(session.id, "Go")
        [approval] = await until(here.permission.list)
        with pytest.raises(InvalidAnswers, match="asks for permission"):
            await here.permission.answer(approval.id, ["yes"])
        await here.permission.reply(approval.id, "once")
        [form] = await until(here.permission.list)
        await here.permission.reply(form.id, "once", message="It broke.")
        await here.session.wait(session.id, turn.id)
        assert results(await here.session.messages(session.id))[0].content == "It broke."


async def test_a_form_is_answered_over_http(project):
    async with served(project, Fake([use("question", ASKED)]).plugin, ask="queue", grants=["*"]) as api:
        session = await api("session.create")
        turn = await api("session.send", id=session["id"], text="Go")
        [question] = await until(lambda: api("permission.list"))
        assert question["form"][0]["options"][1]["label"] == "PostgreSQL"
        assert await api.refusal("permission.answer", id=question["id"], answers=[]) == (409, "InvalidAnswers")
        await api("permission.answer", id=question["id"], answers=["SQLite", ["mcp", "otel"]])
        await api("session.wait", id=session["id"], turn_id=turn["id"])
        assert "mcp; otel" in str(await api("session.messages", id=session["id"]))
