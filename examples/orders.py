"""A small service on the runtime: it takes tenants' orders, prices them at a supplier's API, and stores them.

    python examples/orders.py                               sends itself a few requests
    uvicorn --factory examples.orders:from_environment      serves, given $SUPPLIER_URL and a credential in ./token

It has a pool of SQLite connections, a transaction for each request, an HTTP client for each tenant, a credential that
is replaced when its file changes, and a streamed export. It authenticates nobody. Needs the `server` extra.
"""

import os
import sqlite3
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Never

import anyio
import httpx2
import msgspec
import structlog
from anyio.to_thread import run_sync
from attrs import frozen
from returns.result import Failure
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from plugscope_runtime import (
    Emit,
    Gen,
    Keyed,
    Layer,
    Need,
    Pool,
    Reloadable,
    Scope,
    Services,
    Succeeded,
    acquire,
    background,
    catch,
    effect,
    enter,
    fail,
    gather,
    keyed,
    layer,
    need,
    on_exit,
    pool,
    reloadable,
    run,
    scoped,
    stream,
    wait,
)

log = structlog.get_logger()


@frozen
class Settings:
    database: Path
    token_file: Path
    poll_seconds: float = 1


@frozen
class Supplier:
    """Where the prices are. Tests swap this one service for another, with a transport of their own."""

    url: str
    transport: httpx2.AsyncBaseTransport | None = None

    def client(self, token: str, tenant: str = "") -> httpx2.AsyncClient:
        headers, params = {"authorization": f"Bearer {token}"}, {"tenant": tenant}
        return httpx2.AsyncClient(base_url=self.url, headers=headers, params=params, transport=self.transport)


class SupplierError(Exception):
    pass


class AlreadyOrdered(Exception):
    pass


Database = Pool[sqlite3.Connection]
Clients = Keyed[str, Need[httpx2.AsyncClient]]
Rotating = Reloadable[Need[Clients], Need[Supplier]]
App = Need[Database] | Need[Rotating]


# The database: a pool of connections, and a transaction on one of them.


@effect
def connect() -> Gen[sqlite3.Connection, Never, Need[Settings] | Scope]:
    path = (yield from need(Settings)).database
    opening = partial(sqlite3.connect, path, timeout=30, isolation_level=None, check_same_thread=False)
    db: sqlite3.Connection = yield from acquire(lambda: run_sync(opening), lambda db: run_sync(db.close))
    return db


@effect
def open_database() -> Gen[Database, Never, Need[Settings] | Scope]:
    yield from scoped(migrate())
    return (yield from pool(connect(), size=8, idle=60))


@effect
def migrate() -> Gen[None, Never, Need[Settings] | Scope]:
    db = yield from connect()
    table = "CREATE TABLE IF NOT EXISTS orders (tenant, item, cents, PRIMARY KEY (tenant, item))"
    yield from wait(run_sync(db.executescript, f"PRAGMA journal_mode = WAL; {table}"))


@effect
def transaction() -> Gen[sqlite3.Connection, Never, Need[Database] | Scope]:
    """Commits if its Scope succeeds, and rolls back otherwise. Then the connection goes back to the pool."""
    db = yield from (yield from need(Database)).borrow()
    yield from on_exit(lambda exit: run_sync(db.commit if isinstance(exit, Succeeded) else db.rollback))
    yield from wait(run_sync(db.execute, "BEGIN IMMEDIATE"))
    return db


# The supplier: a client for each tenant. They all carry one credential, so they are all replaced with it.


@effect
def get(client: httpx2.AsyncClient, path: str, **params: str) -> Gen[Any, SupplierError]:
    async def request() -> Any:
        return (await client.get(path, params=client.params.merge(params))).raise_for_status().json()

    errors = catch(httpx2.HTTPError)
    return (yield from errors.map(errors.call(request), lambda error: SupplierError(f"GET {path} failed")))


@effect
def open_clients(token: str) -> Gen[Clients, SupplierError, Need[Supplier] | Scope]:
    supplier = yield from need(Supplier)
    yield from scoped(check(supplier, token))  # a credential that does not work never serves

    def client_of(tenant: str) -> Layer[Need[httpx2.AsyncClient]]:
        return layer(httpx2.AsyncClient).build(enter(lambda: supplier.client(token, tenant)))

    return (yield from keyed(client_of, idle=300, capacity=100))


@effect
def check(supplier: Supplier, token: str) -> Gen[None, SupplierError, Scope]:
    yield from get((yield from enter(lambda: supplier.client(token))), "/account")


@effect
def rotate() -> Gen[Rotating, SupplierError, Need[Settings] | Need[Supplier] | Scope]:
    settings = yield from need(Settings)
    read_token = catch(OSError).call(anyio.Path(settings.token_file).read_text)
    first = yield from catch(OSError).map(read_token, lambda error: SupplierError(f"no credential: {error}"))
    rotating = yield from reloadable(layer(Clients).build(open_clients(first.strip())))

    @effect
    def refresh(serving: str) -> Gen[str, OSError | SupplierError]:
        if (token := (yield from read_token)) != serving:
            yield from rotating.replace(layer(Clients).build(open_clients(token.strip())))
        return token

    @effect
    def watch(serving: str) -> Gen[None]:
        while True:
            yield from wait(anyio.sleep(settings.poll_seconds))
            result = yield from catch(OSError, SupplierError)(refresh(serving))
            if isinstance(result, Failure):
                log.warning("the old credential stays", reason=str(result.failure()))
            serving = result.value_or(serving)

    yield from background(watch(first))
    return rotating


# What requests do. Each signature says what it can fail with, and what it needs.


@effect
def prices(items: list[str]) -> Gen[list[int], SupplierError, Need[httpx2.AsyncClient]]:
    client = yield from need(httpx2.AsyncClient)
    return (yield from gather([get(client, "/price", item=item) for item in items], limit=4))


@effect
def tenants_prices(tenant: str, items: list[str]) -> Gen[list[int], SupplierError, Need[Clients]]:
    return (yield from (yield from need(Clients)).provide(tenant, prices(items)))


@effect
def place(tenant: str, items: list[str]) -> Gen[int, SupplierError | AlreadyOrdered, App | Scope]:
    amounts = yield from (yield from need(Rotating)).provide(tenants_prices(tenant, items))
    db = yield from transaction()
    for item, cents in zip(items, amounts, strict=True):
        added = yield from wait(
            run_sync(db.execute, "INSERT OR IGNORE INTO orders VALUES (?, ?, ?)", (tenant, item, cents))
        )
        if not added.rowcount:
            yield from fail(AlreadyOrdered(item))
    return sum(amounts)


@effect
def read_orders(tenant: str, emit: Emit[bytes]) -> Gen[None, Never, Need[Database] | Scope]:
    db = yield from (yield from need(Database)).borrow()
    query = "SELECT item, cents FROM orders WHERE tenant = ? ORDER BY item"
    cursor = yield from acquire(lambda: run_sync(db.execute, query, (tenant,)), sqlite3.Cursor.close)
    while page := (yield from wait(run_sync(cursor.fetchmany, 500))):
        yield from emit(msgspec.json.Encoder().encode_lines(page))


# HTTP.


async def post_order(request: Request) -> Response:
    services: Services[App] = request.app.state.services
    try:
        items = msgspec.json.decode(await request.body(), type=Annotated[list[str], msgspec.Meta(max_length=100)])
    except msgspec.DecodeError as problem:
        return JSONResponse({"error": f"send a JSON list of items: {problem}"}, 400)
    result = await run(services.provide(scoped(place(request.path_params["tenant"], items))))
    if isinstance(result, Failure):
        error = result.failure()
        return JSONResponse({"error": repr(error)}, 409 if isinstance(error, AlreadyOrdered) else 502)
    return JSONResponse({"cents": result.unwrap()}, 201)


async def export(request: Request) -> Callable[..., Awaitable[None]]:
    services: Services[App] = request.app.state.services

    async def respond(*connection: Any) -> None:
        async with Scope() as scope:  # if the client goes away, this stops the producer and gives the connection back
            pages = await scope.provide(services.provide(stream(partial(read_orders, request.path_params["tenant"]))))
            await StreamingResponse(pages, media_type="application/jsonl")(*connection)

    return respond


def live(settings: Settings, url: str) -> Layer[App, SupplierError]:
    given = layer(Settings).value(settings) | layer(Supplier).value(Supplier(url))
    return given.into(layer(Database).build(open_database()) | layer(Rotating).build(rotate()))


def serve(graph: Layer[App, SupplierError]) -> Starlette:
    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with graph.open(deadline=30, on_crash=lambda error: log.error("crashed", exc_info=error)) as services:
            app.state.services = services
            yield

    routes = [Route("/{tenant}/orders", post_order, methods=["POST"]), Route("/{tenant}/orders", export)]
    return Starlette(routes=routes, lifespan=lifespan)


def from_environment() -> Starlette:
    return serve(live(Settings(Path("orders.db"), Path("token")), os.environ["SUPPLIER_URL"]))


if __name__ == "__main__":
    from starlette.testclient import TestClient

    three_cents = httpx2.MockTransport(lambda request: httpx2.Response(200, json=3))
    stand_in = layer(Supplier).value(Supplier("http://supplier.invalid", three_cents))
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(Path(folder, "orders.db"), Path(folder, "token"))
        settings.token_file.write_text("secret")
        with TestClient(serve(live(settings, "").override(stand_in))) as client:
            for items in ["tea", "jam"], ["salt", "tea"]:
                response = client.post("/acme/orders", json=items)
                print(response.status_code, response.text)
            print(client.get("/acme/orders").text, end="")
