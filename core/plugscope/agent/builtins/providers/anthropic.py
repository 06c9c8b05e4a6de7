"""Anthropic's messages."""

from __future__ import annotations

import json
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
from attrs import Factory, define, evolve

from plugscope_api import (
    File,
    Image,
    Message,
    ModelReply,
    ModelRequest,
    Part,
    Reasoning,
    Text,
    ToolReply,
    ToolUse,
    Usage,
)

from ...models.memo import once_each
from ...models.options import translated
from ...models.portable import is_json_object
from .chat import REASONING_FIELDS
from .replies import Json, Tokens, finished, keep, kept, no_structured_output
from .strict import for_anthropic

# Later versions refuse `temperature` and `top_p`, which agent files set.
VERSION = "2023-06-01"
MAX_TOKENS = 32_000
"""The protocol demands a limit. This one is for models whose own is not known."""
_NAME = "anthropic"
_OPTIONS = {
    "reasoning_effort": "output_config.effort",
    "stop": "stop_sequences",
    "max_completion_tokens": "max_tokens",
    **dict.fromkeys(("seed", "frequency_penalty", "presence_penalty", "verbosity", "reasoning_summary", "include")),
    "prompt_cache_key": None,
}


async def complete(request: ModelRequest) -> ModelReply:
    """Ask Anthropic, or any server that speaks as it does."""
    system: list[Json] = [{"type": "text", "text": text} for text in request.system if text.strip()]
    turns = _turns(request.messages)
    tools: list[Json] = [{"name": t.id, "description": t.description, "input_schema": t.input} for t in request.tools]
    # Cache what never changes, the whole conversation, and what the request before this one cached.
    for blocks in (system or tools, *[turn["content"] for turn in turns if turn["role"] == "user"][-2:]):
        if blocks:
            blocks[-1] = blocks[-1] | {"cache_control": {"type": "ephemeral"}}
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
    reply = _Reply(request)
    await request.http.stream(evolve(request, options=_options(request)), "/messages", headers, body, reply.take)
    return finished(request, [*reply.parts()], reply.usage(), reply.ending)


def _options(request: ModelRequest) -> Json:
    options = translated(request.options, _OPTIONS)
    if options.pop("parallel_tool_calls", None) is False and request.tools:
        options.setdefault("tool_choice", {"type": "auto", "disable_parallel_tool_use": True})
    if isinstance(options.get("stop_sequences"), str):
        options["stop_sequences"] = [options["stop_sequences"]]
    if isinstance(thinking := options.get("thinking"), Mapping):
        options["thinking"] = {"budget_tokens" if key == "budgetTokens" else key: thinking[key] for key in thinking}
    if request.output is not None:
        if (format := for_anthropic(request.output)) is None:
            raise no_structured_output(request, "the schema has a part of no fixed shape")
        options["output_config"] = {**(options.get("output_config") or {}), "format": format}
    return options


def _turns(messages: Sequence[Message]) -> list[Json]:
    turns: list[Json] = []
    for message in messages:
        role, blocks = "assistant" if message.role == "assistant" else "user", _content(message)
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": [*blocks]})
    return turns


@once_each
def _content(message: Message) -> list[Json]:
    blocks = [*_blocks(message.parts)]
    return [] if all(block["type"].endswith("thinking") for block in blocks) else blocks  # that alone is refused


def _blocks(parts: Sequence[Part]) -> Iterator[Json]:
    for part in parts:
        match part:
            case Text(text) if text.strip():
                yield {"type": "text", "text": text} | kept(_NAME, part)
            case Reasoning() if block := kept(_NAME, part):
                yield block
            case Reasoning(signature=signature) if signature in REASONING_FIELDS:
                pass  # from before the provider's package was changed
            case Reasoning(redacted=str(data)):
                yield {"type": "redacted_thinking", "data": data}
            case Reasoning(text, str(signature)):
                yield {"type": "thinking", "thinking": text, "signature": signature}
            case Image():
                yield {"type": "image", "source": _source(part)}
            case File(name=name):
                yield {"type": "document", "source": _source(part)} | ({"title": name} if name else {})
            case ToolUse(id, tool, input):
                yield kept(_NAME, part) | {"type": "tool_use", "id": id, "name": tool, "input": json.loads(input)}
            case ToolReply(id, _, status, content, images, files):
                blocks = [*_blocks((Text(content), *images, *files))] or [{"type": "text", "text": f"({status})"}]
                yield {"type": "tool_result", "tool_use_id": id, "content": blocks, "is_error": status != "completed"}


def _source(part: Image | File) -> Json:
    return {"type": "base64", "media_type": part.media_type, "data": b64encode(part.data).decode()}


class _Piece(msgspec.Struct):
    """The fields that we read of a content block's start, or of a delta."""

    type: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    data: str = ""
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    citation: Json | None = None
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
    content_block: Json | None = None
    delta: _Piece | None = None
    message: _Message | None = None
    usage: _Usage | None = None


@define
class _Block:
    start: _Piece
    fields: Json
    texts: list[str] = Factory(list)

    def part(self) -> Part | None:
        start, text = self.start, "".join(self.texts)
        attached = keep(_NAME, {key: value for key, value in self.fields.items() if key not in start.__struct_fields__})
        match start.type:
            case "text":
                return Text(text, provider_data=attached) if text else None
            case "thinking":
                return Reasoning(text, start.signature)
            case "redacted_thinking":
                return Reasoning("", redacted=start.data)
            case "tool_use":
                input = text or (json.dumps(start.input) if start.input else "")
                return ToolUse(start.id, start.name, input, provider_data=attached)
        # The provider's own doing, such as a search that it ran. It wants that back as it was.
        whole = self.fields | ({"input": json.loads(text)} if is_json_object(text) else {})
        return Reasoning("", provider_data=keep(_NAME, whole))


class _Reply:
    def __init__(self, request: ModelRequest) -> None:
        self.ending: str | None = None
        self._request = request
        self._blocks: list[_Block] = []
        self._open: dict[int, _Block] = {}
        self._tokens: dict[str, int] = defaultdict(int)

    def take(self, data: Any) -> bool:
        event = msgspec.convert(data, _Event)
        if usage := event.message.usage if event.message else event.usage:  # each count is a total so far
            self._tokens.update({name: n for name, n in msgspec.structs.asdict(usage).items() if n})
            self._request.on_usage(self.usage())
        if event.content_block:
            block = self._open[event.index] = _Block(msgspec.convert(event.content_block, _Piece), event.content_block)
            self._blocks.append(block)
            self._add(block, block.start)
        elif event.delta and event.type == "message_delta":
            self.ending = event.delta.stop_reason or self.ending
        elif event.delta and event.index in self._open:
            self._add(self._open[event.index], event.delta)
        return event.type == "message_stop"

    def _add(self, block: _Block, piece: _Piece) -> None:
        block.start.signature = piece.signature or block.start.signature
        if piece.citation:
            if not isinstance(block.fields.get("citations"), list):
                block.fields["citations"] = []
            block.fields["citations"].append(piece.citation)
        if text := piece.text or piece.thinking or piece.partial_json:
            if piece.partial_json and block.texts == ["{}"]:  # it only held the place
                block.texts.clear()
            block.texts.append(text)
            if not piece.partial_json:
                self._request.on_delta(Text(text) if piece.text else Reasoning(text))

    def parts(self) -> Iterator[Part]:
        return filter(None, map(_Block.part, self._blocks))

    def usage(self) -> Usage:
        return Usage(*(self._tokens[name] for name in _Usage.__struct_fields__))
