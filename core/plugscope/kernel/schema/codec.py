"""JSON text, read and written."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import PurePath
from typing import Any

MAX_BYTES = 32 * 1024 * 1024
"""The most JSON that is decoded, as one input or output."""


class Mismatch(ValueError):
    """Data is not JSON, or does not match its schema. The message gives paths and never values, which may be secret."""


def decode(text: str | bytes) -> Any:
    """The data in JSON text. Raises Mismatch."""
    if len(text) > MAX_BYTES:
        raise Mismatch(f"it is over the limit of {MAX_BYTES >> 20} MiB")
    try:
        return _decoder()(text)
    except RecursionError:
        raise Mismatch("it is nested too deeply") from None
    except ValueError as error:
        raise Mismatch(str(error)) from None


def encode(value: object) -> bytes:
    """The JSON text of data or of a record. Raises Mismatch."""
    try:
        return _encoder()(value)
    except RecursionError:
        raise Mismatch("it is nested too deeply") from None
    except (TypeError, UnicodeError) as error:
        raise Mismatch(str(error)) from None


def to_data(value: object) -> Any:
    """A fresh copy of a record or of JSON data, as it would be after a trip over the wire."""
    return decode(encode(value))


def path_of(steps: Iterable[str | int]) -> str:
    """A place in JSON data, as a Mismatch names it."""
    return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)


@cache
def _decoder() -> Callable[[str | bytes], Any]:
    import msgspec

    return msgspec.json.Decoder().decode


@cache
def _encoder() -> Callable[[object], bytes]:
    import msgspec

    return msgspec.json.Encoder(enc_hook=_plain).encode


def _plain(value: Any) -> Any:
    """The JSON form of what msgspec does not know."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"a {type(value).__name__} is not JSON")
