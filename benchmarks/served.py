"""The sessions of `turns`, at once, through plugscope's own HTTP server and its event stream, on PostgreSQL.

The clients, the model server and PostgreSQL are other processes, and only the server's CPU time counts.
"""

import socket
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import anyio
import httpx2
import uvicorn

from plugscope.server import Server, Tenant
from tests import postgres

from . import model_server, turns
from .harness import Row, hosting, on_asyncio
from .turns import AT_ONCE, PACED, WORKS

PROTOCOL = "openai"


async def client(http, work):
    """Follows a new session's events while it waits for the reply to a prompt, as a web page would."""

    async def follow(response):
        async for frame in httpx2.EventSource(response):
            event = frame.json() if frame.data else {"type": None}
            assert event["type"] != "gap"
            if event["type"] == "text.delta":
                deltas.append(event["text"])
            elif event["type"] == "turn.ended":
                return

    deltas, id = [], (await http.post("/session/create", json={"model": f"bench/{work.model}"})).json()["id"]
    async with http.stream("GET", "/events", params={"session_id": id}) as events, anyio.create_task_group() as tasks:
        tasks.start_soon(follow, events)
        reply = await http.post("/session/prompt", json={"id": id, "text": "go"})
    work.check(deltas, reply.json()["text"])


async def clients(url):
    """For each number of a Work that it reads, runs its sessions and writes a line."""
    for line in sys.stdin:
        work = WORKS[int(line)]
        http = httpx2.AsyncClient(base_url=url, timeout=None, limits=httpx2.Limits(max_connections=None))
        async with http, anyio.create_task_group() as tasks:
            for _ in range(work.sessions):
                tasks.start_soon(client, http, work)
        print(flush=True)


@asynccontextmanager
async def serving(url, store, work):
    """Gives a Runner."""

    async def authenticate(request, host):
        return Tenant(here)

    async def runner(times):
        began = time.process_time()
        for _ in range(times):
            await callers.stdin.send(b"%d\n" % WORKS.index(work))
            await callers.stdout.receive()
        return time.process_time() - began

    app = Server(authenticate)
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_level="warning"))
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        command = [sys.executable, "-m", __name__, f"http://127.0.0.1:{listener.getsockname()[1]}"]
        async with (
            hosting([turns.plugin], config=turns.config(url, PROTOCOL), store=store) as (host, here),
            app.serving(host),
            anyio.create_task_group() as tasks,
            await anyio.open_process(command, stderr=None) as callers,
        ):
            tasks.start_soon(server.serve, [listener])
            yield runner
            server.should_exit = True


async def rows() -> AsyncIterator[Row]:
    if not postgres.programs():
        return
    with model_server.running() as url, postgres.cluster() as cluster:
        for work in (AT_ONCE, PACED):
            embedded = turns.timing(partial(turns.ours, url, PROTOCOL, cluster.new_store()), work)
            async with on_asyncio(serving(url, cluster.new_store(), work)) as served, on_asyncio(embedded) as peer:
                name = f"{work.name}, served over HTTP on PostgreSQL"
                yield Row(name, served, {"the same embedded": peer}, 0.5, units=work.sessions, rounds=work.rounds)


if __name__ == "__main__":
    anyio.run(clients, sys.argv[1])
