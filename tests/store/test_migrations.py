"""The kernel's tables, an extension's, and a store that opens on first use."""

import subprocess
import sys
from contextlib import asynccontextmanager

import anyio
import pytest

from plugscope.store import Migrations, lazy_store, open_store
from plugscope_api import StoreError
from plugscope_runtime import Scope
from tests.postgres import run_sql
from tests.support import opened

KERNEL = {"values", "journals", "events", "writers"}
AGENT = {"sessions", "messages", "notes", "turns", "claims", "questions"}
ROOMS = ["CREATE TABLE chat_rooms (id TEXT PRIMARY KEY)"]
TOPICS = ["ALTER TABLE chat_rooms ADD COLUMN topic TEXT", "UPDATE chat_rooms SET topic = CAST(1 AS TEXT) || '%'"]


@asynccontextmanager
async def database(store, *steps, name="chat"):
    async with Scope() as scope:
        yield await scope.provide(open_store(store, Migrations(name, steps) if steps else None))


def layout(store):
    """The format's version, and plugscope's tables."""
    if str(store).startswith("postgresql:"):
        version = "SELECT version FROM plugscope_format"
        tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema"
    else:
        version, tables = "PRAGMA user_version", "SELECT name FROM sqlite_master WHERE type = 'table'"
    names = {name.lower().removeprefix("plugscope_") for (name,) in run_sql(store, tables)}
    return run_sql(store, version)[0][0], names - {"format", "commits"}


async def test_a_host_adds_the_agents_tables_to_a_kernels_store(tmp_path, shared_store):
    async with database(shared_store):
        assert layout(shared_store) == (2, KERNEL)
    for count in (1, 2):
        async with opened(tmp_path, store=shared_store) as (_, here):
            await here.session.create()
            assert len(await here.session.list()) == count
    version, tables = layout(shared_store)
    assert version == 2 and tables >= KERNEL | AGENT


async def test_each_extension_has_a_version_of_its_own(shared_store):
    async with database(shared_store, ROOMS) as store:
        await store.write(("INSERT INTO chat_rooms VALUES (?)", ["lobby"]))
    for _ in range(2):
        async with database(shared_store, ROOMS, TOPICS) as store:
            assert await store.read("SELECT * FROM chat_rooms") == [("lobby", "1%")]
        async with database(shared_store, ["CREATE TABLE Other (id TEXT)"], name="other"):
            pass
    with pytest.raises(StoreError, match="format 2 of chat's tables"):
        async with database(shared_store, ROOMS):
            pass
    assert layout(shared_store) == (2, KERNEL | {"chat_rooms", "other"})


async def test_a_step_that_fails_changes_nothing(shared_store):
    async with database(shared_store, ROOMS):
        pass
    with pytest.raises(StoreError, match="missing"):
        async with database(shared_store, ROOMS, [*TOPICS, "DROP TABLE missing"]):
            pass
    async with database(shared_store, ROOMS, TOPICS) as store:
        assert await store.read("SELECT topic FROM chat_rooms") == []


@pytest.mark.parametrize("steps", [[], ROOMS, [TOPICS]], ids=["none", "a bare statement", "no table"])
def test_migrations_begin_with_a_table(steps):
    with pytest.raises((TypeError, ValueError), match="migrations of chat"):
        Migrations("chat", steps)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_role_that_may_not_create_tables_opens_a_store_that_has_them(tmp_path, postgres):
    url = postgres.new_store()
    async with opened(tmp_path, store=url), database(url, ROOMS, TOPICS):
        [(schema,)] = run_sql(url, "SELECT current_schema")
    run_sql(
        url,
        f"CREATE ROLE modest LOGIN; GRANT USAGE ON SCHEMA {schema} TO modest;"
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO modest",
    )
    url = url.replace("plugscope@", "modest@")
    async with opened(tmp_path, store=url) as (_, here), database(url, ROOMS, TOPICS):
        assert await here.session.get((await here.session.create()).id)


def test_a_lazy_store_that_is_never_used_costs_no_file_thread_or_import(tmp_path):
    program = """
import anyio, sys, threading
from plugscope.store import lazy_store
from plugscope_runtime import Scope

async def main():
    async with Scope() as scope:
        await scope.provide(lazy_store("data/store.db"))
        print(threading.active_count(), "sqlite3" in sys.modules)

anyio.run(main)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, [*tmp_path.iterdir()]) == ("1 False\n", [])


async def test_a_lazy_store_opens_once_whoever_is_cancelled_and_forgets_a_failure(tmp_path):
    file = tmp_path / "store.db"
    file.write_bytes(b"not a database" * 100)
    async with Scope() as scope:
        store = await scope.provide(lazy_store(file, Migrations("chat", [ROOMS])))
        with pytest.raises(StoreError, match="damaged"):
            await store.read("SELECT 1")
        file.unlink()
        with anyio.move_on_after(0):
            await store.read("SELECT 1")
        async with anyio.create_task_group() as tasks:
            for room in "abc":
                tasks.start_soon(store.write, ("INSERT INTO chat_rooms VALUES (?)", [room]))
        assert await store.read("SELECT count(*) FROM chat_rooms") == [(3,)]
        unused = await scope.provide(lazy_store(tmp_path / "unused.db"))
    for closed in (store, unused):
        with pytest.raises(StoreError, match="has closed"):
            await closed.read("SELECT 1")
