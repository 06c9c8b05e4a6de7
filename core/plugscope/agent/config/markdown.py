"""Markdown with YAML front matter, as people write it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from .located import MAX_DEPTH, TOO_DEEP, CutShort, Located, Mistake, put

MAX_FRONT_MATTER = 64 * 1024
MAX_VALUES = 20_000
_OPENING = re.compile(r"\s*+---[ \t]*(?=\n)")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
_ENTRY = re.compile(r"^([\w-]+)[ \t]*:[ \t]+([^\s|>#&].*(?:\n[ \t]+.*)*)", re.MULTILINE)
_PROSE = re.compile(r"^[A-Z][^:\n]*$", re.MULTILINE)  # a line that no front matter has, so the body has begun
_NAME = re.compile(r"""^name[ \t]*:[ \t]+["']?([^\s"']+(?: [^\s"'#]+)*)""", re.MULTILINE)
_NOT_PRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,30}(\.[0-9]*)?|(\.[0-9]+))([eE][-+]?[0-9]{1,2})?")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_TEXT_KEYS = ("name", "description", "model", "variant", "agent", "color", "action", "resource")


def split(text: str) -> tuple[dict[str, Any], str]:
    """The front matter, less its empty keys, and the body. Raises Mistake."""
    opening = _OPENING.match(text)
    if opening is None:
        return {}, text.strip()
    start = Located.at("", opening[0].count("\n") + 1, 1)
    closing = _CLOSING.search(text, opening.end())
    if closing is None:
        kind = Mistake if _PROSE.search(text) else CutShort
        raise kind("the front matter is never closed with a '---' line", start)
    if closing.start() > MAX_FRONT_MATTER:
        raise Mistake(f"the front matter is over the limit of {MAX_FRONT_MATTER >> 10} KiB", start)
    source = "\n" * opening[0].count("\n") + text[opening.end() : closing.start()]
    if odd := _NOT_PRINTABLE.search(source):
        place = Located.at("", source.count("\n", 0, odd.start()) + 1, odd.start() - source.rfind("\n", 0, odd.start()))
        raise Mistake(f"the front matter holds the control character {odd[0]!r}", place)
    try:
        matter = _load(source)
    except _NotYaml:
        matter = _load(_ENTRY.sub(_quote_if_prose, source))
    if not isinstance(matter, dict | None):
        raise Mistake("the front matter must be `key: value` lines", start)
    return {key: value for key, value in (matter or {}).items() if value is not None}, text[closing.end() :].strip()


def require_begun(text: str) -> None:
    """Raise CutShort for a file that has nothing in it yet, or only part of its first `---` line."""
    if "---".startswith(text.strip()):
        raise CutShort("the file is empty, so it may be half written. Write something in it, or delete it")


def name_in(text: str) -> str | None:
    """The `name` in front matter that cannot be read as a whole."""
    found = _NAME.search(_CLOSING.split(text.lstrip(), maxsplit=2)[1]) if _OPENING.match(text) else None
    return found[1] if found else None


class _NotYaml(Mistake):
    pass


def _quote_if_prose(entry: re.Match[str]) -> str:
    """People write `description: Use when: it fails`, which is not YAML. Lines keep their numbers."""
    try:
        _load(entry[0])
    except _NotYaml:
        if not re.search(r"\n\s+(permissions?|tools|disabled?):", entry[2]):  # a restriction, wrongly indented
            prose = json.dumps(" ".join(entry[2].split()), ensure_ascii=False)
            return f"{entry[1]}: {prose}" + "\n" * entry[0].count("\n")
    except Mistake:
        pass  # such as an alias, whose anchor is in another entry
    return entry[0]


def _load(source: str) -> Any:
    import yaml

    # From events, so that limits apply before anything is built and every string knows its line.
    events = yaml.parse(source, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    try:
        builder = _Builder(events)
        documents = [builder.value(next(events), 0) for event in events if isinstance(event, yaml.DocumentStartEvent)]
    except yaml.MarkedYAMLError as error:
        hint = ". It has no-break spaces; try plain ones" if "\xa0" in source else ""
        raise _NotYaml(f"the front matter is not YAML: {error.problem}{hint}", _at("", error.problem_mark)) from None
    if len(documents) > 1:
        raise Mistake("the front matter holds more than one YAML document")
    return documents[0] if documents else None


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        """Each one's value, how many values that stands for, and its height."""
        self._count = 0
        self._deepest = 0

    def value(self, event: Any, depth: int, *, text: bool = False) -> Any:
        where = _at("", event.start_mark)
        if _kind(event) == "Alias":
            if event.anchor not in self._anchors:
                raise _NotYaml(
                    f"the alias *{event.anchor} has no anchor. Put text that starts with * in quotes.", where
                )
            value, size, height = self._anchors[event.anchor]
            self._spend(size, depth + height, where)
            return deepcopy(value)
        count, deepest, self._deepest = self._count, self._deepest, 0
        self._spend(1, depth, where)
        if _kind(event) == "Scalar":
            value = _scalar(event, text)
        elif _kind(event) == "SequenceStart":
            value = [self.value(item, depth + 1) for item in self._until("SequenceEnd")]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._count - count, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for event in self._until("MappingEnd"):
            key = self.value(event, depth, text=True)
            if not isinstance(key, str):
                raise _NotYaml("a key must be text", _at("", event.start_mark))
            value = self.value(next(self._events), depth, text=key in _TEXT_KEYS)
            if key == "<<" and isinstance(value, dict):
                inherited |= value
            else:
                put(mapping, key, value)
        return inherited | mapping

    def _until(self, end: str) -> Iterator[Any]:
        while _kind(event := next(self._events)) != end:
            yield event

    def _spend(self, size: int, depth: int, where: Located) -> None:
        self._count += size
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise Mistake(TOO_DEEP, where)
        if self._count > MAX_VALUES:
            raise Mistake(f"the front matter is over the limit of {MAX_VALUES:,} values, counting aliases", where)


def _scalar(event: Any, text: bool) -> Any:
    """`name: no` is text, and `hidden: no` is false."""
    if not event.style:
        if event.value in ("", "~", "null"):
            return None
        if not text and event.value.lower() in _BOOLEANS:
            return _BOOLEANS[event.value.lower()]
        if not text and (number := _NUMBER.fullmatch(event.value)):
            return float(event.value) if any(number.groups()) else int(event.value)
    return _at(event.value, event.start_mark)


def _kind(event: object) -> str:
    return type(event).__name__.removesuffix("Event")


def _at(text: str, mark: Any) -> Located:
    return Located.at(text, mark.line + 1, mark.column + 1)
