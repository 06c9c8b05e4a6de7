import json

import pytest
from attrs import frozen

from plugscope.agent.grants import GRANTS
from plugscope_api import Budget, BudgetExceeded, File, ModelError, ModelReply, OutputError, SessionError, Text, Usage
from tests.agent.sessions.fakes import Fake, hooking, use
from tests.support import opened


@frozen
class Ticket:
    subject: str


async def test_a_prompt_hook_imposes_models_and_a_budget_on_a_caller_with_no_grants(tmp_path):
    def govern(event):
        event.models, event.budget = ["fake/one", "fake/unlisted"], Budget(tokens=10)

    model = Fake(ModelError("down"), ModelReply((Text("long"),), Usage(output=11)))
    async with opened(tmp_path, model.plugin, hooking("prompt", govern)) as (_, here):
        token = GRANTS.set(())
        with pytest.raises(BudgetExceeded):
            await here.session.prompt((await here.session.create()).id, "go", budget=Budget(tokens=10**6))
        GRANTS.reset(token)
    assert [request.model.id for request in model.requests] == ["fake/one", "fake/unlisted"]


async def test_another_worker_makes_the_stored_answer_into_the_class_that_it_names(tmp_path, shared_store):
    pdf = File("application/pdf", b"%PDF-1.4\n%%EOF", "receipt.pdf")
    model = Fake([use("final_answer", json.dumps({"subject": "kettle"}))])
    async with opened(tmp_path, model.plugin, store=shared_store) as (_, here):
        id = (await here.session.create()).id
        turn = await here.session.send(id, "go", output=Ticket, attachments=[pdf], key="k")
        await here.session.settled(id)
    async with opened(tmp_path, store=shared_store) as (_, there):
        assert (await there.session.wait(id, turn.id, output=Ticket)).output == Ticket("kettle")
        assert (await there.session.wait(id, turn.id)).output == {"subject": "kettle"}
        assert (await there.session.prompt(id, "go", output=Ticket, attachments=[pdf], key="k")).output.subject
        assert (await there.session.messages(id))[0].parts == (Text("go"), pdf)
        with pytest.raises(OutputError, match="does not fit"):
            await there.session.wait(id, turn.id, output=list[Ticket])
        with pytest.raises(SessionError, match="different prompt"):
            await there.session.prompt(id, "go", attachments=[pdf], key="k")


async def test_options_that_cannot_be_used_are_refused_before_anything_is_stored(tmp_path):
    async with opened(tmp_path, Fake().plugin) as (_, here):
        id = (await here.session.create()).id
        for kind, said, options in [
            (SessionError, "not a usable JSON Schema", {"output": {"type": "thing"}}),
            (SessionError, "at most 20", {"model": ["fake/one"] * 21}),
            (ModelError, "nobody", {"model": ["fake/one", "nobody/x"]}),
            (SessionError, "cut off", {"attachments": [File("application/pdf", b"%PDF-1.4")]}),
            (TypeError, "is a Budget", {"budget": 50_000}),
        ]:
            with pytest.raises(kind, match=said):
                await here.session.send(id, "go", **options)
        assert await here.session.turns(id) == []
