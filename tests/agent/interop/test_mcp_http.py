import json
import logging
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import pytest
import uvicorn
from mcp.server.mcpserver import Context, MCPServer

from plugscope.kernel.wire import to_json
from plugscope_api import ToolError, ToolProgress
from tests.agent.interop.common import config, said
from tests.agent.interop.plain_server import Server
from tests.support import opened, until

KEY = "Bearer hunter2-header"


class Handler(BaseHTTPRequestHandler):
    """Streamable HTTP with sessions, as it was before 2026."""

    def do_POST(self):
        state, replies = self.server, []
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        state.paths.add(self.path)
        if state.down:
            return
        if self.headers["Authorization"] != KEY:
            error = {"code": -32001, "message": f"{self.headers['Authorization']} may not use {self.path}"}
            return self.reply(401, {"id": message.get("id"), "error": error})
        if self.headers.get("Mcp-Session-Id", state.session) != state.session:
            return self.reply(*state.forgotten)
        Server(replies.append).handle(message)
        self.reply(200 if replies else 202, replies[-1] if replies else None)

    def reply(self, status, message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode() if message else b""
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Mcp-Session-Id", self.server.session)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.reply(405, None)

    do_DELETE = do_GET

    def log_message(self, *args):
        pass


@pytest.fixture
def older():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.session, server.down, server.paths = "first", False, set()
        server.forgotten = 404, None
        url = f"http://127.0.0.1:{server.server_port}/hunter2-path/mcp?key=hunter2-query"
        server.entry = {"type": "remote", "url": url, "headers": {"Authorization": KEY}}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def newer():
    """The official SDK's server, which speaks the protocol of 2026."""
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    server, cancelled = MCPServer("newer"), []
    root.handlers, root.level = handlers, level  # it configures logging

    @server.tool()
    async def grow(name: str, ctx: Context) -> str:
        server.add_tool(lambda: "new", name=name)
        await ctx.notify_tools_changed()
        return "done"

    @server.tool()
    async def hang(ctx: Context) -> str:
        try:
            await ctx.report_progress(1, 2, "begun")
            await anyio.sleep_forever()
        finally:
            cancelled.append(True)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        runner = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_config=None, ws="none"))
        thread = threading.Thread(target=runner.run, args=([listener],))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        thread.start()
        yield {"type": "remote", "url": url}, cancelled
        runner.should_exit = True
        thread.join()


async def test_a_newer_server_announces_changes_reports_progress_and_hears_of_cancelling(
    tmp_path, newer, anyio_backend
):
    entry, cancelled = newer
    cancelled.clear()
    async with opened(tmp_path, config=config(web=entry)) as (_, here):
        assert (await here.tool.call("web_grow", {"name": anyio_backend})).output == {"result": "done"}
        await until(lambda: here.tool.get(f"web_{anyio_backend}"))
        async with await here.event.subscribe(ToolProgress) as progress, anyio.create_task_group() as tasks:
            tasks.start_soon(said, here, "web_hang")
            assert (await anext(progress)).metadata == {"progress": 1, "total": 2}
            tasks.cancel_scope.cancel()
        await until(lambda: cancelled)


@pytest.mark.parametrize(
    ("anyio_backend", "answer"),
    [
        ("asyncio", (404, None)),
        ("trio", (404, None)),
        ("asyncio", (400, None)),
        ("trio", (400, {"id": None, "error": {"code": -32000, "message": "Bad Request"}})),
        ("asyncio", (400, {"id": "server-error", "error": {"code": -32600, "message": "No valid session ID"}})),
    ],
)
async def test_a_call_goes_through_after_the_server_forgot_its_session(tmp_path, older, answer):
    older.forgotten = answer
    async with opened(tmp_path, config=config(web=older.entry)) as (_, here):
        older.session = "second"
        assert await said(here, "web_add", {"a": 1, "b": 2}) == '{"sum":3}'


async def test_a_400_that_is_about_the_call_fails_only_the_call(tmp_path, older):
    async with opened(tmp_path, config=config(web=older.entry)) as (_, here):
        older.session, older.forgotten = "second", (400, {"id": 1, "error": {"code": -32602, "message": "No such b"}})
        with pytest.raises(ToolError, match=r"No such b \(HTTP 400\)"):
            await here.tool.call("web_pid")
        older.session = "first"
        assert [status.state for status in await here.mcp.status()] == ["connected"]


async def test_a_call_fails_while_the_server_is_down_and_works_once_it_is_back(tmp_path, older):
    async with opened(tmp_path, config=config(web=older.entry)) as (_, here):
        older.down = True
        with pytest.raises(ToolError, match="The MCP server 'web' failed: RemoteProtocolError"):
            await here.tool.call("web_pid")
        older.down = False
        assert (await here.mcp.connect("web")).state == "connected"
        assert await said(here, "web_add", {"a": 1, "b": 2}) == '{"sum":3}'


async def test_secrets_in_a_url_or_a_header_reach_the_server_and_nothing_else(tmp_path, older, caplog):
    caplog.set_level(logging.INFO)
    wrong = {**older.entry, "headers": {"Authorization": "Bearer hunter2-stale"}}
    async with opened(tmp_path, config=config(good=older.entry, wrong=wrong)) as (_, here):
        good, refused = await here.mcp.connect("good"), await here.mcp.connect("wrong")
        assert good.state == "connected"
        assert refused.error.endswith("*** may not use /***/mcp?key=*** (HTTP 401)")
        assert older.paths == {"/hunter2-path/mcp?key=hunter2-query"}
        assert "hunter2" not in to_json(await here.mcp.list())
    assert "HTTP Request" in caplog.text
    assert "hunter2" not in caplog.text
