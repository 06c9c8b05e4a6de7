"""Checks an image on its way into a conversation, where a broken one would be sent with every later request."""

from __future__ import annotations

import re
from io import BytesIO

from attrs import evolve

from plugscope_api import Image, ToolReply

MAX_IMAGE_BYTES = 3_750_000  # 5 MB once encoded
MAX_IMAGE_SIDE = 8000
"""With `MAX_IMAGE_BYTES`, as much as every provider takes."""

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
_ENDINGS = {"image/png": b"IEND", "image/jpeg": b"\xff\xd9", "image/gif": b"\0;"}


def image_type(start: bytes) -> str | None:
    """The media type of a file that starts so, if it is one of the four that every provider takes."""
    return next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, start)), None)


def checked_image(image: Image) -> Image:
    """The image under its real type. Raises ValueError if it is cut off. Other formats are the provider's to judge."""
    data = image.data
    if (kind := image_type(data)) is None:
        return image
    # Anything may follow the end of an image, as a video does in a phone's photos.
    whole = _ENDINGS[kind] in data if kind in _ENDINGS else int.from_bytes(data[4:8], "little") + 8 <= len(data)
    if not whole:
        raise ValueError(f"the {kind} data is cut off before its end")
    return Image(kind, data)


def with_whole_images(result: ToolReply) -> ToolReply:
    """A tool's result with its images checked, and a note in place of each that is broken."""
    content, images = result.content, []
    for image in result.images:
        try:
            images.append(checked_image(image))
        except ValueError as error:
            content += f"\n[An image was left out: {error}.]"
    return evolve(result, content=content, images=tuple(images))


def excess(image: Image) -> str | None:
    """How an image is larger than some providers take, if it is."""
    import imagesize

    if len(image.data) > MAX_IMAGE_BYTES:
        return f"over {MAX_IMAGE_BYTES:,} bytes"
    if max(imagesize.get(BytesIO(image.data))) > MAX_IMAGE_SIDE:
        return f"over {MAX_IMAGE_SIDE} pixels on one side"
    return None
