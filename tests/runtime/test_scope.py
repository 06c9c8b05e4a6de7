"""The seven guarantees of a Scope, in order."""

import asyncio
import gc
import threading
import weakref
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial

import anyio
import pytest
from anyio.lowlevel import checkpoint

from plugscope_runtime import (
    Cancelled,
    CleanupTimeout,
    Crashed,
    Failed,
    FiberCancelled,
    ManagerExited,
    Scope,
    ScopeClosed,
    Succeeded,
    acquire,
    catch,
    defer,
    effect,
    enter,
    fail,
    fork,
    on_exit,
    run,
    scoped,
    subscope,
    wait,
)
from tests.runtime.common import Boom, asyncio_only, raises, raises_later, slowly, until_cancelled


@asynccontextmanager
async def transaction(log):
    try:
        yield "tx"
    except BaseException as error:
        await slowly(log, ("rollback", type(error)))
        raise
    await slowly(log, "commit")


@asynccontextmanager
async def with_task_group(log, name):
    async with anyio.create_task_group() as group:
        group.start_soon(until_cancelled, log, name)
        yield group
        group.cancel_scope.cancel()


# 1. Tasks end first; then each finalizer runs once, newest first, to its end.


async def test_tasks_end_before_finalizers_of_every_style_run_newest_first():
    log = []

    def generator():
        yield from wait(slowly(log, "generator"))

    async with Scope() as scope:
        scope.defer(log.append, "plain")
        scope.spawn(until_cancelled, log)
        scope.child().defer(slowly, log, "child")
        scope.defer(generator)
        scope.defer(effect(generator))
        scope.defer(slowly, log, "async")
    await scope.close()
    assert log == ["task", "async", "generator", "generator", "child", "plain"]


async def test_finalizers_that_await_twice_run_to_their_end_under_a_cancel_scope():
    log = []
    with anyio.CancelScope() as cancel:
        async with Scope() as scope:
            for n in range(10):
                scope.defer(slowly, log, n)
            cancel.cancel()
            await anyio.sleep_forever()
    assert cancel.cancelled_caught
    assert log == list(reversed(range(10)))


@asyncio_only
async def test_finalizers_run_to_their_end_under_a_storm_of_task_cancel():
    log = []

    async def main():
        async with Scope() as scope:
            for n in range(10):
                scope.defer(slowly, log, n)
            await anyio.sleep_forever()

    task = asyncio.create_task(main())
    await checkpoint()
    while task.cancel():
        await checkpoint()
    assert task.cancelled()
    assert log == list(reversed(range(10)))


@asyncio_only
async def test_task_cancel_during_a_clean_close_is_raised_after_it():
    log = []

    async def main():
        async with Scope() as scope:
            scope.defer(slowly, log, "released")
            scope.defer(task.cancel)
        log.append("went on")

    task = asyncio.create_task(main())
    await asyncio.wait([task])
    assert task.cancelled()
    assert log == ["released"]


@asyncio_only
async def test_task_cancel_that_gave_way_to_a_finalizers_error_comes_again():
    log = []

    async def main():
        try:
            async with Scope() as scope:
                scope.defer(raises_later, Boom())
                task.cancel()
                await anyio.sleep_forever()
        except Boom:
            log.append("reported")
        await anyio.sleep_forever()

    task = asyncio.create_task(main())
    await asyncio.wait([task], timeout=5)
    assert task.cancelled()
    assert log == ["reported"]


@asyncio_only
async def test_an_asyncio_timeout_that_gave_way_to_an_error_does_not_strike_after_its_block():
    log = []
    with pytest.raises(Boom):
        async with asyncio.timeout(0), Scope() as scope:
            scope.defer(raises_later, Boom())
            await anyio.sleep_forever()
    await slowly(log, "went on")
    assert log == ["went on"]


async def test_a_finalizer_may_use_timeouts_of_its_own():
    seen = []

    async def finalizer():
        with anyio.move_on_after(0) as timeout:
            await anyio.sleep_forever()
        seen.append(timeout.cancelled_caught)

    async with Scope() as scope:
        scope.defer(finalizer)
    assert seen == [True]


@pytest.mark.no_leaks(tolerate=["finalizer"])
async def test_a_deadline_names_and_cuts_a_stuck_finalizer_and_the_rest_still_run():
    log = []
    with pytest.raises(CleanupTimeout, match="db: finalizer sleep_forever did not end in 0.05 s"):
        async with Scope(deadline=0.05) as scope:
            scope.defer(log.append, "older")
            scope.child("db").defer(anyio.sleep_forever)
    assert log == ["older"]


@pytest.mark.parametrize("kind", ["task", "finalizer"])
async def test_what_ignores_the_deadline_is_left_behind_and_stays_in_the_snapshot(kind):
    let_go = anyio.Event()

    async def stubborn():
        with anyio.CancelScope(shield=True):
            await let_go.wait()

    with pytest.raises(CleanupTimeout, match=f"{kind} .*stubborn"):
        async with Scope(deadline=0.01) as scope:
            (scope.spawn if kind == "task" else scope.defer)(stubborn)
    assert "stubborn" in str(scope.snapshot())
    let_go.set()
    await anyio.wait_all_tasks_blocked()
    assert scope.snapshot().children == ()


@pytest.mark.no_leaks(tolerate=["finalizer"])
async def test_a_deadline_cuts_a_stuck_manager_before_the_next_finalizer_runs():
    log = []

    @asynccontextmanager
    async def stuck():
        yield
        await until_cancelled(log, "cut")

    with pytest.raises(CleanupTimeout, match="stuck"):
        async with Scope(deadline=0.05) as scope:
            scope.defer(log.append, "older")
            await scope.enter(stuck)
    assert log == ["cut", "older"]


# 2. Finalizers and managers see how the scope ended, and cannot change it.


@pytest.mark.parametrize("door", [run, lambda effect: effect], ids=["run", "await"])
@pytest.mark.parametrize("kind", [Succeeded, Failed, Crashed, Cancelled])
async def test_on_exit_sees_how_the_scope_ended_even_from_inside_an_entered_manager(kind, door):
    seen = []

    @effect
    def body():
        yield from on_exit(seen.append)
        (yield from enter(Scope)).on_exit(seen.append)
        if kind is Failed:
            yield from fail(Boom())
        if kind is Crashed:
            raise Boom
        if kind is Cancelled:
            cancel.cancel()
            yield from wait(anyio.sleep_forever())

    with suppress(Boom), anyio.CancelScope() as cancel:
        await door(scoped(body()))
    assert [type(exit) for exit in seen] == [kind, kind]


async def test_a_transaction_commits_on_success_and_rolls_back_on_error_or_cancellation():
    log = []
    async with Scope() as scope:
        assert await scope.enter(transaction(log)) == "tx"
    with pytest.raises(Boom):
        async with Scope() as scope:
            await scope.enter(transaction(log))
            raise Boom
    with anyio.CancelScope() as cancel:
        async with Scope() as scope:
            await scope.enter(transaction(log))
            cancel.cancel()
            await anyio.sleep_forever()
    assert log == ["commit", ("rollback", Boom), ("rollback", anyio.get_cancelled_exc_class())]


async def test_a_manager_cannot_swallow_the_error():
    with pytest.raises(Boom):
        async with Scope() as scope:
            await scope.enter(suppress(Boom))
            raise Boom


@pytest.mark.parametrize("error", [Boom(), ExceptionGroup("two", [Boom(), KeyError()])])
async def test_an_error_shown_to_a_task_group_is_reported_once_and_as_it_was(error):
    with pytest.raises(type(error)) as caught:
        async with Scope() as scope:
            await scope.enter(with_task_group([], "a"))
            raise error
    assert caught.value is error
    assert not any(entry.name == "_hold" for entry in caught.traceback)


async def test_closing_after_a_crash_that_nobody_attended_rolls_back():
    log = []
    scope = Scope()
    await scope.enter(transaction(log))
    await scope.spawn(raises_later, Boom()).done.wait()
    with pytest.raises(Boom):
        await scope.close()
    assert log == [("rollback", Boom)]


# 3. Every error is reported.


async def test_a_raising_finalizer_stops_no_other_and_one_may_register_a_fourth():
    log, body, middle = [], Boom("body"), Boom("middle")

    async def third():
        await slowly(log, 3)
        scope.defer(slowly, log, 4)

    with pytest.raises(ExceptionGroup) as caught:
        async with Scope() as scope:
            scope.defer(log.append, 1)
            scope.defer(lambda: (log.append(2), raises(middle)))
            scope.defer(third)
            raise body
    assert log == [3, 4, 2, 1]
    assert caught.value.exceptions == (body, middle)


@pytest.mark.parametrize("deadline", [None, 5])
@pytest.mark.parametrize("finalizer", [raises, raises_later])
@pytest.mark.parametrize("error", [Boom, SystemExit])
async def test_a_lone_error_is_not_wrapped(finalizer, error, deadline):
    with pytest.raises(error):
        async with Scope(deadline=deadline) as scope:
            scope.child().defer(finalizer, error())


@pytest.mark.parametrize("deadline", [None, 5])
async def test_a_finalizers_typed_failure_is_a_defect_because_no_type_declares_it(deadline):
    @effect
    def body():
        (yield from subscope()).child(deadline=deadline).defer(fail, Boom())

    with pytest.raises(Boom):
        await run(scoped(body()))


async def test_a_finalizers_error_is_reported_under_cancellation():
    with pytest.raises(Boom), anyio.CancelScope() as cancel:
        async with Scope() as scope:
            scope.defer(raises_later, Boom())
            cancel.cancel()
            await anyio.sleep_forever()


@asyncio_only
@pytest.mark.parametrize("deadline", [None, 5])
@pytest.mark.parametrize("how", ["spawn", "defer"])
@pytest.mark.no_leaks(tolerate=["finalizer"])
async def test_a_cancelled_error_that_nobody_asked_for_is_a_defect(how, deadline):
    future = asyncio.Future()
    future.cancel()
    with pytest.raises(RuntimeError, match="nobody cancelled") as caught:
        async with Scope(deadline=deadline) as scope:
            getattr(scope, how)(lambda: future)
            await slowly([], None)
    assert isinstance(caught.value.__cause__, asyncio.CancelledError)


# 4. Any task may close a scope, any number of times.


async def test_every_closer_waits_for_the_end_and_one_of_them_gets_the_error():
    log, scope = [], Scope()
    scope.defer(slowly, log, "released")
    scope.defer(raises_later, Boom())

    async def closer():
        try:
            await scope.close()
            log.append("closed")
        except Boom:
            log.append("error")

    async with anyio.create_task_group() as group:
        for _ in range(3):
            group.start_soon(closer)
    assert log[0] == "released"
    assert sorted(log[1:]) == ["closed", "closed", "error"]


@pytest.mark.parametrize("place", ["task", "child's task", "nested block", "finalizer", "manager"])
async def test_closing_from_inside_starts_it_and_returns(place):
    log, scope = [], Scope()
    scope.defer(slowly, log, "released")

    async def closer():
        await scope.close()
        log.append("returned")

    async def nested():
        async with Scope() as inner:
            await inner.spawn(closer).join()

    @asynccontextmanager
    async def manager():
        yield
        await closer()

    match place:
        case "task":
            await scope.spawn(closer).done.wait()
        case "child's task":
            await scope.child().spawn(closer).done.wait()
        case "nested block":
            await scope.spawn(nested).done.wait()
        case "finalizer":
            scope.defer(closer)
        case "manager":
            await scope.enter(manager)
    await scope.close()
    assert log == ["returned", "released"]


async def test_two_scopes_that_close_each_other_do_not_deadlock():
    a, b = Scope(), Scope()
    for one, other in (a, b), (b, a):
        one.defer(other.close)
        one.defer(checkpoint)
    async with anyio.create_task_group() as group:
        group.start_soon(a.close)
        group.start_soon(b.close)
    assert a.closed and b.closed


async def test_a_parent_reports_the_errors_of_a_child_that_closed_itself():
    with pytest.raises(Boom):
        async with Scope() as scope:
            child = scope.child()
            child.defer(raises, Boom())
            child.spawn(child.close)
            await anyio.wait_all_tasks_blocked()
            assert child.closed


async def test_a_scope_cannot_be_in_two_blocks():
    async with Scope() as scope:
        with pytest.raises(RuntimeError, match="child"):
            await scope.__aenter__()


# 5. A manager lives in one task. An early exit or a crash fails the scope.


async def test_managers_that_hold_task_groups_close_in_any_order_from_any_task():
    log, a, b = [], Scope(), Scope()
    await a.enter(with_task_group(log, "a"))
    await b.enter(with_task_group(log, "b"))
    async with anyio.create_task_group() as group:
        group.start_soon(a.close)
    await b.close()
    assert log == ["a", "b"]


async def test_a_manager_is_left_by_the_task_that_entered_it():
    tasks = []

    @contextmanager
    def manager():
        tasks.append(anyio.get_current_task().id)
        yield
        tasks.append(anyio.get_current_task().id)

    async with Scope() as scope:
        await scope.spawn(scope.enter, manager).join()
    assert tasks[0] == tasks[1]


async def test_a_manager_that_exits_early_fails_its_scope():
    with pytest.raises(ManagerExited, match="CancelScope"):
        async with Scope() as scope:
            (await scope.enter(anyio.CancelScope)).cancel()
            await anyio.sleep_forever()


async def test_a_crash_in_a_managers_task_group_fails_its_scope():
    with pytest.RaisesGroup(Boom):
        async with Scope() as scope:
            (await scope.enter(anyio.create_task_group)).start_soon(raises_later, Boom())
            await anyio.sleep_forever()


async def test_a_manager_that_fails_to_enter_raises_to_the_caller_and_is_not_kept():
    @asynccontextmanager
    async def refusing():
        await raises_later(Boom())
        yield

    async with Scope() as scope:
        with pytest.raises(Boom):
            await scope.enter(refusing)
        with pytest.raises(TypeError, match="context manager"):
            await scope.enter(lambda: 3)
        assert scope.snapshot().children == ()


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize("error", [Boom, SystemExit, KeyboardInterrupt])
async def test_a_crash_in_a_childs_task_interrupts_the_block(error, eager):
    with pytest.raises(error):
        async with Scope() as scope:
            scope.child().spawn(raises, error(), eager=eager)
            await anyio.sleep_forever()
    await checkpoint()


@pytest.mark.parametrize("closer", ["the body", "another task"])
async def test_a_block_that_a_crash_cut_short_raises_it_even_if_close_has(closer):
    async def close():
        with pytest.raises(Boom):
            await scope.close()

    with pytest.raises(Boom):
        async with Scope() as scope:
            scope.spawn(raises_later, Boom())
            try:
                await anyio.sleep_forever()
            finally:
                with anyio.CancelScope(shield=closer == "another task"):
                    async with Scope() as helper:
                        await (close() if closer == "the body" else helper.spawn(close).join())
    await slowly([], "no cancellation is left over")


async def test_a_blocks_own_cancellation_is_taken_out_of_a_group():
    with pytest.RaisesGroup(KeyError, flatten_subgroups=True):
        async with Scope() as scope:
            scope.spawn(raises_later, Boom())
            try:
                await anyio.sleep_forever()
            except BaseException as cancellation:
                with suppress(Boom):
                    await scope.close()
                raise BaseExceptionGroup("two", [cancellation, KeyError()]) from None


async def test_on_crash_takes_a_crash_and_the_scope_goes_on():
    crashes = []
    async with Scope(on_crash=crashes.append) as scope:
        fiber = scope.child().spawn(raises_later, SystemExit(3))
        assert await fiber.outcome() == Crashed(crashes[0])
        await checkpoint()
    assert [type(crash) for crash in crashes] == [SystemExit]


async def test_an_on_crash_that_raises_fails_the_scope_with_both_errors():
    with pytest.RaisesGroup(Boom, KeyError):
        async with Scope(on_crash=lambda error: raises(KeyError())) as scope:
            scope.spawn(raises_later, Boom())
            await anyio.sleep_forever()


async def test_a_forks_typed_failure_waits_for_its_join_and_is_reported_without_one():
    error = Boom()

    @effect
    def body(join):
        fiber = yield from fork(fail(error))
        yield from wait(fiber.done.wait())
        if join:
            yield from fiber.join()

    assert (await run(scoped(body(join=True)))).failure() is error
    with pytest.raises(Boom):
        await run(scoped(body(join=False)))


async def test_cancelling_a_fiber_waits_for_its_cleanup_and_leaves_nothing_to_join():
    log = []
    async with Scope() as scope:
        fiber = scope.spawn(until_cancelled, log)
        with anyio.move_on_after(0):
            await fiber.join()
        assert repr(fiber) == "<Fiber until_cancelled: running>"
        await fiber.cancel()
        assert log == ["task"]
        assert isinstance(await fiber.outcome(), Cancelled)
        with pytest.raises(FiberCancelled):
            await fiber.join()


async def test_a_fiber_cancelled_inside_a_task_group_or_a_thread_counts_as_cancelled():
    def poll():
        while True:
            anyio.from_thread.check_cancelled()

    async def grouped():
        async with anyio.create_task_group() as group:
            group.start_soon(anyio.sleep_forever)
            await anyio.sleep_forever()

    async with Scope() as scope:
        fibers = [scope.spawn(grouped), scope.spawn(anyio.to_thread.run_sync, poll)]
        await anyio.wait_all_tasks_blocked()
    assert [type(fiber.exit) for fiber in fibers] == [Cancelled, Cancelled]


@pytest.mark.parametrize("turns", range(1, 8))
@pytest.mark.no_leaks(enabled=False)
def test_the_last_sweep_of_asyncio_run_closes_a_scope_without_a_crash_or_a_hang(turns):
    log, crashes, tasks = [], [], []

    async def holder():
        async with Scope(on_crash=crashes.append) as scope:
            scope.defer(slowly, log, "released")
            scope.spawn(anyio.sleep_forever)
            await scope.enter(transaction([]))
            while True:
                scope.spawn(anyio.sleep_forever)
                await checkpoint()

    async def main():
        tasks.append(asyncio.create_task(holder()))
        for _ in range(turns):
            await checkpoint()

    asyncio.run(main())
    assert tasks[0].cancelled()
    assert (log, crashes) == (["released"], [])


# 6. Nothing is lost between acquiring and registering.


async def test_acquiring_can_be_cancelled():
    log = []

    @asynccontextmanager
    async def never_ready():
        await until_cancelled(log, "gave up")
        yield

    async with Scope() as scope:
        for waiting in acquire(anyio.sleep_forever, log.append), enter(never_ready):
            with anyio.move_on_after(0.01):
                await scope.provide(waiting)
        assert scope.snapshot().children == ()
    assert log == ["gave up"]


@asyncio_only
@pytest.mark.parametrize("in_thread", [anyio.to_thread.run_sync, asyncio.to_thread])
@pytest.mark.parametrize("way", ["Task.cancel()", "a cancel scope"])
@pytest.mark.parametrize("how", ["function", "effect", "manager"])
async def test_what_a_thread_opens_is_released_after_a_cancellation(in_thread, way, how):
    log, began, go_on, cancel = [], threading.Event(), threading.Event(), anyio.CancelScope()

    def connect():
        began.set()
        go_on.wait(5)
        return "released"

    @asynccontextmanager
    async def manager():
        connection = await in_thread(connect)
        try:
            yield
        finally:
            log.append(connection)

    async def main():
        with cancel:
            async with Scope() as scope:
                get = catch(OSError).call(in_thread, connect) if how == "effect" else lambda: in_thread(connect)
                await scope.provide(enter(manager) if how == "manager" else acquire(get, log.append))
                await anyio.sleep_forever()

    task = asyncio.create_task(main())
    await asyncio.to_thread(began.wait, 5)
    (task if way == "Task.cancel()" else cancel).cancel()
    await slowly([], None)
    go_on.set()
    await asyncio.wait([task], timeout=5)
    assert log == ["released"]
    assert task.cancelled() or cancel.cancelled_caught


async def test_a_getter_may_abandon_its_thread_or_the_queue_for_one_and_runs_in_the_callers_task():
    go_on, lock, limiter = threading.Event(), anyio.Lock(), anyio.CapacityLimiter(1)
    async with Scope() as scope:
        await scope.provide(acquire(lock.acquire, lambda _: lock.release()))
        limiter.acquire_on_behalf_of_nowait("somebody else")
        for options in {"abandon_on_cancel": True}, {"limiter": limiter}:
            with anyio.move_on_after(0.01):
                await scope.provide(acquire(partial(anyio.to_thread.run_sync, go_on.wait, **options), print))
        go_on.set()
    assert not lock.locked()


async def test_a_manager_that_enters_in_spite_of_cancellation_is_left_uncancelled():
    log = []

    @asynccontextmanager
    async def insistent():
        with anyio.CancelScope(shield=True):
            cancel.cancel()
            await anyio.wait_all_tasks_blocked()
        yield
        await slowly(log, "left")

    async with Scope() as scope:
        with anyio.CancelScope() as cancel:
            await scope.enter(insistent)
    assert log == ["left"]


@pytest.mark.parametrize("how", ["acquire", "enter"])
async def test_what_arrives_after_closing_is_released_before_the_caller_hears_of_it(how):
    log, scope, arrive = [], Scope("pool"), anyio.Event()

    @asynccontextmanager
    async def manager():
        yield await arrive.wait()
        await slowly(log, "released")

    async def latecomer():
        with pytest.raises(ScopeClosed, match="pool"):
            late = enter(manager) if how == "enter" else acquire(arrive.wait, lambda _: slowly(log, "released"))
            await scope.provide(late)
        log.append("told")

    async with anyio.create_task_group() as group:
        group.start_soon(latecomer)
        await anyio.wait_all_tasks_blocked()
        await scope.close()
        arrive.set()
    assert log == ["released", "told"]


async def test_a_closing_scope_refuses_what_others_acquire_and_accepts_what_its_finalizers_do():
    log, scope, go_on = [], Scope(), anyio.Event()
    scope.defer(lambda: scope.provide(acquire(lambda: "finalizer's", log.append)))
    scope.defer(go_on.wait)
    async with anyio.create_task_group() as group:
        group.start_soon(scope.close)
        await anyio.wait_all_tasks_blocked()
        for late in acquire(lambda: "outsider's", log.append), enter(lambda: transaction(log)):
            with pytest.raises(ScopeClosed):
                await scope.provide(late)
        go_on.set()
    assert log == ["commit", "outsider's", "finalizer's"]


async def test_a_closed_scope_runs_a_finalizer_at_once_and_starts_nothing():
    log = []
    with pytest.raises(Boom):
        async with Scope() as parent:
            scope = parent.child()
            await scope.close()
            scope.defer(log.append, "plain")
            await scope.provide(defer(lambda: slowly(log, "async")))
            assert log == ["plain", "async"]
            for start in scope.child, lambda: scope.spawn(checkpoint):
                with pytest.raises(ScopeClosed):
                    start()
            scope.defer(raises_later, Boom())


async def test_a_scope_keeps_no_closed_child_and_no_finished_task():
    class Value:
        pass

    async def make():
        return Value()

    async with Scope() as scope:
        child = scope.child()
        child.defer(checkpoint)
        await child.close()
        references = [weakref.ref(child), weakref.ref(await scope.spawn(make).join())]
        del child
        await slowly([], None)
        gc.collect()
        assert [reference() for reference in references] == [None, None]


async def test_nesting_is_refused_before_it_is_too_deep_to_close():
    log = []
    with pytest.raises(RecursionError, match="200 scopes deep"):
        async with Scope() as scope:
            for n in range(2000):
                scope.defer(log.append, n)
                scope = scope.child()
    assert log == list(reversed(range(201)))


# 7. A snapshot shows what is alive.


@pytest.mark.no_leaks(enabled=False)  # the detectors would change what it measures
async def test_a_snapshot_is_the_tree_of_what_is_alive():
    async with Scope("app") as scope:
        await scope.enter(transaction([]))
        scope.child("worker").spawn(anyio.sleep_forever)
        assert str(scope.snapshot()) == "scope app\n  finalizer transaction\n  scope worker\n    task sleep_forever"
        assert repr(scope) == "<Scope app: open, 0 tasks, 2 finalizers>"
    assert str(scope.snapshot()) == "scope app"


async def test_a_snapshot_shows_the_finalizer_that_closing_is_waiting_for():
    scope, go_on = Scope("app"), anyio.Event()
    scope.child("db").defer(lambda: go_on.wait())
    async with anyio.create_task_group() as group:
        group.start_soon(scope.close)
        await anyio.wait_all_tasks_blocked()
        [db] = scope.snapshot().children
        go_on.set()
    assert (db.name, [alive.kind for alive in db.children]) == ("db", ["finalizer"])


async def test_children_keep_their_places_among_the_finalizers_when_others_leave_early():
    log = []
    async with Scope() as scope:
        children = {}
        for name in "aBCdEf":
            owner = children.setdefault(name, scope.child(name)) if name.isupper() else scope
            owner.defer(log.append, name)
        await children["C"].close()
        assert [each.name for each in scope.snapshot().children if each.kind == "scope"] == ["B", "E"]
        assert [each.kind[0] for each in scope.snapshot().children] == [*"fsfsf"]
    assert "".join(log) == "CfEdBa"


@pytest.mark.no_leaks(enabled=False)  # the detectors would change what it measures
async def test_a_closed_scope_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        async with Scope() as scope:
            scope.defer(slowly, [], "closed")
        scope = weakref.ref(scope)
        await anyio.wait_all_tasks_blocked()
        assert scope() is None
    finally:
        gc.enable()


async def test_acquire_runs_however_an_effect_can_and_refuses_what_is_no_getter():
    log = []
    get = acquire(lambda: "held", log.append)
    async with Scope() as scope:
        assert await scope.provide(get) == await (await scope.provide(fork(get))).join() == "held"
        with pytest.raises(TypeError, match="takes a function or an Effect, not a list"):
            await scope.provide(acquire([1], log.append))
    assert log == ["held"] * 2
