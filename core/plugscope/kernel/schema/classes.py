"""From a Python type to its JSON Schema, and to a function that builds it from checked JSON text."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import PurePath
from typing import Any, get_args, get_origin, get_type_hints

import attrs
import msgspec
from attrs import ClassProps


def describe(kind: Any) -> tuple[dict[str, Any], Callable[[Any], Any]]:
    if hasattr(kind, "model_json_schema"):  # pydantic, recognised without importing it
        schema = kind.model_json_schema()
        if kind.model_config.get("extra") is None:
            _close(schema)
        return _inline_root(schema), kind.model_validate_json
    try:
        schema = msgspec.json.schema(kind, schema_hook=_path_schema)
    except TypeError as error:
        raise TypeError(f"{error}. Fields need JSON types; give a default that is not JSON by a factory.") from None
    _close(schema)
    if any(_needs_init(cls) for cls in _classes(kind, set())):
        from cattrs.preconf.msgspec import make_converter

        return _inline_root(schema), partial(make_converter(detailed_validation=False).loads, cl=kind)
    # Several times faster than cattrs, but it fills fields without calling __init__. Lax, since JSON Schema counts 1.0
    # as an integer; the schema has already ruled out every other coercion.
    return _inline_root(schema), msgspec.json.Decoder(kind, strict=False, dec_hook=_path_from).decode


def plain(value: Any) -> Any:
    """The JSON form of what msgspec does not know."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"a {type(value).__name__} is not JSON")


def _is_path(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, PurePath)


def _path_schema(kind: Any) -> dict[str, Any]:
    if not _is_path(kind):
        raise NotImplementedError
    return {"type": "string"}


def _path_from(kind: Any, data: Any) -> Any:
    return kind(data) if _is_path(kind) else data


def _close(schema: dict[str, Any]) -> None:
    """Refuse unknown fields: a misspelt optional one would otherwise be dropped without a word."""
    for part in (schema, *schema.get("$defs", {}).values()):
        if "properties" in part:
            part.setdefault("additionalProperties", False)


def _inline_root(schema: dict[str, Any]) -> dict[str, Any]:
    """Providers want an object at the root. A recursive class keeps its definition too."""
    if (ref := schema.get("$ref")) is None:
        return schema
    definitions, name = schema["$defs"], ref.rpartition("/")[2]
    root = dict(definitions[name])
    if msgspec.json.encode(ref) not in msgspec.json.encode(definitions):
        del definitions[name]
    return {**root, "$defs": definitions} if definitions else root


def _classes(kind: Any, seen: set[type]) -> Iterator[type]:
    cls = get_origin(kind) or kind
    inner = [*get_args(kind)]
    if isinstance(cls, type) and cls not in seen:
        seen.add(cls)
        yield cls
        inner += get_type_hints(cls).values() if attrs.has(cls) or dataclasses.is_dataclass(cls) else ()
    for each in inner:
        yield from _classes(each, seen)


def _needs_init(cls: type) -> bool:
    if not attrs.has(cls):
        return False
    caches_hash = attrs.inspect(cls).hashability is ClassProps.Hashability.HASHABLE_CACHED
    return caches_hash or any(field.converter for field in attrs.fields(cls))
