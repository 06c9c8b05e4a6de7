"""Pool: keeps one connection for each enabled record of the `mcp` domain, and serves `ctx.mcp`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

from plugscope.kernel import CONFIG, EventBus, Registry
from plugscope_api import (
    COMMANDS,
    MCP_SERVERS,
    TOOLS,
    Attachment,
    BaseEditor,
    Context,
    McpChanged,
    McpError,
    McpResource,
    McpServer,
    McpStatus,
    implementation,
    uses,
)
from plugscope_api.lowlevel import suggest
from plugscope_runtime import Fiber, Layer, Need, layer

from ....config import config_in, config_of
from ....settings import HostSettings
from .content import of_resource
from .errors import McpFailure
from .sdk import import_sdk

if TYPE_CHECKING:
    from .connection import Connection
    from .link import Link

A = TypeVar("A")


class Pool:
    """One that is `idle` connects to nothing."""

    def __init__(self, ctx: Context, *, idle: bool = False) -> None:
        self.idle = idle
        self._ctx = ctx
        self._registry = ctx.service(Registry)
        self._connections: dict[str, Connection] = {}
        self._tasks: dict[str, Fiber[None, Any]] = {}

    def offer_tools(self, tools: BaseEditor[Any]) -> None:
        servers = tools.read(MCP_SERVERS)
        if (servers or self._connections) and not self._ctx.scope.closing:
            # A replay is how we hear of a change without a task in every Location. It may be a draft's, which is never
            # published, so the task looks at what is current when it runs.
            self._ctx.scope.spawn(self._follow)
        for connection in self.connected(tools):
            _add_new(tools, connection.offers.tools)

    def offer_commands(self, commands: BaseEditor[Any]) -> None:
        for connection in self.connected(commands):
            _add_new(commands, connection.offers.commands)

    async def start(self, servers: Collection[McpServer], seconds: float) -> None:
        """Connect to all at once, and wait so long for them. The slower ones join when they can."""
        [config] = await self._ctx.domain(CONFIG).list()
        self._reconcile(servers, config.trusted)
        with anyio.move_on_after(self._ctx.service(HostSettings).timeouts.setup / 2):
            if self._connections and seconds > 0:
                with suppress(ImportError):  # each connection reports it
                    await import_sdk()  # our own slowness is not counted against a server
            with anyio.move_on_after(seconds):
                await self.settled()
        for id, connection in self._connections.items():
            if connection.state == "connecting":
                self._ctx.log.warning("MCP server is still starting, so its tools are not there yet", server=id)

    async def settled(self) -> None:
        """Wait until each server that is connecting has done so, or failed."""
        for connection in [*self._connections.values()]:
            if connection.state == "connecting":
                await connection.settled.wait()

    @implementation()
    async def status(self) -> list[McpStatus]:
        await self._follow()
        return [self._status(server) for server in await self._ctx.mcp.list()]

    @implementation(KeyError)
    async def connect(self, id: str) -> McpStatus:
        await self._follow()
        servers = self._registry.current[MCP_SERVERS].records
        if id not in servers:
            raise KeyError(f"there is no MCP server {id!r}.{suggest(id, [*servers])}")
        if id in self._connections:
            await self._connections[id].connect()
        return self._status(servers[id])

    @implementation(McpError)
    async def resources(self, id: str) -> list[McpResource]:
        return await self._request(id, lambda link: link.list_resources())

    @implementation(McpError)
    async def read(self, id: str, uri: str) -> list[Attachment]:
        return [*map(of_resource, (await self._request(id, lambda link: link.read_resource(uri))).contents)]

    async def _request(self, id: str, send: Callable[[Link], Awaitable[A]]) -> A:
        await self._follow()
        if id not in self._connections:
            raise McpError(f"There is no MCP server {id!r}, or it is disabled.{suggest(id, [*self._connections])}")
        try:
            return await self._connections[id].request(send)
        except McpFailure as failure:
            raise McpError(str(failure)) from None

    def connected(self, editor: BaseEditor[Any]) -> Iterator[Connection]:
        """For a transform: the connections that are to the servers of the generation that it builds."""
        for id, server in editor.read(MCP_SERVERS).items():
            connection = self._connections.get(id)
            if connection and (connection.server, connection.trusted) == (server, config_of(editor).trusted):
                yield connection

    async def _follow(self) -> None:
        current = self._registry.current
        if (provider := current.providers.get(Pool)) and provider.provided[Pool] is self:
            self._reconcile(current[MCP_SERVERS].records.values(), config_in(current).trusted)

    def _reconcile(self, servers: Collection[McpServer], trusted: bool) -> None:
        from .connection import Connection

        ctx, wanted = self._ctx, {server.id: server for server in servers if not server.disabled}
        stopping = {}
        for id, connection in [*self._connections.items()]:
            if (connection.server, connection.trusted) != (wanted.get(id), trusted):
                del self._connections[id]
                stopping[id] = self._retire(self._tasks.pop(id))
        for id, server in wanted.items():
            if id not in self._connections:
                connection = Connection(ctx, server, trusted, self._changed)
                self._connections[id] = connection
                self._tasks[id] = ctx.scope.spawn(connection.run, stopping.get(id))

    def _retire(self, task: Fiber[None, Any]) -> Fiber[None, Any] | None:
        """Stop a connection once no work holds a generation with its tools. Returns its task if that is now."""
        registry = self._registry
        # Unless a round is about to replace it, the current one no longer has them.
        held = [each for each in registry.held() if each is not registry.current or registry.draft is not None]

        async def stop_when_free() -> None:
            for generation in held:
                await generation.users.wait_closed()
            task.interrupt()

        self._ctx.scope.spawn(stop_when_free)
        return None if held else task

    def _changed(self, connection: Connection) -> None:
        server = connection.server
        if self._connections.get(server.id) is not connection:
            return
        if connection.state in ("failed", "needs_auth"):
            self._ctx.log.warning("MCP server failed", error=connection.error)
        elif connection.state == "connected":
            self._registry.reload(TOOLS)
            self._registry.reload(COMMANDS)
        self._ctx.service(EventBus).emit(McpChanged(self._ctx.location, self._status(server)))

    def _status(self, server: McpServer) -> McpStatus:
        connection = self._connections.get(server.id)
        if connection is None or connection.server != server:
            return McpStatus(server.id, "disabled" if server.disabled else "connecting")
        offers, current = connection.offers, self._registry.current
        left_out = dict(offers.unusable)
        for offered, domain in ((offers.tools, TOOLS), (offers.commands, COMMANDS)):
            for id in offered.keys() & current[domain].records.keys():
                entry = current[domain].entries[id]
                if entry.record.execute is not offered[id].execute:
                    left_out[id] = f"{entry.owner.id} has another {domain.name} with this id"
        tools, commands = (tuple(id for id in ids if id not in left_out) for ids in (offers.tools, offers.commands))
        return McpStatus(server.id, connection.state, tools, commands, left_out, connection.error)


def the_pool(ctx: Context) -> Layer[Need[Pool]]:
    """The client's Pool, or an idle one where a selector has turned the client off: that is no fault to report."""
    return uses(Pool, default=layer(Pool).value(Pool(ctx, idle=True)))


def _add_new(editor: BaseEditor[Any], records: Mapping[str, Any]) -> None:
    """A server takes no id from those ranked before us, and those ranked after us replace its records."""
    for id, record in records.items():
        if editor.get(id) is None:
            editor.add(record)
