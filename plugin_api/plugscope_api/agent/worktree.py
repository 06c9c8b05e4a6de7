"""Worktrees: further working copies of a project, each of which opens as a Location."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, Never, Protocol, TypedDict, Unpack

from attrs import frozen

from plugscope_runtime import Effect

from ..domain import BaseEditor, Domain
from ..event import Event
from ..hooks import Eventually
from ..operation import remote
from ..surface import CustomReader, Surface, Transformer

__all__ = [
    "WORKTREE_STRATEGIES", "PluginWorktrees", "UnsavedWork", "Worktree", "WorktreeCreated", "WorktreeEditor",
    "WorktreeError", "WorktreeFields", "WorktreeOperations", "WorktreeRemoved", "WorktreeRequest", "WorktreeStrategy",
    "Worktrees",
]  # fmt: skip

Discard = Literal["nothing", "ignored", "everything"]


class WorktreeError(Exception):
    """A worktree could not be created, listed or removed."""


class UnsavedWork(WorktreeError):
    """Removing the worktree would lose what the message lists, so nothing was removed."""


@frozen
class Worktree:
    """A second working copy of a project."""

    directory: Path
    """Where it is. Open it with `host.location(worktree.directory)`."""
    strategy: str
    """The id of the strategy that lists it."""
    branch: str | None = None
    """The branch that it has checked out, if any."""


@frozen
class WorktreeRequest:
    """What a WorktreeStrategy is to create."""

    directory: Path
    """Where to create it. The folder exists, and is empty."""
    branch: str
    """The branch to check out there."""
    start: str | None
    """The revision at which a new branch starts, if not the current one."""


@frozen(kw_only=True)
class WorktreeStrategy:
    """A way to make working copies of the Location's project. Its functions raise WorktreeError when they cannot."""

    id: str
    create: Callable[[WorktreeRequest], Eventually[Worktree]]
    """Makes a working copy."""
    list: Callable[[], Eventually[Sequence[Worktree]]]
    """Gives the working copies, without the project's main one."""
    remove: Callable[[Worktree, Discard], Eventually[None]]
    """Deletes one. It raises UnsavedWork rather than lose more than it was told to discard."""
    directory: Path | None = None
    """Where new worktrees go. By default, in the data folder."""


class WorktreeFields(TypedDict, total=False):
    """The fields that `WorktreeEditor.update` can change."""

    create: Callable[[WorktreeRequest], Eventually[Worktree]]
    list: Callable[[], Eventually[Sequence[Worktree]]]
    remove: Callable[[Worktree, Discard], Eventually[None]]
    directory: Path | None


class WorktreeEditor(BaseEditor[WorktreeStrategy]):
    """What a transform of `ctx.worktree` is given."""

    def update(self, id: str, /, **fields: Unpack[WorktreeFields]) -> None:
        """Change some fields of a strategy. A missing id changes nothing."""
        self._update(id, fields)


WORKTREE_STRATEGIES = Domain("worktree", WorktreeStrategy, WorktreeEditor)
"""The domain behind `ctx.worktree`."""


@frozen
class WorktreeCreated(Event):
    """A worktree has been created."""

    type = "worktree.created"
    worktree: Worktree


@frozen
class WorktreeRemoved(Event):
    """A worktree has been removed."""

    type = "worktree.removed"
    worktree: Worktree


class WorktreeOperations(Protocol):
    """The operations of `ctx.worktree`."""

    @remote
    def create(
        self, name: str, *, branch: str | None = None, start: str | None = None, strategy: str | None = None
    ) -> Effect[Worktree, WorktreeError, Never]:
        """Check out `branch` (by default `name`) in a new folder called `name`.

        A branch that does not exist is made, at the revision `start` or else at the current one.

        A name is up to 100 letters, digits, `_`, `.` and `-`.
        """

    @remote
    def list(self) -> Effect[builtins.list[Worktree], WorktreeError, Never]:
        """The project's worktrees, of every strategy and whoever made them, without its main copy."""

    @remote
    def remove(self, worktree: str | Path, *, discard: Discard = "nothing") -> Effect[None, WorktreeError, Never]:
        """Delete the worktree with this name or absolute directory. Its branch stays.

        Fails with UnsavedWork if anything exists only there, unless `discard` covers it:

        - "ignored": files that version control ignores, which may be build output or the only copy of a `.env`.
        - "everything": also uncommitted or untracked files, commits on no branch, an unfinished rebase or merge, and
          submodules.

        One that is locked, or holds another worktree or the calling Location, is never removed.
        """


class Worktrees(Surface, WorktreeOperations):
    """`here.worktree`: the project's other working copies."""

    name = "worktree"

    @remote
    def strategies(self) -> Effect[builtins.list[WorktreeStrategy], Never, Never]:
        """The domain's records, in the order in which they were added."""
        return CustomReader(self._port, WORKTREE_STRATEGIES).list()


class PluginWorktrees(Worktrees, Transformer[WorktreeEditor]):
    """`ctx.worktree`: making the project's other working copies, and adding ways to make them."""

    domain = WORKTREE_STRATEGIES
