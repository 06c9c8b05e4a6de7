"""examples/tenants.py, as its customers and staff use it, on a real port and against a model server."""

import json
import runpy
from contextlib import asynccontextmanager

import anyio
import httpx2
import pytest
import uvicorn

from tests.agent.models.loopback import Loopback, refuses, says
from tests.postgres import run_sql
from tests.support import ROOT, until


@pytest.fixture
def anyio_backend():
    return "asyncio"  # uvicorn's


def vendors(request):
    """The first vendor is down. The second answers by the last thing that it was told."""
    if request.path.endswith("/messages"):
        return refuses(529, "Overloaded", "overloaded_error")
    last = json.dumps(request.history[-1])
    if "Write a ticket" in last:
        return says(calls=[("final_answer", {"subject": "Broken kettle", "priority": "high"})])
    if "kettle" in last:
        return says("Sorry to hear it.", calls=[("refund", {"order": 7, "cents": 1500})])
    return says("It is refunded.") if "Refunded." in last else says("On and on.", usage=(60_000, 5))


class Person:
    def __init__(self, client, name):
        self.client, self.headers = client, {"authorization": f"Bearer {name}-token"}

    async def __call__(self, operation, expect=200, **arguments):
        response = await self.client.post(f"/agent/{operation.replace('.', '/')}", json=arguments, headers=self.headers)
        assert response.status_code == expect, response.text
        return response.json()

    async def stream(self, until, **arguments):
        events = []
        async with self.client.stream(
            "POST", "/agent/session/stream", json=arguments, headers=self.headers
        ) as response:
            async for line in response.aiter_lines():
                if line.startswith("data: "):
                    events.append(json.loads(line.removeprefix("data: ")))
                    if events[-1]["type"] == until:
                        break
        return events


@asynccontextmanager
async def deployed():
    """The refunds that it makes, and a function from a name to that person."""
    example = runpy.run_path(str(ROOT / "examples/tenants.py"))
    server = uvicorn.Server(uvicorn.Config(example["app"], port=0, log_config=None, timeout_graceful_shutdown=5))
    async with anyio.create_task_group() as group:
        group.start_soon(server.serve)
        try:
            await until(lambda: server.started)
            port = server.servers[0].sockets[0].getsockname()[1]
            async with httpx2.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client:
                yield example["REFUNDS"], lambda name: Person(client, name)
        finally:
            server.should_exit = True


async def test_the_support_desk(shared_store, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", str(shared_store))
    with Loopback(vendors) as models:
        for vendor in ("ANTHROPIC", "OPENAI"):
            monkeypatch.setenv(f"{vendor}_BASE_URL", models.url)
            monkeypatch.setenv(f"{vendor}_API_KEY", "key")

        async with deployed() as (refunds, person):
            id = (await person("ann")("session.create"))["id"]
            events = await person("ann").stream("turn.suspended", id=id, text="My kettle is broken.")
            assert "".join(event["text"] for event in events if event["type"] == "text.delta") == "Sorry to hear it."
            assert refunds == []

        async with deployed() as (refunds, person):
            ann, bob, zoe, acme, zenith = map(person, ("ann", "bob", "zoe", "acme", "zenith"))
            [question] = await acme("permission.list")
            assert (question["input"], await zenith("permission.list")) == ({"order": 7, "cents": 1500}, [])
            await ann("permission.reply", 403, id=question["id"], answer="once")
            await acme("permission.reply", id=question["id"], answer="once")
            reply = await ann("session.wait", id=id, turn_id=events[-1]["turn_id"])
            assert (reply["text"], reply["model"], refunds) == (
                "It is refunded.",
                "openai/gpt-6.1-sol",
                [("ann", 7, 1500)],
            )

            tickets = [await acme.client.post(f"/tickets/{id}", headers=each.headers) for each in (acme, ann, zenith)]
            assert [response.status_code for response in tickets] == [200, 403, 409]
            assert tickets[0].json() == {"subject": "Broken kettle", "priority": "high"}
            for stranger in (bob, zoe, zenith):
                await stranger("session.messages", 404, id=id)

            zoes = (await zoe("session.create"))["id"]
            spent = await zoe("session.prompt", 409, id=zoes, text="Tell me all.", budget={"tokens": 10**9})
            assert spent["type"] == "BudgetExceeded"

            assert (await acme.client.delete("/tenant", headers=acme.headers)).status_code == 204
            assert (await acme("session.list"), len(await zenith("session.list"))) == ([], 1)
    for table in ("sessions", "messages", "turns", "events"):
        assert "kettle" not in str(run_sql(shared_store, f"SELECT * FROM plugscope_{table}"))
