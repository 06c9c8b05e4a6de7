"""Action: an Effect that notices when it is dropped without having run, as after a forgotten `await`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator
from contextvars import ContextVar
from typing import Any, NamedTuple, Never

from plugscope_runtime import Effect
from plugscope_runtime.lowlevel import get_ambient, waiting

from .operation import Errors

__all__ = ["NeverRan"]


class NeverRan(RuntimeError):
    """An action or a registration was made and then dropped, with no `await` or `yield from` before it."""


class Line(NamedTuple):
    """A place in a source file."""

    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


last_dropped: ContextVar[NeverRan | None] = ContextVar("plugscope.dropped", default=None)
"""What the running task last dropped. The kernel looks before and after each callback, and fails one that did."""


class Action(Effect[Any, Any, Never]):
    """What every method of a Context or a Location returns."""

    __slots__ = ("_environment", "_errors", "_file", "_number", "_report")

    def __init__(
        self, report: Callable[[NeverRan], None], errors: Errors, fn: Callable[..., Any], args: tuple[Any, ...]
    ) -> None:
        self._fn, self._args, self._kwargs, self._errors = fn, args, {}, errors
        self._report: Callable[[NeverRan], None] | None = report
        self._environment = get_ambient()
        frame = sys._getframe(3)  # above `action`, and the method that called that
        while frame.f_globals.get("__name__", "").startswith("plugscope_api.") and frame.f_back:
            frame = frame.f_back
        self._file, self._number = frame.f_code.co_filename, frame.f_lineno

    @property
    def line(self) -> Line:
        """Where its caller called that method."""
        return Line(self._file, self._number)

    def __iter__(self) -> Generator[Any, Any, Any]:
        self._report = None
        return waiting(self._fn(*self._args), self._errors)

    def _excuse(self) -> None:
        self._report = None

    def __bool__(self) -> bool:
        self._report = None
        raise TypeError(f"the action at {self.line} is not its result. Put `await` or `yield from` before it.")

    def __del__(self) -> None:
        if self._report is not None:
            error = NeverRan(f"the action at {self.line} never ran. Put `await` or `yield from` before it.")
            self._report(error)
            if get_ambient() is self._environment:  # or else the collector found it, in somebody else's callback
                last_dropped.set(error)
