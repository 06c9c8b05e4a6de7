"""Why things are as they are: who set a record's fields, and who runs a hook."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, Never, Protocol

from attrs import frozen

from plugscope_runtime import Effect

from .domain import Domain
from .operation import remote
from .surface import Surface

__all__ = [
    "BaseExplain", "Change", "ExplainOperations", "ExplainedHook", "ExplainedRecord", "HookSite", "NothingToExplain",
]  # fmt: skip


class NothingToExplain(LookupError):
    """Nothing has this name. The message says what to try."""


@frozen
class Change:
    """One thing that a plugin's transform did to a record."""

    verb: Literal["add", "update", "remove", "set_default"]
    """Which method of the editor it called."""
    plugin: str
    """The plugin's id."""
    sources: tuple[str, ...]
    """The config or Markdown files that the values came from, or else the transform's `file:line`."""
    fields: Mapping[str, Any]
    """The fields that it set, with their values."""


@frozen
class ExplainedRecord:
    """A record as it now is, and the changes that led there.

    Values are JSON data. A secret that is set is `***`, and a function or a class is its name in angle brackets.
    """

    domain: str
    """The name of its domain."""
    id: str
    fields: Mapping[str, Any] | None
    """Its final fields, or None if it does not exist."""
    is_default: bool
    """Whether it is the domain's default."""
    changes: tuple[Change, ...]
    """What plugins did to it, in order."""
    notes: tuple[str, ...] = ()
    """What else bears on it, such as that a transform is failing."""

    def history(self, field: str) -> list[Change]:
        """The changes that set a field since the record was last added or removed. The last one gave its value."""
        found: list[Change] = []
        for change in self.changes:
            if change.verb in ("add", "remove"):
                found.clear()
            if field in change.fields:
                found.append(change)
        return found


@frozen
class HookSite:
    """One hook at a point, and who registered it."""

    plugin: str
    """The id of the plugin that registered it."""
    source: str
    """The `file:line` at which it did."""


@frozen
class ExplainedHook:
    """The hooks at one point."""

    name: str
    """The point's full name."""
    hooks: tuple[HookSite, ...]
    """In the order in which they run."""


class ExplainOperations(Protocol):
    """The operations of `ctx.explain`."""

    @remote
    def record(self, domain: str, id: str) -> Effect[ExplainedRecord, NothingToExplain, Never]:
        """Who added, changed or removed a record of the domain with this name, such as "agent", "tool" or "model"."""

    def own_record(self, domain: Domain[Any, Any], id: str) -> Effect[ExplainedRecord, NothingToExplain, Never]:
        """As `record`, for your own Domain."""

    @remote
    def hook(self, name: str) -> Effect[ExplainedHook, NothingToExplain, Never]:
        """Who runs at a hook point, such as "tool.execute.before". The end of a name will do: "execute.before"."""


class BaseExplain(Surface, ExplainOperations):
    """`ctx.explain` and `here.explain`: why a record or a hook point is as it is.

    Reads what the host keeps anyway, so it costs nothing until it is asked. It runs no transform or hook.
    """

    name = "explain"
