"""The `write` tool."""

from __future__ import annotations

from codecs import BOM_UTF8
from typing import Annotated

from attrs import frozen
from msgspec import Meta

from plugscope_api import Context, Plugin, Tool, ToolCall

from .files import PathText, explained, is_utf8, line_at, locate, rewrite


@frozen
class Write:
    path: PathText
    content: str
    exact: Annotated[bool, Meta(description="Do not keep an existing file's line endings, BOM or encoding")] = False


@Plugin.define("plugscope.tool.write")
async def plugin(ctx: Context) -> None:
    """Adds the `write` tool."""
    if not ctx.location.has_directory:
        return

    def write(input: Write, call: ToolCall) -> str:
        kept: list[str] = []

        def change(old: bytes) -> bytes:
            new = input.content.encode()
            if input.exact:
                return new
            if not is_utf8(old):
                raise OSError(
                    "it is not UTF-8 text, so its other characters would be lost. Use `edit`, which keeps them; "
                    "or set `exact` to replace it all the same."
                )
            # A model never sees a BOM or a carriage return, so it cannot be meaning to remove them.
            if b"\r" not in new and b"\n" in new and line_at(old, 0)[1] == b"\r\n":
                new = new.replace(b"\n", b"\r\n")
                kept.append("CRLF line endings")
            if old.startswith(BOM_UTF8) and not new.startswith(BOM_UTF8):
                new = BOM_UTF8 + new
                kept.append("BOM")
            return new

        with explained("write", input.path):
            lost = rewrite(locate(ctx.location, input.path), change, call, create=True)
        note = f" It keeps its {' and its '.join(kept)}: set `exact` to write only what you give." if kept else ""
        return f"Wrote {input.path}.{note}{lost}"

    tool = Tool(
        name="write",
        description="Create a file and any missing folders, or replace all of a file. To change a part, use `edit`.",
        input=Write,
        execute=write,
        action="edit",
        resources=lambda input: [locate(ctx.location, input.path)],
        codemode=False,
        mutates=True,
    )
    await ctx.tool.transform(lambda tools: tools.add(tool))
