"""Finds where a suspended task waits."""

from __future__ import annotations

import gc
from types import FrameType
from typing import Any


def suspended_frames(waiting: Any) -> list[FrameType]:
    """The frames of a suspended coroutine or generator, and of all that it is waiting for, innermost first."""
    frames: list[FrameType] = []
    while waiting is not None:
        if type(waiting).__name__ in ("coroutine_wrapper", "async_generator_asend"):  # these have no attribute for it
            waiting = gc.get_referents(waiting)[0]
        for kind, link in ("cr", "cr_await"), ("gi", "gi_yieldfrom"), ("ag", "ag_await"):
            if frame := getattr(waiting, f"{kind}_frame", None):
                frames.append(frame)
                waiting = getattr(waiting, link)
                break
        else:
            break
    return frames[::-1]


def task_frames(task: Any) -> list[FrameType]:
    """Those of an asyncio or trio task. Of one that is running, only the outermost."""
    return suspended_frames(task.coro if hasattr(task, "coro") else task.get_coro())
