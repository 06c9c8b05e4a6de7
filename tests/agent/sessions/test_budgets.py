"""Budgets, and what a turn keeps when it goes on elsewhere."""

import json

import pytest

from plugscope_api import (
    Budget,
    BudgetExceeded,
    Cost,
    ModelError,
    ModelReply,
    SessionError,
    Text,
    Tool,
    TurnFailed,
    Usage,
)
from tests.agent.models.asking import ask, one_backend
from tests.agent.sessions.desk import reaches
from tests.agent.sessions.fakes import Fake, hooking, statuses, use
from tests.server.clients import served
from tests.support import giving, opened, saying

DOLLAR_A_TOKEN = Cost(1e6, 1e6)
DELEGATE = use("subagent", {"agent": "general", "prompt": "go"})


def spending(tokens, part=None):
    return ModelReply((part or Text("done"),), Usage(tokens))


@pytest.mark.parametrize("budget", [Budget(tokens=25), Budget(cost=25)])
async def test_a_turn_that_passes_its_budget_runs_nothing_more_and_the_session_goes_on(tmp_path, budget):
    model = Fake(*[spending(10, use("say"))] * 3, spending(25), spending(26), cost=DOLLAR_A_TOKEN)
    async with opened(tmp_path, model.plugin, giving(saying("hi"))) as (_, here):
        session = await here.session.create()
        with pytest.raises(BudgetExceeded, match=r"30 .* of \$?25"):
            await here.session.prompt(session.id, "go", budget=budget)
        assert await statuses(here, session) == (["completed", "completed", "cancelled"], ["failed"])
        assert (await here.session.prompt(session.id, "go", budget=budget)).text == "done"
        with pytest.raises(BudgetExceeded):
            await here.session.generate("go", budget=budget)


async def test_a_budget_that_is_used_up_allows_no_retry_or_fallback(tmp_path):
    async def costly_failure(request):
        request.on_usage(Usage(10))
        return ModelError("down")

    model = Fake(costly_failure)
    async with opened(tmp_path, model.plugin) as (_, here):
        with pytest.raises(BudgetExceeded):
            await ask(here, model=["fake/one", "fake/two"], budget=Budget(tokens=10))
    assert len(model.requests) == 1


async def test_an_unknown_price_is_not_free_and_an_uncounted_reply_is_estimated(tmp_path):
    async with opened(tmp_path, Fake(spending(1), spending(1), "word " * 1000).plugin) as (_, here):
        session = await here.session.create()
        with pytest.raises(BudgetExceeded, match="price is not known"):
            await here.session.prompt(session.id, "go", budget=Budget(cost=1000))
        assert (await here.session.get(session.id)).usage == Usage(1, cost=None)
        await ask(here, budget=Budget(tokens=1000))
        with pytest.raises(BudgetExceeded, match="tokens"):
            await ask(here, budget=Budget(tokens=1000))
        assert (await ask(here, model="script/default", budget=Budget(cost=0.01))).replay


async def test_subagents_share_the_budget_and_keep_their_own_totals(tmp_path, shared_store):
    model = Fake(spending(10, DELEGATE), spending(10, DELEGATE), *[spending(10, use("say"))] * 9)
    async with opened(tmp_path, model.plugin, giving(saying("hi")), store=shared_store) as (_, here):
        session = await here.session.create()
        with pytest.raises(BudgetExceeded, match="40 tokens"):
            await here.session.prompt(session.id, "go", budget=Budget(tokens=35))
        [child] = await here.session.list(parent_id=session.id)
        assert [(await here.session.get(each.id)).usage.input for each in (session, child)] == [10, 10]
    assert len(model.requests) == 4


async def test_a_summary_and_a_tools_own_requests_count(tmp_path):
    async def aside(input, call):
        return (await here.session.generate("aside")).text

    full = ModelReply((Text("a" * 1200),), Usage(input=900))
    model = Fake(full, spending(10), spending(10, use("aside")), spending(10), context_limit=1000)
    async with opened(tmp_path, model.plugin, giving(Tool(name="aside", execute=aside))) as (_, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "first")
        with pytest.raises(BudgetExceeded, match="30 tokens"):
            await here.session.prompt(session.id, "second", budget=Budget(tokens=30))
        assert (await here.session.get(session.id)).usage.input == 930
    assert [request.origin.kind for request in model.requests] == ["primary", "compaction", "primary", "generate"]


async def approved_on_another_worker(directory, store, before, after, **options):
    """The reply and the totals of a turn that was suspended under one model and resumed under another."""
    common = {"store": store, "ask": "queue", "config": {"permission": {"say": "ask"}}}
    async with opened(directory, before.plugin, giving(saying("hi")), **common) as (_, here):
        turn = await here.session.send((await here.session.create()).id, "go", **options)
        await reaches(here, turn, "suspended")
    async with opened(directory, after.plugin, giving(saying("hi")), **common) as (_, here):
        [question] = await here.permission.list()
        await here.permission.reply(question.id, "once")
        return await here.session.wait(turn.session_id, turn.id), (await here.session.get(turn.session_id)).usage


@one_backend
async def test_a_budget_binds_a_subagent_that_resumes_on_another_worker(tmp_path, shared_store, anyio_backend):
    before, after = Fake(spending(10, DELEGATE), spending(10, use("say"))), Fake(spending(10), spending(10))
    with pytest.raises(BudgetExceeded, match="30 tokens"):
        await approved_on_another_worker(tmp_path, shared_store, before, after, budget=Budget(tokens=25))
    assert len(after.requests) == 1


@one_backend
async def test_a_turn_resumes_with_its_fallback_its_output_and_its_usage(tmp_path, shared_store, anyio_backend):
    before = Fake(ModelError("down"), spending(10, use("say")))
    after = Fake(spending(10, Text("[0.5]")), spending(10, use("final_answer", {"value": [1]})))
    options = {"model": ["fake/one", "fake/two"], "output": list[int], "budget": Budget(tokens=30)}
    reply, totals = await approved_on_another_worker(tmp_path, shared_store, before, after, **options)
    assert (reply.output, reply.model, reply.steps, reply.usage, totals) == ([1], "fake/two", 2, Usage(30), Usage(30))


@one_backend
async def test_output_fallbacks_budgets_and_refusals_cross_http(tmp_path, anyio_backend):
    def refuse(event):
        if event.messages[-1].text == "forbidden":
            raise SessionError("Your plan has run out.")

    model = Fake(ModelError("down"), json.dumps("ham"), spending(11), "no", "no", "no")
    async with served(tmp_path, model.plugin, hooking("request", refuse)) as api:
        id, output = (await api("session.create"))["id"], {"enum": ["spam", "ham"]}
        reply = await api("session.prompt", id=id, text="go", output=output, model=["fake/one", "fake/two"])
        assert (reply["output"], reply["model"]) == ("ham", "fake/two")
        assert (await api.refusal("session.prompt", id=id, text="go", budget={"tokens": 10}))[1] == "BudgetExceeded"
        assert (await api.refusal("session.generate", text="go", output=output))[1] == "OutputError"
        refused = await api.post("session.prompt", id=id, text="forbidden")
        assert (refused.status_code // 100, refused.json()["type"]) == (4, "SessionError")
        assert "plan has run out" in refused.text


@one_backend
@pytest.mark.parametrize("name", ["title", "context", "request", "model.request", "retry", "idle"])
async def test_a_hook_refuses_a_turn_with_an_error_of_its_own(tmp_path, anyio_backend, name):
    class OverQuota(SessionError):
        pass

    def refuse(event):
        raise OverQuota("Your plan has run out.")

    model = Fake(*[ModelError("down")] * 2 * (name == "retry"))
    async with opened(tmp_path, model.plugin, hooking(name, refuse)) as (_, here):
        session = await here.session.create()
        with pytest.raises(OverQuota) as raised:
            await here.session.prompt(session.id, "go")
        assert not hasattr(raised.value, "__notes__")
        with pytest.raises(TurnFailed, match="plan has run out"):
            await here.session.wait(session.id, (await here.session.send(session.id, "go")).id)
        turns = await here.session.turns(session.id)
    assert [(turn.status, turn.error_type) for turn in turns] == [("failed", "OverQuota")] * 2
