"""One request through pydantic-ai: our messages as its own, and its reply and errors as ours."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from math import inf
from typing import Any, cast

import anyio.to_thread
import httpx2
import pydantic_ai as ai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_core import to_jsonable_python

from plugscope_api import (
    ContextOverflow,
    File,
    Image,
    Message,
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
from plugscope_runtime import Scope

from ...models.http import MAX_STREAM_BYTES
from ...models.options import translated
from ...models.refusals import quoted, refusal, stalled
from .replies import HUGE, Json, finished, keep, kept, no_structured_output, usage_of

_NAME = "pydantic-ai"
_OPTIONS = {
    "stop": "stop_sequences",
    "max_completion_tokens": "max_tokens",
    "reasoning_effort": "thinking",
    "thinkingConfig": "google_thinking_config",
    "safetySettings": "google_safety_settings",
    **dict.fromkeys(("verbosity", "reasoning_summary", "include", "prompt_cache_key")),
}
_ATTACHED = ("id", "signature", "provider_name", "provider_details")


async def converse(request: ModelRequest, make: Callable[[ModelRequest, httpx2.AsyncClient], Model]) -> ModelReply:
    """Stream one reply from the model that `make` builds on our HTTP client. Raises ModelError."""
    async with Scope("adapter") as scope:
        route = _Route(request, scope)
        client = httpx2.AsyncClient(transport=route, timeout=None, trust_env=False)
        try:
            model = await anyio.to_thread.run_sync(make, request, client)  # it may read files of credentials
            response = await _stream(request, model)
        except (ModelError, ImportError):
            raise
        except Exception as error:  # every SDK has errors of its own, and wraps ours
            raise route.failure or _explained(request, error) from None
    ending = response.finish_reason if response.state == "complete" else None
    return finished(request, [*_parts(response)], _usage(response.usage), ending)


def _usage(counted: ai.RequestUsage) -> Usage:
    counts = counted.input_tokens, counted.output_tokens, counted.cache_read_tokens, counted.cache_write_tokens
    return usage_of(*(count if 0 <= count < HUGE else 0 for count in counts))


class _Route(httpx2.AsyncBaseTransport):
    """Sends an SDK's requests as ours are sent: through the HTTP hooks, on the Location's connections."""

    def __init__(self, request: ModelRequest, scope: Scope) -> None:
        self.failure: Exception | None = None
        self._request = request
        self._scope = scope

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        request.extensions.pop("timeout", None)  # the provider's holds, not the SDK's
        try:
            answer = await self._scope.enter(self._request.http.send(self._request, request))
        except Exception as error:
            self.failure = error
            raise
        headers = {name: value for name, value in answer.headers.items() if name != "content-encoding"}
        return httpx2.Response(answer.status_code, headers=headers, content=self._bounded(answer))

    async def _bounded(self, answer: httpx2.Response) -> Any:
        async for chunk in answer.aiter_bytes():
            if answer.num_bytes_downloaded > MAX_STREAM_BYTES:
                raise ValueError(f"the reply is over {MAX_STREAM_BYTES >> 20} MiB")
            yield chunk


async def _stream(request: ModelRequest, model: Model) -> ai.ModelResponse:
    tools = [
        ai.ToolDefinition(
            name=tool.id, description=tool.description, parameters_json_schema={**tool.input}, strict=False
        )
        for tool in request.tools
    ]
    parameters = ModelRequestParameters(function_tools=tools)
    if request.output is not None:
        answer = OutputObjectDefinition({**request.output}, "answer")
        parameters = replace(parameters, output_mode="native", output_object=answer)
    system = [ai.SystemPromptPart(text) for text in request.system if text.strip()]
    messages = [*([ai.ModelRequest(system)] if system else ()), *filter(None, map(_message, request.messages))]
    patience = request.provider.timeout or inf
    with anyio.move_on_after(patience) as waiting:
        async with model_request_stream(
            model,
            messages,
            model_settings=_settings(request, model),
            model_request_parameters=parameters,
            instrument=False,
        ) as stream:
            try:
                async for event in stream:
                    waiting.deadline = anyio.current_time() + patience
                    if (delta := _delta(event)) and delta.text:
                        request.on_delta(delta)
            finally:
                request.on_usage(_usage(stream.usage))
            return stream.get()
    raise stalled(request.provider, request.provider.id)


def _settings(request: ModelRequest, model: Model) -> ai.ModelSettings:
    """An option that is none of pydantic-ai's settings goes in the body, as it does for the other protocols."""
    settings: Json = {"cache": True, "max_retries": 0}
    if request.model.output_limit:
        settings["max_tokens"] = request.model.output_limit
    if "max_retries" in model.unsupported_settings:
        del settings["max_retries"]
    if request.headers:
        settings["extra_headers"] = {**request.headers}
    body = "bedrock_additional_model_requests_fields" if model.system == "bedrock" else "extra_body"
    for name, value in translated(request.options, _OPTIONS).items():
        if name == "thinking" and isinstance(value, dict):
            value = value.get("type") != "disabled"
        if value is None:
            settings.pop(name, None)
        elif name in ai.ModelSettings.__annotations__ or name.startswith(f"{model.system.partition('-')[0]}_"):
            settings[name] = False if (name, value) == ("thinking", "none") else value
        else:
            settings[body] = {**settings.get(body, {}), name: value}
    if isinstance(settings.get("stop_sequences"), str):
        settings["stop_sequences"] = [settings["stop_sequences"]]
    return cast("ai.ModelSettings", settings)


def _message(message: Message) -> ai.ModelMessage | None:
    if message.role == "user":
        content = [
            part.text if isinstance(part, Text) else _binary(part)
            for part in message.parts
            if isinstance(part, Text | Image | File)
        ]
        return ai.ModelRequest([ai.UserPromptPart(content)])
    if message.role == "tool":
        return ai.ModelRequest([_result(part) for part in message.parts if isinstance(part, ToolReply)])
    parts: list[ai.ModelResponsePart] = []
    for part in message.parts:
        if isinstance(part, Text) and part.text.strip():
            parts.append(ai.TextPart(part.text, **kept(_NAME, part)))
        elif isinstance(part, Reasoning) and (attached := kept(_NAME, part)):
            parts.append(ai.ThinkingPart(part.text, **attached))
        elif isinstance(part, ToolUse):
            parts.append(ai.ToolCallPart(part.tool, part.input, part.id, **kept(_NAME, part)))
    if all(isinstance(part, ai.ThinkingPart) for part in parts):
        return None
    return ai.ModelResponse(parts, provider_name=next(filter(None, (part.provider_name for part in parts)), None))


def _result(part: ToolReply) -> ai.ToolReturnPart:
    attached = [*map(_binary, part.images), *map(_binary, part.files)]
    content = [part.content, *attached] if attached else part.content
    return ai.ToolReturnPart(part.tool, content, part.id, outcome="success" if part.status == "completed" else "failed")


def _binary(part: Image | File) -> ai.BinaryContent:
    return ai.BinaryContent(part.data, media_type=part.media_type, identifier=getattr(part, "name", None) or None)


def _delta(event: object) -> Text | Reasoning | None:
    match event:
        case ai.PartStartEvent(part=ai.TextPart(text)) | ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
            return Text(text)
        case ai.PartStartEvent(part=ai.ThinkingPart(text)):
            return Reasoning(text)
        case ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=str(text))):
            return Reasoning(text)
    return None


def _parts(response: ai.ModelResponse) -> Iterator[Part]:
    for part in response.parts:
        fields = {name: getattr(part, name, None) for name in _ATTACHED}
        attached = keep(_NAME, to_jsonable_python(fields, bytes_mode="base64"))
        if isinstance(part, ai.TextPart):
            yield Text(part.content, provider_data=attached)
        elif isinstance(part, ai.ThinkingPart):
            yield Reasoning(part.content, provider_data=attached)
        elif isinstance(part, ai.ToolCallPart):
            input = part.args if isinstance(part.args, str) else json.dumps(part.args or {})
            yield ToolUse(part.tool_call_id, part.tool_name, input, provider_data=attached)


def _explained(request: ModelRequest, error: Exception) -> ModelError:
    provider, said = request.provider.id, quoted(str(error), request, "")
    if isinstance(error, ai.ModelContextWindowExceededError):
        return ContextOverflow(f"{provider} refused the request as too long ({said}).", objection=said)
    if isinstance(error, ai.ModelHTTPError):
        body = error.body.get("Error", error.body) if isinstance(error.body, dict) else error.body
        return refusal(request, error.status_code, body or error.message, error.headers or {}, "")
    if request.output is not None and isinstance(error, ai.UserError):  # this model has none, or not beside tools
        return no_structured_output(request, said)
    if isinstance(error, ai.ModelConnectionError | httpx2.TransportError):
        return StreamCut(f"{provider} broke off before the end of its reply ({said}). Try again.", retryable=True)
    if isinstance(error, ai.ModelAPIError | ai.UnexpectedModelBehavior):
        retryable = not isinstance(error, ai.ModelRequestRejectedError)
        return ModelError(f"{provider} gave no reply ({said}).", retryable=retryable, objection=said)
    advice = (
        "Its SDK runs only on asyncio." if "no running event loop" in said else "Check its credentials and settings."
    )
    return ModelError(f"{provider} could not be asked ({type(error).__name__}: {said}). {advice}", objection=said)
