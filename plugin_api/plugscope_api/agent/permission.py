"""Permission rules, what a tool call asks for, and the questions that are put to a person."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, Never, Protocol

from attrs import define, field, frozen, setters

from plugscope_runtime import Effect

from ..domain import Domain, Editor
from ..event import Event
from ..hooks import Hook, HookPoint
from ..operation import remote
from ..port import Registration
from ..surface import Surface, Transformer
from .access import VERDICTS, Access, Decision, FormField, FormOption, Rule
from .access import Verdict as Verdict
from .tool_call import Denied

__all__ = [
    "RULES", "Access", "Answer", "Answers", "Decision", "Evaluation", "FormField", "FormOption", "InvalidAnswers",
    "PermissionAnswered", "PermissionAsked", "PermissionOperations", "Permissions", "PluginPermissions", "Question",
    "Reject", "Rule", "RuleEditor", "UnknownQuestion",
]  # fmt: skip

Answer = Literal["once", "always", "reject"]
"""What a person can say to a Question: allow this call, allow it and remember that, or refuse it."""


class RuleEditor(Editor[Rule]):
    """What a transform of `ctx.permission` is given."""

    def add(self, record: Rule, /) -> None:
        """Add a rule at the end, where it wins over those before it."""
        if isinstance(record, Rule):
            self.remove(record.id)
        super().add(record)


RULES = Domain("permission", Rule, RuleEditor, guarded=True)
"""Plugins' own rules. They come after the defaults and before config."""


@define(on_setattr=setters.validate)
class Evaluation:
    """The event of the `evaluate` hook: the verdict on one action of a call, which a hook may change."""

    action: str
    """What the call would do, such as "edit"."""
    resources: Sequence[str]
    """What it would do that to."""
    effect: Verdict = field(validator=VERDICTS)
    """The verdict so far. A hook may change it, and say why in `message`."""
    message: str | None
    """With "deny" it goes to the model, and with "ask" to the person."""
    tool: str
    """The id of the tool that is called."""
    call_id: str
    session_id: str | None
    agent: str | None
    """The id of the agent whose rules apply, if any."""
    caller: Any
    """The JSON value by which the application said who is asking."""
    input: Any = None
    """A copy of the call's JSON input."""


@frozen
class Question:
    """A call that waits for a person. It asks either for permission or, if it has a `form`, for information."""

    id: str
    tool: str
    """The id of the tool that is called."""
    needs: tuple[Decision, ...]
    """What the rules say to ask about. One answer settles them all."""
    call_id: str
    session_id: str | None = None
    agent: str | None = None
    """The id of the agent whose rules apply, if any."""
    caller: Any = None
    """The JSON value by which the application said who is asking."""
    input: Any = field(default=None, hash=False)
    """The call's JSON input, as the hooks left it. The answer covers this input alone."""
    message: str | None = None
    """What `evaluate` hooks said of it."""
    form: tuple[FormField, ...] = ()
    """What the call wants to be told. Answer with `permission.answer`, or return `Answers` from a callback."""


@frozen
class Reject:
    """What an `ask=` callback returns in place of "reject", to tell the model why."""

    message: str
    """What the model is told."""


@frozen
class Answers:
    """What an `ask=` callback returns for a Question that has a `form`."""

    values: Sequence[str | Sequence[str]]
    """For each field, its answer or its answers. With none, the field is left unanswered.

    An answer need not be one of the field's options.
    """


class InvalidAnswers(ValueError):
    """The answers do not fit the question's form, or it has none."""


class UnknownQuestion(LookupError):
    """The question has been answered or withdrawn, or was never asked."""


@frozen
class PermissionAsked(Event):
    """A Question has been put."""

    type = "permission.asked"
    question: Question


@frozen
class PermissionAnswered(Event):
    """A Question has been answered or withdrawn."""

    type = "permission.answered"
    question: Question
    answer: Literal["once", "always", "reject", "withdrawn"]
    """What was said, or "withdrawn" if the call no longer waits."""


EVALUATE = HookPoint("permission.evaluate", Evaluation)


class PermissionOperations(Protocol):
    """The operations of `ctx.permission`."""

    @remote
    def list(
        self,
        *,
        session_id: str | None = None,
        owner: str | None = None,
        tool: str | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> Effect[builtins.list[Question], Never, Never]:
        """The waiting questions, oldest first: all, or those of a session and its children, an owner or a tool.

        `after` is the last id of the page before, whether or not that question still waits.
        """

    @remote
    def reply(self, id: str, answer: Answer, *, message: str | None = None) -> Effect[None, UnknownQuestion, Never]:
        """Answer a question. With "reject", `message` goes to the model.

        For a question with a `form`, "reject" denies the call, and "once" leaves its fields unanswered, but for the
        first, which `message` answers.
        """

    @remote
    def answer(
        self, id: str, answers: Sequence[str | Sequence[str]]
    ) -> Effect[None, UnknownQuestion | InvalidAnswers, Never]:
        """Fill in a question's `form`: for each field, its answer or its answers. This never gives a permission."""

    def require(self, action: str, /, *resources: str | Path | Access) -> Effect[None, Denied, Never]:
        """As `ToolCall.require`, for the call that the running code is part of. OpenCode calls it `assert`."""

    @remote
    def saved(self) -> Effect[builtins.list[tuple[str, str]], Never, Never]:
        """Each action and resource that was answered with "always", and any folder, as in `ls (in src)`."""

    @remote
    def forget(self, action: str | None = None, resource: str | None = None) -> Effect[None, Never, Never]:
        """Take back an "always": one, all those for an action, or all."""


class Permissions(Surface, PermissionOperations):
    """`here.permission`: the questions that wait for a person, and what people have allowed for good."""

    name = "permission"


class PluginPermissions(Permissions, Transformer[RuleEditor]):
    """`ctx.permission`: adding rules, hooking each verdict, and answering the questions that wait for a person."""

    domain = RULES
    points = MappingProxyType({"evaluate": EVALUATE})

    def hook(self, name: Literal["evaluate"], hook: Hook[Evaluation], /) -> Effect[Registration, Never, Never]:
        """Run `hook` on each action of every call that no rule denies."""
        return self._hook(name, hook)
