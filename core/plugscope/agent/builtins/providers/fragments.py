"""Assembles the tool calls of a chat completion from the fragments that it streams."""

from __future__ import annotations

import json
from collections.abc import Iterator

import msgspec
from attrs import Factory, define

from plugscope_api import ToolUse

from ...models.merging import merge_bodies
from ...models.portable import is_json_object
from .replies import Json, keep

CHAT = "chat"
"""The name under which chat completions keep a provider's data."""


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | Json | None = None


class _Fragment(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    type: str | None = None
    function: _Function | None = None


@define
class _Call:
    id: str
    name: str = ""
    arguments: list[str] = Factory(list)
    attached: Json = Factory(dict)


class Calls:
    """The calls so far. Compatible servers interleave their fragments, and repeat or leave out ids and indexes."""

    def __init__(self) -> None:
        self._all: list[_Call] = []
        self._newest: dict[tuple[str | None, int | None] | str | int | None, _Call] = {}
        """By id and index, by id, and by index."""

    def __iter__(self) -> Iterator[ToolUse]:
        for call in self._all:
            yield ToolUse(call.id, call.name, "".join(call.arguments), provider_data=keep(CHAT, call.attached))

    def add(self, data: Json) -> None:
        """Take in one entry of a delta's `tool_calls`."""
        fragment = msgspec.convert(data, _Fragment)
        attached = {key: value for key, value in data.items() if value and key not in _Fragment.__struct_fields__}
        function = fragment.function or _Function()
        id, index, name = fragment.id or "", fragment.index, function.name or ""
        text = json.dumps(function.arguments) if isinstance(function.arguments, dict) else function.arguments or ""
        if not (id or name or text or (attached and self._all)):
            return
        call = self._continued(id, index, name)
        if call is None:
            self._all.append(call := _Call(id))
        elif name and call.name and _starts_another(call, name, text, known=bool(id)):
            if id and (name, text) == (call.name, "".join(call.arguments)):
                return  # the same call, sent again whole: it must not run twice
            self._all.append(call := _Call(id))
        if id or name:  # a stray index must not come to stand for the call
            self._newest[index] = call
        if id:
            self._newest[id] = self._newest[id, index] = call
        if name != call.name:
            call.name += name
        if attached:
            call.attached = merge_bodies(call.attached, attached)
        if call.arguments == ["{}"] and text.strip():  # it only held the place
            call.arguments.clear()
        if text:
            call.arguments.append(text)

    def _continued(self, id: str, index: int | None, name: str) -> _Call | None:
        newest = self._newest
        if id and name:
            return newest.get((id, index))
        if id:
            return newest.get((id, index)) or newest.get(id) or newest.get(index)
        return newest.get(index) or (self._all[-1] if self._all and not name else None)


def _starts_another(call: _Call, name: str, text: str, *, known: bool) -> bool:
    if not call.arguments:
        return False
    if name != call.name:
        return True
    if known and call.arguments == ["{}"]:
        return False
    return text.startswith("{") and call.arguments[-1].endswith("}") and is_json_object("".join(call.arguments))
