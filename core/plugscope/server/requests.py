"""What is refused whoever sent it. Loopback is no defence against a web page in a browser on the same machine."""

from collections.abc import Collection
from contextlib import aclosing
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from plugscope.kernel import Mismatch, decode

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


def require_own_site(request: Request, hosts: Collection[str], origins: Collection[str]) -> None:
    """Refuse a request that is for another host name, or from another site's page."""
    host = request.headers.get("host", "").lower()
    name, colon, port = host.rpartition(":")
    if "*" not in hosts and (name if colon and port.isdigit() else host) not in hosts:
        # A page whose own name has been pointed at this machine would otherwise count as the same origin.
        raise HTTPException(403, "The server does not answer to this Host. Name it in `hosts=`, or with --name.")
    origin = request.headers.get("origin")
    if origin is None:  # a browser leaves it out when a page loads us as a script or an image
        foreign = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    else:
        foreign = origin not in origins and origin.lower().partition("://")[2] != host
    if foreign:
        raise HTTPException(403, "Requests from other sites' pages are refused, unless they are named in `origins=`.")


async def read_arguments(request: Request, limit: int) -> Any:
    """A request's JSON body, of at most `limit` bytes."""
    # No form can send this type, and another site's script must first ask leave to.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send the arguments as a JSON object, with Content-Type: application/json.")
    body, declared = bytearray(), request.headers.get("content-length", "")
    too_large = HTTPException(413, f"The body is over the limit of {limit:,} bytes.")
    if declared.isdecimal() and int(declared) > limit:
        raise too_large
    try:
        async with aclosing(request.stream()) as chunks:
            async for chunk in chunks:
                body += chunk
                if len(body) > limit:
                    raise too_large
        return decode(bytes(body) or b"{}")
    except ClientDisconnect:
        raise HTTPException(400, "The body ended early.") from None
    except Mismatch as mismatch:
        raise HTTPException(400, f"The body is not usable JSON: {mismatch}") from None
