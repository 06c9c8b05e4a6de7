import re
from contextlib import suppress

import anyio
import pytest

from plugscope.agent.migrations import MIGRATIONS
from plugscope_api import SessionError, TurnSuspended
from tests.agent.sessions.fakes import Fake, use
from tests.postgres import run_sql
from tests.support import giving, opened, saying

TABLES = [*re.findall(r"CREATE TABLE (\w+)", str(MIGRATIONS.steps)), "plugscope_events", "plugscope_values"]


@pytest.fixture
def anyio_backend():
    return "asyncio"  # what these try is the SQL


@pytest.mark.parametrize("remover", ["the one with a journal", "another"])
async def test_nothing_of_a_removed_session_stays_anywhere(tmp_path, shared_store, remover):
    delegate = use("subagent", {"agent": "general", "prompt": "SECRET task"})
    model = Fake([use("long")], [delegate], [use("long")], [use("say")])
    tools = giving(saying("SECRET\n" * 3000, "long"), saying("x"))
    options = {"store": shared_store, "data": tmp_path / "kept", "ask": "queue"}
    options["config"] = {"permission": {"say": "ask"}}

    def traces():
        rows = {table for table in TABLES if re.search("SECRET|ses_", str(run_sql(shared_store, of(table))))}
        return rows, len([*options["data"].rglob("*.txt")])

    def of(table):  # the event that tells of a removal has the id alone
        return f"SELECT * FROM {table}" + (" WHERE type <> 'session.removed'" if table == "plugscope_events" else "")

    async with opened(tmp_path, model.plugin, tools, **options) as (host, here), opened(tmp_path, **options) as other:
        host.journal(here)
        session = await here.session.create(owner="SECRET", metadata={"SECRET": 1})
        async for event in await here.session.stream(session.id, "SECRET"):
            if isinstance(event, TurnSuspended):
                break
        await here.session.note(session.id, "SECRET")
        await here.session.send(session.id, "SECRET too")
        await here.session.settled(session.id)
        await host.journal(here).flush()
        assert traces() == ({*TABLES} - {"plugscope_values"}, 2)
        await (other[1] if remover == "another" else here).session.remove(session.id)
    assert traces() == (set(), 0)


async def test_a_child_that_is_created_during_a_removal_goes_with_it_or_is_refused(tmp_path, shared_store):
    async def adopt():
        with suppress(SessionError):
            for _ in range(10):
                await here.session.create(parent_id=parent.id)

    async with opened(tmp_path, store=shared_store) as (_, here):
        parent = await here.session.create(metadata={"k": 1})
        async with anyio.create_task_group() as group:
            for _ in range(3):
                group.start_soon(adopt)
            await here.session.remove(parent.id)
    assert [run_sql(shared_store, f"SELECT * FROM plugscope_{table}") for table in ("sessions", "labels")] == [[], []]
