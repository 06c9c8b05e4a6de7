"""Makes a conversation one that any provider takes, so that no odd name or broken call spoils every later request."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

from plugscope.kernel import Mismatch, decode
from plugscope_api import Image, Message, Model, ModelReply, Part, Reasoning, Text, ToolReply, ToolSpec, ToolUse

A = TypeVar("A")

MAX_NAME = 64
MAX_CALL_ID = 40
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")
_NOT_AT_THE_TOP = ("anyOf", "oneOf", "allOf", "not", "enum")
_NO_IMAGE = "[An image was left out: this model takes none.]"


def is_json_object(text: str) -> bool:
    try:
        return isinstance(decode(text), dict)
    except Mismatch:
        return False


class _Mapped(Sequence[A]):
    """Worked out when it is first read, so that a protocol pays only for what it uses."""

    def __init__(self, change: Callable[[A], A], items: Sequence[A]) -> None:
        self._changed = map(change, items)

    @cached_property
    def _items(self) -> list[A]:
        return [*self._changed]

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __iter__(self) -> Iterator[A]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


class Portable:
    """Gives the tools and messages to send, and maps the reply back."""

    def __init__(self, model: Model, tools: Sequence[ToolSpec]) -> None:
        self._model = model
        self._tools = tools
        self._wire_names: dict[str, str] = {}
        self._tool_ids: dict[str, str] = {}
        self._call_ids: dict[str, str] = {}

    def tools(self) -> Sequence[ToolSpec]:
        return _Mapped(self._tool, self._tools) if self._model.tools else ()

    def messages(self, messages: Sequence[Message]) -> Sequence[Message]:
        return _Mapped(self._message, messages)

    @cached_property
    def _offered(self) -> set[str]:
        return {tool.id for tool in self._tools}

    def restore(self, reply: ModelReply) -> ModelReply:
        parts: list[Part] = []
        for part in reply.parts:
            if isinstance(part, ToolUse):
                if reply.finish == "refusal" or (reply.finish == "length" and not part.input.strip()):
                    continue  # withdrawn, or cut off before its input: it must not run as a call with none
                tool, input = self._tool_ids.get(part.tool, part.tool), part.input.strip() or "{}"
                if tool != part.tool or input != part.input:
                    part = ToolUse(part.id, tool, input)
            parts.append(part)
        restored = tuple(parts)
        return reply if restored == reply.parts else ModelReply(restored, reply.usage, reply.finish, reply.replay)

    def _tool(self, tool: ToolSpec) -> ToolSpec:
        schema = {"type": "object", "properties": {}, **tool.input}
        description = tool.description
        # Both vendors refuse the whole request over these, so the model is told them in words.
        if moved := {key: schema.pop(key) for key in _NOT_AT_THE_TOP if key in schema}:
            description += f"\n\nThe input must also match this JSON Schema: {json.dumps(moved)}"
        return ToolSpec(self._name(tool.id), description, schema)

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
        own = (message.model or "").partition("#")[0] == self._model.id
        parts = tuple(self._part(part, own) for part in message.parts if own or not isinstance(part, Reasoning))
        return Message(message.role, parts, message.id, message.model)

    def _part(self, part: Part, own: bool) -> Part:
        if isinstance(part, ToolUse):
            keeps = own or _is_safe(part.id, MAX_CALL_ID)
            id = self._call_ids[part.id] = part.id if keeps else _hashed(part.id, MAX_CALL_ID)
            input = part.input if is_json_object(part.input) else json.dumps({"unusable_input": part.input})
            return ToolUse(id, self._name(part.tool), input)
        if isinstance(part, ToolReply):
            content, images = part.content, part.images
            if images and not self._model.images:
                content, images = f"{content}\n{_NO_IMAGE}", ()
            return ToolReply(self._call_ids.get(part.id, part.id), self._name(part.tool), part.status, content, images)
        return Text(_NO_IMAGE) if isinstance(part, Image) and not self._model.images else part


def _is_safe(text: str, limit: int) -> bool:
    return 0 < len(text) <= limit and not _UNSAFE.search(text)


def _hashed(text: str, limit: int) -> str:
    """The same for every request, which keeps a provider's cache of the prompt good."""
    return f"{_UNSAFE.sub('_', text[: limit - 9])}_{hashlib.sha256(ascii(text).encode()).hexdigest()[:8]}"
