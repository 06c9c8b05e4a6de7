"""Keeps what a worker thread makes from being lost to a cancellation.

A thread cannot be stopped. On asyncio, a task that is cancelled while it waits for one goes on without the result, so
a connection that the thread opens has nobody to close it. trio waits for the thread, and this makes asyncio do so too.
"""

from __future__ import annotations

import asyncio
from collections.abc import Generator
from typing import Any

from anyio.to_thread import run_sync

from .effects import steps
from .frames import suspended_frames
from .tasks import Latch, cancel_again


def outlasting_threads(pending: Any) -> Generator[Any, Any, Any]:
    """The steps of `pending`. A cancellation that finds it waiting for a thread strikes at the next suspension."""
    running = steps(pending)
    try:
        signal = next(running)
        while True:
            try:
                in_thread = asyncio.isfuture(signal) and _waits_for_thread(running)
                answer = yield from (steps(_outlast(signal)) if in_thread else _pass_on(signal))
            except BaseException as error:
                signal = running.throw(error)
            else:
                signal = running.send(answer)
    except StopIteration as end:
        return end.value


def _pass_on(signal: object) -> Generator[Any, Any, Any]:
    return (yield signal)


async def _outlast(future: asyncio.Future[Any]) -> None:
    done = Latch()
    future.add_done_callback(lambda _: done.set())
    if (postponed := await done.outlast()) is not None:
        if isinstance(postponed, KeyboardInterrupt):
            raise postponed
        cancel_again()


def _waits_for_thread(suspended: object) -> bool:
    """Whether it is in `asyncio.to_thread`, or in anyio's `run_sync` with a thread that is not to be abandoned."""
    in_thread = False
    for frame in reversed(suspended_frames(suspended)):
        if frame.f_code is asyncio.to_thread.__code__:
            in_thread = True
        elif frame.f_code is run_sync.__code__:
            in_thread = not frame.f_locals["abandon_on_cancel"]
        elif frame.f_code.co_name == "acquire_on_behalf_of":  # still in the queue of a CapacityLimiter
            in_thread = False
    return in_thread
