"""Schema: what is shown is what is enforced."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import jsonschema_rs
import msgspec

from .classes import describe, plain

if TYPE_CHECKING:
    from jsonschema import ValidationError

MAX_BYTES = 32 * 1024 * 1024
_FAULTS_SHOWN = 5
_encode = msgspec.json.Encoder(enc_hook=plain).encode


class Mismatch(ValueError):
    """Data is not JSON, or does not match its schema. The message gives paths and never values, which may be secret."""


def decode(text: str | bytes) -> Any:
    if len(text) > MAX_BYTES:
        raise Mismatch(f"it is over the limit of {MAX_BYTES >> 20} MiB")
    try:
        return msgspec.json.decode(text)
    except RecursionError:
        raise Mismatch("it is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Mismatch(str(error)) from None


def encode(value: object) -> bytes:
    try:
        return _encode(value)
    except RecursionError:
        raise Mismatch("it is nested too deeply") from None
    except (TypeError, UnicodeError) as error:
        raise Mismatch(str(error)) from None


def to_data(value: object) -> Any:
    """A fresh copy of a record or of JSON data, as it would be after a trip over the wire."""
    return decode(encode(value))


class Schema:
    """A compiled attrs class, dataclass, pydantic model, other type, or JSON Schema mapping."""

    __slots__ = ("__weakref__", "_build", "_valid", "json", "spec")

    def __init__(self, spec: Any) -> None:
        self.spec = spec
        self._build: Callable[[Any], Any] | None
        self.json: dict[str, Any]
        self.json, self._build = (to_data(spec), None) if isinstance(spec, Mapping) else describe(spec)
        try:
            self._valid = jsonschema_rs.validator_for(self.json, offline=True).is_valid
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(f"not a usable JSON Schema: {str(error).splitlines()[0]}") from None

    def check(self, data: Any) -> None:
        if not self._valid(data):
            raise Mismatch(self._explain(data))

    def load(self, data: Any) -> Any:
        """Check JSON data, and build the class from it if there is one."""
        self.check(data)
        if self._build is None:
            return data
        try:
            return self._build(encode(data))
        except (ValueError, TypeError) as error:  # the class's own validators
            if hasattr(error, "errors"):  # pydantic's text would quote the input
                raise Mismatch("; ".join(f"{_path(e['loc'])}: {e['msg']}" for e in error.errors())) from None
            raise Mismatch(str(error)) from None

    def _explain(self, data: Any) -> str:
        import jsonschema
        import referencing

        kind = jsonschema.validators.validator_for(self.json, jsonschema.Draft202012Validator)
        faults = kind(self.json, registry=referencing.Registry()).iter_errors(data)
        try:
            said = [_say(jsonschema.exceptions.best_match([fault])) for fault in islice(faults, _FAULTS_SHOWN)]
        except Exception:  # it knows fewer pattern forms than the validator that gave the verdict
            said = []
        return "; ".join(said) or "it does not match the schema"


def _say(fault: ValidationError) -> str:
    where = _path(fault.absolute_path)
    if fault.validator in ("required", "additionalProperties", "dependentRequired", "unevaluatedProperties"):
        return f"{where}: {fault.message[:300]}"
    return f"{where}: must satisfy {fault.validator} {encode(fault.validator_value).decode()[:300]}"


def _path(parts: Any) -> str:
    return "$" + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts)


class Schemas:
    """Compiles each schema once for a Host, and holds it only while something else does."""

    def __init__(self) -> None:
        self._compiled: WeakValueDictionary[object, Schema] = WeakValueDictionary()

    def __getitem__(self, spec: Any) -> Schema:
        key = encode(spec) if isinstance(spec, Mapping) else id(spec)
        schema = self._compiled.get(key)
        if schema is None:
            schema = self._compiled[key] = Schema(spec)
        return schema
