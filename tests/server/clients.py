"""Ways to reach a Server: through httpx, and by hand, for a client that streams, stalls or vanishes."""

import json
import math
from contextlib import asynccontextmanager

import anyio
import httpx2

from plugscope.server import OPERATOR_GRANTS, Limits, Server, Tenant, bearer
from tests.support import opened

TENANTS = ("ann", "bob")


class Api:
    """`await api("session.create", title="x")` gives the result; `api.post` gives the response."""

    def __init__(self, app, client, host, token):
        self.app, self.client, self.host, self.token = app, client, host, token

    def of(self, token):
        return Api(self.app, self.client, self.host, token)

    async def post(self, operation, /, **arguments):
        path, headers = "/" + operation.replace(".", "/"), {"authorization": f"Bearer {self.token}"}
        return await self.client.post(path, json=arguments, headers=headers)

    async def __call__(self, operation, /, **arguments):
        response = await self.post(operation, **arguments)
        assert response.status_code == 200, response.text
        return response.json()

    async def refusal(self, operation, /, **arguments):
        response = await self.post(operation, **arguments)
        return response.status_code, response.json()["type"]

    @asynccontextmanager
    async def raw(self, path, body=None, *, query="", buffer=math.inf, seconds=30, **headers):
        """Leaving the block is the client vanishing, and its request's task being cancelled."""
        headers = {"host": "localhost", "authorization": f"Bearer {self.token}", **headers}
        headers["content-type"] = "application/json"
        scope = {"type": "http", "method": "GET" if body is None else "POST", "path": path}
        scope["query_string"] = query.encode()
        scope["headers"] = [(name.replace("_", "-").encode(), str(value).encode()) for name, value in headers.items()]
        send, sent = anyio.create_memory_object_stream(buffer)
        connection, unsent = Connection(sent), [{"type": "http.request", "body": json.dumps(body).encode()}]

        async def receive():
            if unsent:
                return unsent.pop()
            await connection.gone.wait()
            return {"type": "http.disconnect"}

        async def serve():
            with send:
                await self.app(scope, receive, send.send)

        with sent, anyio.fail_after(seconds):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(serve)
                yield connection
                tasks.cancel_scope.cancel()

    @asynccontextmanager
    async def events(self, **options):
        async with self.raw("/events", **options) as connection:
            assert await connection.status() == 200
            yield connection


class Connection:
    def __init__(self, messages):
        self._messages, self._frames, self._rest = messages, [], ""
        self.gone = anyio.Event()
        self.last_id = None

    async def status(self):
        return (await self._messages.receive())["status"]

    async def begin_to_read(self):
        """Take the first piece of the first event, and no more. Says False if the stream ends first."""
        while "data: " not in self._rest:
            if not (body := (await self._messages.receive())["body"]):
                return False
            self._rest += body.decode()
        return True

    async def until(self, type):
        """The events up to one of this type, or up to the end of the stream."""
        events = []
        while not events or events[-1]["type"] != type:
            while not self._frames:
                if not (body := (await self._messages.receive())["body"]):
                    return events
                *self._frames, self._rest = (self._rest + body.decode()).split("\n\n")
            frame = dict(line.split(": ", 1) for line in self._frames.pop(0).splitlines())
            self.last_id = frame.get("id")
            events += [json.loads(frame["data"])] if "data" in frame else []
        return events


@asynccontextmanager
async def served(directory, *plugins, grants=OPERATOR_GRANTS, limits=None, mount=None, origins=(), **options):
    """Ann's Api. Each tenant's token is its name, or `name:owner`, and it has a workspace in the one directory."""

    async def authenticate(request, host):
        name, _, owner = bearer(request).partition(":")
        if name in TENANTS:
            here = await host.location(directory, workspace=name)
            return Tenant(here, {"user": name}, grants=grants, owner=owner or None)

    async def is_operator(request):
        return bearer(request) == "root"

    server = Server(
        authenticate, operator=is_operator, limits=Limits(**{"drain": 0, **(limits or {})}), origins=origins
    )
    app, url = (server, "http://localhost") if mount is None else mount(server)
    async with (
        opened(directory, *plugins, **options) as (host, _),
        server.serving(host),
        httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url=url) as client,
    ):
        yield Api(server, client, host, "ann")


def types(events):
    return [event["type"] for event in events]
