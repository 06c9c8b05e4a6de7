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
    """What a working copy has checked out."""

    backend: str
    """The id of the backend that answered."""
    root: Path
    """The working copy's top folder."""
    branch: str | None = None
    """The branch, or None if no branch is checked out."""
    revision: str | None = None
    """The commit, or None before the first one."""
    default_branch: str | None = None
    """The branch that work is merged into, if that is known."""


@frozen
class Branch:
    """A local or a remote branch."""

    name: str
    """Such as `main` or `origin/main`."""
    revision: str
    """The commit at its tip."""
    current: bool = False
    """Whether it is checked out."""
    remote: bool = False
    """Whether it is a remote's."""
    upstream: str | None = None
    """The remote branch that it follows."""


@frozen
class FileChange:
    """A file that differs from the last commit."""

    path: str
    """Relative to the working copy's root."""
    kind: ChangeKind
    """What has happened to it."""
    old_path: str | None = None
    """Where it was, if it has been renamed."""
    staged: bool = False
    """Whether some of the change is ready to commit."""


@frozen
class FileDiff:
    """The changes to one file."""

    path: str
    """Relative to the working copy's root."""
    kind: ChangeKind
    """What has happened to it."""
    patch: str
    """A unified diff. For a binary file it has headers and no lines."""
    additions: int = 0
    """How many lines were added."""
    deletions: int = 0
    """How many lines were deleted."""
    old_path: str | None = None
    """Where it was, if it has been renamed."""


@frozen
class DiffRequest:
    """The arguments of `vcs.diff`, as a backend gets them."""

    base: str | None
    """The branch or commit that the work left from. With None, the diff is against the last commit."""
    paths: tuple[str, ...]
    """The files and folders to compare, relative to the root. With none, all."""
    context: int
    """How many unchanged lines to show around each change."""


@frozen(kw_only=True)
class VcsBackend:
    """A kind of version control, which answers for the Location of the plugin that added it.

    Of the backends that `detect` a working copy, the last to be added is used. If there is a default, it alone is
    asked. Its functions raise VcsError when they cannot answer.
    """

    id: str
    detect: Callable[[], Eventually[bool]]
    """Says whether the Location is in a working copy of this kind."""
    info: Callable[[], Eventually[VcsInfo]]
    """Answers `vcs.info`."""
    branches: Callable[[], Eventually[Sequence[Branch]]]
    """Answers `vcs.branches`."""
    status: Callable[[], Eventually[Sequence[FileChange]]]
    """Answers `vcs.status`."""
    diff: Callable[[DiffRequest], Eventually[Sequence[FileDiff]]]
    """Answers `vcs.diff`."""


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
    """`ctx.vcs`: reading the Location's working copy, and adding kinds of version control."""
