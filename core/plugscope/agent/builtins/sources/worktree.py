"""Serves `ctx.worktree`: checks names and claims folders, whatever the strategy."""

from __future__ import annotations

import builtins
import re
from contextlib import suppress
from pathlib import Path
from typing import get_args

from plugscope.kernel import Entry, EventBus, folder_name
from plugscope_api import (
    WORKTREE_STRATEGIES,
    Context,
    Plugin,
    Worktree,
    WorktreeCreated,
    WorktreeError,
    WorktreeOperations,
    WorktreeRemoved,
    WorktreeRequest,
    implementation,
)
from plugscope_api.agent.worktree import Discard
from plugscope_api.lowlevel import suggest
from plugscope_runtime import layer

from ...settings import HostSettings
from .backends import choose, leased


class _Operations:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    @implementation(WorktreeError)
    async def create(
        self, name: str, *, branch: str | None = None, start: str | None = None, strategy: str | None = None
    ) -> Worktree:
        if not re.fullmatch(r"\w[\w.-]{0,99}", name):
            raise WorktreeError(
                f"{name[:120]!r} cannot name a worktree's folder. Use up to 100 letters, digits, '_', '.' and '-', "
                "starting with neither of the last two. The branch can have another name: pass `branch=`."
            )
        here = self._ctx.location
        entry = choose(leased(WORKTREE_STRATEGIES), strategy, "worktree strategy", WorktreeError)
        own = (
            self._ctx.service(HostSettings).data
            / "worktrees"
            / folder_name(*filter(None, (str(here.project), here.workspace)))
        )
        directory = (here.project / Path(entry.record.directory or own).expanduser()).resolve() / name
        try:
            directory.mkdir(parents=True)  # fails on a link too, and for all but one of those who race for the name
        except OSError as error:
            raise WorktreeError(f"Cannot make {directory}: {error.strerror}. Choose another name or folder.") from None
        try:
            request = WorktreeRequest(directory, name if branch is None else branch, start)
            worktree: Worktree = await entry.call(lambda strategy: strategy.create(request))
        except BaseException:
            with suppress(OSError):
                directory.rmdir()
            raise
        self._ctx.service(EventBus).emit(WorktreeCreated(here, worktree))
        return worktree

    @implementation(WorktreeError)
    async def list(self) -> builtins.list[Worktree]:
        return [worktree for worktree, _ in (await _listed()).values()]

    @implementation(WorktreeError)
    async def remove(self, worktree: str | Path, *, discard: Discard = "nothing") -> None:
        if discard not in get_args(Discard):
            raise WorktreeError(f"`discard` cannot be {discard!r}.{suggest(str(discard), [*get_args(Discard)])}")
        listed, path = await _listed(), Path(worktree)
        found = [each for each in listed if (each == path.resolve() if path.is_absolute() else each.name == str(path))]
        if not found:
            raise WorktreeError(
                f"There is no worktree {str(worktree)!r}.{suggest(path.name, [d.name for d in listed])}"
            )
        if len(found) > 1:
            raise WorktreeError(f"Several worktrees are called {worktree}. Give one of: {', '.join(map(str, found))}.")
        chosen, entry = listed[found[0]]
        if self._ctx.location.directory.is_relative_to(chosen.directory):
            raise WorktreeError(f"This Location is inside {chosen.directory}. Remove it from another Location.")
        await entry.call(lambda strategy: strategy.remove(chosen, discard))
        self._ctx.service(EventBus).emit(WorktreeRemoved(self._ctx.location, chosen))


async def _listed() -> dict[Path, tuple[Worktree, Entry]]:
    """Where two strategies list one folder, it is the later one's: that may build on the earlier."""
    return {
        worktree.directory: (worktree, entry)
        for entry in leased(WORKTREE_STRATEGIES).entries.values()
        for worktree in await entry.call(lambda strategy: strategy.list())
    }


@Plugin.define("plugscope.worktree", provides=lambda ctx: layer(WorktreeOperations).value(_Operations(ctx)))
async def plugin(ctx: Context) -> None:
    """Provides `ctx.worktree`."""
