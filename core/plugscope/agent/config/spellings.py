"""The options that mean the same to every model, and the ways in which files and SDKs spell them."""

from __future__ import annotations

COMMON_OPTIONS = (
    "temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty", "stop", "max_tokens",
    "max_completion_tokens", "reasoning_effort", "reasoning_summary", "verbosity", "parallel_tool_calls",
    "service_tier", "prompt_cache_key",
)  # fmt: skip
_SPELLINGS = {
    **{name.replace("_", ""): name for name in COMMON_OPTIONS},
    "maxoutputtokens": "max_tokens",
    "stopsequences": "stop",
    "effort": "reasoning_effort",
    "textverbosity": "verbosity",
}


def common_name(option: str) -> str:
    """`max_tokens` for `maxTokens` or `maxOutputTokens`, and so on. Any other option keeps its name."""
    return _SPELLINGS.get(option.replace("_", "").lower(), option)
