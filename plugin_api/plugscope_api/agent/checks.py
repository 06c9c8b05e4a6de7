"""Checks of what a hook has left in its event. They run after each hook, so a wrong value names its plugin."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, get_args


def require(name: str, value: object, kind: Any) -> None:
    """Raise TypeError unless the event's field is of this class, or union of classes."""
    if not isinstance(value, kind):
        wanted = " or ".join(each.__name__ for each in get_args(kind) or [kind]).replace("NoneType", "None")
        raise TypeError(f"event.{name} must be {wanted}, not {type(value).__name__}")


def require_each(name: str, values: Any, kind: Any) -> None:
    """Raise TypeError unless the event's field is a sequence of these."""
    if type(values) is not list and (isinstance(values, str) or not isinstance(values, Sequence)):
        require(name, values, list)
    for value in values:
        if not isinstance(value, kind):
            require(f"{name}[]", value, kind)


def require_json(name: str, values: Any) -> None:
    """Raise TypeError unless the event's field is a mapping that can be sent as JSON."""
    require(name, values, Mapping)
    for key, value in values.items():
        _require_data(f"{name}[{key!r}]", value)


def _require_data(name: str, value: object) -> None:
    if isinstance(value, Mapping):
        require_json(name, value)
    elif isinstance(value, list | tuple):
        for each in value:
            _require_data(f"{name}[]", each)
    elif not isinstance(value, str | int | float | None):
        raise TypeError(f"event.{name} must be JSON data, not {type(value).__name__}")
