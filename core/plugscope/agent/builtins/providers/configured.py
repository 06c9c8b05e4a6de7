"""Applies the config's providers, models and default model, over what plugins gave."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

from plugscope_api import (
    PROTOCOLS,
    PROVIDERS,
    Context,
    Cost,
    Model,
    ModelEditor,
    Plugin,
    Provider,
    ProviderEditor,
    Variant,
)

from ...config import config_of
from ...config.records import ModelConfig, Prices, ProviderConfig
from ...models.choice import is_disabled
from ...models.merging import merge_bodies, merge_headers
from .vendors import VENDORS

_PROTOCOL_OF = {
    "openai/chat": "openai-chat",
    "openai/responses": "openai",
    "openai-compatible": "openai-compatible",
    "anthropic-compatible": "anthropic",
    "azure/chat": "azure",
    "azure/responses": "azure",
    "google-vertex/anthropic": "google-vertex-anthropic",
    "google-vertex/messages": "google-vertex-anthropic",
    "google-vertex/gemini": "google-vertex",
}
_VENDOR_OF = {
    "@openrouter/ai-sdk-provider": "openrouter",
    "ollama-ai-provider": "ollama",
    "ollama-ai-provider-v2": "ollama",
    "gateway": "vercel",
    "fireworks": "fireworks-ai",
}
_CONNECTION_SETTINGS = ("baseURL", "apiKey", "timeout", "chunkTimeout", "headerTimeout")


@Plugin.define("plugscope.config.providers")
async def plugin(ctx: Context) -> None:
    """Lays the config's providers and models over those of plugins."""
    await ctx.provider.transform(_apply_providers)
    await ctx.model.transform(_apply_models)


def _apply_providers(providers: ProviderEditor) -> None:
    config, protocols = config_of(providers), providers.read(PROTOCOLS)
    for id, given in config.providers.items():
        providers.update(id, **_provider_fields(providers.get(id) or Provider(id), given, protocols))
    for provider in providers.list():
        if config.refusal(provider.id):
            providers.remove(provider.id)


def _provider_fields(old: Provider, given: ProviderConfig, protocols: Container[str]) -> dict[str, Any]:
    settings = given.settings
    # A vendor's package stands for its address and key too, unless the provider has an address of its own.
    vendor = None if old.base_url or old.env or settings.get("baseURL") else VENDORS.get(_short(given.package or ""))
    fields = _given(
        name=given.name,
        package=_protocol(given.package, protocols) or old.package or "openai-compatible",
        env=vendor.env if vendor and given.env is None else given.env,
        base_url=vendor.base_url if vendor else _text(settings.get("baseURL")),
        api_key=_text(settings.get("apiKey")),
        headers=merge_headers(old.headers, given.headers),
        body=merge_bodies(old.body, given.body),
        settings={**old.settings, **_options(settings)},
    )
    if isinstance(milliseconds := settings.get("chunkTimeout", settings.get("timeout")), int | float):
        fields["timeout"] = milliseconds / 1000 if milliseconds > 0 else None  # `false` turns it off
    return fields


def _apply_models(models: ModelEditor) -> None:
    config, providers = config_of(models), models.read(PROVIDERS)
    if config.model:
        models.set_default(config.model)
    for provider, entry in config.providers.items():
        for name, given in entry.models.items() if provider in providers else ():
            if provider and name:
                id = f"{provider}/{name}"
                models.update(id, **_model_fields(models.get(id) or Model(id), given, models.read(PROTOCOLS)))
    for model in models.list():
        if model.provider not in providers or is_disabled(config, model.id):
            models.remove(model.id)


def _model_fields(old: Model, given: ModelConfig, protocols: Container[str]) -> dict[str, Any]:
    takes, cost = given.capabilities.get("input"), given.cost
    variants = {
        each.id: Variant(merge_bodies(_options(each.settings), each.body), each.headers) for each in given.variants
    }
    return _given(
        name=given.name,
        model_id=given.model_id,
        package=_protocol(given.package, protocols),
        base_url=_text(given.settings.get("baseURL")),
        api_key=_text(given.settings.get("apiKey")),
        context_limit=given.limit.context or None,
        input_limit=given.limit.input or None,
        output_limit=given.limit.output or None,
        cost=cost and _cost(cost, {each.tier.size: _cost(each, {}) for each in cost.tiers if each.tier}),
        tools=given.capabilities.get("tools"),
        images="image" in takes if isinstance(takes, list | tuple) else None,
        variants={**old.variants, **variants},
        headers=merge_headers(old.headers, given.headers),
        body=merge_bodies(old.body, _options(given.settings), given.body),
    )


def _cost(prices: Prices, tiers: Mapping[int, Cost]) -> Cost:
    return Cost(prices.input, prices.output, prices.cache.read, prices.cache.write, tiers)


def _protocol(package: str | None, protocols: Container[str]) -> str | None:
    """A package that we do not know keeps its name, which is the id under which a plugin can add it."""
    if not package or package in protocols:
        return package
    name = _short(package)
    return VENDORS[name].package if name in VENDORS else _PROTOCOL_OF.get(name, package)


def _short(package: str) -> str:
    name = package.removeprefix("aisdk:").removeprefix("@ai-sdk/").rpartition("/providers/")[2]
    return _VENDOR_OF.get(name, name)


def _options(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in _CONNECTION_SETTINGS}


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
