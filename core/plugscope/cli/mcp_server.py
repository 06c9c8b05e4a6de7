"""A Location's tools as an MCP server."""

import os
from base64 import b64encode
from contextvars import ContextVar
from itertools import count
from typing import Any
from urllib.parse import quote

import anyio
from mcp import types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from plugscope import Location, __version__
from plugscope.kernel import CONFIG, encode, strip_secrets, to_data, to_wire
from plugscope_api import (
    BeforeTool,
    ConfigChanged,
    Context,
    DomainChanged,
    EventStream,
    File,
    Plugin,
    PluginFailure,
    PluginSettled,
    Tool,
    ToolError,
    ToolProgress,
)  # fmt: skip
from plugscope_api.agent.mcp import CLIENTS

from ..log import trace
from .mcp_output import shortened, with_notice
from .project import Project, report
from .terminal import complain
from .traces import readable

_Request = ServerRequestContext[Any]


async def serve(project: Project, agent: str | None, read: Any, write: Any) -> None:
    """Until the client hangs up."""
    if project.directory.expanduser().resolve().as_uri() in os.environ.get(CLIENTS, "").split():
        # The config that names us to another client is ours too. Whoever started us has these tools already.
        empty: Server[Any] = Server("plugscope", version=__version__)
        return await empty.run(read, write, empty.create_initialization_options())
    progress = _Progress()
    direct = {"plugins": ["-plugscope.codemode"]}  # how to show tools to a model is the client's business
    async with project.host(watch=True, ask=None, config=direct) as host:
        await host.register(progress.plugin)
        here = await host.location(project.directory)
        await report(here)
        await _Tools(here, agent, progress).serve(read, write)


class _Progress:
    """Finds the request behind a call's progress. A hook runs in its caller's task, and is told the call's id."""

    def __init__(self) -> None:
        self.calls: ContextVar[list[str] | None] = ContextVar("calls", default=None)
        self.plugin = Plugin.define("plugscope.mcp.server")(self._setup)

    async def _setup(self, ctx: Context) -> None:
        await ctx.tool.hook("execute.before", self._note)

    def _note(self, event: BeforeTool) -> None:
        if (calls := self.calls.get()) is not None and not calls:
            calls.append(event.id)


class _Tools:
    def __init__(self, here: Location, agent: str | None, progress: _Progress) -> None:
        self._here = here
        self._agent = agent
        self._progress = progress
        self._subscribers = InMemorySubscriptionBus()
        self._handshaken: ServerSession | None = None
        """A client from before 2026 does not subscribe. It is told of changes unasked."""

    async def serve(self, read: Any, write: Any) -> None:
        server: Server[Any] = Server(
            "plugscope",
            version=__version__,
            on_list_tools=self._list,
            on_call_tool=self._call,
            on_subscriptions_listen=ListenHandler(self._subscribers),
        )
        server.add_notification_handler("notifications/initialized", types.NotificationParams, self._initialized)
        changes = await self._here.event.subscribe((DomainChanged, ConfigChanged, PluginSettled))
        async with changes, anyio.create_task_group() as tasks:
            tasks.start_soon(self._announce, changes)
            await server.run(read, write, server.create_initialization_options(NotificationOptions(tools_changed=True)))
            tasks.cancel_scope.cancel()

    async def _initialized(self, request: _Request, params: object) -> None:
        self._handshaken = request.session

    async def _announce(self, changes: EventStream[Any]) -> None:
        async for event in changes:
            if isinstance(event, PluginSettled):
                if isinstance(event.outcome, PluginFailure):
                    complain(str(event.outcome))
            elif not isinstance(event, DomainChanged) or event.domain in ("tool", "permission", "agent"):
                await self._subscribers.publish(ToolsListChanged())
                if self._handshaken is not None:
                    await self._handshaken.send_tool_list_changed()

    async def _list(self, request: _Request, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_listed(tool) for tool in await self._here.tool.offered(self._agent)])

    async def _call(self, request: _Request, params: types.CallToolRequestParams) -> types.CallToolResult:
        calls: list[str] = []
        self._progress.calls.set(calls)
        async with await self._here.event.subscribe(ToolProgress) as events, anyio.create_task_group() as tasks:
            tasks.start_soon(_forward, events, calls, request.session)
            result = await self._result(params.name, params.arguments or {})
            events.close()
        return result

    async def _result(self, name: str, input: dict[str, Any]) -> types.CallToolResult:
        try:
            result = await self._here.tool.call(name, input, agent=self._agent, caller={"via": "mcp"})
        except ToolError as error:
            return _error(f"{error.status}: {error}")
        except Exception as defect:  # its text is for the plugin's author, and may hold anything
            complain(readable(trace(defect)))
            return _error(f"crashed: {name} raised {type(defect).__name__}. The server's stderr has the details.")
        images = [
            types.ImageContent(mime_type=image.media_type, data=b64encode(image.data).decode())
            for image in result.images
        ]
        output = to_data(strip_secrets(result.output))
        [config], tool = await self._here.domain(CONFIG).list(), await self._here.tool.get(name)
        if not isinstance(output, dict):
            output = None
        elif tool is not None and tool.cut and len(encode(output)) > config.max_bytes:
            schema = _listed(tool).output_schema
            if (output := schema and shortened(output, schema, config.max_bytes)) is None and schema:
                return _error(f"{name} ran, but its output is over {config.max_bytes:,} bytes.\n{result.content}")
        return types.CallToolResult(
            content=[types.TextContent(text=result.content), *images, *map(_embedded, result.files)],
            structured_content=output,
        )


def _listed(tool: Tool[Any, Any]) -> types.Tool:
    """Clients from before 2026 take only objects, for output as for input."""
    listed = to_wire(tool)
    output = listed["output"]
    return types.Tool(
        name=tool.id,
        description=tool.description,
        input_schema={"type": "object", **listed["input"]},
        output_schema=with_notice(output) if output and output.get("type") == "object" else None,
    )


def _embedded(file: File) -> types.EmbeddedResource:
    uri, blob = f"attachment:{quote(file.name or 'file')}", b64encode(file.data).decode()
    return types.EmbeddedResource(resource=types.BlobResourceContents(uri=uri, mime_type=file.media_type, blob=blob))


def _error(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


async def _forward(events: EventStream[ToolProgress], calls: list[str], session: ServerSession) -> None:
    steps = count(1)  # the protocol wants a number that rises
    async for event in events:
        if isinstance(event, ToolProgress) and event.call_id in calls:
            await session.report_progress(next(steps), message=event.message or None)
