"""Word: a string that remembers where it was written, so that a fault found late can still name its line."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

Steps = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""

MAX_DEPTH = 64
TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep"
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")


class Word(str):
    line: int | None = None
    column: int | None = None
    written: str | None = None
    """The text with its placeholders, if it had any. What they stand for may be secret."""
    unresolved: str | None = None
    """Why a placeholder was not filled."""

    @classmethod
    def at(cls, text: str, line: int, column: int) -> Word:
        word = cls(text)
        word.line, word.column = line, column
        return word

    @classmethod
    def like(cls, other: object, text: str) -> Word:
        """`text`, as if it stood where `other` does."""
        word = cls(text)
        if isinstance(other, Word):
            vars(word).update(vars(other))
        return word


class Mistake(Exception):
    """Something wrong in a file, at the place of `where` if that is a Word."""

    def __init__(self, message: str, where: object = None) -> None:
        super().__init__(message)
        self.where = Word.like(where, "")


def require_text(word: str) -> None:
    if _NOT_TEXT.search(word):
        raise Mistake("text cannot hold a NUL character, or bytes that are not UTF-8", word)


def words(value: Any, steps: Steps = ()) -> Iterator[tuple[Steps, str]]:
    """Every key and string in JSON data."""
    if isinstance(value, str):
        yield steps, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield (*steps, key), key
            yield from words(item, (*steps, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from words(item, (*steps, index))


def nearest(value: Any, steps: Sequence[str | int]) -> Word | None:
    """The last Word on the way to a value."""
    found: list[object] = []
    for step in steps:
        if isinstance(value, dict):
            found += (key for key in value if key == step)
        value = value[step]
        found.append(next(iter(value), None) if isinstance(step, int) and isinstance(value, dict) else value)
    return next((each for each in reversed(found) if isinstance(each, Word) and each.line), None)


def plain(value: Any) -> Any:
    """A copy with strings for Words."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, Word) else value


def dotted(steps: Sequence[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{shown(step)}" for step in steps).removeprefix(".")


def shown(word: str) -> str:
    """For a message: with its placeholders, and not what they stand for."""
    return str(getattr(word, "written", None) or word)


def put(mapping: dict[str, Any], key: str, value: Any) -> None:
    """Add a key that was just parsed. Letting a repeat win could drop a restriction without a word."""
    if mapping.setdefault(key, value) != value:
        raise Mistake(f"{shown(key)!r} is given twice. Keep one, or join them.", key)
