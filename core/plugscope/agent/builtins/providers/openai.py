"""OpenAI's chat completions, as OpenAI and the compatible servers speak it."""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from types import MappingProxyType
from typing import Annotated, Any

import msgspec
from attrs import Factory, define, evolve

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

from ...models.portable import is_json_object

Json = dict[str, Any]
_HUGE = 2**40  # more would overflow once it was priced, added up or stored
Tokens = Annotated[int, msgspec.Meta(gt=-_HUGE, lt=_HUGE)]
REASONING_FIELDS = ("reasoning_content", "reasoning")
"""A Reasoning from this protocol has one of these as its `signature`."""
# OpenCode's files name options as its SDK does, and have some that only the Responses API takes.
_RENAMED = MappingProxyType({"reasoningEffort": "reasoning_effort", "textVerbosity": "verbosity"})
_NOT_FOR_CHAT = ("reasoningSummary", "include")


async def complete(request: ModelRequest) -> ModelReply:
    """OpenAI itself: it routes by a cache key, and its reasoning models refuse `max_tokens`."""
    options = {"prompt_cache_key": request.origin.session_id, **request.options}
    options.setdefault("max_completion_tokens", options.pop("max_tokens", None))
    return await complete_compatible(evolve(request, options=options))


async def complete_compatible(request: ModelRequest) -> ModelReply:
    options = {_RENAMED.get(key, key): value for key, value in request.options.items() if key not in _NOT_FOR_CHAT}
    request, system = evolve(request, options=options), "\n\n".join(filter(None, request.system))
    body: Json = {
        "model": request.model.wire_name,
        "messages": [*([{"role": "system", "content": system}] if system else ()), *_messages(request.messages)],
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if request.tools:
        functions = ({"name": t.id, "description": t.description, "parameters": t.input} for t in request.tools)
        body["tools"] = [{"type": "function", "function": function} for function in functions]
    headers = {"authorization": f"Bearer {request.credential.secret}"} if request.credential else {}
    reply = _Reply(request.on_delta)
    if not await request.http.stream(request, "/chat/completions", headers, body, reply.take) and not reply.finish:
        raise StreamCut(f"{request.provider.id} ended its stream before its reply. Try again.", retryable=True)
    return reply.whole()


def _messages(messages: Sequence[Message]) -> Iterator[Json]:
    for role, run in groupby(messages, lambda message: message.role):
        if role == "tool":
            yield from _results([part for message in run for part in message.parts if isinstance(part, ToolReply)])
        elif role == "user":  # as one turn, since many chat templates insist that roles alternate
            yield _user([part for message in run for part in message.parts])
        else:
            yield from filter(None, map(_assistant, run))


def _user(parts: Sequence[Part]) -> Json:
    if not any(isinstance(part, Image) for part in parts):
        return {"role": "user", "content": "\n\n".join(part.text for part in parts if isinstance(part, Text))}
    content: list[Json] = []
    for part in parts:
        if isinstance(part, Text):
            content.append({"type": "text", "text": part.text})
        elif isinstance(part, Image):
            url = f"data:{part.media_type};base64,{b64encode(part.data).decode()}"
            content.append({"type": "image_url", "image_url": {"url": url}})
    return {"role": "user", "content": content}


def _results(replies: Sequence[ToolReply]) -> Iterator[Json]:
    images: list[Part] = []
    for reply in replies:
        content = reply.content if reply.status == "completed" else f"Error: {reply.content}"
        yield {"role": "tool", "tool_call_id": reply.id, "content": content}
        if reply.images:
            images += (Text(f"From the call {reply.id} of {reply.tool}:"), *reply.images)
    if images:  # a tool message holds only text
        yield _user(images)


def _assistant(message: Message) -> Json | None:
    calls = [
        {"id": part.id, "type": "function", "function": {"name": part.tool, "arguments": part.input}}
        for part in message.parts
        if isinstance(part, ToolUse)
    ]
    wire: Json = {"role": "assistant", "content": message.text}
    if not calls:
        return wire if wire["content"] else None
    # Servers that reason between calls want it back, in the field that they sent it in.
    for part in message.parts:
        if isinstance(part, Reasoning) and part.signature in REASONING_FIELDS:
            wire |= {"reasoning_details": json.loads(part.redacted)} if part.redacted else {part.signature: part.text}
    return wire | {"content": wire["content"] or None, "tool_calls": calls}


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | Json | None = None


class _Fragment(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Delta(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[_Fragment] | None = None


class _Choice(msgspec.Struct):
    index: int | None = None
    delta: _Delta | None = None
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


@define
class _Call:
    id: str
    name: str = ""
    arguments: list[str] = Factory(list)


class _Calls:
    """Assembles calls from fragments. Compatible servers interleave them, and repeat or leave out ids and indexes."""

    def __init__(self) -> None:
        self.all: list[_Call] = []
        self._newest: dict[tuple[str | None, int | None] | str | int | None, _Call] = {}
        """By id and index, by id, and by index."""

    def add(self, fragment: _Fragment) -> None:
        function = fragment.function or _Function()
        id, index, name = fragment.id or "", fragment.index, function.name or ""
        text = json.dumps(function.arguments) if isinstance(function.arguments, dict) else function.arguments or ""
        if not (id or name or text):
            return
        call = self._continued(id, index, name)
        if call is None:
            self.all.append(call := _Call(id))
        elif name and call.name and _starts_another(call, name, text):
            if id and (name, text) == (call.name, "".join(call.arguments)):
                return  # the same call, sent again whole: it must not run twice
            self.all.append(call := _Call(id))
        if id or name:  # a stray index must not come to stand for the call
            self._newest[index] = call
        if id:
            self._newest[id] = self._newest[id, index] = call
        if name != call.name:
            call.name += name
        if text:
            call.arguments.append(text)

    def _continued(self, id: str, index: int | None, name: str) -> _Call | None:
        newest = self._newest
        if id and name:
            return newest.get((id, index))
        if id:
            return newest.get((id, index)) or newest.get(id) or newest.get(index)
        return newest.get(index) or (self.all[-1] if self.all and not name else None)


def _starts_another(call: _Call, name: str, text: str) -> bool:
    if not call.arguments:
        return False
    if name != call.name:
        return True
    return text.startswith("{") and call.arguments[-1].endswith("}") and is_json_object("".join(call.arguments))


class _Reply:
    def __init__(self, on_delta: Callable[[Text | Reasoning], None]) -> None:
        self.finish: str | None = None
        self._on_delta = on_delta
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field = "reasoning"
        self._details: list[Json] = []
        self._calls = _Calls()
        self._usage = _Usage()
        self._refused = False

    def take(self, data: Any) -> bool:
        chunk = msgspec.convert(data, _Chunk)
        self._usage = chunk.usage or self._usage
        for choice in chunk.choices or ():
            if not choice.index:
                self.finish = choice.finish_reason or self.finish
                self._add(choice.delta or _Delta())
        return False  # usage comes after the finish, and then [DONE]

    def _add(self, delta: _Delta) -> None:
        if thought := delta.reasoning_content or delta.reasoning:
            self._reasoning_field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self._reasoning.append(thought)
            self._on_delta(Reasoning(thought))
        if text := delta.content or delta.refusal:
            self._refused |= bool(delta.refusal)
            self._text.append(text)
            self._on_delta(Text(text))
        self._details += delta.reasoning_details or ()
        for fragment in delta.tool_calls or ():
            self._calls.add(fragment)

    def whole(self) -> ModelReply:
        parts: list[Part] = []
        if self._reasoning or self._details:
            details = json.dumps([*_joined(self._details)]) if self._details else None
            parts.append(Reasoning("".join(self._reasoning), self._reasoning_field, details))
        if self._text:
            parts.append(Text("".join(self._text)))
        parts += (ToolUse(call.id, call.name, "".join(call.arguments)) for call in self._calls.all)
        counted, cached = self._usage, self._usage.prompt_tokens_details or _Cached()
        read, written = cached.cached_tokens or 0, cached.cache_write_tokens or 0
        cost = counted.cost if isinstance(counted.cost, int | float) and 0 < counted.cost < _HUGE else 0.0
        fresh = max(0, (counted.prompt_tokens or 0) - read - written)
        usage = Usage(fresh, counted.completion_tokens or 0, read, written, cost)
        if self._refused or self.finish == "content_filter":
            return ModelReply(tuple(parts), usage, "refusal")
        return ModelReply(tuple(parts), usage, "length" if self.finish == "length" else "stop")


def _joined(details: Sequence[Json]) -> Iterator[Json]:
    """OpenRouter streams each block of reasoning in pieces, and signs the whole."""
    for (kind, _), run in groupby(details, lambda detail: (detail.get("type"), detail.get("index"))):
        if kind in ("reasoning.text", "reasoning.summary"):
            pieces, key = [*run], str(kind).removeprefix("reasoning.")
            fields = {name: value for piece in pieces for name, value in piece.items() if value not in (None, "")}
            yield fields | {key: "".join(str(piece.get(key) or "") for piece in pieces)}
        else:
            yield from run
