import pytest

from plugscope_api import Rule, UnknownSession
from tests.agent.sessions.fakes import Fake, Gate, results, texts, use
from tests.support import giving, opened, saying

DENY = Rule("say", "*", "deny")


@pytest.fixture
def anyio_backend():
    return "asyncio"  # what these try is the SQL


async def test_a_fork_goes_its_own_way_and_outlasts_its_source(tmp_path, shared_store):
    model = Fake("1", "2", "other")
    async with opened(tmp_path, model.plugin, store=shared_store) as (_, here):
        source = await here.session.create(model="fake/two", rules=[DENY], owner="ann", metadata={"k": 1})
        for text in "ab":
            await here.session.prompt(source.id, text)
        await here.session.note(source.id, "note")
        history = await here.session.messages(source.id)
        fork, whole = await here.session.fork(source.id, at=history[1].id), await here.session.fork(source.id)
        with pytest.raises(UnknownSession, match="no message"):
            await here.session.fork(source.id, at="msg_x")
        await here.session.remove(source.id)

        assert (fork.model, fork.rules, fork.owner, fork.title) == ("fake/two", (DENY,), "ann", "a")
        assert await here.session.list(owner="ann", metadata={"k": 1}) == [whole, fork]
        assert await here.session.messages(whole.id) == history
        await here.session.prompt(fork.id, "c")
        assert texts(model.requests[-1].messages) == ["a", "1", "c"]


async def test_a_step_is_copied_with_all_its_results_or_not_at_all(tmp_path, shared_store):
    gate, model = Gate(), Fake([use("say", id="1"), use("say", id="2")], [use("say"), use("hold")])
    async with opened(tmp_path, model.plugin, giving(gate.tool, saying("x")), store=shared_store) as (_, here):
        source = await here.session.create()
        await here.session.send(source.id, "go")
        await gate.reached.wait()
        _, calls, result, _, unfinished, *_ = await here.session.messages(source.id)
        for at in (calls.id, result.id, unfinished.id, None):
            copied = await here.session.messages((await here.session.fork(source.id, at=at)).id)
            assert (len(copied), [each.id for each in results(copied)]) == (4, ["1", "2"])
        gate.open.set()


async def test_a_fork_has_the_summary_only_if_that_tells_of_nothing_later(tmp_path, shared_store):
    model = Fake("1", "2", "the summary", "3")
    async with opened(tmp_path, model.plugin, store=shared_store) as (_, here):
        id = (await here.session.create()).id
        await here.session.prompt(id, "a")
        await here.session.prompt(id, "b")
        await here.session.compact(id)
        await here.session.prompt(id, "c")
        history = await here.session.messages(id)

        await here.session.prompt((await here.session.fork(id, at=history[1].id)).id, "early")
        assert texts(model.requests[-1].messages) == ["a", "1", "early"]
        await here.session.prompt((await here.session.fork(id)).id, "late")
        summary, *rest = texts(model.requests[-1].messages)
        assert summary.endswith("the summary") and rest == ["c", "3", "late"]


async def test_the_fork_of_a_child_stays_bound_by_the_parent(tmp_path):
    async with opened(tmp_path) as (_, here):
        parent, own = await here.session.create(), Rule("edit", "*", "deny")
        fork = await here.session.fork((await here.session.create(parent_id=parent.id, rules=[own])).id)
        await here.session.set_rules(parent.id, [DENY])
        assert (await here.session.get(fork.id)).rules == (DENY, own)
        await here.session.remove(parent.id)
        assert await here.session.get(fork.id) is None
