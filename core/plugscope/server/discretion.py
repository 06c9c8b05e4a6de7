"""Keeps the server's paths out of what a tenant is told."""

import json
import os
import re
from functools import cache
from pathlib import Path
from typing import Any

from plugscope_api import LocationRef

_OURS = ("error", "reason", "source", "resource")
"""The fields whose text the server wrote. What people and models said is never changed."""
_THEIRS = ("metadata", "input", "output", "caller", "data")
_BEFORE, _REST = r"(?<![\w/.~-])", r"""[^\s'"`,;:()\[\]]*"""


class Discretion:
    """Rewrites paths for one Location: those inside it become relative, and others keep only their last part."""

    def __init__(self, location: LocationRef, data: Path) -> None:
        inside = re.escape(os.fspath(location.directory))
        self._inside = re.compile(rf"{_BEFORE}{inside}(/|(?![\w.-]))")
        self._data = re.compile(rf"{_BEFORE}{re.escape(os.path.abspath(data))}(?![\w.-]){_REST}")

    def error(self, text: str) -> str:
        """An error's text, with no absolute path."""
        return _absolute().sub(_last_part, self._result(text))

    def json(self, text: str) -> str:
        """An event or a result, as JSON, with no path in what the server wrote of it."""
        return json.dumps(self._within(json.loads(text))) if _top_folders().search(text) else text

    def _result(self, text: str) -> str:
        """What a tool gave may hold paths that are not ours, so only the two that we know of go."""
        return self._data.sub(_last_part, self._inside.sub(lambda found: "" if found[1] else ".", text))

    def _within(self, data: Any) -> Any:
        if isinstance(data, list):
            return [self._within(item) for item in data]
        if not isinstance(data, dict):
            return data
        if {"directory", "workspace", "project"} <= data.keys():  # a Location, in an event of the store's format 1
            return {"workspace": data["workspace"], "name": None}
        return {key: self._field(key, value, data) for key, value in data.items()}

    def _field(self, key: str, value: Any, record: dict[str, Any]) -> Any:
        if not isinstance(value, str):
            return value if key in _THEIRS else self._within(value)
        if key in _OURS or (key == "content" and record.get("status", "completed") != "completed"):
            return self.error(value)
        return self._result(value) if key in ("content", "message") else value


@cache
def _top_folders() -> re.Pattern[str]:
    """How a path on this machine begins. A route, or a pointer into JSON, seldom does."""
    return re.compile(f"/(?:{'|'.join(map(re.escape, os.listdir('/')))})(?![\\w.-])")


@cache
def _absolute() -> re.Pattern[str]:
    return re.compile(f"{_BEFORE}{_top_folders().pattern}/{_REST}")


def _last_part(path: re.Match[str]) -> str:
    return f".../{path[0].rstrip('/').rpartition('/')[2]}"
