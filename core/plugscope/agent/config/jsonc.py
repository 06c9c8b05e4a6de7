"""JSON with comments, trailing commas and placeholders. These are filled after parsing, so they add no structure."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from typing import Any

from .located import MAX_DEPTH, TOO_DEEP, CutShort, Located, Mistake, put, require_text

_ENV = r"\{env:([^{}\n]+)\}"
_PLACEHOLDER = re.compile(rf"{_ENV}|\{{file:((?:[^{{}}\n]|\{{env:[^{{}}\n]+\}})++)\}}")
_GAP = re.compile(r"(?:\s+|//[^\n]*|/\*.*?\*/)*+", re.DOTALL)
_STRING = re.compile(r'"(?:[^"\\\n]+|\\.)*+"')
_SCALAR = re.compile(r"true|false|null|-?(?:0|[1-9][0-9]{0,30})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?")


class Unresolved(Exception):
    """A placeholder cannot be filled."""


def parse(text: str, read: Callable[[str], str] | None) -> dict[str, Any]:
    """`read` gives the text for `{file:path}`. Without it, no placeholder is filled. Raises Mistake."""
    parser = _Parser(text, read)
    if not parser.peek():
        raise CutShort("the file holds no config, so it may be half written. For none, write {}")
    if parser.peek() != "{":
        raise parser.mistake("a config file holds one object, so it starts with '{'")
    document = parser.object(1)
    if parser.peek():
        raise parser.mistake("there is more text after the closing '}'")
    return document


class _Parser:
    def __init__(self, text: str, read: Callable[[str], str] | None) -> None:
        self._text = text
        self._read = read
        self._at = 0
        self._line, self._line_start = 1, 0

    def peek(self) -> str:
        """The next character that counts, or nothing at the end."""
        gap = _GAP.match(self._text, self._at)
        assert gap is not None
        if breaks := gap[0].count("\n"):
            self._line += breaks
            self._line_start = self._at + gap[0].rindex("\n") + 1
        self._at = gap.end()
        if self._text.startswith("/*", self._at):
            raise self.mistake("this comment is never closed with '*/'")
        return self._text[self._at : self._at + 1]

    def mistake(self, message: str, offset: int = 0) -> Mistake:
        return Mistake(message, self._located("", offset))

    def object(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        self._at += 1
        while not self._take("}"):
            if self.peek() != '"':
                raise self._expected("a key in double quotes, or '}'")
            key = self._string()
            if not self._take(":"):
                raise self._expected("':'")
            put(mapping, key, self._value(depth))
            if not self._take(",") and self.peek() != "}":
                raise self._expected("',' or '}'")
        return mapping

    def _array(self, depth: int) -> list[Any]:
        items = []
        self._at += 1
        while not self._take("]"):
            items.append(self._value(depth))
            if not self._take(",") and self.peek() != "]":
                raise self._expected("',' or ']'")
        return items

    def _value(self, depth: int) -> Any:
        first = self.peek()
        if first == '"':
            return self._string()
        if bare := _PLACEHOLDER.match(self._text, self._at):
            string = self._filled(self._located(bare[0]))
            self._at = bare.end()
            return json.loads(string) if _SCALAR.fullmatch(string) else string
        if first in ("{", "["):
            if depth >= MAX_DEPTH:
                raise self.mistake(TOO_DEEP)
            return self.object(depth + 1) if first == "{" else self._array(depth + 1)
        if scalar := _SCALAR.match(self._text, self._at):
            self._at = scalar.end()
            return json.loads(scalar[0])
        raise self._expected("a value (text goes in double quotes)")

    def _string(self) -> Located:
        quoted = _STRING.match(self._text, self._at)
        if quoted is None:
            raise self.mistake("this string is not closed on its line")
        try:
            string = self._located(json.loads(quoted[0].replace("\t", "\\t")))
        except json.JSONDecodeError as error:
            raise self.mistake("this cannot be in a string. Write a backslash as \\\\.", error.pos) from None
        self._at = quoted.end()
        return self._filled(string)

    def _filled(self, string: Located) -> Located:
        if not _PLACEHOLDER.search(string):
            return string
        require_text(string)  # or it could not name a variable or a file
        string.written = str(string)
        try:
            return Located.like(string, _PLACEHOLDER.sub(self._fill, string))
        except Unresolved as reason:
            string.unresolved = str(reason)
            return string

    def _fill(self, placeholder: re.Match[str]) -> str:
        if self._read is None:
            raise Unresolved(placeholder[0])
        if placeholder[1] is None:
            try:
                return self._read(re.sub(_ENV, self._fill, placeholder[2])).strip()
            except Mistake as mistake:
                raise Unresolved(f"{placeholder[0]}: {mistake}") from None
        if placeholder[1] not in os.environ:
            raise Unresolved(f"the environment variable {placeholder[1]} is not set")
        return os.environ[placeholder[1]]

    def _take(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def _located(self, text: str, offset: int = 0) -> Located:
        return Located.at(text, self._line, self._at + offset - self._line_start + 1)

    def _expected(self, what: str) -> Mistake:
        return self.mistake(f"expected {what}, but found {repr(self.peek()) if self.peek() else 'the end of the file'}")
