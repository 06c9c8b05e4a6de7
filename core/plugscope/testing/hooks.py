"""Builds a built-in hook's event from the few fields that a test cares about."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from plugscope_api import Context, HookPoint, Model, Origin, Provider, Usage
from plugscope_api.lowlevel import suggest, surfaces_of

from .scripted import MODEL

_ON_BEHALF = ("session_id", "message_id", "agent", "caller", "kind")


def point_named(name: str) -> HookPoint[Any]:
    points = {point.name: point for surface in surfaces_of(Context) for point in surface.points.values()}
    if name not in points:
        raise ValueError(f"there is no hook {name!r}.{suggest(name, [*points])}")
    return points[name]


def event_for(point: HookPoint[Any], given: Mapping[str, Any], directory: Path) -> Any:
    fields, given = [field for field in attrs.fields(point.event) if field.init], dict(given)
    names = [field.alias for field in fields]
    behalf = {name: given.pop(name) for name in _ON_BEHALF if name in given and name not in names}
    for name in given.keys() - names:
        raise TypeError(f"{point.event.__name__} has no field {name!r}.{suggest(name, names)}")
    usual: dict[str, Any] = {
        **dict.fromkeys((*_ON_BEHALF, "parent_id", "result", "message", "title", "base_url", "reply")),
        **{name: {} for name in ("input", "options", "headers", "body", "env")},
        **{name: [] for name in ("attachments", "system", "messages", "tools")},
        **dict.fromkeys(("id", "call_id"), "call_1"),
        "origin": Origin(**behalf),
        "provider": Provider("script"),
        "model": Model(MODEL, replay=True),
        "cwd": directory,
        "shell": "/bin/sh",
        "timeout": 120.0,
        "usage": Usage(),
        "attempt": 1,
        "started": time.time(),
        "seconds": 0.0,
        "resources": ["*"],
    }
    if "result" in names or "reply" in names:  # what has settled need not have failed; a retried request has
        usual["error"] = None
    values = {name: usual[name] for name in names if name in usual} | given
    if missing := [field.alias for field in fields if field.default is attrs.NOTHING and field.alias not in values]:
        raise TypeError(f"firing {point.name} needs {', '.join(f'{name}=' for name in missing)}")
    return point.event(**values)
