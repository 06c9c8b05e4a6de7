"""Sends a response a piece at a time, so that what a stalled client has yet to read is counted, and not piled up."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress

from starlette.types import Send

from plugscope_api import LocationRef

from .limits import SMALL, Quota


class Outlet:
    """One response. Its text counts toward its Location's `quota` of bytes for as long as it is being sent."""

    def __init__(self, send: Send, quota: Quota, location: LocationRef) -> None:
        self._send = send
        self._quota = quota
        self._location = location
        self._ended = False
        self.started = False

    async def start(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        """Send the head."""
        self.started = True
        await self._send({"type": "http.response.start", "status": status, "headers": [*headers]})

    def holding(self, size: int, *, force: bool = False) -> ExitStack:
        """A `with` block for sending so many bytes. Raises 429 if there is no room, and the Location holds others."""
        alone = not self._quota.is_held_by(self._location)
        return self._quota.holding(self._location, 0 if size <= SMALL else size, force=force or alone)

    async def write(self, body: bytes) -> None:
        """Send part of the body, as fast as the client reads it."""
        for start in range(0, len(body), SMALL):
            await self._send({"type": "http.response.body", "body": body[start : start + SMALL], "more_body": True})

    async def end(self) -> None:
        """End the body, unless that has been done."""
        if not self._ended:
            self._ended = True
            with suppress(OSError):
                await self._send({"type": "http.response.body", "body": b""})
