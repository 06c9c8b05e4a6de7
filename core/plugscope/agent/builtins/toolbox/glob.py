"""The `glob` tool: finds files by name."""

from __future__ import annotations

from typing import Annotated

from attrs import frozen
from msgspec import Meta

from plugscope_api import Context, Plugin, Tool, ToolCall

from .files import PathText, explained
from .patterns import glob_matcher
from .search import MAX_PATTERN_CHARACTERS, Limit, Search, search_accesses


@frozen
class Glob:
    pattern: Annotated[str, Meta(min_length=1, max_length=MAX_PATTERN_CHARACTERS)]
    path: PathText = "."
    limit: Limit = 200


@Plugin.define("plugscope.tool.glob")
async def plugin(ctx: Context) -> None:
    def glob(input: Glob, call: ToolCall) -> str:
        search = Search(ctx, call, input.path)
        with explained("search", input.path):
            return search.report(map(search.name, search.files(glob_matcher(input.pattern))), input.limit)

    tool = Tool(
        name="glob",
        description="Find the files under `path` whose names match a glob, such as `*.py` (at any depth) or "
        "`src/**/*.{ts,tsx}`. Files that Git ignores are left out.",
        input=Glob,
        execute=glob,
        resources=lambda input: search_accesses(ctx.location, input.pattern, input.path),
        codemode=False,
    )
    await ctx.tool.transform(lambda tools: tools.add(tool))
