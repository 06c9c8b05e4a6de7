"""The protocols that are built in, and the providers that need no config."""

from __future__ import annotations

import os
from types import MappingProxyType

from plugscope_api import Context, Editor, ModelReply, ModelRequest, Plugin, Provider, Variant, WireProtocol

_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_OPENAI_VARIANTS = MappingProxyType({e: Variant({"reasoning_effort": e}) for e in ("none", "minimal", *_EFFORTS)})
_ANTHROPIC_VARIANTS = MappingProxyType(
    {e: Variant({"thinking": {"type": "adaptive"}, "output_config": {"effort": e}}) for e in _EFFORTS}
)


async def _openai(request: ModelRequest) -> ModelReply:
    from .openai import complete

    return await complete(request)


async def _openai_compatible(request: ModelRequest) -> ModelReply:
    from .openai import complete_compatible

    return await complete_compatible(request)


async def _anthropic(request: ModelRequest) -> ModelReply:
    from .anthropic import complete

    return await complete(request)


def _add_protocols(protocols: Editor[WireProtocol]) -> None:
    protocols.add(WireProtocol("openai", _openai, variants=_OPENAI_VARIANTS))
    protocols.add(WireProtocol("openai-compatible", _openai_compatible, variants=_OPENAI_VARIANTS))
    protocols.add(WireProtocol("anthropic", _anthropic, variants=_ANTHROPIC_VARIANTS))


@Plugin.define("plugscope.protocols")
async def protocols(ctx: Context) -> None:
    await ctx.protocol.transform(_add_protocols)


def _vendor(id: str, name: str, package: str, base_url: str, *env: str) -> Plugin:
    @Plugin.define(f"plugscope.provider.{id}")
    async def plugin(ctx: Context) -> None:
        url = os.environ.get(f"{id.upper()}_BASE_URL", "").strip() or base_url
        if package == "anthropic":  # its SDK's variable leaves out the /v1 that a baseURL has
            url = url.rstrip("/").removesuffix("/v1") + "/v1"
        provider = Provider(id, name, package, env, url)
        await ctx.provider.transform(lambda providers: providers.add(provider))

    return plugin


PLUGINS = (
    protocols,
    _vendor("openai", "OpenAI", "openai", "https://api.openai.com/v1", "OPENAI_API_KEY"),
    _vendor("anthropic", "Anthropic", "anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    _vendor("openrouter", "OpenRouter", "openai-compatible", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    _vendor("ollama", "Ollama", "openai-compatible", "http://localhost:11434/v1"),
)
