"""Cuts a tool's structured output for an MCP client, which gives it to a model and holds it to the tool's schema."""

from itertools import islice
from typing import Any

from plugscope.kernel import Schema, encode

_NOTICE = "_cut"


def with_notice(schema: dict[str, Any]) -> dict[str, Any]:
    """An object's schema, with room for the notice that it was cut."""
    return schema | {"properties": {**schema.get("properties", {}), _NOTICE: {"type": "string"}}}


def shortened(output: dict[str, Any], schema: dict[str, Any], max_bytes: int) -> dict[str, Any] | None:
    """The output with its longest texts and lists cut short, and a notice of that; None if the schema forbids it."""
    longest = max_bytes
    while longest := longest // 2:
        notice = f"This is not the whole output: each text, list and object in it is cut to a length of {longest:,}."
        output = {name: _cut(value, longest) for name, value in output.items()} | {_NOTICE: notice}
        if len(encode(output)) <= max_bytes:
            return output if Schema(schema).accepts(output) else None
    return None


def _cut(value: Any, longest: int) -> Any:
    if isinstance(value, dict):
        return {name: _cut(item, longest) for name, item in islice(value.items(), longest)}
    if isinstance(value, list):
        return [_cut(item, longest) for item in value[:longest]]
    return value[:longest] if isinstance(value, str) else value
