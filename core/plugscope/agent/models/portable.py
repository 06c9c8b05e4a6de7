"""Makes a conversation one that any provider takes, so that no odd name or broken call spoils every later request."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from attrs import evolve

from plugscope.kernel import Mismatch, decode, logger
from plugscope_api import Message, Model, ModelReply, Omission, Part, Reasoning, Text, ToolReply, ToolSpec, ToolUse

from .media import with_text_files_as_text
from .memo import once_each
from .names import ToolNames, call_id
from .omissions import without_files, without_images, without_reasoning, without_refused, written_by
from .schemas import portable_tool
from .sizes import files_of

A = TypeVar("A")

_names_of = lru_cache(32)(ToolNames)  # the same object for the same tools, which is how `once_each` knows them


def is_json_object(text: str) -> bool:
    """Whether a call's input is what a provider takes back."""
    try:
        return isinstance(decode(text), dict)
    except Mismatch:
        return False


def well_formed(text: str) -> str:
    """The text with its surrogate pairs joined, and U+FFFD for a lone half, which could not be stored."""
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


class _Lazy(Sequence[A]):
    """Worked out when it is first read, so that a protocol pays only for what it uses."""

    def __init__(self, items: Iterator[A]) -> None:
        self._unread = items

    @cached_property
    def _items(self) -> list[A]:
        return [*self._unread]

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __iter__(self) -> Iterator[A]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


class Portable:
    """The translation of one request: it gives the tools and messages to send, and maps the reply back."""

    def __init__(self, model: Model, tools: Sequence[ToolSpec]) -> None:
        self._model = model
        self._tools = tools
        self._shown: Sequence[Message] = ()

    def tools(self) -> Sequence[ToolSpec]:
        """The tools, in their order, with names and schemas that are safe to send."""
        return _Lazy(portable_tool(tool, self._names.of(tool.id)) for tool in self._tools) if self._model.tools else ()

    def messages(self, messages: Sequence[Message], omissions: Sequence[Omission]) -> Sequence[Message]:
        """The messages as this model takes them."""
        return _Lazy(self._messages(messages, omissions))

    def restore(self, reply: ModelReply) -> ModelReply:
        """The reply with the tools' own ids, text that can be stored, and no call that must not run."""
        parts: list[Part] = []
        for part in reply.parts:
            if isinstance(part, ToolUse):
                input = well_formed(part.input.strip()) or "{}"
                if reply.finish == "refusal" or (reply.finish == "length" and input == "{}"):
                    continue  # withdrawn, or cut off before its input: it must not run as a call with none
                id, tool = well_formed(part.id), self._names.id_of(well_formed(part.tool), self._called())
                if id != part.id or tool != part.tool or input != part.input:
                    part = evolve(part, id=id, tool=tool, input=input)
            elif isinstance(part, Text) and not part.text.isascii():
                part = evolve(part, text=well_formed(part.text))
            elif isinstance(part, Reasoning):
                signature, redacted = (each and well_formed(each) for each in (part.signature, part.redacted))
                part = evolve(part, text=well_formed(part.text), signature=signature, redacted=redacted)
            parts.append(part)
        restored = tuple(parts)
        return reply if restored == reply.parts else evolve(reply, parts=restored)

    @cached_property
    def _names(self) -> ToolNames:
        return _names_of(tuple([tool.id for tool in self._tools]))

    def _called(self) -> Iterator[str]:
        return (part.tool for message in self._shown for part in message.parts if isinstance(part, ToolUse))

    def _messages(self, messages: Sequence[Message], omissions: Sequence[Omission]) -> Iterator[Message]:
        self._shown = messages
        model, names, own = self._model, self._names, False
        for message in without_refused(messages, model.id, omissions):
            if message.role != "tool":  # results go as their calls do
                own = written_by(message, model.id)
            yield _message(message, own, names, model.images, model.pdfs)


@once_each
def _message(message: Message, own: bool, names: ToolNames, images: bool, pdfs: bool) -> Message:
    """Only the model that wrote them, whose `own` they are, can be relied on to take reasoning and call ids back."""
    parts = with_text_files_as_text(message.parts if own else without_reasoning(message.parts))
    sent = Message(
        message.role,
        tuple(_part(part, own, names) for part in (parts if images else without_images(parts))),
        message.id,
        message.model,
        message.usage,
        synthetic=message.synthetic,
    )
    if not pdfs and any(files_of(sent)):
        logger().warning("left out a file, since the model takes none", message=message.id)
        return evolve(sent, parts=tuple(without_files(sent.parts)))
    return sent


def _part(part: Part, own: bool, names: ToolNames) -> Part:
    if not isinstance(part, ToolUse | ToolReply):
        return part
    id, tool = part.id if own else call_id(part.id), names.of(part.tool)
    if isinstance(part, ToolReply):
        return ToolReply(id, tool, part.status, part.content, part.images, part.files)
    input = part.input if is_json_object(part.input) else json.dumps({"unusable_input": part.input})
    return ToolUse(id, tool, input, provider_data=part.provider_data)
