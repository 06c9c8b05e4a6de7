"""Sessions: conversations between a caller and an agent. Each prompt begins a turn, which is made of model steps."""

from __future__ import annotations

import builtins
from collections.abc import Mapping, Sequence
from datetime import datetime
from types import MappingProxyType
from typing import Any, Generic, Literal, Never, Protocol, TypedDict, overload

from attrs import field, frozen, validators
from typing_extensions import TypeVar

from plugscope_runtime import Effect

from ..hooks import Hook
from ..operation import after_setup, remote
from ..port import Registration
from ..surface import PluginSurface, Surface
from .message import Attachment, Message, Usage
from .model import (
    HTTP_REQUEST,
    HTTP_RESPONSE,
    MODEL_REQUEST,
    MODEL_SETTLED,
    RETRY,
    BeforeModel,
    HttpRequest,
    HttpResponse,
    ModelError,
    Retry,
    SettledModel,
)
from .permission import Rule
from .session_errors import SessionError as SessionError
from .session_hooks import (
    COMPACTION,
    CONTEXT,
    GENERATE,
    IDLE,
    PROMPT,
    REQUEST,
    TITLE,
    BeforeCompaction,
    BeforeGenerate,
    BeforeIdle,
    BeforePrompt,
    BeforeRequest,
    BeforeTitle,
    StepContext,
)

__all__ = ["Budget", "PluginSessions", "PromptOptions", "Reply", "Session", "SessionOperations", "Sessions", "Turn"]

TurnStatus = Literal["queued", "running", "suspended", "completed", "failed", "crashed", "cancelled", "joined"]
Out = TypeVar("Out", default=Any)
Out_co = TypeVar("Out_co", covariant=True, default=Any)


@frozen
class Budget:
    """The most that a turn may use, with its subagents and compaction. One that passes it ends with BudgetExceeded."""

    tokens: int | None = field(default=None, validator=validators.optional(validators.gt(0)))
    """Tokens of every kind: input, output and cached."""
    cost: float | None = field(default=None, validator=validators.optional(validators.gt(0)))
    """US dollars."""


@frozen
class Session:
    """A conversation between a caller and an agent.

    Without a `model`, its agent's is used, or else the default. `ancestors` are the agents above a child session.
    """

    id: str
    agent: str | None
    model: str | None
    title: str | None
    created: datetime
    updated: datetime
    parent_id: str | None = None
    depth: int = 0
    rules: tuple[Rule, ...] = ()
    ancestors: tuple[str, ...] = ()


@frozen
class Reply(Generic[Out_co]):
    """The model's last words, and what the whole turn used."""

    text: str
    model: str
    usage: Usage
    steps: int = 1
    finish: Literal["stop", "length", "refusal", "steps", "rejected"] = "stop"
    """Why it ended. "steps" is the agent's step limit, and "rejected" a person refusing a call, with no message."""
    replay: bool = False
    output: Out_co = None  # type: ignore[assignment]
    """The answer as the `output` that was asked for: an instance of that class, or else JSON. Otherwise None."""


@frozen
class Turn:
    """One prompt, and how it stands. A typed error is `failed`; a defect or the death of its process is `crashed`.

    A prompt that steered another turn is `joined`, and has that turn's id in `joined`.
    """

    id: str
    session_id: str
    text: str
    status: TurnStatus
    reply: Reply | None = None
    error: str | None = None
    joined: str | None = None
    created: datetime | None = field(default=None, eq=False)
    """When its prompt was stored. None in a turn that plugscope 0.1 stored."""
    ended: datetime | None = field(default=None, eq=False)
    """When it ended, if it has."""
    error_type: str | None = None
    """The name of the class of the typed error that a `failed` turn ended with, such as `BudgetExceeded`."""


class PromptOptions(TypedDict, total=False):
    """The options that `prompt`, `send` and `stream` share."""

    attachments: Sequence[Attachment]
    """More parts of the prompt, after its text."""
    agent: str | None
    """The agent for this turn alone."""
    model: str | Sequence[str] | None
    """The model for this turn alone. Those of a list are tried in order, on errors that another could avoid."""
    budget: Budget | None
    """The most that the turn may use."""
    caller: Any
    """JSON that says for whom the turn acts. Hooks and tools find it in their `origin`."""
    key: str | None
    """A key that the session has seen starts nothing, and gives the outcome of the turn that it came with."""
    metadata: Mapping[str, Any] | None
    """JSON to store with the prompt's message. No model is shown it."""
    steer: bool
    """Whether to join the running turn before its next step, and share its reply, if that runs with these options."""


_Failure = SessionError | ModelError
_Registered = Effect[Registration, Never, Never]


class SessionOperations(Protocol):
    """The operations of `ctx.session`."""

    @remote
    def create(
        self,
        *,
        agent: str | None = None,
        model: str | None = None,
        title: str | None = None,
        rules: Sequence[Rule] = (),
        parent_id: str | None = None,
    ) -> Effect[Session, _Failure, Never]:
        """Begin a session. One that is created during a tool call is a child of that call's session.

        A child is bound by its parent's rules and agents, so its own `rules` can only deny.
        """

    @remote
    def list(self, *, parent_id: str | None = None) -> Effect[builtins.list[Session], Never, Never]:
        """The sessions that have no parent, or else the children of one. The last to be prompted comes first."""

    @remote
    def get(self, id: str) -> Effect[Session | None, Never, Never]:
        """The session with this id, if this Location has one."""

    @remote
    def update(
        self, id: str, *, agent: str | None = None, model: str | None = None, title: str | None = None
    ) -> Effect[Session, _Failure, Never]:
        """Switch agent or model from the next step on, or change the title."""

    # Not remote: a remote caller could lift the rules that it was given.
    def set_rules(self, id: str, rules: Sequence[Rule]) -> Effect[Session, SessionError, Never]:
        """Replace a session's own rules, for it and its children, from their models' next calls on.

        A child keeps those that it inherits, and its own can only deny.
        """

    @remote
    @after_setup
    def remove(self, id: str) -> Effect[None, SessionError, Never]:
        """Interrupt a session, and delete it with its history and its children."""

    @remote
    def messages(self, id: str) -> Effect[builtins.list[Message], SessionError, Never]:
        """The whole history, with what compaction has hidden from the model."""

    @remote
    def turns(self, id: str) -> Effect[builtins.list[Turn], SessionError, Never]:
        """Every prompt that the session has taken, oldest first."""

    @remote
    @after_setup
    def prompt(
        self,
        id: str,
        text: str,
        *,
        output: type[Out] | Mapping[str, Any] | None = None,
        attachments: Sequence[Attachment] = (),
        agent: str | None = None,
        model: str | Sequence[str] | None = None,
        budget: Budget | None = None,
        caller: Any = None,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        steer: bool = False,
    ) -> Effect[Reply[Out], _Failure, Never]:
        """Run a turn, after those that came before it, and return the reply. Cancelling this cancels the turn.

        `agent` and `model` hold for this turn alone. A `key` that the session has seen starts nothing, and gives the
        outcome of the turn that it came with. With `steer`, it joins the running turn before its next step, if one
        has the same `agent` and `caller`, and shares its reply.
        """

    @remote
    @after_setup
    def send(
        self,
        id: str,
        text: str,
        *,
        output: type[Out] | Mapping[str, Any] | None = None,
        attachments: Sequence[Attachment] = (),
        agent: str | None = None,
        model: str | Sequence[str] | None = None,
        budget: Budget | None = None,
        caller: Any = None,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        steer: bool = False,
    ) -> Effect[Turn, _Failure, Never]:
        """As `prompt`, but return once it is stored. The turn runs by itself: follow its events, or `wait` for it."""

    # Not remote: it would take a remote caller's text past the `prompt` hooks.
    def note(
        self, id: str, text: str, *, attachments: Sequence[Attachment] = (), metadata: Mapping[str, Any] | None = None
    ) -> Effect[Message, SessionError, Never]:
        """Store a synthetic message, and run nothing. The model sees it at its next step, whenever that is."""

    @remote
    @after_setup
    def wait(
        self, id: str, turn_id: str, *, output: type[Out] | Mapping[str, Any] | None = None
    ) -> Effect[Reply[Out], SessionError, Never]:
        """A turn's reply, whichever process runs it. Cancelling this only ends the wait."""

    @remote
    @after_setup
    def interrupt(self, id: str) -> Effect[None, SessionError, Never]:
        """Cancel the running turn and the queued ones, and return once that is recorded."""

    @after_setup
    def recover(self) -> Effect[None, Never, Never]:
        """Take over the turns here whose process has died: end those that had begun, and run the rest."""

    @remote
    @after_setup
    def compact(self, id: str, *, caller: Any = None) -> Effect[Reply, _Failure, Never]:
        """Put a summary, which is the reply, in place of all that has been said. It queues as a prompt does."""

    @remote
    @after_setup
    def generate(
        self,
        text: str,
        *,
        session_id: str | None = None,
        system: str | None = None,
        output: type[Out] | Mapping[str, Any] | None = None,
        model: str | Sequence[str] | None = None,
        budget: Budget | None = None,
        caller: Any = None,
    ) -> Effect[Reply[Out], _Failure, Never]:
        """Ask a model once, with no tools, and store nothing. With `session_id`, it is shown that conversation."""


class Sessions(Surface, SessionOperations):
    """`here.session`: conversations, their turns and their history.

    session = await here.session.create()
    reply = await here.session.prompt(session.id, "Review calc.py")
    """

    name = "session"


class PluginSessions(Sessions, PluginSurface):
    """`ctx.session`: as `Sessions`, and a plugin can hook prompts and model requests."""

    points = MappingProxyType(
        {
            "prompt": PROMPT,
            "request": REQUEST,
            "context": CONTEXT,
            "generate": GENERATE,
            "compaction": COMPACTION,
            "title": TITLE,
            "idle": IDLE,
            "model.request": MODEL_REQUEST,
            "model.settled": MODEL_SETTLED,
            "http.request": HTTP_REQUEST,
            "http.response": HTTP_RESPONSE,
            "retry": RETRY,
        }
    )

    @overload
    def hook(self, name: Literal["prompt"], hook: Hook[BeforePrompt], /) -> _Registered: ...
    @overload
    def hook(self, name: Literal["idle"], hook: Hook[BeforeIdle], /) -> _Registered: ...
    @overload
    def hook(
        self, name: Literal["request"], hook: Hook[BeforeRequest], /, *, provider: str | None = None
    ) -> _Registered: ...
    @overload
    def hook(
        self, name: Literal["context"], hook: Hook[StepContext], /, *, provider: str | None = None
    ) -> _Registered: ...
    @overload
    def hook(
        self, name: Literal["generate"], hook: Hook[BeforeGenerate], /, *, provider: str | None = None
    ) -> _Registered: ...
    @overload
    def hook(
        self, name: Literal["compaction"], hook: Hook[BeforeCompaction], /, *, provider: str | None = None
    ) -> _Registered: ...
    @overload
    def hook(
        self, name: Literal["title"], hook: Hook[BeforeTitle], /, *, provider: str | None = None
    ) -> _Registered: ...
    @overload
    def hook(
        self, name: Literal["model.request"], hook: Hook[BeforeModel], /, *, provider: str | None = None
    ) -> _Registered: ...
    @overload
    def hook(
        self, name: Literal["model.settled"], hook: Hook[SettledModel], /, *, provider: str | None = None
    ) -> _Registered: ...
    @overload
    def hook(
        self, name: Literal["http.request"], hook: Hook[HttpRequest], /, *, provider: str | None = None
    ) -> _Registered: ...
    @overload
    def hook(
        self, name: Literal["http.response"], hook: Hook[HttpResponse], /, *, provider: str | None = None
    ) -> _Registered: ...
    @overload
    def hook(self, name: Literal["retry"], hook: Hook[Retry], /, *, provider: str | None = None) -> _Registered: ...
    def hook(self, name: str, hook: Hook[Any], /, *, provider: str | None = None) -> _Registered:
        """Run `hook` in every session, or only on the requests that go to the provider with this id."""
        if provider is None:
            return self._hook(name, hook)
        if name in ("prompt", "idle"):
            raise TypeError(f"the {name} hook is about no one request to a model, so it takes no provider")
        return self._hook(name, hook, lambda event: event.provider.id == provider)
