"""A store that is down, paused, locked, pooled or too old."""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from math import inf

import anyio
import pytest

from plugscope_api import StoreError, StoreUnavailable
from tests.agent.sessions.fakes import Fake, statuses
from tests.postgres import pgbouncer, run_sql
from tests.store.test_migrations import ROOMS, database
from tests.support import opened, until

on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])
FREEZER = """
import anyio, os, signal, sys
from plugscope.store import open_store
from plugscope_runtime import Scope
from plugscope.store.postgres import database

database.FROZEN_SECONDS = 0.3

def freeze(rows, once=[signal.SIGSTOP]):
    if once:
        os.kill(os.getpid(), once.pop())
    return []

async def main():
    async with Scope() as scope:
        store = await scope.provide(open_store(sys.argv[1]))
        await store.write(("UPDATE chat_rooms SET id = id || ' thawed'", ()), then=freeze)

anyio.run(main)
"""


def adding(room):
    return "INSERT INTO chat_rooms VALUES (?)", [room]


@pytest.fixture
def stuck(request, shared_store, monkeypatch):
    """A `with` block in which the store takes no write."""
    monkeypatch.setattr("plugscope.store.jobs.OUTAGE_SECONDS", 0)
    monkeypatch.setattr("plugscope.store.jobs.STUCK_SECONDS", 0.1)
    monkeypatch.setattr("plugscope.store.postgres.database._TICK_SECONDS", 0.05)

    @contextmanager
    def locked():
        with closing(sqlite3.connect(shared_store, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            yield

    return request.getfixturevalue("postgres").paused if isinstance(shared_store, str) else locked


async def test_a_write_that_is_stuck_can_be_cancelled(shared_store, stuck):
    async with database(shared_store, ROOMS) as store:
        with stuck(), anyio.move_on_after(0) as waiting:
            await store.write(adding("a"))
        assert waiting.cancelled_caught and store.steady_for() < inf
        await store.write(adding("b"))
        assert ("b",) in await store.read("SELECT id FROM chat_rooms")


async def test_a_wait_for_the_store_ends_and_the_store_is_used_again(shared_store, stuck, monkeypatch):
    async with database(shared_store, ROOMS) as store:
        with stuck(), monkeypatch.context() as patch, pytest.raises(StoreUnavailable, match="gave up after"):
            patch.setattr("plugscope.store.jobs.PATIENCE_SECONDS", 0.2)
            await store.write(adding("a"))
        await store.write(adding("b"))
        assert await store.read("SELECT id FROM chat_rooms") == [("b",)]


async def test_a_store_that_is_stuck_is_not_waited_for_when_stopping(shared_store, stuck):
    async with database(shared_store, ROOMS) as store:
        store.hurry()
        with stuck(), pytest.raises(StoreError, match="is stopping") as caught:
            await store.write(adding("a"))
    assert not isinstance(caught.value, StoreUnavailable)


async def test_a_locked_file_is_read_while_a_write_waits(tmp_path):
    async with database(file := tmp_path / "store.db", ROOMS) as store, anyio.create_task_group() as tasks:
        with closing(sqlite3.connect(file, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            tasks.start_soon(store.write, adding("a"))
            await anyio.wait_all_tasks_blocked()
            assert await store.read("SELECT id FROM chat_rooms") == []
    assert run_sql(file, "SELECT id FROM chat_rooms") == [("a",)]


async def test_one_writes_mistake_fails_no_other_that_is_committed_with_it(tmp_path):
    async def mistake():
        with pytest.raises(StoreError, match="missing"):
            await store.write(("DELETE FROM missing", ()))

    async with database(file := tmp_path / "store.db", ROOMS) as store, anyio.create_task_group() as tasks:
        with closing(sqlite3.connect(file, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")  # which gathers them
            tasks.start_soon(store.write, adding("a"))
            await anyio.wait_all_tasks_blocked()
            tasks.start_soon(mistake)
            await anyio.wait_all_tasks_blocked()
    assert run_sql(file, "SELECT id FROM chat_rooms") == [("a",)]


async def test_opening_a_locked_file_can_be_cancelled(tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "store.db", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with anyio.move_on_after(0.05) as opening:
            async with database(file):
                pass
    assert opening.cancelled_caught


async def test_an_old_sqlite_says_what_it_needs(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(StoreError, match=r"needs SQLite 3\.35"):
        async with database(tmp_path / "store.db"):
            pass


async def test_what_is_deleted_and_scrubbed_is_in_no_file(tmp_path):
    async with database(tmp_path / "store.db", ROOMS) as store:
        await store.write(adding("private" * 1000))
        await store.write(("DELETE FROM chat_rooms", ()))
        await store.scrub()
        assert not any(b"private" in file.read_bytes() for file in tmp_path.iterdir())


@on_asyncio
@pytest.mark.parametrize("crash", [False, True], ids=["restart", "crash"])
async def test_writes_ride_out_a_restart_and_happen_once(postgres, crash):
    async def add():
        for _ in range(10):
            await store.write(("UPDATE chat_rooms SET id = id || 'x'", ()))

    async with database(postgres.new_store(), ROOMS) as store:
        await store.write(adding(""))
        async with anyio.create_task_group() as tasks:
            for _ in range(12):
                tasks.start_soon(add)
            await store.read("SELECT 1")
            await anyio.to_thread.run_sync(lambda: (postgres.stop(crash=crash), postgres.start()))
        assert await store.read("SELECT length(id) FROM chat_rooms") == [(120,)]


@on_asyncio
async def test_a_worker_that_freezes_in_a_transaction_loses_its_locks_and_begins_again(postgres):
    async with database(url := postgres.new_store(), ROOMS) as store:
        await store.write(adding("lobby"))
        with subprocess.Popen([sys.executable, "-c", FREEZER, url]) as frozen:
            try:
                assert os.WIFSTOPPED(os.waitpid(frozen.pid, os.WUNTRACED)[1])
                await store.write(("UPDATE chat_rooms SET id = id || ' overtaken'", ()))
            finally:
                frozen.send_signal(signal.SIGCONT)
        assert await store.read("SELECT id FROM chat_rooms") == [("lobby overtaken thawed",)]


@on_asyncio
async def test_old_marks_of_commits_are_deleted(postgres, monkeypatch):
    async with database(url := postgres.new_store(), ROOMS) as store:
        run_sql(url, "INSERT INTO plugscope_commits VALUES (1, 1)")
        monkeypatch.setattr(store, "_pruned", 0)
        await store.write(adding("a"))
        await until(lambda: not run_sql(url, "SELECT 1 FROM plugscope_commits WHERE made = 1"))


@on_asyncio
@pytest.mark.skipif(not pgbouncer(), reason="On Debian or Ubuntu: apt-get install pgbouncer")
async def test_two_workers_share_sessions_through_a_pooler_in_transaction_mode(tmp_path, postgres):
    async def converse():
        session = await one.session.create()
        turn = await two.session.send(session.id, "Go")
        assert (await one.session.wait(session.id, turn.id)).text == "done"
        return await statuses(two, session)

    with postgres.pooled() as url:
        async with (
            opened(tmp_path, Fake().plugin, store=url) as (_, one),
            opened(tmp_path, Fake().plugin, store=url) as (_, two),
        ):
            assert await asyncio.gather(*(converse() for _ in range(15))) == [([], ["completed"])] * 15
