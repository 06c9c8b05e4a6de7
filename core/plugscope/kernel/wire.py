"""Records as JSON, for the front ends: writing them, reading them, and the JSON Schema of both."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from inspect import cleandoc
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import attrs
import msgspec
from returns.result import Failure, Result, Success

from plugscope_api import Event, Part, PluginFailure, PluginStatus, Replaced, Started, Stopped, Unchanged
from plugscope_api.domain import is_callback
from plugscope_api.secrets import DECLARED, is_secret

from .schema import Schema, to_data

Json = dict[str, Any]

_TAGGED = Part | PluginFailure | Started | Replaced | Unchanged | Stopped
_SCALARS: Mapping[Any, Json] = {
    NoneType: {"type": "null"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    str: {"type": "string"},
    bytes: {"type": "string", "contentEncoding": "base64", "format": "byte"},
    datetime: {"type": "string", "format": "date-time"},
}


def to_wire(value: Any, *, defects: bool = True) -> Any:
    """JSON data. Callbacks are left out, and so is every field that `repr` hides, but in `DECLARED` data only secrets.

    Without `defects`, an exception is given by its class alone, since its text may hold anything.
    """
    layouts: dict[type, tuple[Json, list[str]]] = {}  # a long list is of few classes
    schemas: dict[int, Schema] = {}

    def convert(value: Any) -> Any:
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
            return (schemas.get(id(value)) or schemas.setdefault(id(value), Schema(value))).json
        if hasattr(value, "model_dump"):  # pydantic, whose own dump applies its aliases and serializers
            return to_data(value.model_dump(mode="json", by_alias=True, exclude=_hidden(value)))
        if not attrs.has(type(value)) and not dataclasses.is_dataclass(value):
            return to_data(value)
        layouts[type(value)] = {"type": tag} if (tag := _tag(type(value))) else {}, _shown(type(value))
        return record(value)

    def record(value: Any) -> Json:
        if not defects and isinstance(value, PluginStatus) and value.state == "degraded":
            value = attrs.evolve(value, reason=None)  # it quotes the defect
        head, names = layouts[type(value)]
        shown = head | {name: convert(item) for name in names if not is_callback(item := getattr(value, name))}
        for field in attrs.fields(type(value)) if attrs.has(type(value)) else ():
            if DECLARED in field.metadata:
                shown[field.name] = _declared(getattr(value, field.name))
        return shown

    return convert(value)


def _declared(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return to_data(value.model_dump(mode="json", by_alias=True, exclude=_hidden(value, is_secret)))
    if isinstance(value, Mapping):
        return to_data({key: _declared(item) for key, item in value.items()})
    if isinstance(value, list | tuple | set | frozenset):
        return [*map(_declared, value)]
    if attrs.has(type(value)) or dataclasses.is_dataclass(value):
        fields = attrs.fields(type(value)) if attrs.has(type(value)) else dataclasses.fields(value)
        return {field.name: _declared(getattr(value, field.name)) for field in fields if not is_secret(field)}
    return to_data(value)


def to_json(value: object, *, defects: bool = True) -> str:
    """One line of ASCII, which no terminal takes for a command."""
    return json.dumps(to_wire(value, defects=defects))


def from_wire(kind: Any, data: Any) -> Any:
    """Build a `kind` from data that has been checked against its schema. Raises ValueError if its class refuses it."""
    if data is None:
        return None
    members = _members(kind)
    if len(members) > 1:
        tag = data.get("type") if isinstance(data, dict) else None
        tagged = [member for member in members if tag and attrs.has(member) and _tag(member) == tag]
        rest = [member for member in members if member is not NoneType]
        return from_wire((tagged or rest)[0], data) if tagged or len(rest) == 1 else data
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Sequence, list) or (origin is tuple and args[-1] is ...):
        return (list if origin is list else tuple)(from_wire(args[0], item) for item in data)
    if attrs.has(kind):
        given = [field for field in attrs.fields(attrs.resolve_types(kind, include_extras=False)) if field.name in data]
        return kind(**{field.alias: from_wire(field.type, data[field.name]) for field in given})
    return msgspec.convert(data, kind, strict=False, dec_hook=lambda path, text: path(text))


class Definitions:
    """Gives types' JSON Schemas, and collects the records that those refer to by `prefix`.

    In what is `incoming`, a field with a default may be left out, and an unknown one is refused.
    """

    def __init__(self, prefix: str = "#/$defs/") -> None:
        self.records: dict[str, Json] = {}
        self._prefix = prefix

    def describe(self, kind: Any, *, incoming: bool = False) -> Json:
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
            names = [field.name for field in attrs.fields(cls)] if incoming else _shown(cls)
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
    return cls.type if issubclass(cls, Event) else cls.__name__ if issubclass(cls, _TAGGED) else None


def _shown(cls: Any) -> list[str]:
    computed = ["id"] if isinstance(getattr(cls, "id", None), property) else []
    fields = attrs.fields(cls) if attrs.has(cls) else dataclasses.fields(cls)
    return computed + [field.name for field in fields if field.repr]


def _hidden(value: Any, hides: Callable[[Any], bool] = lambda field: not field.repr) -> dict[Any, Any]:
    """The fields that `repr` hides in a pydantic model, at any depth, in the form that its `exclude` takes."""
    kind: Any = type(value)
    if isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        return {key: inner for key, item in items if (inner := _hidden(item, hides))}
    if getattr(kind, "__pydantic_root_model__", False):
        return _hidden(value.root, hides)
    if hasattr(kind, "model_dump"):
        fields = {**kind.model_fields, **kind.model_computed_fields}
    elif dataclasses.is_dataclass(kind):
        fields = {field.name: field for field in dataclasses.fields(kind)}
    else:
        return {}
    return {name: hides(field) or _hidden(getattr(value, name, None), hides) for name, field in fields.items()}


def _members(kind: Any) -> list[Any]:
    if get_origin(kind) in (Union, UnionType, Result):
        return [member for arg in get_args(kind) for member in _members(arg)]
    return [kind]


def _is_callback_type(kind: Any) -> bool:
    return get_origin(kind) is Callable
