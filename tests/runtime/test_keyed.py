import gc
import weakref
from contextvars import ContextVar

import anyio
import pytest
from anyio import wait_all_tasks_blocked as settle

from plugscope_runtime import (
    Failed,
    Scope,
    ScopeClosed,
    background,
    catch,
    effect,
    gather,
    keyed,
    layer,
    need,
    outcome,
    run,
    scoped,
    wait,
)
from plugscope_runtime.lowlevel import ScopeMap
from tests.runtime.common import Boom, in_mock_time, slowly, using


async def test_a_key_is_built_once_and_outlives_the_asker_who_came_first(world, scope):
    ready = anyio.Event()
    tenants = await scope.provide(keyed(lambda key: world.layer(key, ready.wait)))
    first = scope.spawn(tenants.provide, "a", need(str))
    await settle()
    others = scope.spawn(gather, [tenants.provide(key, need(str)) for key in "aab"])
    await settle()
    await first.cancel()
    ready.set()
    assert await others.join() == ["a1", "a1", "b2"]
    assert ("a" in tenants, "c" in tenants, repr(tenants)) == (True, False, "<Keyed: 2 built>")


async def test_a_failed_build_is_released_fails_every_asker_typed_and_is_not_remembered(world, scope):
    firsts = [anyio.lowlevel.checkpoint, lambda: raises_after_settling()]

    async def raises_after_settling():
        await settle()
        raise Boom

    tenants = await scope.provide(keyed(lambda key: world.layer(key, firsts.pop())))
    asking = tenants.provide("a", need(str))
    assert [type(each) for each in await gather(outcome(asking), outcome(asking))] == [Failed, Failed]
    assert world.log == ["+a1", "-a1"]
    assert await asking == "a2"


async def test_a_builds_defect_goes_to_its_askers_or_with_none_to_the_owner():
    crashes, ready = [], anyio.Event()

    async def broken():
        await ready.wait()
        raise Boom

    async with Scope(on_crash=crashes.append) as scope:
        tenants = await scope.provide(keyed(lambda key: layer(str).build(wait(broken()))))
        with anyio.move_on_after(0):
            await tenants.provide("a", need(str))
        ready.set()
        await settle()
        with pytest.raises(Boom):
            await run(tenants.provide("a", need(str)))
    assert [type(crash) for crash in crashes] == [Boom]


async def test_eviction_closes_after_running_work_and_a_newcomer_does_not_wait_for_that(world, scope):
    tenants, done = await scope.provide(keyed(world.layer)), anyio.Event()
    work = scope.spawn(tenants.provide, "a", using(done))
    await settle()
    assert await tenants.evict("a")
    assert await tenants.provide("a", need(str)) == "a2"
    assert [await tenants.evict("a"), await tenants.evict("a"), world.open] == [True, False, {"a1"}]
    done.set()
    assert await work.join() == "a1"


async def test_beyond_the_capacity_the_least_recently_used_goes_and_never_one_in_use(world, scope):
    tenants, done = await scope.provide(keyed(world.layer, capacity=2)), anyio.Event()
    for key in "abac":
        await tenants.provide(key, need(str))
    await settle()
    assert world.open == {"a1", "c3"}
    work = scope.spawn(gather, [tenants.provide(key, using(done)) for key in "acd"])
    await settle()
    assert world.open == {"a1", "c3", "d4"}
    done.set()
    await work.join()
    await settle()
    assert len(world.open) == 2


def test_idleness_counts_from_the_last_use_and_an_empty_map_keeps_no_task(world):
    async def main():
        async with Scope() as scope:
            tenants = await scope.provide(keyed(world.layer, idle=10))
            empty = scope.snapshot()
            await tenants.provide("a", need(str))
            await tenants.provide("b", need(str))
            await tenants.provide("a", wait(anyio.sleep(25)))
            await anyio.sleep(9)
            assert "a" in tenants and world.open == {"a1"}
            await anyio.sleep(2)
            assert (world.open, scope.snapshot()) == (set(), empty)
            await tenants.provide("c", need(str))
            await tenants.evict("c")
            await settle()
            assert scope.snapshot() == empty

    in_mock_time(main)


async def test_an_entry_whose_worker_crashes_is_built_anew(world):
    crashes, crash = [], anyio.Event()

    async def worker():
        await crash.wait()
        raise Boom

    async with Scope(on_crash=crashes.append) as scope:
        tenants = await scope.provide(
            keyed(lambda key: world.layer(key) | layer(int).build(background(wait(worker()))))
        )
        await tenants.provide("a", need(str))
        crash.set()
        await settle()
        crash = anyio.Event()
        assert (len(crashes), await tenants.provide("a", need(str))) == (1, "a2")


async def test_an_entrys_declared_error_in_closing_is_no_typed_failure_of_its_owner():
    class Commit:
        def __enter__(self):
            return ""

        def __exit__(self, *_):
            raise Boom

    @effect
    def owner():
        tenants = yield from keyed(lambda key: layer(str).build(catch(Boom).enter(Commit)))
        yield from tenants.provide("a", need(str))

    with pytest.raises(Boom):
        await run(scoped(owner()))


@pytest.mark.parametrize(
    "limit", [{"idle": -1}, {"idle": float("nan")}, {"idle": "5"}, {"capacity": 0}, {"capacity": 1.5}]
)
def test_a_limit_that_makes_no_sense_is_refused_at_once(limit):
    with pytest.raises(ValueError, match=f"keyed print needs `{next(iter(limit))}`"):
        keyed(print, **limit)


async def test_what_is_no_layer_and_use_after_closing_are_refused():
    async with Scope() as scope:
        tenants = await scope.provide(keyed(str))
        with pytest.raises(TypeError, match="expected a Layer"):
            await tenants.provide("a", need(str))
    with pytest.raises(ScopeClosed, match="keyed str has closed"):
        await tenants.provide("a", need(str))


# The same from plain async code.


async def test_a_map_is_held_released_looked_at_and_evicted_only_if_unused(scope):
    log, user = [], ContextVar("user", default="nobody")

    async def build(key, scope):
        log.append(f"+{key} for {user.get()}")
        scope.defer(slowly, log, f"-{key}")
        return key.upper()

    entries = ScopeMap(scope, build)
    user.set("ann")
    assert (entries.hold_if_built("a"), entries.built()) == (None, {})
    entry = await entries.hold("a")
    assert entries.hold_if_built("a") is entries.peek("a") is entries.built()["a"] is entry
    assert (entry.value, entry.users) == ("A", 2)
    entry.release()
    assert not entries.evict_if_unused("a")
    entry.release()
    assert entries.evict_if_unused("a")
    (await entries.hold("a")).release()
    assert log == ["+a for nobody", "-a", "+a for nobody"]


@pytest.mark.no_leaks(enabled=False)  # the detectors would change what it measures
async def test_an_evicted_key_is_freed_with_its_value_without_the_cycle_collector(scope, request):
    gc.disable()
    request.addfinalizer(gc.enable)

    class Thing:
        pass

    async def build(key, scope):
        scope.defer(slowly, [], None)
        return Thing()

    entries, key = ScopeMap(scope, build, idle=300), Thing()
    entry = await entries.hold(key)
    references = [weakref.ref(each) for each in (key, entry, entry.value)]
    entry.release()
    await settle()
    entries.evict(key)
    await entries.wait_evicted(key)
    del key, entry
    await settle()
    assert [reference() for reference in references] == [None] * 3
