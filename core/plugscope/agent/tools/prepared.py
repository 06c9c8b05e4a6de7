"""What is worked out once for a tool, when a transform adds or changes it, rather than on every call."""

from __future__ import annotations

import builtins
import inspect
from collections.abc import Mapping
from dataclasses import is_dataclass
from functools import partial
from typing import Any, get_origin

from attrs import frozen, has

from plugscope.kernel import Schema, Schemas
from plugscope_api import Access, Tool, ToolCall, ToolSpec
from plugscope_runtime.lowlevel import name_of

_VALUES = (str, int, float, bool, list)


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
    if fault := _misfit(tool, input):
        name = name_of(tool.execute).rpartition(".")[2]
        raise TypeError(
            f"the tool {tool.id!r} is called as `execute(input, call)`, but {fault}. For a function of named "
            f"arguments write `Tool.of({name})`; or give its function those two arguments"
        )
    action = tool.action or tool.id
    spec = ToolSpec(tool.id, tool.description, input.json)
    return Prepared(input, output, spec, action, (Access(action, "*"),), not _suspends(tool.execute))


def _bare_fields(schema: dict[str, Any]) -> list[str]:
    """JSON Schema ignores what is not a keyword, so `{"city": {"type": "string"}}` is valid and accepts anything."""
    from jsonschema import Draft202012Validator

    keywords = {*Draft202012Validator.VALIDATORS, "then", "else", "$defs", "definitions"}
    return [] if keywords & schema.keys() else [name for name, value in schema.items() if isinstance(value, dict)]


def _misfit(tool: Tool[Any, Any], input: Schema) -> str | None:
    """Why its function cannot be what the author meant. Any two arguments would take the call, and go wrong later."""
    try:
        signature = inspect.signature(tool.execute, follow_wrapped=False)
        names = [*signature.bind(None, None).arguments]
    except TypeError:
        return "that is not what it takes"
    except (ValueError, NameError):  # a built-in that does not say, or annotations that cannot be evaluated
        return None
    if inspect.isasyncgenfunction(tool.execute):
        return "it has a `yield`, where it should return one result"
    if len(names) < 2:
        return None
    first, second = (_class_of(signature.parameters[name], tool.execute) for name in names)
    if first is ToolCall or first in _VALUES:
        return f"its `{names[0]}: {first.__name__}` would be given the whole input"
    if second in (*_VALUES, dict) or (names[1] != "call" and {*names} <= input.json.get("properties", {}).keys()):
        return f"its `{names[1]}` would be given the ToolCall"
    if isinstance(tool.input, Mapping) and (has(first) or is_dataclass(first) or hasattr(first, "model_fields")):
        return f"its `{names[0]}` would be given a dict, as the Tool lacks `input={first.__name__}`"
    return None


def _class_of(parameter: inspect.Parameter, fn: Any) -> type:
    """The class that it is annotated with, where that is plain to see."""
    kind = parameter.annotation
    if isinstance(kind, str):
        name = kind.partition("[")[0]
        kind = getattr(fn, "__globals__", {}).get(name) or getattr(builtins, name, None)
    kind = get_origin(kind) or kind
    return kind if isinstance(kind, type) else object


def _suspends(fn: Any) -> bool:
    if inspect.iscoroutinefunction(fn) or inspect.isgeneratorfunction(fn):
        return True
    if isinstance(fn, partial):
        return _suspends(fn.func)
    if hasattr(fn, "__wrapped__"):
        return _suspends(fn.__wrapped__)
    return not inspect.isroutine(fn) and not isinstance(fn, type) and _suspends(type(fn).__call__)
