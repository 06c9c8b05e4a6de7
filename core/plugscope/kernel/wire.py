"""Records as JSON, for the front ends: writing them, reading them, and the JSON Schema of both."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cache, partial
from inspect import cleandoc
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import attrs
from returns.result import Failure, Result, Success

from plugscope_api import Event, LocationRef, PluginFailure, PluginStatus, Replaced, Started, Stopped, Unchanged
from plugscope_api.domain import is_callback
from plugscope_api.secrets import DECLARED

from .schema import Schema, strip_secrets, to_data
from .schema.records import dump_model, fields_of, is_record

Json = dict[str, Any]
"""A JSON object."""

_TAGGED: set[type] = {PluginFailure, Started, Replaced, Unchanged, Stopped}
_SCALARS: Mapping[Any, Json] = {
    NoneType: {"type": "null"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    str: {"type": "string"},
    bytes: {"type": "string", "contentEncoding": "base64", "format": "byte"},
    datetime: {"type": "string", "format": "date-time"},
}


def tag_records(*classes: type) -> None:
    """Give these classes' records a `type` on the wire, since one can stand in the place of another."""
    _TAGGED.update(classes)


def to_wire(value: Any, *, defects: bool = True) -> Any:
    """A value as JSON data, less its callbacks and the fields that `repr` hides. `DECLARED` data lacks only secrets.

    Without `defects`, it is for a client: an exception is only its class, since its text may hold anything, and a
    Location has no paths.
    """
    # Not by cattrs: a converter that was kept would hold on to every plugin's classes, and a new one takes 0.5 ms.
    layouts: dict[type, tuple[Json, dict[str, Callable[[Any], Any]]]] = {}  # a long list is of few classes
    schemas: dict[int, Schema] = {}

    def convert(value: Any, *, output: bool = False) -> Any:
        if value is None or isinstance(value, (str, int)):
            return value
        if type(value) in layouts:
            return record(value)
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if isinstance(value, (list, tuple, set, frozenset)):
            return [convert(item) for item in value]
        if isinstance(value, Mapping):
            return {str(key): convert(item) for key, item in value.items()}
        if isinstance(value, (Success, Failure)):
            return convert(value.unwrap() if isinstance(value, Success) else value.failure())
        if isinstance(value, BaseException):
            return {"type": type(value).__name__} | ({"message": str(value)} if defects else {})
        if isinstance(value, type) or get_origin(value) is not None:
            schema = schemas.get(id(value)) or schemas.setdefault(id(value), Schema(value))
            return schema.output_json if output else schema.json
        if hasattr(value, "model_dump"):
            return to_data(dump_model(value, lambda field: not field.repr))
        if not is_record(cls := type(value)):
            return to_data(value)
        names = _shown(cls) if defects else _shown_to_clients(cls)
        layouts[cls] = {"type": tag} if (tag := _tag(cls)) else {}, {name: way(cls, name) for name in names}
        return record(value)

    def way(cls: type, name: str) -> Callable[[Any], Any]:
        if DECLARED in getattr(fields_of(cls).get(name), "metadata", ()):
            return lambda value: to_data(strip_secrets(value))
        return partial(convert, output=True) if name == "output" else convert

    def record(value: Any) -> Json:
        if not defects and isinstance(value, PluginStatus) and value.state == "degraded":
            value = attrs.evolve(value, reason=None)  # it quotes the defect
        head, ways = layouts[type(value)]
        return head | {name: way(item) for name, way in ways.items() if not is_callback(item := getattr(value, name))}

    return convert(value)


def to_json(value: object, *, defects: bool = True) -> str:
    """A value as one line of ASCII, which no terminal takes for a command."""
    return json.dumps(to_wire(value, defects=defects))


def from_wire(kind: Any, data: Any) -> Any:
    """A `kind`, built from data that has been checked against its schema. Raises Mismatch if its class refuses it."""
    return _builder(kind)(data)


@cache
def _builder(kind: Any) -> Callable[[Any], Any]:
    from .schema.structuring import builder

    return builder(kind, _tag)


class Definitions:
    """The `$defs` of a document: the JSON Schemas of records on the wire, which others refer to by `prefix`.

    In what is `incoming`, a field with a default may be left out, and an unknown one is refused.
    """

    def __init__(self, prefix: str = "#/$defs/") -> None:
        self.records: dict[str, Json] = {}
        self._prefix = prefix

    def describe(self, kind: Any, *, incoming: bool = False) -> Json:
        """A type's JSON Schema. The records that it refers to are added to `records`."""

        def inner(kind: Any) -> Json:
            return self.describe(kind, incoming=incoming)

        origin, args = get_origin(kind) or kind, get_args(kind)
        if len(members := _members(kind)) > 1:
            return {"anyOf": [inner(member) for member in members if not _is_callback_type(member)]}
        if kind is Any or kind is object or isinstance(kind, TypeVar):
            return {}
        if kind is None or origin in _SCALARS:
            return dict(_SCALARS[origin or NoneType])
        if origin is Literal:
            return {"enum": [*args]}
        if origin is type:
            return {"type": "object", "description": "A JSON Schema."}
        if origin is tuple and args[-1] is not ...:
            items = {"anyOf": [*map(inner, dict.fromkeys(args))]}  # tools stumble over prefixItems
            return {"type": "array", "items": items, "minItems": len(args), "maxItems": len(args)}
        if attrs.has(origin):
            family = [origin, *origin.__subclasses__()] if origin is PluginFailure else [origin]
            references = [self._record(each, incoming) for each in family]
            return {"anyOf": references} if len(references) > 1 else references[0]
        if isinstance(origin, type):
            if issubclass(origin, PurePath):
                return {"type": "string"}
            if issubclass(origin, BaseException):
                return {"type": "object", "properties": {"type": {"type": "string"}}, "required": ["type"]}
            if issubclass(origin, Mapping):
                return {"type": "object", "additionalProperties": inner(args[1])}
            if issubclass(origin, Sequence | set | frozenset):
                return {"type": "array", "items": inner(args[0])}
        raise TypeError(f"{kind!r} has no form on the wire")

    def _record(self, cls: Any, incoming: bool) -> Json:
        name = cls.__name__ + ("Input" if incoming else "")
        if name not in self.records:
            schema = self.records[name] = {"type": "object"}
            hints = {"id": str} | get_type_hints(cls)
            names = [field.name for field in attrs.fields(cls)] if incoming else _shown_to_clients(cls)
            if incoming:
                optional = {field.name for field in attrs.fields(cls) if field.default is not attrs.NOTHING}
                schema["additionalProperties"] = False
            else:
                optional = {name for name in names if any(map(_is_callback_type, _members(hints[name])))}
            properties = {"type": {"const": tag}} if (tag := _tag(cls)) else {}
            for field in names:
                if not all(map(_is_callback_type, _members(hints[field]))):
                    properties[field] = self.describe(hints[field], incoming=incoming)
            schema.update(properties=properties, required=[field for field in properties if field not in optional])
            if cls.__doc__:
                schema["description"] = cleandoc(cls.__doc__)
        return {"$ref": self._prefix + name}


def _tag(cls: type) -> str | None:
    """What tells a record from the others that may stand in its place."""
    return cls.type if issubclass(cls, Event) else cls.__name__ if issubclass(cls, (*_TAGGED,)) else None


def _shown(cls: Any) -> list[str]:
    computed = ["id"] if isinstance(getattr(cls, "id", None), property) else []
    return computed + [name for name, field in fields_of(cls).items() if field.repr]


def _shown_to_clients(cls: Any) -> list[str]:
    return ["workspace", "name"] if cls is LocationRef else _shown(cls)


def _members(kind: Any) -> list[Any]:
    if get_origin(kind) in (Union, UnionType, Result):
        return [member for arg in get_args(kind) for member in _members(arg)]
    return [kind]


def _is_callback_type(kind: Any) -> bool:
    return get_origin(kind) is Callable
