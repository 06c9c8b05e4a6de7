"""Writes the schema of an answer in the small part of JSON Schema that a vendor can hold a model to.

Every answer that has the right shape for the original can still be given. What the vendor cannot enforce is told in
words, and the answer is checked against the original.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .replies import Json

_SHAPE = {"type", "enum", "const", "$ref", "anyOf", "properties", "items", "required", "$defs", "description"}
_DROPPED = {"$schema", "title", "discriminator", "additionalProperties"}
_NO_STRICT_FORM = {"allOf", "prefixItems", "patternProperties", "if", "dependentSchemas", "definitions"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}


class _Loose(Exception):
    """A schema allows what no strict one can, such as keys that it does not name."""


def for_openai(schema: Mapping[str, Any]) -> Json:
    """The fields of OpenAI's `json_schema` format. Without `strict`, a model is shown it, and not held to it."""
    try:
        return {"name": "answer", "strict": True, "schema": _strict(schema, openai=True)}
    except _Loose:
        return {"name": "answer", "strict": False, "schema": schema}


def for_anthropic(schema: Mapping[str, Any]) -> Json | None:
    """Anthropic's `format`, which is always strict. None if the schema cannot be."""
    try:
        return {"type": "json_schema", "schema": _strict(schema, openai=False)}
    except _Loose:
        return None


def _strict(given: Any, openai: bool) -> Json:
    if not isinstance(given, Mapping) or given.keys() & _NO_STRICT_FORM:
        raise _Loose
    schema = {"anyOf" if key == "oneOf" else key: value for key, value in given.items() if key not in _DROPPED}
    if not schema.keys() & {"type", "enum", "const", "$ref", "anyOf"}:
        raise _Loose
    kept = _SHAPE | (_BOUNDS if openai else set()) | ({"format"} if schema.get("format") in _FORMATS else set())
    if told := {key: schema.pop(key) for key in [*schema] if key not in kept}:
        schema["description"] = f"{schema.get('description', '')}\n\n{json.dumps(told, default=dict)}".strip()

    types = schema.get("type", ())
    if "object" in types:
        if "properties" not in given or given.get("additionalProperties", False) is not False:
            raise _Loose
        schema["additionalProperties"] = False
        if openai:  # which has no optional fields
            schema["required"] = _all_fields(given)
    if "array" in types:
        schema["items"] = _strict(schema.get("items"), openai)
    for key in schema.keys() & {"properties", "$defs"}:
        schema[key] = {name: _strict(each, openai) for name, each in schema[key].items()}
    if "anyOf" in schema:
        schema["anyOf"] = [_strict(each, openai) for each in schema["anyOf"]]
    if openai and "$ref" in schema and len(schema) > 1:  # it takes nothing beside a reference
        schema["anyOf"] = [{"$ref": schema.pop("$ref")}]
    return schema


def _all_fields(schema: Mapping[str, Any]) -> list[str]:
    """A model can give a field's default instead of leaving it out. With none, it would have to make up a value."""
    for name, field in schema["properties"].items():
        if name not in schema.get("required", ()) and not (isinstance(field, Mapping) and "default" in field):
            raise _Loose
    return [*schema["properties"]]
