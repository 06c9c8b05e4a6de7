"""Finds the user's line among the frames of the standard library, the event loop, the test runner and libraries."""

import sys
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from types import FrameType
from typing import Any, NamedTuple

from ..frames import suspended_frames as suspended_frames

_PLUMBING = frozenset({"plugscope_runtime", "plugscope_pytest", "anyio", "trio", "outcome", *sys.stdlib_module_names})
_LOOPS = ("asyncio.events", "asyncio.runners", "trio._core._run")
_LOOP_FUNCTIONS = ("Handle._run", "Runner.run", "unrolled_run")
# Whatever these make they clean up themselves, after the test or when the process ends.
_CARETAKERS = (
    "_pytest.", "pluggy.", "pytest_asyncio.", "pytest_timeout.", "anyio.to_process.", "multiprocessing.forkserver.",
    "multiprocessing.heap.", "multiprocessing.resource_tracker.", "multiprocessing.util.",
)  # fmt: skip


class Line(NamedTuple):
    package: str
    file: str
    number: int

    @property
    def installed(self) -> bool:
        return "site-packages" in self.file or "dist-packages" in self.file

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


class Trail(NamedTuple):
    """How the code got here: each package's innermost line, innermost first."""

    lines: tuple[Line, ...] = ()
    by_caretaker: bool = False
    importing: str | None = None
    """The module whose top level this is, if that is a library's or if other code imported it."""

    def origin(self, ignore: Collection[str] = ()) -> str | None:
        """The user's own line, and the installed library's through which it acted."""
        lines = [line for line in self.lines if line.package not in ignore]
        own = next((line for line in lines if not line.installed), None)
        if own is None:
            return str(lines[0]) if lines else None
        return str(own) if own is lines[0] else f"{own}, through {lines[0]}"


def trail_of(frames: Iterable[FrameType], before: Trail | None = None) -> Trail:
    """`frames` are innermost first. `before` led to the start of their task or thread."""
    lines: dict[str, Line] = {}
    by_caretaker, importing, top_level = False, None, None
    module: Any = None
    for frame in frames:
        inner, module = module, frame.f_globals.get("__name__")
        if module is inner:
            continue
        package, is_caretaker = _sort(module)
        if is_caretaker:
            by_caretaker = not lines
            break
        if package is not None:
            importing = importing or top_level
            if package not in lines:
                lines[package] = Line(package, frame.f_code.co_filename, frame.f_lineno)
        elif module == "importlib._bootstrap" and top_level is None and not str(inner).startswith("importlib"):
            top_level, line = inner, lines.get(_sort(inner)[0] or "")
            importing = top_level if line is None or line.installed else None
    for earlier in before.lines if before else ():
        lines.setdefault(earlier.package, earlier)
    return Trail(tuple(lines.values()), by_caretaker, importing or (before.importing if before else None))


@cache
def _sort(module: object) -> tuple[str | None, bool]:
    """The module's package unless that is plumbing, and whether it is a caretaker."""
    package = str(module).partition(".")[0]
    return None if package in _PLUMBING else package, f"{module}.".startswith(_CARETAKERS)


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def users_line(frames: Iterable[FrameType], ignore: Collection[str]) -> str | None:
    """The first of `frames` that is neither plumbing nor in a package to `ignore`."""
    return next((str(line) for line in trail_of(frames).lines if line.package not in ignore), None)


def running_frames() -> Iterator[FrameType]:
    """The current task's or thread's frames, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__") in _LOOPS and frame.f_code.co_qualname in _LOOP_FUNCTIONS:
            return
        yield frame
        frame = frame.f_back
