"""How much of a model's context messages take up, by estimate."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from plugscope_api import File, Image, Message, ToolReply, ToolUse

CHARACTERS_A_TOKEN = 4
_IMAGE_TOKENS = 1500


def estimate_tokens(message: Message) -> int:
    """About how many tokens a message is."""
    characters = 0
    for part in message.parts:
        if isinstance(part, ToolReply):
            characters += len(part.content)
        elif not isinstance(part, Image | File):
            characters += len(part.input if isinstance(part, ToolUse) else part.text)
    return characters // CHARACTERS_A_TOKEN + sum(_IMAGE_TOKENS for _ in images_of(message)) + 4


def images_of(message: Message) -> Iterator[Image]:
    """A message's images, with those in its tool results."""
    for part in message.parts:
        if isinstance(part, Image):
            yield part
        elif isinstance(part, ToolReply):
            yield from part.images


def unanswered(messages: Sequence[Message]) -> Sequence[Message]:
    """The messages since the last reply: those that no model has taken yet."""
    start = len(messages)
    while start and messages[start - 1].role != "assistant":
        start -= 1
    return messages[start:]
