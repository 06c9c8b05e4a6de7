"""References: named folders and git repositories that the agent is told of, and may read."""

from __future__ import annotations

from pathlib import Path
from typing import Never, Protocol, TypedDict, Unpack

from attrs import Factory, converters, field, frozen

from plugscope_runtime import Effect

from ..domain import BaseEditor, Domain
from ..operation import remote
from ..secrets import SECRET, without_secrets
from ..surface import Reader, Transformer

__all__ = [
    "REFERENCES", "PluginReferences", "Reference", "ReferenceEditor", "ReferenceFields", "ReferenceOperations",
    "ReferenceUnavailable", "References",
]  # fmt: skip


class ReferenceUnavailable(Exception):
    """There is no such reference, its folder is missing, or its repository cannot be fetched."""


def _source(reference: Reference) -> str:
    return str(reference.path) if reference.repository is None else without_secrets(reference.repository)


@frozen
class Reference:
    """A folder or a repository that agents may read beside the project. It has a `path` or a `repository`."""

    id: str
    path: Path | None = field(default=None, converter=converters.optional(Path))
    """The folder, which may be relative to the Location's directory."""
    repository: str | None = field(default=None, repr=SECRET)
    """The git repository to fetch."""
    branch: str | None = None
    """Its branch, tag or commit."""
    description: str = ""
    """What the agent is told that it holds."""
    hidden: bool = False
    """If true, the agent is not told of it, but may still read it."""
    configured: bool = field(default=False, kw_only=True, eq=False)
    """Whether config defines it. Plugins may update or remove it, but one that they add in its place gives way."""
    source: str = field(init=False, default=Factory(_source, takes_self=True))
    """The path or the repository, without any password. It is worked out, and cannot be given."""

    def __attrs_post_init__(self) -> None:
        if (self.path is None) == (self.repository is None):
            raise ValueError(f"the reference {self.id!r} needs a path or a repository, and not both")


class ReferenceFields(TypedDict, total=False):
    """The fields that `ReferenceEditor.update` can change."""

    path: Path | None
    repository: str | None
    branch: str | None
    description: str
    hidden: bool


class ReferenceEditor(BaseEditor[Reference]):
    """What a transform of `ctx.reference` is given."""

    def update(self, id: str, /, **fields: Unpack[ReferenceFields]) -> None:
        """Change some fields of a reference. A missing id changes nothing."""
        self._update(id, fields)


REFERENCES = Domain("reference", Reference, ReferenceEditor)
"""The domain behind `ctx.reference`."""


class ReferenceOperations(Protocol):
    """The operations of `ctx.reference`."""

    @remote
    def resolve(self, id: str, *, refresh: bool = False) -> Effect[Path, ReferenceUnavailable, Never]:
        """The folder that holds a reference. Waits for a repository's first fetch, or with `refresh` for a new one.

        Files that are a day old serve while new ones are fetched, and stay if that fails. A model's step waits only 2
        seconds for a first fetch, and tries a failed one again after five minutes.
        """


class References(Reader[Reference], ReferenceOperations):
    """`here.reference`: the folders and repositories that agents may read."""

    name = "reference"
    domain = REFERENCES


class PluginReferences(References, Transformer[ReferenceEditor]):
    """`ctx.reference`: reading, adding and changing the folders and repositories that agents may read."""
