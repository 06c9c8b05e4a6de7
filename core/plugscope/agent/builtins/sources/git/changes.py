"""What a git working copy is on, and what has changed in it. Nothing here writes to the repository."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import anyio

from plugscope.kernel import is_working_copy
from plugscope_api import Branch, DiffRequest, FileChange, FileDiff, VcsError, VcsInfo
from plugscope_api.agent.vcs import ChangeKind

from .running import Git

MAX_UNTRACKED = 20_000
_BATCH = 500  # names on one command line
_KINDS: dict[str, ChangeKind] = {"?": "untracked", "D": "deleted", "R": "renamed", "A": "added", "C": "added"}
_DIFF_CONFIG = {"core.bigFileThreshold": "8m", "core.splitIndex": "false", "diff.autoRefreshIndex": "true"}
_DIFF = (
    "diff", "--raw", "--patch", "-z", "--find-renames", "--no-color", "--no-ext-diff", "--no-textconv",
    "--submodule=short", "--src-prefix=a/", "--dst-prefix=b/", f"-O{os.devnull}",
)  # fmt: skip


class Changes:
    def __init__(self, root: Path, trusted: Callable[[], bool]) -> None:
        self._root = root
        self._trusted = trusted

    def detect(self) -> bool:
        return is_working_copy(self._root)

    async def info(self) -> VcsInfo:
        git = await self._git()
        branch = await git.line("symbolic-ref", "--quiet", "HEAD", absent=(1,))
        default = await git.line("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD", absent=(1,))
        default = default.removeprefix("refs/remotes/origin/") or await git.line(
            "for-each-ref", "--count=1", "--format=%(refname:lstrip=2)", "refs/heads/mai[n]", "refs/heads/maste[r]"
        )  # as patterns, or they would match `main/x` too
        revision = await git.commit("HEAD")
        return VcsInfo("git", self._root, branch.removeprefix("refs/heads/") or None, revision, default or None)

    async def branches(self) -> list[Branch]:
        git = await self._git()
        columns = "%(refname)%00%(objectname)%00%(HEAD)%00%(upstream:lstrip=2)%00%(symref)"
        listing = await git.line("for-each-ref", f"--format={columns}", "refs/heads", "refs/remotes")
        return [
            Branch(ref.split("/", 2)[2], revision, head == "*", ref.startswith("refs/remotes/"), upstream or None)
            for ref, revision, head, upstream, alias in (line.split("\0") for line in listing.split("\n") if line)
            if not alias
        ]

    async def status(self) -> list[FileChange]:
        return await status(await self._git())

    async def diff(self, request: DiffRequest) -> list[FileDiff]:
        git = (await self._git()).using(_DIFF_CONFIG, GIT_LITERAL_PATHSPECS="1")
        base = await _base(git, request.base)
        listed = await git.fields("ls-files", "--others", "--exclude-standard", "-z", "--", *request.paths)
        untracked = [path for path in listed if not path.endswith("/")]  # those are other repositories
        if len(untracked) > MAX_UNTRACKED:
            raise VcsError(f"More than {MAX_UNTRACKED:,} files are untracked. Ignore some, or pass `paths`.")
        index = self._root / await git.line("rev-parse", "--git-path", "index")
        async with anyio.TemporaryDirectory() as folder:
            # Git shows only what an index lists, so the untracked files are entered in a copy of it.
            copy = os.path.join(folder, "index")
            with suppress(FileNotFoundError):
                await anyio.to_thread.run_sync(shutil.copy2, index, copy)
            git = git.using({}, GIT_INDEX_FILE=copy)
            await _enter(git, untracked)
            output = await git.run(*_DIFF, git.submodules, f"--unified={request.context:d}", base, "--", *request.paths)
        return await anyio.to_thread.run_sync(_parsed, output, set(untracked))

    async def _git(self) -> Git:
        return await Git.open(self._root, VcsError, trusted=self._trusted())


async def status(git: Git) -> list[FileChange]:
    options = ("--porcelain", "-z", "--untracked-files=all", "--find-renames", git.submodules)
    fields, changes = iter(await git.fields("status", *options)), []
    for field in fields:
        code, path = field[:2], field[3:]
        old_path = next(fields) if "R" in code or "C" in code else None
        if "U" in code or code in ("AA", "DD"):
            changes.append(FileChange(path, "conflicted"))
        else:
            changes.append(FileChange(path, _kind(code), old_path, staged=code[0] not in " ?"))
    return changes


def _kind(letters: str) -> ChangeKind:
    for letter, kind in _KINDS.items():
        if letter in letters:
            return kind
    return "modified"


async def _base(git: Git, name: str | None) -> str:
    if name is None:
        return await git.commit("HEAD") or await git.line("hash-object", "-t", "tree", "--stdin")
    if (commit := await git.commit(name)) is None:
        raise VcsError(f"{name!r} is not a branch, tag or commit in {git.root}.")
    if not (fork := await git.line("merge-base", commit, "HEAD", absent=(1,))):
        raise VcsError(f"{name!r} shares no history with what is checked out in {git.root}.")
    return fork


async def _enter(git: Git, paths: Sequence[str]) -> None:
    """As empty files, so that git finds each one changed and reads it from disk."""
    empty = paths and await git.line("hash-object", "--stdin")
    for start in range(0, len(paths), _BATCH):
        entries = [word for path in paths[start : start + _BATCH] for word in ("--cacheinfo", f"100644,{empty},{path}")]
        await git.run("update-index", "--add", "--replace", *entries)


def _parsed(output: bytes, untracked: set[str]) -> list[FileDiff]:
    """Names come from the NUL-separated summary, since patch headers quote them. The patches are in its order."""
    summary, _, text = output.partition(b"\0\0")
    sections = re.split(r"(?m)^(?=diff --git )", text.decode(errors="replace"))[1:]
    # A file that became a link has two sections, under one header.
    patches = [[*group] for _, group in groupby(sections, lambda section: section[: section.index("\n")])]
    files = [*_summarised(os.fsdecode(summary))]
    if len(files) != len(patches):
        raise VcsError("Files changed while git was comparing them. Try again.")
    diffs = []
    for (kind, path, old_path), patch in zip(files, patches, strict=True):
        hunks = "\n".join(section.partition("\n@@")[2] for section in patch)
        kind = "untracked" if path in untracked and kind == "added" else kind
        diffs.append(FileDiff(path, kind, "".join(patch), hunks.count("\n+"), hunks.count("\n-"), old_path))
    return diffs


def _summarised(summary: str) -> Iterator[tuple[ChangeKind, str, str | None]]:
    fields = iter(summary.split("\0") if summary else ())
    for field in fields:
        letter = field.rpartition(" ")[2][0]
        old_path = next(fields) if letter in "RC" else None
        yield _kind(letter), next(fields), old_path
