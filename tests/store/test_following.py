"""Many readers of one journal, and the pieces of a text that it stores as one."""

import json
from contextlib import ExitStack, asynccontextmanager

from attrs import frozen

from plugscope import Kernel
from plugscope.kernel import Extension, Journal
from plugscope_api import Event


@frozen
class Said(Event):
    room: str
    text: str


@frozen
class Typed(Said):
    piece_of = "line"
    line: int = 0


@asynccontextmanager
async def journaled(directory, store):
    rooms = Extension(subject_of=lambda event: getattr(event, "room", None))
    async with Kernel.open("app", data=directory, store=store, watch=False, extension=rooms) as kernel:
        here = await kernel.location()
        yield kernel.journal(here), here.ref


async def texts(follower, count):
    found = []
    while len(found) < count:
        found += [json.loads(record).get("text") for _, _, _, record in (await follower.next(60)).entries]
    return found


async def test_readers_share_their_queries_and_each_gets_its_own_events_once(tmp_path, store, monkeypatch):
    async with journaled(tmp_path, store) as (journal, here):
        with ExitStack() as stack:
            last = await journal.begin()
            followers = [stack.enter_context(journal.following(last, last, f"room {n}")) for n in range(20)]
            for follower in followers:
                await follower.next(0)
            subjects, after = [], Journal.after
            monkeypatch.setattr(Journal, "after", lambda *a, **k: subjects.append(k.get("subject")) or after(*a, **k))
            for text in "ab":
                for n in range(20):
                    journal.add(Said(here, f"room {n}", f"{text}{n}"))
                await journal.flush()
            journal.add(Said(here, "elsewhere", object()))  # a Gap, which is for everybody
            assert [await texts(each, 3) for each in followers] == [[f"a{n}", f"b{n}", None] for n in range(20)]
            assert set(subjects) == {None}


async def test_a_reader_that_starts_late_or_falls_behind_misses_nothing(tmp_path, store):
    said = [f"{n:1000}" for n in range(900)]
    async with journaled(tmp_path, store) as (journal, here):
        last = await journal.begin()
        with journal.following(last, last) as quick, journal.following(last, last, "room") as slow:
            await slow.next(0)
            for start in range(0, 900, 100):
                for text in said[start : start + 100]:
                    journal.add(Said(here, "room", text))
                assert await texts(quick, 100) == said[start : start + 100]
            with journal.following(await journal.begin(), last) as late:
                assert await texts(late, 900) == await texts(slow, 900) == said
                assert (await late.next(0)).entries == (await slow.next(0)).entries == []


async def test_waiting_pieces_of_one_text_are_joined_and_keep_their_order(tmp_path, store):
    async with journaled(tmp_path, store) as (journal, here):
        for _ in range(3000):  # more than may wait, one by one
            journal.add(Typed(here, "a", "a"))
            journal.add(Typed(here, "b", "bb"))
        for event in (Said(here, "a", "!"), Typed(here, "a", "c"), Typed(here, "a", "d", line=1)):
            journal.add(event)
        assert await journal.flush()
        with journal.following(0, 0, "a") as a, journal.following(0, 0, "b") as b:
            assert await texts(a, 4) == ["a" * 3000, "!", "c", "d"]
            assert "".join(await texts(b, 2)) == "b" * 6000
