"""Git's linked worktrees, and all the places in one where work can hide."""

from __future__ import annotations

import builtins
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from plugscope.kernel import is_working_copy
from plugscope_api import UnsavedWork, Worktree, WorktreeError, WorktreeRequest
from plugscope_api.agent.worktree import Discard
from plugscope_runtime import Scope, Succeeded

from .changes import status
from .running import SLOW, Git

_UNDER_WAY = {"rebase-merge": "rebase", "rebase-apply": "rebase", "MERGE_HEAD": "merge", "sequencer": "cherry-pick"}


class Worktrees:
    def __init__(self, root: Path, trusted: Callable[[], bool]) -> None:
        self._root = root
        self._trusted = trusted

    async def create(self, request: WorktreeRequest) -> Worktree:
        if not is_working_copy(self._root):
            raise WorktreeError(f"{self._root} is not in a git repository.")
        git, directory, branch = await self._git(self._root), request.directory, request.branch
        target = await _target(git, request)
        async with Scope("worktree") as scope:
            # Half a checkout would keep its name and its branch from being used again.
            undo = ("worktree", "remove", "--force", "--force", directory)
            scope.on_exit(lambda exit: isinstance(exit, Succeeded) or git.run(*undo, timeout=SLOW, absent=(128,)))
            await git.run("worktree", "add", *() if git.trusted else ["--no-checkout"], *target, timeout=SLOW)
            if not git.trusted:  # a conditional include can name filters that show only from inside the new worktree
                await (await self._git(directory)).run("reset", "--hard", "--quiet", timeout=SLOW)
        return Worktree(directory, "git", branch)

    async def list(self) -> builtins.list[Worktree]:
        if not is_working_copy(self._root):
            return []
        return [
            Worktree(directory, "git", facts.get("branch", "").removeprefix("refs/heads/") or None)
            for directory, facts in (await _linked(await self._git(self._root))).items()
        ]

    async def remove(self, worktree: Worktree, discard: Discard) -> None:
        git, directory = await self._git(self._root), worktree.directory
        linked = await _linked(git)
        if (facts := linked.get(directory)) is None:
            raise WorktreeError(f"{directory} is not a worktree of {self._root}.")
        if "locked" in facts:
            raise WorktreeError(f"{directory} is locked. `git worktree unlock` lets it be removed.")
        for other in linked:
            if other != directory and other.is_relative_to(directory):
                raise WorktreeError(f"{directory} holds the worktree {other}. Remove that one first.")
        if discard == "everything":
            await git.run("worktree", "remove", "--force", directory, timeout=SLOW)
            return
        if os.path.lexists(directory):
            git = await self._git(directory)
            _refuse(directory, await _unsaved(git, facts["HEAD"]), "everything")
            if discard == "nothing":
                _refuse(directory, _named("ignored files", await _ignored(git)), "ignored")
        else:
            _refuse(directory, await _stranded(git, [facts["HEAD"]]), "everything")
        await git.run("worktree", "remove", directory, timeout=SLOW)

    async def _git(self, root: Path) -> Git:
        return await Git.open(root, WorktreeError, trusted=self._trusted())


async def _target(git: Git, request: WorktreeRequest) -> tuple[str | Path, ...]:
    """The arguments that tell `git worktree add` what to check out where."""
    branch, start = request.branch, request.start
    if not await git.can_name_branch(branch):
        raise WorktreeError(f"{branch!r} cannot name a git branch.")
    if await git.commit(f"refs/heads/{branch}"):
        if start is not None:
            raise WorktreeError(f"The branch {branch} exists already. Leave out `start`, or name a new branch.")
        return "--", request.directory, branch
    if (commit := await git.commit(start or "HEAD")) is None:
        raise WorktreeError(f"{start or 'HEAD'!r} names no commit in {git.root}, so there is nothing to start from.")
    return "-b", branch, "--", request.directory, commit


async def _linked(git: Git) -> dict[Path, dict[str, str]]:
    records = (await git.line("worktree", "list", "--porcelain", "-z")).split("\0\0")[1:-1]  # the main copy is first
    facts = [dict(re.findall(r"(\w+) ?([^\0]*)", record)) for record in records]
    return {Path(each["worktree"]): each for each in facts}


async def _unsaved(git: Git, head: str) -> list[str]:
    """Git's own check sees only the first of these, and only as far as the config lets `status` look."""
    found = _named("uncommitted or untracked files", [change.path for change in await status(git)])

    unwatched, submodules = [], []
    for entry in await git.fields("ls-files", "--stage", "-v", "-z"):
        (tag, mode, *_), path = entry.partition("\t")[0].split(), entry.partition("\t")[2]
        if mode == "160000":
            submodules += [path] if any((git.root / path).glob("*")) else []
        elif (tag.islower() or tag == "S") and os.path.lexists(git.root / path):
            unwatched.append(path)
    found += _named("files marked assume-unchanged or skip-worktree, which may have changed", unwatched)
    found += _named("submodules, whose own repositories would go too", submodules)

    own = Path(await git.line("rev-parse", "--absolute-git-dir"))
    found += [f"an unfinished {what}" for name, what in _UNDER_WAY.items() if (own / name).exists()]
    found += ["the repositories of submodules"] if (own / "modules").exists() and not submodules else []

    # The worktree's own refs and reflog go with it, and may be all that leads to commits made on a detached HEAD.
    tips = [head, *(await git.line("for-each-ref", "--format=%(objectname)", "refs/worktree")).split()]
    if (reflog := own / "logs" / "HEAD").exists():
        left = re.findall(rb"\tcheckout: moving from ([0-9a-f]{40,64}) to ", reflog.read_bytes())
        tips += map(bytes.decode, left)
    return found + await _stranded(git, tips)


async def _stranded(git: Git, tips: Iterable[str]) -> list[str]:
    kept = ("--not", "--branches", "--tags", "--remotes", "--")
    commits = await git.line("rev-list", "--ignore-missing", "--abbrev-commit", *set(tips), *kept)
    return _named("commits that are on no branch", commits.split())


async def _ignored(git: Git) -> list[str]:
    options = ("--others", "--ignored", "--exclude-standard", "--directory", "--no-empty-directory", "-z")
    return await git.fields("ls-files", *options)


def _named(what: str, names: list[str]) -> list[str]:
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return [f"{what} ({', '.join(map(repr, names[:5]))}{more})"] if names else []


def _refuse(directory: Path, found: list[str], discard: Discard) -> None:
    if found:
        raise UnsavedWork(f'{directory} has {"; ".join(found)}. Save what you need, or pass discard="{discard}".')
