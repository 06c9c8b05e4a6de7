"""Finds a patch's hunks in a file, and applies them. Every line that no hunk removes keeps its bytes."""

from __future__ import annotations

import re
from bisect import bisect_left
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from itertools import accumulate

from plugscope_api import ToolCall

from ..files import stop_if_cancelled
from .syntax import Hunk

_TYPOGRAPHY = {
    **dict.fromkeys(range(0x2010, 0x2016), "-"),
    **dict.fromkeys(range(0x2018, 0x201C), "'"),
    **dict.fromkeys(range(0x201C, 0x2020), '"'),
    **dict.fromkeys((0xA0, 0x202F), " "),
}
_LIKENESSES: tuple[Callable[[str], str], ...] = (
    str,
    str.rstrip,
    str.strip,
    lambda line: line.translate(_TYPOGRAPHY).strip(),
)
"""Ever looser ways to compare lines, for what a model copies imperfectly."""


def apply(content: bytes, hunks: Sequence[Hunk], call: ToolCall) -> bytes:
    """Raises ValueError for a hunk that is not in the file."""
    bom = BOM_UTF8 if content.startswith(BOM_UTF8) else b""
    lines = re.findall(r"[^\n]*\n|[^\n]+", content[len(bom) :].decode(errors="surrogateescape"))
    unended = bool(lines) and not lines[-1].endswith("\n")
    if unended:
        lines[-1] += _ending(lines, len(lines) - 2)
    finder, result, appended, done = _Finder(lines), list[str](), list[str](), 0
    for hunk in hunks:
        stop_if_cancelled(call)
        at = done
        for anchor in hunk.anchors:
            if (at := finder.find([anchor], at) + 1) == 0:
                raise ValueError(f"the line after `@@` is not there, or is above an earlier hunk:\n{anchor}")
        only_adds = all(mark == "+" for mark, _ in hunk.lines)
        if only_adds and (hunk.at_end or not hunk.anchors):  # with nothing to place them by, they go at the end
            appended += (text + _ending(lines, len(lines) - 1) for _, text in hunk.lines)
            continue
        at, marked = (at, hunk.lines) if only_adds else _place(hunk, at, finder)
        result += lines[done:at]
        for mark, text in marked:
            if mark == "+":
                result.append(text + _ending(lines, max(0, at - 1)))
            else:
                result += [lines[at]] if mark == " " else []
                at += 1
        done = at
    text = "".join((*result, *lines[done:], *appended))
    return bom + (text.removesuffix("\n").removesuffix("\r") if unended else text).encode(errors="surrogateescape")


def _place(hunk: Hunk, start: int, finder: _Finder) -> tuple[int, Sequence[tuple[str, str]]]:
    """Where a hunk is, and its lines. A blank one at its end may be no more than a gap in the patch."""
    versions = [hunk.lines, hunk.lines[:-1]] if hunk.lines[-1] == (" ", "") else [hunk.lines]
    for first in (start, start - 1) if hunk.anchors else (start,):  # the line after `@@` may be given again
        for marked in versions:
            old = [text for mark, text in marked if mark != "+"]
            if old and (at := finder.find(old, first, hunk.at_end)) >= 0:
                return at, marked
    raise ValueError("these lines are not there, or are above an earlier hunk:\n" + "\n".join(old))


def _ending(lines: Sequence[str], index: int) -> str:
    return "\r\n" if index >= 0 and lines[index].endswith("\r\n") else "\n"


class _Finder:
    """Looks for runs of lines as text, which takes linear time."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = [line.removesuffix("\n").removesuffix("\r") for line in lines]
        self._views: dict[object, tuple[str, list[int]]] = {}

    def find(self, wanted: Sequence[str], start: int, at_end: bool = False) -> int:
        """The index of the first of them, or -1."""
        start = max(start, len(self._lines) - len(wanted)) if at_end else start
        for likeness in _LIKENESSES:
            if likeness not in self._views:
                lines = [*map(likeness, self._lines)]
                offsets = [*accumulate((len(line) + 1 for line in lines), initial=0)]
                self._views[likeness] = "\n".join(("", *lines, "")), offsets
            text, offsets = self._views[likeness]
            if (found := text.find("\n".join(("", *map(likeness, wanted), "")), offsets[start])) >= 0:
                return bisect_left(offsets, found)
        return -1
