"""A Location's journal as server-sent events. Each client reads the store at its own pace, so none holds up another."""

import re
from contextlib import suppress
from functools import cache

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Send

from plugscope.kernel import to_json
from plugscope_api import Gap, HostClosed

from ..kernel import Journal
from ..log import logger, trace
from .tenant import Tenant

HEARTBEAT_SECONDS = 5
_HEADERS = (
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # or nginx holds events back
)


class EventStream:
    """The answer to one request for `/events`."""

    def __init__(self, request: Request, tenant: Tenant, journal: Journal, send: Send) -> None:
        given = [*filter(None, (request.headers.get("last-event-id"), request.query_params.get("after")))]
        if not all(re.fullmatch(r"[0-9]{1,18}", each) for each in given):
            raise HTTPException(400, "Last-Event-ID, or `after`, is the `id` of an event that this API sent.")
        self._after = int(given[0]) if given else None
        self._session_id = request.query_params.get("session_id")
        self._tenant = tenant
        self._shows = cache(lambda type: type == Gap.type or tenant.may(f"event:{type}"))
        self._journal = journal
        self._send = send
        self.started = False

    async def run(self, seconds: float) -> None:
        """Send the head, and then events for so many seconds."""
        now = await self._journal.begin()
        position = now if self._after is None else self._after
        await self._send({"type": "http.response.start", "status": 200, "headers": [*_HEADERS]})
        self.started = True
        # When the store or the connection fails, ending the stream makes the client come back for the rest.
        try:
            with anyio.move_on_after(seconds), suppress(HostClosed, OSError):
                await self._follow(position)
        except Exception as error:
            logger().error("event stream failed", exception=trace(error))

    async def end(self) -> None:
        """End the body."""
        with anyio.move_on_after(1), suppress(OSError):
            await self._send({"type": "http.response.body", "body": b""})

    async def _follow(self, position: int) -> None:
        due = 0.0
        with self._journal.listening() as listener:
            while True:
                if anyio.current_time() >= due:
                    due = anyio.current_time() + HEARTBEAT_SECONDS
                    await self._write(f"id: {position}\n\n")  # no event, but it moves the client's Last-Event-ID
                    await self._tenant.location.session.recover()  # a dead worker's turns would never be seen to end
                page = await self._journal.after(position)
                frames = []
                if page.missed is not None:
                    frames.append((page.start, to_json(Gap(self._tenant.location.ref, page.missed))))
                for number, type, session_id, record in page.entries:
                    if self._shows(type) and (type == Gap.type or self._session_id in (None, session_id)):
                        frames.append((number, record))
                if frames:
                    await self._write("".join(f"id: {number}\ndata: {record}\n\n" for number, record in frames))
                position = page.end
                if not page.more:
                    await listener.wait()

    async def _write(self, text: str) -> None:
        await self._send({"type": "http.response.body", "body": text.encode(), "more_body": True})
