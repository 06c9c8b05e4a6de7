"""How much of a model's context messages take up, by estimate."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from plugscope_api import File, Image, Message, ToolReply, ToolUse

from .media import is_text
from .memo import once_each

CHARACTERS_A_TOKEN = 4
_IMAGE_TOKENS = 1500
_PAGE_TOKENS = 2000  # a page is read as its text and as a picture
_PAGE = re.compile(rb"/Type\s{0,8}/Page\b")
_PAGE_BYTES = 50_000
_OBJECT_STREAM = re.compile(rb"/ObjStm[^>]{0,200}>>\s{0,8}stream\r?\n")
_MAX_STREAMS, _STREAM_BYTES = 256, 128 << 10  # enough for more pages than any model takes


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
    pages = sum(len(_PAGE.findall(objects)) for objects in _objects_of(file.data))
    return _PAGE_TOKENS * (pages or 1 + len(file.data) // _PAGE_BYTES)  # it may be encrypted, or no PDF


def _objects_of(pdf: bytes) -> Iterator[bytes]:
    """Where a PDF's pages are listed: in the file itself, or in streams of compressed objects."""
    yield pdf
    for stream in islice(_OBJECT_STREAM.finditer(pdf), _MAX_STREAMS):
        with suppress(zlib.error):
            yield zlib.decompressobj().decompress(pdf[stream.end() : stream.end() + _STREAM_BYTES], _STREAM_BYTES)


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
