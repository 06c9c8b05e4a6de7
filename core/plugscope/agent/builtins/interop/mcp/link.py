"""Link: one session with a server, from its handshake until it is lost. Imports the SDK, which is slow."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from math import inf
from typing import Any

import anyio
from anyio.abc import TaskStatus
from mcp import Client, types
from mcp.client.oauth import AuthorizationRequiredError
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from plugscope.kernel import VERSION
from plugscope_api import McpResource, McpServer
from plugscope_runtime.lowlevel import Latch

from ....models import Tls
from .errors import Forgotten, Lost, McpFailure, Unauthorized, cause_of, reason_of
from .listings import Sieve
from .local import LocalServer
from .signin import SignIn
from .transports import over_http, over_stdio

MAX_LISTED = 10_000
_PAUSE = 0.1  # between listings, however often a server says that its lists have changed


class Link:
    def __init__(
        self, server: McpServer, local: LocalServer | None, tls: Tls, sign_in: SignIn | None, *, legacy: bool
    ) -> None:
        self.tools: list[types.Tool] = []
        self.prompts: list[types.Prompt] = []
        self.has_resources = False
        self.is_open = False
        """Whether the handshake has been finished."""
        self._sieve = Sieve()
        self._server = server
        self._local = local
        self._refusals: list[str] = []
        self._stale = Latch()
        self._lost: Lost | None = None
        self._client = Client(
            over_stdio(local) if local else over_http(server, tls, sign_in, self._refusals),
            mode="legacy" if legacy else "auto",
            middleware=[self._sieve],
            client_info=types.Implementation(name="plugscope", version=VERSION),
            message_handler=self._notified,
            validate_tool_results=False,  # the call path does that
            cache=None,
        )

    @property
    def refused(self) -> dict[str, dict[str, str]]:
        """Why, for each of the "tools" and "prompts" that the server listed and that is not valid."""
        return self._sieve.refused

    async def serve(self, on_listed: Callable[[Link], None]) -> None:
        """Ends only by an error. `on_listed` is called after the first listing, and after each later one."""
        seconds = self._server.startup_timeout
        with self._failures(), self._deadline(seconds, "finish its handshake") as handshake:
            async with self._client, anyio.create_task_group() as tasks:
                self.is_open = True
                if self._server.protocol not in ("auto", "legacy", self._client.protocol_version):
                    raise McpFailure(f"does not speak the protocol {self._server.protocol}")
                await tasks.start(self._listen)
                handshake.deadline = inf
                await self._list()
                while True:
                    on_listed(self)
                    await self._stale.wait()
                    if self._lost is not None:
                        raise self._lost
                    await anyio.sleep(_PAUSE)
                    with suppress(McpFailure):  # the lists that we have are better than none
                        await self._list()

    async def call_tool(
        self, name: str, arguments: dict[str, Any], on_progress: Callable[..., None]
    ) -> types.CallToolResult:
        """Cancelling this tells the server to stop."""
        seconds = self._server.execution_timeout

        async def progress(progress: float, total: float | None, message: str | None) -> None:
            limit.deadline = anyio.current_time() + seconds
            on_progress(message or "", progress=progress, total=total)

        with self._failures(), self._deadline(seconds, "answer or report progress") as limit:
            return await self._client.call_tool(name, arguments, progress_callback=progress)

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> types.GetPromptResult:
        with self._failures(), self._deadline(self._server.execution_timeout, "answer"):
            return await self._client.get_prompt(name, arguments)

    async def list_resources(self) -> list[McpResource]:
        resources = await self._pages(self._client.list_resources, "resources")
        templates = []
        with suppress(McpFailure):  # many have none, and say so with an error
            templates = await self._pages(self._client.list_resource_templates, "resource_templates")
        uris = [
            *((each, each.uri, False) for each in resources),
            *((each, each.uri_template, True) for each in templates),
        ]
        return [McpResource(uri, each.name, each.description or "", each.mime_type, kind) for each, uri, kind in uris]

    async def read_resource(self, uri: str) -> types.ReadResourceResult:
        with self._failures(), self._deadline(self._server.execution_timeout, "answer"):
            return await self._client.read_resource(uri)

    async def _list(self) -> None:
        client = self._client
        if self._lost is None:
            self._stale = Latch()
        self.has_resources = client.server_capabilities.resources is not None
        if client.server_capabilities.tools is not None:
            self.tools = await self._pages(client.list_tools, "tools")
        if client.server_capabilities.prompts is not None:
            with suppress(McpFailure):  # its tools serve without them
                self.prompts = await self._pages(client.list_prompts, "prompts")

    async def _pages(self, fetch: Callable[..., Awaitable[Any]], kind: str) -> list[Any]:
        listed: list[Any] = []
        cursor = None
        with self._failures(), self._deadline(self._server.catalog_timeout, f"list its {kind}"):
            while len(listed) <= MAX_LISTED:
                page = await fetch(cursor=cursor)
                listed += getattr(page, kind)
                if not (cursor := page.next_cursor) and len(listed) <= MAX_LISTED:
                    return listed
        raise McpFailure(f"lists more than {MAX_LISTED:,} {kind}")

    async def _notified(self, message: object) -> None:
        """How a server from before 2026 says that a list has changed."""
        if isinstance(message, types.ToolListChangedNotification | types.PromptListChangedNotification):
            self._stale.set()

    async def _listen(self, *, task_status: TaskStatus[None]) -> None:
        """How a later server does. We subscribe before the first listing, so that no change falls between."""
        offered, started = self._client.server_capabilities, False
        tools, prompts = (bool(kind and kind.list_changed) for kind in (offered.tools, offered.prompts))
        while tools or prompts:
            try:
                async with self._client.listen(tools_list_changed=tools, prompts_list_changed=prompts) as changes:
                    self._stale.set()
                    if not started:
                        started = True
                        task_status.started()
                    async for _ in changes:
                        self._stale.set()
            except ListenNotSupportedError:
                break
            except (SubscriptionLost, MCPError):
                if not started:
                    break
            await anyio.sleep(1)
        if not started:
            task_status.started()

    @contextmanager
    def _deadline(self, seconds: float, what: str) -> Iterator[anyio.CancelScope]:
        with anyio.move_on_after(seconds) as limit:
            yield limit
        if limit.cancelled_caught:
            raise McpFailure(f"did not {what} in {seconds:g} s{self._local.last_words() if self._local else ''}")

    @contextmanager
    def _failures(self) -> Iterator[None]:
        """Whatever the SDK raises is the server's failure, and no defect of ours."""
        try:
            yield
        except McpFailure:
            raise
        except Exception as error:
            match cause_of(error):
                case Unauthorized() | AuthorizationRequiredError():
                    self._lost = Unauthorized("needs somebody to sign in")
                case SessionNotFoundError():
                    self._lost = Forgotten("ended the session")
                case ConnectionClosedError() if not isinstance(error, ExceptionGroup):
                    self._lost = Lost("closed the connection")
                case _:
                    raise McpFailure(reason_of(error) + "".join(f" ({each})" for each in self._refusals)) from None
            self._stale.set()
            raise self._lost from None
