"""Makes a tool's JSON Schema one that every provider takes. Calls are still checked against the original."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from plugscope_api import ToolSpec

from .memo import once_each

_NOT_AT_THE_TOP = ("anyOf", "oneOf", "allOf", "not", "enum")
_SCHEMAS_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_SCHEMAS = {
    "items", "prefixItems", "contains", "additionalProperties", "propertyNames", "anyOf", "oneOf", "allOf", "not",
    "if", "then", "else",
}  # fmt: skip


@once_each
def portable_tool(tool: ToolSpec, name: str) -> ToolSpec:
    """The tool under this name. What vendors refuse at the top of its schema is told in words."""
    schema, description = {"type": "object", "properties": {}, **_current(tool.input)}, tool.description
    if moved := {key: schema.pop(key) for key in _NOT_AT_THE_TOP if key in schema}:
        description += f"\n\nThe input must also match this JSON Schema: {json.dumps(moved)}"
    return ToolSpec(name, description, schema)


def _current(given: Any) -> Any:
    """A schema, or a list of them, in draft 2020-12."""
    if isinstance(given, list | tuple):
        return [*map(_current, given)]
    if not isinstance(given, Mapping):
        return given
    schema = {key: value for key, value in given.items() if key != "$schema"}
    if isinstance(schema.get("items"), list | tuple):
        schema["prefixItems"], schema["items"] = schema["items"], schema.pop("additionalItems", {})
    if schema.get("type") == "array":  # OpenAI insists on `items`
        schema.setdefault("items", {})
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    for key, value in schema.items():
        if key in _SCHEMAS:
            schema[key] = _current(value)
        elif key in _SCHEMAS_BY_NAME and isinstance(value, Mapping):
            schema[key] = {name: _current(each) for name, each in value.items()}
    return schema
