from contextlib import suppress

import anyio
import pytest
from anyio import wait_all_tasks_blocked as settle
from anyio.lowlevel import checkpoint
from returns.result import Failure

from plugscope_runtime import (
    Pool,
    Scope,
    ScopeClosed,
    defer,
    effect,
    fail,
    fork,
    gather,
    layer,
    need,
    outcome,
    pool,
    run,
    scoped,
    timeout,
    wait,
)
from tests.runtime.common import Boom, in_mock_time, raises, raises_later, refusing


@effect
def borrowing(connections, then):
    connection = yield from connections.borrow()
    yield from then
    return connection


@effect
def pause():
    yield from wait(checkpoint())


@effect
def forever():
    yield from wait(anyio.sleep_forever())


async def test_resources_are_made_as_needed_up_to_the_size_and_borrowers_wait_in_order(world, scope):
    connections, served = await scope.provide(pool(world.connect(), size=2)), []
    assert [await scoped(connections.borrow()) for _ in range(3)] == ["1"] * 3

    async def borrower(n):
        served.append((n, await scoped(borrowing(connections, pause()))))

    async with Scope() as keeper:
        await keeper.provide(connections.borrow())
        async with Scope() as other:
            await other.provide(connections.borrow())
            for n in range(3):
                scope.spawn(borrower, n)
                await settle()
            assert repr(connections) == "<Pool of 2: 2 open, 2 out>"
        await settle()
    assert (served, world.log) == ([(0, "2"), (1, "2"), (2, "2")], ["+1", "+2"])


@effect
def crash():
    yield from wait(raises_later(Boom()))


@effect
def forking(work):
    yield from fork(work)
    yield from wait(settle())


@effect
def failing_late():
    yield from wait(settle())
    yield from fail(Boom())


SPOILING = {
    "crash": lambda connections: borrowing(connections, crash()),
    "timeout": lambda connections: timeout(borrowing(connections, forever()), 0.01),
    "failed commit": lambda connections: borrowing(connections, defer(lambda: raises(Boom()))),
    "crash as a value": lambda connections: outcome(borrowing(connections, crash())),
    "cancelled fork": lambda connections: forking(borrowing(connections, forever())),
    "cancelled by a sibling": lambda connections: gather(borrowing(connections, forever()), failing_late()),
}


@pytest.mark.parametrize("how", SPOILING)
async def test_a_resource_whose_borrower_crashed_or_was_cancelled_is_closed_before_another_is_made(how, world, scope):
    connections = await scope.provide(pool(world.connect(), size=1))
    await scoped(connections.borrow())
    with suppress(Boom):
        await run(scoped(SPOILING[how](connections)))
    assert await scoped(connections.borrow()) == "2"
    assert world.log == ["+1", "-1", "+2"]


async def test_a_typed_failure_spoils_nothing_unless_the_borrower_says_so(world, scope):
    connections = await scope.provide(pool(world.connect(), size=1))
    assert isinstance(await run(scoped(borrowing(connections, fail(Boom())))), Failure)
    async with Scope() as request:
        connections.discard(await request.provide(connections.borrow()))
        await settle()
        assert world.log == ["+1"]
    assert await scoped(connections.borrow()) == "2"


async def test_the_error_of_closing_a_spoilt_resource_is_its_borrowers(scope):
    connections = await scope.provide(pool(defer(lambda: raises(KeyError())), size=1, idle=0))
    with pytest.RaisesGroup(Boom, KeyError):
        await scoped(borrowing(connections, crash()))


async def test_a_failed_or_abandoned_borrow_loses_no_slot(world, scope):
    ready = anyio.Event()
    firsts = [ready.wait, refusing]
    connections = await scope.provide(pool(world.connect(first=lambda: firsts.pop()()), size=1))
    assert isinstance(await run(scoped(connections.borrow())), Failure)
    for _ in range(2):
        assert isinstance(await run(timeout(scoped(connections.borrow()), 0.01)), Failure)
    ready.set()
    assert await scoped(connections.borrow()) == "2"


def test_idle_resources_are_closed_while_the_busy_one_stays(world):
    async def main():
        async with Scope() as scope:
            connections = await scope.provide(pool(world.connect(), size=10**9, idle=10))
            await scoped(gather([connections.borrow()] * 3))
            for _ in range(3):
                await anyio.sleep(6)
                await scoped(connections.borrow())
            assert len(world.open) == 1 and len(world.log) == 5

    in_mock_time(main)


async def test_closing_waits_for_borrowers_and_refuses_those_who_are_waiting(world):
    async def latecomer():
        with pytest.raises(ScopeClosed, match="pool of .*connect"):
            await scoped(connections.borrow())

    owner, borrower = Scope(), Scope()
    connections = await owner.provide(pool(world.connect(), size=1))
    await borrower.provide(connections.borrow())
    async with anyio.create_task_group() as group:
        for task in latecomer, latecomer, owner.close:
            group.start_soon(task)
            await settle()
        assert world.open == {"1"}
        await borrower.close()


async def test_a_borrower_that_could_only_end_after_the_pool_is_ended_first(world):
    async with Scope() as scope:
        older = scope.child()
        await older.provide((await scope.provide(pool(world.connect(), size=1))).borrow())
        older.defer(world.log.append, "older sibling")
    async with Scope() as outer, Scope() as inner:
        await outer.provide((await inner.provide(pool(world.connect(), size=1))).borrow())
        outer.defer(world.log.append, "outer")
    assert world.log == ["+1", "older sibling", "-1", "+2", "outer", "-2"]


async def test_a_pool_in_a_layer_lasts_as_long_as_what_was_borrowed(world):
    @effect
    def borrow():
        return (yield from (yield from need(Pool)).borrow())

    async with Scope() as scope:
        assert {await scope.provide(layer(Pool).build(pool(world.connect(), size=1)).provide(borrow()))} == world.open


@pytest.mark.parametrize("size", [0, -1, 2.0, True, None])
def test_a_size_that_makes_no_sense_is_refused_at_once(size):
    with pytest.raises(ValueError, match="pool of pause needs `size` to be a whole number of at least 1"):
        pool(pause(), size=size)
