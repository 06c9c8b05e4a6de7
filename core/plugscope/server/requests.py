"""What is refused whoever sent it. Loopback is no defence against a web page in a browser on the same machine."""

import re
from collections.abc import Callable, Collection
from contextlib import aclosing
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from plugscope.kernel import Mismatch, decode

from .limits import SMALL

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)  # an unclosed one too, or it would be quadratic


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


async def read_body(request: Request, limit: int, hold: Callable[[int], None]) -> bytes:
    """A request's JSON text, of at most `limit` bytes. All but a small one's are given to `hold` as they arrive."""
    # No form can send this type, and another site's script must first ask leave to.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send the arguments as a JSON object, with Content-Type: application/json.")
    body, held, declared = bytearray(), SMALL, request.headers.get("content-length", "")
    too_large = HTTPException(413, f"The body is over the limit of {limit:,} bytes.")
    if declared.isdecimal() and int(declared) > limit:
        raise too_large
    try:
        async with aclosing(request.stream()) as chunks:
            async for chunk in chunks:
                body += chunk
                if len(body) > limit:
                    raise too_large
                if len(body) > held:
                    hold(step := max(SMALL, len(body) - held))
                    held += step
    except ClientDisconnect:
        raise HTTPException(400, "The body ended early.") from None
    return bytes(body)


def parse(body: bytes, limit: int) -> Any:
    """The data in a body, which may have at most `limit` values. They are counted before any is built."""
    if _separators(body) > limit:  # some may be in its strings
        bare, strings = _STRING.subn(b"", body, 2 * limit + 1)
        if strings > 2 * limit or _separators(bare) > limit:
            raise HTTPException(413, f"The body is over the limit of {limit:,} JSON values.")
    try:
        return decode(body or b"{}")
    except Mismatch as mismatch:
        raise HTTPException(400, f"The body is not usable JSON: {mismatch}") from None


def _separators(json: bytes) -> int:
    """Each value but the outermost follows one."""
    return sum(map(json.count, b",[{"))
