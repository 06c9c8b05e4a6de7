"""Event streams, and clients that are slow, vanish or ask too much."""

import anyio

from plugscope import Timeouts
from plugscope_api import Tool
from tests.agent.sessions.fakes import Fake, Gate, use
from tests.postgres import run_sql
from tests.server.clients import served, types
from tests.support import giving, opened, saying, until


def reporting(times, **metadata):
    async def report(input, call):
        for number in range(times):
            call.progress(str(number), **metadata)
        return "reported"

    return giving(Tool(name="report", execute=report))


async def test_a_stream_resumes_on_another_worker_with_nothing_missed_or_repeated(tmp_path, shared_store):
    gate = Gate()
    async with (
        served(tmp_path, Fake([use("hold")]).plugin, giving(gate.tool), store=shared_store) as one,
        served(tmp_path, store=shared_store) as two,
    ):
        async with one.events() as first:
            id = (await one("session.create"))["id"]
            await one("session.send", id=id, text="Go")
            before = await first.until("call.started")
        gate.open.set()
        await two("session.create")
        async with two.events(last_event_id=first.last_id, query=f"session_id={id}") as second:
            after = await second.until("session.idle")
        assert types(after) == ["call.ended", "step.started", "text.delta", "step.ended", "turn.ended", "session.idle"]
        async with two.events(query=f"after=0&session_id={id}") as whole:
            assert await whole.until("session.idle") == before + after


async def test_a_stream_says_how_many_events_can_no_longer_be_had(tmp_path, shared_store, monkeypatch):
    monkeypatch.setattr("plugscope.kernel.journal.KEPT", 300)
    async with served(tmp_path, reporting(699), store=shared_store) as api:
        await api("tool.call", tool="report")
        await api("session.create")
        await until(lambda: run_sql(shared_store, "SELECT last FROM plugscope_journals") == [(700,)])
        async with api.events(last_event_id=10) as events:
            gap, *kept, _ = await events.until("session.created")
        assert (gap["type"], gap["missed"]) == ("gap", 390)
        assert [int(event["message"]) for event in kept] == [*range(400, 699)]
        assert run_sql(shared_store, "SELECT count(*) FROM plugscope_events") == [(300,)]
        async with api.events(last_event_id=9999) as events:  # from a store that has since been replaced
            assert (types(await events.until("gap")), events.last_id) == (["gap"], "700")


async def test_an_event_that_is_not_json_is_a_gap_and_the_stream_goes_on(tmp_path):
    async with served(tmp_path, reporting(1, odd=object())) as api, api.events() as events:
        await api("tool.call", tool="report")
        await api("session.create")
        assert types(await events.until("session.created")) == ["gap", "session.created"]


async def test_only_granted_events_are_shown(tmp_path):
    grants = ["tool.call", "session.create", "event:session.*"]
    async with served(tmp_path, reporting(3), grants=grants) as api, api.events() as events:
        await api("tool.call", tool="report")
        await api("session.create")
        assert types(await events.until("session.created")) == ["session.created"]


async def test_a_removed_sessions_events_go_with_it(tmp_path, store):
    async with served(tmp_path, Fake().plugin, store=store) as api, api.events() as live:
        id = (await api("session.create"))["id"]
        await api("session.prompt", id=id, text="Private")
        await api("session.remove", id=id)
        await live.until("session.removed")
        async with api.events(last_event_id=0) as events:
            assert types(await events.until("session.removed")) == ["session.removed"]


async def test_a_host_that_serves_nothing_stores_no_events(tmp_path, shared_store):
    async with opened(tmp_path, Fake().plugin, store=shared_store) as (_, here):
        await here.session.prompt((await here.session.create()).id, "Go")
    assert run_sql(shared_store, "SELECT count(*) FROM plugscope_events") == [(0,)]


async def test_a_client_that_stops_reading_stalls_nothing_and_misses_nothing(tmp_path):
    async with served(tmp_path, reporting(2000)) as api, api.events(buffer=0) as slow, api.events() as quick:
        for _ in range(3):  # more than a subscriber's backlog holds
            await api("tool.call", tool="report")
            await api("session.create")
            assert len(await quick.until("session.created")) == 2001
        for _ in range(3):
            assert len(await slow.until("session.created")) == 2001


async def test_a_prompt_outlives_its_client_who_can_ask_again_by_key(tmp_path):
    gate = Gate()
    async with served(tmp_path, Fake([use("hold")], "Kept").plugin, giving(gate.tool)) as api:
        prompt = {"id": (await api("session.create"))["id"], "text": "Go", "key": "k"}
        async with api.raw("/session/prompt", prompt) as connection:
            await gate.reached.wait()
            connection.gone.set()
        gate.open.set()
        assert ((await api("session.prompt", **prompt))["text"], gate.runs) == ("Kept", 1)


async def test_runs_are_limited_until_their_turns_end_and_can_still_be_interrupted(tmp_path):
    gate = Gate()
    plugins = (Fake([use("hold")], [use("hold")]).plugin, giving(gate.tool, saying("hi")))
    async with served(tmp_path, *plugins, limits={"tenant_runs": 2, "runs": 3}) as ann:
        bob = ann.of("bob")
        hers, his = (await ann("session.create"))["id"], (await bob("session.create"))["id"]
        for _ in range(2):
            await ann("session.send", id=hers, text="Go")
        assert await ann.refusal("tool.call", tool="say") == (429, "TooMany")
        await bob("session.send", id=his, text="Go")
        assert await bob.refusal("session.send", id=his, text="Go") == (429, "TooMany")
        await ann("session.interrupt", id=hers)

        async def has_room():
            return (await ann.post("tool.call", tool="say")).status_code == 200

        await until(has_room)
        assert len(await bob("session.turns", id=his)) == 1
        gate.open.set()


async def test_watchers_are_limited_and_one_that_leaves_makes_room(tmp_path):
    async with served(tmp_path, limits={"tenant_watchers": 1}) as api, api.events() as first:
        assert await api.refusal("session.wait", id="s", turn_id="t") == (429, "TooMany")
        first.gone.set()
        await first.until("the end")
        assert await api.refusal("session.wait", id="s", turn_id="t") == (404, "UnknownSession")


async def test_a_stream_ends_in_time_and_leaves_its_client_a_place_to_resume_from(tmp_path):
    async with served(tmp_path, limits={"stream": 0.05}) as api, api.events() as events:
        assert (await events.until("the end"), events.last_id) == ([], "0")


async def test_draining_refuses_new_runs_and_lets_a_waiting_one_be_approved_and_end(tmp_path):
    options = {"ask": "queue", "config": {"permission": {"say": "ask"}}}
    async with served(tmp_path, Fake([use("say")]).plugin, giving(saying("hi")), **options) as api:
        id = (await api("session.create"))["id"]
        async with api.events() as events, anyio.create_task_group() as tasks:
            await api("session.send", id=id, text="Go")
            asked = (await events.until("permission.asked"))[-1]
            tasks.start_soon(api.app.drain, 20)
            await anyio.wait_all_tasks_blocked()
            assert await api.refusal("session.send", id=id, text="More") == (503, "Unavailable")
            await api("permission.reply", id=asked["question"]["id"], answer="once")
            assert (await events.until("turn.ended"))[-1]["turn"]["status"] == "completed"
            await events.until("the end")


async def test_what_a_stopping_worker_cancels_is_seen_to_end_on_another(tmp_path, shared_store):
    gate = Gate()
    options = {"store": shared_store, "timeouts": Timeouts(grace=0)}
    async with served(tmp_path, **options) as staying, staying.events() as events:
        async with served(tmp_path, Fake([use("hold")]).plugin, giving(gate.tool), **options) as leaving:
            await leaving("session.send", id=(await leaving("session.create"))["id"], text="Go")
            await gate.reached.wait()
        assert (await events.until("turn.ended"))[-1]["turn"]["status"] == "cancelled"
