"""Checks an image or a file on its way into a conversation, where a broken one would go with every later request."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from html import escape
from io import BytesIO

from attrs import evolve

from plugscope_api import Attachment, File, Image, Part, Text, ToolReply

MAX_IMAGE_BYTES = 3_750_000  # 5 MB once encoded
MAX_IMAGE_SIDE = 8000
"""With `MAX_IMAGE_BYTES`, as much as every provider takes."""
MAX_FILE_BYTES = 20_000_000
"""Once encoded, it leaves room for a conversation in the 32 MB that Anthropic takes in one request."""
PDF = "application/pdf"

_TEXT_TYPE = re.compile(r"text/.+|application/(.+\+)?(json|xml|yaml|toml)")
_MEDIA_TYPE = re.compile(r"[a-z0-9][\w.+-]*/[a-z0-9][\w.+-]*", re.ASCII)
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


def is_pdf(start: bytes) -> bool:
    """Whether a file that starts so is a PDF."""
    return start.startswith(b"%PDF-")


def is_text(file: File) -> bool:
    """Whether a file is in a text format."""
    return bool(_TEXT_TYPE.fullmatch(file.media_type))


def checked(part: Attachment) -> Attachment:
    """The part as it is stored. Raises ValueError for an image or a file that no model could read."""
    if isinstance(part, Image):
        return checked_image(part)
    return checked_file(part) if isinstance(part, File) else part


def checked_file(file: File) -> File:
    """The file under its real type. Raises ValueError if it is too large, cut off, or not what its type says."""
    data, kind = file.data, PDF if is_pdf(file.data) else file.media_type.partition(";")[0].strip().lower()
    file = File(kind, data, file.name.encode(errors="replace").decode())  # a name from a disk need not be Unicode
    name = repr(file.name) if file.name else "the file"
    if not _MEDIA_TYPE.fullmatch(kind):
        raise ValueError(f"{name} needs a media type, such as {PDF}")
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"{name} is over {MAX_FILE_BYTES:,} bytes")
    if image_type(data):
        raise ValueError(f"{name} is a picture, which goes in an Image")
    if kind == PDF and b"%PDF-" not in data[:1024]:
        raise ValueError(f"{name} is not a PDF")
    # Each revision of a PDF ends with this mark. Padding may follow the last one, but no object.
    if kind == PDF and ((end := data.rfind(b"%%EOF")) < 0 or data.find(b" obj", end) > 0):
        raise ValueError(f"{name} is cut off before its end")
    if is_text(file):
        try:
            data.decode()
        except UnicodeDecodeError as error:
            raise ValueError(f"{name} is not UTF-8 at byte {error.start:,}") from None
    return file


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


def checked_result(result: ToolReply) -> ToolReply:
    """A tool's result with its images and files checked, and a note in place of each that is broken."""
    content, images, files = result.content, [], []
    for image in result.images:
        try:
            images.append(checked_image(image))
        except ValueError as error:
            content += f"\n[An image was left out: {error}.]"
    for file in result.files:
        try:
            files.append(checked_file(file))
        except ValueError as error:
            content += f"\n[A file was left out: {error}.]"
    return evolve(result, content=content, images=tuple(images), files=tuple(files))


def with_text_files_as_text(parts: Iterable[Part]) -> Iterator[Part]:
    """The parts, with each file that is in a text format written out, which is how every model can read it."""
    for part in parts:
        if isinstance(part, File) and is_text(part):
            yield Text(_written_out(part))
        elif isinstance(part, ToolReply) and (texts := [*map(_written_out, filter(is_text, part.files))]):
            others = tuple(file for file in part.files if not is_text(file))
            yield evolve(part, content="\n".join((part.content, *texts)), files=others)
        else:
            yield part


def _written_out(file: File) -> str:
    return f'<file name="{escape(file.name)}">\n{file.data.decode(errors="replace")}\n</file>'


def excess(image: Image) -> str | None:
    """How an image is larger than some providers take, if it is."""
    import imagesize

    if len(image.data) > MAX_IMAGE_BYTES:
        return f"over {MAX_IMAGE_BYTES:,} bytes"
    if max(imagesize.get(BytesIO(image.data))) > MAX_IMAGE_SIDE:
        return f"over {MAX_IMAGE_SIDE} pixels on one side"
    return None
