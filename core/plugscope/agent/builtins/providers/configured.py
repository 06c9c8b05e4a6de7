"""Applies the config's providers, models and default model: before plugins, so that they see them, and again after."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

from plugscope_api import (
    MODELS,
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

from ...config import Config, config_of
from ...config.records import ModelConfig, Prices, ProviderConfig
from ...models.choice import is_disabled
from ...models.merging import merge_bodies, merge_headers
from ..overrides import transform_twice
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
    """Adds the config's providers and models, and lays what it says over those that plugins then leave."""
    await transform_twice(ctx, PROVIDERS, _declare_providers, _override_providers)
    await transform_twice(ctx, MODELS, _declare_models, _override_models)


def _declare_providers(providers: ProviderEditor) -> None:
    protocols = providers.read(PROTOCOLS)
    for id, given in config_of(providers).providers.items():
        providers.update(id, **_provider_fields(providers.get(id) or Provider(id), given, protocols))


def _override_providers(providers: ProviderEditor) -> None:
    config, protocols = config_of(providers), providers.read(PROTOCOLS)
    for old in providers.list():
        if config.refusal(old.id):
            providers.remove(old.id)
        elif (given := config.providers.get(old.id)) is not None:
            providers.update(old.id, **_vendor_fields(old, given) | _provider_fields(old, given, protocols))
        elif (package := _protocol(old.package, protocols)) != old.package:
            providers.update(old.id, package=package)


def _vendor_fields(old: Provider, given: ProviderConfig) -> dict[str, Any]:
    """A vendor's package stands for its address and key too, unless the provider has come by an address of its own."""
    own = old.base_url or given.settings.get("baseURL") or (old.env and given.env is None)
    vendor = None if own else VENDORS.get(_short(given.package or ""))
    return _given(env=vendor.env, base_url=vendor.base_url) if vendor else {}


def _provider_fields(old: Provider, given: ProviderConfig, protocols: Container[str]) -> dict[str, Any]:
    settings = given.settings
    fields = _given(
        name=given.name,
        package=_protocol(given.package or old.package, protocols) or "openai-compatible",
        env=given.env,
        base_url=_text(settings.get("baseURL")),
        api_key=_text(settings.get("apiKey")),
        headers=merge_headers(old.headers, given.headers),
        body=merge_bodies(old.body, given.body),
        settings={**old.settings, **_options(settings)},
    )
    if isinstance(milliseconds := settings.get("chunkTimeout", settings.get("timeout")), int | float):
        fields["timeout"] = milliseconds / 1000 if milliseconds > 0 else None  # `false` turns it off
    return fields


def _declare_models(models: ModelEditor) -> None:
    config, providers = config_of(models), models.read(PROVIDERS)
    if config.model:
        models.set_default(config.model)
    for id, given in _models_in(config).items():
        if id.partition("/")[0] in providers:
            models.update(id, **_model_fields(models.get(id) or Model(id), given, models.read(PROTOCOLS)))


def _override_models(models: ModelEditor) -> None:
    config, providers = config_of(models), models.read(PROVIDERS)
    configured, protocols = _models_in(config), models.read(PROTOCOLS)
    if config.model:
        models.set_default(config.model)
    for old in models.list():
        if old.provider not in providers or is_disabled(config, old.id):
            models.remove(old.id)
        elif old.id in configured:
            models.update(old.id, **_model_fields(old, configured[old.id], protocols))
        elif (package := _protocol(old.package, protocols)) != old.package:
            models.update(old.id, package=package)


def _models_in(config: Config) -> dict[str, ModelConfig]:
    providers = config.providers.items()
    return {f"{id}/{name}": given for id, entry in providers for name, given in entry.models.items() if id and name}


def _model_fields(old: Model, given: ModelConfig, protocols: Container[str]) -> dict[str, Any]:
    takes, cost = given.capabilities.get("input"), given.cost
    variants = {
        each.id: Variant(merge_bodies(_options(each.settings), each.body), each.headers) for each in given.variants
    }
    return _given(
        name=given.name,
        model_id=given.model_id,
        package=_protocol(given.package or old.package, protocols),
        base_url=_text(given.settings.get("baseURL")),
        api_key=_text(given.settings.get("apiKey")),
        context_limit=given.limit.context or None,
        input_limit=given.limit.input or None,
        output_limit=given.limit.output or None,
        cost=cost and _cost(cost, {each.tier.size: _cost(each, {}) for each in cost.tiers if each.tier}),
        tools=given.capabilities.get("tools"),
        images="image" in takes if isinstance(takes, list | tuple) else None,
        pdfs="pdf" in takes if isinstance(takes, list | tuple) else None,
        structured_output=given.capabilities.get("structuredOutput"),
        variants={**old.variants, **variants},
        headers=merge_headers(old.headers, given.headers),
        body=merge_bodies(old.body, _options(given.settings), given.body),
    )


def _cost(prices: Prices, tiers: Mapping[int, Cost]) -> Cost:
    return Cost(prices.input, prices.output, prices.cache.read, prices.cache.write, tiers)


def _protocol(package: str | None, protocols: Container[str]) -> str | None:
    """From a package, as config or a plugin names it. One that we do not know keeps its name, for a plugin to add."""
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
