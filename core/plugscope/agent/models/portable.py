"""Makes a conversation one that any provider takes, so that no odd name or broken call spoils every later request."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

from attrs import evolve

from plugscope.kernel import Mismatch, decode
from plugscope_api import Message, Model, ModelReply, Omission, Part, Reasoning, Text, ToolReply, ToolSpec, ToolUse

from .omissions import without_images, without_reasoning, without_refused, written_by
from .schemas import portable_tool

A = TypeVar("A")

MAX_NAME = 64
MAX_CALL_ID = 40
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")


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
        self._wire_names: dict[str, str] = {}
        self._tool_ids: dict[str, str] = {}
        self._call_ids: dict[str, str] = {}

    def tools(self) -> Sequence[ToolSpec]:
        """The tools, in their order, with names and schemas that are safe to send."""
        return _Lazy(portable_tool(self._name(tool.id), tool) for tool in self._tools) if self._model.tools else ()

    def messages(self, messages: Sequence[Message], omissions: Sequence[Omission]) -> Sequence[Message]:
        """The messages as this model takes them."""
        return _Lazy(map(self._message, without_refused(messages, self._model.id, omissions)))

    def restore(self, reply: ModelReply) -> ModelReply:
        """The reply with the tools' own ids, text that can be stored, and no call that must not run."""
        parts: list[Part] = []
        for part in reply.parts:
            if isinstance(part, ToolUse):
                input = well_formed(part.input.strip()) or "{}"
                if reply.finish == "refusal" or (reply.finish == "length" and input == "{}"):
                    continue  # withdrawn, or cut off before its input: it must not run as a call with none
                id, tool = well_formed(part.id), self._tool_ids.get(part.tool) or well_formed(part.tool)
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
    def _offered(self) -> set[str]:
        return {tool.id for tool in self._tools}

    def _name(self, id: str) -> str:
        if _is_safe(id, MAX_NAME):
            return id
        if id not in self._wire_names:
            name = _hashed(id, MAX_NAME)
            while name in self._tool_ids or name in self._offered:
                name = _hashed(name, MAX_NAME)
            self._wire_names[id], self._tool_ids[name] = name, id
        return self._wire_names[id]

    def _message(self, message: Message) -> Message:
        # Only the model that wrote them can be relied on to take its reasoning and call ids back.
        own = written_by(message, self._model.id)
        kept = message.parts if own else without_reasoning(message.parts)
        parts = tuple(self._part(part, own) for part in (kept if self._model.images else without_images(kept)))
        return Message(message.role, parts, message.id, message.model, message.usage, synthetic=message.synthetic)

    def _part(self, part: Part, own: bool) -> Part:
        if isinstance(part, ToolUse):
            keeps = own or _is_safe(part.id, MAX_CALL_ID)
            id = self._call_ids[part.id] = part.id if keeps else _hashed(part.id, MAX_CALL_ID)
            input = part.input if is_json_object(part.input) else json.dumps({"unusable_input": part.input})
            return ToolUse(id, self._name(part.tool), input, provider_data=part.provider_data)
        if isinstance(part, ToolReply):
            id = self._call_ids.get(part.id, part.id)
            return ToolReply(id, self._name(part.tool), part.status, part.content, part.images)
        return part


def _is_safe(text: str, limit: int) -> bool:
    return 0 < len(text) <= limit and not _UNSAFE.search(text)


def _hashed(text: str, limit: int) -> str:
    """The same for every request, which keeps a provider's cache of the prompt good."""
    return f"{_UNSAFE.sub('_', text[: limit - 9])}_{hashlib.sha256(ascii(text).encode()).hexdigest()[:8]}"
