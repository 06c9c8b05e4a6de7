"""Serves `ctx.integration`, and gives an integration to each provider that has an address or a key variable."""

from __future__ import annotations

from plugscope_api import (
    PROVIDERS,
    Context,
    CredentialOperations,
    Integration,
    IntegrationEditor,
    IntegrationOperations,
    Plugin,
)
from plugscope_runtime import Layer, Need, layer

from ...models import Models


def _for_providers(integrations: IntegrationEditor) -> None:
    for provider in integrations.read(PROVIDERS).values():
        if provider.env or provider.base_url:
            integrations.add(Integration(provider.id, provider.name, provider.env))


def _operations(ctx: Context) -> Layer[Need[IntegrationOperations] | Need[CredentialOperations]]:
    credentials = ctx.service(Models).credentials
    return layer(IntegrationOperations).value(credentials) | layer(CredentialOperations).value(credentials)


@Plugin.define("plugscope.integrations", provides=_operations)
async def plugin(ctx: Context) -> None:
    await ctx.integration.transform(_for_providers)
