"""From checked JSON data to records. cattrs calls every constructor; msgspec reads the values that hold no record."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any, Union, get_origin, get_type_hints

import msgspec
from cattrs import BaseValidationError, Converter, transform_error
from cattrs.cols import list_structure_factory
from cattrs.gen import make_dict_structure_fn

from .codec import Mismatch, encode, path_of
from .records import classes_in, fields_of, is_record, members_of

_Hook = Callable[[Any, Any], Any]
_Tag = Callable[[Any], str | None]


def builder(kind: Any, tag_of: _Tag = lambda _: None, *, output: bool = False) -> Callable[[Any], Any]:
    """A function from checked data to a `kind`, which raises Mismatch if a class refuses its part.

    `tag_of` gives the `type` by which a record is told from the others in a union. In an `output`, the fields that no
    constructor takes are then set as they were sent.
    """
    if hasattr(kind, "model_validate_json"):
        return partial(_build_model, kind)
    # A converter of its own, since one holds on to every class that it has seen, and so to an old plugin's module.
    structure = _converter(tag_of, output, detailed=False).get_structure_hook(kind)

    def build(data: Any) -> Any:
        try:
            return structure(data, kind)
        except RecursionError:
            raise Mismatch("it is nested too deeply") from None
        except (ValueError, TypeError) as error:
            said = [_say(error)]
        try:  # again, by the slower way that knows where
            _converter(tag_of, output, detailed=True).structure(data, kind)
        except (BaseValidationError, ValueError, TypeError) as error:
            said = transform_error(error, format_exception=lambda fault, _: _say(fault))
        raise Mismatch("; ".join(said[:5]))

    return build


def _build_model(kind: Any, data: Any) -> Any:
    try:
        return kind.model_validate_json(encode(data))
    except (ValueError, TypeError) as error:
        raise Mismatch(_say(error)) from None


def _say(error: BaseException) -> str:
    if hasattr(error, "errors"):  # pydantic's text would quote the input
        return "; ".join(f"{path_of(each['loc'])}: {each['msg']}" for each in error.errors())
    return str(error)


def _converter(tag_of: _Tag, output: bool, *, detailed: bool) -> Converter:
    converter = Converter(detailed_validation=detailed)
    register: Any = converter.register_structure_hook_factory  # a later one comes first
    register(lambda kind: is_record(get_origin(kind) or kind), _whole_record if output else _record)
    register(_is_abstract_list, list_structure_factory)
    register(_is_plain, lambda kind: lambda data, _: _read(data, kind))
    register(lambda kind: bool(members_of(kind)), lambda kind: _union(kind, converter, tag_of))
    converter.register_structure_hook(bytes, _read)
    return converter


def _record(kind: Any, converter: Converter) -> _Hook:
    if unbound := getattr(kind, "__parameters__", ()):
        kind = kind[tuple(getattr(each, "__bound__", None) or Any for each in unbound)]
    return make_dict_structure_fn(kind, converter, _cattrs_use_linecache=False)


def _whole_record(kind: Any, converter: Converter) -> _Hook:
    construct, cls = _record(kind, converter), get_origin(kind) or kind
    late = {name: get_type_hints(cls).get(name, Any) for name, field in fields_of(cls).items() if not field.init}

    def structure(data: Any, _: Any) -> Any:
        record = construct(data, kind)
        for name in late.keys() & data.keys():
            object.__setattr__(record, name, converter.structure(data[name], late[name]))
        return record

    return structure


def _union(kind: Any, converter: Converter, tag_of: _Tag) -> _Hook:
    """The shape of the data chooses the member: an object, an array, or anything else."""
    holders = [member for member in members_of(kind) if not _is_plain(member)]
    rest = tuple(member for member in members_of(kind) if member not in holders)
    plain = Union[rest] if rest else Any  # noqa: UP007
    by_shape = {_shape(member): member for member in holders}
    by_tag = {tag: member for member in holders if is_record(member) and (tag := tag_of(member))}

    def structure(data: Any, _: Any) -> Any:
        if type(data) in rest or Any in rest:
            return data
        tagged = by_tag.get(data.get("type", "")) if by_tag and isinstance(data, dict) else None
        member = tagged or by_shape.get(type(data))
        return _read(data, plain) if member is None else converter.structure(data, member)

    return structure


def _shape(kind: Any) -> type:
    cls = next(each for each in classes_in(kind) if each.__module__ != "typing")  # which Annotated is in
    return list if issubclass(cls, Collection) and not issubclass(cls, Mapping) else dict


def _is_abstract_list(kind: Any) -> bool:
    return get_origin(kind) in (Sequence, Collection)


def _is_plain(kind: Any) -> bool:
    return not any(map(is_record, classes_in(kind)))


def _read(data: Any, kind: Any) -> Any:
    # Lax, since JSON Schema counts 1.0 as an integer; the schema has already ruled out every other coercion.
    return msgspec.convert(data, kind, strict=False, str_keys=True, dec_hook=_foreign)


def _foreign(kind: Any, data: Any) -> Any:
    if hasattr(kind, "model_validate_json"):
        return _build_model(kind, data)
    return kind(data) if isinstance(kind, type) and issubclass(kind, PurePath) else data
