"""Checks what a tool returned, and cuts it to a size that a model can take."""

from __future__ import annotations

import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import anyio
from attrs import evolve

from plugscope.kernel import Mismatch, Schema, encode, strip_secrets, to_data
from plugscope_api import File, Image, InvalidOutput, ToolError, ToolResult

from ..config import Config

MAX_METADATA_BYTES = 64 * 1024
KEPT_DAYS = 7
_DAY = 24 * 3600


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
            if not result.content:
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
        return ToolResult(returned, returned if schema is not None and schema.accepts(returned) else None)
    if schema is not None:
        return ToolResult(output=returned)
    if isinstance(returned, Image):
        return ToolResult(images=(returned,))
    return ToolResult(files=(returned,)) if isinstance(returned, File) else None


def fits(text: str, config: Config) -> bool:
    """Whether text is plainly within the limits. `cut` decides for the rest."""
    return text.isascii() and len(text) <= config.max_bytes and text.count("\n") < config.max_lines


async def cut(text: str, config: Config, folder: Path) -> str:
    """The text if it is within the limits; else its start, and where to find all of it."""
    whole = text.encode(errors="replace")  # a lone surrogate would fail the store and the provider
    head = b"".join(whole[: config.max_bytes].splitlines(keepends=True)[: config.max_lines])
    if len(head) == len(whole):
        return whole.decode()
    try:
        rest = f"All of it is in {await anyio.to_thread.run_sync(_keep, whole, folder)}"
    except OSError as error:
        rest = f"The rest could not be saved: {error}"
    return f"{head.decode(errors='ignore')}\n[Cut to {len(head):,} of {len(whole):,} bytes. {rest}]"


def reword(error: ToolError, text: str) -> None:
    """Make `text` an error's message. It keeps its fields, and is caught by the same `except`, even if it is frozen."""
    BaseException.__init__(error, text)
    if str(error) != text:  # it has its own __str__, which only a subclass can override
        kind = type(error)
        members = {"__slots__": (), "__str__": lambda _: text, "__module__": kind.__module__}
        object.__setattr__(error, "__class__", type(kind.__name__, (kind,), members))


def _keep(whole: bytes, folder: Path) -> str:
    # A folder for each day, so that finding what has expired does not grow with what is kept.
    today = int(time.time() // _DAY)
    (folder / str(today)).mkdir(mode=0o700, parents=True, exist_ok=True)
    for day in folder.iterdir():
        if day.name.isdecimal() and int(day.name) < today - KEPT_DAYS:
            shutil.rmtree(day, ignore_errors=True)
    with tempfile.NamedTemporaryFile(dir=folder / str(today), suffix=".txt", delete=False) as file:
        file.write(whole)
    return file.name
