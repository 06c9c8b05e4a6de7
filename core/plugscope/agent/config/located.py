"""Strings that remember where they were written, so that a mistake found late can still name its line."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

Steps = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""

MAX_DEPTH = 64
TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep"
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")


class Located(str):
    """A key or a string from a file, with its place there."""

    line: int | None = None
    column: int | None = None
    written: str | None = None
    """The text with its placeholders, if it had any. What they stand for may be secret."""
    unresolved: str | None = None
    """Why a placeholder was not filled."""

    @classmethod
    def at(cls, text: str, line: int, column: int) -> Located:
        """`text`, at this place."""
        string = cls(text)
        string.line, string.column = line, column
        return string

    @classmethod
    def like(cls, other: object, text: str) -> Located:
        """`text`, as if it stood where `other` does."""
        string = cls(text)
        if isinstance(other, Located):
            vars(string).update(vars(other))
        return string


class Mistake(Exception):
    """Something wrong in a file, at the place of `where` if that is Located."""

    def __init__(self, message: str, where: object = None) -> None:
        super().__init__(message)
        self.where = Located.like(where, "")


class CutShort(Mistake):
    """A file that may be only the start of what is being written to it. What the rest restricts cannot be known."""


def require_text(string: str) -> None:
    """Raise Mistake if a string could not be stored, or name a file or a variable."""
    if _NOT_TEXT.search(string):
        raise Mistake("text cannot hold a NUL character, or bytes that are not UTF-8", string)


def strings(value: Any, steps: Steps = ()) -> Iterator[tuple[Steps, str]]:
    """Every key and string in JSON data."""
    if isinstance(value, str):
        yield steps, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield (*steps, key), key
            yield from strings(item, (*steps, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from strings(item, (*steps, index))


def nearest(value: Any, steps: Sequence[str | int]) -> Located | None:
    """The last Located string on the way to a value."""
    found: list[object] = []
    for step in steps:
        if isinstance(value, dict):
            found += (key for key in value if key == step)
        value = value[step]
        found.append(next(iter(value), None) if isinstance(step, int) and isinstance(value, dict) else value)
    return next((each for each in reversed(found) if isinstance(each, Located) and each.line), None)


def plain(value: Any) -> Any:
    """A copy in which no string is Located."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, Located) else value


def dotted(steps: Sequence[str | int]) -> str:
    """A path to a value, as a message names it."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{shown(step)}" for step in steps).removeprefix(".")


def shown(string: str) -> str:
    """A string as a message may quote it: with its placeholders, and not what they stand for."""
    return str(getattr(string, "written", None) or string)


def put(mapping: dict[str, Any], key: str, value: Any) -> None:
    """Add a key that was just parsed. Letting a repeat win could drop a restriction without a word."""
    if mapping.setdefault(key, value) != value:
        raise Mistake(f"{shown(key)!r} is given twice. Keep one, or join them.", key)
