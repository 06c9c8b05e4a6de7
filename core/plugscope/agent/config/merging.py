"""How a later file's values combine with an earlier one's."""

from __future__ import annotations

from typing import Any

from .located import Steps

_ANY = "*"
_ACCUMULATE = (
    ("plugins",), ("permissions",), ("skills",), ("instructions",), ("disabled_providers",), ("policies",),
    ("agents", _ANY, "permissions"), ("providers", _ANY, "models", _ANY, "variants"),
)  # fmt: skip
_REPLACE = (("commands", _ANY), ("references", _ANY), ("websearch",))


def merge(earlier: Any, later: Any, steps: Steps = ()) -> Any:
    """The later value laid over the earlier one. Changes neither."""
    if isinstance(earlier, list) and isinstance(later, list) and accumulates(steps):
        return earlier + later
    if not (isinstance(earlier, dict) and isinstance(later, dict)) or _among(steps, _REPLACE):
        return later
    if _among(steps, (("mcp", "servers", _ANY),)) and "type" in later:  # without a type, it turns one on or off
        return later
    return earlier | {key: merge(earlier.get(key), value, (*steps, key)) for key, value in later.items()}


def accumulates(steps: Steps) -> bool:
    """Whether a later file adds to the list at this path, rather than replace it."""
    return _among(steps, _ACCUMULATE)


def _among(steps: Steps, shapes: tuple[Steps, ...]) -> bool:
    return any(
        len(shape) == len(steps) and all(part in (_ANY, step) for part, step in zip(shape, steps, strict=True))
        for shape in shapes
    )
