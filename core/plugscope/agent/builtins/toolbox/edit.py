"""The `edit` tool: replaces exact text, and leaves every other byte as it was."""

from __future__ import annotations

import re
from bisect import bisect_left
from typing import Annotated

from attrs import frozen
from msgspec import Meta

from plugscope_api import Context, Plugin, Tool, ToolCall, ToolError

from .files import PathText, explained, is_binary, is_utf8, line_at, locate, require_size, rewrite


@frozen
class Edit:
    path: PathText
    old: Annotated[str, Meta(description="The exact text to replace, without line numbers", min_length=1)]
    new: Annotated[str, Meta(description="The text to put in its place")]
    all: Annotated[bool, Meta(description="Replace every occurrence")] = False


@Plugin.define("plugscope.tool.edit")
async def plugin(ctx: Context) -> None:
    """Adds the `edit` tool."""
    if not ctx.location.has_directory:
        return

    def edit(input: Edit, call: ToolCall) -> str:
        count = 0

        def change(content: bytes) -> bytes:
            nonlocal count
            content, count = _replace(content, input)
            return content

        with explained("edit", input.path):
            lost = rewrite(locate(ctx.location, input.path), change, call)
        return f"Replaced {count} occurrence{'s' * (count > 1)} in {input.path}.{lost}"

    tool = Tool(
        name="edit",
        description="Replace text in a file. `old` must match exactly, with its indentation, and only once "
        "unless `all` is set. Read the file first.",
        input=Edit,
        execute=edit,
        action="edit",
        resources=lambda input: [locate(ctx.location, input.path)],
        codemode=False,
        mutates=True,
    )
    await ctx.tool.transform(lambda tools: tools.add(tool))


def _replace(content: bytes, input: Edit) -> tuple[bytes, int]:
    """Matches as the model read the file, with every line ending as LF, and splices into the file as it is."""
    text, old, new = (each.replace(b"\r\n", b"\n") for each in (content, input.old.encode(), input.new.encode()))
    if is_binary(content):
        raise ToolError(f"Cannot edit {input.path}: it is binary, or text in an encoding other than UTF-8")
    if not ((old + new).isascii() or is_utf8(content)):
        raise ToolError(f"{input.path} is not UTF-8 text, so `old` and `new` must be plain ASCII")
    if old == new:
        raise ToolError("`old` and `new` are the same, so there is nothing to change")
    if (at := text.find(old)) < 0:
        hint = "" if is_utf8(content) else " Leave out the bytes that are not UTF-8, which `read` shows as \\xNN."
        raise ToolError(
            f"`old` is not in {input.path}. Read the file again, and copy the text with its whitespace.{hint}"
        )
    if not input.all and (again := text.find(old, at + 1)) >= 0:
        first, second = (text.count(b"\n", 0, each) + 1 for each in (at, again))
        raise ToolError(
            f"`old` is in {input.path} more than once, first at lines {first} and {second}. "
            "Add the lines around the one that you mean, or set `all`."
        )
    count = text.count(old)
    require_size(len(text) + count * (len(new) - len(old)))

    if content.count(b"\r\n") in (0, text.count(b"\n")):  # its lines all end alike
        return text.replace(old, new).replace(b"\n", line_at(content, 0)[1]), count

    # Where, in `text`, a carriage return was dropped.
    dropped = [found.start() - n for n, found in enumerate(re.finditer(b"\r\n", content))]
    result, done, line_end, ending = bytearray(), 0, -1, b"\n"
    while at >= 0:
        start, end = (each + bisect_left(dropped, each) for each in (at, at + len(old)))
        if start > line_end:
            line_end, ending = line_at(content, start)
        result += content[done:start] + new.replace(b"\n", ending)
        done, at = end, text.find(old, at + len(old))
    return bytes(result + content[done:]), count
