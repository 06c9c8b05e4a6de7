"""The `grep` tool: finds lines by a regular expression."""

from __future__ import annotations

from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from itertools import chain
from typing import Annotated, Any, BinaryIO

from attrs import frozen
from msgspec import Meta

from plugscope_api import Context, Plugin, Tool, ToolCall, ToolError

from ...globs import compiled, glob_matcher
from .files import PathText, explained, is_binary, is_utf8
from .search import MAX_PATTERN_CHARACTERS, Limit, Search, search_accesses

MAX_LINE_BYTES = 16 * 1024 * 1024
"""A longer line is searched in pieces."""
_SHOWN_BYTES = 400
_BLOCK_BYTES = 64 * 1024
_CONTINUATIONS = {bytes([byte]) for byte in range(0x80, 0xC0)}


@frozen
class Grep:
    pattern: Annotated[str, Meta(min_length=1, max_length=MAX_PATTERN_CHARACTERS)]
    path: PathText = "."
    include: Annotated[str, Meta(description="Only files that match this glob", max_length=MAX_PATTERN_CHARACTERS)] = ""
    ignore_case: bool = False
    limit: Limit = 100


@Plugin.define("plugscope.tool.grep")
async def plugin(ctx: Context) -> None:
    """Adds the `grep` tool."""
    if not ctx.location.has_directory:
        return

    def grep(input: Grep, call: ToolCall) -> str:
        try:
            compiled(input.pattern)  # first as it was given, for an error in its own words
            pattern = compiled(f"(?m){input.pattern}", ignore_case=input.ignore_case, one_line=True)
        except ValueError as error:
            raise ToolError(
                f"The pattern is not valid: {error}. Put a backslash before punctuation that is meant as it is. "
                "There is no lookahead, lookbehind or backreference."
            ) from None
        search = Search(ctx, call, input.path)

        def results() -> Iterator[str]:
            for path in search.files(glob_matcher(input.include) if input.include else bool):
                try:
                    with open(path, "rb") as file:
                        found = _matches(file, pattern, search)
                        if (first := next(found, None)) and search.may_show(path):
                            yield from (f"{search.name(path)}:{n}: {line}" for n, line in chain([first], found))
                except OSError:
                    if search.is_one_file:
                        raise
                    search.skipped += 1

        with explained("search", input.path):
            return search.report(results(), input.limit)

    tool = Tool(
        name="grep",
        description="Find the lines that match a regular expression (RE2 syntax), in the file or under the folder "
        "`path`. Binary files, and files that Git ignores, are left out.",
        input=Grep,
        execute=grep,
        resources=lambda input: search_accesses(ctx.location, input.pattern, input.path),
        codemode=False,
    )
    await ctx.tool.transform(lambda tools: tools.add(tool))


def _matches(file: BinaryIO, pattern: Any, search: Search) -> Iterator[tuple[int, str]]:
    """Searches many lines at once, since most hold no match."""
    number, block = 1, file.read(_BLOCK_BYTES).removeprefix(BOM_UTF8)
    if is_binary(block):
        if search.is_one_file or block.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):  # what would be taken for searched
            raise OSError("it is binary, or text in an encoding other than UTF-8")
        return
    while block:
        block = (block + file.readline(MAX_LINE_BYTES)).replace(b"\r\n", b"\n")
        if search.is_one_file and not is_utf8(block):
            search.notes["[Not all of this file is UTF-8, and nothing matches a byte that is not.]"] = None
        at, last = 0, len(block) - block.endswith(b"\n")
        while at <= last and (match := pattern.search(block, at, last)):
            start = block.rfind(b"\n", 0, match.start()) + 1
            end = found if (found := block.find(b"\n", match.start())) >= 0 else last
            number += block.count(b"\n", at, start)
            yield number, _around(block[start:end], match.start() - start)
            number, at = number + (end < len(block)), end + 1
        number += block.count(b"\n", at)
        search.check()
        block = file.read(_BLOCK_BYTES)


def _around(line: bytes, offset: int) -> str:
    start = max(0, min(offset - _SHOWN_BYTES // 4, len(line) - _SHOWN_BYTES))
    end = start + _SHOWN_BYTES
    start, end = (_whole_character(line, at) for at in (start, end))
    return "..." * (start > 0) + line[start:end].decode(errors="backslashreplace") + "..." * (end < len(line))


def _whole_character(line: bytes, at: int) -> int:
    """The nearest place before this one that is not inside a character."""
    return next((each for each in range(at, max(0, at - 4), -1) if line[each : each + 1] not in _CONTINUATIONS), at)
