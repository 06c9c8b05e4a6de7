"""Git, as a vcs backend and a worktree strategy."""

from __future__ import annotations

from plugscope.kernel import Registry
from plugscope_api import Context, Plugin, VcsBackend, WorktreeStrategy

from ....config import config_in
from .changes import Changes
from .worktrees import Worktrees


@Plugin.define("plugscope.git")
async def plugin(ctx: Context) -> None:
    def trusted() -> bool:
        return config_in(ctx.service(Registry).current).trusted

    if not ctx.location.has_directory:
        return
    copy, trees = Changes(ctx.location.project, trusted), Worktrees(ctx.location.project, trusted)
    backend = VcsBackend(
        id="git", detect=copy.detect, info=copy.info, branches=copy.branches, status=copy.status, diff=copy.diff
    )
    strategy = WorktreeStrategy(id="git", create=trees.create, list=trees.list, remove=trees.remove)
    await ctx.vcs.transform(lambda backends: backends.add(backend))
    await ctx.worktree.transform(lambda strategies: strategies.add(strategy))
