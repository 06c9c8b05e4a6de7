"""OpenAI's chat completions, as OpenAI and the compatible servers speak it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

import msgspec
from attrs import evolve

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
from ...models.merging import merge_bodies
from ...models.options import translated
from .fragments import CHAT, Calls
from .ollama import require_room
from .replies import Json, Tokens, bearer, data_url, file_fields, finished, keep, kept, result_text, usage_of
from .strict import for_openai

REASONING_FIELDS = ("reasoning_content", "reasoning")
"""A Reasoning from this protocol has one of these as its `signature`."""
_OPTIONS = {"reasoning_summary": None, "include": None}
_OPENAI_OPTIONS = {**_OPTIONS, "max_tokens": "max_completion_tokens", "top_k": None}
_OPAQUE = re.compile("signature|opaque|encrypted")


async def complete_openai(request: ModelRequest) -> ModelReply:
    """Ask OpenAI itself, which routes by a cache key, and whose reasoning models refuse `max_tokens`."""
    options = {"prompt_cache_key": request.origin.session_id, **request.options}
    return await complete(evolve(request, options=translated(options, _OPENAI_OPTIONS)))


async def complete(request: ModelRequest) -> ModelReply:
    """Ask any compatible server."""
    options, system = translated(request.options, _OPTIONS), "\n\n".join(filter(None, request.system))
    if request.output is not None:
        options["response_format"] = {"type": "json_schema", "json_schema": for_openai(request.output)}
    messages: list[Json] = [*([{"role": "system", "content": system}] if system else ()), *_messages(request.messages)]
    vendor = f"{request.provider.id} {request.base_url}"
    if "openrouter" in vendor and "claude" in request.model.wire_name:
        _mark_for_caching(messages)
    if "deepseek" in vendor or "moonshot" in vendor:  # they refuse a reply without it, as another model's is
        messages = [{"reasoning_content": ""} | each if each["role"] == "assistant" else each for each in messages]
    if request.provider.id == "ollama":
        await require_room(request)
    body: Json = {
        "model": request.model.wire_name,
        "messages": messages,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if request.tools:
        functions = ({"name": t.id, "description": t.description, "parameters": t.input} for t in request.tools)
        body["tools"] = [{"type": "function", "function": function} for function in functions]
    reply = _Reply(request)
    await request.http.stream(evolve(request, options=options), "/chat/completions", bearer(request), body, reply.take)
    return finished(request, reply.parts(), reply.usage, reply.ending)


def _mark_for_caching(messages: Sequence[Json]) -> None:
    """Claude caches only up to a mark: here the system prompt, the whole request, and the request before it."""
    ends = [[*run][-1] for replied, run in groupby(messages, lambda each: each["role"] == "assistant") if not replied]
    for message in (*(each for each in messages[:1] if each["role"] == "system"), *ends[-2:]):
        if content := message["content"]:
            message["content"] = [{"type": "text", "text": content}] if isinstance(content, str) else content
            message["content"][-1]["cache_control"] = {"type": "ephemeral"}


def _messages(messages: Sequence[Message]) -> Iterator[Json]:
    for role, run in groupby(messages, attrgetter("role")):
        if role == "assistant":
            yield from filter(None, map(_assistant, run))
        elif role == "user":  # as one turn, since many chat templates insist that roles alternate
            yield _user([part for message in run for part in message.parts])
        else:
            attached: list[Part] = []
            for reply in [part for message in run for part in message.parts if isinstance(part, ToolReply)]:
                yield {"role": "tool", "tool_call_id": reply.id, "content": result_text(reply)}
                if reply.images or reply.files:
                    attached += (Text(f"From the call {reply.id} of {reply.tool}:"), *reply.images, *reply.files)
            if attached:  # a tool message holds only text
                yield _user(attached)


def _user(parts: Sequence[Part]) -> Json:
    if not any(isinstance(part, Image | File) for part in parts):
        return {"role": "user", "content": "\n\n".join(part.text for part in parts if isinstance(part, Text))}
    content: list[Json] = []
    for part in parts:
        if isinstance(part, Text):
            content.append({"type": "text", "text": part.text})
        elif isinstance(part, Image):
            content.append({"type": "image_url", "image_url": {"url": data_url(part)}})
        elif isinstance(part, File):
            content.append({"type": "file", "file": file_fields(part)})
    return {"role": "user", "content": content}


@once_each
def _assistant(message: Message) -> Json | None:
    wire: Json = {}
    calls: list[Json] = []
    for part in message.parts:
        if isinstance(part, ToolUse):
            function = {"name": part.tool, "arguments": part.input}
            calls.append(kept(CHAT, part) | {"id": part.id, "type": "function", "function": function})
        elif isinstance(part, Reasoning) and part.signature in REASONING_FIELDS:
            wire |= kept(CHAT, part)
            if part.redacted:
                wire["reasoning_details"] = json.loads(part.redacted, parse_constant=lambda _: None)
            elif part.text:
                wire[part.signature] = part.text  # in the field that it came in
    if not calls and not message.text.strip():
        return None
    return wire | {"role": "assistant", "content": message.text or None} | ({"tool_calls": calls} if calls else {})


class _Piece(msgspec.Struct):
    """Mistral's models that reason send their content as a list of these."""

    text: str = ""
    thinking: list[_Piece] = []


class _Delta(msgspec.Struct):
    content: str | list[_Piece] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[Json] | None = None


class _Choice(msgspec.Struct):
    index: int | None = None
    delta: Json | None = None
    finish_reason: str | None = None


class _Cached(msgspec.Struct):
    cached_tokens: Tokens | None = None
    cache_write_tokens: Tokens | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    prompt_tokens_details: _Cached | None = None
    cost: Any = None
    """OpenRouter's, in dollars."""


class _Chunk(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None


class _Reply:
    def __init__(self, request: ModelRequest) -> None:
        self.ending: str | None = None
        self.usage = Usage()
        self._request = request
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field = "reasoning"
        self._details: list[Json] = []
        self._attached: Json = {}
        self._calls = Calls()
        self._refused = False

    def take(self, data: Any) -> bool:
        chunk = msgspec.convert(data, _Chunk)
        if counted := chunk.usage:
            cached = counted.prompt_tokens_details or _Cached()
            counts = counted.prompt_tokens, counted.completion_tokens, cached.cached_tokens, cached.cache_write_tokens
            self.usage = usage_of(*counts, counted.cost)
            self._request.on_usage(self.usage)
        for choice in chunk.choices or ():
            if not choice.index:
                self._add(choice.delta or {})
                if choice.finish_reason and self.ending != "error":
                    self.ending = "refusal" if self._refused else choice.finish_reason
        return False  # usage comes after the finish, and then [DONE]

    def _add(self, data: Json) -> None:
        delta = msgspec.convert(data, _Delta)
        thought, text = delta.reasoning_content or delta.reasoning, delta.content or delta.refusal
        if isinstance(text, list):
            thought = thought or "".join(each.text for piece in text for each in piece.thinking)
            text = "".join(piece.text for piece in text)
        if thought:
            self._reasoning_field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self._reasoning.append(thought)
            self._request.on_delta(Reasoning(thought))
        if text:
            self._refused |= bool(delta.refusal)
            self._text.append(text)
            self._request.on_delta(Text(text))
        self._details += delta.reasoning_details or ()
        for fragment in delta.tool_calls or ():
            self._calls.add(fragment)
        for key, value in data.items():  # other strange fields, such as a token's id, are about the chunk alone
            if value and key != "content" and (isinstance(value, dict) or _OPAQUE.search(key)):
                self._attached = merge_bodies(self._attached, {key: value})

    def parts(self) -> list[Part]:
        parts: list[Part] = []
        if self._reasoning or self._details or self._attached:
            details = json.dumps([*_joined(self._details)]) if self._details else None
            thought, attached = "".join(self._reasoning), keep(CHAT, self._attached)
            parts.append(Reasoning(thought, self._reasoning_field, details, provider_data=attached))
        if self._text:
            parts.append(Text("".join(self._text)))
        return [*parts, *self._calls]


def _joined(details: Sequence[Json]) -> Iterator[Json]:
    """OpenRouter streams each block of reasoning in pieces, and signs the whole."""
    for (kind, _), run in groupby(details, lambda detail: (detail.get("type"), detail.get("index"))):
        if kind in ("reasoning.text", "reasoning.summary"):
            pieces, key = [*run], str(kind).removeprefix("reasoning.")
            fields = {name: value for piece in pieces for name, value in piece.items() if value not in (None, "")}
            yield fields | {key: "".join(str(piece.get(key) or "") for piece in pieces)}
        else:
            yield from run
