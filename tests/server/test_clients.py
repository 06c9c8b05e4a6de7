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


async def test_draining_refuses_new_runs_and_lets_one_that_is_under_way_end(tmp_path):
    gate = Gate()
    async with served(tmp_path, Fake([use("hold")]).plugin, giving(gate.tool)) as api:
        id = (await api("session.create"))["id"]
        async with api.events() as events, anyio.create_task_group() as tasks:
            await api("session.send", id=id, text="Go")
            await gate.reached.wait()
            assert await health(api) == [200, 200]
            tasks.start_soon(api.app.drain, 20)
            await anyio.wait_all_tasks_blocked()
            assert await api.refusal("session.send", id=id, text="More") == (503, "Unavailable")
            assert (await health(api), len(await api("session.turns", id=id))) == ([200, 503], 1)
            gate.open.set()
            assert (await events.until("turn.ended"))[-1]["turn"]["status"] == "completed"
            await events.until("the end")


async def health(api):
    """Asked as a probe does: with no token, and by an address."""
    answers = [await api.client.get(f"/health/{what}", headers={"host": "10.1.2.3"}) for what in ("live", "ready")]
    assert [answer.content for answer in answers] == [b"", b""]
    return [answer.status_code for answer in answers]


async def test_a_prompt_that_is_queued_on_a_stopping_worker_runs_on_another(tmp_path):
    gate, model = Gate(), Fake()
    options = {"store": tmp_path / "store.db", "timeouts": Timeouts(grace=0)}
    async with served(tmp_path, model.plugin, **options) as staying:
        prompt = {"id": (await staying("session.create"))["id"], "text": "Second", "key": "k"}
        async with served(tmp_path, Fake([use("hold")]).plugin, giving(gate.tool), **options) as leaving:
            await leaving("session.send", id=prompt["id"], text="First")
            await gate.reached.wait()
            async with leaving.raw("/session/prompt", prompt) as waiting:
                await until(lambda: run_sql(options["store"], "SELECT count(*) FROM plugscope_turns") == [(2,)])
                async with anyio.create_task_group() as drains:  # the shorter ends both
                    drains.start_soon(leaving.app.drain, 3600)
                    await anyio.wait_all_tasks_blocked()
                    await leaving.app.drain(0)
                assert await waiting.status() == 503
        assert (await staying("session.prompt", **prompt))["text"] == "done"
        assert [request.messages[-1].text for request in model.requests] == ["Second"]


async def test_a_suspended_turn_holds_no_slot_and_a_resumed_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr("plugscope.server.load._FIRST_LOOK_SECONDS", 0.01)
    gate = Gate()
    options = {"ask": "queue", "config": {"permission": {"hold": "ask"}}, "limits": {"runs": 1}}
    async with served(tmp_path, Fake(*[[use("hold")]] * 3).plugin, giving(gate.tool, saying("hi")), **options) as api:

        async def has_room():
            return (await api.post("tool.call", tool="say")).status_code == 200

        async def suspended():
            await events.until("turn.suspended")
            await until(has_room)

        ids = [(await api("session.create"))["id"] for _ in range(3)]
        here = await api.host.location(tmp_path, workspace="ann")
        async with api.events() as events:
            await api("session.send", id=ids[0], text="Go")
            await suspended()
            async with api.raw("/session/prompt", prompt := {"id": ids[1], "text": "Go", "key": "k"}):
                await suspended()
            async with api.raw("/session/prompt", prompt):  # as a client does that has timed out
                await anyio.wait_all_tasks_blocked()
                await until(has_room)
            await until(lambda: api.host.evict(here))  # so nothing waits for either, now that the client has gone

            async with api.raw("/session/prompt", {"id": ids[2], "text": "Go"}) as waiting:
                await suspended()
                await api("permission.reply", id=(await api("permission.list"))[-1]["id"], answer="once")
                await gate.reached.wait()
                await anyio.wait_all_tasks_blocked()
                assert not await has_room()
                gate.open.set()
                assert await waiting.status() == 200
        await until(has_room)
        assert [(await api("session.turns", id=id))[0]["status"] for id in ids] == [*["suspended"] * 2, "completed"]


async def test_stalled_streams_hold_only_so_many_bytes_and_others_go_on(tmp_path):
    async with served(tmp_path, reporting(1, text="x" * 200_000), limits={"tenant_bytes": 700_000}) as ann:
        bob = ann.of("bob")
        for each in (ann, bob):
            await each("tool.call", tool="report")
        async with ann.events(last_event_id=0, buffer=0) as stalled:
            await stalled.begin_to_read()
            async with ann.events(last_event_id=0) as refused, bob.events(last_event_id=0) as other:
                assert (await refused.until("tool.progress"), refused.last_id) == ([], "0")
                assert types(await other.until("tool.progress")) == ["tool.progress"]
            async with ann.raw("/session/create", {"title": "x" * 300_000}) as large:
                assert await large.status() == 429
            await ann("session.create")
            assert types(await stalled.until("session.created")) == ["tool.progress", "session.created"]
        assert await ann.refusal("session.messages", id="x" * 300_000) == (404, "UnknownSession")


async def test_what_a_stopping_worker_cancels_is_seen_to_end_on_another(tmp_path, shared_store):
    gate = Gate()
    options = {"store": shared_store, "timeouts": Timeouts(grace=0)}
    async with served(tmp_path, **options) as staying, staying.events() as events:
        async with served(tmp_path, Fake([use("hold")]).plugin, giving(gate.tool), **options) as leaving:
            await leaving("session.send", id=(await leaving("session.create"))["id"], text="Go")
            await gate.reached.wait()
        assert (await events.until("turn.ended"))[-1]["turn"]["status"] == "cancelled"
