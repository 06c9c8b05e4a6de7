"""What people have allowed for good."""

from __future__ import annotations

import builtins
import hashlib
import json
from collections.abc import Iterator
from typing import Any

from plugscope.kernel import Values
from plugscope_api import Decision

_PAGE = 1000


class Saved:
    """The stored "always" answers. Each covers one action on one resource in one folder, as text and not a pattern."""

    def __init__(self, values: Values) -> None:
        self._values = values

    async def covers(self, need: Decision) -> bool:
        """Whether this has been allowed for good."""
        for record in _records(need):
            if await self._values.get(_key(record)) is None:
                return False
        return True

    async def add(self, need: Decision) -> None:
        """Allow this for good."""
        for record in _records(need):
            await self._values.set(_key(record), record)

    async def remove(self, action: str | None, resource: str | None) -> None:
        """Take answers back. A resource is as `list` gives it, or has no folder and means them all."""
        for key, record in await self._rows():
            if action in (None, record[0]) and resource in (None, record[1], _shown(*record[1:])):
                await self._values.remove(key)

    async def list(self) -> builtins.list[tuple[str, str]]:
        """Each answer's action and resource, sorted."""
        return sorted((action, _shown(*rest)) for _, (action, *rest) in await self._rows())

    async def _rows(self) -> builtins.list[tuple[str, Any]]:
        rows: builtins.list[tuple[str, Any]] = []
        while page := await self._values.scan("", rows[-1][0] if rows else None, _PAGE):
            rows += page
        return rows


def _records(need: Decision) -> Iterator[list[str]]:
    for folder in need.folders or (".",):
        yield [need.action, need.resource] if folder == "." else [need.action, need.resource, folder]


def _shown(resource: str, folder: str | None = None) -> str:
    return resource if folder is None else f"{resource} (in {folder})"


def _key(record: list[str]) -> str:
    return hashlib.sha256(json.dumps(record).encode()).hexdigest()
