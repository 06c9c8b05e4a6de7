"""Fills in the `default` of each property that data lacks, as a class's constructor would."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jsonschema_rs

from .codec import to_data

# The validator knows which subschemas apply to which objects, through any $ref, anyOf or if. It reports a keyword that
# it does not know as an annotation, so each subschema is given one that lists its properties' defaults.
_KEYWORD = "x-plugscope-defaults"
_DATA = ("const", "default", "enum", "examples")
_NAMED = ("$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties")


def filler(schema: dict[str, Any]) -> Callable[[Any], Any]:
    """A function from valid data to the same with its defaults. One that the schema itself refuses is left out."""
    annotated = to_data(schema)
    if not _annotate(annotated):
        return lambda data: data
    validator: Any = jsonschema_rs.validator_for(annotated, offline=True)

    def fill(data: Any) -> Any:
        filled, added = to_data(data), {}
        for note in validator.evaluate(data).annotations():
            if isinstance(found := note["annotations"], dict) and _KEYWORD in found:
                path, holder = _follow(filled, note["instanceLocation"])
                for name, default in found[_KEYWORD].items() if isinstance(holder, dict) else ():
                    if name not in holder:
                        holder[name], added[(*path, name)] = to_data(default), holder
        for fault in [*validator.iter_errors(filled)]:  # such as `"default": null` on a string, which is common
            at = tuple(map(str, fault.instance_path))
            for start in (at[:end] for end in range(len(at) + 1) if at[:end] in added):
                added[start].pop(start[-1], None)
        return filled if validator.is_valid(filled) else data

    return fill


def _annotate(schema: Any) -> bool:
    """Says whether there was any default."""
    if isinstance(schema, list):
        return any([*map(_annotate, schema)])
    if not isinstance(schema, dict):
        return False
    inner = [
        [*value.values()] if key in _NAMED and isinstance(value, dict) else value
        for key, value in schema.items()
        if key not in _DATA
    ]
    properties = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
    given = {name: each["default"] for name, each in properties.items() if isinstance(each, dict) and "default" in each}
    if given:
        schema[_KEYWORD] = given
    return _annotate(inner) or bool(given)


def _follow(data: Any, pointer: str) -> tuple[list[str], Any]:
    path = [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]
    for step in path:
        data = data[int(step) if isinstance(data, list) else step]
    return path, data
