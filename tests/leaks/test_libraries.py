"""The sweeps on other people's code, used carelessly and used well."""

import gc
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import httpx2
import pytest

from plugscope_runtime import Scope, acquire, uninterruptible, wait
from plugscope_runtime.testing import cancellation_sweep, failure_sweep, schedule_sweep
from tests.runtime.common import asyncio_only


@asyncio_only
@pytest.mark.filterwarnings("ignore:unclosed database:ResourceWarning")
async def test_aiosqlite(tmp_path):
    aiosqlite = pytest.importorskip("aiosqlite")

    def connect():
        return uninterruptible(wait(aiosqlite.connect(tmp_path / "db")))

    async def unshielded():  # its thread goes on to open a connection that nobody will take
        async with aiosqlite.connect(tmp_path / "db") as db:
            await db.execute("SELECT 1")

    async def careful():
        async with Scope() as scope:
            db = await scope.provide(acquire(connect(), aiosqlite.Connection.close))
            await db.execute("SELECT 1")

    line = f"{__file__}:{unshielded.__code__.co_firstlineno + 1}"
    with pytest.raises(AssertionError, match=f"still alive: file {tmp_path}/db .{line}, through .*aiosqlite"):
        await cancellation_sweep(unshielded)
    gc.collect()
    assert await cancellation_sweep(careful) > 3
    assert await failure_sweep(careful) > 2
    assert await schedule_sweep(careful, runs=10)


class Hello(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *args): ...


@pytest.fixture
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hello) as server:
        server.handle_error = lambda *_: None  # a client that is cancelled hangs up
        (thread := threading.Thread(target=server.serve_forever, args=[0.01])).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
        thread.join()


async def test_httpx(url):
    def client():
        return httpx2.AsyncClient(verify=False, trust_env=False)

    async def careless():
        http = client()
        await http.get(url)
        await anyio.sleep(0)
        await http.aclose()

    async def careful():
        async with Scope() as scope:
            await (await scope.enter(client)).get(url)

    with pytest.raises(AssertionError, match=f"still alive: socket AF_INET .{__file__}:.*, through .*httpcore2"):
        await cancellation_sweep(careless)
    assert await cancellation_sweep(careful) > 10
    assert await failure_sweep(careful) > 1
    assert await schedule_sweep(careful, runs=10)
