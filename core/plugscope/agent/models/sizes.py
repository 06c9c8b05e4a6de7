"""How much of a model's context messages take up, by estimate."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from plugscope_api import File, Image, Message, ToolReply, ToolUse

from .media import is_text
from .memo import once_each

CHARACTERS_A_TOKEN = 4
_IMAGE_TOKENS = 1500
_PAGE_TOKENS = 2000  # a page is read as its text and as a picture
_PAGE = re.compile(rb"/Type\s{0,8}/Page\b")
_PAGE_BYTES = 50_000


def estimate_tokens(message: Message) -> int:
    """About how many tokens a message is."""
    characters = 0
    for part in message.parts:
        if isinstance(part, ToolReply):
            characters += len(part.content)
        elif not isinstance(part, Image | File):
            characters += len(part.input if isinstance(part, ToolUse) else part.text)
    attached = sum(_IMAGE_TOKENS for _ in images_of(message)) + sum(map(_file_tokens, files_of(message)))
    return characters // CHARACTERS_A_TOKEN + attached + 4


@once_each
def _file_tokens(file: File) -> int:
    if is_text(file):
        return len(file.data) // CHARACTERS_A_TOKEN
    # Where the list of pages is compressed, or the file is no PDF, its size is all that there is to go by.
    return _PAGE_TOKENS * (len(_PAGE.findall(file.data)) or 1 + len(file.data) // _PAGE_BYTES)


def images_of(message: Message) -> Iterator[Image]:
    """A message's images, with those in its tool results."""
    for part in message.parts:
        if isinstance(part, Image):
            yield part
        elif isinstance(part, ToolReply):
            yield from part.images


def files_of(message: Message) -> Iterator[File]:
    """A message's files, with those in its tool results."""
    for part in message.parts:
        if isinstance(part, File):
            yield part
        elif isinstance(part, ToolReply):
            yield from part.files


def unanswered(messages: Sequence[Message]) -> Sequence[Message]:
    """The messages since the last reply: those that no model has taken yet."""
    start = len(messages)
    while start and messages[start - 1].role != "assistant":
        start -= 1
    return messages[start:]
