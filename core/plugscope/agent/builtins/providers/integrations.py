"""Serves `ctx.integration`, and gives an integration to each provider that has an address or a key variable."""

from __future__ import annotations

from plugscope.kernel import serve
from plugscope_api import PROVIDERS, Context, Integration, IntegrationEditor, Plugin

from ...models import Models


def _for_providers(integrations: IntegrationEditor) -> None:
    for provider in integrations.read(PROVIDERS).values():
        if provider.env or provider.base_url:
            integrations.add(Integration(provider.id, provider.name, provider.env))


@Plugin.define("plugscope.integrations")
async def plugin(ctx: Context) -> None:
    await serve(ctx, "integration", ctx.service(Models).credentials)
    await ctx.integration.transform(_for_providers)
