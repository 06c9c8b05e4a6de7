"""Permission rules, what a tool call asks for, and the questions that are put to a person."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, Never, Protocol

from attrs import define, field, frozen, setters, validators

from plugscope_runtime import Effect

from ..domain import Domain, Editor
from ..event import Event
from ..hooks import Hook, HookPoint
from ..operation import remote
from ..port import Registration
from ..surface import Surface, Transformer

__all__ = [
    "RULES", "Access", "Answer", "Decision", "Evaluation", "PermissionAnswered", "PermissionAsked",
    "PermissionOperations", "Permissions", "PluginPermissions", "Question", "Reject", "Rule", "RuleEditor",
    "UnknownQuestion",
]  # fmt: skip

Verdict = Literal["allow", "ask", "deny"]
Answer = Literal["once", "always", "reject"]
"""What a person can say to a Question."""
_VERDICTS = validators.in_(("allow", "ask", "deny"))
_TEXT = validators.instance_of(str)


@frozen
class Rule:
    """A permission rule: whether an action on a resource is allowed, asked about or denied.

    `action` and `resource` are anchored patterns. `source` says where the rule was written.

    A rule that is not `trusted` can make the verdict of the rules before it stricter, and never looser.
    """

    action: str = field(validator=_TEXT)
    resource: str = field(validator=_TEXT)
    effect: Verdict = field(validator=_VERDICTS)
    source: str | None = None
    trusted: bool = True

    @property
    def id(self) -> str:
        """Its action and resource: a later rule with the same takes its place."""
        return f"{self.action} {self.resource}"

    def __str__(self) -> str:
        return f"{self.effect} {self.action} {self.resource!r}" + (f" ({self.source})" if self.source else "")


class RuleEditor(Editor[Rule]):
    """What a transform of `ctx.permission` is given."""

    def add(self, record: Rule, /) -> None:
        """Add a rule at the end, where it wins over those before it."""
        if isinstance(record, Rule):
            self.remove(record.id)
        super().add(record)


RULES = Domain("permission", Rule, RuleEditor, guarded=True)
"""Plugins' own rules. They come after the defaults and before config."""


@frozen
class Access:
    """One thing that a call would do. A Path is resolved before it is judged.

    `opaque` says that the tool could not tell all that the resource would do, so no pattern can vouch for it.
    `aliases` are other spellings of a text resource. They need no allowing, but a narrow ask or deny of one binds.
    """

    action: str
    resource: str | Path
    opaque: bool = False
    aliases: tuple[str, ...] = ()


@frozen
class Decision:
    """What the rules say of one action on one resource, and the rule that says it."""

    action: str
    resource: str
    effect: Verdict
    rule: Rule


@define(on_setattr=setters.validate)
class Evaluation:
    """The verdict on one action of a call. A hook may change `effect`, and say why in `message`."""

    action: str
    resources: Sequence[str]
    effect: Verdict = field(validator=_VERDICTS)
    message: str | None
    tool: str
    call_id: str
    session_id: str | None
    agent: str | None
    caller: Any


@frozen
class Question:
    """A call that waits for a person. One answer settles all its `needs`."""

    id: str
    tool: str
    needs: tuple[Decision, ...]
    call_id: str
    session_id: str | None = None
    agent: str | None = None
    caller: Any = None
    input: Any = field(default=None, hash=False)
    """The call's JSON input, as the hooks left it. The answer covers this input alone."""


@frozen
class Reject:
    """What an `ask=` callback returns in place of "reject", to tell the model why."""

    message: str


class UnknownQuestion(LookupError):
    """The question has been answered or withdrawn, or was never asked."""


@frozen
class PermissionAsked(Event):
    """The event of a Question being put."""

    type = "permission.asked"
    question: Question


@frozen
class PermissionAnswered(Event):
    """The event of a Question being answered or withdrawn."""

    type = "permission.answered"
    question: Question
    answer: Literal["once", "always", "reject", "withdrawn"]


EVALUATE = HookPoint("permission.evaluate", Evaluation)


class PermissionOperations(Protocol):
    """The operations of `ctx.permission`."""

    @remote
    def list(self, *, session_id: str | None = None) -> Effect[builtins.list[Question], Never, Never]:
        """The questions that are waiting, oldest first."""

    @remote
    def reply(self, id: str, answer: Answer, *, message: str | None = None) -> Effect[None, UnknownQuestion, Never]:
        """Answer a question. With "reject", `message` goes to the model."""

    @remote
    def saved(self) -> Effect[builtins.list[tuple[str, str]], Never, Never]:
        """Each action and resource that was answered with "always" in this Location."""

    @remote
    def forget(self, action: str | None = None, resource: str | None = None) -> Effect[None, Never, Never]:
        """Take back an "always": one, all those for an action, or all."""


class Permissions(Surface, PermissionOperations):
    """`here.permission`: the questions that wait for a person, and what people have allowed for good."""

    name = "permission"


class PluginPermissions(Permissions, Transformer[RuleEditor]):
    """`ctx.permission`: as `Permissions`, and a plugin can add rules and hook each verdict."""

    domain = RULES
    points = MappingProxyType({"evaluate": EVALUATE})

    def hook(self, name: Literal["evaluate"], hook: Hook[Evaluation], /) -> Effect[Registration, Never, Never]:
        """Run `hook` on each action of every call that no rule denies."""
        return self._hook(name, hook)
