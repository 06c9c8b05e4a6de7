"""Version control: what a Location's working copy is on, and what has changed in it."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, Never, Protocol, TypedDict, Unpack

from attrs import frozen

from plugscope_runtime import Effect

from ..domain import BaseEditor, Domain
from ..hooks import Eventually
from ..operation import remote
from ..surface import Reader, Transformer

__all__ = [
    "VCS_BACKENDS", "Branch", "DiffRequest", "FileChange", "FileDiff", "PluginVcs", "Vcs", "VcsBackend", "VcsEditor",
    "VcsError", "VcsFields", "VcsInfo", "VcsOperations",
]  # fmt: skip

ChangeKind = Literal["added", "modified", "deleted", "renamed", "untracked", "conflicted"]


class VcsError(Exception):
    """The Location is not under version control, or its backend could not answer."""


@frozen
class VcsInfo:
    """What a working copy is on.

    `branch` is None when no branch is checked out, and `revision` is None before the first commit.
    """

    backend: str
    """The id of the backend that answered."""
    root: Path
    branch: str | None = None
    revision: str | None = None
    default_branch: str | None = None
    """The branch that work is merged into, if that is known."""


@frozen
class Branch:
    """A local or a remote branch, and the revision at its tip."""

    name: str
    revision: str
    current: bool = False
    """Whether it is checked out."""
    remote: bool = False
    upstream: str | None = None
    """The remote branch that it follows."""


@frozen
class FileChange:
    """A file that differs from the last commit.

    Paths are relative to the root. `staged` says that some of the change is ready to commit.
    """

    path: str
    kind: ChangeKind
    old_path: str | None = None
    """Where it was, if it has been renamed."""
    staged: bool = False


@frozen
class FileDiff:
    """The changes to one file.

    `patch` is a unified diff. For a binary file it has headers and no lines.
    """

    path: str
    kind: ChangeKind
    patch: str
    additions: int = 0
    deletions: int = 0
    old_path: str | None = None
    """Where it was, if it has been renamed."""


@frozen
class DiffRequest:
    """The arguments of `vcs.diff`, as a backend gets them."""

    base: str | None
    paths: tuple[str, ...]
    context: int
    """How many unchanged lines to show around each change."""


@frozen(kw_only=True)
class VcsBackend:
    """A kind of version control.

    Answers for the Location of the plugin that added it. Its functions raise VcsError when they cannot.

    Of those whose `detect` finds a working copy, the last added serves. If there is a default, it alone is asked.
    """

    id: str
    detect: Callable[[], Eventually[bool]]
    info: Callable[[], Eventually[VcsInfo]]
    branches: Callable[[], Eventually[Sequence[Branch]]]
    status: Callable[[], Eventually[Sequence[FileChange]]]
    diff: Callable[[DiffRequest], Eventually[Sequence[FileDiff]]]


class VcsFields(TypedDict, total=False):
    """The fields that `VcsEditor.update` can change."""

    detect: Callable[[], Eventually[bool]]
    info: Callable[[], Eventually[VcsInfo]]
    branches: Callable[[], Eventually[Sequence[Branch]]]
    status: Callable[[], Eventually[Sequence[FileChange]]]
    diff: Callable[[DiffRequest], Eventually[Sequence[FileDiff]]]


class VcsEditor(BaseEditor[VcsBackend]):
    """What a transform of `ctx.vcs` is given."""

    def update(self, id: str, /, **fields: Unpack[VcsFields]) -> None:
        """Change some fields of a backend. A missing id changes nothing."""
        self._update(id, fields)


VCS_BACKENDS = Domain("vcs", VcsBackend, VcsEditor)
"""The domain behind `ctx.vcs`."""


class VcsOperations(Protocol):
    """The operations of `ctx.vcs`."""

    @remote
    def info(self) -> Effect[VcsInfo | None, VcsError, Never]:
        """What is checked out, or None if the Location is not under version control."""

    @remote
    def branches(self) -> Effect[builtins.list[Branch], VcsError, Never]:
        """The local branches, then the remote ones as they were last fetched."""

    @remote
    def status(self) -> Effect[builtins.list[FileChange], VcsError, Never]:
        """Every file that differs from the last commit, and every untracked file that is not ignored."""

    @remote
    def diff(
        self, base: str | None = None, *, paths: Sequence[str] = (), context: int = 3
    ) -> Effect[builtins.list[FileDiff], VcsError, Never]:
        """The working copy, with its untracked files, against the last commit or against where it left `base`.

        `paths` are files or folders relative to the root, not patterns. `context` is in lines.
        """


class Vcs(Reader[VcsBackend], VcsOperations):
    """`here.vcs`: the Location's working copy, and the backends that read it."""

    name = "vcs"
    domain = VCS_BACKENDS


class PluginVcs(Vcs, Transformer[VcsEditor]):
    """`ctx.vcs`: as `Vcs`, and a plugin can add and change backends."""
