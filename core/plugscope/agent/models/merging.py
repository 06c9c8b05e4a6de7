"""How the layers of a request combine: protocol, provider, model, variant, agent and hooks. The last one wins."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def merge_bodies(*bodies: Mapping[str, Any]) -> dict[str, Any]:
    """Objects merge by key, into fresh ones. Any other value replaces. The key that was set last comes last."""
    merged: dict[str, Any] = {}
    for body in bodies:
        for key, value in body.items():
            under = merged.pop(key, None)
            if isinstance(value, Mapping):
                value = merge_bodies(under if isinstance(under, Mapping) else {}, value)
            merged[key] = value
    return merged


def merge_headers(*layers: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): value for headers in layers for name, value in headers.items()}
