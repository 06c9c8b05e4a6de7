from contextlib import aclosing, asynccontextmanager
from functools import reduce
from types import SimpleNamespace
from typing import Never

import anyio
import pytest
from anyio.lowlevel import checkpoint
from returns.result import Failure

from plugscope_runtime import (
    CleanupTimeout,
    Gen,
    Layer,
    MissingService,
    Need,
    Scope,
    ScopeClosed,
    acquire,
    background,
    defer,
    effect,
    fail,
    fork,
    gather,
    layer,
    need,
    retry,
    run,
    scoped,
    subscope,
    succeed,
    wait,
)
from tests.runtime.common import Boom, raises_later, slowly, until_cancelled

Config, Db, Cache, App = (type(name, (), {}) for name in ("Config", "Db", "Cache", "App"))


@pytest.fixture
def log():
    return []


@pytest.fixture
def service(log):
    """A layer whose service is its name followed by the services that it was built from."""

    def make(key, *needs, name=None, first=checkpoint):
        name = name or key.__name__

        @effect
        def build():
            inputs = []
            for needed in needs:
                inputs.append((yield from need(needed)))
            yield from wait(first())
            log.append(f"+{name}")
            yield from defer(lambda: slowly(log, f"-{name}"))
            return name + (f"({' '.join(inputs)})" if inputs else "")

        return layer(key).build(build())

    return make


@pytest.fixture
def diamond(service):
    config = service(Config)
    return (config.into(service(Db, Config)) | config.into(service(Cache, Config))).into(service(App, Db, Cache))


async def test_a_diamond_builds_once_and_releases_in_reverse(diamond, log):
    assert await diamond.provide(need(App)) == "App(Db(Config) Cache(Config))"
    assert log == ["+Config", "+Db", "+Cache", "+App", "-App", "-Cache", "-Db", "-Config"]


def test_a_graph_prints_in_the_order_of_building(diamond):
    assert str(diamond) == "Config\ninto Db\n| Config (shared)\n  into Cache\ninto App"
    assert repr(diamond) == "<Layer App>"


async def test_an_open_layer_serves_many_effects_from_one_build(diamond, log):
    async with diamond.open() as services:
        assert await services.provide(gather(need(App), need(App))) == (services[App], services[App])
        assert repr(services) == "<Services App>"
        assert len(log) == 4
    assert len(log) == 8


async def test_a_fresh_layer_is_built_apart_and_still_shares_within_itself(diamond, log):
    await (diamond | diamond | diamond.fresh()).provide(need(App))
    assert log.count("+Config") == log.count("+App") == 2


async def test_into_hides_a_dependency_and_a_merge_shows_neither_side_the_other(service):
    hidden = service(Config).into(service(Db, Config))
    for wrong in hidden.then(service(App, Config)), service(Config) | service(Db, Config):
        with pytest.raises(MissingService, match="needs Config"):
            await wrong.provide(succeed(None))
    async with hidden.open() as services:
        assert Db in services and Config not in services
        with pytest.raises(MissingService):
            services[Config]


async def test_a_later_service_with_the_same_key_does_not_change_what_an_earlier_one_sees(log):
    def look():
        log.append((yield from need(int)))

    first = layer(int).value(1).then(layer(Db).build(defer(look)))
    assert await first.then(layer(int).value(2)).provide(need(int)) == 2
    assert log == [1]


async def test_an_override_replaces_a_hidden_service_deep_in_the_graph(diamond, service, log):
    assert await diamond.override(layer(Config).value("fake")).provide(need(App)) == "App(Db(fake) Cache(fake))"
    assert "+Config" not in log
    swapped = diamond.override(service(Db, Config, name="Memory"))
    assert await swapped.provide(need(App)) == "App(Memory(Config) Cache(Config))"
    assert await diamond.provide(need(App)) == "App(Db(Config) Cache(Config))"


async def test_an_override_may_swap_several_services_wrap_the_real_one_and_be_overridden(service):
    db = service(Db)
    app = (db | service(Cache)).into(service(App, Db, Cache))
    both = app.override(layer(Db).value("a") | layer(Cache).value("b"))
    assert await both.provide(need(App)) == "App(a b)"
    assert await both.override(layer(Db).value("c")).provide(need(App)) == "App(c b)"
    assert await app.override(db.into(service(Db, Db, name="Spy"))).provide(need(App)) == "App(Spy(Db) Cache)"


async def test_an_overridden_graph_shares_with_the_original_only_what_is_unaffected(diamond, log):
    assert await (diamond | diamond.override(layer(Db).value("x"))).provide(need(App)) == "App(x Cache(Config))"
    assert (log.count("+Config"), log.count("+Cache"), log.count("+App")) == (1, 1, 2)


def test_an_override_that_would_change_nothing_is_refused(diamond):
    with pytest.raises(LookupError, match="builds no int"):
        diamond.override(layer(int).value(1))


async def test_layers_alongside_each_other_build_concurrently_and_share_a_slow_one(service, log):
    config, db_began, cache_began = service(Config), anyio.Event(), anyio.Event()
    db = config.into(service(Db, Config, first=lambda: db_began.set() or cache_began.wait()))
    cache = config.into(service(Cache, Config, first=lambda: cache_began.set() or db_began.wait()))
    assert await db.alongside(cache).provide(gather(need(Db), need(Cache))) == ("Db(Config)", "Cache(Config)")
    assert (log[0], log[-1], len(log)) == ("+Config", "-Config", 6)


async def test_a_failure_cancels_what_is_being_built_alongside(service, log):
    error, stuck = Boom(), service(Db, first=lambda: until_cancelled(log))
    failing = service(Config).then(layer(Cache).build(fail(error)))
    assert await run(stuck.alongside(stuck).alongside(failing).provide(need(Db))) == Failure(error)
    assert log == ["+Config", "task", "-Config"]


async def test_of_two_tasks_that_want_one_slow_layer_the_first_can_be_cancelled(service, log):
    ready = anyio.Event()
    async with Scope() as scope:
        building = await scope.provide(fork(service(Db, first=ready.wait).acquire()))
        first, second = scope.spawn(building.join), scope.spawn(building.join)
        await first.cancel()
        ready.set()
        assert (await second.join())[Db] == "Db"
    assert log == ["+Db", "-Db"]


async def test_a_failed_build_releases_what_it_had_built_before_it_fails(service, log):
    error = Boom()
    broken = service(Config).then(layer(Db).build(fail(error)))
    async with Scope() as scope:
        assert await run(scope.provide(broken.acquire())) == Failure(error)
        assert (log, scope.snapshot().children) == (["+Config", "-Config"], ())
    with pytest.raises(Boom):
        async with broken.open():
            log.append("entered")
    assert log == ["+Config", "-Config"] * 2


async def test_a_services_task_runs_until_those_that_use_it_are_released(service, log):
    @effect
    def worker():
        yield from defer(lambda: log.append("before"))
        yield from acquire(fork(wait(until_cancelled(log))), lambda _: log.append("after"))

    await service(Config).then(layer(Db).build(worker())).then(service(App)).provide(need(App))
    assert log == ["+Config", "+App", "-App", "task", "after", "before", "-Config"]


async def test_a_service_can_keep_a_subscope_and_start_tasks_in_it_later(service, log):
    pool = layer(Scope).build(retry(subscope("pool")))
    async with pool.then(service(App)).open() as services:
        services[Scope].spawn(until_cancelled, log)
    assert log == ["+App", "-App", "task"]


async def test_a_crash_in_a_services_task_interrupts_building_and_use(service):
    for rest in service(App), service(App, first=anyio.sleep_forever):
        with pytest.raises(Boom):
            async with layer(Db).build(fork(wait(raises_later(Boom())))).then(rest).open():
                await anyio.sleep_forever()


async def test_provide_leaves_the_effects_own_resources_to_the_outer_scope_and_the_services_last_as_long(service, log):
    async with Scope() as scope:
        await scope.provide(service(Db).provide(defer(lambda: log.append("effect's"))))
        assert log == ["+Db"]
    assert log == ["+Db", "effect's", "-Db"]


async def test_services_that_were_provided_to_a_fork_are_released_when_it_ends(service, log):
    async with Scope() as scope:
        fiber = await scope.provide(service(Db).provide(fork(wait(slowly(log, "worked")))))
        await fiber.join()
        await anyio.wait_all_tasks_blocked()
        assert (log, scope.snapshot().children) == (["+Db", "worked", "-Db"], ())


@asynccontextmanager
async def acquired(graph):
    async with Scope() as scope:
        yield await scope.provide(graph.acquire())


@pytest.mark.parametrize("opened", [Layer.open, acquired])
@pytest.mark.parametrize("how", ["running", "forked", "holding"])
async def test_work_on_services_is_stopped_and_awaited_before_they_close_and_later_use_is_refused(
    opened, how, service, log
):
    @effect
    def request(services):
        if how == "running":
            yield from services.provide(wait(until_cancelled(log)))
        elif how == "forked":
            yield from services.provide(fork(wait(until_cancelled(log))))
        else:
            yield from services.provide(defer(lambda: slowly(log, "task")))
        yield from wait(anyio.sleep_forever())

    async def user(services):
        with pytest.raises(ScopeClosed, match="the layer of Db began to close while .* was using it"):
            await scoped(request(services))

    async with anyio.create_task_group() as group, opened(service(Db)) as services:
        group.start_soon(user, services)
        await anyio.wait_all_tasks_blocked()
    assert log == ["+Db", "task", "-Db"]
    with pytest.raises(ScopeClosed, match="the layer of Db has closed"):
        await services.provide(need(Db))
    with pytest.raises(ScopeClosed, match="the layer of Db has closed"):
        services[Db]


@pytest.mark.parametrize("in_block", [True, False])
async def test_what_was_acquired_in_a_scope_that_outlasts_the_services_is_released_before_them(in_block, service, log):
    outer = Scope()
    async with outer if in_block else aclosing(SimpleNamespace(aclose=outer.close)):
        async with service(Db).open() as services:
            await outer.provide(services.provide(defer(lambda: slowly(log, "effect's"))))
        assert log == ["+Db", "effect's", "-Db"]


async def test_work_may_close_the_scope_of_the_services_that_it_is_on(service, log):
    @effect
    def shut_down():
        yield from wait(scope.close())
        yield from wait(until_cancelled(log))

    scope = Scope()
    services = await scope.provide(service(Db).acquire())
    with pytest.raises(ScopeClosed):
        await services.provide(shut_down())
    await scope.close()
    assert log == ["+Db", "task", "-Db"]


@pytest.mark.no_leaks(tolerate=["finalizer"])
async def test_an_open_layer_takes_a_deadline_and_on_crash():
    crashes = []
    graph = layer(Db).build(defer(anyio.sleep_forever)) | layer(App).build(background(after_a_while(fail(Boom()))))
    with pytest.raises(CleanupTimeout, match="Db: finalizer sleep_forever"):
        async with graph.open(deadline=0.01, on_crash=crashes.append):
            await anyio.wait_all_tasks_blocked()
    assert [type(crash) for crash in crashes] == [Boom]


async def test_a_background_workers_typed_failure_fails_its_layer_at_once_and_as_a_defect():
    graph = layer(App).build(background(after_a_while(fail(Boom()))))
    with pytest.raises(Boom):
        await run(graph.provide(wait(anyio.sleep_forever())))


@effect
def after_a_while(then):
    yield from wait(checkpoint())
    yield from then


async def test_an_override_does_not_build_what_only_the_replaced_service_could_see(service, log):
    app = service(Config).then(service(Db, Config)).into(service(Cache, Db)).into(service(App, Cache))
    assert await app.override(layer(Cache).value("fake")).provide(need(App)) == "App(fake)"
    assert log == ["+App", "-App"]
    log.clear()
    assert await app.override(service(Cache, Config, name="Fake")).provide(need(App)) == "App(Fake(Config))"
    assert log == ["+Config", "+Fake", "+App", "-App", "-Fake", "-Config"]


async def test_an_override_does_not_build_a_hidden_service_that_only_the_replaced_one_declared(service, log):
    @effect
    def cache() -> Gen[object, Never, Need[Db] | Scope]:
        return (yield from need(Db))

    below = service(Db).then(service(Config, name="Migration")).then(layer(Cache).build(cache()))
    fake = layer(Cache).value("fake")
    assert await below.into(service(App, Cache)).override(fake).provide(need(App)) == "App(fake)"
    assert log == ["+Migration", "+App", "-App", "-Migration"]
    assert await below.into(service(App, Cache, Db)).override(fake).provide(need(App)) == "App(fake Db)"
    assert await below.override(fake).provide(need(Db)) == "Db"


async def test_a_service_that_is_built_on_demand_is_built_once_and_released_after_its_user(service, log):
    def ask_late():
        log.append((yield from gather(need(Db), need(Db))))

    await service(Db).into(service(Cache, Db)).override(layer(Cache).build(defer(ask_late))).provide(need(Cache))
    assert log == ["+Db", ("Db", "Db"), "-Db"]


async def test_long_chains_and_dense_diamonds_need_neither_deep_recursion_nor_exponential_time():
    chain = reduce(Layer.then, [layer(n).build(need(n - 1)) for n in range(1, 3000)], layer(0).value("real"))
    assert await chain.override(layer(0).value("fake")).fresh().provide(need(2999)) == "fake"
    assert len(str(chain).splitlines()) == 3000
    a, b = layer(0).value(0), layer(1).value(1)
    for n in range(2, 100):
        a, b = b, (b | a).then(layer(n).build(need(n - 2)))
    assert await b.fresh().provide(need(99)) == 1
    assert len(str(b).splitlines()) < 300
    doubled = reduce(lambda below, n: below.then(below.into(layer(n).value(n))), range(1, 600), layer(0).value(0))
    assert await doubled.provide(need(599)) == 599


async def test_a_services_finalizer_can_acquire_and_fork_after_a_later_services_tasks_have_ended(log):
    def wind_down():
        yield from acquire(lambda: "lock", log.append)
        yield from (yield from fork(wait(slowly(log, "flushed")))).join()

    config, db = layer(Config).build(defer(wind_down)), layer(Db).build(fork(wait(until_cancelled(log))))
    await (config | db).provide(wait(checkpoint()))
    assert log == ["task", "flushed", "lock"]


async def test_each_service_that_starts_a_task_has_a_scope_in_its_own_name():
    idle = fork(effect(lambda: (yield from wait(anyio.sleep_forever())))())
    async with Scope() as scope:
        await scope.provide((layer(Config).value(1) | layer(Db).build(idle) | layer(Cache).build(idle)).acquire())
        [built] = scope.snapshot().children
        assert [(each.name, len(each.children)) for each in built.children] == [("Db", 1), ("Cache", 1)]
