"""What is particular to PostgreSQL. All that it shares with SQLite is tested on both, through the `store` fixtures."""

import asyncio
import traceback

import anyio
import psycopg
import pytest
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from plugscope import Host
from plugscope_api import StoreError
from tests.agent.sessions.fakes import Fake, Gate, statuses, use
from tests.kernel.test_storage import storage
from tests.postgres import run_sql
from tests.server.clients import served
from tests.support import giving, opened, saying, until


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def url(postgres):
    return postgres.new_store()


async def refusal(store):
    with pytest.raises(StoreError) as caught:
        async with Host.open(store=store):
            pass
    return caught.value


async def test_workers_that_start_together_migrate_once(tmp_path, url):
    async def start(number):
        async with storage(tmp_path, url) as values:
            await values.set(str(number), number)

    async with anyio.create_task_group() as tasks:
        for number in range(4):
            tasks.start_soon(start, number)
    stored = "SELECT count(*) FROM plugscope_values WHERE plugin = 'p'"
    assert run_sql(url, f"SELECT version, ({stored}) FROM plugscope_format") == [(2, 4)]


async def test_a_newer_format_or_another_encoding_is_refused(tmp_path, postgres, url):
    run_sql(url, "CREATE TABLE plugscope_format AS SELECT 99 AS version")
    assert "has format 99" in str(await refusal(url))
    run_sql(url, "CREATE DATABASE latin ENCODING 'LATIN1' LOCALE_PROVIDER libc LOCALE 'C' TEMPLATE template0")
    assert "UTF8" in str(await refusal(postgres.url("latin")))


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://nobody:hunter2@/postgres?host={here}",
        "postgresql:///postgres?host={here}&password=hunter2",
        "postgresql://u:hunter2%zz@/db?host={here}",
        "postgresql://u:a@hunter2@/db?host={here}",
        "postgresql://u:hunter2/a@/db?host={here}",
        "postgresql+asyncpg://u:hunter2@/db?host={here}",
        "host={here} password=hunter2",
    ],
)
async def test_a_password_reaches_no_error_log_or_file_name(tmp_path, form, caplog, monkeypatch):
    monkeypatch.chdir(tmp_path)
    error = await refusal(form.format(here=tmp_path))
    assert "hunter2" not in "".join(traceback.format_exception(error)) + caplog.text
    assert [*tmp_path.iterdir()] == []


@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_on_trio_it_says_so_at_once(tmp_path):
    assert "asyncio only" in str(await refusal(f"postgresql:///db?host={tmp_path}"))


async def test_an_embedders_pool_is_used_as_it_is_and_left_as_it_was(tmp_path, url, caplog):
    async with AsyncConnectionPool(url, min_size=1, max_size=2, kwargs={"row_factory": dict_row}, open=False) as pool:
        async with opened(tmp_path, Fake().plugin, store=pool) as (_, here):
            session = await here.session.create()
            assert (await here.session.prompt(session.id, "Go")).text == "done"
        async with pool.connection() as one, pool.connection() as two:
            for connection in (one, two):
                channels = await (await connection.execute("SELECT pg_listening_channels()")).fetchall()
                assert (channels, connection.autocommit) == ([], False)
    assert run_sql(url, "SELECT count(*) FROM plugscope_messages") == [(2,)]
    assert caplog.text == ""
    assert "closed" in str(await refusal(pool))


async def test_a_cancelled_write_still_commits_and_costs_no_connection(tmp_path, url):
    waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock'"

    async def write():
        await values.set("k", 1)

    async with storage(tmp_path, url) as values:
        with psycopg.connect(url) as blocker:
            blocker.execute("LOCK plugscope_values")
            writing = asyncio.create_task(write())
            [(backend,)] = await until(lambda: run_sql(url, waiting))
            writing.cancel()
            with anyio.move_on_after(0.05) as reading:
                await values.get("k")
            assert reading.cancelled_caught and not writing.done()
        await asyncio.wait([writing])
        assert (writing.cancelled(), await values.get("k")) == (True, 1)
        assert run_sql(url, f"SELECT 1 FROM pg_stat_activity WHERE pid = {backend}")


@pytest.mark.parametrize("cut", [False, True], ids=["connected", "after losing every connection"])
async def test_approvals_interrupts_prompts_and_events_cross_workers_without_polling(
    tmp_path, postgres, url, monkeypatch, cut
):
    monkeypatch.setattr("plugscope.store.postgres.notifier.SharedNotifier.poll", 1000)
    gate, options = Gate(), {"store": url, "ask": "queue", "config": {"permission": {"say": "ask"}}}
    plugins = (Fake([use("say")], "first", "second", [use("hold")]).plugin, giving(saying("hi"), gate.tool))

    def upset():
        if cut:
            assert postgres.cut_connections()

    async with (
        served(tmp_path, *plugins, **options) as one,
        served(tmp_path, *plugins, **options) as two,  # either may resume the turn, and run the one behind it
        two.events() as events,
    ):
        id = (await one("session.create"))["id"]
        await one("session.send", id=id, text="a")
        question = (await events.until("permission.asked"))[-1]["question"]
        queued = await two("session.send", id=id, text="b")
        upset()
        await two("permission.reply", id=question["id"], answer="once")
        assert (await one("session.wait", id=id, turn_id=queued["id"]))["text"] == "second"
        await one("session.send", id=id, text="c")
        while (await events.until("call.started"))[-1]["call"]["tool"] != "hold":
            pass
        upset()
        await two("session.interrupt", id=id)
        assert (await events.until("turn.ended"))[-1]["turn"]["status"] == "cancelled"


async def test_two_workers_that_race_with_the_same_keys_run_each_prompt_once_and_one_at_a_time(tmp_path, url):
    async with (
        opened(tmp_path, Fake().plugin, store=url) as (_, one),
        opened(tmp_path, Fake().plugin, store=url) as (_, two),
    ):
        session = await one.session.create()

        async def prompt(here, text):
            await here.session.prompt(session.id, text, key=text)

        async with anyio.create_task_group() as tasks:
            for number in range(10):
                for here in (one, two):
                    tasks.start_soon(prompt, here, str(number))
        assert await statuses(one, session) == ([], ["completed"] * 10)
        assert [message.role for message in await two.session.messages(session.id)] == ["user", "assistant"] * 10


@pytest.mark.parametrize(
    ("trouble", "stuck_in"),
    [("SET LOCAL synchronous_commit = on", "SyncRep"), ("PERFORM pg_sleep(60)", "PgSleep")],
    ids=["went through", "did not"],
)
async def test_a_write_whose_connection_is_lost_in_its_commit_happens_exactly_once(tmp_path, url, trouble, stuck_in):
    async def cut():
        ending = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = '{stuck_in}'"
        await until(lambda: run_sql(url, ending))

    async with storage(tmp_path, url) as values:
        run_sql(
            url,
            f"""CREATE SEQUENCE tries;
            CREATE FUNCTION trouble() RETURNS trigger LANGUAGE plpgsql AS
                $$ BEGIN IF nextval('tries') = 1 THEN {trouble}; END IF; RETURN NULL; END $$;
            CREATE CONSTRAINT TRIGGER trouble AFTER INSERT ON plugscope_values
                INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION trouble()""",
        )
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(cut)
            await values.update("count", lambda count: count + 1, 0)
        assert await values.get("count") == 1


async def test_a_write_that_loses_a_deadlock_is_tried_again(tmp_path, url):
    async with opened(tmp_path, Fake().plugin, store=url) as (_, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "Go")
        run_sql(
            url,
            """CREATE SEQUENCE tries;
            CREATE FUNCTION trouble() RETURNS trigger LANGUAGE plpgsql AS
                $$ BEGIN IF nextval('tries') = 1 THEN RAISE deadlock_detected; END IF; RETURN NULL; END $$;
            CREATE TRIGGER trouble AFTER DELETE ON plugscope_turns EXECUTE FUNCTION trouble()""",
        )
        await here.session.remove(session.id)
        assert run_sql(url, "SELECT last_value FROM tries") == [(2,)]
        assert await here.session.list() == []
