"""What the built-in protocols share: how a reply may end, and how a provider's own data is kept on its parts."""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec

from plugscope_api import (
    File,
    Image,
    ModelError,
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

from ...models.media import PDF
from ...models.memo import once_each
from ...models.portable import is_json_object
from ...models.refusals import quoted

Json = dict[str, Any]
HUGE = 2**40  # more would overflow once it was priced, added up or stored
Tokens = Annotated[int, msgspec.Meta(gt=-HUGE, lt=HUGE)]

_ENDINGS: Mapping[Literal["stop", "length", "refusal"], Sequence[str]] = {
    "stop": (
        "stop", "completed", "end_turn", "stop_sequence", "eos", "eos_token", "tool_calls", "tool_call", "tool_use",
        "function_call",
    ),
    "length": (
        "length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded", "pause_turn",
        "max_messages", "reasoning_deadline_exceeded",
    ),
    "refusal": ("refusal", "content_filter", "sensitive", "schema_enforcement_failed"),
}  # fmt: skip


def finished(request: ModelRequest, parts: Sequence[Part], usage: Usage, ending: str | None) -> ModelReply:
    """The reply, if the provider's word for its `ending` is a known good one. Raises ModelError otherwise."""
    provider = request.provider.id
    request.on_usage(usage)
    if not ending:
        raise StreamCut(f"{provider} ended its stream before its reply. Try again.", retryable=True)
    finish = next((finish for finish, words in _ENDINGS.items() if ending.lower() in words), None)
    if finish is None:
        raise ModelError(f"{provider} ended its reply with {quoted(ending, request, '')!r}. Try again.", retryable=True)
    said = any(isinstance(part, ToolUse) or (isinstance(part, Text) and part.text.strip()) for part in parts)
    if finish == "stop" and not said:
        raise ModelError(f"{provider} sent an empty reply. Try again, or choose another model.", retryable=True)
    return ModelReply(tuple(parts), usage, finish)


def usage_of(sent: int | None, output: int | None, read: int | None, written: int | None, cost: Any = None) -> Usage:
    """From counts in which what was `sent` includes what was cached. `cost` is the server's own, if it gives one."""
    read, written = read or 0, written or 0
    cost = cost if isinstance(cost, int | float) and 0 <= cost < HUGE else None
    return Usage(max(0, (sent or 0) - read - written), output or 0, read, written, cost)


def keep(protocol: str, data: Mapping[str, Any]) -> str | None:
    """The `provider_data` that holds these fields, less the null ones. None if they could not be sent back."""
    fields = {name: value for name, value in data.items() if value is not None}
    return text if fields and is_json_object(text := json.dumps({protocol: fields})) else None


def kept(protocol: str, part: Text | Reasoning | ToolUse) -> Json:
    """The fields that this protocol kept on a part. Another's mean nothing to it."""
    fields: Json = json.loads(part.provider_data).get(protocol, {}) if part.provider_data else {}
    return fields


def result_text(result: ToolReply) -> str:
    """A tool's result, for a protocol that has no other way to mark a failure."""
    return result.content if result.status == "completed" else f"Error: {result.content}"


@once_each
def data_url(part: Image | File) -> str:
    """An image or a file as a `data:` URL."""
    return f"data:{part.media_type};base64,{b64encode(part.data).decode()}"


def file_fields(file: File) -> Json:
    """A file, as both of OpenAI's protocols take it. It needs a name, and a PDF's must say that it is one."""
    name = file.name or "document"
    ending = ".pdf" if file.media_type == PDF and not name.lower().endswith(".pdf") else ""
    return {"filename": name + ending, "file_data": data_url(file)}


def no_structured_output(request: ModelRequest, why: str) -> ModelError:
    """The error that makes the host ask for the answer through a tool instead."""
    said = f"structured output cannot be used: {why}"
    return ModelError(f"With {request.model.id}, {said}.", status=400, objection=said)


def bearer(request: ModelRequest) -> dict[str, str]:
    """The header that carries the request's key, if it has one."""
    return {"authorization": f"Bearer {request.credential.secret}"} if request.credential else {}
