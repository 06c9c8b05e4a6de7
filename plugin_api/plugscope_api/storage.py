"""A plugin's own durable JSON values."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any, Literal, Never

from plugscope_runtime import Effect

from .port import Port, Surface

__all__ = ["StoreError"]

View = Literal["plugin", "project", "location"]


class StoreError(Exception):
    """The store cannot be opened, read or written. The message names it, and the cause."""


class Storage(Surface):
    """JSON by key, for one plugin id, shared by every Location and process on the store.

    A write that has returned is on disk. A rollback does not undo it.
    """

    name = "storage"

    def __init__(self, port: Port, view: View = "plugin") -> None:
        super().__init__(port)
        self._view = view

    @property
    def project(self) -> Storage:
        """Separate values, for this project and workspace alone."""
        return Storage(self._port, "project")

    @property
    def location(self) -> Storage:
        """Separate values, for this Location alone."""
        return Storage(self._port, "location")

    def get(self, key: str, default: Any = None) -> Effect[Any, Never, Never]:
        return self._perform("get", (), self._view, key, default)

    def set(self, key: str, value: Any) -> Effect[None, Never, Never]:
        return self._perform("set", (), self._view, key, value)

    def remove(self, key: str) -> Effect[None, Never, Never]:
        return self._perform("remove", (), self._view, key)

    def update(self, key: str, change: Callable[[Any], Any], default: Any = None) -> Effect[Any, Never, Never]:
        """Replace the value with `change(value)` atomically, and return it. `change` is called again after a race."""
        return self._perform("update", (), self._view, key, change, default)

    def scan(
        self, prefix: str = "", after: str | None = None, limit: int = 100
    ) -> Effect[builtins.list[tuple[str, Any]], Never, Never]:
        """Up to `limit` (key, value) pairs in key order. Pass the last key as `after` for the next page."""
        return self._perform("scan", (), self._view, prefix, after, limit)
