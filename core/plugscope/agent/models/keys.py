"""Which of the host's environment variables hold providers' and integrations' keys."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Any

from plugscope.kernel import Generation
from plugscope_api import INTEGRATIONS, MODELS, PROVIDERS

from ..config import config_in

AUTHENTICATES = re.compile("auth|key|token", re.IGNORECASE)
"""Found in the name of a header that carries a key."""
_SHORTEST_KEY = 8  # local servers are given keys such as "none", which any variable might also hold


def key_variables(generation: Generation) -> set[str]:
    """Those that are named in an `env`, and those whose value is a key, as after `"apiKey": "{env:NAME}"`."""
    names, keys = set[str](), set[str]()
    for env, key, headers in _key_holders(generation):
        names.update(env or ())
        keys.add(str(key or "").strip())
        for name, value in (headers or {}).items():
            if AUTHENTICATES.search(name):
                keys.update((str(value).strip(), *str(value).split()))
    keys.update(os.environ.get(name, "").strip() for name in names)
    return names | {name for name, value in os.environ.items() if len(value) >= _SHORTEST_KEY and value.strip() in keys}


def _key_holders(generation: Generation) -> Iterator[tuple[Any, Any, Any]]:
    """From the edits and not the records: a provider that has been disabled is gone, but its key is still a key."""
    for domain in (PROVIDERS, MODELS, INTEGRATIONS):
        for _, edits in generation[domain].history:
            for verb, _, value in edits:
                env, key, headers = (
                    value.get(name) if verb == "update" else getattr(value, name, None)
                    for name in ("env", "api_key", "headers")
                )
                yield env, key, headers
    for provider in config_in(generation).providers.values():
        yield provider.env, provider.settings.get("apiKey"), provider.headers
        for model in provider.models.values():
            yield None, model.settings.get("apiKey"), model.headers
