"""Serves `ctx.vcs` from whichever backend knows the Location."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PurePath

from plugscope.kernel import Entry
from plugscope_api import (
    VCS_BACKENDS,
    Branch,
    Context,
    DiffRequest,
    FileChange,
    FileDiff,
    Plugin,
    VcsError,
    VcsInfo,
    VcsOperations,
    implementation,
)
from plugscope_runtime import layer

from .backends import choose, leased


class _Operations:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    @implementation(VcsError)
    async def info(self) -> VcsInfo | None:
        entry = await _detected()
        return None if entry is None else await entry.call(lambda backend: backend.info())

    @implementation(VcsError)
    async def branches(self) -> list[Branch]:
        entry = await self._backend()
        return [*await entry.call(lambda backend: backend.branches())]

    @implementation(VcsError)
    async def status(self) -> list[FileChange]:
        entry = await self._backend()
        return [*await entry.call(lambda backend: backend.status())]

    @implementation(VcsError)
    async def diff(self, base: str | None = None, *, paths: Sequence[str] = (), context: int = 3) -> list[FileDiff]:
        paths = (paths,) if isinstance(paths, str) else tuple(paths)
        for path in map(PurePath, paths):
            if path.is_absolute() or ".." in path.parts:
                raise VcsError(f"Give paths that are relative to the root and stay inside it, not {str(path)!r}.")
        if context < 0:
            raise VcsError(f"`context` is a number of lines, so it cannot be {context}.")
        entry = await self._backend()
        return [*await entry.call(lambda backend: backend.diff(DiffRequest(base, paths, context)))]

    async def _backend(self) -> Entry:
        if (entry := await _detected()) is None:
            raise VcsError(f"{self._ctx.location.directory} is not under any version control that a plugin knows.")
        return entry


async def _detected() -> Entry | None:
    table = leased(VCS_BACKENDS)
    entries: list[Entry] = [*table.entries.values()]
    if table.default:
        entries = [choose(table, None, "vcs backend", VcsError)]
    for entry in entries[::-1]:
        if await entry.call(lambda backend: backend.detect()):
            return entry
    return None


@Plugin.define("plugscope.vcs", provides=lambda ctx: layer(VcsOperations).value(_Operations(ctx)))
async def plugin(ctx: Context) -> None:
    """Provides `ctx.vcs`."""
