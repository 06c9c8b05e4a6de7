"""A session's events are in one order for all workers, however long each gathers its own."""

import anyio
import pytest

from plugscope_api import StoreError, Tool, TurnFailed
from tests.agent.sessions.fakes import Fake, Gate, use
from tests.postgres import run_sql
from tests.server.clients import served, types
from tests.support import giving, opened, saying, until

STEP = ["step.started", "text.delta", "step.ended"]


async def report(input, call):
    call.progress("working")
    return "reported"


REPORTING = giving(Tool(name="report", execute=report))


@pytest.fixture
def slow_to_store(monkeypatch):
    """Nothing reaches the journal merely because time has passed."""
    monkeypatch.setattr("plugscope.kernel.journal._GATHER_SECONDS", 1000)


async def stored(journal):
    return [type for _, type, _, _ in (await journal.after(0)).entries]


async def test_what_two_workers_do_to_a_session_in_turn_is_stored_in_turn(tmp_path, shared_store, slow_to_store):
    gate, options = Gate(), {"store": shared_store, "ask": "queue", "config": {"permission": {"say": "ask"}}}
    first = Fake([use("hold")], "a", [use("say")], "c").plugin
    async with (
        opened(tmp_path, first, giving(gate.tool, saying("hi")), **options) as (host, one),
        opened(tmp_path, Fake("b").plugin, **options) as (other, two),
    ):
        journal, _ = host.journal(one), other.journal(two)
        id = (await one.session.create()).id
        await one.session.note(id, "Mind")
        await two.session.update(id, title="Given")
        await one.session.send(id, "a")
        await gate.reached.wait()
        b = await two.session.send(id, "b")
        gate.open.set()
        await two.session.wait(id, b.id)
        c = await one.session.send(id, "c")
        [question] = await until(two.permission.list)
        await until(lambda: "suspended" in str(run_sql(shared_store, "SELECT record FROM plugscope_turns")))
        await two.session.set_rules(id, [])
        await two.permission.reply(question.id, "once")
        await two.session.wait(id, c.id)
        call = ["turn.started", "step.started", "step.ended", "call.started"]
        assert await stored(journal) == [
            *("session.created", "session.noted", "session.updated"),
            *(*call, "call.ended", *STEP, "turn.ended"),
            *("turn.started", *STEP, "turn.ended", "session.idle"),
            *(*call, "permission.asked", "turn.suspended", "session.updated", "permission.answered"),
            *("turn.resumed", "call.started", "call.ended", *STEP),
            *("turn.ended", "session.idle"),
        ]


async def test_a_session_removed_under_another_workers_turn_leaves_no_event(tmp_path, shared_store, slow_to_store):
    gate = Gate()
    async with opened(tmp_path, store=shared_store) as (other, two):
        journal = other.journal(two)
        async with opened(tmp_path, Fake([use("hold")]).plugin, giving(gate.tool), store=shared_store) as (host, one):
            host.journal(one)
            id = (await one.session.create()).id
            await one.session.send(id, "Private")
            await gate.reached.wait()
            await two.session.remove(id)
        assert [type for _, type, subject, _ in (await journal.after(0)).entries if subject] == ["session.removed"]


async def test_a_host_that_keeps_no_journal_erases_a_removed_sessions_events(tmp_path, shared_store):
    async with opened(tmp_path, Fake().plugin, store=shared_store) as (host, here):
        host.journal(here)
        id = (await here.session.create()).id
        await here.session.prompt(id, "Private")
    async with opened(tmp_path, store=shared_store) as (_, here):
        await here.session.remove(id)
    assert id not in str(run_sql(shared_store, "SELECT * FROM plugscope_events"))


async def test_a_change_made_while_a_tool_runs_elsewhere_follows_its_start(tmp_path, shared_store, slow_to_store):
    gate = Gate()
    async with (
        opened(tmp_path, Fake([use("hold")]).plugin, giving(gate.tool), store=shared_store) as (host, one),
        opened(tmp_path, store=shared_store) as (other, two),
    ):
        journal, _ = host.journal(one), other.journal(two)
        id = (await one.session.create()).id
        await one.session.send(id, "Go")
        await gate.reached.wait()
        await two.session.note(id, "Mind")
        assert (await stored(journal))[-3:] == ["step.ended", "call.started", "session.noted"]
        gate.open.set()


async def test_a_worker_stores_the_events_of_a_turn_that_it_resumes_though_nobody_asked_it_to(tmp_path, shared_store):
    options = {"store": shared_store, "ask": "queue", "config": {"permission": {"say": "ask"}}}
    async with opened(tmp_path, Fake([use("say")]).plugin, giving(saying("hi")), **options) as (host, here):
        host.journal(here)
        turn = await here.session.send((await here.session.create()).id, "Go")
        [question] = await until(here.permission.list)
    async with opened(tmp_path, Fake().plugin, giving(saying("hi")), **options) as (host, here):
        await here.permission.reply(question.id, "once")
        await here.session.wait(turn.session_id, turn.id)
        assert (await stored(host.journal(here)))[-5:] == [*STEP, "turn.ended", "session.idle"]


async def test_an_operation_is_answered_once_its_events_are_stored(tmp_path, shared_store, slow_to_store):
    async with served(tmp_path, REPORTING, store=shared_store) as one, served(tmp_path, store=shared_store) as two:
        await one("tool.call", tool="report")
        await two("session.create")
        async with two.events(last_event_id=0) as events:
            assert types(await events.until("session.created")) == ["tool.progress", "session.created"]


async def test_the_turn_of_a_worker_that_died_ends_with_a_gap(tmp_path, shared_store, slow_to_store):
    gate = Gate()
    async with (
        opened(tmp_path, Fake([use("hold")]).plugin, giving(gate.tool), store=shared_store, recover=False) as (
            host,
            one,
        ),
        opened(tmp_path, store=shared_store) as (other, two),
    ):
        journal, id = other.journal(two), (await one.session.create()).id
        turn = await one.session.send(id, "Go")
        await gate.reached.wait()
        run_sql(shared_store, "UPDATE plugscope_claims SET expires = 0, holder = 'gone 1 elsewhere'")
        with pytest.raises(TurnFailed):
            await two.session.wait(id, turn.id)
        gate.open.set()
        await host.drain()  # the old holder finds that it has lost the turn, and adds nothing
        assert await stored(journal) == ["gap", "call.ended", "turn.ended", "session.idle"]


async def test_a_worker_that_stores_no_events_leaves_a_gap(tmp_path, shared_store):
    async with served(tmp_path, store=shared_store) as api, api.events() as events:
        async with opened(tmp_path, store=shared_store) as (host, _):
            await (await host.location(tmp_path, workspace="ann")).session.create()
        assert types(await events.until("gap")) == ["gap"]


async def test_what_the_store_refused_becomes_a_gap_with_no_further_event(tmp_path, monkeypatch):
    monkeypatch.setattr("plugscope.kernel.journal._RETRY_SECONDS", 0.01)
    store = tmp_path / "store.db"

    async with opened(tmp_path, REPORTING, store=store) as (host, here):
        journal = host.journal(here)
        run_sql(store, "ALTER TABLE plugscope_events RENAME TO away")
        await here.tool.call("report")
        await journal.flush()
        with pytest.raises(StoreError):
            await here.session.create()
        assert await here.session.list() == []
        run_sql(store, "ALTER TABLE away RENAME TO plugscope_events")
        await until(journal.last)
        [(_, type, _, record)] = (await journal.after(0)).entries
        assert (type, '"missed": 1' in record) == ("gap", True)


async def test_an_idle_journal_has_no_task(tmp_path):
    async with opened(tmp_path, Fake().plugin) as (host, here):
        await here.session.prompt((await here.session.create()).id, "Go")
        host.journal(await host.location(tmp_path, workspace="other"))  # all of a Host's share one task
        await host.settled()
        before = str(host.snapshot())
        journal = host.journal(here)
        await here.session.note((await here.session.create()).id, "Mind")
        await journal.flush()
        await anyio.wait_all_tasks_blocked()
        assert (str(host.snapshot()), await stored(journal)) == (before, ["session.created", "session.noted"])
