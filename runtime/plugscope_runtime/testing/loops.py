"""The event loops that blocks use, and the last moment of each: closing one ends its tasks, which would hide a leak."""

import asyncio
import gc
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from contextvars import Context
from typing import Any
from weakref import WeakKeyDictionary

from ..tasks import running_trio
from .blocks import Block, Thing, open_blocks
from .spies import spy

TURNS = 32
"""Of an event loop: enough for a cancellation to find its way down through nested scopes."""

before_closing: WeakKeyDictionary[object, list[Callable[[], Coroutine[Any, Any, None]]]] = WeakKeyDictionary()
"""What to run on an asyncio loop before its Runner closes it, newest first."""


def loop_classes() -> list[type]:
    """asyncio's own, and others such as uvloop's."""
    return [*asyncio.AbstractEventLoop.__subclasses__()]


def running_loop() -> Any:
    """The asyncio loop or the root task of the trio run that runs this code, or None."""
    return trio.lowlevel.current_root_task() if (trio := running_trio()) else asyncio._get_running_loop()


def running_task() -> object:
    if trio := running_trio():
        return trio.lowlevel.current_task()
    return asyncio._get_running_loop() and asyncio.current_task()


def tasks_of(block: Block) -> Iterator[Any]:
    """Every task that shares an event loop with the block."""
    for loop in [*block.loops]:
        yield from asyncio.all_tasks(loop)
    with suppress(KeyError, AttributeError, RuntimeError):  # trio is not imported, or not running
        tasks = [sys.modules["trio"].lowlevel.current_root_task()]
        for task in tasks:
            tasks += [child for nursery in task.child_nurseries for child in nursery.child_tasks]
        yield from tasks


def context_of(task: Any) -> Context:
    if not asyncio.isfuture(task):
        return task.context  # type: ignore[no-any-return]
    if hasattr(task, "get_context"):  # since Python 3.12
        return task.get_context()  # type: ignore[no-any-return, unused-ignore]
    return next((each for each in gc.get_referents(task) if isinstance(each, Context)), Context())


def turn(loop: asyncio.AbstractEventLoop) -> None:
    """Run what is ready on a loop that stands still, as a test runner's does between tests."""
    if running_loop() is None and not loop.is_running() and not loop.is_closed():
        loop.call_soon(loop.stop)
        loop.run_forever()


def left_on(loop: object) -> list[Thing]:
    things = [thing for block in [*open_blocks] for thing in block.things.copy().values()]
    return [thing for thing in things if thing.loop is loop and thing.is_left()]


def closing(loop: object) -> None:
    for thing in left_on(loop):
        thing.outlived = True


@spy(asyncio.Runner, "close")
def _close(close: Callable[..., None], runner: Any) -> None:
    try:
        if (loop := runner._loop) is not None and not loop.is_closed() and not loop.is_running():
            for last_work in reversed(before_closing.pop(loop, [])):
                loop.run_until_complete(last_work())
            if not isinstance(sys.exception(), KeyboardInterrupt | SystemExit):  # which stop a loop in mid-stride
                for _ in range(TURNS):
                    if not left_on(loop):
                        break
                    turn(loop)
                closing(loop)
    finally:
        close(runner)
