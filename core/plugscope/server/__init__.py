"""Serves a Host over HTTP. Needs the `server` extra.

app         the ASGI app: from a request to its route and its tenant
requests    what is refused whoever sent it
tenant      who sent it, and what they may do
owners      keeping one Location's end users apart
exchange    a tenant's request, from its arguments to its answer
mending     what still works when a tenant's own config is broken
table       the operations, read off the Location handle
openapi     the table as a document
load        what is running, and draining it
limits      the limits, and counting toward them
stream      events, as server-sent events
outlet      sending to a client that may stall
discretion  keeping the server's paths out of answers
refusal     errors on the wire
"""

from ..extras import require

require("starlette", extra="server")

from .app import Server  # noqa: E402
from .limits import Limits  # noqa: E402
from .tenant import DEFAULT_GRANTS, OPERATOR_GRANTS, Tenant, bearer  # noqa: E402

__all__ = ["DEFAULT_GRANTS", "OPERATOR_GRANTS", "Limits", "Server", "Tenant", "bearer"]
