"""The runtime's tools keep their promises wherever they are cancelled, whichever step fails, and in any order."""

from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio
import pytest
from anyio.lowlevel import checkpoint

from plugscope_runtime import (
    Scope,
    acquire,
    effect,
    enter,
    fork,
    gather,
    keyed,
    layer,
    need,
    pool,
    race,
    reloadable,
    scoped,
    stream,
    wait,
)
from plugscope_runtime.testing import InjectedFailure, Resource, cancellation_sweep, failure_sweep, schedule_sweep


@effect
def pause():
    yield from wait(checkpoint())


@effect
def connect(recorder, name):
    """A resource that suspends on its way in and on its way out."""

    async def release(resource):
        await checkpoint()
        resource.release()

    resource = yield from acquire(partial(recorder.acquire, name, owner=object()), release)
    yield from pause()
    return resource


@effect
def use(resource=None):
    resource = resource or (yield from need(Resource))
    for _ in range(2):
        assert not resource.released
        yield from pause()
    assert not resource.released
    return resource.what.name


def service(recorder, name):
    return layer(Resource).build(connect(recorder, name))


async def survive(work):
    """Go on after a planted failure, to see that what is left still works."""
    with suppress(InjectedFailure):
        return await scoped(work)


async def together(*jobs):
    async with anyio.create_task_group() as group:
        for job in jobs:
            group.start_soon(job)


async def scopes(recorder):
    @asynccontextmanager
    async def manager():
        async with Scope() as scope:
            yield await scope.provide(connect(recorder, "managed"))

    @effect
    def work():
        managed = yield from enter(manager)
        fiber = yield from fork(use(managed))
        yield from race(scoped(connect(recorder, "a")), scoped(connect(recorder, "b")))
        yield from gather(connect(recorder, "c"), fiber.join())

    await scoped(work())


async def layers(recorder):
    cache, queue = layer(int).build(connect(recorder, "cache")), layer(str).build(connect(recorder, "queue"))
    async with cache.alongside(queue).then(service(recorder, "api")).open() as services:
        await together(*[lambda: survive(services.provide(use()))] * 2)


async def reloading(recorder):
    async with Scope() as scope:
        clients, published = await scope.provide(reloadable(service(recorder, "1"))), ["1"]
        names = iter("23")

        async def replace():
            name = next(names)
            with suppress(InjectedFailure):
                await clients.replace(service(recorder, name))
                published.append(name)

        async def user():
            for _ in range(2):
                newest = max(published)
                assert await clients.provide(use()) >= newest

        await together(user, replace, user, replace)


async def keys(recorder):
    async with Scope() as scope:
        tenants = await scope.provide(keyed(partial(service, recorder), capacity=1, idle=60))

        async def user(*names):
            for name in names:
                assert await survive(tenants.provide(name, use())) in (name, None)

        async def evict():
            await checkpoint()
            await tenants.evict("a")

        await together(partial(user, "a", "b"), partial(user, "a"), evict)


async def pooling(recorder):
    async with Scope() as scope:
        connections, out = await scope.provide(pool(connect(recorder, "connection"), size=2)), []

        @effect
        def borrower(spoils):
            connection = yield from connections.borrow()
            assert connection not in out
            assert len([each for each in recorder.alive() if each.kind == "resource"]) <= 2
            out.append(connection)
            yield from use(connection)
            out.remove(connection)
            if spoils:
                connections.discard(connection)

        await together(*[partial(survive, borrower(spoils)) for spoils in (True, False, False)])


async def streaming(recorder):
    @effect
    def rows(emit):
        cursor = yield from connect(recorder, "cursor")
        for number in range(4):
            assert not cursor.released
            yield from emit(number)

    async with Scope() as scope:
        whole, part = await scope.provide(stream(rows)), await scope.provide(stream(rows))
        assert await part.next() == 0
        assert [number async for number in whole] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "sweep",
    [cancellation_sweep, failure_sweep, partial(schedule_sweep, runs=40)],
    ids=["cancellation", "failure", "schedule"],
)
@pytest.mark.parametrize("program", [scopes, layers, reloading, keys, pooling, streaming])
async def test_nothing_leaks_and_no_work_meets_a_closed_resource(program, sweep):
    assert await sweep(program) > 3
