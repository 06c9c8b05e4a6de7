"""A support desk for a product with many tenants, mounted in its Starlette app. FastAPI mounts it the same way.

    ANTHROPIC_API_KEY=... OPENAI_API_KEY=... uvicorn examples.tenants:app --timeout-graceful-shutdown 5

Customers talk at /agent/session/create and /agent/session/stream. A refund waits, through any number of restarts, until
the tenant's staff answer it at /agent/permission/list and /agent/permission/reply. tests/test_support_example.py walks
through it all.

Needs the `server` extra. With DATABASE_URL set to a postgresql:// URL, any number of these can run side by side.
"""

import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from typing import Literal

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route

from plugscope import Host, Location
from plugscope.server import DEFAULT_GRANTS, Server, Tenant, bearer
from plugscope_api import BeforePrompt, Budget, Context, Plugin, SessionError, Tool, ToolCall


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


# These stand for the product's own tables. A tenant's staff are no one customer.
PEOPLE = {("acme", "ann"), ("acme", "bob"), ("acme", None), ("zenith", "zoe"), ("zenith", None)}
TOKENS = {digest(f"{customer or tenant}-token"): (tenant, customer) for tenant, customer in PEOPLE}
REFUNDS: list[tuple[str, int, int]] = []

MODELS = ["anthropic/claude-sonnet-5-5", "openai/gpt-6.1-sol"]
BUDGET = Budget(tokens=50_000, cost=1)
CONFIG = {
    "agents": {"build": {"system": "You are a shop's support desk."}},
    "permission": {"*": "deny", "refund": "ask"},
}


@dataclass
class Ticket:
    subject: str
    priority: Literal["low", "high"]


async def refund(order: int, cents: int, call: ToolCall) -> str:
    """Refund part of an order."""
    REFUNDS.append((call.caller, order, cents))  # from `authenticate`: neither a request nor a model can choose it
    return "Refunded."


@Plugin.define("example.support", required=True)
async def support(ctx: Context) -> None:
    def govern(prompt: BeforePrompt) -> None:
        prompt.models, prompt.budget = MODELS, BUDGET

    await ctx.session.hook("prompt", govern)
    await ctx.tool.transform(lambda tools: tools.add(Tool.of(refund)))


async def authenticate(request: Request, host: Host) -> Tenant | None:
    if (found := TOKENS.get(digest(bearer(request)))) is None:
        return None
    tenant, customer = found
    grants = DEFAULT_GRANTS if customer else (*DEFAULT_GRANTS, "permission.*")
    return Tenant(await host.location(workspace=tenant), caller=customer, owner=customer, grants=grants)


async def staff_only(request: Request) -> Location:
    if (tenant := await authenticate(request, request.state.host)) is None or tenant.owner is not None:
        raise HTTPException(403)
    return tenant.location


async def ticket(request: Request) -> Response:
    here, id = await staff_only(request), request.path_params["id"]
    reply = await here.session.generate("Write a ticket.", session_id=id, output=Ticket, model=MODELS, budget=BUDGET)
    return JSONResponse(asdict(reply.output))


async def erase(request: Request) -> Response:
    await request.state.host.purge(await staff_only(request))
    return Response(status_code=204)


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[dict[str, Host]]:
    store = os.environ.get("DATABASE_URL", "support.db")
    async with Host.open(plugins=[support], config=CONFIG, store=store, ask="queue") as host, server.serving(host):
        yield {"host": host}


server = Server(authenticate)
app = Starlette(
    routes=[
        Mount("/agent", server),
        Route("/tickets/{id}", ticket, methods=["POST"]),
        Route("/tenant", erase, methods=["DELETE"]),
    ],
    exception_handlers={SessionError: lambda request, error: JSONResponse({"message": str(error)}, 409)},
    lifespan=lifespan,
)
