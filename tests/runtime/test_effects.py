import asyncio
import gc
import pickle
import re
import traceback
import weakref
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import anyio
import pytest
from returns.io import IO, IOFailure
from returns.result import Failure, Success
from returns.unsafe import unsafe_perform_io

from plugscope_runtime import (
    Crashed,
    Environment,
    Failed,
    MissingService,
    Scope,
    StrayCancellation,
    Succeeded,
    catch,
    defer,
    effect,
    enter,
    fail,
    from_result,
    gather,
    layer,
    need,
    outcome,
    retry,
    run,
    scoped,
    subscope,
    succeed,
    timeout,
    wait,
)
from tests.runtime.common import Boom, asyncio_only, raises, raises_later


@effect
def raw(error):
    raise error
    yield


async def test_an_effect_does_nothing_until_it_runs_and_runs_afresh_each_time():
    calls = []

    @effect
    def count(*, step):
        calls.append(step)
        return (yield from succeed(len(calls)))

    counting = count(step="secret")
    assert calls == []
    assert [await counting, await run(counting)] == [1, Success(2)]
    assert "secret" not in repr(counting)


async def test_run_returns_a_typed_failure_and_raises_a_defect_of_the_same_class():
    error = Boom()
    assert await run(fail(error)) == Failure(error)
    with pytest.raises(Boom):
        await fail(error)
    with pytest.raises(Boom):
        await run(raw(error))


async def test_a_shared_error_is_typed_in_one_task_and_a_defect_in_another():
    shared = Boom()

    @effect
    def slowly_leaving(ending):
        yield from defer(lambda: anyio.sleep(0))
        yield from ending

    endings = await gather(outcome(scoped(slowly_leaving(each))) for each in (fail(shared), raw(shared)))
    assert endings == [Failed(shared), Crashed(shared)]


async def test_a_frozen_error_stays_typed_through_scopes_and_layers():
    assert await run(layer(int).value(1).provide(scoped(fail(Frozen("a"))))) == Failure(Frozen("a"))
    with pytest.raises(Frozen):
        async with layer(int).value(1).open():
            raise Frozen("a")


@dataclass(frozen=True)
class Frozen(Exception):
    key: str = "a"


@pytest.mark.parametrize("decorate", [contextmanager, asynccontextmanager])
async def test_a_frozen_error_stays_typed_through_a_generator_based_manager(decorate):
    def plain():
        yield

    async def asynchronous():
        yield

    @effect
    def body():
        yield from enter(decorate(plain if decorate is contextmanager else asynchronous))
        yield from catch(Boom).map(fail(Boom()), lambda _: Frozen())

    assert await run(scoped(body())) == Failure(Frozen())


@pytest.mark.parametrize("kind", [Boom, KeyError, Frozen])
async def test_a_failure_stays_typed_without_its_traceback_and_is_not_kept_alive(kind):
    class Payload:
        pass

    @effect
    def body():
        try:
            yield from fail(kind(payload := Payload()))
        except kind:
            forgotten = weakref.ref(payload)
            del payload
        gc.collect()
        assert forgotten() is None
        try:
            yield from fail(kind("a"))
        except kind as error:
            error.with_traceback(None)
            gc.collect()
            raise error.with_traceback(None) from None

    error = (await run(scoped(body()))).failure()
    assert type(error) is kind
    assert kind is Frozen or (vars(error) == {} and b"plugscope" not in pickle.dumps(error))


async def test_except_sees_the_real_error_and_raising_another_is_a_defect():
    @effect
    def translate(again):
        try:
            yield from fail(Boom())
        except Boom:
            if again:
                raise
            raise KeyError from None

    assert isinstance((await run(translate(again=True))).failure(), Boom)
    with pytest.raises(KeyError):
        await run(translate(again=False))


async def test_catch_takes_its_own_kinds_of_typed_failure_and_nothing_else():
    error = Boom()
    assert await catch(KeyError, Boom)(fail(error)) == Failure(error)
    assert await catch(Boom)(succeed(1)) == Success(1)
    assert await catch(Boom).recover(fail(error), succeed) is error
    assert await catch(Boom).recover(succeed(1), succeed) == 1
    assert await run(catch(KeyError)(fail(error))) == Failure(error)
    with pytest.raises(Boom):
        await run(catch(Boom)(raw(Boom())))


async def test_an_error_from_native_code_is_typed_only_where_it_is_declared():
    async def native():
        await fail(Boom())

    assert isinstance(await run(catch(Boom).wait(raises_later(Boom()))), Failure)
    for undeclared in wait(native()), catch(KeyError).wait(native()):
        with pytest.raises(Boom):
            await run(undeclared)


@pytest.mark.parametrize("fn", [raises, raises_later])
async def test_a_call_declares_its_errors_and_can_be_retried(fn):
    errors = [Boom(), Boom()]
    calling = catch(Boom).call(lambda *, then: fn(errors.pop()) if errors else then, then="done")
    assert await retry(calling, delay=0) == "done"
    with pytest.raises(KeyError):
        await run(catch(Boom).call(fn, KeyError()))
    with pytest.raises(TypeError, match=r"awaited already.*catch\(Error\).call\(raises_later"):
        await retry(catch(Boom).wait(raises_later(Boom())), delay=0)


@pytest.mark.parametrize("deadline", [None, 5])
@pytest.mark.parametrize("when", ["in", "out"])
async def test_a_managers_declared_errors_are_typed_on_the_way_in_and_out(when, deadline):
    @asynccontextmanager
    async def manager():
        if when == "out":
            yield
        await raises_later(Boom())

    @effect
    def body(kind):
        yield from (yield from subscope()).child(deadline=deadline).provide(catch(kind).enter(manager))

    assert isinstance((await run(scoped(body(Boom)))).failure(), Boom)
    with pytest.raises(Boom):
        await run(scoped(body(KeyError)))


async def test_map_turns_one_failure_into_another_that_has_it_as_its_cause():
    error = Boom()
    mapped = (await run(catch(Boom).map(fail(error), KeyError))).failure()
    assert (type(mapped), mapped.__cause__) == (KeyError, error)
    assert await run(catch(OSError).map(fail(error), KeyError)) == Failure(error)


async def test_what_is_no_effect_is_refused_with_the_right_form():
    @effect
    def unwrapping(result):
        yield from result

    for result in Success(1), Failure(Boom()):
        with pytest.raises(TypeError, match="yield from from_result"):
            await run(unwrapping(result))
    with pytest.raises(TypeError, match="has no `yield from`: write"):
        await effect(lambda: 1)()
    assert await effect(lambda: succeed(1))() == 1
    failed = IOFailure(Boom())
    with pytest.raises(TypeError, match=re.escape("unsafe_perform_io(IO.from_ioresult(result))")):
        from_result(failed)
    assert isinstance(await run(from_result(unsafe_perform_io(IO.from_ioresult(failed)))), Failure)


async def test_a_result_becomes_an_effect_and_comes_back():
    for result in Success(1), Failure(Boom()):
        assert await run(from_result(result)) == result


async def test_an_outcome_tells_the_endings_apart_and_lets_cancellation_through():
    error = Boom()
    endings = [await outcome(each) for each in (succeed(1), fail(error), raw(error))]
    assert endings == [Succeeded(1), Failed(error), Crashed(error)]
    with anyio.move_on_after(0) as cancel:
        await run(outcome(catch(Exception)(wait(anyio.sleep_forever()))))
    assert cancel.cancelled_caught
    with pytest.raises(SystemExit):
        await outcome(raw(SystemExit()))


@asyncio_only
async def test_the_outcome_of_a_stray_cancelled_error_is_a_defect():
    assert isinstance((await outcome(raw(asyncio.CancelledError()))).error, StrayCancellation)


async def test_anyio_timeouts_work_inside_an_effect():
    @effect
    def slow():
        with anyio.fail_after(0):
            yield from wait(anyio.sleep_forever())

    with pytest.raises(TimeoutError):
        await slow()


async def test_a_traceback_through_five_effects_shows_five_frames_and_hardly_any_of_ours():
    @effect
    def nested(depth):
        yield from nested(depth - 1) if depth > 1 else raises(Boom())

    with pytest.raises(Boom) as caught:
        await run(nested(5))
    frames = traceback.extract_tb(caught.tb)
    assert [frame.name for frame in frames].count("nested") == 5
    assert sum("plugscope_runtime" in frame.filename for frame in frames) <= 2


@pytest.mark.parametrize(("wanted", "name"), [(need(Boom), "Boom"), (defer(print), "a Scope")])
async def test_what_is_missing_names_who_needed_it(wanted, name):
    @effect
    def report():
        yield from wanted

    with pytest.raises(MissingService, match=rf"report \(.*test_effects.py:\d+\) needs {name}"):
        await timeout(report(), 5)


async def test_an_environment_replaces_the_callers_even_for_its_finalizers():
    seen = []

    def plugin():
        seen.append((yield from need(int)))
        seen.append(type((yield from outcome(need(str))).error))
        yield from defer(look)

    def look():
        seen.append((yield from need(int)))

    async with Scope() as scope:
        await layer(str).value("host's").provide(Environment({int: 1}, scope).call(plugin))
        await layer(int).value(2).provide(wait(scope.close()))
    assert seen == [1, MissingService, 1]


@pytest.mark.no_leaks(tolerate=["alive: scope"])
def test_common_slips_are_refused_with_the_right_form():
    with pytest.raises(TypeError, match="generator function"):
        effect(raises_later)
    with pytest.raises(TypeError, match="instance of Exception"):
        fail(Boom)
    with pytest.raises(TypeError, match="call an @effect function"):
        layer(int).build(raw)
    with pytest.raises(TypeError, match="pass `x.close`"):
        Scope().defer(None)
    with pytest.raises(TypeError, match="expected a Layer"):
        layer(int).value(1).then(layer(str))


def test_an_effect_written_like_a_fixture_is_refused():
    def connection():
        yield "open"

    with pytest.raises(TypeError, match="connection has a plain `yield`"):
        effect(connection)
