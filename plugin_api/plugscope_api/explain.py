"""Why things are as they are: who set a record's fields, who runs a hook, and which rule decides."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, Never

from attrs import frozen

from plugscope_runtime import Effect

from .agent.permission import Decision, Verdict
from .domain import Domain
from .port import Surface, operation

__all__ = ["Change", "ExplainedHook", "ExplainedPermission", "ExplainedRecord", "HookSite", "NothingToExplain"]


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
    """`source` is the `file:line` at which `plugin` registered the hook."""

    plugin: str
    source: str


@frozen
class ExplainedHook:
    """`hooks` are in the order in which they run."""

    name: str
    hooks: tuple[HookSite, ...]


@frozen
class ExplainedPermission:
    """`effect` is the strictest of the `decisions`, less the asks that are `approved` by an earlier "always".

    `hooks` are the `evaluate` hooks that a real call would then meet. They may change the effect, and were not run.
    """

    effect: Verdict
    agent: str | None
    decisions: tuple[Decision, ...]
    approved: tuple[Decision, ...] = ()
    hooks: tuple[HookSite, ...] = ()
    notes: tuple[str, ...] = ()


class Explain(Surface):
    """Reads what the host keeps anyway, so it costs nothing until it is asked. It runs no transform or hook."""

    name = "explain"

    @operation
    def record(self, domain: str, id: str) -> Effect[ExplainedRecord, NothingToExplain, Never]:
        """Who added, changed or removed a record of a built-in domain, such as "agent", "tool" or "model"."""
        return self._perform("record", (NothingToExplain,), domain, id)

    def own_record(self, domain: Domain[Any, Any], id: str) -> Effect[ExplainedRecord, NothingToExplain, Never]:
        """As `record`, for your own Domain."""
        return self._perform("own_record", (NothingToExplain,), domain, id)

    @operation
    def hook(self, name: str) -> Effect[ExplainedHook, NothingToExplain, Never]:
        """Who runs at a hook point, such as "tool.execute.before". The end of a name will do: "execute.before"."""
        return self._perform("hook", (NothingToExplain,), name)

    @operation
    def permission(
        self, action: str, resource: str = "*", *, agent: str | None = None, session_id: str | None = None
    ) -> Effect[ExplainedPermission, NothingToExplain, Never]:
        """Which rules decide an action on a path, a shell command or any other resource. Nobody is asked.

        Without `agent`, it is the session's, or else the default one.
        """
        return self._perform("permission", (NothingToExplain,), action, resource, agent, session_id)
