"""Ways to reach a Location, so that one scenario can be timed through each: Python, HTTP, and on PostgreSQL."""

import atexit
import json
import socket
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import anyio
import psycopg
from attrs import evolve, frozen

from plugscope import Host
from plugscope.kernel import to_json
from tests.postgres import cluster, programs

from .trial import Trial


@frozen
class Reached:
    """`here` sets the scene. `api` has its remote operations, by the way that is being timed."""

    host: Host
    here: Any
    api: Any
    timing: Any
    store: Any


class Remote:
    """`await remote.session.get(id=...)` posts to /session/get, and gives an answer with attributes."""

    def __init__(self, client, route=""):
        self.client, self._route = client, route

    def __getattr__(self, name):
        return Remote(self.client, f"{self._route}/{name}")

    async def __call__(self, **arguments):
        headers = {"Content-Type": "application/json"}
        answer = await self.client.post(self._route, content=to_json(arguments), headers=headers)
        assert answer.is_success, answer.text
        return json.loads(answer.content, object_hook=lambda fields: SimpleNamespace(**fields))


@asynccontextmanager
async def python(trial: Trial, *plugins, store=None, **options):
    store = store or trial.folder / "store.db"
    async with trial.host(*plugins, store=store, **options) as host:
        here = await host.location(trial.project)
        yield Reached(host, here, here, trial.timing, store)


@asynccontextmanager
async def http(trial: Trial, *plugins, grants=(), **options):
    """The server is in this process, so that its CPU time counts. The client's does too."""
    import httpx2
    import uvicorn

    from plugscope.server import OPERATOR_GRANTS, Limits, Server, Tenant

    async def authenticate(request, host):
        return tenant

    async def operator(request):
        return True

    app = Server(authenticate, operator=operator, limits=Limits(tenant_runs=1024))  # one tenant has it all
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_level="warning", timeout_keep_alive=600))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with (
            python(evolve(trial, prefix="HTTP, "), *plugins, **options) as reached,
            app.serving(reached.host),
            anyio.create_task_group() as tasks,
            httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as client,
        ):
            tenant = Tenant(reached.here, grants=[*OPERATOR_GRANTS, *grants])
            tasks.start_soon(server.serve, [listener])
            api = Remote(client)
            assert await api.session.list() == []
            yield evolve(reached, api=api)
            server.should_exit = True


@asynccontextmanager
async def postgres(trial: Trial, *plugins, **options):
    """The CPU time of the Host's backends is added, where /proc has it."""

    def clock():
        for (pid,) in watcher.execute("SELECT pid FROM pg_stat_activity WHERE application_name LIKE 'plugscope%'"):
            with suppress(OSError):
                used[pid] = int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9
        return trial.clock() + sum(used.values())

    used, store = {}, _cluster().new_store()
    with psycopg.connect(store, autocommit=True) as watcher:
        async with python(evolve(trial, prefix="PostgreSQL, ", clock=clock), *plugins, store=store, **options) as each:
            yield each


@cache
def _cluster():
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(cluster())


def through(ways, scenario, size):
    """For USUAL_SIZES: a scenario that also takes a way, once for each of these."""
    made = {partial(scenario, way=way): size for way in ways if way is not postgres or programs()}
    for each in made:
        way = each.keywords["way"]
        each.__name__ = scenario.__name__ + ("" if way is python else f"_{way.__name__}")
    return made
