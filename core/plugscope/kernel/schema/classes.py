"""From a Python type to its JSON Schema."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from typing import Any

import msgspec

from plugscope_api.secrets import is_secret

from .records import classes_in, fields_of, is_record

Json = dict[str, Any]


def describe(kind: Any) -> Json:
    """A type's JSON Schema, in which a field that no constructor takes is `readOnly`, and a secret is `writeOnly`."""
    if hasattr(kind, "model_json_schema"):
        schema = kind.model_json_schema()
        closed = kind.model_config.get("extra") is None
    else:
        models: Json = {}
        try:
            schema, closed = msgspec.json.schema(kind, schema_hook=partial(_foreign_schema, models)), True
        except TypeError as error:
            raise TypeError(f"{error}. Fields need JSON types; give a default that is not JSON by a factory.") from None
        if twins := models.keys() & schema.get("$defs", ()):
            raise TypeError(f"two classes are named {min(twins)}: rename one")
        if models:
            schema["$defs"] = {**schema.get("$defs", {}), **models}
    for part in _objects(schema) if closed else ():
        part.setdefault("additionalProperties", False)  # or a misspelt optional field would be dropped without a word
    with suppress(NameError):  # pydantic can resolve names that we cannot; it is not the marks that bind
        for cls in classes_in(kind):
            _mark(schema, cls)
    return _inline_root(schema)


def for_input(schema: Json) -> Json:
    """A type's schema as it is shown to whoever writes such data: without what they cannot set."""
    shown: Json = msgspec.to_builtins(schema)
    for part in _objects(shown):
        part["properties"] = {name: each for name, each in part["properties"].items() if not each.get("readOnly")}
    return shown


def for_output(schema: Json) -> Json:
    """A type's schema as it is shown to whoever reads such data, which may lack its secrets."""
    shown: Json = msgspec.to_builtins(schema)
    for part in _objects(shown):
        _make_optional(part, "writeOnly")
    return shown


def _mark(schema: Json, cls: type) -> None:
    for name, field in fields_of(cls).items():
        marks = {"readOnly": True} if is_record(cls) and not field.init else {}
        marks |= {"writeOnly": True} if is_secret(field) else {}
        key = name if is_record(cls) else getattr(field, "alias", None) or name
        for part in _objects(schema) if marks else ():
            if part.get("title", "").partition("[")[0] == cls.__name__ and key in part["properties"]:
                part["properties"][key] |= marks
                if "writeOnly" in marks:
                    part["properties"][key].pop("default", None)
                _make_optional(part, "readOnly")


def _make_optional(part: Json, mark: str) -> None:
    if "required" in part:
        part["required"] = [name for name in part["required"] if not part["properties"].get(name, {}).get(mark)]


def _objects(schema: Json) -> Iterator[Json]:
    return (part for part in (schema, *schema.get("$defs", {}).values()) if "properties" in part)


def _foreign_schema(models: Json, kind: Any) -> Json:
    """The schema of what msgspec does not know. A pydantic model's own definitions go in `models`."""
    if hasattr(kind, "model_json_schema"):
        schema: Json = kind.model_json_schema()
        definitions = schema.pop("$defs", {})
        if "$ref" not in schema:
            definitions[kind.__name__], schema = schema, {"$ref": f"#/$defs/{kind.__name__}"}
        for name, definition in definitions.items():
            if models.setdefault(name, definition) != definition:
                raise TypeError(f"two classes are named {name}: rename one")
        return schema
    if not (isinstance(kind, type) and issubclass(kind, PurePath)):
        raise NotImplementedError
    return {"type": "string"}


def _inline_root(schema: Json) -> Json:
    """Providers want an object at the root. A recursive class keeps its definition too."""
    if (ref := schema.get("$ref")) is None:
        return schema
    definitions, name = schema["$defs"], ref.rpartition("/")[2]
    root = dict(definitions[name])
    if msgspec.json.encode(ref) not in msgspec.json.encode(definitions):
        del definitions[name]
    return {**root, "$defs": definitions} if definitions else root
