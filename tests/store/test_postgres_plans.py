"""In a large store, work on one session does not read the others. PostgreSQL itself counts the rows."""

import pytest

from plugscope_api import Rule
from tests.agent.sessions.desk import delegating, desk, orders, reaches, refund, suspended
from tests.postgres import run_sql
from tests.support import until

COPIES = 40_000  # it guesses 100 rows for a recursive query, and may prefer to scan a smaller table
TABLES = ("sessions", "turns", "messages", "labels", "claims", "calls", "questions")
IDS = {"id", "session_id", "turn_id", "parent", "parent_id", "owner"}
READ = """SELECT relname, seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = tables.relid)
FROM pg_stat_user_tables tables WHERE schemaname = current_schema()"""
OTHERS = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"


def multiply(store):
    """Copy every session, with all that it has, under new ids."""
    for table in (f"plugscope_{name}" for name in TABLES):
        columns = f"SELECT attname FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0"
        names = [name for (name,) in run_sql(store, columns)]
        values = [f"CASE WHEN {name} <> '' THEN {name} || n ELSE {name} END" if name in IDS else name for name in names]
        copies = f"SELECT {', '.join(values)} FROM {table}, generate_series(1, {COPIES}) n"
        run_sql(store, f"INSERT INTO {table} ({', '.join(names)}) {copies}")
    run_sql(store, "ANALYZE")


async def rows_read(store):
    await until(lambda: not run_sql(store, OTHERS))  # a connection hands in its counts as it ends
    return dict(run_sql(store, READ))


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("call", [refund(1), delegating(refund(1))], ids=["no other has a subagent", "all have one"])
async def test_the_life_of_a_session_reads_few_rows_among_thousands(tmp_path, postgres, call):
    store = postgres.new_store()
    async with desk(tmp_path, store, print) as (_, here):
        turn = await suspended(here, call)
        await here.session.update(turn.session_id, metadata={"plan": "free"})
    multiply(store)
    before = await rows_read(store)

    async with desk(tmp_path, store, print) as (_, here):
        session = await here.session.create(owner="ada", metadata={"plan": "gold"})
        turn = await here.session.send(session.id, orders(delegating(refund(2))))
        await reaches(here, turn, "suspended")
        [question] = await here.permission.list(session_id=session.id)
        assert await here.permission.list(owner="ada") == [question]
        await here.permission.reply(question.id, "once")
        assert (await here.session.wait(session.id, turn.id)).text == "refund done"
        await here.session.set_rules(session.id, [Rule("wipe", "*", "deny")])
        assert [each.id for each in await here.session.list(metadata={"plan": "gold"})] == [session.id]
        await here.session.fork(session.id)
        await reaches(here, await here.session.send(session.id, orders(delegating(refund(3)))), "suspended")
        await here.session.interrupt(session.id)
        await here.session.remove(session.id)

    read = {table: count - before[table] for table, count in (await rows_read(store)).items() if count}
    assert read["plugscope_sessions"] > 0
    assert {table: count for table, count in read.items() if count > COPIES / 10} == {}
