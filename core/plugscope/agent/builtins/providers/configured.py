"""Applies the config's providers, models and default model, over what plugins gave."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from plugscope_api import PROVIDERS, Context, Cost, Model, ModelEditor, Plugin, Provider, ProviderEditor, Variant

from ...config import config_of
from ...config.records import ModelConfig, ProviderConfig
from ...models.choice import is_disabled
from ...models.merging import merge_bodies, merge_headers

_PROTOCOLS = MappingProxyType(
    {
        "@ai-sdk/openai": "openai",
        "@ai-sdk/openai-compatible": "openai-compatible",
        "@ai-sdk/anthropic": "anthropic",
        "openai/chat": "openai",
        "openai/responses": "openai",
        "openai": "openai",
        "openai-compatible": "openai-compatible",
        "anthropic": "anthropic",
        "anthropic-compatible": "anthropic",
    }
)
_CONNECTION_SETTINGS = ("baseURL", "apiKey", "timeout", "chunkTimeout", "headerTimeout")


@Plugin.define("plugscope.config.providers")
async def plugin(ctx: Context) -> None:
    await ctx.provider.transform(_apply_providers)
    await ctx.model.transform(_apply_models)


def _apply_providers(providers: ProviderEditor) -> None:
    config = config_of(providers)
    for id, given in config.providers.items():
        providers.update(id, **_provider_fields(providers.get(id) or Provider(id), given))
    for provider in providers.list():
        if config.refusal(provider.id):
            providers.remove(provider.id)


def _provider_fields(old: Provider, given: ProviderConfig) -> dict[str, Any]:
    settings = given.settings
    fields = _given(
        name=given.name,
        package=_protocol(given.package) or old.package or "openai-compatible",
        env=given.env,
        base_url=_text(settings.get("baseURL")),
        api_key=_text(settings.get("apiKey")),
        headers=merge_headers(old.headers, given.headers),
        body=merge_bodies(old.body, given.body),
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
                models.update(id, **_model_fields(models.get(id) or Model(id), given))
    for model in models.list():
        if model.provider not in providers or is_disabled(config, model.id):
            models.remove(model.id)


def _model_fields(old: Model, given: ModelConfig) -> dict[str, Any]:
    takes, cost = given.capabilities.get("input"), given.cost
    variants = {
        each.id: Variant(merge_bodies(_options(each.settings), each.body), each.headers) for each in given.variants
    }
    return _given(
        name=given.name,
        model_id=given.model_id,
        package=_protocol(given.package),
        base_url=_text(given.settings.get("baseURL")),
        api_key=_text(given.settings.get("apiKey")),
        context_limit=given.limit.context or given.limit.input or None,
        output_limit=given.limit.output or None,
        cost=None if cost is None else Cost(cost.input, cost.output, cost.cache.read, cost.cache.write),
        tools=given.capabilities.get("tools"),
        images="image" in takes if isinstance(takes, list | tuple) else None,
        variants={**old.variants, **variants},
        headers=merge_headers(old.headers, given.headers),
        body=merge_bodies(old.body, _options(given.settings), given.body),
    )


def _protocol(package: str | None) -> str | None:
    """A package that is not in the table keeps its name, which is the id under which a plugin can add it."""
    return package and _PROTOCOLS.get(package.removeprefix("aisdk:").rpartition("/providers/")[2], package)


def _options(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in _CONNECTION_SETTINGS}


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
