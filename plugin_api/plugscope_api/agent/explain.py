"""Which rule decides an action."""

from __future__ import annotations

from typing import Never, Protocol

from attrs import frozen

from plugscope_runtime import Effect

from ..explain import BaseExplain, HookSite, NothingToExplain
from ..operation import remote
from .permission import Decision, Verdict

__all__ = ["Explain", "ExplainPermission", "ExplainedPermission"]


@frozen
class ExplainedPermission:
    """What the rules say of one action, and why."""

    effect: Verdict
    """The verdict: the strictest of the `decisions`, without those that are `approved`."""
    agent: str | None
    """The agent whose rules were applied."""
    decisions: tuple[Decision, ...]
    """What the rules say of each thing that the action would do."""
    approved: tuple[Decision, ...] = ()
    """The decisions to ask that an earlier "always" has answered."""
    hooks: tuple[HookSite, ...] = ()
    """The `evaluate` hooks that a real call would then meet. They may change the verdict, and were not run."""
    notes: tuple[str, ...] = ()
    """What else bears on it, such as that no tool has the action."""


class ExplainPermission(Protocol):
    """The operation that a Host adds to `ctx.explain`."""

    @remote
    def permission(
        self, action: str, resource: str = "*", *, agent: str | None = None, session_id: str | None = None
    ) -> Effect[ExplainedPermission, NothingToExplain, Never]:
        """Which rules decide an action on a path, a shell command or any other resource. Nobody is asked.

        Without `agent`, it is the session's, or else the default one.
        """


class Explain(BaseExplain, ExplainPermission):
    """`ctx.explain` and `here.explain`: why a record, a hook point or a permission is as it is."""

    name = "explain"
