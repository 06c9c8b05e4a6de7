"""A blocked event loop is reported while it is blocked, with the plugin, the callback and the line."""

import asyncio
import inspect
import itertools
import logging
import math
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import anyio
import pytest

from plugscope import Timeouts
from plugscope.testing import advance
from plugscope_api import Plugin, PluginStalled
from tests.kernel.common import INCOMING, JOBS, Message, hooking, kernel_with
from tests.support import until, write

pytestmark = pytest.mark.anyio
SOON = Timeouts(stall=0.08)


class Stalls(logging.Handler):
    """The log's entries about stalls in this file's `block`. A slow machine may add others."""

    def __init__(self):
        super().__init__()
        self.all, self.entries, self.heard = [], [], threading.Event()

    def emit(self, record):
        if (fields := record.fields)["event"] == "event loop blocked":
            self.all.append(fields)
            if "in block\n" in fields["exception"]:
                self.entries.append(fields)
                self.heard.set()


@pytest.fixture
def stalls():
    logging.getLogger("plugscope").addHandler(handler := Stalls())
    yield handler
    logging.getLogger("plugscope").removeHandler(handler)


def block(stalls):
    """Only the report ends it, so that must come while the loop is blocked."""
    assert stalls.heard.wait(20)


def line_of(function, offset):
    return f"{__file__}:{inspect.getsourcelines(function)[1] + offset} in {function.__qualname__}"


@pytest.mark.parametrize("way", ["plain hook", "async hook", "setup", "transform", "task", "finalizer"])
async def test_a_stall_names_its_plugin_however_the_code_was_called(stalls, way):
    @Plugin.define("slow")
    async def plugin(ctx):
        def plain(*_):
            block(stalls)

        async def waiting(*_):
            await anyio.lowlevel.checkpoint()
            block(stalls)

        match way:
            case "plain hook" | "async hook":
                await ctx.hook(INCOMING, plain if way == "plain hook" else waiting)
            case "setup":
                block(stalls)
            case "transform":
                await ctx.domain(JOBS).transform(plain)
            case "task":
                ctx.scope.spawn(waiting)
            case "finalizer":
                return plain

    async with kernel_with(hooking(lambda _: None, "innocent"), timeouts=SOON) as (kernel, here):
        events = await here.event.subscribe(PluginStalled)
        await kernel.register(plugin)
        await here.fire(INCOMING, Message())
        if way != "task":
            await kernel.unregister("slow")
        with anyio.fail_after(20):
            while (event := await anext(events)).id != "slow":
                pass

    [entry] = stalls.entries
    callback = "plugin" if way == "setup" else "waiting" if way in ("async hook", "task") else "plain"
    assert (entry["plugin"], entry["revision"], entry["location"]) == ("slow", 1, "default")
    assert entry["callback"].endswith(f"<locals>.{callback}") and entry["line"].startswith(__file__)
    assert (event.revision, event.callback, event.line) == (1, entry["callback"], entry["line"])
    assert event.seconds >= SOON.stall


async def test_the_line_is_the_plugins_own_and_not_that_of_the_library_that_it_calls(stalls, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "library", partial(block, stalls), raising=False)
    source = """
        import sys
        from plugscope_api import Plugin

        def fetch():
            sys.library()

        async def poll():
            fetch()

        @Plugin.define("file")
        async def plugin(ctx):
            ctx.scope.spawn(poll)
        """
    file = write(tmp_path / "plugins/file.py", source)
    async with kernel_with(folders=[file.parent], timeouts=SOON):
        [entry] = await until(lambda: stalls.entries)
    assert (entry["plugin"], entry["callback"], entry["line"]) == ("file", "poll", f"{file}:5 in fetch")


async def test_the_applications_own_stall_has_a_line_and_blames_no_plugin(stalls):
    async with kernel_with(hooking(lambda _: None), timeouts=SOON):
        block(stalls)
    [entry] = stalls.entries
    assert entry["line"] == line_of(block, 2) and "plugin" not in entry


async def test_of_two_kernels_on_one_loop_only_the_plugins_own_reports_it(stalls):
    def twice_as_long(_):
        block(stalls)
        time.sleep(SOON.stall)

    async with kernel_with(timeouts=SOON), kernel_with(hooking(twice_as_long), timeouts=SOON) as (_, here):
        await here.fire(INCOMING, Message())
    assert [entry["plugin"] for entry in stalls.all if "in twice_as_long\n" in entry["exception"]] == ["hooking"]


@pytest.mark.skipif(sys.platform != "linux", reason="it needs another thread's CPU time")
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_c_function_that_keeps_the_gil_is_named_when_it_lets_go(stalls):
    def crunch(_):
        for power in itertools.count(21):
            sum(range(2**power))
            if any(entry.get("plugin") for entry in stalls.all) or power > 28:
                return

    async with kernel_with(hooking(crunch), timeouts=Timeouts(stall=0.04)) as (_, here):
        await here.fire(INCOMING, Message())
    assert [entry["callback"] for entry in stalls.all if "plugin" in entry] == [crunch.__qualname__]


async def test_a_loop_that_is_only_busy_or_whose_clock_jumps_has_no_stall(stalls):
    async def brief():
        time.sleep(0.004)

    async with kernel_with(timeouts=Timeouts(stall=0.2)):
        stalls.all.clear()
        async with anyio.create_task_group() as tasks:  # one turn of the loop, twice as long as a stall
            for _ in range(100):
                tasks.start_soon(brief)
        await advance(3600)
        assert stalls.all == []


def test_a_loop_that_is_not_being_run_has_no_stall(stalls):
    async def hold(opened, release):
        async with kernel_with(timeouts=SOON):
            opened.set()
            await release.wait()

    with asyncio.Runner() as runner:
        opened, release = asyncio.Event(), asyncio.Event()
        task = runner.get_loop().create_task(hold(opened, release))
        runner.run(opened.wait())
        stalls.all.clear()
        time.sleep(3 * SOON.stall)
        assert stalls.all == []
        release.set()
        runner.get_loop().run_until_complete(task)


_STOPPED = """
import anyio, os, signal
from plugscope import Kernel, Timeouts

async def main():
    async with Kernel.open("app", store=":memory:", timeouts=Timeouts(stall=0.2)):
        await anyio.sleep(0.05)
        os.kill(os.getpid(), signal.SIGSTOP)  # in the middle of a callback
        await anyio.sleep(0.1)

anyio.run(main)
"""


def test_a_process_that_was_stopped_has_no_stall():
    with subprocess.Popen([sys.executable, "-c", _STOPPED], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        os.waitpid(child.pid, os.WUNTRACED)
        time.sleep(0.5)
        child.send_signal(signal.SIGCONT)
        assert child.communicate(timeout=30)[1] == b"" and child.returncode == 0


async def test_it_takes_one_thread_for_a_kernel_and_none_if_turned_off():
    def threads():
        return sum(each.name == "plugscope stalls" for each in threading.enumerate())

    async with kernel_with(timeouts=Timeouts(stall=math.inf)):
        assert threads() == 0
    async with kernel_with() as (kernel, _):
        await kernel.location(workspace="another")
        assert threads() == 1
    assert threads() == 0
