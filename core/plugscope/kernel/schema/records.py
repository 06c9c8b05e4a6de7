"""What attrs classes, dataclasses and pydantic models have in common. pydantic is recognised without importing it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import attrs

from plugscope_api.secrets import is_secret

_SCALARS = frozenset((str, int, float, bool, NoneType))


def is_record(cls: Any) -> bool:
    """Whether this is an attrs class or a dataclass."""
    return isinstance(cls, type) and (attrs.has(cls) or dataclasses.is_dataclass(cls))


def fields_of(cls: Any) -> dict[str, Any]:
    """The fields of an attrs class, a dataclass or a pydantic model, by name. Any other class has none."""
    if hasattr(cls, "model_dump"):
        return {**cls.model_fields, **cls.model_computed_fields}
    if not is_record(cls):
        return {}
    return {field.name: field for field in (attrs.fields(cls) if attrs.has(cls) else dataclasses.fields(cls))}


def members_of(kind: Any) -> tuple[Any, ...]:
    """The members of a union. Any other type has none."""
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else ()


def classes_in(kind: Any, seen: set[Any] | None = None) -> Iterator[type]:
    """Every class that a type mentions, at any depth."""
    seen = set() if seen is None else seen
    cls, inner = get_origin(kind) or kind, [*get_args(kind)]
    if (isinstance(cls, type) or _aliased(cls)) and cls not in seen:
        seen.add(cls)
        if isinstance(cls, type):
            yield cls
        if hasattr(cls, "model_dump"):
            inner += [field.annotation for field in cls.model_fields.values()]
        elif is_record(cls) or hasattr(cls, "__total__") or hasattr(cls, "_fields"):  # a TypedDict, a NamedTuple
            inner += get_type_hints(cls).values()
        else:
            inner += _aliased(cls)
    for each in inner:
        yield from classes_in(each, seen)


def _aliased(kind: Any) -> list[Any]:
    """What a NewType or a `type` statement stands for."""
    return [getattr(kind, name) for name in ("__supertype__", "__value__") if hasattr(kind, name)]


def strip_secrets(value: Any) -> Any:
    """What `encode` should be given in place of a value, to leave out its `SECRET` fields."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if isinstance(value, Mapping):
        return {key: strip_secrets(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [*map(strip_secrets, value)]
    if hasattr(value, "model_dump"):
        return dump_model(value, is_secret)
    if not is_record(kind):
        return value
    return {
        name: strip_secrets(getattr(value, name))
        for name, field in fields_of(kind).items()
        if not is_secret(field) and hasattr(value, name) and not (attrs.has(kind) and name.startswith("_"))
    }


def dump_model(model: Any, hides: Callable[[Any], bool]) -> Any:
    """A pydantic model as data, by its own aliases and serializers, less the fields that `hides` at any depth."""

    def excluded(value: Any) -> dict[Any, Any]:
        if isinstance(value, Mapping | list | tuple):
            items = value.items() if isinstance(value, Mapping) else enumerate(value)
            return {key: inner for key, item in items if (inner := excluded(item))}
        if getattr(value, "__pydantic_root_model__", False):
            return excluded(value.root)
        fields = fields_of(type(value))
        return {name: hides(field) or excluded(getattr(value, name, None)) for name, field in fields.items()}

    return model.model_dump(mode="json", by_alias=True, exclude=excluded(model))
