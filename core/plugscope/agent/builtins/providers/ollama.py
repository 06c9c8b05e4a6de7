"""Ollama silently drops the oldest messages of a request that is too long, so we ask it how long that is."""

from __future__ import annotations

import json
from contextlib import suppress

import msgspec
from attrs import evolve

from plugscope_api import ContextOverflow, ModelError, ModelRequest

from ...models.http import build
from ...models.sizes import CHARACTERS_A_TOKEN, estimate_tokens, unanswered
from .replies import Json, bearer

_SMALLEST_WINDOW = 2048
_MARGIN = 1.3  # code and JSON take more tokens than prose


class _Loaded(msgspec.Struct):
    model: str = ""
    context_length: int = 0


class _Running(msgspec.Struct):
    models: list[_Loaded]


async def require_room(request: ModelRequest) -> None:
    """Raise ContextOverflow, as any other provider would, if the request is unlikely to fit."""
    if (tokens := _tokens(request)) > _SMALLEST_WINDOW and tokens > (window := await _window(request) or tokens):
        said = f"the request is about {tokens} tokens, and Ollama runs {request.model.wire_name} with room for {window}"
        advice = "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH, or compact the session."
        raise ContextOverflow(f"Nothing was sent: {said}. {advice}", objection=said)


def _tokens(request: ModelRequest) -> int:
    """By the last count and an estimate for the rest. Behind a summary, which has no id, that count may be stale."""
    fixed = json.dumps(
        [request.system, [(tool.id, tool.description, tool.input) for tool in request.tools]], default=dict
    )
    messages, new = request.messages, unanswered(request.messages)
    whole = _MARGIN * (len(fixed) / CHARACTERS_A_TOKEN + sum(map(estimate_tokens, messages)))
    counted = messages[-len(new) - 1].usage if len(messages) > len(new) and messages[0].id else None
    if not counted or not counted.input:
        return int(whole)
    return int(counted.input + counted.cache_read + counted.output + _MARGIN * sum(map(estimate_tokens, new)))


async def _window(request: ModelRequest) -> int | None:
    """That of the model as it is loaded. None behind a proxy that hides Ollama's own API."""
    name = request.model.wire_name
    root = evolve(request, base_url=(request.base_url or "").rstrip("/").removesuffix("/v1"), options={})

    async def ask(method: str, path: str, body: Json) -> bytes:
        built = build(root, path, bearer(root), body)
        built.method = method
        async with request.http.send(root, built) as response:
            return await response.aread()

    async def loaded() -> int | None:
        running = msgspec.json.decode(await ask("GET", "/api/ps", {}), type=_Running).models
        return next((each.context_length for each in running if each.model in (name, f"{name}:latest")), None)

    with suppress(ModelError, msgspec.DecodeError):
        if (window := await loaded()) is not None:
            return window
        await ask("POST", "/api/generate", {"model": name})  # with no prompt, this only loads it
        return await loaded()
    return None
