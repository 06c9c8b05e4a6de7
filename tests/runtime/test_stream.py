from itertools import count

import anyio
import pytest
from anyio import wait_all_tasks_blocked as settle
from returns.result import Failure

from plugscope_runtime import (
    Scope,
    ScopeClosed,
    defer,
    effect,
    fail,
    fork,
    gather,
    layer,
    need,
    run,
    stream,
    succeed,
    wait,
)
from tests.runtime.common import Boom, raises, raises_later


def producer(world, values, then=None):
    @effect
    def produce(emit):
        yield from world.connect()
        for value in values:
            yield from emit(value)
        yield from then or succeed(None)

    return produce


@pytest.mark.parametrize("buffer", [1, 3, 100])
async def test_all_values_arrive_in_order_and_the_producer_is_released_before_the_end(buffer, world, scope):
    rows = await scope.provide(stream(producer(world, [None, *range(20)]), buffer=buffer))
    assert [row async for row in rows] == [None, *range(20)]
    assert (world.log, scope.snapshot().children) == (["+1", "-1"], ())
    assert await rows.next("end") == "end"
    assert isinstance((await run(rows.next())).failure(), anyio.EndOfStream)


@pytest.mark.parametrize("how", ["close", "its Scope"])
async def test_the_producer_waits_for_room_and_leaving_early_releases_it(how, world):
    numbers = count()
    async with Scope() as scope:
        rows = await scope.provide(stream(producer(world, numbers), buffer=3))
        assert await rows.next() == 0
        await settle()
        assert next(numbers) == 5  # one read, three waiting and one in hand
        await (rows.close() if how == "close" else scope.close())
        assert world.open == set()
    with pytest.raises(ScopeClosed, match="stream of .*produce has closed"):
        await rows.next(None)


async def test_a_failure_comes_typed_after_the_values_before_it(world, scope):
    error = Boom()
    rows = await scope.provide(stream(producer(world, [1], fail(error))))
    await settle()
    assert [await rows.next(), await run(rows.next(None))] == [1, Failure(error)]
    with pytest.raises(Boom):
        await anext(rows)


@pytest.mark.parametrize("where", ["body", "finalizer", "task"])
@pytest.mark.parametrize("read", [True, False])
async def test_a_defect_reaches_the_reader_or_else_the_scope(where, read, world):
    @effect
    def bad():
        yield from (fork if where == "task" else lambda each: each)(wait(raises_later(Boom())))
        yield from wait(anyio.sleep_forever())

    scope = Scope()
    rows = await scope.provide(
        stream(producer(world, [], defer(lambda: raises(Boom())) if where == "finalizer" else bad()))
    )
    await settle()
    with pytest.raises(Boom):
        await (run(rows.next()) if read else scope.close())
    await scope.close()


async def test_a_producers_timeouts_do_not_reach_the_reader_and_a_cancelled_read_loses_nothing(scope):
    go_on = anyio.Event()

    async def produce(emit):
        with anyio.move_on_after(0.01):
            await emit("first")
            await anyio.sleep_forever()
        await go_on.wait()
        await emit(await need(str))

    rows = await scope.provide(layer(str).value("second").provide(stream(produce)))
    assert await rows.next() == "first"
    with anyio.move_on_after(0.02) as own:
        await rows.next()
    go_on.set()
    assert (own.cancelled_caught, [row async for row in rows]) == (True, ["second"])


async def test_several_tasks_may_emit_and_read(scope):
    async def read():
        return [row async for row in rows]

    rows = await scope.provide(stream(lambda emit: gather(map(emit, range(50))), buffer=1))
    assert sorted(row for part in await gather([wait(read()) for _ in range(3)]) for row in part) == [*range(50)]


async def test_what_makes_no_stream_is_refused(scope):
    with pytest.raises(ValueError, match="`buffer` to be a whole number of at least 1"):
        stream(print, buffer=0)
    with pytest.raises(TypeError, match="pass `f`, not `f\\(\\)`"):
        stream(succeed(1))
    with pytest.raises(TypeError, match="@effect or async function"):
        await (await scope.provide(stream(lambda emit: None))).next()
