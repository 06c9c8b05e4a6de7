import asyncio

import anyio
import pytest
import trio.testing
from anyio.lowlevel import checkpoint
from returns.result import Failure

from plugscope_runtime import (
    Scope,
    acquire,
    defer,
    effect,
    fail,
    fork,
    gather,
    layer,
    need,
    race,
    retry,
    run,
    scoped,
    succeed,
    timeout,
    uninterruptible,
    wait,
)
from tests.runtime.common import Boom, asyncio_only, raises_later, slowly, until_cancelled


@effect
def after(turns, then):
    for _ in range(turns):
        yield from wait(checkpoint())
    return (yield from then)


@effect
def holding(log, name, then):
    yield from defer(lambda: slowly(log, name))
    return (yield from then)


@effect
def forever():
    yield from wait(anyio.sleep_forever())


async def test_gather_keeps_order_and_its_limit_and_passes_services_on():
    running, counts = set(), []

    @effect
    def job(n):
        running.add(n)
        counts.append(len(running))
        step = yield from after(10 - n, need(int))
        running.remove(n)
        return n * step

    jobs = layer(int).value(2).provide(gather((job(n) for n in range(10)), limit=3))
    assert await jobs == await jobs == list(range(0, 20, 2))
    assert max(counts) == 3
    assert await gather([]) == []
    assert await gather(succeed(1), succeed("a")) == (1, "a")


@pytest.mark.parametrize("combine", [gather, race])
async def test_a_typed_failure_stays_typed_and_the_losers_are_cleaned_up_first(combine):
    log, error = [], Boom()
    assert await run(combine(wait(until_cancelled(log)), after(3, fail(error)))) == Failure(error)
    assert log == ["task"]


@pytest.mark.parametrize("combine", [gather, race])
async def test_a_defect_stays_a_defect(combine):
    with pytest.raises(Boom):
        await run(combine(forever(), wait(raises_later(Boom()))))


async def test_a_losers_defect_is_reported_with_the_failure():
    @effect
    def bad_loser():
        try:
            yield from forever()
        finally:
            raise KeyError

    with pytest.RaisesGroup(Boom, KeyError):
        await run(gather(bad_loser(), after(3, fail(Boom()))))


async def test_every_combinator_can_be_forked():
    one = succeed(1)
    async with Scope() as scope:
        for each in scoped(one), race(one, one), timeout(one, 5), retry(one), uninterruptible(one):
            assert await (await scope.provide(fork(each))).join() == 1


async def test_gather_starts_nothing_after_a_failure():
    log = []
    jobs = [after(3, fail(Boom())), uninterruptible(after(9, succeed(1))), holding(log, "started", succeed(1))]
    assert isinstance(await run(scoped(gather(jobs, limit=2))), Failure)
    assert log == []


@pytest.mark.parametrize("loser", [forever(), uninterruptible(after(9, succeed("late")))])
async def test_a_race_releases_what_the_loser_acquired_and_keeps_the_winners(loser):
    log = []
    async with Scope() as scope:
        racing = race(holding(log, "loser", loser), holding(log, "winner", after(3, succeed("won"))))
        assert await scope.provide(racing) == "won"
        assert log == ["loser"]
    assert log == ["loser", "winner"]


async def test_a_race_until_success_passes_over_failures_and_gives_the_last_if_all_fail():
    log, last = [], Boom()
    racers = [holding(log, "failed", fail(Boom())), after(9, succeed("won")), wait(until_cancelled(log))]
    assert await scoped(race(racers, until_success=True)) == "won"
    assert log == ["failed", "task"]
    assert await run(race(after(9, fail(last)), fail(Boom()), until_success=True)) == Failure(last)
    with pytest.raises(Boom):
        await run(race(forever(), wait(raises_later(Boom())), until_success=True))


async def test_a_timeout_is_a_typed_failure_that_comes_after_the_cleanup():
    log = []
    async with Scope() as scope:
        result = await run(scope.provide(timeout(holding(log, "released", forever()), 0)))
        assert (str(result.failure()), log) == ("holding did not end in 0 s", ["released"])
        assert await timeout(succeed(1), 5) == 1


async def test_a_loop_of_timeouts_leaves_nothing_in_its_scope():
    @effect
    def forking():
        return (yield from (yield from fork(succeed(1))).join())

    async with Scope() as scope:
        for each in forking(), layer(int).value(1).provide(need(int)):
            assert await scope.provide(timeout(each, 5)) == 1
        assert scope.snapshot().children == ()


def test_retry_doubles_its_pause_up_to_a_ceiling_and_gives_the_last_failure():
    times = []

    @effect
    def flaky():
        times.append(anyio.current_time())
        yield from fail(Boom(len(times)))

    retrying = retry(flaky(), attempts=5, delay=1, max_delay=5, jitter=0)
    result = trio.run(run, retrying, clock=trio.testing.MockClock(autojump_threshold=0))
    assert (times, result.failure().args) == ([0, 1, 3, 7, 12], (5,))


async def test_retry_releases_a_failed_attempt_and_stops_at_a_success_a_defect_or_a_refusal():
    log = []

    @effect
    def flaky(endings):
        yield from defer(lambda: log.append("released"))
        log.append("tried")
        return (yield from endings.pop(0))

    assert await scoped(retry(flaky([fail(Boom()), succeed(1)]), delay=0)) == 1
    assert log == ["tried", "released"] * 2
    with pytest.raises(Boom):
        await run(scoped(retry(flaky([wait(raises_later(Boom()))]))))
    assert isinstance(await run(scoped(retry(flaky([fail(Boom())]), when=lambda error: False))), Failure)


async def test_an_uninterruptible_section_ends_and_the_cancellation_comes_after_it():
    log = []
    with anyio.move_on_after(0) as cancel:
        log.append(await uninterruptible(after(3, succeed("whole"))))
        await anyio.sleep_forever()
    assert cancel.cancelled_caught and log == ["whole"]
    assert isinstance(await run(uninterruptible(after(1, fail(Boom())))), Failure)


@asyncio_only
async def test_an_uninterruptible_acquisition_is_released_after_task_cancel():
    log = []

    @effect
    def main():
        yield from acquire(uninterruptible(after(5, succeed("got"))), log.append)
        yield from forever()

    task = asyncio.create_task(run(scoped(main())))
    await checkpoint()
    task.cancel()
    await asyncio.wait([task], timeout=5)
    assert task.cancelled() and log == ["got"]


def test_arguments_that_make_no_sense_are_refused_at_once():
    for refused in lambda: gather([], limit=0), lambda: race([]), lambda: retry(forever(), attempts=0):
        with pytest.raises(ValueError, match="at least"):
            refused()
    with pytest.raises(TypeError, match="wait"):
        gather([forever])
