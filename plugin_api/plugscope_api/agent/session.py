"""Sessions: conversations between a caller and an agent. Each prompt begins a turn, which is made of model steps."""

from __future__ import annotations

import builtins
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, Never, Protocol, Unpack, overload

from typing_extensions import TypeVar

from plugscope_runtime import Effect

from ..hooks import Hook
from ..operation import after_setup, remote
from ..port import Registration
from ..surface import PluginSurface, Surface
from .message import Attachment, Message
from .model import ModelError
from .model_hooks import (
    HTTP_REQUEST,
    HTTP_RESPONSE,
    MODEL_REQUEST,
    MODEL_SETTLED,
    RETRY,
    BeforeModel,
    HttpRequest,
    HttpResponse,
    Retry,
    SettledModel,
)
from .permission import Rule
from .session_errors import SessionError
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
from .session_records import Budget, PromptOptions, Reply, Session, Turn, TurnStatus, TurnStream

__all__ = ["PluginSessions", "SessionOperations", "Sessions"]

Out = TypeVar("Out", default=Any)
Output = type[Out] | Mapping[str, Any] | None
"""What a reply must be: a class, or a JSON Schema."""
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
        owner: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        key: str | None = None,
    ) -> Effect[Session, _Failure, Never]:
        """Begin a session. One that is created during a tool call is a child of that call's session.

        A child is bound by its parent's rules and agents, so its own `rules` can only deny. It has its parent's owner,
        and by default its metadata. With a `key` that the parent has had before, it is the child that was made then.
        """

    @remote
    def fork(
        self,
        id: str,
        *,
        at: str | None = None,
        title: str | None = None,
        owner: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Effect[Session, SessionError, Never]:
        """Begin a session with a copy of another's history, up to and including the message with the id `at`.

        A step is copied with all its results, or not at all. The copy has the same agent, model, rules and parent.

        By default it has the same title, owner and metadata too. It has the source's summary only if that covers
        nothing after `at`. Turns, usage and kept tool output stay with the source.
        """

    @remote
    def list(
        self,
        *,
        parent_id: str | None = None,
        owner: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> Effect[builtins.list[Session], SessionError, Never]:
        """The sessions that have no parent, or else the children of one. The last to be prompted comes first.

        Each has every item of `metadata` in its own. `after` is the `cursor` of the last session of the page before.

        Without a `limit`, it gives them all. Paging gives none twice: one that is created or prompted meanwhile goes to
        the front.
        """

    @remote
    def get(self, id: str) -> Effect[Session | None, Never, Never]:
        """The session with this id, if this Location has one."""

    @remote
    def update(
        self,
        id: str,
        *,
        agent: str | None = None,
        model: str | None = None,
        title: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Effect[Session, _Failure, Never]:
        """Switch agent or model from the next step on, change the title, or replace the metadata."""

    # Not remote: a remote caller could lift the rules that it was given.
    def set_rules(self, id: str, rules: Sequence[Rule]) -> Effect[Session, SessionError, Never]:
        """Replace a session's own rules, for it and its children, from their models' next calls on.

        A child keeps those that it inherits, and its own can only deny.
        """

    @remote
    @after_setup
    def remove(self, id: str) -> Effect[None, SessionError, Never]:
        """Interrupt a session, and erase it with its children: history, questions, stored events and tool output."""

    @remote
    def messages(
        self,
        id: str,
        *,
        role: Literal["user", "assistant", "tool"] | None = None,
        newest_first: bool = False,
        limit: int | None = None,
        after: int | None = None,
    ) -> Effect[builtins.list[Message], SessionError, Never]:
        """The history, with what compaction has hidden from the model.

        `after` is the `number` of the last message of the page before. Pages leave out a message while another may
        yet be stored ahead of it, so reading on from the last one misses nothing.
        """

    @remote
    def turns(
        self,
        id: str,
        *,
        status: TurnStatus | None = None,
        newest_first: bool = False,
        limit: int | None = None,
        after: str | None = None,
    ) -> Effect[builtins.list[Turn], SessionError, Never]:
        """The prompts that the session has taken. `after` is the id of the last turn of the page before."""

    @remote
    @after_setup
    def prompt(
        self, id: str, text: str, *, output: Output[Out] = None, **options: Unpack[PromptOptions]
    ) -> Effect[Reply[Out], _Failure, Never]:
        """Run a turn, after those that came before it, and return the reply. Cancelling this cancels the turn.

        ```python
        reply = await here.session.prompt(session.id, "Sort this ticket", output=Triage)
        print(reply.output.team, reply.usage.cost)
        ```

        With `output`, a class or a JSON Schema, the reply's `output` is an instance of the class, or JSON that fits the
        schema.

        Fails with a ModelError if the model gives no reply, and with `Interrupted`, BudgetExceeded, OutputError or
        another SessionError if the turn cannot end well. A defect in a hook or a protocol is raised as it is.
        """

    @remote
    @after_setup
    def send(
        self, id: str, text: str, *, output: Output[Any] = None, **options: Unpack[PromptOptions]
    ) -> Effect[Turn, _Failure, Never]:
        """As `prompt`, but return once it is stored. The turn runs by itself, and you can `wait` for it."""

    @remote
    @after_setup
    def stream(
        self, id: str, text: str, *, output: Output[Out] = None, **options: Unpack[PromptOptions]
    ) -> Effect[TurnStream[Out], _Failure, Never]:
        """As `send`, but give the turn's events, from its first to its TurnEnded.

        ```python
        async with await here.session.stream(session.id, "Hello") as events:
            async for event in events:
                if isinstance(event, TextDelta):
                    print(event.text, end="")
        ```

        They include each ToolProgress and PermissionAsked of the turn and its subagents, and a `Gap` for any that were
        lost. A failed turn ends the stream as any other does, and `TurnStream.reply` raises its error.

        If the turn is resumed, or the prompt has a `key` or steers, the stream needs stored events. The worker then
        stores the Location's events from there on.
        """

    # Neither of these is remote: they would take a remote caller's text past the `prompt` hooks.
    def note(
        self, id: str, text: str, *, attachments: Sequence[Attachment] = (), metadata: Mapping[str, Any] | None = None
    ) -> Effect[Message, SessionError, Never]:
        """Store a synthetic message, and run nothing. The model sees it at its next step, whenever that is.

        It outlasts an `interrupt`.
        """

    @after_setup
    def wake(
        self, id: str, text: str, *, output: Output[Any] = None, **options: Unpack[PromptOptions]
    ) -> Effect[Turn, _Failure, Never]:
        """As `send`, for a program's own words: the message is synthetic, and passes no `prompt` hook.

        Unless `steer` is False, it joins the turn that is running, if there is one.
        """

    @remote
    @after_setup
    def wait(self, id: str, turn_id: str, *, output: Output[Out] = None) -> Effect[Reply[Out], SessionError, Never]:
        """A turn's reply, whichever process runs it. Cancelling this only ends the wait.

        The reply's `output` is JSON, unless the class that it was asked for as is given again here.
        """

    @after_setup
    def settled(self, id: str | None = None) -> Effect[None, SessionError, Never]:
        """Wait until a session and its descendants are at rest, on every worker; or with no `id`, all on this one.

        At rest, no turn is running or due to, and no plugin here is handling an event, on which it might begin one. A
        hook, tool, command or handler must name a session other than its own, and waits only for turns.

        A plugin that reads a stream of events is given ten seconds for each.
        """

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
        output: Output[Out] = None,
        model: str | Sequence[str] | None = None,
        budget: Budget | None = None,
        caller: Any = None,
    ) -> Effect[Reply[Out], _Failure, Never]:
        """Ask a model once, with no tools, and store nothing. With `session_id`, it is shown that conversation."""


class Sessions(Surface, SessionOperations):
    """`here.session`: conversations, their turns and their history.

    ```python
    session = await here.session.create()
    reply = await here.session.prompt(session.id, "Review calc.py")
    ```
    """

    name = "session"


class PluginSessions(Sessions, PluginSurface):
    """`ctx.session`: holding conversations, and hooking their prompts and model requests.

    ```python
    def add_policy(event: StepContext) -> None:
        event.system.append("Never promise a refund.")

    await ctx.session.hook("context", add_policy)
    ```
    """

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
        """Run `hook` in every session, or only on the requests that go to the provider with this id.

        - "prompt": a prompt is about to be stored. See `BeforePrompt`.
        - "request": a model is about to be asked, for any reason. See `BeforeRequest`.
        - "context", "generate", "compaction", "title": the same, for one reason. See `StepContext`, `BeforeGenerate`,
          `BeforeCompaction` and `BeforeTitle`.
        - "model.request", "http.request", "http.response": an attempt is on its way. See `BeforeModel`, `HttpRequest`
          and `HttpResponse`.
        - "retry": an attempt has failed. See `Retry`.
        - "model.settled": an attempt has ended, however it did. See `SettledModel`.
        - "idle": a turn is about to end well. See `BeforeIdle`.

        Any but "model.settled" may refuse by raising a SessionError. "prompt" and "idle" take no `provider`.
        """
        if provider is None:
            return self._hook(name, hook)
        if name in ("prompt", "idle"):
            raise TypeError(f"the {name} hook is about no one request to a model, so it takes no provider")
        return self._hook(name, hook, lambda event: event.provider.id == provider)
