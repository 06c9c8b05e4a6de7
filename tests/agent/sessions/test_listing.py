from datetime import UTC, datetime

import anyio
import pytest

from plugscope_api import SessionError, Tool, UnknownSession
from tests.agent.sessions.fakes import Fake, Gate, results, texts, use
from tests.support import giving, opened, saying, until


@pytest.fixture
def anyio_backend():
    return "asyncio"  # what these try is the SQL


def titles(sessions):
    return [session.title for session in sessions]


async def test_sessions_are_listed_by_owner_metadata_and_parent(tmp_path, shared_store):
    async with opened(tmp_path, Fake().plugin, store=shared_store) as (host, here):
        create, find = here.session.create, here.session.list
        a = await create(title="a", owner="ann", metadata={"via": "mail", "tags": {"x": 1, "y": 2}})
        b = await create(title="b", owner="bob", metadata={"via": "mail", "ticket": 7})
        await create(title="c", owner="ann", metadata={"via": "chat", "ticket": "7"})
        child = await create(title="child", parent_id=a.id)
        await (await host.location(tmp_path, workspace="other")).session.create(owner="ann", metadata={"via": "mail"})

        assert titles(await find(owner="ann")) == ["c", "a"]
        assert titles(await find(metadata={"via": "mail"})) == ["b", "a"]
        assert titles(await find(metadata={"via": "mail", "ticket": 7})) == ["b"]
        assert titles(await find(metadata={"tags": {"y": 2, "x": 1}})) == ["a"]
        assert titles(await find(owner="ann", metadata={"via": "mail"})) == ["a"]
        assert await find(parent_id=a.id, owner="ann", metadata={"via": "mail"}) == [child]

        await here.session.prompt(a.id, "to the front")
        assert titles(await find(metadata={"via": "mail"})) == ["a", "b"]
        assert titles(await find(owner="ann", metadata={"via": "mail"})) == ["a"]
        assert (await here.session.update(b.id, metadata={"via": "chat"})).metadata == {"via": "chat"}
        assert titles(await find(metadata={"via": "chat"})) == ["c", "b"]
        assert await find(metadata={"ticket": 7}) == []


@pytest.mark.parametrize("filter", [{}, {"owner": "ann"}, {"metadata": {"k": 1}}])
async def test_paging_meets_each_session_once_while_others_come_and_go(tmp_path, shared_store, filter):
    async with opened(tmp_path, Fake().plugin, store=shared_store) as (_, here):
        fields = {"owner": "ann", "metadata": {"k": 1}}
        before = [(await here.session.create(**fields)).id for _ in range(5)]
        seen, after = [], None
        while page := await here.session.list(limit=2, after=after, **filter):
            seen += [session.id for session in page]
            after = page[-1].cursor
            await here.session.create(**fields)
            await here.session.prompt(page[0].id, "again")
            await here.session.remove(page[-1].id)
        assert seen == before[::-1]


async def test_messages_and_turns_are_filtered_paged_and_timed(tmp_path, shared_store):
    start = datetime.now(UTC)
    async with opened(tmp_path, Fake("1", SessionError("no"), "3").plugin, store=shared_store) as (_, here):
        id = (await here.session.create()).id
        for text in "abc":
            await here.session.send(id, text)
        await here.session.settled(id)
        await here.session.note(id, "note")
        messages, turns = here.session.messages, here.session.turns

        assert texts(await messages(id, limit=2, after=1)) == ["b", "c"]
        assert texts(await messages(id, role="user", after=2)) == ["c", "note"]
        assert texts(latest := await messages(id, newest_first=True, limit=2)) == ["note", "3"]
        assert texts(await messages(id, newest_first=True, role="assistant", after=latest[-1].number)) == ["1"]
        a, b, c = await turns(id)
        assert await turns(id, after=a.id, limit=1) == await turns(id, status="failed") == [b]
        assert await turns(id, newest_first=True, status="completed") == [c, a]
        assert await turns(id, newest_first=True, after=b.id) == [a]
        assert start <= a.created <= a.ended <= c.ended <= datetime.now(UTC)
        assert all(start <= message.created <= datetime.now(UTC) for message in await messages(id))

        await here.session.prompt(id, "d")
        assert texts(await messages(id, after=latest[0].number)) == ["d", "done"]


async def test_paging_misses_no_message_that_is_stored_out_of_order(tmp_path, shared_store):
    gate, model = Gate(), Fake([use("hold", id="1"), use("say", id="2")])
    async with opened(tmp_path, model.plugin, giving(gate.tool, saying("quick")), store=shared_store) as (_, here):
        id = (await here.session.create()).id
        turn = await here.session.send(id, "go")

        async def has_one_result():
            return results(await here.session.messages(id))

        await until(has_one_result)
        await here.session.note(id, "note")
        assert [each.id for each in await here.session.turns(id, status="running")] == [turn.id]
        first = await here.session.messages(id, limit=10)
        gate.open.set()
        await here.session.wait(id, turn.id)
        assert first + await here.session.messages(id, after=first[-1].number) == await here.session.messages(id)


async def test_a_subagents_session_has_its_parents_owner_and_can_have_no_other(tmp_path):
    async def spawn(input, call):
        return (await here.session.create()).owner

    async with opened(tmp_path, Fake([use("spawn")]).plugin, giving(Tool(name="spawn", execute=spawn))) as (_, here):
        session = await here.session.create(owner="ann")
        await here.session.prompt(session.id, "go")
        assert results(await here.session.messages(session.id))[0].content == "ann"
        with pytest.raises(SessionError, match="parent's owner"):
            await here.session.create(parent_id=session.id, owner="bob")


async def test_what_cannot_be_listed_or_stored_is_refused_by_name(tmp_path):
    async with opened(tmp_path) as (_, here):
        session, id = here.session, (await here.session.create()).id
        for said, attempt in [
            ("limit", lambda: session.list(limit=0)),
            ("cursor", lambda: session.list(after=id)),
            ("owner", lambda: session.list(owner="")),
            ("owner", lambda: session.create(owner="a\0")),
            ("must be JSON", lambda: session.create(metadata={"a": anyio})),
            ("64 keys", lambda: session.update(id, metadata={str(n): n for n in range(65)})),
            ("64 KiB", lambda: session.create(metadata={"a": "x" * 70_000})),
            ("role", lambda: session.messages(id, role="system")),
            ("status", lambda: session.turns(id, status="done")),
        ]:
            with pytest.raises(SessionError, match=said):
                await attempt()
        with pytest.raises(UnknownSession, match="no turn"):
            await session.turns(id, after="turn_x")
        with pytest.raises(TypeError, match="Did you mean 'budget'"):
            await session.prompt(id, "go", budgt=None)
        assert await session.messages(id, limit=10**30, after=10**30) == []
        assert len(await session.list(limit=10**30)) == 1


async def test_a_key_gives_a_parent_the_same_child_each_time(tmp_path):
    async def create(parent):
        made.append((await here.session.create(parent_id=parent.id, key="k")).id)

    async with opened(tmp_path, store=tmp_path / "store.db") as (_, here):
        one, other, made = await here.session.create(), await here.session.create(), []
        async with anyio.create_task_group() as tasks:
            for parent in (one, one, other):
                tasks.start_soon(create, parent)
        assert len({*made}) == 2
        with pytest.raises(SessionError, match="needs a `parent_id`"):
            await here.session.create(key="k")
