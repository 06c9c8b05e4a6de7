"""The `read` tool: a page of a text file or of a folder; an image or a PDF."""

from __future__ import annotations

import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Annotated, BinaryIO

from attrs import frozen
from msgspec import Meta

from plugscope.kernel import Registry
from plugscope_api import Context, File, Image, Plugin, Tool, ToolCall, ToolError, ToolResult

from ...config import Config, config_in
from ...models.media import (
    MAX_FILE_BYTES,
    MAX_IMAGE_BYTES,
    PDF,
    checked_file,
    checked_image,
    excess,
    image_type,
    is_pdf,
)
from .files import PathText, explained, is_binary, locate, open_regular, stop_if_cancelled

MAX_LINE_CHARACTERS = 2000
_FOOTER_BYTES = 200
_STRAY = re.compile("[\udc80-\udcff]")
"""What stands for a byte that is not UTF-8."""
_NOT_UTF8 = "[Not all of this is UTF-8. Each byte that is not is shown as \\xNN.]"


@frozen
class Read:
    path: PathText
    offset: Annotated[int, Meta(description="The first line to show, counting from 1", ge=1, le=2**53)] = 1
    limit: Annotated[int, Meta(description="How many lines to show", ge=1)] = 2000


@Plugin.define("plugscope.tool.read")
async def plugin(ctx: Context) -> None:
    """Adds the `read` tool."""
    if not ctx.location.has_directory:
        return

    def read(input: Read, call: ToolCall) -> ToolResult | str:
        config = config_in(ctx.service(Registry).current)
        path = locate(ctx.location, input.path)
        with explained("read", input.path):
            if path.is_dir():
                with os.scandir(path) as entries:
                    names = sorted(entry.name + "/" * os.path.isdir(entry) for entry in entries)
                return _page(names[input.offset - 1 :], input, config)
            with open_regular(path) as file:
                start = file.read(8192)
                if kind := image_type(start):
                    return _image(input.path, Image(kind, start + file.read(MAX_IMAGE_BYTES)))
                if is_pdf(start):
                    return _pdf(input.path, File(PDF, start + file.read(MAX_FILE_BYTES), path.name))
                if is_binary(start):
                    raise ToolError(f"Cannot read {input.path}: it is binary, or text in an encoding other than UTF-8")
                file.seek(len(BOM_UTF8) if start.startswith(BOM_UTF8) else 0)
                lines = islice(_lines(file, call), input.offset - 1, None)
                return _page((f"{n}: {_shown(line)}" for n, line in enumerate(lines, input.offset)), input, config)

    tool = Tool(
        name="read",
        description="Read a text file, list a folder, or look at a PDF or at a PNG, JPEG, GIF or WebP image. "
        "Each line of a file starts with its number, a colon and a space, which are not part of the file.",
        input=Read,
        execute=read,
        resources=lambda input: [locate(ctx.location, input.path)],
        codemode=False,
    )
    await ctx.tool.transform(lambda tools: tools.add(tool))


def _page(lines: Iterable[str], input: Read, config: Config) -> str:
    """As many lines as reach the model uncut, and where to go on from."""
    shown: list[str] = []
    notes: dict[str, None] = {}
    room, most = config.max_bytes - _FOOTER_BYTES, min(input.limit, config.max_lines - 2)
    for line in lines:
        line, strays = _STRAY.subn(lambda stray: f"\\x{ord(stray[0]) & 0xFF:x}", line)
        room -= len(line.encode()) + 1
        if shown and (room < 0 or len(shown) >= most):
            notes[f"[There is more. Read on with offset={input.offset + len(shown)}.]"] = None
            break
        shown.append(line)
        if strays:
            notes[_NOT_UTF8] = None
    if not shown and input.offset > 1:
        raise ToolError(f"{input.path} ends before line {input.offset}. Use a smaller offset.")
    return "\n".join((*shown, *notes)) if shown else f"[{input.path} is empty.]"


def _lines(file: BinaryIO, call: ToolCall) -> Iterator[bytes]:
    """The start of each line, so that memory stays small however long a line is."""
    while line := file.readline(4 * MAX_LINE_CHARACTERS + 4):
        stop_if_cancelled(call)
        yield line
        while line and not line.endswith(b"\n"):
            stop_if_cancelled(call)
            line = file.readline(1 << 20)


def _shown(line: bytes) -> str:
    text = line.decode(errors="surrogateescape").removesuffix("\n").removesuffix("\r")
    return text if len(text) <= MAX_LINE_CHARACTERS else f"{text[:MAX_LINE_CHARACTERS]} [The rest of this line is cut.]"


def _image(name: str, image: Image) -> ToolResult:
    if how := excess(image):
        raise ToolError(f"Cannot read {name}: the image is {how}. Make a smaller copy, or cut it into pieces.")
    try:
        return ToolResult(f"[{name} is an image.]", images=(checked_image(image),))
    except ValueError as error:
        raise ToolError(f"Cannot read {name}: {error}.") from None


def _pdf(name: str, file: File) -> ToolResult:
    try:
        return ToolResult(f"[{name} is a PDF.]", files=(checked_file(file),))
    except ValueError as error:
        raise ToolError(f"Cannot read {name}: {error}.") from None
