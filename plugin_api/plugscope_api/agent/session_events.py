"""What subscribers are told of sessions, their turns, steps and calls."""

from __future__ import annotations

from attrs import field, frozen

from ..event import Event
from .message import Message, ToolReply, ToolUse
from .session_records import Session, Turn

__all__ = [
    "CallEnded", "CallStarted", "ReasoningDelta", "SessionCompacted", "SessionCreated", "SessionEvent", "SessionIdle",
    "SessionNoted", "SessionRemoved", "SessionUpdated", "StepEnded", "StepRetried", "StepStarted", "TextDelta",
    "TurnEnded", "TurnResumed", "TurnStarted", "TurnSuspended",
]  # fmt: skip


@frozen
class SessionEvent(Event):
    """The base of every event about one session."""

    session_id: str
    turn_id: str | None = field(default=None, kw_only=True, eq=False)
    """The turn that it is part of, if any."""


@frozen
class SessionCreated(SessionEvent):
    """A session has been created."""

    type = "session.created"
    session: Session


@frozen
class SessionUpdated(SessionEvent):
    """A session's agent, model, title, metadata or rules have changed."""

    type = "session.updated"
    session: Session


@frozen
class SessionRemoved(SessionEvent):
    """A session has been deleted, with its history."""

    type = "session.removed"


@frozen
class SessionCompacted(SessionEvent):
    """A summary has taken the place of older messages."""

    type = "session.compacted"
    summary: str
    """The summary's text."""


@frozen
class SessionNoted(SessionEvent):
    """A program has added a message to a session, as with `session.note`."""

    type = "session.noted"
    message: Message


@frozen
class SessionIdle(SessionEvent):
    """A turn has ended, and none is queued."""

    type = "session.idle"


@frozen
class _TurnEvent(SessionEvent):
    turn: Turn

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "turn_id", self.turn.id)  # even if another turn tells of it, as when it has joined


@frozen
class TurnStarted(_TurnEvent):
    """A turn has left the queue, and begun."""

    type = "turn.started"


@frozen
class TurnSuspended(_TurnEvent):
    """All of a turn's unfinished calls wait for answers, so it is stored, and runs on no worker until one comes."""

    type = "turn.suspended"


@frozen
class TurnResumed(_TurnEvent):
    """A suspended turn is running again."""

    type = "turn.resumed"


@frozen
class TurnEnded(_TurnEvent):
    """A turn has ended, however it did."""

    type = "turn.ended"


@frozen
class StepStarted(SessionEvent):
    """A model is about to be asked for its next message."""

    type = "step.started"
    message_id: str
    agent: str | None
    """The id of the agent that takes the step."""
    model: str
    """The id of the model that is asked."""
    replay: bool
    """Whether that model only replays a script."""


@frozen
class TextDelta(SessionEvent):
    """A piece of a model's text, as it arrives."""

    type = "text.delta"
    piece_of = "message_id"
    message_id: str
    text: str
    """The new piece."""


@frozen
class ReasoningDelta(SessionEvent):
    """A piece of a model's reasoning, as it arrives."""

    type = "reasoning.delta"
    piece_of = "message_id"
    message_id: str
    text: str
    """The new piece."""


@frozen
class StepRetried(SessionEvent):
    """An attempt at a message failed, or did not fit the `output`. Drop the deltas that it has sent so far."""

    type = "step.retried"
    message_id: str
    model: str
    """The id of the model that is asked next."""


@frozen
class StepEnded(SessionEvent):
    """The model's whole message is stored. Its calls come next."""

    type = "step.ended"
    message: Message


@frozen
class CallStarted(SessionEvent):
    """A model's tool call is about to go through the hooks, schemas and permissions."""

    type = "call.started"
    call: ToolUse
    """The call, as the model wrote it."""


@frozen
class CallEnded(SessionEvent):
    """The result of a model's tool call has been stored."""

    type = "call.ended"
    result: ToolReply
    """The result, as the model will read it."""
