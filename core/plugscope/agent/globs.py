"""Regular expressions, globs and .gitignore files, all matched by RE2: in linear time, and without holding the GIL."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any

from plugscope_api import ToolError

MAX_IGNORE_BYTES = 1024 * 1024
FOLDER = "\0"
"""Ends a folder's path when it is matched."""

_GLOB_PART = re.compile(
    r"(?P<folders>(?<![^/{,])\*\*+/)"
    r"|(?P<everything>(?<![^/])\*\*+(?![^,}]))"
    r"|(?P<name>\*+)"
    r"|(?P<character>\?)"
    r"|\[(?P<set>[!^]?+\]?+(?:\[:[a-z]{1,6}:\]|\\.|[^\]\\]){0,200}+)\]"
    r"|\\?.",
    re.S,
)
_WILDCARDS = {"folders": r"(?:[^/]+/)*", "everything": r"[^\x00]+", "name": r"[^/\x00]*", "character": r"[^/\x00]"}
_BRACES = {"{": ("(?:", 1), ",": ("|", 0), "}": (")", -1)}
_CLASS_PART = re.compile(r"(\[:[a-z]{1,6}:\])|\\?(.)(?:-\\?(.))?", re.S)


def compiled(pattern: str, *, ignore_case: bool = False, one_line: bool = False) -> Any:
    """It matches bytes. Raises ValueError with what is wrong."""
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    options.case_sensitive, options.never_nl = not ignore_case, one_line
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        raise ValueError(error.args[0].decode(errors="replace")) from None


def glob_matcher(glob: str) -> Callable[[str], bool]:
    """Tests a relative path. A glob with no `/` matches a name at any depth."""
    if glob.startswith(("/", "~/")) or ".." in glob.split("/"):
        raise ToolError(
            f"The glob {glob!r} must be relative to the folder that is searched. Give that folder as `path`."
        )
    try:
        pattern = compiled(_anchored(glob[1:] if glob.startswith("./") else glob, braces=True))
    except ValueError:
        raise ToolError(f"The glob {glob!r} is not valid. Close each {{, or put a backslash before it.") from None
    return lambda path: pattern.fullmatch(path.encode(errors="replace")) is not None


class Ignores:
    """One ignore file. `prefix` is its folder's path, ending in `/`."""

    def __init__(self, prefix: str, text: str) -> None:
        self._skip = len(prefix)
        # Neighbouring lines of one kind become one pattern, so that a path takes one match and not hundreds.
        runs = groupby(_ignore_rules(text.split("\n")), key=lambda rule: rule[0])
        self._runs: list[tuple[bool, Any]] = [
            (ignores, compiled("|".join(rule[1] for rule in run))) for ignores, run in runs
        ][::-1]

    def verdict(self, path: str) -> bool | None:
        """Whether the last line that matches ignores the path. None if no line does."""
        relative = path[self._skip :].encode(errors="replace")
        for ignores, pattern in self._runs:
            if pattern.fullmatch(relative):
                return ignores
        return None


def load_ignores(folder: str, name: str) -> tuple[Ignores, ...]:
    """An ignore file, if there is one. `folder` ends in `/`. Raises ToolError if it is too large."""
    try:
        if not stat.S_ISREG(os.lstat(folder + name).st_mode):  # Git follows no link either, and a pipe would block
            return ()
        with open(folder + name, "rb") as file:
            content = file.read(MAX_IGNORE_BYTES + 1)
        if len(content) > MAX_IGNORE_BYTES:
            raise ValueError(f"it is over {MAX_IGNORE_BYTES >> 20} MiB")
        return (Ignores(folder, content.decode("utf-8-sig", errors="replace")),)
    except OSError:
        return ()
    except ValueError as error:
        raise ToolError(f"Cannot use {folder}{name}: {error}") from None


def is_ignored(path: str, ignores: Iterable[Ignores]) -> bool:
    """`ignores` come nearest first. A folder's path ends in FOLDER."""
    for each in ignores:
        if (verdict := each.verdict(path)) is not None:
            return verdict
    return False


def _ignore_rules(lines: Iterable[str]) -> Iterator[tuple[bool, str]]:
    for line in lines:
        glob = line.removesuffix("\r").rstrip(" ")
        glob += " " * (glob.endswith("\\") and line.startswith(f"{glob} "))
        if glob.strip("!/") and not glob.startswith("#"):
            end = r"\x00" if glob.endswith("/") else r"\x00?"
            yield not glob.startswith("!"), _anchored(glob.removeprefix("!").removesuffix("/"), braces=False) + end


def _anchored(glob: str, *, braces: bool) -> str:
    parts, depth = [] if "/" in glob else [_WILDCARDS["folders"]], 0
    for part in _GLOB_PART.finditer(glob.removeprefix("/")):
        if part.lastgroup == "set":
            parts.append(_class(part["set"]))
        elif part.lastgroup:
            parts.append(_WILDCARDS[part.lastgroup])
        elif braces and part[0] in _BRACES and (depth or part[0] == "{"):
            text, step = _BRACES[part[0]]
            parts.append(text)
            depth += step
        else:
            parts.append(_literal(part[0][-1]))
    return "".join(parts)


def _class(inside: str) -> str:
    negated = inside.startswith(("!", "^"))
    members = "".join(
        named or (f"{_literal(low)}-{_literal(high)}" if high > low else _literal(low))
        for named, low, high in _CLASS_PART.findall(inside[negated:])
    )
    return rf"[^/\x00{members}]" if negated else f"[{members}]"


def _literal(character: str) -> str:
    return rf"\x{{{ord(character):x}}}"
