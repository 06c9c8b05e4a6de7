"""What subscribers are told of sessions, their turns, steps and calls."""

from __future__ import annotations

from attrs import frozen

from ..event import Event
from .message import Message, ToolReply, ToolUse
from .session import Session, Turn

__all__ = [
    "CallEnded", "CallStarted", "ReasoningDelta", "SessionCompacted", "SessionCreated", "SessionEvent", "SessionIdle",
    "SessionNoted", "SessionRemoved", "SessionUpdated", "StepEnded", "StepStarted", "TextDelta", "TurnEnded",
    "TurnStarted",
]  # fmt: skip


@frozen
class SessionEvent(Event):
    session_id: str


@frozen
class SessionCreated(SessionEvent):
    type = "session.created"
    session: Session


@frozen
class SessionUpdated(SessionEvent):
    type = "session.updated"
    session: Session


@frozen
class SessionRemoved(SessionEvent):
    type = "session.removed"


@frozen
class SessionCompacted(SessionEvent):
    type = "session.compacted"
    summary: str


@frozen
class SessionNoted(SessionEvent):
    type = "session.noted"
    message: Message


@frozen
class SessionIdle(SessionEvent):
    """A turn has ended, and none is queued."""

    type = "session.idle"


@frozen
class TurnStarted(SessionEvent):
    type = "turn.started"
    turn: Turn


@frozen
class TurnEnded(SessionEvent):
    type = "turn.ended"
    turn: Turn


@frozen
class StepStarted(SessionEvent):
    type = "step.started"
    message_id: str
    agent: str | None
    model: str
    replay: bool


@frozen
class TextDelta(SessionEvent):
    type = "text.delta"
    message_id: str
    text: str


@frozen
class ReasoningDelta(SessionEvent):
    type = "reasoning.delta"
    message_id: str
    text: str


@frozen
class StepEnded(SessionEvent):
    """The model's whole message is stored. Its calls come next."""

    type = "step.ended"
    message: Message


@frozen
class CallStarted(SessionEvent):
    type = "call.started"
    call: ToolUse


@frozen
class CallEnded(SessionEvent):
    type = "call.ended"
    result: ToolReply
