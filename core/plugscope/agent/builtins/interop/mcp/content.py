"""What a server gives, as what a model is given."""

from __future__ import annotations

import json
import re
from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from plugscope.kernel import encode
from plugscope_api import Attachment, File, Image, Text, ToolResult

if TYPE_CHECKING:
    from mcp import types

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # a provider refuses a request with any other


def of_block(block: types.ContentBlock) -> Attachment:
    """A part of a tool's result or of a prompt."""
    if block.type == "text":
        return Text(block.text)
    if block.type == "resource_link":
        return Text(f"[{block.name}: {block.uri}]")
    if block.type == "resource":
        return of_resource(block.resource)
    with suppress(ValueError):  # it is not base64
        if block.mime_type in _IMAGE_TYPES:
            return Image(block.mime_type, b64decode(block.data))
    return Text(f"[{block.mime_type} left out]")


def of_resource(resource: types.TextResourceContents | types.BlobResourceContents) -> Attachment:
    """A resource's text, picture or file."""
    if hasattr(resource, "text"):
        return Text(resource.text)
    kind = (resource.mime_type or "application/octet-stream").partition(";")[0].strip().lower()
    try:
        data = b64decode(resource.blob)
    except ValueError:
        return Text(f"[{kind} left out]")
    if kind.startswith("text/"):
        with suppress(UnicodeDecodeError):
            return Text(data.decode())
    name = unquote(re.split("[?#]", str(resource.uri))[0].rstrip("/").rpartition("/")[2])
    return Image(kind, data) if kind in _IMAGE_TYPES else File(kind, data, name)


def as_result(parts: Sequence[Attachment], data: Any = None) -> ToolResult[Any]:
    """The model reads the structured `data` too, unless the text says it all already, as the protocol asks."""
    texts = [part.text for part in parts if isinstance(part, Text)]
    if data is not None and not (any(texts) and {*_words(data)} <= {word for text in texts for word in _said(text)}):
        texts = [*filter(None, texts), encode(data).decode()]
    images = tuple(part for part in parts if isinstance(part, Image))
    return ToolResult("\n".join(texts), data, images=images, files=tuple(p for p in parts if isinstance(p, File)))


def _said(text: str) -> list[str]:
    with suppress(ValueError, RecursionError):
        return [*_words(text), *_words(json.loads(text))]
    return [*_words(text)]


def _words(data: Any) -> Iterator[str]:
    """Those in its values."""
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _words(item)
    elif data is not None:
        yield from re.findall(r"\w+", str(data).lower())
