"""The `glob` tool: finds files by name."""

from __future__ import annotations

from typing import Annotated

from attrs import frozen
from msgspec import Meta

from plugscope_api import Context, Plugin, Tool, ToolCall

from ...globs import glob_matcher
from .files import PathText, explained
from .search import MAX_PATTERN_CHARACTERS, Limit, Search, search_accesses


@frozen
class Glob:
    pattern: Annotated[str, Meta(min_length=1, max_length=MAX_PATTERN_CHARACTERS)]
    path: PathText = "."
    limit: Limit = 200


@Plugin.define("plugscope.tool.glob")
async def plugin(ctx: Context) -> None:
    """Adds the `glob` tool."""
    if not ctx.location.has_directory:
        return

    def glob(input: Glob, call: ToolCall) -> str:
        search = Search(ctx, call, input.path)
        with explained("search", input.path):
            found = filter(search.may_show, search.files(glob_matcher(input.pattern)))
            if search.is_one_file and next(found):
                raise OSError("it is a file, and `path` is the folder to look in")
            return search.report(map(search.name, found), input.limit)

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
