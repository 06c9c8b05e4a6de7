"""Connection: one server over time. Its tools stay listed while it is down, and a call to one brings it back."""

from __future__ import annotations

import shlex
from collections.abc import Awaitable, Callable
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

from plugscope.kernel import Schemas, require
from plugscope_api import Context, McpServer
from plugscope_api.agent.mcp import McpState
from plugscope_api.lowlevel import MASK
from plugscope_runtime import Fiber, Scope
from plugscope_runtime.lowlevel import Latch

from ....models import Tls
from ....settings import HostSettings
from ....text import redacted
from .errors import Forgotten, Lost, McpFailure, Unauthorized, cause_of, reason_of
from .local import LocalServer
from .offers import Offers
from .sdk import import_sdk
from .secrets import secrets_of
from .signin import METHOD, SignIn

if TYPE_CHECKING:
    from .link import Link

A = TypeVar("A")

RETRY_DELAYS = (0.1, 1, 2, 4, 8, 16, 32)
STEADY = 60
"""Seconds that a connection must last for its retries to start afresh."""
SIGN_IN_DELAYS = (0.1, 1, 2, 5)
"""Between looks at the store for a sign-in, which may be another process's. The last is repeated."""


class Connection:
    def __init__(self, ctx: Context, server: McpServer, trusted: bool, on_change: Callable[[Connection], None]) -> None:
        self.server = server
        self.trusted = trusted
        self.offers = Offers(self, ctx.service(Schemas))
        self.state: McpState = "connecting"
        self.error: str | None = None
        self.settled = Latch()
        """Set once the attempt under way has connected or failed."""
        self._directory = ctx.location.directory if ctx.location.has_directory else ctx.service(HostSettings).home
        self._tls = ctx.service(Tls)
        self._sign_in = SignIn(ctx, server.integration) if server.integration else None
        self._legacy = server.protocol == "legacy"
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
            delays, repeated = chain(RETRY_DELAYS, repeat(None)), False
            while True:
                began, stored = anyio.current_time(), self._sign_in and await self._sign_in.stored()
                try:
                    await self._attempts()
                except Exception as error:
                    if self.state == "connected" and anyio.current_time() - began > STEADY:
                        delays = chain(RETRY_DELAYS, repeat(None))
                    if self._sign_in and isinstance(cause_of(error), Unauthorized):
                        now = await self._sign_in.stored()
                        # Somebody may have signed in during the attempt. Only once, since a refresh looks the same.
                        if repeated := not repeated and self.state == "connecting" and now not in (None, stored):
                            continue
                        await self._await_sign_in(self._sign_in, now)
                    else:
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
        return redacted(text, (*secrets_of(self.server), *(self._sign_in.secrets if self._sign_in else ())), MASK)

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

    async def _await_sign_in(self, sign_in: SignIn, refused: object) -> None:
        id, why = self.server.id, f" {sign_in.problem}" if sign_in.problem else ""
        self._fail(
            f"needs somebody to sign in.{why} Run `plugscope login {shlex.quote(id)}`, "
            f"or call `integration.authorize({sign_in.id!r}, {METHOD!r})`.",
            "needs_auth",
        )
        self._on_change(self)
        for delay in chain(SIGN_IN_DELAYS, repeat(SIGN_IN_DELAYS[-1])):
            if await self._retry.wait_for(delay) or await sign_in.stored() not in (None, refused):
                return

    async def _attempts(self) -> None:
        """Some older servers exit or hang when they are asked for the newest protocol, so they get a second start."""
        links: list[Link] = []
        try:
            await self._attempt(links, legacy=self._legacy)
        except Exception:
            unanswered = self.server.command and links and not links[0].is_open
            if not unanswered or self._legacy or self.server.protocol != "auto":
                raise
            try:
                await self._attempt(links, legacy=True)
            finally:
                self._legacy = links[-1].is_open

    async def _attempt(self, links: list[Link], *, legacy: bool) -> None:
        server = self.server
        require("mcp", extra="mcp")
        async with Scope(f"MCP server {server.id}") as scope:
            local = await LocalServer.start(scope, server, self._directory, self.trusted) if server.command else None
            await import_sdk()  # while the server starts
            from .link import Link

            links.append(Link(server, local, self._tls, self._sign_in, legacy=legacy))
            try:
                await links[-1].serve(self._connected)
            finally:
                if self._link is not None:
                    self._link, self.settled = None, Latch()

    def _connected(self, link: Link) -> None:
        changed = self.offers.update(link) or self._link is None
        self._link, self._worked, self.state, self.error = link, True, "connected", None
        self.settled.set()
        if changed:
            self._on_change(self)

    def _fail(self, reason: str, state: McpState = "failed") -> None:
        self.state, self.error, self._retry = state, self._describe(reason), Latch()
        self.settled.set()
        self._failed.set()

    def _begin(self) -> None:
        """Start the next attempt now, if the last has failed and we have not been stopped."""
        if self.state in ("failed", "needs_auth") and not self._retry.is_set:
            self.state, self.settled, self._failed = "connecting", Latch(), Latch()
            self._retry.set()

    def _describe(self, reason: str) -> str:
        return f"The MCP server {self.server.id!r} {self.redacted(reason)}"
