"""The protocols that are built in, and the providers that need no config."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Callable, Mapping
from importlib import import_module
from types import MappingProxyType

from attrs import evolve

from plugscope_api import (
    Context,
    Editor,
    Model,
    ModelError,
    ModelReply,
    ModelRequest,
    Plugin,
    Provider,
    ProviderEditor,
    Variant,
    WireProtocol,
)

_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_VARIANTS = MappingProxyType({e: Variant({"reasoning_effort": e}) for e in ("none", "minimal", *_EFFORTS)})
_ANTHROPIC_VARIANTS = MappingProxyType(
    {e: Variant({"thinking": {"type": "adaptive"}, "reasoning_effort": e}) for e in _EFFORTS}
)
ADAPTED = ("google", "google-vertex", "google-vertex-anthropic", "amazon-bedrock", "mistral", "pydantic-ai")
"""The protocols that go through pydantic-ai."""
_STRUCTURED = ("openai", "openai-chat", "azure", "anthropic", "google", "google-vertex", "amazon-bedrock")
_OWN_ADDRESS = re.compile(r"https://[\w.-]+\.(openai|anthropic|azure|googleapis)\.com(/.*)?")


def _at_vendor(provider: Provider, model: Model) -> bool:
    """A server that stands in for a vendor may ignore a schema in silence, or keep the model from calling tools."""
    address = model.base_url or provider.base_url
    return not address or bool(_OWN_ADDRESS.fullmatch(address))


def _chat(id: str, name: str, base_url: str, *env: str) -> Provider:
    return Provider(id, name, "openai-compatible", env, base_url)


# Under OpenCode's names.
_MAIN = (
    Provider("openai", "OpenAI", "openai", ("OPENAI_API_KEY",), "https://api.openai.com/v1"),
    Provider("anthropic", "Anthropic", "anthropic", ("ANTHROPIC_API_KEY",), "https://api.anthropic.com/v1"),
    _chat("openrouter", "OpenRouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    _chat("ollama", "Ollama", "http://localhost:11434/v1"),
)
_OTHERS = (
    Provider("google", "Google", "google", ("GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY", "GOOGLE_API_KEY")),
    Provider("google-vertex", "Vertex AI", "google-vertex", ("GOOGLE_VERTEX_API_KEY",)),
    Provider("google-vertex-anthropic", "Claude on Vertex AI", "google-vertex-anthropic", ("GOOGLE_VERTEX_TOKEN",)),
    Provider("amazon-bedrock", "Amazon Bedrock", "amazon-bedrock", ("AWS_BEARER_TOKEN_BEDROCK",)),
    Provider("mistral", "Mistral", "mistral", ("MISTRAL_API_KEY",)),
    Provider("azure", "Azure OpenAI", "azure", ("AZURE_API_KEY", "AZURE_OPENAI_API_KEY")),
    _chat("alibaba", "Alibaba", "https://dashscope-intl.aliyuncs.com/compatible-mode/v1", "DASHSCOPE_API_KEY"),
    _chat("cerebras", "Cerebras", "https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    _chat("cohere", "Cohere", "https://api.cohere.ai/compatibility/v1", "COHERE_API_KEY"),
    _chat("deepinfra", "DeepInfra", "https://api.deepinfra.com/v1/openai", "DEEPINFRA_API_KEY"),
    _chat("deepseek", "DeepSeek", "https://api.deepseek.com", "DEEPSEEK_API_KEY"),
    _chat("fireworks-ai", "Fireworks", "https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY"),
    _chat("groq", "Groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    _chat("lmstudio", "LM Studio", "http://127.0.0.1:1234/v1"),
    _chat("moonshotai", "Moonshot", "https://api.moonshot.ai/v1", "MOONSHOT_API_KEY"),
    _chat("perplexity", "Perplexity", "https://api.perplexity.ai", "PERPLEXITY_API_KEY"),
    _chat("togetherai", "Together", "https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    _chat("vercel", "Vercel AI Gateway", "https://ai-gateway.vercel.sh/v1", "AI_GATEWAY_API_KEY"),
    _chat("xai", "xAI", "https://api.x.ai/v1", "XAI_API_KEY"),
    _chat("zai", "Z.AI", "https://api.z.ai/api/paas/v4", "ZHIPU_API_KEY", "ZAI_API_KEY"),
)
VENDORS: Mapping[str, Provider] = MappingProxyType({vendor.id: vendor for vendor in (*_MAIN, *_OTHERS)})
"""The providers that need no config, by id."""


def _from(module: str, function: str = "complete") -> Callable[[ModelRequest], Awaitable[ModelReply]]:
    """A protocol's function, imported when it is first used."""

    async def complete(request: ModelRequest) -> ModelReply:
        reply: ModelReply = await getattr(import_module(f".{module}", __package__), function)(request)
        return reply

    return complete


@Plugin.define("plugscope.protocols")
async def protocols(ctx: Context) -> None:
    """Adds the built-in protocols."""
    responses, chat = _from("responses"), _from("chat", "complete_openai")
    chat_only: set[tuple[str | None, str]] = set()

    async def openai(request: ModelRequest) -> ModelReply:
        """Many servers stand in for OpenAI, and not all of them have Responses."""
        if (where := (request.base_url, request.model.wire_name)) not in chat_only:
            try:
                return await responses(request)
            except ModelError as error:
                if error.status not in (404, 405, 501) or request.base_url == VENDORS["openai"].base_url:
                    raise
        reply = await chat(request)
        chat_only.add(where)
        return reply

    async def azure(request: ModelRequest) -> ModelReply:
        if not request.base_url:
            if not (resource := request.provider.settings.get("resourceName") or os.environ.get("AZURE_RESOURCE_NAME")):
                where = f"providers.{request.provider.id}.settings.resourceName"
                raise ModelError(f"Azure needs the name of your resource. Set AZURE_RESOURCE_NAME, or {where}.")
            request = evolve(request, base_url=f"https://{resource}.openai.azure.com/openai/v1")
        return await openai(request)

    def add(editor: Editor[WireProtocol]) -> None:
        spoken = {"openai": openai, "openai-chat": chat, "openai-compatible": _from("chat"), "azure": azure}
        spoken |= {**dict.fromkeys(ADAPTED, _from("extra")), "anthropic": _from("anthropic")}
        for id, complete in spoken.items():
            variants = _ANTHROPIC_VARIANTS if id == "anthropic" else _VARIANTS
            structured = _at_vendor if id in _STRUCTURED else False
            editor.add(WireProtocol(id, complete, variants=variants, structured_output=structured))

    await ctx.protocol.transform(add)


def _adding(id: str, *vendors: Provider) -> Plugin:
    @Plugin.define(f"plugscope.provider.{id}")
    async def plugin(ctx: Context) -> None:
        addressed = [*map(_addressed, vendors)]

        def add(editor: ProviderEditor) -> None:
            for vendor in addressed:
                editor.add(vendor)

        await ctx.provider.transform(add)

    return plugin


def _addressed(vendor: Provider) -> Provider:
    """A copy, so that a plugin that edits one in place changes no other Host's."""
    url = os.environ.get(f"{vendor.id.upper().replace('-', '_')}_BASE_URL", "").strip()
    if url and vendor.id == "anthropic":  # its SDK's variable leaves out the /v1 that a baseURL has
        url = url.rstrip("/").removesuffix("/v1") + "/v1"
    return evolve(vendor, base_url=url or vendor.base_url, headers={**vendor.headers}, body={**vendor.body})


PLUGINS = (protocols, *(_adding(vendor.id, vendor) for vendor in _MAIN), _adding("others", *_OTHERS))
