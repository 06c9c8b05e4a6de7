"""The stored format: JSON, by field name. Any change but a new optional field needs a migration."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from os import urandom
from typing import Any, TypeVar

import msgspec
from attrs import frozen

from plugscope.kernel import encode
from plugscope_api import Image, Message, Omission, Part, Reasoning, Rule, Text, ToolReply, ToolUse, Usage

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
        """Whether it may steer that turn, where its text would act with the turn's agent and for the turn's caller."""
        return (self.agent, self.caller) == (running.agent, running.caller) and self.model in (None, running.model)


@frozen
class Summary:
    """The text that stands for the messages before number `kept`, written when the next was to be number `made`."""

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
    omissions: tuple[Omission, ...] = ()


def new_id(kind: str) -> str:
    """A random id, such as `msg_1f0c...`."""
    return f"{kind}_{urandom(10).hex()}"


def dump(record: object) -> str:
    """A record as it is stored."""
    return encode(record).decode()


def load(text: str, kind: type[A]) -> A:
    """The record that was stored as this text."""
    record: A = _decoder(kind).decode(text)
    return record


def dump_message(message: Message) -> str:
    """A message as it is stored."""
    parts = [(_TAGS[type(part)], part) for part in message.parts]
    rest = message.id, message.model, message.usage, message.metadata, message.synthetic, message.omissions
    return dump(_Message(message.role, parts, *rest))


def load_message(text: str) -> Message:
    """The message that was stored as this text."""
    stored = load(text, _Message)
    parts = tuple(msgspec.convert(fields, _PARTS[tag]) for tag, fields in stored.parts)
    rest = stored.id, stored.model, stored.usage, stored.metadata, stored.synthetic, stored.omissions
    return Message(stored.role, parts, *rest)


def prompt_fields(message: Message) -> list[object]:
    """A prompt's parts, as they go into the stored digest that ties a `key` to it."""
    return [{"text": part.text} if isinstance(part, Text) else part for part in message.parts]


def dump_request(request: Request) -> str:
    """A request as it is stored."""
    return dump((request.message and dump_message(request.message), request.agent, request.model, request.caller))


def load_request(text: str) -> Request:
    """The request that was stored as this text."""
    message, *rest = load(text, list)
    return Request(message and load_message(message), *rest)
