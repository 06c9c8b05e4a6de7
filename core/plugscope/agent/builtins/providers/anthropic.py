"""Anthropic's messages."""

from __future__ import annotations

import json
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from attrs import evolve

from plugscope_api import (
    Image,
    Message,
    ModelReply,
    ModelRequest,
    Part,
    Reasoning,
    StreamCut,
    Text,
    ToolReply,
    ToolUse,
    Usage,
)

from ...models.merging import merge_bodies
from .openai import REASONING_FIELDS, Json, Tokens

# Later versions refuse `temperature` and `top_p`, which agent files set.
VERSION = "2023-06-01"
MAX_TOKENS = 32_000
"""The protocol demands a limit. This one is for models whose own is not known."""


async def complete(request: ModelRequest) -> ModelReply:
    system: list[Json] = [{"type": "text", "text": text} for text in request.system if text.strip()]
    turns = _turns(request.messages)
    tools: list[Json] = [{"name": t.id, "description": t.description, "input_schema": t.input} for t in request.tools]
    # Cache what never changes, the whole conversation, and what the request before this one cached.
    for blocks in (system or tools, *[turn["content"] for turn in turns if turn["role"] == "user"][-2:]):
        for last in blocks[-1:]:
            last["cache_control"] = {"type": "ephemeral"}
    body = {
        "model": request.model.wire_name,
        "max_tokens": request.model.output_limit or MAX_TOKENS,
        "system": system or None,
        "tools": tools or None,
        "messages": turns,
        "stream": True,
    }
    headers = {"anthropic-version": VERSION}
    if key := request.credential:
        headers |= {"authorization": f"Bearer {key.secret}"} if key.bearer else {"x-api-key": key.secret}
    reply = _Reply(request.on_delta)
    await request.http.stream(
        evolve(request, options=_options(request.options)), "/messages", headers, body, reply.take
    )
    if not reply.finish:
        raise StreamCut(f"{request.provider.id} ended its stream before its reply. Try again.", retryable=True)
    return reply.whole()


def _options(given: Mapping[str, Any]) -> Json:
    """OpenCode's files name options as its SDK does."""
    options = dict(given)
    for name in ("reasoningEffort", "effort"):
        if name in options:
            options = merge_bodies(options, {"output_config": {"effort": options.pop(name)}})
    if isinstance(thinking := options.get("thinking"), Mapping):
        options["thinking"] = {"budget_tokens" if key == "budgetTokens" else key: thinking[key] for key in thinking}
    return options


def _turns(messages: Sequence[Message]) -> list[Json]:
    turns: list[Json] = []
    for message in messages:
        role, blocks = "assistant" if message.role == "assistant" else "user", [*_blocks(message.parts)]
        if all(block["type"].endswith("thinking") for block in blocks):
            continue  # a turn with nothing to say is refused
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    return turns


def _blocks(parts: Sequence[Part]) -> Iterator[Json]:
    for part in parts:
        match part:
            case Text(text) if text.strip():
                yield {"type": "text", "text": text}
            case Reasoning(signature=signature) if signature in REASONING_FIELDS:
                pass  # from before the provider's package was changed
            case Reasoning(redacted=str(data)):
                yield {"type": "redacted_thinking", "data": data}
            case Reasoning(text, str(signature)):
                yield {"type": "thinking", "thinking": text, "signature": signature}
            case Image(media_type, image):
                source = {"type": "base64", "media_type": media_type, "data": b64encode(image).decode()}
                yield {"type": "image", "source": source}
            case ToolUse(id, tool, input):
                yield {"type": "tool_use", "id": id, "name": tool, "input": json.loads(input)}
            case ToolReply(id, _, status, content, images):
                blocks = [*_blocks((Text(content), *images))] or [{"type": "text", "text": f"({status})"}]
                yield {"type": "tool_result", "tool_use_id": id, "content": blocks, "is_error": status != "completed"}


class _Piece(msgspec.Struct):
    """The start of a content block, or a delta."""

    type: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    data: str = ""
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    stop_reason: str | None = None


class _Usage(msgspec.Struct):
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None


class _Message(msgspec.Struct):
    usage: _Usage | None = None


class _Event(msgspec.Struct):
    type: str
    index: int = 0
    content_block: _Piece | None = None
    delta: _Piece | None = None
    message: _Message | None = None
    usage: _Usage | None = None


class _Reply:
    def __init__(self, on_delta: Callable[[Text | Reasoning], None]) -> None:
        self.finish: str | None = None
        self._on_delta = on_delta
        self._blocks: list[tuple[_Piece, list[str]]] = []
        self._open: dict[int, tuple[_Piece, list[str]]] = {}
        self._tokens: dict[str, int] = defaultdict(int)

    def take(self, data: Any) -> bool:
        event = msgspec.convert(data, _Event)
        if usage := event.message.usage if event.message else event.usage:  # each count is a total so far
            self._tokens.update({name: n for name, n in msgspec.structs.asdict(usage).items() if n})
        if event.content_block:
            self._open[event.index] = (event.content_block, [])
            self._blocks.append(self._open[event.index])
            self._add(event.index, event.content_block)
        elif event.delta and event.type == "message_delta":
            self.finish = event.delta.stop_reason or self.finish
        elif event.delta and event.index in self._open:
            self._add(event.index, event.delta)
        elif event.type == "message_stop":
            self.finish = self.finish or "end_turn"
        return event.type == "message_stop"

    def _add(self, index: int, piece: _Piece) -> None:
        block, texts = self._open[index]
        block.signature = piece.signature or block.signature
        if text := piece.text or piece.thinking or piece.partial_json:
            texts.append(text)
            if not piece.partial_json:
                self._on_delta(Text(text) if piece.text else Reasoning(text))

    def whole(self) -> ModelReply:
        parts: list[Part] = []
        for block, texts in self._blocks:
            text = "".join(texts)
            if block.type == "text" and text:
                parts.append(Text(text))
            elif block.type == "thinking":
                parts.append(Reasoning(text, block.signature))
            elif block.type == "redacted_thinking":
                parts.append(Reasoning("", redacted=block.data))
            elif block.type == "tool_use":
                parts.append(ToolUse(block.id, block.name, text or (json.dumps(block.input) if block.input else "")))
        usage = Usage(*(self._tokens[name] for name in _Usage.__struct_fields__))
        if self.finish in ("refusal", "schema_enforcement_failed"):
            return ModelReply(tuple(parts), usage, "refusal")
        cut = self.finish in ("max_tokens", "model_context_window_exceeded")
        return ModelReply(tuple(parts), usage, "length" if cut else "stop")
