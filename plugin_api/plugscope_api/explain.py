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
    """One thing that a plugin did to a record, with the `fields` that it set.

    `sources` are the config or Markdown files that the values came from, or else the transform's `file:line`.
    """

    verb: Literal["add", "update", "remove", "set_default"]
    plugin: str
    sources: tuple[str, ...]
    fields: Mapping[str, Any]


@frozen
class ExplainedRecord:
    """A record's final `fields`, which are None if it does not exist, and the `changes` that led there, in order.

    Values are JSON data. A secret that is set is `***`, and a function or a class is its name in angle brackets.
    """

    domain: str
    id: str
    fields: Mapping[str, Any] | None
    is_default: bool
    changes: tuple[Change, ...]
    notes: tuple[str, ...] = ()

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
    """One hook at a point.

    `source` is the `file:line` at which `plugin` registered the hook.
    """

    plugin: str
    source: str


@frozen
class ExplainedHook:
    """The hooks at one point.

    `hooks` are in the order in which they run.
    """

    name: str
    hooks: tuple[HookSite, ...]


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
