"""Serves a Host over HTTP. Needs the `server` extra.

app         the ASGI app: from a request to its operation and its answer
requests    what is refused before anybody is asked who sent it
tenant      who sent it, and what they may do
table       the operations, read off the Location handle
openapi     the table as a document
load        what is running, its limits, and draining
stream      events, as server-sent events
refusal     errors on the wire
"""

from ..extras import require

require("starlette", extra="server")

from .app import Server  # noqa: E402
from .load import Limits  # noqa: E402
from .tenant import DEFAULT_GRANTS, Tenant, bearer  # noqa: E402

__all__ = ["DEFAULT_GRANTS", "Limits", "Server", "Tenant", "bearer"]
