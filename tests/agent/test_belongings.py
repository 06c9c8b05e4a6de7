"""A tenant's identity, and erasing or moving all that is kept of it."""

import os

import pytest

from plugscope import Host, Kernel, Timeouts
from plugscope.kernel import own_folder
from plugscope_api import Integration, LocationRef, Plugin, Tool, ToolError
from plugscope_runtime import run
from tests.agent.sessions.fakes import Fake, Gate, use
from tests.postgres import run_sql
from tests.support import giving, saying, until, write

pytestmark = pytest.mark.parametrize("anyio_backend", ["asyncio"])


def visiting(seen):
    @Plugin.define("test.visits")
    async def plugin(ctx):
        for view in (ctx.storage.location, ctx.storage.project):
            seen.append(await view.update("visits", lambda count: count + 1, default=0))

    return plugin


async def test_a_location_with_no_directory_has_no_way_to_any_file(tmp_path):
    secret = write(tmp_path / "data/secret.txt", "private")

    async def peek(input, call):
        return "peeked"

    config = {"permission": "allow", "command": {"go": {"template": "See @$1"}}}
    plugins = [
        (model := Fake()).plugin,
        giving(Tool(name="peek", execute=peek, action="read", resources=lambda _: [secret])),
    ]
    async with Host.open(plugins=plugins, data=secret.parent, config=config, trust=True) as host:
        here = await host.location(workspace="acme")
        assert {tool.id for tool in await here.tool.list()}.isdisjoint(
            ["read", "write", "edit", "patch", "glob", "grep", "shell"]
        )
        assert (await here.plugin.problems(), {each.state for each in await here.plugin.list()}) == ([], {"active"})
        with pytest.raises(ToolError):
            await here.tool.call("peek")
        session = await here.session.create()
        await run(here.command.run("go", str(secret), session_id=session.id))
        await here.session.prompt(session.id, "Go")
    told = str([(request.system, request.messages) for request in model.requests])
    assert ("private" in told, os.devnull in told) == (False, False)


async def test_a_tenant_is_found_again_after_its_folder_and_the_data_folder_have_moved(tmp_path):
    async def visit(root):
        (root / "files").mkdir(parents=True, exist_ok=True)
        async with Host.open(plugins=[visiting(seen := [])], data=root / "data", watch=False) as host:
            places = [await host.location(workspace="acme"), await host.location(root / "files", name="acme")]
            for here in places:
                await here.session.create()
            counts = [len(await here.session.list()) for here in places]
        async with Kernel.open("plain", plugins=[visiting(seen)], data=root / "plain") as kernel:
            await kernel.location()
        return {*counts, *seen}

    assert await visit(tmp_path / "here") == {1}
    (tmp_path / "here").rename(tmp_path / "there")
    assert await visit(tmp_path / "there") == {2}


async def test_moving_gives_a_directorys_sessions_and_values_to_a_name(tmp_path, shared_store):
    (old := tmp_path / "old").mkdir()
    async with Host.open(plugins=[Fake().plugin, visiting(seen := [])], store=shared_store, watch=False) as host:
        before = await host.location(old, workspace="acme")
        session = await before.session.create(metadata={"plan": "gold"})
        await before.session.prompt(session.id, "Remember me")
        assert await host.evict(before) and await before.plugin.list()
        after = await host.location(old.rename(tmp_path / "new"), workspace="acme", name="files")
        await host.move(LocationRef(old, "acme"), after)
        assert [each.id for each in await after.session.list(metadata={"plan": "gold"})] == [session.id]
        assert (await after.session.messages(session.id))[0].text == "Remember me"
        assert seen[-2:] == [3, 3]
        old.mkdir()
        assert await before.session.list() == []


def everything(store, data):
    """Every row of every table, and every file's bytes, as text."""
    on_postgres = isinstance(store, str)
    tables = "pg_tables WHERE schemaname = current_schema()" if on_postgres else "sqlite_master WHERE type = 'table'"
    names = [name for (name,) in run_sql(store, f"SELECT {'tablename' if on_postgres else 'name'} FROM {tables}")]
    rows = {name: run_sql(store, f"SELECT * FROM {name}") for name in names}
    files = {str(path): path.read_bytes() for path in data.rglob("*") if path.is_file() and path.suffix != ".db-shm"}
    return rows, files


async def test_purging_leaves_nothing_of_a_location_and_takes_nothing_of_anothers(tmp_path, shared_store):
    @Plugin.define("test.keeps")
    async def keeps(ctx):
        await ctx.integration.transform(lambda editor: editor.add(Integration("crm")))
        ctx.scope.defer(lambda: ctx.storage.location.set("last words", ctx.location.workspace))

    async def fill(host, name):
        here = await host.location(tmp_path / name, workspace=name)
        host.journal(here)
        write(own_folder(data, here.ref) / "kept", name)
        await here.integration.connect("crm", f"{name}'s key")
        ended, suspended = [await here.session.create(title=name, metadata={name: name}) for _ in range(2)]
        await here.session.prompt(ended.id, name)
        await here.session.note(ended.id, name)
        await here.session.send(suspended.id, name)
        await here.session.send(suspended.id, f"{name}, queued")
        await until(lambda: here.permission.list())
        return here

    def worker(*replies):
        tools = giving(gate.tool, saying("hi", "ask"), saying("long\n" * 5000))
        plugins = [Fake(*replies).plugin, tools, keeps, visiting([])]
        options = {"ask": "queue", "config": {"permission": {"ask": "ask"}}, "timeouts": Timeouts(grace=0)}
        return Host.open(plugins=plugins, store=shared_store, data=data, watch=False, recover=False, **options)

    gate, data = Gate(), tmp_path / "data"
    for name in ("zenith", "acme"):
        (tmp_path / name).mkdir()
    async with worker(*[[use("say")], "Done", [use("ask")]] * 2, [use("hold")]) as host:
        await fill(host, "zenith")
        await until(lambda: run_sql(shared_store, "SELECT 1 FROM plugscope_turns WHERE record LIKE '%suspended%'"))
        rows, files = everything(shared_store, data)
        acme = await fill(host, "acme")
        async with worker([use("hold")]) as other:
            elsewhere = await other.location(tmp_path / "acme", workspace="acme")
            await other.unregister("test.keeps")  # before a turn holds it, or its cleanup would race with the purge
            await other.settled()
            other.journal(elsewhere)
            for here in (acme, elsewhere):
                await here.session.send((await here.session.create()).id, "acme, running")
            await until(lambda: gate.runs == 2)
            await host.purge(acme)
        rows_after, files_after = everything(shared_store, data)
        assert [path for path, content in files_after.items() if b"acme" in content] == []
        assert files_after.keys() == files.keys()
        assert "acme" not in str(rows_after)
        steady = rows.keys() - {"plugscope_writers", "plugscope_commits"}  # which are about workers
        assert {name: len(rows_after[name]) for name in steady} == {name: len(rows[name]) for name in steady}
        assert (await acme.session.list(), (await acme.integration.connection("crm")).source) == ([], None)
