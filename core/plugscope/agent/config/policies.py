"""Policies: what may not be used, whatever a later file, a plugin or an answer says.

Within one file the last policy that matches counts. No file's `allow` lifts another's `deny`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Literal

from attrs import frozen

from plugscope_api import Rule

from .patterns import matches

LAST_WORD = "plugscope.config.overrides"
"""The plugin that removes the records which policies deny."""
Action = Literal[
    "provider.use", "integration.use", "integration.connect", "mcp.use", "skill.use", "plugin.use", "websearch.use",
    "tool.use", "experimental.tool.auto", "experimental.permission.save", "experimental.server.pair",
]  # fmt: skip


@frozen(kw_only=True)
class Policy:
    """An entry in `policies`. The `resource` of one about tool calls is `action:resource`, such as `shell:git *`."""

    action: Action
    resource: str
    effect: Literal["allow", "deny"]
    source: str = ""
    """Its file."""


def denial(policies: Sequence[Policy], action: Action, *names: str) -> str | None:
    """Why the action is denied on the thing that has these names, if it is."""
    for group in _by_file(policies, action):
        matching = [policy for policy in group if any(matches(policy.resource, name) for name in names)]
        if matching and (last := matching[-1]).effect == "deny":
            return f"a policy denies {action} for {last.resource!r} in {last.source}"
    return None


def as_rules(policies: Sequence[Policy]) -> Iterator[tuple[Rule, ...]]:
    """The policies about tool calls, as groups of permission rules."""
    effects: dict[Action, Literal["deny", "ask"]] = {"tool.use": "deny", "experimental.tool.auto": "ask"}
    for action, effect in effects.items():
        for group in _by_file(policies, action):
            yield tuple(
                Rule(*pattern, "allow" if policy.effect == "allow" else effect, f"a policy in {policy.source}")
                for policy in group
                for pattern in _patterns(policy.resource)
            )


def _by_file(policies: Sequence[Policy], action: Action) -> Iterator[list[Policy]]:
    about = (policy for policy in policies if policy.action == action)
    return ([*group] for _, group in groupby(about, attrgetter("source")))


def _patterns(written: str) -> Iterator[tuple[str, str]]:
    """The pairs of an action and a resource that one pattern for both stands for: its first `*` may span the colon."""
    action, colon, resource = written.partition(":")
    yield action, resource if colon else "*"
    before, star, after = written.partition("*")
    if star and after and ":" not in before:
        yield f"{before}*", f"*{after}"
