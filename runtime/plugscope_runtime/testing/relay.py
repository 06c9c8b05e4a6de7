"""Stands between a task and its event loop, to see each suspension and to hold the task back there."""

import asyncio
from collections.abc import Callable, Coroutine, Generator, Iterable
from functools import partial
from types import coroutine
from typing import Any

from ..tasks import running_trio

Work = Coroutine[Any, Any, Any]
Hold = Callable[[bool], Iterable[object]]
"""Called as the task suspends, and told whether that is a mere checkpoint. Once it is woken, it is held for one turn
of the loop for each item."""


def relayed(work: Work, hold: Hold) -> Work:
    """A coroutine that does as `work` does."""
    trio = running_trio()
    checkpoint = trio.lowlevel.cancel_shielded_checkpoint().send(None) if trio else None

    @coroutine
    def relay() -> Generator[Any, Any, Any]:
        resume: Callable[[], Any] = partial(work.send, None)
        while True:
            try:
                signal = resume()
            except StopIteration as stop:
                return stop.value
            turns = hold(signal is checkpoint)
            try:
                resume = partial(work.send, (yield signal))
            except GeneratorExit:
                work.close()
                raise
            except BaseException as error:
                resume = partial(work.throw, error)
            try:
                for _ in turns:
                    yield checkpoint if trio or (signal is None and resume.func == work.send) else _woken()
            except asyncio.CancelledError as error:
                resume = partial(work.throw, error)

    async def native() -> Any:  # anyio looks at the state of a task's coroutine, so it must be a real one
        return await relay()

    wrapper = native()
    wrapper.__qualname__ = work.__qualname__  # type: ignore[attr-defined]
    return wrapper


def _woken() -> "asyncio.Future[None]":
    """Waiting on this, a task looks as it does between its wake-up and its next step: anyio does not cancel it there,
    and `Task.cancel()` does."""
    future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    future.set_result(None)
    future._asyncio_future_blocking = True
    return future
