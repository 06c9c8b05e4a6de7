"""no_leaks finds every kind of leak with its line, and blames a block for nothing else."""

import asyncio
import ctypes
import gc
import inspect
import logging
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import weakref
from contextlib import ExitStack, asynccontextmanager

import anyio
import pytest

from plugscope_runtime import Scope
from plugscope_runtime.testing import no_leaks
from tests.leaks import planted
from tests.runtime.common import asyncio_only
from tests.support import ROOT, until, write


def here():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno}"


@asynccontextmanager
async def planting(folder, plants=None):
    """Gives a function that plants the leaks. They are all ended afterwards."""
    async with Scope() as scope:
        ends = []
        try:
            yield lambda: ends.extend(plant(folder) for plant in plants or planted.possible())
        finally:
            for end in ends:
                scope.defer(end)


async def test_every_kind_of_leak_is_reported_once_with_its_line_and_put_back_if_that_is_safe(tmp_path):
    directory, plants = os.getcwd(), planted.possible()
    async with planting(tmp_path) as plant:
        with pytest.raises(AssertionError) as caught, no_leaks() as recorder:
            plant()
        faults = str(caught.value).splitlines()[1:]
        for each in plants:
            line = re.escape(f" ({planted.line_of(each)})")
            pattern = f"  still {planted.REPORTED_AS[each]}{line}"
            assert any(re.fullmatch(pattern, fault) for fault in faults), f"{each.__name__} is not in {caught.value}"
        assert len(faults) == len(plants) and "s3cret" not in str(caught.value)

        def left():
            return {thing.kind for thing in recorder.things.values() if thing.is_alive()} - {"task"}

        unsafe = {"scope", "thread", "thread pool", "thread job", "file", "pipe", "temporary file"}
        await until(lambda: left() <= unsafe)
        assert os.getcwd() == directory and "PLANTED" not in os.environ
        assert signal.getsignal(signal.SIGUSR2) == signal.SIG_DFL and not logging.getLogger("planted").handlers


def test_a_descriptor_from_c_is_reported_unless_another_task_or_thread_may_have_opened_it():
    program = """if True:
        import threading, anyio, pytest
        from plugscope_runtime.testing import no_leaks
        from tests.leaks.planted import REPORTED_AS, from_c

        async def main():
            async def bystander():
                await go.wait()
                from_c(None)

            go = anyio.Event()
            async with anyio.create_task_group() as group:
                group.start_soon(bystander)
                for _ in range(3):
                    await anyio.sleep(0)
                with pytest.raises(AssertionError, match=REPORTED_AS[from_c]), no_leaks():
                    from_c(None)
                    await anyio.sleep(0)
                with no_leaks():
                    go.set()
                    await anyio.wait_all_tasks_blocked()

        threading.Thread(target=threading.Event().wait, daemon=True).start()
        anyio.run(main)
        anyio.run(main, backend="trio")
    """
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


async def test_nothing_that_was_ended_is_reported(tmp_path):
    async with no_leaks(), planting(tmp_path) as plant:
        plant()


async def test_a_block_is_not_blamed_for_what_other_tasks_and_threads_start_meanwhile(tmp_path):
    inside, thread_may_go, ends = anyio.Event(), threading.Event(), []
    (other := tmp_path / "other").mkdir()

    def in_a_thread():
        thread_may_go.wait()
        kinds = planted.file, planted.from_c, planted.plain_socket, planted.pipe, planted.child, planted.thread
        ends.extend(plant(other) for plant in kinds)

    async def in_a_task():
        await inside.wait()
        plant()

    (thread := threading.Thread(target=in_a_thread, daemon=True)).start()
    async with planting(tmp_path) as plant, Scope() as scope:
        task = scope.spawn(in_a_task)
        with no_leaks():
            inside.set()
            await task.join()
        with no_leaks():
            thread_may_go.set()
            thread.join()
        for end in ends:
            end()


async def test_of_two_blocks_that_overlap_only_the_leaky_one_fails(tmp_path):
    steps = [anyio.Event() for _ in range(3)]

    async def leaky():
        async with planting(tmp_path, [planted.file, planted.environment]) as plant:
            with pytest.raises(AssertionError, match="(?s)PLANTED.*log.txt"), no_leaks():
                steps[0].set()
                await steps[1].wait()
                plant()
                steps[2].set()
                await clean.join()

    async def innocent():
        await steps[0].wait()
        with no_leaks():
            steps[1].set()
            await steps[2].wait()

    async with Scope() as scope:
        clean = scope.spawn(innocent)
        await scope.spawn(leaky).join()


async def test_what_a_worker_thread_opens_has_the_line_that_asked_for_it(tmp_path):
    with pytest.raises(AssertionError) as caught, no_leaks():
        file, line = await anyio.open_file(tmp_path / "log", "w"), here()
    await file.aclose()
    assert str(caught.value).endswith(f"still alive: file {tmp_path}/log ({line})")


async def test_a_job_that_was_abandoned_in_a_worker_thread_is_reported_once():
    started, over = threading.Event(), threading.Event()

    def stuck():
        started.set()
        over.wait(60)

    with pytest.raises(AssertionError) as caught, no_leaks():
        async with Scope() as scope:
            scope.spawn(lambda: anyio.to_thread.run_sync(stuck, abandon_on_cancel=True))
            await until(started.is_set)
    over.set()
    [fault] = str(caught.value).splitlines()[1:]
    assert re.fullmatch(rf"  still alive: thread job .*stuck \({__file__}:\d+\)", fault)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="this Python has no eager tasks")
@asyncio_only
async def test_a_task_that_was_started_eagerly_and_by_hand_has_the_line_at_which_it_waits():
    lines = []

    async def wait():
        await (lines.append(here()) or asyncio.Event().wait())

    with pytest.raises(AssertionError) as caught, no_leaks():
        task = asyncio.Task(wait(), loop=asyncio.get_running_loop(), eager_start=True)
    assert str(caught.value).endswith(f".wait ({lines[0]})")
    await asyncio.wait([task])


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_plain_code_is_checked_and_a_loop_that_closes_does_not_hide_its_tasks(backend):
    async def main():
        planted.task(None)

    with pytest.raises(AssertionError, match=f"task .*{planted.line_of(planted.task)}"), no_leaks():
        anyio.run(main, backend=backend)


@asyncio_only
async def test_a_leaked_connection_is_closed_without_harm_to_its_loop_and_one_that_is_closing_is_no_leak():
    with socket.create_server(("127.0.0.1", 0)) as server:
        with pytest.raises(AssertionError, match="still alive: socket"), no_leaks():
            reader, leaked = await asyncio.open_connection(*server.getsockname())
        assert await reader.read() == b"" and leaked.is_closing()
        with no_leaks():
            _, writer = await asyncio.open_connection(*server.getsockname())
            writer.close()
        await writer.wait_closed()


def test_what_is_tolerated_is_left_alone_and_the_block_around_does_not_report_it():
    with ExitStack() as stack, no_leaks(), no_leaks(tolerate=["variable PLANTED", "thread poller"]):
        stack.callback(planted.thread(None))
        stack.callback(lambda: os.environ.pop("PLANTED"))
        planted.environment(None)


def test_what_a_module_makes_as_it_is_imported_and_what_pytest_will_undo_are_no_leaks(tmp_path, monkeypatch):
    write(tmp_path / "has_a_log.py", "log = open(__file__)")
    monkeypatch.syspath_prepend(tmp_path)
    with no_leaks():
        import has_a_log

        monkeypatch.setenv("PLANTED", "1")
        monkeypatch.chdir(tmp_path)
    sys.modules.pop("has_a_log").log.close()
    assert has_a_log.log.closed


async def test_a_block_can_be_entered_in_a_scope():
    async with Scope() as scope:
        await scope.enter(no_leaks)


async def test_being_watched_keeps_nothing_from_being_freed():
    class Value:
        def close(self): ...

    async def make():
        async with Scope() as scope:
            scope.defer((value := Value()).close)
        return value

    with no_leaks():
        async with Scope() as scope:
            weak = weakref.ref(await scope.spawn(make).join())
        await anyio.lowlevel.checkpoint()
        gc.collect()
        assert weak() is None


def test_nothing_is_changed_before_the_first_block_or_after_the_last():
    program = """if True:
        import asyncio, gc, logging, os, socket, subprocess, threading
        owners = os, asyncio.BaseEventLoop, asyncio.Runner, logging.Logger, socket.socket, threading.Thread
        def state():
            return [dict(vars(owner)) for owner in owners], [*gc.callbacks]
        before = state()
        from plugscope_runtime.testing import no_leaks
        assert state() == before
        with no_leaks():
            assert state() != before
        assert state() == before
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def on_return_from(builtin, then, when=lambda frame: True):
    """Stage a race: run `then` once, as the detectors come back from a system call."""

    def profile(frame, event, function):
        if event == "c_return" and function is builtin and when(frame):
            sys.setprofile(None)
            then()

    sys.setprofile(profile)


def test_a_file_is_seen_though_its_thread_opens_it_and_ends_during_a_look(tmp_path):
    listed, kept = threading.Event(), []

    def leak():
        listed.wait()
        with open(__file__):  # takes the number that the listing itself had
            kept.append(os.open(tmp_path, os.O_RDONLY))

    with pytest.raises(AssertionError, match=f"still alive: file {tmp_path}"), no_leaks():
        (thread := threading.Thread(target=leak)).start()
        on_return_from(os.listdir, lambda: (listed.set(), thread.join()))
    os.close(*kept)


def test_a_file_is_seen_though_it_takes_anothers_number_during_a_look(tmp_path):
    def swap():
        os.close(first)
        assert os.open(tmp_path, os.O_RDONLY) == first

    with pytest.raises(AssertionError, match=f"still alive: file {tmp_path}"), no_leaks():
        first = os.open(__file__, os.O_RDONLY)
        on_return_from(os.fstat, swap, lambda frame: frame.f_locals.get("fd") == first)
    os.close(first)


def test_a_file_is_seen_though_it_gets_the_number_that_it_had_in_an_earlier_block(tmp_path):
    def opener(path, flags):  # as when another thread frees a lower number meanwhile
        os.close(lower)
        return ctypes.CDLL(None).open(os.fsencode(path), flags)

    with no_leaks():
        with no_leaks():
            file = write(tmp_path / "file", "")
        with pytest.raises(AssertionError, match=f"still alive: file {file}"), no_leaks():
            lower = ctypes.CDLL(None).dup(0)
            claimed = open(file, opener=opener)  # noqa: SIM115
        claimed.close()


def test_a_thread_that_the_system_has_yet_to_forget_hides_no_descriptor_from_c():
    program = """if True:
        import ctypes, os, threading, pytest
        from plugscope_runtime.testing import no_leaks

        libc, key = ctypes.CDLL(None), ctypes.c_uint()
        libc.pthread_key_create(ctypes.byref(key), libc.usleep)  # runs at a thread's exit, after `join` has returned

        def linger():
            thread = threading.Thread(target=libc.pthread_setspecific, args=(key, ctypes.c_void_p(500_000)))
            thread.start()
            thread.join()

        with pytest.raises(AssertionError, match="/dev/zero"), no_leaks():
            linger()
            libc.open(b"/dev/zero", 0)
    """
    subprocess.run([sys.executable, "-c", program], check=True)
