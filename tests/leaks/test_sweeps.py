"""Each sweep catches a fault that the others, and a plain run, let through."""

import asyncio
import inspect
import re
import socket
import sys
from contextlib import ExitStack

import anyio
import pytest
from anyio.lowlevel import checkpoint

from plugscope_runtime import Scope, acquire, layer
from plugscope_runtime.testing import InjectedFailure, cancellation_sweep, failure_sweep, no_leaks, schedule_sweep
from tests.runtime.common import asyncio_only

SWEEPS = [cancellation_sweep, failure_sweep, schedule_sweep]


def here():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno}"


async def test_cancellation_finds_a_real_socket_that_is_registered_too_late():
    async def careless():
        async with Scope() as scope:
            sock = socket.socket()
            await checkpoint()
            scope.defer(sock.close)

    line = f"{__file__}:{careless.__code__.co_firstlineno + 2}"
    with pytest.raises(AssertionError, match=rf"at suspension 1 .*\n  still alive: socket AF_INET \({line}\)$"):
        await cancellation_sweep(careless)


async def test_cancellation_passes_task_groups_that_cancel_themselves():
    async def child():
        async with anyio.create_task_group() as inner:
            inner.start_soon(checkpoint)
            await checkpoint()
            inner.cancel_scope.cancel()
            await checkpoint()

    async def program():
        async with anyio.create_task_group() as group:
            group.start_soon(child)
            for _ in range(6):
                await checkpoint()

    assert await cancellation_sweep(program) > 6


async def test_failure_finds_a_file_that_stays_open_when_the_next_cannot_be_opened(tmp_path):
    files = []

    async def careless():
        files.append(first := (tmp_path / "first").open("w"))
        with (tmp_path / "second").open("w"), first:
            pass

    async def careful():
        with (tmp_path / "first").open("w"), (tmp_path / "second").open("w"), socket.socket():
            pass

    with pytest.raises(AssertionError, match=r"step 2, file .*second .*\n  still alive: file .*first"):
        await failure_sweep(careless)
    files[-1].close()
    assert await failure_sweep(careful) == 3


async def test_failure_finds_a_cleanup_that_is_skipped_when_a_finalizer_fails():
    async def careless(recorder):
        lock = recorder.acquire("lock")
        async with Scope() as scope:
            scope.defer(checkpoint)
        lock.release()

    with pytest.raises(AssertionError, match=r"finalizer checkpoint .*\n  still alive: resource lock"):
        await failure_sweep(careless)


async def test_each_acquisition_layer_build_and_finalizer_fails_once():
    errors = []

    async def program():
        try:
            async with layer(int).build(acquire(int, abs)).open(), Scope() as scope:
                await scope.enter(ExitStack)
        except InjectedFailure as error:
            errors.append(str(error).rpartition(": ")[2])
            raise RuntimeError("it could not start") from error

    assert await failure_sweep(program) == len(errors)
    assert {"layer build int", "acquisition int", "acquisition ExitStack", "finalizer abs"} <= {*errors}


async def test_an_error_that_a_failure_only_leads_to_is_a_fault():
    async def program():
        try:
            sock = socket.socket()
        finally:
            sock.close()

    with pytest.raises(AssertionError, match="it raised UnboundLocalError"):
        await failure_sweep(program)


def publishing(lines, *, waits):
    """The reader counts on the writer's being quicker, and so it always is, unless it is held back."""

    async def program():
        box, written = [], anyio.Event()

        async def write():
            await (lines.append(here()) or checkpoint())
            box.append("value")
            written.set()

        async def read():
            for _ in range(4):
                await checkpoint()
            if waits:
                await written.wait()
            assert box

        async with anyio.create_task_group() as group:
            group.start_soon(write)
            group.start_soon(read)

    return program


async def test_a_race_that_only_the_schedule_finds_comes_with_its_seed_and_its_one_delay():
    racy = publishing(lines := [], waits=False)
    for _ in range(20):
        await racy()
    await cancellation_sweep(racy)
    await failure_sweep(racy)
    with pytest.raises(AssertionError) as caught:
        await schedule_sweep(racy)
    story, *_, delay, repeat = str(caught.value).splitlines()
    assert story.startswith("With 1 delay,") and delay.endswith(lines[0])
    with pytest.raises(AssertionError) as again:
        await schedule_sweep(racy, runs=1, seed=int(re.search(r"seed=(\d+)", repeat)[1]))
    assert str(again.value) == str(caught.value)
    assert await schedule_sweep(publishing([], waits=True), runs=30) > 10


async def test_the_schedule_finds_a_race_with_a_timer():
    async def program():
        ready = []

        async def prepare():
            await checkpoint()
            ready.append(True)

        async with anyio.create_task_group() as group:
            group.start_soon(prepare)
            await anyio.sleep(0.01)
            assert ready

    with pytest.raises(AssertionError, match="held for"):
        await schedule_sweep(program, runs=300)


async def test_a_task_that_is_held_loses_nothing_to_a_cancellation_that_came_after_its_wake_up():
    async def program():
        send, receive = anyio.create_memory_object_stream()
        received = []

        async def consume():
            received.append(await receive.receive())

        with send, receive:
            async with anyio.create_task_group() as group:
                group.start_soon(consume)
                while not send.statistics().tasks_waiting_receive:
                    await checkpoint()
                send.send_nowait("item")
                group.cancel_scope.cancel()
        assert received == ["item"]

    assert await schedule_sweep(program, runs=30) > 10


@asyncio_only
async def test_tasks_start_as_in_production_and_each_sweep_tries_lazy_starts_too():
    async def starts_eagerly():
        started = []

        async def start():
            started.append(True)

        async with Scope() as scope:
            scope.defer(int)
            scope.spawn(start, eager=True)
            return bool(started)

    has_eager = sys.version_info >= (3, 13)
    with no_leaks():
        assert await starts_eagerly() == has_eager and asyncio.get_running_loop().get_task_factory() is None
    seen = set()

    async def program():
        seen.add(await starts_eagerly())

    for sweep in SWEEPS:
        seen.clear()
        await sweep(program, **{"runs": 2} if sweep is schedule_sweep else {})
        assert seen == {has_eager, False}


@pytest.mark.parametrize("sweep", SWEEPS)
async def test_a_sweep_refuses_a_coroutine_and_tolerates_what_it_is_told_to(sweep):
    async def leaky(recorder):
        recorder.acquire("telemetry")

    with pytest.raises(TypeError, match=r"pass `f`, not `f\(\)`"):
        await sweep(leaky(None))
    with pytest.raises(AssertionError, match="^Without any .*\n  still alive: resource telemetry"):
        await sweep(leaky)
    await sweep(leaky, tolerate=["resource telemetry"])
