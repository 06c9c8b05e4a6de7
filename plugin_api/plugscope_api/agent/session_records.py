"""What the operations of sessions take and give."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Generic, Literal, Protocol, Self, TypedDict

from attrs import field, frozen, validators
from typing_extensions import TypeVar

from ..event import Event
from .message import Attachment, Usage
from .permission import Rule

__all__ = ["Budget", "PromptOptions", "Reply", "Session", "Turn", "TurnStatus", "TurnStream"]

TurnStatus = Literal["queued", "running", "suspended", "completed", "failed", "crashed", "cancelled", "joined"]
"""How a turn stands. It has ended unless it is one of the first three.

- "queued": it waits for the turns before it, or for a worker.
- "running": a worker is running it.
- "suspended": all its unfinished calls wait for a person, so it runs on no worker.
- "completed": it has a reply.
- "failed": it ended with a typed error, such as a ModelError or a hook's refusal.
- "crashed": a hook or a protocol had a defect, or its process died.
- "cancelled": it was interrupted, its caller was cancelled, or the Host closed.
- "joined": its prompt steered another turn, whose reply it shares.
"""
Out = TypeVar("Out", covariant=True, default=Any)


@frozen
class Session:
    """A conversation between a caller and an agent."""

    id: str
    agent: str | None
    """The id of the agent that it uses, if one was chosen."""
    model: str | None
    """The model that it uses. Without one, its agent's is used, or else the default."""
    title: str | None
    """What to call it in a list. Unless one is given, its first prompt gives it one."""
    created: datetime
    """When it was created."""
    updated: datetime
    """When it was last prompted."""
    parent_id: str | None = None
    depth: int = 0
    """How many sessions are above it."""
    rules: tuple[Rule, ...] = ()
    """The permission rules that bind it: its ancestors', and then its own."""
    ancestors: tuple[str, ...] = ()
    """The ids of the agents of the sessions above it."""
    owner: str | None = None
    """Whose it is, such as an end user's id. It never changes, and its children have the same."""
    metadata: Mapping[str, Any] = field(factory=dict, hash=False)
    """JSON for programs, by which sessions can be listed. No model is shown it."""
    usage: Usage = field(factory=Usage, eq=False)
    """The total of all its model requests, of every kind. Each child has its own.

    One that was prompted in the store's format 1 counts only later requests, and its cost is None.
    """
    cursor: str = field(default="", eq=False)
    """Its place in `session.list` when it was read. Pass it as `after` for the next page."""


@frozen
class Reply(Generic[Out]):
    """The result of a turn: the model's last words, and what the whole turn used."""

    text: str
    """The text of the model's last message."""
    model: str
    """The id of the model that answered."""
    usage: Usage
    """What the turn's own requests used, with those that failed, and without its subagents'."""
    steps: int = 1
    """How many steps the turn took. A step is one message of the model's, with its tool calls."""
    finish: Literal["stop", "length", "refusal", "steps", "rejected"] = "stop"
    """Why it ended. "steps" is the agent's step limit, and "rejected" a person refusing a call, with no message."""
    replay: bool = False
    """Whether it came from a script, and no model was asked."""
    output: Out = None  # type: ignore[assignment]
    """The answer as the `output` that was asked for: an instance of that class, or else JSON. Otherwise None."""


@frozen
class Turn:
    """One prompt, and all that the agent does to answer it."""

    id: str
    session_id: str
    text: str
    """The prompt's text, as the hooks left it. A compaction has none."""
    status: TurnStatus
    """How it stands."""
    reply: Reply | None = None
    """Its reply, if it is "completed". The reply's `output` is JSON."""
    error: str | None = None
    """Why it failed or crashed."""
    joined: str | None = None
    """The id of the turn that its prompt steered, if it is `joined`."""
    created: datetime | None = field(default=None, eq=False)
    """When its prompt was stored. None if it was stored in format 1."""
    ended: datetime | None = field(default=None, eq=False)
    """When it ended, if it has."""
    error_type: str | None = None
    """The name of the class of the typed error that a `failed` turn ended with, such as `BudgetExceeded`."""
    synthetic: bool = False
    """Whether a program began it, with `wake`."""


@frozen
class Budget:
    """The most that a turn may use, with its subagents and compaction.

    A turn that passes it ends with BudgetExceeded, even on its last reply. A request of unknown price passes a `cost`.

    If a provider reports no tokens, an estimate is charged.
    """

    tokens: int | None = field(default=None, validator=validators.optional(validators.gt(0)))
    """Tokens of every kind: input, output and cached."""
    cost: float | None = field(default=None, validator=validators.optional(validators.gt(0)))
    """US dollars."""


class PromptOptions(TypedDict, total=False):
    """The options that `prompt`, `send`, `stream` and `wake` share."""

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
    """Makes a retry safe. A key that the session has seen starts nothing, and gives the outcome of its first turn."""
    metadata: Mapping[str, Any] | None
    """JSON to store with the prompt's message. No model is shown it."""
    steer: bool
    """Whether to join the running turn before its next step, and share its reply. Its own Turn then ends "joined".

    It joins only a turn with the same `agent` and `caller`, and the same `model`, `output` and `budget` if it names
    any. Otherwise, or past that turn's step limit, it queues.
    """


class TurnStream(Protocol[Out]):
    """One turn's events, in order, whichever workers run it. The last is its TurnEnded.

    Closing it, or leaving its `async with`, only ends the reading: the turn goes on.
    """

    @property
    def turn(self) -> Turn:
        """The turn, as of the last event that was read."""

    async def reply(self) -> Reply[Out]:
        """Skip the events that are left, and give the reply. Raises what `session.wait` fails with."""

    def close(self) -> None:
        """Read no more."""

    def __aiter__(self) -> Self: ...
    async def __anext__(self) -> Event: ...
    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *exception: object) -> None: ...
