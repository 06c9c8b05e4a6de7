"""ctx.storage, on each kind of store, and what is particular to a SQLite file."""

import signal
import subprocess
import sys
from contextlib import asynccontextmanager

import anyio
import pytest

from plugscope_api import Plugin, StoreError
from tests.postgres import run_sql
from tests.support import opened

WRITER = """
import anyio, sys
from plugscope import Host
from plugscope_api import Plugin

async def main(directory, store, times):
    contexts = []
    async with Host.open(plugins=[Plugin.define("p")(contexts.append)], store=store, watch=False) as host:
        await host.location(directory)
        for _ in range(int(times)):
            print(await contexts[0].storage.update("count", lambda count: count + 1, 0), flush=True)

anyio.run(main, *sys.argv[1:])
"""


@asynccontextmanager
async def storage(directory, store, id="p"):
    contexts = []
    async with opened(directory, Plugin.define(id)(contexts.append), store=store):
        yield contexts[0].storage


async def test_values_last_and_belong_to_one_plugin_id(tmp_path, shared_store):
    async with storage(tmp_path, shared_store) as mine:
        await mine.set("k", {"a": [1, None, "é\0"]})
        await mine.set("\1\1", "\1\2")
        await mine.set("null", None)
        await mine.set("gone", 1)
        await mine.remove("gone")
    async with storage(tmp_path, shared_store) as mine, storage(tmp_path, shared_store, "other") as theirs:
        assert [await mine.get(key, "no") for key in ("k", "null", "gone")] == [{"a": [1, None, "é\0"]}, None, "no"]
        assert await mine.scan("\1") == [("\1\1", "\1\2")]
        assert await theirs.scan() == []


async def test_views_for_a_project_and_for_a_location(tmp_path, shared_store):
    for folder in ("a/.git", "a/sub", "b"):
        (tmp_path / folder).mkdir(parents=True)
    async with storage(tmp_path / "a", shared_store) as values:
        for view in (values, values.project, values.location):
            await view.set("k", 1)
    for folder, expected in {"a": [1, 1, 1], "a/sub": [1, 1, None], "b": [1, None, None]}.items():
        async with storage(tmp_path / folder, shared_store) as values:
            assert [await view.get("k") for view in (values, values.project, values.location)] == expected


async def test_scan_pages_in_key_order_and_a_prefix_is_only_text(tmp_path, store):
    async with storage(tmp_path, store) as values:
        for key in ("a%2", "a%1", "A%3", "ab", "a%\U0010ffff", "a%B", "a%a"):
            await values.set(key, 0)
        assert [key for key, _ in await values.scan("a%", limit=2)] == ["a%1", "a%2"]
        assert [key for key, _ in await values.scan("a%", after="a%2")] == ["a%B", "a%a", "a%\U0010ffff"]


async def test_concurrent_updates_lose_nothing(tmp_path, shared_store):
    async def add(values):
        await values.update("n", lambda n: n + 1, 0)

    async with storage(tmp_path, shared_store) as one, storage(tmp_path, shared_store) as two:
        async with anyio.create_task_group() as tasks:
            for values in (one, two) * 15:
                tasks.start_soon(add, values)
        assert await one.get("n") == 30


@pytest.mark.parametrize("value", [float("nan"), object(), "x" * (17 << 20)], ids=["nan", "object", "huge"])
async def test_what_cannot_be_stored_is_refused_and_the_old_value_stays(tmp_path, value):
    async with storage(tmp_path, ":memory:") as values:
        await values.set("k", 1)
        with pytest.raises(ValueError, match="'k'"):
            await values.set("k", value)
        assert await values.get("k") == 1


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_two_processes_share_a_store_and_an_acknowledged_write_survives_a_kill(tmp_path, shared_store):
    def writer(times):
        return subprocess.Popen(
            [sys.executable, "-c", WRITER, tmp_path, shared_store, str(times)], stdout=subprocess.PIPE
        )

    with writer(10**6) as doomed, writer(30) as survivor:
        acknowledged = [doomed.stdout.readline() for _ in range(30)]
        doomed.send_signal(signal.SIGKILL)
        acknowledged = [*map(int, acknowledged + doomed.stdout.readlines() + survivor.stdout.readlines())]
    assert survivor.returncode == 0
    assert len(set(acknowledged)) == len(acknowledged)
    async with storage(tmp_path, shared_store) as values:
        assert await values.get("count") - len(acknowledged) in (0, 1)  # one may have landed unacknowledged


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: run_sql(path, "PRAGMA user_version=99"), "has format 99"),
        (lambda path: run_sql(path, "PRAGMA application_id=0"), "another program's"),
        (lambda path: path.write_bytes(b"not a database" * 100), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "is damaged"),
    ],
    ids=["newer", "foreign", "garbage", "truncated"],
)
async def test_a_store_that_cannot_be_used_is_refused_by_name_and_left_alone(tmp_path, spoil, message):
    store = tmp_path / "store.db"
    async with storage(tmp_path, store) as values:
        await values.set("k", 1)
    spoil(store)
    before = store.read_bytes()
    with pytest.raises(StoreError, match=f"{store}.*{message}"):
        async with storage(tmp_path, store):
            pass
    assert store.read_bytes() == before


async def test_the_default_store_is_private_to_its_user(tmp_path, home):
    async with storage(tmp_path, None) as values:
        await values.set("k", 1)
        assert {path.stat().st_mode & 0o777 for path in home.glob("data/plugscope/store.db*")} == {0o600}
