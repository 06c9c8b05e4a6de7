import json
import runpy
import sqlite3
from contextlib import closing

import anyio
import httpx2
import pytest
from structlog.testing import capture_logs

from examples.orders import Database, Settings, Supplier, SupplierError, live, serve
from plugscope_runtime import layer


class FakeSupplier(httpx2.AsyncBaseTransport):
    """An item costs the length of its name. Each request takes a moment, in which its credential may be replaced."""

    def __init__(self):
        self.valid = {"one"}
        self.seen = []

    async def handle_async_request(self, request):
        token, params = request.headers["authorization"].removeprefix("Bearer "), request.url.params
        await anyio.sleep(0.002)
        self.seen.append((token, params["tenant"]))
        works = token in self.valid and params.get("item") != "gold"
        return httpx2.Response(200 if works else 403, json=len(params.get("item", "")))

    async def hears(self, token, tenant):
        self.seen.clear()
        with anyio.fail_after(10):
            while (token, tenant) not in self.seen:
                await anyio.sleep(0.002)


@pytest.fixture
def supplier():
    return FakeSupplier()


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "token").write_text("one\n")
    return Settings(tmp_path / "orders.db", tmp_path / "token", poll_seconds=0.005)


@pytest.fixture
def graph(settings, supplier):
    return live(settings, "").override(layer(Supplier).value(Supplier("http://supplier.invalid", supplier)))


@pytest.fixture
async def app(graph):
    app = serve(graph)
    async with app.router.lifespan_context(app):
        yield app


@pytest.fixture
async def client(app):
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://orders.invalid") as client:
        yield client


async def exported(client, tenant):
    return [json.loads(line) for line in (await client.get(f"/{tenant}/orders")).text.splitlines()]


async def test_an_order_is_stored_whole_or_not_at_all_and_for_its_tenant_alone(client):
    orders = [("a", ["tea", "milk"]), ("a", ["jam", "tea"]), ("a", ["jam", "gold"]), ("a", "jam"), ("b", ["tea"])]
    statuses = [(await client.post(f"/{tenant}/orders", json=items)).status_code for tenant, items in orders]
    assert statuses == [201, 409, 502, 400, 201]
    assert [await exported(client, tenant) for tenant in "ab"] == [[["milk", 4], ["tea", 3]], [["tea", 3]]]


async def test_under_load_a_credential_rotates_and_a_bad_one_is_refused_with_no_failed_request(
    client, settings, supplier
):
    statuses, stop = {"a": [], "b": [], "c": []}, anyio.Event()

    async def load(tenant):
        while not stop.is_set():
            response = await client.post(f"/{tenant}/orders", json=[f"item {len(statuses[tenant])}"])
            statuses[tenant].append(response.status_code)

    with capture_logs() as logs:
        async with anyio.create_task_group() as group:
            for tenant in statuses:
                group.start_soon(load, tenant)
            for token in "two", "wrong", "three":
                supplier.valid |= {token} - {"wrong"}
                settings.token_file.write_text(token)
                await supplier.hears(token, "" if token == "wrong" else "a")
            stop.set()
    assert {status for each in statuses.values() for status in each} == {201}
    assert len(await exported(client, "a")) == len(statuses["a"])
    assert {line["event"] for line in logs} <= {"the old credential stays"}


async def test_an_export_that_its_client_leaves_gives_its_connection_back(app, settings):
    with closing(sqlite3.connect(settings.database)) as db, db:
        db.executemany("INSERT INTO orders VALUES ('a', ?, 1)", [(n,) for n in range(20_000)])
    database = app.state.services[Database]

    async def send(message):
        if message.get("body"):
            assert "1 out" in repr(database)
            leaving.cancel()

    with anyio.CancelScope() as leaving:
        await app({"type": "http", "method": "GET", "path": "/a/orders", "headers": []}, anyio.sleep_forever, send)
    assert leaving.cancelled_caught and "0 out" in repr(database)


async def test_it_does_not_start_with_a_bad_credential(graph, supplier):
    supplier.valid.clear()
    with pytest.raises(SupplierError):
        async with graph.open():
            pytest.fail("it started")


def test_it_runs_as_a_script(capsys):
    runpy.run_path(live.__code__.co_filename, run_name="__main__")
    assert capsys.readouterr().out.splitlines() == [
        '201 {"cents":6}',
        """409 {"error":"AlreadyOrdered('tea')"}""",
        '["jam",3]',
        '["tea",3]',
    ]
