"""Events, as server-sent events. Each client reads at its own pace, so none holds up another."""

import re
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress
from functools import cache

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import Request

from plugscope.kernel import Journal, to_json
from plugscope_api import Event, Gap, HostClosed
from plugscope_runtime import Scope
from plugscope_runtime.lowlevel import Latch

from ..kernel.journal_table import Page
from ..log import logger, trace
from .limits import SMALL
from .outlet import Outlet
from .owners import Owned
from .tenant import Tenant

HEARTBEAT_SECONDS = 5
_HEADERS = (
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # or nginx holds events back
)


class EventStream:
    """One answer that is a stream of the events that a tenant is granted. `discreet` rewrites each one's JSON."""

    def __init__(self, tenant: Tenant, outlet: Outlet, discreet: Callable[[str], str], seconds: float) -> None:
        self._tenant = tenant
        self._outlet = outlet
        self._discreet = discreet
        self._seconds = seconds
        self._shows = cache(lambda type: type == Gap.type or tenant.may(f"event:{type}"))

    async def of_location(self, request: Request, journal: Journal) -> None:
        """Answer a request for `/events`, from the store."""
        given = [*filter(None, (request.headers.get("last-event-id"), request.query_params.get("after")))]
        if not all(re.fullmatch(r"[0-9]{1,18}", each) for each in given):
            raise HTTPException(400, "Last-Event-ID, or `after`, is the `id` of an event that this API sent.")
        now = await journal.begin()
        position = int(given[0]) if given else now
        await self._answer(self._follow, journal, now, position, request.query_params.get("session_id"))

    async def of_turn(self, events: AsyncIterable[Event]) -> None:
        """Answer with a turn's events, up to its end."""
        await self._answer(self._relay, events)

    async def _answer(self, send_events: Callable[..., Awaitable[None]], *args: object) -> None:
        await self._outlet.start(200, _HEADERS)
        # When the store or the connection fails, or there is no room, ending the stream makes the client come back.
        try:
            with anyio.move_on_after(self._seconds), suppress(HostClosed, OSError, HTTPException):
                await send_events(*args)
        except Exception as error:
            logger().error("event stream failed", exception=trace(error))

    async def _relay(self, events: AsyncIterable[Event]) -> None:
        """A write costs more than a delta does, so the events that gather during one go out in the next."""
        frames: list[str] = []
        size, ready, room, ended = 0, Latch(), Latch(), False

        async def gather() -> None:
            nonlocal size, room, ended
            try:
                with suppress(HostClosed):
                    async for event in events:
                        if self._shows(event.type):
                            frames.append(f"data: {self._discreet(to_json(event, defects=False))}\n\n")
                            size += len(frames[-1])
                            ready.set()
                        if size > SMALL:
                            await (room := Latch()).wait()
            finally:
                ended = True
                ready.set()

        async with Scope("a turn's events") as scope:
            scope.spawn(gather)
            while frames or not ended:
                await ready.wait_for(HEARTBEAT_SECONDS)
                text, size, ready = "".join(frames), 0, Latch()
                frames.clear()
                room.set()
                await self._write(text or ":\n\n")

    async def _follow(self, journal: Journal, now: int, position: int, session_id: str | None) -> None:
        due, owned = 0.0, Owned(self._tenant)
        with journal.following(now, position, session_id or None) as follower:
            while True:
                if anyio.current_time() >= due:
                    due = anyio.current_time() + HEARTBEAT_SECONDS
                    await self._write(f"id: {follower.position}\n\n")  # no event, but it moves Last-Event-ID
                await self._send_page(await follower.next(due - anyio.current_time()), owned)

    async def _send_page(self, page: Page, owned: Owned) -> None:
        frames = []
        if page.missed is not None:
            frames.append((page.start, to_json(Gap(self._tenant.location.ref, page.missed), defects=False)))
        for number, type, subject, record in page.entries:
            if self._shows(type) and (type == Gap.type or await owned.has(subject)):
                frames.append((number, record))
        await self._write("".join(f"id: {number}\ndata: {self._discreet(record)}\n\n" for number, record in frames))

    async def _write(self, text: str) -> None:
        with self._outlet.holding(3 * len(text)):  # the events, their text and its bytes
            await self._outlet.write(text.encode())
