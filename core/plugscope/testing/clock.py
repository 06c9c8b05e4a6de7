"""Moves the time of an event loop that is already running. Neither loop offers that, so both are reached into."""

import asyncio
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from math import inf, nextafter
from typing import Any

from anyio.lowlevel import checkpoint

from plugscope_runtime.lowlevel import running_trio
from plugscope_runtime.testing.frames import suspended_frames, users_line

from .findings import PLUMBING

_SLACK = 1e-6  # so that ten sleeps of 0.1 s end within one second, whatever the rounding
_QUIET_TURNS = 2
_THREAD_WAITS = (
    "AsyncIOBackend.run_sync_in_worker_thread",
    "to_thread_run_sync",
    "to_thread",
    "run_in_thread",
    "Sqlite._submit",
)


async def advance(seconds: float, *, threads: bool = True, patience: float = 10) -> None:
    """Let `seconds` pass at once for every sleep and deadline of this event loop, firing them in order.

    Before each one, time stands still until every task is waiting and, unless `threads` is false, none is waiting for
    a worker thread. If that takes `patience` real seconds, it raises TimeoutError. Afterwards time runs on as usual.
    """
    if not 0 <= seconds < inf:
        raise ValueError(f"time moves forward by a finite number of seconds, not by {seconds}")
    loop = _Trio.of() if running_trio() else _Asyncio.of()
    if loop.frozen is not None:
        raise RuntimeError("another task is advancing time. Await one `advance` at a time.")
    loop.frozen = now = loop.current_time()
    end = now + seconds + _SLACK
    try:
        await _settle(loop, threads, patience)
        while now < end:
            loop.frozen = now = nextafter(max(now, min(loop.next_timer(), end)), inf)
            await _settle(loop, threads, patience)
    finally:
        loop.thaw()


async def _settle(loop: "_Time", threads: bool, patience: float) -> None:
    give_up, quiet = time.monotonic() + patience, 0
    while quiet < _QUIET_TURNS:
        await checkpoint()
        if loop.stirred():
            quiet, busy = 0, "a task has not stopped running. Let it wait for something, or sleep."
        elif threads and (where := next(loop.thread_waits(), None)):
            quiet, busy = 0, f"a worker thread is still busy ({where}). To leave it behind, pass threads=False."
            time.sleep(0.001)  # the loop has nothing else to do, and its own sleep would never end
        else:
            quiet += 1
        if not quiet and time.monotonic() > give_up:
            raise TimeoutError(f"Time cannot advance: after {patience:g} s, {busy}")


class _Time(ABC):
    """A loop's clock. It stays in place for the rest of the loop's life, since time may not go back."""

    def __init__(self, real: Callable[[], float]) -> None:
        self.frozen: float | None = None
        self._real = real
        self._ahead = 0.0

    def current_time(self) -> float:
        return self._real() + self._ahead if self.frozen is None else self.frozen

    def thaw(self) -> None:
        self._ahead, self.frozen = self.current_time() - self._real(), None

    @abstractmethod
    def next_timer(self) -> float: ...

    @abstractmethod
    def stirred(self) -> bool:
        """Whether another task has run since the last call, or is ready to."""

    @abstractmethod
    def coroutines(self) -> Iterator[object]:
        """Every task's."""

    def thread_waits(self) -> Iterator[str]:
        """Asked of the tasks, since a thread that has yet to pick up its job, or to report on it, looks idle."""
        for coroutine in self.coroutines():
            frames = [*suspended_frames(coroutine)]
            if any(frame.f_code.co_qualname in _THREAD_WAITS for frame in frames):
                yield users_line(frames, PLUMBING) or "started by the host"


class _Asyncio(_Time):
    def __init__(self, loop: Any) -> None:
        super().__init__(loop.time)
        self._loop = loop
        loop.time = self.current_time
        loop._clock_resolution = 0  # or it runs a timer a little early, which anyio sets again, for ever

    @classmethod
    def of(cls) -> "_Asyncio":
        loop = asyncio.get_running_loop()
        if not isinstance(loop, asyncio.BaseEventLoop):
            raise RuntimeError(f"time can be advanced on asyncio's own loop and on trio, not on {type(loop)}")
        clock = getattr(loop.time, "__self__", None)
        return clock if isinstance(clock, cls) else cls(loop)

    def next_timer(self) -> float:
        return min((timer.when() for timer in self._loop._scheduled if not timer.cancelled()), default=inf)

    def stirred(self) -> bool:
        return bool(self._loop._ready)

    def coroutines(self) -> Iterator[object]:
        return (task.get_coro() for task in asyncio.all_tasks())


class _Trio(_Time):
    """Both a trio Clock and a trio Instrument."""

    def __init__(self, runner: Any) -> None:
        super().__init__(runner.clock.current_time)
        self._lowlevel = sys.modules["trio"].lowlevel
        self._stepped: set[object] = set()
        runner.clock = self
        self._lowlevel.add_instrument(self)

    @classmethod
    def of(cls) -> "_Trio":
        runner = sys.modules["trio._core._run"].GLOBAL_RUN_CONTEXT.runner
        return runner.clock if isinstance(runner.clock, cls) else cls(runner)

    def deadline_to_sleep_time(self, deadline: float) -> float:
        return deadline - self.current_time()

    def before_task_step(self, task: object) -> None:
        if self.frozen is not None:
            self._stepped.add(task)

    def next_timer(self) -> float:
        return self.current_time() + float(self._lowlevel.current_statistics().seconds_to_next_deadline)

    def stirred(self) -> bool:
        others, self._stepped = self._stepped - {self._lowlevel.current_task()}, set()
        return bool(others or self._lowlevel.current_statistics().tasks_runnable)

    def coroutines(self) -> Iterator[object]:
        tasks = [self._lowlevel.current_root_task()]
        for task in tasks:
            tasks += [child for nursery in task.child_nurseries for child in nursery.child_tasks]
            yield task.coro
