"""One plugin's JSON values: what `ctx.storage` does."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import anyio

from plugscope.store import Database, Statement
from plugscope_api import LocationRef, implementation
from plugscope_api.port import View

from .schema import Mismatch, to_data

MAX_KEY_BYTES = 1024
MAX_VALUE_BYTES = 16 * 1024 * 1024
_ONE = "plugin = ? AND view = ? AND key = ?"
_INSERT = "INSERT INTO plugscope_values (plugin, view, key, value) VALUES (?, ?, ?, ?) ON CONFLICT (plugin, view, key)"


class Values:
    """The values of one plugin id, as one `view` of one Location sees them. It implements `StorageOperations`."""

    def __init__(self, database: Database, plugin: str, location: LocationRef, view: View) -> None:
        self._database = database
        self._plugin = plugin
        self._updating = anyio.Lock()
        self._view = view_key(location, view)

    @implementation()
    async def get(self, key: str, default: Any = None) -> Any:
        """The value, or `default`."""
        text = await self._text(self._address(key))
        return default if text is None else json.loads(text)

    @implementation()
    async def set(self, key: str, value: Any) -> None:
        """Store a value."""
        row = (*self._address(key), _json(key, value))
        await self._database.write((f"{_INSERT} DO UPDATE SET value = excluded.value", row))

    @implementation()
    async def remove(self, key: str) -> None:
        """Delete a value."""
        await self._database.write((f"DELETE FROM plugscope_values WHERE {_ONE}", self._address(key)))

    @implementation()
    async def update(self, key: str, change: Callable[[Any], Any], default: Any = None) -> Any:
        """Replace a value with `change(value)`, atomically."""
        # Compare and swap: a transaction held open around a plugin's code would stall every other writer.
        address = self._address(key)
        async with self._updating:  # so that only other Locations and processes can make us retry
            while True:
                old = await self._text(address)
                new = _json(key, change(deepcopy(default) if old is None else json.loads(old)))
                swap: Statement = (
                    (f"{_INSERT} DO NOTHING RETURNING 1", (*address, new))
                    if old is None
                    else (
                        f"UPDATE plugscope_values SET value = ? WHERE {_ONE} AND value = ? RETURNING 1",
                        (new, *address, old),
                    )
                )
                if (await self._database.write(swap))[0]:
                    return json.loads(new)

    @implementation()
    async def scan(self, prefix: str = "", after: str | None = None, limit: int = 100) -> list[tuple[str, Any]]:
        """A page of keys and values, in key order."""
        if limit < 1:
            raise ValueError(f"scan's limit must be at least 1, not {limit}")
        # One range, so that the index serves it, and no LIKE, so that a prefix is only text.
        compare, start = (">=", prefix) if after is None or after < prefix else (">", after)
        rows = await self._database.read(
            f"SELECT key, value FROM plugscope_values WHERE plugin = ? AND view = ? AND key {compare} ? AND key < ? "
            "ORDER BY key LIMIT ?",
            *self._address(start),
            prefix + chr(0x10FFFF) * (MAX_KEY_BYTES // 4 + 1),
            limit,
        )
        return [(key, json.loads(text)) for key, text in rows]

    async def _text(self, address: tuple[str, str, str]) -> str | None:
        rows = await self._database.read(f"SELECT value FROM plugscope_values WHERE {_ONE}", *address)
        return rows[0][0] if rows else None

    def _address(self, key: str) -> tuple[str, str, str]:
        if not isinstance(key, str) or "\0" in key or len(key.encode()) > MAX_KEY_BYTES:
            raise ValueError(f"a storage key is text of at most {MAX_KEY_BYTES} bytes, with no NUL")
        return self._plugin, self._view, key


def view_key(location: LocationRef, view: View) -> str:
    """The text that marks a value as belonging to this view of a Location."""
    in_project = view == "project" and location.name is None and location.has_directory
    place = os.fspath(location.project) if in_project else location.place
    return "" if view == "plugin" else json.dumps([view, place, location.workspace])


def _json(key: str, value: Any) -> str:
    try:
        # Unlike msgspec, which would write null, json refuses NaN and the infinities.
        text = json.dumps(value, allow_nan=False, default=to_data)
    except (ValueError, TypeError, RecursionError) as error:
        raise Mismatch(f"the value for {key!r} cannot be stored: {error}") from None
    if len(text) > MAX_VALUE_BYTES:
        raise Mismatch(f"the value for {key!r} is over the limit of {MAX_VALUE_BYTES >> 20} MiB")
    return text
