"""Takes out of a conversation what a model has refused. Its own replies say what that is, so it outlasts a restart."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence

from attrs import asdict, evolve

from plugscope.kernel import logger
from plugscope_api import File, Image, Message, Omission, Origin, Part, Reasoning, Text, ToolReply, ToolUse

from .media import with_text_files_as_text

_NO_CONTENT = "[This was left out: the provider refused it.]"
_NO_IMAGE = "[An image was left out: this model cannot take it.]"
_NO_FILE = "[The file {} was left out: this model cannot take it. Tell the user so, if it matters.]"


def report(omissions: Iterable[Omission], model_id: str, origin: Origin) -> None:
    """Log a warning for each."""
    for omission in omissions:
        logger(session=origin.session_id).warning("left out what was refused", model=model_id, **asdict(omission))


def written_by(message: Message, model_id: str) -> bool:
    """Whether a message is a reply of this model's, in any variant."""
    return (message.model or "").partition("#")[0] == model_id


def without_refused(messages: Sequence[Message], model_id: str, more: Iterable[Omission] = ()) -> Iterator[Message]:
    """The messages, less what this model's replies say was left out, and less `more`."""
    earlier = (each for message in messages for each in message.omissions if written_by(message, model_id))
    # A summary has no id, nor has what a hook adds, so an earlier omission cannot say which of those it meant.
    refused = {(each.kind, id) for each in earlier for id in each.names if id}
    refused |= {(each.kind, id) for each in more for id in each.names}
    return (_without(refused, message) for message in messages) if refused else iter(messages)


def _without(refused: Container[tuple[str, str]], message: Message) -> Message:
    for kind, without in _WITHOUT.items():
        if (kind, message.id) in refused:
            message = evolve(message, parts=tuple(without(message.parts)))
    return message


def without_reasoning(parts: Iterable[Part]) -> Iterator[Part]:
    """The parts, less the model's thinking and all else that its provider attached."""
    for part in parts:
        if isinstance(part, Text | ToolUse) and part.provider_data:
            yield evolve(part, provider_data=None)
        elif not isinstance(part, Reasoning):
            yield part


def without_images(parts: Iterable[Part]) -> Iterator[Part]:
    """The parts, with a note in place of each image."""
    for part in parts:
        if isinstance(part, ToolReply) and part.images:
            yield evolve(part, content=f"{part.content}\n{_NO_IMAGE}", images=())
        else:
            yield Text(_NO_IMAGE) if isinstance(part, Image) else part


def without_files(parts: Iterable[Part]) -> Iterator[Part]:
    """The parts, with a note in place of each file that is not text."""
    for part in with_text_files_as_text(parts):
        if isinstance(part, ToolReply) and part.files:
            yield evolve(part, content="\n".join((part.content, *map(_no_file, part.files))), files=())
        else:
            yield Text(_no_file(part)) if isinstance(part, File) else part


def _no_file(file: File) -> str:
    return _NO_FILE.format(repr(file.name or file.media_type))


def _without_content(parts: Sequence[Part]) -> Iterator[Part]:
    """Calls and results stay, emptied, since each needs the other."""
    if not any(isinstance(part, ToolReply) for part in parts):
        yield Text(_NO_CONTENT)
    for part in parts:
        if isinstance(part, ToolUse):
            yield ToolUse(part.id, part.tool, "{}")
        elif isinstance(part, ToolReply):
            yield evolve(part, content=_NO_CONTENT, images=(), files=())


_WITHOUT = {
    "reasoning": without_reasoning,
    "images": without_images,
    "files": without_files,
    "content": _without_content,
}
