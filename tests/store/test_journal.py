"""What a journal keeps, what a page holds, and how a loss shows."""

import json
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from attrs import frozen

from plugscope.kernel import forgetting
from plugscope.kernel.journals import Journals
from plugscope_api import Event, LocationRef
from plugscope_runtime import Scope
from tests.postgres import run_sql
from tests.store.test_fence import lease
from tests.store.test_migrations import database
from tests.support import until

HERE = LocationRef(Path("/project"), project=Path("/project"))


@frozen
class Said(Event):
    room: str
    text: str = ""


@frozen
class Asked(Said):
    pass


@asynccontextmanager
async def worker(store, seconds=60):
    """Leaving the block without `close` is the worker's death."""
    async with database(store) as opened, Scope() as scope:
        journals = Journals(opened, scope, lambda event: getattr(event, "room", None), seconds)
        yield journals, journals.open(HERE), opened


async def say(journal, *events):
    for event in events:
        journal.add(event)
    assert await journal.flush()


async def pages(journal, position=0, **filters):
    found = [await journal.after(position, **filters)]
    while found[-1].more:
        found.append(await journal.after(found[-1].end, **filters))
    return found


async def records(journal, **filters):
    return [json.loads(entry[3]) for page in await pages(journal, **filters) for entry in page.entries]


async def test_a_reader_of_one_subject_gets_its_events_the_gaps_and_the_types_that_it_asks_for(store):
    async with worker(store) as (_, journal, opened):
        await say(journal, *(Said(HERE, "ab"[number % 2], str(number)) for number in range(600)))
        await say(journal, Said(HERE, "b", object()), Asked(HERE, "b", "theirs"), Asked(HERE, "a", "ours"))
        found = [each.get("text", each["type"]) for each in await records(journal, subject="a", types=["Asked"])]
        assert found == [*map(str, range(0, 600, 2)), "gap", "theirs", "ours"]
        await opened.write(forgetting(HERE, "a"))
        [page] = await pages(journal, subject="a")
        assert ([entry[1] for entry in page.entries], page.end, page.missed) == (["gap"], 603, None)


async def test_pages_events_and_the_journal_are_bounded_in_bytes(store, monkeypatch):
    monkeypatch.setattr("plugscope.kernel.journal.KEPT_BYTES", 1_050_000)
    monkeypatch.setattr("plugscope.kernel.journal.MAX_EVENT_BYTES", 150_000)
    async with worker(store) as (_, journal, opened):
        for _ in range(14):
            await say(journal, Said(HERE, "a", "x" * 100_000))
        await say(journal, Said(HERE, "a", "x" * 150_000))
        found = await pages(journal)
        assert [(page.missed, len(page.entries)) for page in found] == [(4, 3), (None, 3), (None, 3), (None, 2)]
        assert found[-1].entries[-1][1] == "gap"
        assert await opened.read("SELECT count(*) FROM plugscope_events") == [(11,)]


async def test_events_that_wait_are_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr("plugscope.kernel.journal_backlog.BACKLOG_BYTES", 25_000)
    async with worker(":memory:") as (_, journal, _):
        await say(journal, *[Said(HERE, "a", "x" * 10_000)] * 5)
        assert [each.get("missed") for each in await records(journal)] == [3, None, None]


async def test_events_from_behind_a_fence_that_has_fallen_become_a_gap(shared_store, monkeypatch):
    monkeypatch.setattr("plugscope.kernel.journal._GATHER_SECONDS", 1000)
    async with worker(shared_store) as (_, journal, _):
        for name in ("taken", "kept"):
            with lease(shared_store, name):
                journal.add(Said(HERE, name))
        run_sql(shared_store, "DELETE FROM leases WHERE name = 'taken'")
        await say(journal, Said(HERE, "free"))
        assert [each.get("room", each["type"]) for each in await records(journal)] == ["gap", "kept", "free"]


@pytest.mark.parametrize("dies", [True, False], ids=["dies", "closes"])
async def test_a_worker_that_dies_with_events_unstored_leaves_a_gap(shared_store, monkeypatch, dies):
    monkeypatch.setattr("plugscope.kernel.journal._GATHER_SECONDS", 1000)

    def writers():
        return len(run_sql(shared_store, "SELECT 1 FROM plugscope_writers"))

    async with worker(shared_store, 0.1) as (_, survivor, _):
        await survivor.begin()
        async with worker(shared_store) as (journals, journal, _):
            await until(lambda: writers() == 2)
            journal.add(Said(HERE, "a"))
            if not dies:
                await journals.close()
        run_sql(shared_store, "UPDATE plugscope_writers SET expires = 0")
        await until(lambda: writers() == 1)
        [record] = await records(survivor)
        assert record["type"] == ("gap" if dies else "Said") and "time" in record
