"""Notices, from a thread, that one callback is keeping the event loop from running.

The thread sends the loop a ping on each tick of its own, so no clock of the loop's comes into it. While a ping goes
unanswered it looks at the loop's stack, and counts the ticks for which one call stays on that.
"""

from __future__ import annotations

import asyncio
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FrameType

from plugscope_runtime.lowlevel import running_trio

from .frames import Stack, stack_from, thread_stack

_TICKS = 8

Report = Callable[[Stack, float], Callable[[float], object]]
"""Called in the thread, with the stack and the seconds so far. What it gives is called on the loop, with them all."""


class StallWatch:
    """Watches the event loop that makes it, until `stop`."""

    def __init__(self, seconds: float, report: Report) -> None:
        self._limit, self._tick, self._report = seconds, seconds / _TICKS, report
        self._loop = _LoopThread()
        self._stopped = threading.Event()
        self._pinged = False
        self._beneath: set[CodeType] = set()
        """What is on the stack under every callback: the loop itself, and whatever runs it."""
        self._staying: set[FrameType] = set()
        self._thread = threading.Thread(target=self._watch, name="plugscope stalls", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """End the thread."""
        self._stopped.set()
        self._thread.join(1)  # longer only if it is in a log handler that hangs

    def _watch(self) -> None:
        with suppress(_Gone):
            while not self._stopped.is_set():
                self._pinged = True
                self._loop.call(self._answer)
                self._await_answer()

    def _answer(self) -> None:
        self._beneath = {frame.f_code for frame in stack_from(sys._getframe())}
        self._staying, self._pinged = set(), False

    def _await_answer(self) -> None:
        blocked, reported, began, used = 0.0, False, time.monotonic(), self._loop.cpu_time()
        while not self._stopped.wait(self._tick):
            before, used = used, self._loop.cpu_time()
            if used - before > self._limit:  # in one tick: a C function has kept the GIL, and so this thread, till now
                blocked += used - before
            elif not self._pinged:
                return
            elif not self._is_in_same_call():
                blocked, reported, began = 0.0, False, time.monotonic() - self._tick
            else:  # a thread that could run is charged only for what the machine gave it
                blocked += used - before if self._loop.is_runnable() else self._tick
            if blocked >= self._limit and not reported:
                reported, ended = True, self._report(self._callback_stack(), time.monotonic() - began)
                self._loop.call(partial(_tell, ended, began))

    def _is_in_same_call(self) -> bool:
        """Whether a call that the last look found is still going on. If not, the loop is only busy."""
        found = {*self._callback_stack()}
        same = not found.isdisjoint(self._staying) and self._loop.is_running()
        self._staying = found
        return same

    def _callback_stack(self) -> Stack:
        return [frame for frame in thread_stack(self._loop.id) if frame.f_code not in self._beneath]


def _tell(ended: Callable[[float], object], began: float) -> None:
    ended(time.monotonic() - began)


class _Gone(Exception):
    """The event loop has ended."""


class _LoopThread:
    """The running event loop and its thread, as another thread sees them."""

    def __init__(self) -> None:
        self.id = threading.get_ident()
        self._stat = Path(f"/proc/self/task/{threading.get_native_id()}/stat")
        self._clock = time.pthread_getcpuclockid(self.id) if sys.platform == "linux" else None
        self.is_running: Callable[[], bool]
        if trio := running_trio():
            self._call, self.is_running = trio.lowlevel.current_trio_token().run_sync_soon, lambda: True
        else:  # which stands still between one `run_until_complete` and the next
            loop = asyncio.get_running_loop()
            self._call, self.is_running = loop.call_soon_threadsafe, loop.is_running

    def call(self, fn: Callable[[], object]) -> None:
        try:
            self._call(fn)
        except RuntimeError:
            raise _Gone from None

    def cpu_time(self) -> float:
        """Always 0 where the system does not say."""
        try:
            return 0 if self._clock is None else time.clock_gettime(self._clock)
        except OSError:
            raise _Gone from None

    def is_runnable(self) -> bool:
        """Whether it is running or waiting for a processor. Always False where the system does not say."""
        try:
            return self._stat.read_bytes().rpartition(b") ")[2].startswith(b"R")
        except OSError:
            return False
