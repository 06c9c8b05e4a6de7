"""The `write` tool."""

from __future__ import annotations

from codecs import BOM_UTF8

from attrs import frozen

from plugscope_api import Context, Plugin, Tool, ToolCall

from .files import PathText, explained, line_at, locate, rewrite


@frozen
class Write:
    path: PathText
    content: str


@Plugin.define("plugscope.tool.write")
async def plugin(ctx: Context) -> None:
    def write(input: Write, call: ToolCall) -> str:
        def change(old: bytes) -> bytes:
            # A model never sees a BOM or a carriage return, so it cannot be meaning to remove them.
            new = input.content.encode()
            if b"\r" not in new:
                new = new.replace(b"\n", line_at(old, 0)[1])
            return BOM_UTF8 + new.removeprefix(BOM_UTF8) if old.startswith(BOM_UTF8) else new

        with explained("write", input.path):
            lost = rewrite(locate(ctx.location, input.path), change, call, create=True)
        return f"Wrote {input.path}.{lost}"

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
