"""What `glob` and `grep` share: a walk over the files that Git would not ignore and that `read` would allow."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated

import anyio.from_thread
from msgspec import Meta

from plugscope.kernel import Registry, real
from plugscope_api import Access, Context, LocationRef, ToolCall, ToolError
from plugscope_api.agent.permission import EVALUATE

from ...globs import FOLDER, Ignores, is_ignored, load_ignores
from ...permission import JudgedCall, Permissions
from .files import locate, open_regular, stop_if_cancelled

MAX_SECONDS = 60
MAX_PATTERN_CHARACTERS = 2000

Limit = Annotated[int, Meta(description="The most results to show", ge=1, le=10_000)]


def search_accesses(here: LocationRef, pattern: str, path: str) -> Iterable[str | Access]:
    root = locate(here, path)
    return [pattern, Access("external_directory" if os.path.isdir(root) else "read", root)]


class Search:
    def __init__(self, ctx: Context, call: ToolCall, path: str) -> None:
        self._here = ctx.location
        self._call = call
        self._root = real(locate(ctx.location, path))
        self._permissions = ctx.service(Permissions)
        self._readable = self._permissions.readable(call.origin)
        self.is_one_file = not self._root.is_dir()
        self._hooked = not self.is_one_file and ctx.service(Registry).is_hooked(EVALUATE)
        self._deadline = time.monotonic() + MAX_SECONDS
        self.skipped = 0
        """Files and folders that could not, or may not, be read."""
        self.notes: dict[str, None] = {}

    def files(self, wanted: Callable[[str], bool]) -> Iterator[str]:
        """Absolute paths, sorted. `wanted` is given each path from the root. Links to folders are not followed."""
        if self.is_one_file:
            open_regular(self._root).close()
            yield str(self._root)  # a file that is named outright has been judged as a `read`
            return
        top = os.path.join(self._root, "")
        pending = [*self._entries(top, self._inherited())]
        while pending:
            self.check()
            entry, ignores = pending.pop()
            try:
                if entry.is_dir(follow_symlinks=False):
                    if not is_ignored(entry.path + FOLDER, ignores):
                        pending += self._entries(f"{entry.path}/", ignores)
                elif wanted(entry.path[len(top) :]) and entry.is_file() and not is_ignored(entry.path, ignores):
                    if self._readable(entry):
                        yield entry.path
                    else:
                        self.skipped += 1
            except OSError:
                self.skipped += 1

    def may_show(self, path: str) -> bool:
        """What `evaluate` hooks say of reading a file. They may be slow, so ask only once there is a result in it.

        One that they refuse is not counted as left out, which would tell that it has a result.
        """
        if not self._hooked:
            return True
        self.check()
        assert isinstance(self._call, JudgedCall)
        return anyio.from_thread.run(self._permissions.hooks_allow, self._call, Path(path))

    def check(self) -> None:
        stop_if_cancelled(self._call)
        if time.monotonic() > self._deadline:
            raise ToolError(f"The search was stopped after {MAX_SECONDS} s. Search a smaller `path`, or for less.")

    def name(self, path: str) -> str:
        """As `read` would take it."""
        return os.fsencode(path.removeprefix(os.path.join(self._here.directory, ""))).decode(errors="backslashreplace")

    def report(self, results: Iterator[str], limit: int) -> str:
        lines = [*islice(results, limit)] or ["[Nothing was found.]"]
        if next(results, None) is not None:
            lines.append(f"[There are more than {limit} results. Narrow the search, or raise `limit`.]")
        lines += self.notes
        if self.skipped:
            lines.append(f"[Left out {self.skipped} that could not be read, or only with permission.]")
        return "\n".join(lines)

    def _inherited(self) -> tuple[Ignores, ...]:
        """The ignore files between the project's root and ours, nearest first."""
        project = self._here.project
        if not self._root.is_relative_to(project):
            return ()
        above = [(folder, ".gitignore") for folder in self._root.parents if folder.is_relative_to(project)]
        files = (*above, (project, ".git/info/exclude"))
        return tuple(each for folder, name in files for each in load_ignores(os.path.join(folder, ""), name))

    def _entries(self, folder: str, ignores: tuple[Ignores, ...]) -> list[tuple[os.DirEntry[str], tuple[Ignores, ...]]]:
        with os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in listing if entry.name != ".git"}
        if ".gitignore" in entries:
            ignores = (*load_ignores(folder, ".gitignore"), *ignores)
        return [(entries[name], ignores) for name in sorted(entries, reverse=True)]
