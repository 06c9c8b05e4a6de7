"""Checks what a tool returned."""

from __future__ import annotations

from typing import Any

from attrs import evolve

from plugscope.kernel import Mismatch, Schema, encode, strip_secrets, to_data
from plugscope_api import File, Image, InvalidOutput, ToolError, ToolResult

from ..config import Config

MAX_METADATA_BYTES = 64 * 1024


def checked(tool: str, returned: object, schema: Schema | None) -> ToolResult[Any]:
    """What a tool returned, as a ToolResult that has content. Raises InvalidOutput."""
    result = returned if isinstance(returned, ToolResult) else _as_result(returned, schema)
    if result is None or not isinstance(result.content, str):
        raise InvalidOutput(
            f"{tool} must return text, the `output=` that its Tool declares, "
            "or a ToolResult: with text as its `content=`, and data as its `output=`"
        )
    try:
        if schema is not None:
            schema.check(to_data(result.output))
            if not result.content and not (result.output is None and schema.json == {}):
                result = evolve(result, content=encode(strip_secrets(result.output)).decode())
        elif result.output is not None:
            raise InvalidOutput(f"{tool} returned an output but declares none: give the Tool an `output=` schema")
        if result.metadata and len(encode(result.metadata)) > MAX_METADATA_BYTES:
            result = evolve(result, metadata={"dropped": f"over {MAX_METADATA_BYTES >> 10} KiB"})
        elif result.metadata:  # as it is stored
            result = evolve(result, metadata=to_data(strip_secrets(result.metadata)))
    except Mismatch as error:
        raise InvalidOutput(f"{tool} returned something other than it declares: {error}") from None
    return result


def _as_result(returned: object, schema: Schema | None) -> ToolResult[Any] | None:
    if isinstance(returned, str):
        if schema is None:
            return ToolResult(returned)
        text = returned.encode(errors="replace").decode()  # a lone surrogate is not JSON
        return ToolResult(text, text if schema.accepts(text) else None)
    if schema is not None:
        return ToolResult(output=returned)
    if isinstance(returned, Image):
        return ToolResult(images=(returned,))
    return ToolResult(files=(returned,)) if isinstance(returned, File) else None


def fits(text: str, config: Config) -> bool:
    """Whether text is plainly within the limits. `KeptOutput.cut` decides for the rest."""
    return text.isascii() and len(text) <= config.max_bytes and text.count("\n") < config.max_lines


def reword(error: ToolError, text: str) -> None:
    """Make `text` an error's message. It keeps its fields, and is caught by the same `except`, even if it is frozen."""
    BaseException.__init__(error, text)
    if str(error) != text:  # it has its own __str__, which only a subclass can override
        kind = type(error)
        members = {"__slots__": (), "__str__": lambda _: text, "__module__": kind.__module__}
        object.__setattr__(error, "__class__", type(kind.__name__, (kind,), members))
