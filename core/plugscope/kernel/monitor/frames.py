"""Reads stacks: that of a suspended task, or of another thread. A stack is a list of frames, innermost first."""

from __future__ import annotations

import gc
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

Stack = Sequence[FrameType]

_PLUMBING = frozenset({"plugscope_runtime", "anyio", "trio", "outcome", *sys.stdlib_module_names})
_OURS = frozenset({"plugscope", "plugscope_api"})


def stack_from(frame: FrameType | None) -> Stack:
    """A running frame, and its callers."""
    stack = []
    while frame is not None:
        stack.append(frame)
        frame = frame.f_back
    return stack


def thread_stack(thread: int) -> Stack:
    """What a thread is running now."""
    return stack_from(sys._current_frames().get(thread))


def task_stack(task: Any) -> Stack:
    """Where an asyncio or trio task waits. Of one that is running, only the outermost frame."""
    stack, waiting = [], task.coro if hasattr(task, "coro") else task.get_coro()
    while waiting is not None:
        if type(waiting).__name__ in ("coroutine_wrapper", "async_generator_asend"):
            waiting = gc.get_referents(waiting)[0]
        for kind, link in ("cr", "cr_await"), ("gi", "gi_yieldfrom"), ("ag", "ag_await"):
            if frame := getattr(waiting, f"{kind}_frame", None):
                stack.append(frame)
                waiting = getattr(waiting, link)
                break
        else:
            break
    return stack[::-1]


def place(frame: FrameType) -> str:
    """A frame's file, line and function."""
    return f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_qualname}"


def is_plumbing(frame: FrameType) -> bool:
    """Whether it is the standard library's, the event loop's or the runtime's."""
    return _package(frame) in _PLUMBING


def is_ours(frame: FrameType) -> bool:
    """Whether it is plugscope's own."""
    return _package(frame) in _OURS


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
