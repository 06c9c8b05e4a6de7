"""Errors on the wire: a status, and a `type` and a `message` as JSON."""

from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.responses import Response

from plugscope.kernel import Json
from plugscope_api import HostClosed, NotGranted, StoreError, Unavailable

from ..log import logger, trace

REFUSALS: Mapping[int, tuple[str, str]] = {
    400: ("BadRequest", "The body is not JSON, or does not match the operation's schema."),
    401: ("Unauthorized", "The bearer token is missing or wrong."),
    403: ("Forbidden", "The tenant has not been granted this, or another site's page sent the request."),
    404: ("NotFound", "There is no such route."),
    405: ("MethodNotAllowed", "The route takes another method."),
    413: ("TooLarge", "The body is over the limit."),
    415: ("NotJson", "The content type is not application/json."),
    422: ("ConfigError", "One of the Location's own files is broken. Only reading and rewriting it works."),
    429: ("TooMany", "Too much is running. Nothing was started."),
    500: ("Defect", "Something crashed. The server's log has the details."),
    503: ("Unavailable", "The server is stopping, or its store or one of its own plugins is out of order."),
}


class BrokenConfig(Exception):
    """A ConfigError in one of a tenant's own files, which it may be told of."""


def respond(json: str, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """A JSON response that no cache keeps."""
    headers = {"cache-control": "no-store", "x-content-type-options": "nosniff", **(headers or {})}
    return Response(json, status, headers, "application/json")


def explain(error: Exception) -> tuple[Json, int, Mapping[str, str]]:
    """The body, status and headers for all but an operation's typed errors. Only text for a client reaches them."""
    headers: dict[str, str] = {}
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, {**(error.headers or {})}
    elif known := [status for kind, status in _TOLD.items() if isinstance(error, kind)]:
        status, message = known[0], str(error)
    else:
        logger().error("request crashed", exception=trace(error))
        status = 503 if isinstance(error, StoreError) else 500
        message = REFUSALS[status][1]
    if status == 401:
        headers.setdefault("www-authenticate", "Bearer")
    if status in (429, 503):
        headers.setdefault("retry-after", "1")
    return {"type": REFUSALS.get(status, ["Refused"])[0], "message": message}, status, headers


_TOLD = {NotGranted: 403, BrokenConfig: 422, HostClosed: 503, Unavailable: 503}
