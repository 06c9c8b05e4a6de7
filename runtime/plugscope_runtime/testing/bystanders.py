"""Tells whether any thread or task that is not a block's has run, and so might have opened a descriptor from C."""

import asyncio
import sys
import threading
import time
from concurrent.futures.thread import _threads_queues as _pool_workers
from contextlib import suppress
from os import listdir
from typing import Any

from .blocks import Block, blocks
from .loops import context_of, tasks_of
from .tasks import is_runners_own
from .threads import LOOPS_OWN


class Bystanders:
    def __init__(self, block: Block) -> None:
        self._block = block
        self._thread = threading.current_thread()
        self._before = self._progress()
        self._native = _native_threads()

    def have_run(self) -> bool:
        # An extension that starts threads, as one made with tokio does on first use, keeps descriptors for them.
        pythons = {*self._block.thread_ids, *(thread.native_id for thread in threading.enumerate())}
        return self._progress() != self._before or bool(_native_threads() - self._native - pythons)

    def leave_out(self, task: object) -> None:
        """It has become the block's."""
        self._before.pop(id(task), None)

    def _progress(self) -> dict[object, object]:
        """For each, a value that changes whenever it runs."""
        threads = threading.enumerate()
        return {
            **{id(thread): _cpu_time(thread) for thread in threads if self._is_another_thread(thread)},
            **{id(task): _wait(task) for task in tasks_of(self._block) if self._is_another_task(task)},
        }

    def _is_another_thread(self, thread: threading.Thread) -> bool:
        # A worker runs only when somebody else does. A dummy stands for a thread such as pytest-xdist's.
        is_known = thread is self._thread or id(thread) in self._block.things or thread in _pool_workers
        return not is_known and not thread.name.startswith((*LOOPS_OWN, "Dummy-"))

    def _is_another_task(self, task: Any) -> bool:
        return not is_runners_own(task) and self._block not in blocks(context_of(task))


def _native_threads() -> set[int]:
    with suppress(OSError):
        return {*map(int, listdir("/proc/self/task"))}
    return set()


def _cpu_time(thread: threading.Thread) -> object:
    if sys.platform == "linux" and thread.native_id:
        with suppress(OSError):  # the id of its CPU clock. `pthread_getcpuclockid` may crash on a thread that has ended
            return time.clock_gettime_ns(~thread.native_id << 3 | 6)
    return object()


def _wait(task: Any) -> object:
    if asyncio.isfuture(task):
        return getattr(task, "_fut_waiter", None) or object()
    return getattr(task, "_schedule_points", object())
