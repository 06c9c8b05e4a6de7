"""A plugin's own durable JSON values."""

from __future__ import annotations

import builtins
from collections.abc import Awaitable, Callable
from typing import Any, Never, Protocol

from plugscope_runtime import Effect

from .operation import Operation
from .port import PluginPort, View
from .surface import PluginSurface

__all__ = ["Storage", "StorageOperations", "StoreError", "StoreUnavailable"]


class StoreError(Exception):
    """The store cannot be opened, read or written. The message names it, and the cause."""


class StoreUnavailable(StoreError):
    """The store did not answer in time, and is worth trying again: it is down, paused, or locked by another process.

    A write that raises it may have been committed, whole, so repeat it only if doing it twice is harmless.
    """


class StorageOperations(Protocol):
    """The operations of `ctx.storage`."""

    def get(self, key: str, default: Any = None) -> Effect[Any, Never, Never]:
        """The value, or `default` if there is none."""

    def set(self, key: str, value: Any) -> Effect[None, Never, Never]:
        """Store a value, in place of any other."""

    def remove(self, key: str) -> Effect[None, Never, Never]:
        """Delete the value, if there is one."""

    def update(self, key: str, change: Callable[[Any], Any], default: Any = None) -> Effect[Any, Never, Never]:
        """Replace the value with `change(value)` atomically, and return it. `change` is called again after a race."""

    def scan(
        self, prefix: str = "", after: str | None = None, limit: int = 100
    ) -> Effect[builtins.list[tuple[str, Any]], Never, Never]:
        """Up to `limit` (key, value) pairs in key order. Pass the last key as `after` for the next page."""


class Storage(PluginSurface, StorageOperations):
    """`ctx.storage`: a plugin's own durable values, as JSON by key.

    ```python
    visits = await ctx.storage.update("visits", lambda n: n + 1, default=0)
    ```

    They belong to one plugin id, and every Location and process on the store shares them. A write that has returned is
    on disk, and stays if the plugin then fails to start. A key has at most 1,024 bytes, and a value 16 MiB.

    Each method raises StoreError if the store fails.
    """

    name = "storage"

    def __init__(self, port: PluginPort, view: View = "plugin") -> None:
        super().__init__(port)
        self._view = view

    @property
    def project(self) -> Storage:
        """Separate values, for this project and workspace alone."""
        return type(self)(self._port, "project")

    @property
    def location(self) -> Storage:
        """Separate values, for this Location alone."""
        return type(self)(self._port, "location")

    def _perform(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Awaitable[Any]:
        return operation.on(self._port.storage(self._view), args, kwargs)
