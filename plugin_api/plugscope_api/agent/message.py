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
"""How a tool call ended.

- "completed": the tool gave a result.
- "blocked", "unknown", "invalid", "denied": it was refused. See `Blocked`, `UnknownTool`, `InvalidInput` and `Denied`.
- "failed": it ended with any other ToolError.
- "crashed": the tool or a hook had a defect.
- "cancelled": it was cancelled.
"""


@frozen
class Text:
    """Words from a user or a model."""

    text: str
    """The words."""
    provider_data: str | None = field(default=None, kw_only=True, eq=False, repr=False)
    """What the provider attached to this part of a reply, as JSON text that only its protocol reads.

    It goes back to the model that wrote it, and is in no listing.
    """


@frozen
class Reasoning:
    """A model's thinking, which some providers want back as they gave it."""

    text: str
    """As much of it as can be read."""
    signature: str | None = None
    """What the protocol must send back with it, such as the provider's signature."""
    redacted: str | None = None
    """The form of it that only the provider can read."""
    provider_data: str | None = field(default=None, kw_only=True, eq=False, repr=False)
    """See `Text.provider_data`."""


@frozen
class Image:
    """A picture."""

    media_type: str
    """Such as `image/png`."""
    data: bytes = field(repr=lambda data: f"<{len(data)} bytes>")
    """The bytes of its file."""


@frozen
class File:
    """A document.

    One in a text format, such as `text/csv`, must be UTF-8, and reaches every model as text.
    """

    media_type: str
    """Such as `application/pdf`."""
    data: bytes = field(repr=lambda data: f"<{len(data)} bytes>")
    """The bytes of its file."""
    name: str = ""
    """What the model is told that it is called, such as `invoice.pdf`."""


Attachment = Text | Image | File
"""What may go with a prompt."""


@frozen
class ToolUse:
    """A model's request for a tool call."""

    id: str
    tool: str
    """The name of the tool that it asks for."""
    input: str
    """JSON text as the model wrote it, so it may be broken."""
    provider_data: str | None = field(default=None, kw_only=True, eq=False, repr=False)
    """See `Text.provider_data`."""


@frozen
class ToolReply:
    """The one result of the ToolUse with this `id`."""

    id: str
    tool: str
    """The tool that was called."""
    status: CallStatus
    """How the call ended."""
    content: str
    """What the model reads: the result, or why there is none."""
    images: tuple[Image, ...] = ()
    """Pictures for the model."""
    files: tuple[File, ...] = ()
    """Documents for the model."""
    metadata: Mapping[str, Any] = field(factory=dict, hash=False)
    """JSON that the tool gave for programs. No model is shown it."""


Part = Text | Reasoning | Image | File | ToolUse | ToolReply
"""One piece of a Message."""


@frozen
class Usage:
    """The tokens that model requests used, and their cost. Two can be added with `+`."""

    input: int = 0
    """Tokens of input, without the cached ones."""
    output: int = 0
    """Tokens of output, with reasoning."""
    cache_read: int = 0
    """Tokens of input that were read from the provider's cache."""
    cache_write: int = 0
    """Tokens of input that were written to it."""
    cost: float | None = None
    """US dollars. None if the price of any of the tokens is not known."""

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
    """Something that a provider refused, and that its model is no longer sent. The stored history keeps it."""

    kind: Literal["option", "tool", "reasoning", "images", "files", "content"]
    """What is left out. "content" is all of a message."""
    names: tuple[str, ...]
    """The names of the options or tools, or else the ids of the messages."""
    reason: str
    """Why, in the provider's words."""


@frozen
class Message:
    """One entry in a conversation."""

    role: Literal["user", "assistant", "tool"]
    """Who it is from. A "tool" message holds ToolReply parts."""
    parts: tuple[Part, ...]
    """Its content, in order."""
    id: str = ""
    model: str | None = None
    """The id of the model that wrote it, if it is the assistant's."""
    usage: Usage | None = None
    """What writing it used, if it is the assistant's."""
    metadata: Mapping[str, Any] = field(factory=dict, hash=False)
    """JSON that came with a prompt or a note. No model is shown it."""
    synthetic: bool = False
    """Whether a program wrote it, as with `session.note`, and no person."""
    omissions: tuple[Omission, ...] = ()
    """What had to be left out of the request that it answers, if it is the assistant's."""
    created: datetime | None = field(default=None, eq=False)
    """When it was stored, in UTC. None for one that is not stored, or that was stored with no time."""
    number: int | None = field(default=None, eq=False)
    """Its place in the history, from 0, as `session.messages` gives it. Pass it as `after` for the next page."""

    @property
    def text(self) -> str:
        """Its Text parts, joined."""
        return "".join(part.text for part in self.parts if isinstance(part, Text))
