"""Decides which of the things that a block has left are leaks, and puts back those that it safely can."""

import gc
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from threading import get_ident
from time import sleep
from types import TracebackType

from anyio.lowlevel import cancel_shielded_checkpoint

from .blocks import Thing
from .holders import Holdings
from .loops import TURNS, turn
from .recorder import Recorder

_PAUSES = (25, 200)
"""Of a millisecond each, for a thread or a process that has been told to end. They are counted: clocks get mocked."""


class Verdict:
    """On an open Recorder. A thing is no leak if its line contains a text in `tolerate`, or if a holder has it."""

    def __init__(self, recorder: Recorder, tolerate: Collection[str] = ()) -> None:
        self._recorder = recorder
        self._tolerate = [tolerate] if isinstance(tolerate, str) else tolerate
        self._holdings = Holdings(recorder)

    def reach(self) -> list[str]:
        """A line for each fault. It may block for a moment, and turns the event loops that stand still."""
        for _ in self._waits():
            for loop, thread in [*self._recorder.loops.items()]:
                if thread == get_ident():
                    turn(loop)
        return self._conclude()

    async def reach_async(self) -> list[str]:
        """Like `reach`, and it lets the running loop turn."""
        for _ in self._waits():
            await cancel_shielded_checkpoint()
        return self._conclude()

    def time_is_up(self) -> None:
        """Whatever has no reason to linger is a leak if it is alive now, however soon it ends."""
        for thing in self._suspects():
            thing.outlived = thing.outlived or not thing.lingers

    def _waits(self) -> Iterator[None]:
        if not self._suspects():
            return
        for _ in range(TURNS):  # for a task that was cancelled and not awaited
            if any(thing.loop is not None and not thing.outlived for thing in self._suspects(look=False)):
                yield
        self.time_is_up()
        for pauses in _PAUSES:
            for _ in range(pauses):
                if not any(thing.lingers for thing in self._suspects()):
                    return
                sleep(0.001)
                yield
            gc.collect()  # or the verdict would depend on when that last happened

    def _suspects(self, *, look: bool = True) -> list[Thing]:
        things = self._recorder.left() if look else [t for t in self._recorder.things.copy().values() if t.is_left()]
        return [thing for thing in things if not self._is_excused(thing)]

    def _is_excused(self, thing: Thing) -> bool:
        return self._tolerates(self._recorder.fault(thing)) or thing in self._holdings

    def _tolerates(self, line: str) -> bool:
        return any(text in line for text in self._tolerate)

    def _conclude(self) -> list[str]:
        self._recorder.stop_looking()  # the waiting has just looked
        left = self._recorder.left()
        leaks = [thing for thing in left if not self._is_excused(thing)]
        misdeeds = [line for line in self._recorder.misdeeds if not self._tolerates(line)]
        faults = [*misdeeds, *map(self._recorder.fault, leaks)]
        for thing in reversed(leaks):
            if thing.put_back is not None and thing.is_alive():
                with suppress(Exception):  # the leak is reported either way
                    thing.put_back()
        for thing in left:
            thing.judged = True
        return [*dict.fromkeys(faults)]


class no_leaks:
    """A block that raises AssertionError if it leaves anything behind, with the line that made each thing.

    ```python
    with no_leaks(tolerate=["thread telemetry"]):
        export_orders()
    ```

    `with` serves plain and async code. `async with` first lets the event loop finish what was told to end. Either gives
    a `Recorder`. A block that raises is not judged.

    It adds an audit hook, which Python cannot remove, and which returns at once outside a block. On uvloop, a socket is
    reported without its line.
    """

    def __init__(self, *, tolerate: Collection[str] = (), ignore: Collection[str] = ()) -> None:
        """Say what to pass over.

        - `tolerate`: a leak whose line in the report contains one of these texts is no fault.
        - `ignore`: top-level packages whose frames are skipped, so that a leak is given the line that called them.
        """
        self._recorder = Recorder(ignore=ignore)
        self._verdict = Verdict(self._recorder, tolerate)
        self._stack = ExitStack()

    def __enter__(self) -> Recorder:
        return self._stack.enter_context(self._recorder)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        __tracebackhide__ = True
        with self._stack:
            if error is None:
                _refuse(self._verdict.reach())

    async def __aenter__(self) -> Recorder:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        __tracebackhide__ = True
        with self._stack:
            if error is None:
                _refuse(await self._verdict.reach_async())


def _refuse(faults: list[str]) -> None:
    __tracebackhide__ = True
    if faults:
        raise AssertionError("\n  ".join(["The block did not clean up:", *faults]))
