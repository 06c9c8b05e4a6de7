"""The stored format: JSON, by field name. The store's version covers it, so a change here needs a migration."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from os import urandom
from typing import Any, TypeVar

import msgspec
from attrs import frozen

from plugscope.kernel import encode
from plugscope_api import Image, Message, Part, Reasoning, Rule, Text, ToolReply, ToolUse, Usage

A = TypeVar("A")

_PARTS: dict[str, type[Part]] = {
    "text": Text,
    "reasoning": Reasoning,
    "image": Image,
    "use": ToolUse,
    "reply": ToolReply,
}
_decoder: Callable[[type], msgspec.json.Decoder[Any]] = cache(msgspec.json.Decoder)
_TAGS = {kind: tag for tag, kind in _PARTS.items()}


@frozen
class Lineage:
    """What binds a session. `rules` are its own: those that it inherits are read from the sessions above it."""

    depth: int = 0
    rules: tuple[Rule, ...] = ()
    ancestors: tuple[str, ...] = ()


@frozen
class Request:
    """All that any worker needs to run a turn. One without a `message` is a compaction."""

    message: Message | None
    agent: str | None = None
    model: str | None = None
    caller: Any = None

    def can_join(self, running: Request) -> bool:
        """Its text would act with that turn's agent and on its caller's behalf, so those must be its own."""
        return (self.agent, self.caller) == (running.agent, running.caller) and self.model in (None, running.model)


@frozen
class Summary:
    """Stands for the messages before number `kept`. It was written when the next one was to be number `made`."""

    text: str
    kept: int
    made: int


class _Message(msgspec.Struct, omit_defaults=True):
    role: Any
    parts: list[tuple[str, Any]]
    id: str
    model: str | None = None
    usage: Usage | None = None
    metadata: Mapping[str, Any] = {}
    synthetic: bool = False


def new_id(kind: str) -> str:
    return f"{kind}_{urandom(10).hex()}"


def dump(record: object) -> str:
    return encode(record).decode()


def load(text: str, kind: type[A]) -> A:
    record: A = _decoder(kind).decode(text)
    return record


def dump_message(message: Message) -> str:
    parts = [(_TAGS[type(part)], part) for part in message.parts]
    return dump(
        _Message(message.role, parts, message.id, message.model, message.usage, message.metadata, message.synthetic)
    )


def load_message(text: str) -> Message:
    stored = load(text, _Message)
    parts = tuple(msgspec.convert(fields, _PARTS[tag]) for tag, fields in stored.parts)
    return Message(stored.role, parts, stored.id, stored.model, stored.usage, stored.metadata, stored.synthetic)


def dump_request(request: Request) -> str:
    return dump((request.message and dump_message(request.message), request.agent, request.model, request.caller))


def load_request(text: str) -> Request:
    message, *rest = load(text, list)
    return Request(message and load_message(message), *rest)
