"""What is worked out once for a tool, when a transform adds or changes it, rather than on every call."""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any

from attrs import frozen

from plugscope.kernel import Schema, Schemas
from plugscope_api import Access, Tool, ToolSpec


@frozen
class Prepared:
    input: Schema
    output: Schema | None
    spec: ToolSpec
    action: str
    everything: tuple[Access]
    """What a tool without `resources` asks permission for."""
    blocks: bool
    """A plain function, which must run in a thread."""


def prepare(schemas: Schemas, tool: Tool[Any, Any]) -> Prepared:
    try:
        input, output = schemas[tool.input], None if tool.output is None else schemas[tool.output]
    except (TypeError, ValueError, NameError) as error:
        raise ValueError(f"the tool {tool.id!r} has a schema that cannot be used: {error}") from error
    if input.json.get("type", "object") != "object":
        raise ValueError(f"the input of the tool {tool.id!r} must be an object: put its value in a class's field")
    if "type" not in input.json and (fields := _bare_fields(input.json)):
        raise ValueError(
            f"the input of the tool {tool.id!r} would check nothing: put {fields[0]!r} inside "
            '`{"type": "object", "properties": {...}}`'
        )
    if not _takes_two(tool.execute):
        raise TypeError(
            f"the tool {tool.id!r} is called as `execute(input, call)`: give its function those two arguments"
        )
    action = tool.action or tool.id
    spec = ToolSpec(tool.id, tool.description, input.json)
    return Prepared(input, output, spec, action, (Access(action, "*"),), not _suspends(tool.execute))


def _bare_fields(schema: dict[str, Any]) -> list[str]:
    """JSON Schema ignores what is not a keyword, so `{"city": {"type": "string"}}` is valid and accepts anything."""
    from jsonschema import Draft202012Validator

    keywords = {*Draft202012Validator.VALIDATORS, "then", "else", "$defs", "definitions"}
    return [] if keywords & schema.keys() else [name for name, value in schema.items() if isinstance(value, dict)]


def _takes_two(fn: Any) -> bool:
    try:
        inspect.signature(fn, follow_wrapped=False).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # a built-in that does not say
        pass
    return True


def _suspends(fn: Any) -> bool:
    if inspect.iscoroutinefunction(fn) or inspect.isgeneratorfunction(fn):
        return True
    if isinstance(fn, partial):
        return _suspends(fn.func)
    if hasattr(fn, "__wrapped__"):
        return _suspends(fn.__wrapped__)
    return not inspect.isroutine(fn) and not isinstance(fn, type) and _suspends(type(fn).__call__)
