"""What a call would do, the rules that judge it, and what it asks a person."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from attrs import field, frozen, validators

Verdict = Literal["allow", "ask", "deny"]
VERDICTS = validators.in_(("allow", "ask", "deny"))
_TEXT = validators.instance_of(str)


@frozen
class Rule:
    """A permission rule: whether an action on a resource is allowed, asked about or denied.

    ```python
    Rule("shell", "git diff *", "allow")
    ```
    """

    action: str = field(validator=_TEXT)
    """A pattern for the whole action, in which `*` is any text and `?` one character."""
    resource: str = field(validator=_TEXT)
    """Such a pattern for the resource."""
    effect: Verdict = field(validator=VERDICTS)
    """The verdict where both match. Of the rules that match, the last counts."""
    source: str | None = None
    """Where it was written."""
    trusted: bool = True
    """Whether it may allow. If not, it can only make the verdict of the rules before it stricter."""

    @property
    def id(self) -> str:
        """Its action and resource: a later rule with the same takes its place."""
        return f"{self.action} {self.resource}"

    def __str__(self) -> str:
        return f"{self.effect} {self.action} {self.resource!r}" + (f" ({self.source})" if self.source else "")


@frozen
class Access:
    """One thing that a call would do: an action on a resource. `Tool.resources` can give these."""

    action: str
    """What it would do, such as "read", "edit" or "shell"."""
    resource: str | Path
    """What it would do that to. A Path is judged by where it really leads."""
    opaque: bool = False
    """Whether the tool could not tell all that the resource would do, so that no pattern can vouch for it."""
    aliases: tuple[str, ...] = ()
    """Other spellings of a text resource. They need not be allowed, but a rule that asks or denies one applies."""
    resembles: Callable[[str], bool] | None = field(default=None, kw_only=True)
    """Given a rule's pattern that the text does not match, says whether it might do that anyway. If so, it asks."""
    folders: tuple[str, ...] = field(default=(), kw_only=True)
    """Where it may be done, if that changes its meaning and is not just the Location's directory."""
    basis: Literal["declared", "inferred", "guessed"] = field(default="declared", kw_only=True)
    """How sure the tool is that the call would do this.

    Unless it is "declared", only a rule that singles it out applies. If it is "guessed", even that only asks.
    """


@frozen
class Decision:
    """What the rules say of one action on one resource, and the rule that says it."""

    action: str
    """The action that was judged."""
    resource: str
    """The resource that it was on."""
    effect: Verdict
    """The verdict."""
    rule: Rule
    folders: tuple[str, ...] = ()
    """Where a command may run, if not just in the Location's directory. An "always" covers no other folder."""

    @property
    def key(self) -> tuple[str, str, tuple[str, ...]]:
        """What was judged, without the verdict."""
        return self.action, self.resource, self.folders


@frozen
class FormOption:
    """One answer that a FormField suggests."""

    label: str
    """The answer, in a few words."""
    description: str = ""
    """What choosing it means."""


@frozen
class FormField:
    """One thing that a call asks a person. They may choose among its `options`, or answer in their own words."""

    question: str
    """What to ask."""
    header: str = ""
    """A short title."""
    options: tuple[FormOption, ...] = ()
    """The answers to suggest."""
    multiple: bool = False
    """Whether it takes several answers."""
