"""What a conversation is made of."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from attrs import field, frozen

__all__ = ["CallStatus", "Image", "Message", "Part", "Reasoning", "Text", "ToolReply", "ToolUse", "Usage"]

CallStatus = Literal["completed", "blocked", "unknown", "invalid", "denied", "failed", "crashed", "cancelled"]


@frozen
class Text:
    text: str


@frozen
class Reasoning:
    """A model's thinking. Some providers want it back whole, with their `signature` or in its `redacted` form."""

    text: str
    signature: str | None = None
    redacted: str | None = None


@frozen
class Image:
    media_type: str
    data: bytes = field(repr=lambda data: f"<{len(data)} bytes>")


@frozen
class ToolUse:
    """A model's request for a tool call. `input` is JSON text as the model wrote it, so it may be broken."""

    id: str
    tool: str
    input: str


@frozen
class ToolReply:
    """The one result of the ToolUse with this `id`."""

    id: str
    tool: str
    status: CallStatus
    content: str
    images: tuple[Image, ...] = ()


Part = Text | Reasoning | Image | ToolUse | ToolReply


@frozen
class Usage:
    """Tokens, and their cost in US dollars. `input` leaves out the cached tokens; `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost: float = 0.0

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.cost + other.cost,
        )


@frozen
class Message:
    """A `tool` message holds ToolReply parts. An `assistant` message says which `model` wrote it.

    `metadata` is JSON that came with a prompt, and no model is shown it. A `synthetic` message is a program's note.
    """

    role: Literal["user", "assistant", "tool"]
    parts: tuple[Part, ...]
    id: str = ""
    model: str | None = None
    usage: Usage | None = None
    metadata: Mapping[str, Any] = field(factory=dict, hash=False)
    synthetic: bool = False

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))
