"""The ways to read a server's schema. Many are written for JavaScript's patterns, or to an older draft."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import jsonschema_rs

_DRAFTS = ("http://json-schema.org/draft-07/schema#", "http://json-schema.org/draft-04/schema#")
_DATA = ("const", "default", "enum", "examples")
_NAMED = ("properties", "patternProperties", "$defs", "definitions")
# JavaScript reads the `-` in `[\w-.]` as itself, where other engines see a range that has no start.
_FALSE_RANGE = re.compile(r"(\\[dsw])-|-(\\[dsw])|(\\.)", re.IGNORECASE | re.DOTALL)


def readings(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The schema itself, and then what it may have meant."""
    yield schema
    yield (mended := _mended(schema))
    yield from (mended | {"$schema": draft} for draft in _DRAFTS)


def _mended(schema: Any) -> Any:
    """With each pattern made usable or left out. The server checks its own input in any case."""
    if isinstance(schema, list):
        return [*map(_mended, schema)]
    if not isinstance(schema, dict):
        return schema
    mended: dict[str, Any] = {}
    for key, value in schema.items():
        if key == "pattern" and isinstance(value, str):
            mended |= {key: pattern} if (pattern := _usable(value)) else {}
        elif key in _NAMED and isinstance(value, dict):
            rename = _usable if key == "patternProperties" else str
            mended[key] = {rename(name): _mended(each) for name, each in value.items()}
        else:
            mended[key] = value if key in _DATA else _mended(value)
    return mended


def _usable(pattern: str) -> str:
    """The empty pattern, which anything matches, if there is no other."""
    for each in (pattern, _FALSE_RANGE.sub(lambda m: m[3] or (f"{m[1]}\\-" if m[1] else f"\\-{m[2]}"), pattern)):
        try:
            jsonschema_rs.validator_for({"pattern": each})
        except ValueError:
            continue
        return each
    return ""
