"""Detects threads, thread pools and jobs in them, and has what they start count too."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import anyio.to_thread

from ..effects import name_of
from ..tracing import tracer
from .blocks import Thing, attempt, blocks, note, open_blocks, owners, setting, started_at
from .spies import spy

LOOPS_OWN = ("AnyIO worker thread", "Trio thread", "asyncio_", "asyncio-waitpid-")
"""The names of the threads that an event loop keeps for its next job."""


class _Work:
    """Runs `fn`, in another thread, as part of the blocks that made this."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn, self._tracer = fn, tracer.get()
        self.made_by = owners()
        self.ended = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            with setting(tracer, self._tracer), setting(started_at, self.made_by[1]):
                return self._fn(*args, **kwargs)
        finally:
            self.ended = True
            del self._fn


class _Job(_Work):
    """It counts from when it starts: one that is cancelled in the queue never runs."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_wrapped = isinstance(self._fn, partial) and name_of(self._fn) == "Context.run"  # by `asyncio.to_thread`
        name = name_of(self._fn.args[0] if is_wrapped else self._fn)  # type: ignore[attr-defined]
        note(Thing("thread job", name, id(self), lambda: not self.ended, lingers=True), self.made_by)
        return super().__call__(*args, **kwargs)


@spy(threading.Thread, "start")
def _start(start: Callable[..., None], thread: Any) -> None:
    if not blocks() or thread.name.startswith(LOOPS_OWN) or thread.ident is not None:
        return _start_noting_id(start, thread)
    attempt("thread")
    work = _Work(thread.run)

    def run() -> None:
        del thread.run
        work()

    thread.run = run
    _start_noting_id(start, thread)
    cancel = thread.cancel if isinstance(thread, threading.Timer) else None
    kind = "timer" if cancel else "thread"
    note(Thing(kind, thread.name, id(thread), lambda: not work.ended, cancel, True), work.made_by)


def _start_noting_id(start: Callable[..., None], thread: threading.Thread) -> None:
    start(thread)
    for block in open_blocks:
        block.thread_ids.add(thread.native_id)


@spy(ThreadPoolExecutor, "__init__")
def _make_pool(make: Callable[..., None], pool: Any, *args: Any, **options: Any) -> None:
    """A pool's threads answer to whoever made the pool, not to whoever first gave them work."""
    make(pool, *args, **options)
    workers, name = pool._threads, pool._thread_name_prefix  # not the pool, whose threads end when it is dropped
    if name != "asyncio":
        note(Thing("thread pool", name, id(workers), lambda: any(w.is_alive() for w in [*workers]), lingers=True))


@spy(ThreadPoolExecutor, "submit")
def _submit(submit: Callable[..., Any], pool: Any, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    job = _Job(fn) if blocks() and type(pool).__name__ != "InterpreterPoolExecutor" else fn  # which pickles it
    with setting(tracer, None):
        return submit(pool, job, *args, **kwargs)


def _to_thread() -> list[object]:
    with suppress(KeyError, AttributeError):
        return [anyio.to_thread, sys.modules["trio"].to_thread]
    return [anyio.to_thread]


@spy(_to_thread, "run_sync")
def _run_sync(run_sync: Callable[..., Any], *args: Any, **options: Any) -> Any:
    if args and blocks() and not isinstance(args[0], _Job):  # anyio passes its own on to trio
        args = _Job(args[0]), *args[1:]
    return run_sync(*args, **options)
