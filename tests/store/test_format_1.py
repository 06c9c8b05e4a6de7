"""A store that commit 83660e4 wrote, and was killed over. format_1/write.py says what is in it."""

import hashlib
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import anyio
import pytest

from plugscope import Timeouts
from plugscope_api import Image, Integration, Plugin, Rule, TurnFailed
from tests.agent.sessions.fakes import Fake, results, statuses, texts
from tests.postgres import run_sql
from tests.store.test_migrations import layout
from tests.support import giving, opened, saying, until


@pytest.fixture
def old_store(shared_store, tmp_path):
    on_postgres = isinstance(shared_store, str)
    dump = Path(__file__).with_name("format_1") / ("postgres.sql" if on_postgres else "sqlite.sql")
    journal = hashlib.sha256(json.dumps([str(tmp_path), None]).encode()).hexdigest()[:32]
    sql = dump.read_text().replace("@PROJECT@", str(tmp_path)).replace("@JOURNAL@", journal)
    sql += "UPDATE plugscope_claims SET expires = 1; UPDATE plugscope_questions SET expires = 1;"  # whatever the date
    if on_postgres:
        run_sql(shared_store, sql)
    else:
        shared_store.parent.mkdir()
        with closing(sqlite3.connect(shared_store)) as connection:
            connection.executescript(sql)
    assert layout(shared_store)[0] == 1
    return shared_store


async def sessions(here):
    return {session.title: session for session in await here.session.list()}


async def test_all_that_was_stored_is_there(tmp_path, old_store):
    contexts = []

    @Plugin.define("example.notes")
    async def notes(ctx):
        contexts.append(ctx)
        await ctx.integration.transform(lambda integrations: integrations.add(Integration("acme")))

    events = run_sql(old_store, "SELECT number, type, session_id, record FROM plugscope_events ORDER BY number")
    async with opened(tmp_path, notes, Fake().plugin, store=old_store, recover=False) as (host, here):
        storage = contexts[0].storage
        for name, view in {"plugin": storage, "project": storage.project, "location": storage.location}.items():
            assert await view.get("k") == {"view": name, "text": "é\0'"}
        assert (await contexts[0].integration.resolve("acme")).secret == "not-a-real-key"
        assert await here.permission.saved() == [("say", "*")]

        found = await sessions(here)
        done = found["done"]
        assert ({*found}, done.rules) == ({"done", "running", "asking"}, (Rule("shell", "*", "deny"),))
        messages = await here.session.messages(done.id)
        assert [*filter(None, texts(messages))] == ["say", "It said hi", "subagent", "It said It said hi"]
        assert (messages[0].metadata, messages[1].parts[0].text) == ({"ticket": 7}, "Thinking")
        assert await statuses(here, done) == (["completed"] * 2, ["completed"] * 2)
        [child] = await here.session.list(parent_id=done.id)
        assert (child.title, child.depth, child.rules) == ("Child", 1, done.rules)
        assert (await here.session.prompt(done.id, "say", key="first", metadata={"ticket": 7})).text == "It said hi"

        journal = host.journal(here)
        assert (await journal.after(0)).entries[: len(events)] == events
        assert (await journal.after(0, subject=child.id)).entries == [row for row in events if row[2] == child.id]
        await here.session.update(done.id, title="again")
        assert (await journal.after(len(events))).entries[-1][1] == "session.updated"
        await here.session.remove(done.id)
        assert [entry[1] for entry in (await journal.after(0, subject=done.id)).entries] == ["session.removed"]


async def test_workers_that_open_it_at_once_run_each_queued_turn_once_and_no_call_again(tmp_path, old_store):
    model, tools = Fake(), giving(saying("ran again", "hold"), saying("ran again", "refund"))
    options = {"store": old_store, "ask": "queue", "timeouts": Timeouts(claim=2)}

    async def worker():
        async with opened(tmp_path, model.plugin, tools, **options):
            await until(lambda: not run_sql(old_store, "SELECT 1 FROM plugscope_claims"))

    async with anyio.create_task_group() as workers:
        for _ in range(3):
            workers.start_soon(worker)

    assert (layout(old_store)[0], len(model.requests)) == (2, 3)
    async with opened(tmp_path, model.plugin, **options) as (_, here):
        found = await sessions(here)
        running, asking = found["running"], found["asking"]
        assert await statuses(here, running) == (["crashed"], ["crashed", "completed", "completed"])
        assert await statuses(here, asking) == (["crashed"], ["crashed", "completed"])
        assert await here.permission.list() == []
        messages = await here.session.messages(running.id)
        assert "may have" in results(messages)[0].content  # format 1 does not say whether a call had begun
        _, note, second, third = [message for message in messages if message.role == "user"]
        assert (note.text, second.parts[1].text, type(second.parts[2]), third.text) == (
            *("Noted", "Attached", Image, "third"),
        )
        with pytest.raises(TurnFailed):
            await here.session.wait(running.id, (await here.session.turns(running.id))[0].id)
