"""Services between plugins: waiting for them, and replacing a family whole or not at all."""

import sqlite3
from collections import deque
from typing import Never

import anyio
import pytest
from returns.result import Success

from plugscope import Kernel, Timeouts
from plugscope.testing import swap
from plugscope_api import (
    BaseContext,
    Plugin,
    PluginSettled,
    Replaced,
    RestoreFailed,
    RolledBack,
    ServiceConflict,
    Started,
    StartFailed,
    Stopped,
    Unavailable,
    Unchanged,
    Waiting,
    uses,
)
from plugscope_runtime import Gen, MissingService, Need, acquire, layer, need, run
from plugscope_runtime.lowlevel import outline
from tests.kernel.common import INCOMING, JOBS, Job, Message, Pause, do, kernel_with
from tests.support import status, write


class Service:
    def __init__(self, name):
        self.name, self.open = name, True


class Db(Service): ...


class Cache(Service): ...


class Index(Service): ...


class World:
    """Makes plugins that log their lives. A name is an id and a version, such as "db2"."""

    def __init__(self):
        self.log, self.broken, self.pauses = [], set(), {}

    def plugin(self, name, *needs, gives=None, hates=None, **flags):
        """It fails if its name is in `broken`, or if it is given the service that it `hates`."""
        id, own = name.rstrip("0123456789"), None
        for each in needs:
            each = uses(each) if isinstance(each, type) else each
            own = each if own is None else own | each
        keys = [key for key in (Db, Cache, Index) if own is not None and key in outline(own).given]
        if gives is not None:
            flags["provides"] = layer(gives).build(acquire(lambda: gives(name), lambda it: setattr(it, "open", False)))

        @Plugin.define(id, layer=own, **flags)
        async def plugin(ctx):
            services = [ctx.service(key) for key in keys]
            label = "+".join([name, *(each.name for each in services)])

            async def work():
                if id in self.pauses:
                    await self.pauses.pop(id)()
                assert all(each.open for each in services)
                return label

            def stop():
                assert all(each.open for each in services)
                self.log.append(f"stop {label}")

            self.log.append(f"start {label}")
            ctx.scope.defer(stop)
            await ctx.domain(JOBS).transform(lambda jobs: jobs.add(Job(id, work)))
            await ctx.hook(INCOMING, lambda message: message.seen.append(label))
            if name in self.broken or hates in [each.name for each in services]:
                raise ValueError(f"{label} is broken")

        return plugin

    def since(self):
        log, self.log[:] = [*self.log], []
        return log


@pytest.fixture
def world():
    return World()


async def serving(here):
    return (await here.fire(INCOMING, Message())).seen


async def together(kernel, here, *plugins):
    """Register several in one round, and give every outcome."""
    async with await here.event.subscribe(PluginSettled) as events, anyio.create_task_group() as tasks:
        for plugin in plugins:
            tasks.start_soon(kernel.register, plugin)
    return {event.id: event.outcome async for event in events}


async def test_providers_start_first_and_stop_last_and_hooks_keep_rank_order(world):
    plugins = world.plugin("notes1", Cache, Db), world.plugin("cache1", Db, gives=Cache), world.plugin("db1", gives=Db)
    async with kernel_with(*plugins) as (_, here):
        assert world.since() == ["start db1", "start cache1+db1", "start notes1+db1+cache1"]
        assert await serving(here) == ["notes1+db1+cache1", "cache1+db1", "db1"]
        cache = await status(here, "cache")
        assert (cache.provides, cache.uses, cache.waits_for) == (("Cache",), {"Db": "db"}, ())
    assert world.since() == ["stop notes1+db1+cache1", "stop cache1+db1", "stop db1"]


async def test_a_real_connection_is_usable_in_setup_in_both_styles():
    class Notes:
        pass

    def connect(ctx):
        return layer(sqlite3.Connection).build(
            acquire(lambda: sqlite3.connect(ctx.options["dsn"]), sqlite3.Connection.close)
        )

    @Plugin.define("db", provides=connect)
    async def db(ctx):
        ctx.service(sqlite3.Connection).execute("CREATE TABLE notes (text)")

    @Plugin.define("effects", layer=uses(sqlite3.Connection).then(layer(Notes).value(Notes())))
    def effects(ctx: BaseContext) -> Gen[None, Never, Need[sqlite3.Connection] | Need[Notes]]:
        (yield from need(sqlite3.Connection)).execute("INSERT INTO notes VALUES ('a')")
        yield from need(Notes)

    @Plugin.define("plain", layer=uses(sqlite3.Connection))
    async def plain(ctx):
        rows.extend(ctx.service(sqlite3.Connection).execute("SELECT * FROM notes"))

    rows = []
    async with kernel_with(effects, plain, db.configure(options={"dsn": ":memory:"})):
        assert rows == [("a",)]


async def test_a_user_waits_for_its_provider_and_starts_by_itself(world):
    world.broken.add("db1")
    async with kernel_with(world.plugin("db1", gives=Db)) as (kernel, here):
        waiting = (await kernel.register(world.plugin("notes1", Db)))[here.ref].failure()
        assert (type(waiting), waiting.keys, waiting.phase) == (Waiting, ("Db",), "services")
        assert "notes: waiting for Db" in str(waiting)
        now = await status(here, "notes")
        assert (now.state, now.waits_for, now.uses, now.reason) == ("waiting", ("Db",), {"Db": None}, "for Db")
        assert (await here.plugin.refresh())["notes"].failure() is waiting
        assert await together(kernel, here, world.plugin("db2", gives=Db)) == {
            "db": Started("db", 2),
            "notes": Started("notes", 1),
        }
        assert await serving(here) == ["db2", "notes1+db2"]


async def test_a_waiting_guard_blocks(world):
    async with kernel_with(world.plugin("guard1", Db, required=True)) as (kernel, here):
        with pytest.raises(Unavailable, match="required plugin guard"):
            await serving(here)
        await kernel.register(world.plugin("db1", gives=Db))
        assert await serving(here) == ["guard1+db1", "db1"]
        await kernel.unregister("db")
        with pytest.raises(Unavailable, match="required plugin guard"):
            await serving(here)


async def test_a_new_version_that_has_to_wait_leaves_the_old_one_serving(world):
    async with kernel_with(world.plugin("notes1")) as (kernel, here):
        waiting = (await kernel.register(world.plugin("notes2", Db)))[here.ref].failure()
        assert (type(waiting), waiting.serving, await serving(here)) == (Waiting, 1, ["notes1"])
        await kernel.register(world.plugin("db1", gives=Db))
        assert await serving(here) == ["notes2+db1", "db1"]


def family(world, **notes):
    return (
        world.plugin("db1", gives=Db),
        world.plugin("cache1", Db, gives=Cache),
        world.plugin("notes1", Cache, **notes),
        world.plugin("other1"),
    )


async def test_a_replaced_provider_restarts_its_dependants_beside_the_old_and_nothing_else(world):
    async with kernel_with(*family(world)) as (kernel, here):
        world.since()
        assert await together(kernel, here, world.plugin("db2", gives=Db)) == {
            id: Replaced(id, 2, 1) for id in ("db", "cache", "notes")
        }
        assert world.since() == [
            *("start db2", "start cache1+db2", "start notes1+cache1"),
            *("stop notes1+cache1", "stop cache1+db1", "stop db1"),
        ]


async def test_when_a_serving_dependant_fails_the_whole_family_rolls_back_and_the_rest_lands(world):
    plugins = world.plugin("db1", gives=Db), world.plugin("a1", Db), world.plugin("b1", Db, hates="db2")
    async with kernel_with(*plugins, world.plugin("c1", Db), world.plugin("other1")) as (kernel, here):
        world.since()
        outcomes = await together(kernel, here, world.plugin("db2", gives=Db), world.plugin("other2"))
        assert outcomes.pop("other") == Replaced("other", 2, 1)
        assert {id: (type(each), each.culprit, each.serving) for id, each in outcomes.items()} == dict.fromkeys(
            ("db", "a", "b", "c"), (RolledBack, "b", 1)
        )
        assert outcomes["db"].line == outcomes["b"].line is not None
        assert "db: b failed in setup, so revision 1 is still serving" in str(outcomes["db"])
        assert world.since() == [
            *("start db2", "start a1+db2", "start b1+db2", "stop b1+db2", "stop a1+db2", "stop db2"),
            *("start other2", "stop other1"),
        ]
        assert await serving(here) == ["db1", "a1+db1", "b1+db1", "c1+db1", "other2"]
        assert (await here.plugin.refresh())["db"].failure() is outcomes["db"]
        assert world.since() == []


@pytest.mark.parametrize("mend", ["replace", "remove"])
async def test_a_provider_that_was_rolled_back_lands_once_the_culprit_is_mended(world, mend):
    async with kernel_with(world.plugin("db1", gives=Db), world.plugin("a1", Db, hates="db2")) as (kernel, here):
        assert (await kernel.register(world.plugin("db2", gives=Db)))[here.ref].failure().culprit == "a"
        await (kernel.register(world.plugin("a2", Db)) if mend == "replace" else kernel.unregister("a"))
        assert await serving(here) == ["db2", "a2+db2"][: 2 if mend == "replace" else 1]
        assert [each.id for each in await here.plugin.list() if each.failure] == []


async def test_a_users_broken_edit_does_not_hold_its_provider_back_and_lands_when_that_suits_it(world):
    async with kernel_with(world.plugin("db1", gives=Db), world.plugin("a1", Db)) as (kernel, here):
        await kernel.register(world.plugin("a2", Db, hates="db1"))
        world.broken.add("a2")
        await kernel.register(world.plugin("db2", gives=Db))
        assert await serving(here) == ["db2", "a1+db2"]
        assert type((await status(here, "a")).failure) is RolledBack
        world.broken.clear()
        await kernel.register(world.plugin("db3", gives=Db))
        assert await serving(here) == ["db3", "a2+db3"]


async def test_a_failed_user_is_not_run_again_while_its_provider_stays_as_it_was(world):
    world.broken |= {"a1", "db2"}
    async with kernel_with(world.plugin("db1", gives=Db), world.plugin("a1", Db)) as (kernel, here):
        world.since()
        assert [*await together(kernel, here, world.plugin("db2", gives=Db))] == ["db"]
        assert world.since() == ["start db2", "stop db2"]


async def test_a_user_that_was_not_serving_fails_alone(world):
    async with kernel_with(world.plugin("db1", gives=Db), world.plugin("a1", Db)) as (kernel, here):
        outcomes = await together(kernel, here, world.plugin("db2", gives=Db), world.plugin("new1", Db, hates="db2"))
        assert (type(outcomes["new"]), outcomes["db"]) == (StartFailed, Replaced("db", 2, 1))
        assert await serving(here) == ["db2", "a1+db2"]


async def test_a_new_user_gets_the_old_provider_when_the_family_rolls_back(world):
    async with kernel_with(world.plugin("db1", gives=Db), world.plugin("z1", Db, hates="db2")) as (kernel, here):
        await together(kernel, here, world.plugin("db2", gives=Db), world.plugin("new1", Db))
        assert await serving(here) == ["db1", "z1+db1", "new1+db1"]


async def test_work_that_holds_a_user_holds_its_providers(world):
    results, pause = [], world.pauses.setdefault("notes", Pause())

    async def call():
        results.append(await do(here, "notes"))

    async with kernel_with(*family(world)) as (kernel, here):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(call)
            await pause.entered.wait()
            await kernel.register(world.plugin("db2", gives=Db))
            await kernel.unregister("db")
            assert [line for line in world.since() if line.startswith("stop")] == [
                *("stop notes1+cache1", "stop cache1+db2", "stop db2")
            ]
            pause.release.set()
        await kernel.settled()
        assert (results, world.since()) == (["notes1+cache1"], ["stop notes1+cache1", "stop cache1+db1", "stop db1"])


@pytest.mark.parametrize("how", ["unregister", "disable"])
async def test_when_a_provider_goes_its_users_stop_first_and_wait(world, how):
    async with kernel_with(*family(world)) as (kernel, here):
        world.since()
        if how == "unregister":
            assert await kernel.unregister("db") == {here.ref: Success(Stopped("db", 1))}
        else:
            await kernel.location(config={"plugins": ["-db"]})
        assert world.since() == ["stop notes1+cache1", "stop cache1+db1", "stop db1"]
        assert [(await status(here, id)).waits_for for id in ("cache", "notes")] == [("Db",), ("Cache",)]
        await (kernel.register(world.plugin("db1", gives=Db)) if how == "unregister" else kernel.location(config={}))
        assert sorted(await serving(here)) == ["cache1+db1", "db1", "notes1+cache1", "other1"]


async def test_an_exclusive_providers_users_drain_and_stop_with_it_and_are_restored_with_it(world):
    world.broken.add("db2")
    pause, results = world.pauses.setdefault("a", Pause()), []

    async def call(id):
        results.append(await do(here, id))

    plugins = world.plugin("db1", gives=Db, exclusive=True), world.plugin("a1", Db), world.plugin("other1")
    async with kernel_with(*plugins) as (kernel, here):
        world.since()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(call, "a")
            await pause.entered.wait()
            tasks.start_soon(kernel.register, world.plugin("db2", gives=Db, exclusive=True))
            await anyio.wait_all_tasks_blocked()
            tasks.start_soon(call, "a")
            await call("other")
            await anyio.wait_all_tasks_blocked()
            assert (results, world.log) == (["other1"], [])
            pause.release.set()
        assert world.since() == ["stop a1+db1", "stop db1", "start db2", "stop db2", "start db1", "start a1+db1"]
        assert results == ["other1", "a1+db1", "a1+db1"]
        failure = (await status(here, "a")).failure
        assert (type(failure), failure.culprit, failure.serving) == (RolledBack, "db", 1)


async def test_when_an_exclusive_provider_cannot_be_restored_its_users_wait(world):
    async with kernel_with(world.plugin("db1", gives=Db, exclusive=True), world.plugin("a1", Db)) as (kernel, here):
        world.broken |= {"db1", "db2"}
        outcomes = await together(kernel, here, world.plugin("db2", gives=Db))
        assert {id: type(each) for id, each in outcomes.items()} == {"db": RestoreFailed, "a": Waiting}


async def test_a_family_that_could_not_drain_lands_when_the_work_ends(world):
    pause = world.pauses.setdefault("a", Pause())
    plugins = world.plugin("db1", gives=Db, exclusive=True), world.plugin("a1", Db)
    async with kernel_with(*plugins, timeouts=Timeouts(drain=0.01)) as (kernel, here):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run, do(here, "a"))
            await pause.entered.wait()
            assert (await kernel.register(world.plugin("db2", gives=Db)))[here.ref].failure().phase == "drain"
            pause.release.set()
        await kernel.settled()
        assert await serving(here) == ["db2", "a1+db2"]


async def test_a_second_provider_is_refused_until_the_first_has_gone(world):
    async with kernel_with(world.plugin("db1", gives=Db), world.plugin("a1", Db)) as (kernel, here):
        world.since()
        failure = (await kernel.register(world.plugin("rival1", gives=Db)))[here.ref].failure()
        assert (type(failure), type(failure.cause), world.since()) == (StartFailed, ServiceConflict, [])
        assert "db and rival each provide Db" in str(failure)
        assert not await kernel.evict(here)
        await kernel.unregister("db")
        assert await serving(here) == ["a1+rival1", "rival1"]


async def test_of_two_providers_that_come_together_neither_is_chosen(world):
    plugins = world.plugin("db1", gives=Db), world.plugin("rival1", gives=Db), world.plugin("a1", Db)
    async with kernel_with(*plugins) as (_, here):
        assert [each.state for each in (await here.plugin.list())[2:]] == ["failed", "failed", "waiting"]


async def test_a_circle_is_refused_by_name_and_what_served_goes_on(world):
    async with kernel_with(*family(world)) as (kernel, here):
        world.since()
        failure = (await kernel.register(world.plugin("db2", Cache, gives=Db)))[here.ref].failure()
        assert (type(failure), world.since()) == (RolledBack, [])
        assert "db uses Cache of cache, cache uses Db of db" in str(failure)
        alone = (await kernel.register(world.plugin("self1", Index, gives=Index)))[here.ref].failure()
        assert "self uses Index of self" in str(alone)


async def test_a_default_is_built_only_while_nobody_provides_the_key(world):
    built = []
    default = layer(Db).build(acquire(lambda: built.append(1) or Db("own"), lambda db: built.pop()))
    async with kernel_with(world.plugin("a1", uses(Db, default=default), hates="db2")) as (kernel, here):
        assert (await serving(here), built) == (["a1+own"], [1])
        refused = (await kernel.register(world.plugin("db2", gives=Db)))[here.ref].failure()
        assert (type(refused), refused.culprit, await serving(here)) == (StartFailed, "a", ["a1+own"])
        await kernel.register(world.plugin("db3", gives=Db))
        assert (await serving(here), built) == (["a1+db3", "db3"], [])
        await kernel.unregister("db")
        assert (await serving(here), built) == (["a1+own"], [1])


async def test_a_default_may_use_another_service(world):
    default = uses(Cache).into(layer(Db).build(need(Cache)))
    async with kernel_with(world.plugin("a1", uses(Db, default=default))) as (kernel, here):
        assert (await status(here, "a")).waits_for == ("Cache",)
        await kernel.register(world.plugin("cache1", gives=Cache))
        assert await do(here, "a") == "a1+cache1"


def or_else(key, other):
    return uses(key, default=uses(other).into(layer(key).build(need(other))))


async def test_a_default_gets_its_own_provider_when_the_first_choice_fails_in_the_same_round(world):
    world.broken.add("db1")
    plugins = world.plugin("a1", or_else(Db, Cache)), world.plugin("db1", gives=Db), world.plugin("cache1", gives=Cache)
    async with kernel_with(*plugins) as (_, here):
        assert await serving(here) == ["a1+cache1", "cache1"]


async def test_a_user_that_failed_on_a_provider_gets_its_default_when_that_ones_transform_fails(world):
    @Plugin.define("db", provides=layer(Db).value(Db("db1")))
    async def db(ctx):
        await ctx.domain(JOBS).transform(lambda jobs: 1 / 0)

    async with kernel_with(db, world.plugin("a1", uses(Db, default=layer(Db).value(Db("own"))), hates="db1")) as (
        _,
        here,
    ):
        assert await serving(here) == ["a1+own"]


async def test_a_circle_that_a_default_closes_is_refused(world):
    plugins = world.plugin("a1", or_else(Db, Cache), gives=Index), world.plugin("cache1", Index, gives=Cache)
    async with kernel_with(world.plugin("db1", gives=Db), *plugins) as (kernel, here):
        await kernel.unregister("db")
        assert await serving(here) == []
        assert "in a circle" in str((await status(here, "a")).failure)
        await kernel.register(world.plugin("db1", gives=Db))
        assert await serving(here) == ["a1+db1", "cache1+a1", "db1"]


async def test_a_user_goes_on_when_the_change_that_dropped_its_service_is_taken_back(world):
    async with kernel_with(world.plugin("db1", gives=Db), world.plugin("cache1", Db, gives=Cache)) as (kernel, here):
        await kernel.register(world.plugin("db2", Cache))
        assert await serving(here) == ["db1", "cache1+db1"]


async def test_a_new_user_that_failed_on_a_provider_that_is_then_taken_back_starts_on_the_old_one(world):
    async with kernel_with(world.plugin("db1", gives=Db), world.plugin("a1", Db, hates="db2")) as (kernel, here):
        await kernel.register(world.plugin("z1", Db, Cache))
        plugins = world.plugin("cache1", Db, gives=Cache, hates="db2"), world.plugin("db2", gives=Db)
        await together(kernel, here, *plugins, world.plugin("a2", or_else(Cache, Db), hates="db2"))
        assert await serving(here) == ["db1", "a1+db1", "z1+db1+cache1", "cache1+db1"]


async def test_a_provider_that_was_rolled_back_lands_once_the_culprit_has_another(world):
    async with kernel_with(world.plugin("db1", gives=Db), world.plugin("a1", or_else(Cache, Db), hates="db2")) as (
        kernel,
        here,
    ):
        await kernel.register(world.plugin("db2", gives=Db))
        await kernel.register(world.plugin("cache1", gives=Cache))
        assert await serving(here) == ["db2", "a1+cache1", "cache1"]


async def test_of_two_that_were_refused_one_starts_when_the_other_ceases_to_provide_the_key(world):
    async with kernel_with(world.plugin("db1", gives=Db), world.plugin("rival1", gives=Db)) as (kernel, here):
        await kernel.register(world.plugin("rival2"))
        assert await serving(here) == ["db1", "rival2"]


async def test_the_last_definition_that_worked_brings_its_users_back_with_it(world):
    async with kernel_with(world.plugin("db1", gives=Db), world.plugin("a1", Db)) as (kernel, here):
        await kernel.register(world.plugin("db2", host=">=99"))
        await kernel.location(config={"plugins": ["-db"]})
        await kernel.location(config={})
        assert await serving(here) == ["db1", "a1+db1"]


async def test_a_definition_that_neither_serves_nor_is_wanted_keeps_no_provider_out(world):
    async with kernel_with(world.plugin("cache1", gives=Cache), world.plugin("db1", Cache, gives=Db)) as (kernel, here):
        await kernel.unregister("cache")
        await kernel.register(world.plugin("rival1", gives=Db))
        outcome = (await kernel.register(world.plugin("db2", Index)))[here.ref].failure()
        assert (await serving(here), outcome.keys) == (["rival1"], ("Index",))


async def test_a_definition_that_neither_serves_nor_is_wanted_takes_no_user_down(world):
    async with kernel_with(world.plugin("db1", gives=Db)) as (kernel, here):
        await kernel.location(config={"plugins": ["-db"]})
        await kernel.register(world.plugin("a1", uses(Db, default=layer(Db).value(Db("own"))), hates="db1"))
        await kernel.register(world.plugin("db2", host=">=99"))
        await kernel.location(config={})
        assert await serving(here) == ["a1+own"]


async def test_a_broken_edit_to_a_plugin_that_waits_is_reported_as_broken(world):
    async with kernel_with(world.plugin("db1", gives=Db), world.plugin("a1", Db)) as (kernel, here):
        await kernel.unregister("db")
        outcome = (await kernel.register(world.plugin("a2", Db, host=">=99")))[here.ref].failure()
        assert (type(outcome), outcome.phase) == (StartFailed, "version")


async def test_a_change_that_gave_up_waiting_lands_when_a_rollback_lets_its_provider_start(world):
    async with kernel_with(world.plugin("a1"), world.plugin("db1", gives=Db), world.plugin("z1", Db, hates="db2")) as (
        kernel,
        here,
    ):
        plugins = world.plugin("cache1", Db, gives=Cache, hates="db2"), world.plugin("db2", gives=Db)
        await together(kernel, here, world.plugin("a2", Cache), *plugins)
        await kernel.settled()
        assert await serving(here) == ["a2+cache1", "db1", "z1+db1", "cache1+db1"]


async def test_a_provider_that_could_not_drain_its_exclusive_user_lands_when_the_work_ends(world):
    pause = world.pauses.setdefault("a", Pause())
    plugins = world.plugin("db1", gives=Db), world.plugin("a1", Db, exclusive=True)
    async with kernel_with(*plugins, timeouts=Timeouts(drain=0.01)) as (kernel, here):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run, do(here, "a"))
            await pause.entered.wait()
            assert (await kernel.register(world.plugin("db2", gives=Db)))[here.ref].failure().culprit == "a"
            pause.release.set()
        await kernel.settled()
        assert await serving(here) == ["db2", "a1+db2"]


@pytest.mark.parametrize("change", ["a provider that was refused", "a service that was dropped"])
async def test_a_location_stays_if_a_cold_start_would_not_roll_back_as_it_did(world, change):
    optional = uses(Cache, default=layer(Cache).value(Cache("own")))
    async with kernel_with(world.plugin("db1", gives=Db), world.plugin("a1", optional, hates="cache1")) as (
        kernel,
        here,
    ):
        if change == "a provider that was refused":
            await kernel.register(world.plugin("cache1", gives=Cache))
        else:
            await together(kernel, here, world.plugin("db2"), world.plugin("a2", Db))
        assert (await kernel.evict(here), await serving(here)) == (False, ["db1", "a1+own"])


async def test_a_swapped_use_needs_no_provider_even_when_it_was_hidden(world):
    direct = swap(world.plugin("a1", Db), layer(Db).value(Db("fake")))
    hidden = swap(world.plugin("b1", uses(Index).into(layer(Db).build(need(Index)))), layer(Db).value(Db("fake")))
    async with kernel_with(direct) as (kernel, here):
        assert await serving(here) == ["a1+fake"]
        outcome = (await kernel.register(Plugin.define("b", layer=hidden.layer)(lambda ctx: None)))[here.ref]
        assert outcome == Success(Started("b", 1))


async def test_an_embedder_shares_a_service_with_a_file_plugin_by_providing_it(tmp_path):
    write(
        tmp_path / "user.py",
        """
        from collections import deque
        from plugscope_api import Plugin, uses

        plugin = Plugin.define("user", layer=uses(deque))(lambda ctx: ctx.service(deque).append(ctx.id))
        """,
    )
    shared, sharing = deque(), Plugin.define("share", provides=layer(deque).build(need(deque)))(lambda ctx: None)
    opening = Kernel.using(layer(deque).value(shared)).open("chatbot", plugins=[sharing], folders=[tmp_path])
    async with opening as kernel:
        await kernel.location()
    assert [*shared] == ["user"]


async def test_a_rolled_back_family_comes_back_as_it_served_after_eviction(world):
    async with kernel_with(world.plugin("db1", gives=Db), world.plugin("a1", Db, hates="db2")) as (kernel, here):
        await kernel.register(world.plugin("db2", gives=Db))
        assert await kernel.evict(here)
        assert await serving(here) == ["db1", "a1+db1"]
        assert await serving(await kernel.location(workspace="new")) == ["db1", "a1+db1"]
        assert (await status(here, "db")).failure.culprit == "a"


@pytest.mark.parametrize("key", [Db, Cache], ids=["a rival", "one that a user fails on"])
async def test_a_provider_that_comes_during_eviction_takes_nothing_down(world, key):
    user = world.plugin("a1", Db, uses(Cache, default=layer(Cache).value(Cache("own"))), hates="new1")
    async with kernel_with(world.plugin("db1", gives=Db), user) as (kernel, here):
        assert await kernel.evict(here)
        await kernel.register(world.plugin("new1", gives=key))
        assert await serving(here) == ["db1", "a1+db1+own"]
        assert (await status(here, "new")).state == "failed"


async def test_a_user_that_was_failing_before_eviction_rolls_nothing_back(world):
    world.broken.add("a1")
    async with kernel_with(world.plugin("db1", gives=Db), world.plugin("a1", Db)) as (kernel, here):
        assert await kernel.evict(here)
        await kernel.register(world.plugin("db2", gives=Db))
        assert await serving(here) == ["db2"]


CONTRACTS = "class Db:\n    version = {}\n"
PROVIDER = """
from plugscope_api import Plugin
from plugscope_runtime import layer
from ._contracts import Db

plugin = Plugin.define("db", provides=layer(Db).value(Db()))(lambda ctx: None)
"""
USER = """
from plugscope_api import Plugin, uses
from tests.kernel.common import INCOMING
from ._contracts import Db

@Plugin.define("{id}", layer={layer})
async def plugin(ctx):
    assert Db.version != {hates}
    await ctx.hook(INCOMING, lambda message: message.seen.append(("{id}", Db.version)))
"""


async def test_an_edit_to_a_shared_module_replaces_all_its_importers_or_none(tmp_path):
    write(tmp_path / "_contracts.py", CONTRACTS.format(1))
    write(tmp_path / "db.py", PROVIDER)
    write(tmp_path / "a.py", USER.format(id="a", layer="uses(Db)", hates=0))
    write(tmp_path / "b.py", USER.format(id="b", layer=None, hates=3))
    async with kernel_with(folders=[tmp_path]) as (_, here):
        write(tmp_path / "_contracts.py", CONTRACTS.format(2))
        await here.plugin.refresh()
        assert await serving(here) == [("a", 2), ("b", 2)]

        write(tmp_path / "_contracts.py", CONTRACTS.format(3))
        outcomes = await here.plugin.refresh()
        assert [outcomes[id].failure().culprit for id in ("a", "b", "db")] == ["b"] * 3
        write(tmp_path / "a.py", USER.format(id="a", layer="uses(Db)", hates=-1))
        await here.plugin.refresh()
        assert await serving(here) == [("a", 2), ("b", 2)]

        write(tmp_path / "b.py", USER.format(id="b", layer=None, hates=0))
        await here.plugin.refresh()
        assert await serving(here) == [("a", 3), ("b", 3)]
        write(tmp_path / "a.py", USER.format(id="a", layer="uses(Db)", hates=-2))
        outcomes = await here.plugin.refresh()
        assert [type(outcomes[id].unwrap()) for id in ("a", "b", "db")] == [Replaced, Unchanged, Unchanged]


async def test_a_chain_may_be_longer_than_the_stack_is_deep():
    keys, closed, pause = [type(f"Key{n}", (), {}) for n in range(1100)], [], Pause()

    def link(n):
        @Plugin.define(f"p{n}", layer=uses(keys[n - 1]) if n else None, provides=layer(keys[n]).value(n))
        async def plugin(ctx):
            ctx.scope.defer(closed.append, n)
            if n == len(keys) - 1:
                await ctx.hook(INCOMING, pause)

        return plugin

    async with kernel_with(*map(link, reversed(range(len(keys))))) as (kernel, here):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(serving, here)
            await pause.entered.wait()
            await kernel.unregister("p0")
            pause.release.set()
        await kernel.settled()
        assert closed == [*reversed(range(len(keys)))]


async def test_mistakes_say_how_to_mend_them():
    with pytest.raises(TypeError, match=r"write `uses\(Db\)`"):
        uses(Db("x"))
    with pytest.raises(TypeError, match="a Layer that gives it"):
        uses(Db, default=layer(Cache).value(Cache("x")))
    with pytest.raises(MissingService, match="only in a plugin's"):
        await uses(Db).provide(need(Db))
    async with kernel_with(Plugin.define("p", provides=Db("x"))(lambda ctx: None)) as (_, here):
        assert "expected a Layer, not Db" in str((await status(here, "p")).failure)


async def test_two_classes_of_one_name_are_told_apart_in_the_status():
    first, second, third = (type("Db", (), {}) for _ in range(3))
    providers = [Plugin.define(id, provides=layer(key).value(1))(print) for id, key in (("a", first), ("b", second))]
    users = [Plugin.define(id, layer=uses(first) | uses(key))(print) for id, key in (("both", second), ("lost", third))]
    async with kernel_with(*providers, *users) as (_, here):
        assert (await status(here, "both")).uses == {"Db": "a", "Db (class 2)": "b"}
        assert (await status(here, "b")).provides == ("Db (class 2)",)
        assert (await status(here, "lost")).waits_for == ("Db (class 3)",)
