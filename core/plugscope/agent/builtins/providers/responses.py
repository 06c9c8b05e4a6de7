"""OpenAI's Responses. Nothing is stored there: each request carries the whole conversation, reasoning and all."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import dropwhile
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
from ...models.options import translated
from ...models.refusals import refusal
from .replies import Json, Tokens, bearer, data_url, file_fields, finished, keep, kept, result_text, usage_of
from .strict import for_openai

_NAME = "responses"
_OPTIONS = {
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "reasoning_effort": "reasoning.effort",
    "reasoning_summary": "reasoning.summary",
    "verbosity": "text.verbosity",
    **dict.fromkeys(("top_k", "seed", "frequency_penalty", "presence_penalty", "stop", "stream_options")),
}
_DELTAS: Mapping[str, type[Text | Reasoning]] = {
    "response.output_text.delta": Text,
    "response.refusal.delta": Text,
    "response.reasoning_summary_text.delta": Reasoning,
    "response.reasoning_text.delta": Reasoning,
}


async def complete(request: ModelRequest) -> ModelReply:
    """Ask OpenAI, or any server that speaks as it does."""
    body: Json = {
        "model": request.model.wire_name,
        "instructions": "\n\n".join(filter(None, request.system)) or None,
        "input": [item for message in request.messages for item in _items(message)],
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": request.origin.session_id,
        "store": False,
        "stream": True,
    }
    if request.tools:  # strict, which is the default, would make every optional field required
        functions = ({"name": t.id, "description": t.description, "parameters": t.input} for t in request.tools)
        body["tools"] = [{"type": "function", "strict": False, **function} for function in functions]
    reply, options = _Reply(request), _options(request)
    await request.http.stream(evolve(request, options=options), "/responses", bearer(request), body, reply.take)
    return finished(request, [*reply.parts()], reply.usage, reply.ending)


def _options(request: ModelRequest) -> Json:
    """With those that chat completions shape differently, so that either protocol takes the same."""
    options = translated(request.options, _OPTIONS)
    if isinstance(format := options.pop("response_format", None), dict):
        flat = {"type": format.get("type"), **format.get("json_schema", {})}
        options["text"] = {"format": flat, **(options.get("text") or {})}
    if request.output is not None:
        format = {"type": "json_schema", **for_openai(request.output)}
        options["text"] = {**(options.get("text") or {}), "format": format}
    if isinstance(choice := options.get("tool_choice"), dict) and "function" in choice:
        options["tool_choice"] = {"type": "function", **choice["function"]}
    return options


@once_each
def _items(message: Message) -> list[Json]:
    if message.role == "user":
        return [{"type": "message", "role": "user", "content": [*_content(message.parts)]}]
    # Reasoning that led to nothing, as in a reply that was cut short, is refused.
    parts = [*dropwhile(lambda part: isinstance(part, Reasoning), reversed(message.parts))]
    return [*filter(None, map(_item, reversed(parts)))]


def _item(part: Part) -> Json | None:
    match part:
        case Text(text) if text.strip():
            return kept(_NAME, part) | {"type": "message", "role": "assistant", "content": text}
        case Reasoning():
            return kept(_NAME, part)
        case ToolUse(id, tool, input):
            return kept(_NAME, part) | {"type": "function_call", "call_id": id, "name": tool, "arguments": input}
        case ToolReply(id, images=images, files=files):
            text = result_text(part)
            output = [*_content((Text(text), *images, *files))] if images or files else text
            return {"type": "function_call_output", "call_id": id, "output": output}
    return None


def _content(parts: Sequence[Part]) -> Iterator[Json]:
    for part in parts:
        if isinstance(part, Text):
            yield {"type": "input_text", "text": part.text}
        elif isinstance(part, Image):
            yield {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
        elif isinstance(part, File):
            yield {"type": "input_file", **file_fields(part)}


class _Content(msgspec.Struct):
    text: str | None = None
    refusal: str | None = None


class _Item(msgspec.Struct):
    type: str
    id: Any = None
    status: str | None = None
    role: Any = None
    content: list[_Content] | None = None
    summary: list[_Content] | None = None
    call_id: str = ""
    name: str = ""
    arguments: str = ""


class _Cached(msgspec.Struct):
    cached_tokens: Tokens | None = None
    cache_write_tokens: Tokens | None = None


class _Usage(msgspec.Struct):
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    input_tokens_details: _Cached | None = None
    cost: Any = None


class _Incomplete(msgspec.Struct):
    reason: str | None = None


class _Response(msgspec.Struct):
    status: str | None = None
    output: list[Json] | None = None
    usage: _Usage | None = None
    incomplete_details: _Incomplete | None = None
    error: Json | None = None


class _Event(msgspec.Struct):
    type: str
    delta: Any = None
    item: Json | None = None
    response: _Response | None = None


class _Reply:
    """Deltas are only passed on. The reply is made of the items that the server says are done."""

    def __init__(self, request: ModelRequest) -> None:
        self.ending: str | None = None
        self.usage = Usage()
        self._request = request
        self._items: list[tuple[_Item, Json]] = []

    def take(self, data: Any) -> bool:
        event = msgspec.convert(data, _Event)
        if event.type in _DELTAS and isinstance(event.delta, str):
            self._request.on_delta(_DELTAS[event.type](event.delta))
        elif event.type == "response.output_item.done" and event.item is not None:
            self._items.append((msgspec.convert(event.item, _Item), event.item))
        elif event.type in ("response.completed", "response.incomplete", "response.failed"):
            self._end(event.type.removeprefix("response."), event.response or _Response())
            return True
        return False

    def _end(self, status: str, response: _Response) -> None:
        if len(response.output or ()) > len(self._items):  # some servers say so only here
            self._items = [(msgspec.convert(item, _Item), item) for item in response.output or ()]
        self.ending = (response.incomplete_details or _Incomplete()).reason or response.status or status
        if self.ending == "completed" and any(each.refusal for item, _ in self._items for each in item.content or ()):
            self.ending = "refusal"
        if counted := response.usage:
            cached = counted.input_tokens_details or _Cached()
            counts = counted.input_tokens, counted.output_tokens, cached.cached_tokens, cached.cache_write_tokens
            self.usage = usage_of(*counts, counted.cost)
            self._request.on_usage(self.usage)
        if response.error:
            raise refusal(self._request, None, response.error, {}, "")

    def parts(self) -> Iterator[Part]:
        for item, fields in self._items:
            text = "".join(each.text or each.refusal or "" for each in item.content or ())
            attached = keep(_NAME, {key: value for key, value in fields.items() if key not in _Item.__struct_fields__})
            if item.type == "message":
                yield Text(text, provider_data=attached)
            elif item.type == "function_call":
                if item.status != "incomplete":
                    yield ToolUse(item.call_id, item.name, item.arguments, provider_data=attached)
            else:
                # With only its id, reasoning would be looked for in a store that we do not use.
                whole = item.type != "reasoning" or text or fields.get("encrypted_content")
                summary = "\n\n".join(each.text or "" for each in item.summary or ())
                fields = {"summary": [], **fields, "status": None} if item.type == "reasoning" else fields
                yield Reasoning(text or summary, provider_data=keep(_NAME, fields) if whole else None)
