"""Connection: one server over time. Its tools stay listed while it is down, and a call to one brings it back."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from importlib import import_module
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

from plugscope.kernel import Schemas, require
from plugscope_api import McpServer
from plugscope_api.agent.mcp import McpState
from plugscope_api.lowlevel import MASK
from plugscope_runtime import Fiber, Scope
from plugscope_runtime.lowlevel import Latch

from ....models import Tls
from ....text import redacted
from .errors import Forgotten, Lost, McpFailure, reason_of
from .local import LocalServer
from .offers import Offers
from .secrets import secrets_of

if TYPE_CHECKING:
    from .link import Link

A = TypeVar("A")

RETRY_DELAYS = (0.1, 1, 2, 4, 8, 16, 32)
STEADY = 60
"""Seconds that a connection must last for its retries to start afresh."""


async def import_sdk() -> None:
    """It takes a second. In a thread, that stalls no other Location."""
    await anyio.to_thread.run_sync(import_module, ".link", __package__, abandon_on_cancel=True)


class Connection:
    def __init__(
        self,
        server: McpServer,
        directory: Path,
        trusted: bool,
        schemas: Schemas,
        tls: Tls,
        on_change: Callable[[Connection], None],
    ) -> None:
        self.server = server
        self.trusted = trusted
        self.offers = Offers(self, schemas)
        self.state: McpState = "connecting"
        self.error: str | None = None
        self.settled = Latch()
        """Set once the attempt under way has connected or failed."""
        self._directory = directory
        self._tls = tls
        self._on_change = on_change
        self._link: Link | None = None
        self._failed = Latch()
        self._retry = Latch()
        self._worked = False

    async def run(self, predecessor: Fiber[None, Any] | None) -> None:
        """Connect and stay connected, until cancelled. A predecessor that is ending may hold a port or a lock."""
        try:
            if predecessor is not None:
                await predecessor.done.wait()
            delays = chain(RETRY_DELAYS, repeat(None))
            while True:
                began = anyio.current_time()
                try:
                    await self._attempt()
                except Exception as error:
                    if self.state == "connected" and anyio.current_time() - began > STEADY:
                        delays = chain(RETRY_DELAYS, repeat(None))
                    self._fail(reason_of(error))
                    self._on_change(self)
                # A command that has never worked will not mend itself, but an endpoint may come up.
                await self._retry.wait_for(next(delays) if self._worked or self.server.url else None)
                self._begin()
        finally:
            self._fail("has been stopped")
            self._retry.set()

    async def connect(self) -> None:
        """Wait until the server has connected or failed. If it had failed before, try again first."""
        if self.state == "connected":
            await self.settled.wait()  # it may have just been lost
        self._begin()
        await self.settled.wait()

    async def request(self, send: Callable[[Link], Awaitable[A]]) -> A:
        """Raises McpFailure. A request is sent twice only if the server says that it did not take it."""
        try:
            return await self._send(send)
        except Forgotten:
            return await self._send(send)

    def redacted(self, text: str) -> str:
        """Servers and libraries quote what they were given."""
        return redacted(text, secrets_of(self.server), MASK)

    async def _send(self, send: Callable[[Link], Awaitable[A]]) -> A:
        await self.connect()
        link, failed = self._link, self._failed
        if link is None:
            raise McpFailure(self.error)
        try:
            return await send(link)
        except McpFailure as failure:
            if isinstance(failure, Lost):
                await failed.wait()  # for the exit code and the last words
            kind = Forgotten if isinstance(failure, Forgotten) else McpFailure
            why = self.error if isinstance(failure, Lost) else None
            raise kind(why or self._describe(str(failure))) from None

    async def _attempt(self) -> None:
        server = self.server
        require("mcp", extra="mcp")
        async with Scope(f"MCP server {server.id}") as scope:
            local = await LocalServer.start(scope, server, self._directory, self.trusted) if server.command else None
            await import_sdk()  # while the server starts
            from .link import Link

            try:
                await Link(server, local, self._tls).serve(self._connected)
            finally:
                if self._link is not None:
                    self._link, self.settled = None, Latch()

    def _connected(self, link: Link) -> None:
        changed = self.offers.update(link.tools, link.prompts) or self._link is None
        self._link, self._worked, self.state, self.error = link, True, "connected", None
        self.settled.set()
        if changed:
            self._on_change(self)

    def _fail(self, reason: str) -> None:
        self.state, self.error, self._retry = "failed", self._describe(reason), Latch()
        self.settled.set()
        self._failed.set()

    def _begin(self) -> None:
        """Start the next attempt now, if the last has failed and we have not been stopped."""
        if self.state == "failed" and not self._retry.is_set:
            self.state, self.settled, self._failed = "connecting", Latch(), Latch()
            self._retry.set()

    def _describe(self, reason: str) -> str:
        return f"The MCP server {self.server.id!r} {self.redacted(reason)}"
