"""What a conversation is made of."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

from attrs import field, frozen

__all__ = [
    "Attachment", "CallStatus", "File", "Image", "Message", "Omission", "Part", "Reasoning", "Text", "ToolReply",
    "ToolUse", "Usage",
]  # fmt: skip

CallStatus = Literal["completed", "blocked", "unknown", "invalid", "denied", "failed", "crashed", "cancelled"]
"""How a tool call ended."""


@frozen
class Text:
    """Words from a user or a model.

    `provider_data`, here and on the other parts of a reply, is JSON text that the protocol keeps for itself: what the
    provider attached to the part. It goes back to the model that wrote it, and is in no listing.
    """

    text: str
    provider_data: str | None = field(default=None, kw_only=True, eq=False, repr=False)


@frozen
class Reasoning:
    """A model's thinking. Some providers want it back whole, with their `signature` or in its `redacted` form."""

    text: str
    signature: str | None = None
    redacted: str | None = None
    provider_data: str | None = field(default=None, kw_only=True, eq=False, repr=False)


@frozen
class Image:
    """A picture: the bytes of its file, and a `media_type` such as `image/png`."""

    media_type: str
    data: bytes = field(repr=lambda data: f"<{len(data)} bytes>")


@frozen
class File:
    """A document: the bytes of its file, and a `media_type` such as `application/pdf`.

    One in a text format, such as `text/csv`, must be UTF-8, and reaches every model as text.
    """

    media_type: str
    data: bytes = field(repr=lambda data: f"<{len(data)} bytes>")
    name: str = ""
    """What the model is told that it is called, such as `invoice.pdf`."""


Attachment = Text | Image | File
"""What may go with a prompt."""


@frozen
class ToolUse:
    """A model's request for a tool call. `input` is JSON text as the model wrote it, so it may be broken."""

    id: str
    tool: str
    input: str
    provider_data: str | None = field(default=None, kw_only=True, eq=False, repr=False)


@frozen
class ToolReply:
    """The one result of the ToolUse with this `id`."""

    id: str
    tool: str
    status: CallStatus
    content: str
    images: tuple[Image, ...] = ()
    files: tuple[File, ...] = ()
    metadata: Mapping[str, Any] = field(factory=dict, hash=False)
    """JSON that the tool gave for programs. No model is shown it."""


Part = Text | Reasoning | Image | File | ToolUse | ToolReply
"""One piece of a Message."""


@frozen
class Usage:
    """Tokens, and their cost in US dollars. `input` leaves out the cached tokens; `output` includes reasoning.

    `cost` is None if the price is not known, and so is that of a sum with any such tokens in it.
    """

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost: float | None = None

    def __add__(self, other: Usage) -> Usage:
        cost = None
        if self.cost is not None and other.cost is not None:
            cost = self.cost + other.cost
        elif self.cost != other.cost and _NOTHING in (self, other):
            cost = other.cost if self.cost is None else self.cost
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            cost,
        )


_NOTHING = Usage()


@frozen
class Omission:
    """Something that a provider refused, and that its model is no longer sent. `reason` is in the provider's words.

    `names` are those of the options or tools, or else the ids of the messages whose reasoning, images, files or
    whole content is left out. The stored history keeps all of it.
    """

    kind: Literal["option", "tool", "reasoning", "images", "files", "content"]
    names: tuple[str, ...]
    reason: str


@frozen
class Message:
    """One entry in a conversation. A `tool` message holds ToolReply parts.

    An `assistant` message says which `model` wrote it, and has the `omissions` that its request called for.
    `metadata` is JSON that came with a prompt, and no model is shown it. A `synthetic` message is a program's note.
    """

    role: Literal["user", "assistant", "tool"]
    parts: tuple[Part, ...]
    id: str = ""
    model: str | None = None
    usage: Usage | None = None
    metadata: Mapping[str, Any] = field(factory=dict, hash=False)
    synthetic: bool = False
    omissions: tuple[Omission, ...] = ()
    created: datetime | None = field(default=None, eq=False)
    """When it was stored, in UTC. None for one that is not stored, or that was stored with no time."""
    number: int | None = field(default=None, eq=False)
    """Its place in the history, from 0, as `session.messages` gives it. Pass it as `after` for the next page."""

    @property
    def text(self) -> str:
        """Its Text parts, joined."""
        return "".join(part.text for part in self.parts if isinstance(part, Text))
