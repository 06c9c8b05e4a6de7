"""Reads stacks: that of a suspended task, or of another thread. A stack is a list of frames, innermost first."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from itertools import chain
from traceback import StackSummary
from types import CodeType, FrameType
from typing import Any, Protocol, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
Stack = Sequence[FrameType]

_PLUMBING = frozenset({"plugscope_runtime", "anyio", "trio", "outcome", *sys.stdlib_module_names})
_OURS = frozenset({"plugscope", "plugscope_api"})
_WAYS_IN: set[CodeType] = set()


class Owner(Protocol):
    """A version of a plugin."""

    id: str
    revision: int

    def wrote(self, file: str) -> bool: ...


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


def way_in(method: F) -> F:
    """Mark the method of a version's through which its plugin's code is called."""
    _WAYS_IN.add(method.__code__)
    return method


def entered(stack: Stack) -> tuple[Any, Stack] | None:
    """The version that a stack last went into, and the frames inside that call."""
    for depth, frame in enumerate(stack):
        if frame.f_code in _WAYS_IN:
            return frame.f_locals["self"], stack[:depth]
    return None


def line_in(stack: Stack, version: Owner | None = None) -> str | None:
    """The innermost line of a plugin's own code; or else the innermost that is not plumbing."""
    told = [frame for frame in stack if not is_plumbing(frame)]
    own = (frame for frame in told if version and version.wrote(frame.f_code.co_filename))
    for frame in chain(own, told):
        return f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_qualname}"
    return None


def outline(stack: Stack) -> str:
    """The stack as a traceback has it."""
    lines = StackSummary.extract((frame, frame.f_lineno or 0) for frame in reversed(stack)).format()
    return "".join(["Stack (most recent call last):\n", *lines])


def is_plumbing(frame: FrameType) -> bool:
    """Whether it is the standard library's, the event loop's or the runtime's."""
    return _package(frame) in _PLUMBING


def is_ours(frame: FrameType) -> bool:
    """Whether it is plugscope's own."""
    return _package(frame) in _OURS


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
