"""Turns, model requests and tool calls as activities, named by OpenTelemetry's conventions for generative AI."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from plugscope.kernel import Activities, Activity, Attributes, Metric, Span, Telemetry, to_json
from plugscope_api import (
    File,
    Image,
    ModelReply,
    ModelRequest,
    Origin,
    Reasoning,
    Text,
    ToolReply,
    ToolResult,
    ToolUse,
    Usage,
)

_TOKEN_BUCKETS = tuple(4**power for power in range(14))
_LONG_SECONDS = tuple(0.01 * 2**power for power in range(19))
_TOKENS = Metric("gen_ai.client.token.usage", "histogram", "{token}", "Tokens in a model request.", _TOKEN_BUCKETS)
_REQUESTS = Metric("gen_ai.client.operation.duration", "histogram", "s", "How long a model request took.")
_COST = Metric("plugscope.cost", "counter", "{USD}", "What model requests have cost, where the price is known.")
_TURNS = Metric("plugscope.turn.duration", "histogram", "s", "How long a turn ran on one worker.", _LONG_SECONDS)
_CALLS = Metric("plugscope.tool.duration", "histogram", "s", "How long a tool call took.", _LONG_SECONDS)

_PROVIDERS = {
    "amazon-bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "google": "gcp.gemini",
    "google-vertex": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
"""Those that the conventions call by another name than their id."""


def trace_context(activities: Activities, session_id: str) -> dict[str, str]:
    """What to store with a new turn, so that it is in the same trace whenever and wherever it runs."""
    if (carrier := activities.monitor.trace_context()) or (telemetry := activities.monitor.telemetry) is None:
        return carrier
    root = telemetry.begin(Span("queue turn", {"gen_ai.conversation.id": session_id}, "PRODUCER"))
    carrier = telemetry.carrier()
    telemetry.end(root, {}, None)
    return carrier


class TurnActivity(Activity):
    """A turn, for as long as it runs on this worker. `trace` is what `trace_context` gave for it."""

    def __init__(
        self, activities: Activities, session_id: str, turn_id: str, agent: str | None, trace: Mapping[str, str] | None
    ) -> None:
        super().__init__(activities, "turn", agent or "")
        self._session_id = session_id
        self._turn_id = turn_id
        self._trace = trace or {}
        self.suspended = False
        """Whether it is leaving this worker unfinished, which is no failure."""

    def ids(self) -> Mapping[str, str | None]:
        return {"session": self._session_id, "turn": self._turn_id, "call": None}

    def describe(self, telemetry: Telemetry) -> Span:
        about = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": self.name or None,
            "gen_ai.conversation.id": self._session_id,
            "plugscope.turn": self._turn_id,
        }
        return Span(f"invoke_agent {self.name}".rstrip(), about, parent=self._trace)

    def conclude(self, telemetry: Telemetry, seconds: float, failure: str | None) -> Attributes:
        about = {"gen_ai.agent.name": self.name or None, "error.type": None if self.suspended else failure}
        telemetry.rename(self.describe(telemetry).name)
        telemetry.record(_TURNS, seconds, about)
        return {**about, "plugscope.suspended": self.suspended or None}


class ModelActivity(Activity):
    """One attempt at a model request. Before it ends, set its `reply` or, if there is none, its `usage`."""

    __slots__ = ("_request", "reply", "usage")

    def __init__(self, activities: Activities, request: ModelRequest) -> None:
        super().__init__(activities, "model", request.model.id)
        self._request = request
        self.reply: ModelReply | None = None
        self.usage: Usage | None = None

    def ids(self) -> Mapping[str, str | None]:
        return {"session": self._request.origin.session_id}

    def describe(self, telemetry: Telemetry) -> Span:
        request, origin, about = self._request, self._request.origin, self._about()
        attributes = {
            **about,
            "gen_ai.conversation.id": origin.session_id,
            "gen_ai.agent.name": origin.agent,
            "gen_ai.output.type": request.output and "json",
            "plugscope.request.kind": origin.kind,
        }
        if telemetry.content:
            attributes["gen_ai.system_instructions"] = to_json(_parts(map(Text, request.system)))
            attributes["gen_ai.input.messages"] = to_json(
                [{"role": message.role, "parts": _parts(message.parts)} for message in request.messages]
            )
        return Span(f"chat {about['gen_ai.request.model']}", attributes, "CLIENT")

    def conclude(self, telemetry: Telemetry, seconds: float, failure: str | None) -> Attributes:
        about, reply, attributes = self._about(), self.reply, dict[str, Any]()
        telemetry.record(_REQUESTS, seconds, {**about, "error.type": failure})
        if (usage := self.usage if reply is None else reply.usage) is not None:
            input = usage.input + usage.cache_read + usage.cache_write  # the conventions count the cached tokens in
            telemetry.record(_TOKENS, input, {**about, "gen_ai.token.type": "input"})
            telemetry.record(_TOKENS, usage.output, {**about, "gen_ai.token.type": "output"})
            if usage.cost is not None:
                workspace = self.activities.location.workspace
                telemetry.record(_COST, usage.cost, {**about, "plugscope.workspace": workspace})
            attributes = {
                "gen_ai.usage.input_tokens": input,
                "gen_ai.usage.output_tokens": usage.output,
                "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,
                "plugscope.cost": usage.cost,
            }
        if reply is not None:
            calls = reply.finish == "stop" and any(isinstance(part, ToolUse) for part in reply.parts)
            finish = "tool_call" if calls else "content_filter" if reply.finish == "refusal" else reply.finish
            attributes["gen_ai.response.finish_reasons"] = [finish]
            if telemetry.content:
                message = {"role": "assistant", "parts": _parts(reply.parts), "finish_reason": finish}
                attributes["gen_ai.output.messages"] = to_json([message])
        return attributes

    def _about(self) -> Attributes:
        provider, model = self._request.provider.id, self._request.model
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model.model_id or model.id.partition("/")[2],
        }


class ToolActivity(Activity):
    """A tool call, with its hooks and its questions. Set its `version` once the tool is found, and its `result`."""

    __slots__ = ("_id", "_input", "_origin", "result")

    def __init__(self, activities: Activities, tool: str, id: str, origin: Origin, input: Any) -> None:
        super().__init__(activities, "tool", tool)
        self._id = id
        self._origin = origin
        self._input = input
        self.result: ToolResult[Any] | None = None

    def ids(self) -> Mapping[str, str | None]:
        return {"session": self._origin.session_id, "call": self._id}

    def describe(self, telemetry: Telemetry) -> Span:
        about = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": self.name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": self._id,
            "gen_ai.conversation.id": self._origin.session_id,
        }
        if telemetry.content:
            about["gen_ai.tool.call.arguments"] = _text(self._input)
        return Span(f"execute_tool {self.name}", about)

    def conclude(self, telemetry: Telemetry, seconds: float, failure: str | None) -> Attributes:
        tool = self.version and self.name  # a model can make up any number of names
        telemetry.record(_CALLS, seconds, {"gen_ai.tool.name": tool, "error.type": failure})
        return {"gen_ai.tool.call.result": self.result.content} if telemetry.content and self.result else {}


def _text(input: Any) -> str:
    try:
        return input if isinstance(input, str) else to_json(input)
    except (TypeError, ValueError, RecursionError):  # the call itself says what is wrong with it
        return f"<{type(input).__name__}>"


def _parts(parts: Iterable[object]) -> list[dict[str, Any]]:
    return [*map(_part, parts)]


def _part(part: object) -> dict[str, Any]:
    match part:
        case Text():
            return {"type": "text", "content": part.text}
        case Reasoning():
            return {"type": "reasoning", "content": part.text}
        case ToolUse():
            return {"type": "tool_call", "id": part.id, "name": part.tool, "arguments": part.input}
        case ToolReply():
            return {"type": "tool_call_response", "id": part.id, "response": part.content}
    assert isinstance(part, Image | File)
    return {"type": "media", "mime_type": part.media_type, "size": len(part.data)}  # not megabytes in every span
