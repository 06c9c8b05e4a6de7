"""The stored format: JSON, by field name. Any change but a new optional field needs a migration."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import cache
from os import urandom
from typing import Any, TypeVar

import msgspec
from attrs import field, frozen

from plugscope.kernel import Schema, encode
from plugscope_api import Budget, File, Image, Message, Omission, Part, Reasoning, Rule, Text, ToolReply, ToolUse, Usage

A = TypeVar("A")

_PARTS: dict[str, type[Part]] = {
    "text": Text,
    "reasoning": Reasoning,
    "image": Image,
    "file": File,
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
    grants: tuple[str, ...] | None = None
    """Those of the last remote caller who prompted it."""


@frozen
class Request:
    """All that any worker needs to run a turn. One without a `message` is a compaction."""

    message: Message | None
    agent: str | None = None
    models: tuple[str, ...] = ()
    """Those that the prompt named, in the order in which to try them."""
    caller: Any = None
    output: Mapping[str, Any] | None = None
    """The JSON Schema of the reply."""
    budget: Budget | None = None
    extra: dict[str, Any] = field(factory=dict)
    """JSON that travels with the turn, such as a trace context."""
    limits: tuple[tuple[str, Budget], ...] = ()
    """The id and the budget of each turn that this one was begun inside."""
    grants: tuple[str, ...] | None = None
    """What the remote caller who sent it may use. None if the embedder did."""
    streamed: bool = False
    """Whether somebody reads its events, so that any other worker that runs it has to store them."""
    compiled: Schema | None = field(default=None, eq=False)
    """What `output` was made from. It is not stored, so only the worker that took the prompt knows the class."""

    @property
    def model(self) -> str | None:
        """The model to try first."""
        return self.models[0] if self.models else None

    def schema(self) -> Schema | None:
        """What a reply must fit. Its `load` raises Mismatch for what the JSON Schema, or a constructor, refuses."""
        return self.compiled or (None if self.output is None else Schema(self.output))

    def can_join(self, running: Request) -> bool:
        """Whether it may steer that turn, where its text would act with the turn's agent and for the turn's caller."""
        same = ["agent", "caller", "grants", "limits"]
        if self.message is not None and self.message.synthetic:  # a program's words act for whomever the turn does
            same = [name for name in same[:3] if getattr(self, name) is not None]
        same += [name for name in ("models", "output", "budget") if getattr(self, name)]
        return all(getattr(self, name) == getattr(running, name) for name in same)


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
    created: datetime | None = None


class _Options(msgspec.Struct, omit_defaults=True):
    fallbacks: tuple[str, ...] = ()
    output: Mapping[str, Any] | None = None
    budget: Budget | None = None
    extra: dict[str, Any] = {}
    limits: tuple[tuple[str, Budget], ...] = ()
    grants: tuple[str, ...] | None = None
    streamed: bool = False


class _Request(msgspec.Struct, array_like=True):
    message: str | None
    agent: str | None
    model: str | None
    caller: Any
    options: _Options = msgspec.field(default_factory=_Options)


def new_id(kind: str) -> str:
    """A random id, such as `msg_1f0c...`."""
    return f"{kind}_{urandom(10).hex()}"


def digest_of(*values: object) -> str:
    """What stands for these values in an id, or beside a key."""
    return hashlib.sha256(encode(values)).hexdigest()[:32]


def dump(record: object) -> str:
    """A record as it is stored."""
    return encode(record).decode()


def load(text: str, kind: type[A]) -> A:
    """The record that was stored as this text."""
    record: A = _decoder(kind).decode(text)
    return record


def dump_message(message: Message) -> str:
    """A message as it is stored. One that has no time is given the present."""
    parts = [(_TAGS[type(part)], part) for part in message.parts]
    rest = message.id, message.model, message.usage, message.metadata, message.synthetic, message.omissions
    return dump(_Message(message.role, parts, *rest, message.created or datetime.now(UTC)))


def load_message(text: str) -> Message:
    """The message that was stored as this text."""
    stored = load(text, _Message)
    parts = tuple(msgspec.convert(fields, _PARTS[tag]) for tag, fields in stored.parts)
    rest = stored.id, stored.model, stored.usage, stored.metadata, stored.synthetic, stored.omissions
    return Message(stored.role, parts, *rest, stored.created)


def prompt_fields(message: Message) -> list[object]:
    """A prompt's parts, as they go into the stored digest that ties a `key` to it."""
    return [{"text": part.text} if isinstance(part, Text) else part for part in message.parts]


def dump_request(request: Request) -> str:
    """A request as it is stored."""
    message = dump_message(request.message) if request.message else None
    options = _Options(request.models[1:], *(getattr(request, name) for name in _Options.__struct_fields__[1:]))
    return dump(_Request(message, request.agent, request.model, request.caller, options))


def load_request(text: str) -> Request:
    """The request that was stored as this text."""
    stored = load(text, _Request)
    message = load_message(stored.message) if stored.message else None
    options = msgspec.structs.asdict(stored.options)
    models = (*filter(None, [stored.model]), *options.pop("fallbacks"))
    return Request(message, stored.agent, models, stored.caller, **options)
