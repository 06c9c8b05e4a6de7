"""A transform that is added late, or read in setup, goes on from the earlier ones rather than replaying them."""

import pytest
from attrs import frozen

from plugscope_api import Domain, Plugin
from tests.support import opened


@frozen
class Note:
    id: str


NOTES, COPIES = Domain("note", Note), Domain("copy", Note)


def holders(*ids):
    contexts = []

    async def setup(ctx):
        contexts.append(ctx)

    return contexts, [Plugin.define(id)(setup) for id in ids]


def adding(id):
    return lambda notes: notes.add(Note(id))


async def ids(ctx, domain=NOTES):
    return [note.id for note in await ctx.domain(domain).list()]


async def test_late_transforms_keep_their_rank_and_are_not_replayed_for_each_that_follows(tmp_path):
    (contexts, plugins), runs = holders("first", "second"), []
    async with opened(tmp_path, *plugins):
        first, second = contexts
        await second.domain(NOTES).transform(adding("last"))
        for number in range(50):
            await first.domain(NOTES).transform(lambda notes, id=str(number): runs.append(notes.add(Note(id))))
        await second.domain(NOTES).transform(lambda notes: notes.remove("0"))
        await first.domain(NOTES).transform(adding("0"))
        assert await ids(first) == [*map(str, range(1, 50)), "last"]
    assert len(runs) < 200


@pytest.mark.parametrize("replay", ["reload", "dispose", "round"])
async def test_a_late_transform_never_brings_back_what_a_replay_has_changed(tmp_path, replay):
    (contexts, plugins), data = holders("other", "p"), ["old"]
    async with opened(tmp_path, *plugins) as (host, _):
        notes = contexts[1].domain(NOTES)
        idle = await notes.transform(lambda editor: None)
        await notes.transform(lambda editor: editor.list() or editor.add(Note(data[0])))
        data[0] = "new"
        if replay == "round":

            @Plugin.define("other")
            async def other(ctx):
                await ctx.domain(NOTES).transform(lambda editor: None)

            await host.register(other)
        else:
            await (notes.reload() if replay == "reload" else idle.dispose())
        await notes.transform(adding("late"))
        assert await ids(contexts[1]) == ["new", "late"]


async def test_a_domain_that_reads_another_follows_its_late_transforms(tmp_path):
    contexts, plugins = holders("p")
    async with opened(tmp_path, *plugins):
        [ctx] = contexts
        await ctx.domain(COPIES).transform(lambda copies: [copies.add(note) for note in copies.read(NOTES).values()])
        for id in "ab":
            await ctx.domain(COPIES).transform(lambda copies: None)
            await ctx.domain(NOTES).transform(adding(id))
        assert await ids(ctx, COPIES) == ["a", "b"]


async def test_setups_read_all_before_them_without_replaying_it_each_time(tmp_path):
    runs, seen = [], []

    async def setup(ctx):
        own = []
        await ctx.domain(NOTES).transform(lambda notes: runs.append([notes.add(Note(id)) for id in own]))
        seen.append(len(await ids(ctx)))
        own.append(ctx.id)  # after the read, and yet the next plugin sees it

    async with opened(tmp_path, *(Plugin.define(f"p{number}")(setup) for number in range(50))):
        assert seen == [*range(50)]
    assert len(runs) < 200
