"""Imports the MCP SDK, when it is first needed."""

from __future__ import annotations

from importlib import import_module

import anyio


async def import_sdk() -> None:
    """It takes a second. In a thread, that stalls no other Location."""
    await anyio.to_thread.run_sync(import_module, ".link", __package__, abandon_on_cancel=True)
