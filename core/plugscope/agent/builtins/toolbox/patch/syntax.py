"""Reads a patch, in the format that OpenAI's models write."""

from __future__ import annotations

import re

from attrs import Factory, define

from plugscope_api import ToolError

MAX_FILES = 500
_HEADER = re.compile(r"\*\*\* (Add|Delete|Update) File: (.*)")
_HEREDOC = re.compile(r"""(?:cat\s+)?<<(['"]?)(\w+)\1""")


@define
class Hunk:
    """One place in a file. Each of its `lines` is a mark, ` `, `-` or `+`, and the text."""

    anchors: list[str] = Factory(list)
    """Lines that come before it, such as its class and its function."""
    lines: list[tuple[str, str]] = Factory(list)
    at_end: bool = False


@define
class Section:
    """What a patch does to one file. `verb` is Add, Delete or Update."""

    verb: str
    path: str
    move_to: str | None = None
    hunks: list[Hunk] = Factory(list)


def parse(text: str) -> list[Section]:
    """Raises a ToolError that names the line."""
    lines = text.strip().replace("\r\n", "\n").split("\n")
    if (heredoc := _HEREDOC.fullmatch(lines[0].strip())) and lines[-1].strip() == heredoc[2]:
        lines = lines[1:-1] or [""]
    if (lines[0].strip(), lines[-1].strip()) != ("*** Begin Patch", "*** End Patch"):
        raise ToolError("A patch's first line is `*** Begin Patch`, and its last is `*** End Patch`")
    sections: list[Section] = []
    for number, line in enumerate(lines[1:-1], 2):
        if header := _HEADER.fullmatch(line.rstrip()):
            sections.append(Section(header[1], _path(header[2], number)))
            if len(sections) > MAX_FILES:
                raise ToolError(f"A patch may change at most {MAX_FILES} files")
        elif not sections:
            raise _fault(number, "should be `*** Add File: path`, `*** Update File: path` or `*** Delete File: path`")
        else:
            _take(sections[-1], line, number)
    if not sections:
        raise ToolError("The patch is empty")
    for each in sections:
        if each.verb == "Update" and not ((each.hunks or each.move_to) and all(hunk.lines for hunk in each.hunks)):
            raise ToolError(f"The update of {each.path} has a hunk with no lines")
    return sections


def _take(section: Section, line: str, number: int) -> None:
    hunks, mark = section.hunks, line.rstrip()
    if section.verb == "Delete":
        if mark:
            raise _fault(number, "follows `*** Delete File:`, which takes no lines")
    elif section.verb == "Add":
        if not line.startswith("+"):
            raise _fault(number, "should begin with `+`, as every line of a new file does")
        section.hunks = hunks or [Hunk()]
        section.hunks[0].lines.append(("+", line[1:]))
    elif mark.startswith("*** Move to:") and not hunks and section.move_to is None:
        section.move_to = _path(mark.partition(":")[2], number)
    elif mark == "*** End of File":
        if hunks:
            hunks[-1].at_end = True
    elif mark == "@@" or mark.startswith("@@ "):
        if not hunks or hunks[-1].lines:
            hunks.append(Hunk())
        hunks[-1].anchors += [mark[3:]] if mark[3:] else []
    elif hunks and hunks[-1].at_end:
        if mark:
            raise _fault(number, "follows `*** End of File`")
    elif line[:1] in " -+":
        section.hunks = hunks or [Hunk()]
        section.hunks[-1].lines.append((line[:1] or " ", line[1:]))
    else:
        raise _fault(number, "should begin with a space, `-`, `+` or `@@`")


def _path(text: str, number: int) -> str:
    if not (path := text.strip()) or "\0" in path or len(path) > 4096:
        raise _fault(number, "needs a path")
    return path


def _fault(number: int, why: str) -> ToolError:
    return ToolError(f"Line {number} of the patch {why}")
