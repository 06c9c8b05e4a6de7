"""Prices and context windows from the list that ships in genai-prices. Nothing here fetches a newer one."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from plugscope_api import Model, Provider, Usage

if TYPE_CHECKING:
    from genai_prices import types

_LISTED_AS = {"amazon-bedrock": "aws", "google-vertex-anthropic": "google"}


def context_window(provider: Provider, model: Model) -> int | None:
    """How many tokens the list says that the model takes."""
    listing = _listing(provider, model)
    return listing[1].context_window if listing else None


def cost_of(provider: Provider, model: Model, usage: Usage) -> float | None:
    """What a request cost, at the model's own prices or else the list's. None if that cannot be known."""
    sent = usage.input + usage.cache_read + usage.cache_write
    if not sent and not usage.output:  # the server counted nothing
        return None
    if model.cost:
        return model.cost.of(usage)
    if (listing := _listing(provider, model)) is None:
        return None
    from genai_prices import Usage as Counted

    try:
        counted = Counted(
            input_tokens=sent,
            output_tokens=usage.output,
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write,
        )
        return float(listing[1].calc_price(counted, listing[0]).total_price)
    except ValueError:  # the counts make no sense
        return None


def _listing(provider: Provider, model: Model) -> tuple[types.Provider, types.ModelInfo] | None:
    address = model.base_url or provider.base_url
    if not (address or provider.env):  # it is in this process, and should not pay for the import
        return None
    return _look_up(_LISTED_AS.get(provider.id, provider.id), address or "", model.wire_name.lower())


@lru_cache(256)
def _look_up(id: str, address: str, name: str) -> tuple[types.Provider, types.ModelInfo] | None:
    """The vendor is known by its address, or else by the provider's id, as it is behind a proxy."""
    from genai_prices.data_snapshot import find_provider_by_id, get_snapshot

    vendors = get_snapshot().providers
    vendor = next((each for each in vendors if re.match(each.api_pattern, address)), None)
    vendor = vendor or find_provider_by_id(vendors, id)
    found = vendor.find_model(name, all_providers=vendors) if vendor else None
    return (vendor, found) if vendor and found else None
