"""One turn's events, from any worker.

While the worker that took the prompt runs the turn, they come straight from its bus, and nothing is stored for them.
Whichever worker takes the turn up after that, as when it was suspended, stores them in the Location's journal.
"""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Self

import anyio
from attrs import define, evolve

from plugscope.kernel import JournaledBus, Locations, Schema, Stream, decode, from_wire
from plugscope.store import Database
from plugscope_api import (
    Event,
    Gap,
    HostClosed,
    PermissionAsked,
    PromptOptions,
    Reply,
    SessionEvent,
    StoreUnavailable,
    ToolProgress,
    Turn,
    TurnEnded,
    TurnResumed,
    TurnStarted,
    TurnSuspended,
)
from plugscope_api.agent import session_events

from ..holders import NEVER
from .catalog import session_of
from .loop import Services
from .outputs import typed
from .prompts import Prompts
from .turns import Turns

_KINDS = (SessionEvent, ToolProgress, PermissionAsked)
_OF_A_TURN = (TurnStarted, TurnSuspended, TurnResumed, TurnEnded)
_CLAIM = "SELECT expires FROM plugscope_claims WHERE turn_id = ?"
_REMEMBERED = 256


@define
class _Live:
    """A session's events on this worker, for as long as it runs the turn."""

    stream: Stream
    events: JournaledBus
    journaled: bool = False
    """Whether the journal has the last of them too."""

    def end(self) -> None:
        self.journaled = self.events.journal is not None
        self.stream.close()


class Streams:
    """Opens the streams of one Location's turns, and hands each the events of its own session."""

    def __init__(
        self, database: Database, services: Services, queue: Turns, prompts: Prompts, locations: Locations
    ) -> None:
        assert isinstance(services.events, JournaledBus)
        self.database = database
        self.events = services.events
        self.queue = queue
        self.locations = locations
        self._catalog = services.catalog
        self._prompts = prompts
        self._live: dict[str | None, set[Stream]] = {}
        self._parents: dict[str, str | None] = {}

    async def open(self, id: str, text: str, schema: Schema | None, options: PromptOptions) -> TurnEvents:
        """Store a prompt, and give its turn's events."""
        if options.get("key") is not None or options.get("steer"):
            self.events.keep()  # the prompt may be sent again to another worker, or join a turn that is no longer ours
        position = await self.events.journal.last() if self.events.journal else 0
        live = _Live(self._listen(id), self.events)
        try:
            taken = await self._prompts.take(id, text, schema, options, on_leave=live.end)
        except BaseException:
            live.stream.discard()
            raise
        if isinstance(taken, Turn) or options.get("steer"):
            live.stream.discard()
        turn, position = (taken, 0) if isinstance(taken, Turn) else (taken.turn, position)
        return TurnEvents(self, turn, schema, live, position)

    async def descends(self, id: str | None, ancestor: str) -> bool:
        """Whether a session is that one, or beneath it."""
        while id is not None and id != ancestor:
            if id not in self._parents:  # every stream asks about the same few
                with anyio.CancelScope(shield=True):  # or a reader's timeout would cost it the event in hand
                    session = await self._catalog.get(id)
                self._parents[id] = session.parent_id if session else None
                if len(self._parents) > _REMEMBERED:
                    del self._parents[next(iter(self._parents))]
            id = self._parents[id]
        return id is not None

    def _listen(self, id: str) -> Stream:
        def forget(stream: Stream) -> None:
            if stream in self._live.get(id, ()):
                self._live[id].remove(stream)
                if not self._live[id]:
                    del self._live[id]
                if not self._live:
                    self.events.taps.remove(self._route)

        if not self._live:
            self.events.taps.append(self._route)
        stream = Stream(_KINDS, forget)
        self._live.setdefault(id, set()).add(stream)
        return stream

    def _route(self, event: Event) -> None:
        everybody = isinstance(event, PermissionAsked)  # a subagent's question holds up the turns above it
        for stream in chain(*self._live.values()) if everybody else self._live.get(session_of(event), ()):
            stream.offer(event)


class TurnEvents:
    """A TurnStream. It reads `live` until that ends, and then the journal from `position` on."""

    def __init__(self, streams: Streams, turn: Turn, schema: Schema | None, live: _Live, position: int) -> None:
        self.turn = turn
        self._streams = streams
        self._schema = schema
        self._live: _Live | None = live
        self._position = position
        self._stored: deque[Event] = deque()
        self._followed = turn.id
        """The turn's id, or that of the one that it has joined."""
        self._begun = False
        self._repeating = False
        """Whether the journal is still telling of what has been heard live."""
        self._parked = False
        self._closed = False

    async def reply(self) -> Reply:
        async for _ in self:
            pass
        reply = self.turn.reply or await self._streams.queue.reply(self.turn.session_id, self.turn.id)
        return typed(reply, self._schema)

    def close(self) -> None:
        self._closed = True
        if self._live is not None:
            self._live.stream.discard()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._closed:
            if (live := self._live) is not None:
                if (event := await anext(live.stream, None)) is None:
                    self._live, self._repeating = None, self._begun and live.journaled
                elif await self._admits(event):
                    return event
            elif not self._stored:
                await self._read_or_wait()
            elif self._lacks_start(self._stored[0]):
                self._begun = True
                return Gap(self._streams.events.location, 0)
            elif not self._is_repeat(event := self._stored.popleft()) and await self._admits(event):
                return event
        raise StopAsyncIteration

    async def _admits(self, event: Event) -> bool:
        if not isinstance(event, SessionEvent):  # a session runs one turn at a time, so it is ours if that has begun
            if isinstance(event, Gap):
                return True
            return self._begun and await self._streams.descends(session_of(event), self.turn.session_id)
        if event.turn_id != self._followed:
            return False
        self._begun = True
        if isinstance(event, _OF_A_TURN):
            self.turn = event.turn
        if isinstance(event, TurnEnded):
            if event.turn.joined is not None:
                self._followed = event.turn.joined
                return False
            self.close()
        return True

    def _lacks_start(self, event: Event) -> bool:
        ours = isinstance(event, SessionEvent) and event.turn_id == self._followed
        return ours and not self._begun and not isinstance(event, TurnStarted | TurnEnded)

    def _is_repeat(self, event: Event) -> bool:
        """What was heard live ends with the turn's suspension, or else with this worker's losing it."""
        if self._repeating and isinstance(event, TurnSuspended | TurnResumed | TurnEnded):
            self._repeating = event.turn.id != self._followed
            return self._repeating or (isinstance(event, TurnSuspended) and self.turn.status == "suspended")
        return self._repeating

    async def _read_or_wait(self) -> None:
        streams = self._streams
        if streams.locations.closing:
            raise HostClosed(f"the Host has closed. The turn {self._followed} is stored, and goes on with another.")
        journal = streams.events.keep()
        # A turn may be suspended for days, and should not look at each of the Location's writes meanwhile.
        parked = self._parked
        with streams.database.notifier.listening(self._followed) if parked else journal.listening() as listener:
            with suppress(StoreUnavailable):
                if await self._read() or parked != self._parked:
                    return
            await listener.wait()

    async def _read(self) -> bool:
        """Says whether there is more to look at."""
        streams, session_id = self._streams, self.turn.session_id
        here = streams.events.location
        claims = await streams.database.read(_CLAIM, self._followed)  # first: its last events are stored with its end
        self._parked = claims == [(NEVER,)]
        page = await streams.events.keep().after(self._position, subject=session_id, types=[PermissionAsked.type])
        if page.missed and self._position:
            self._stored.append(Gap(here, page.missed))
        self._position = page.end
        for _, type, _, record in page.entries:
            if kind := _kinds().get(type):
                event = evolve(from_wire(kind, {**decode(record), "location": {}}), location=here)
                # A Gap of no size tells of some worker that stores no events, which is none that runs this turn.
                if not isinstance(event, Gap) or (event.missed and self._begun):
                    self._stored.append(event)
        if not (self._stored or page.more or claims):  # it has ended, and the journal does not say so
            removed = evolve(self.turn, id=self._followed, status="cancelled", joined=None)
            turn = await streams.queue.find(session_id, self._followed) or removed
            self._stored += *([] if turn.joined else [Gap(here, 0)]), TurnEnded(here, session_id, turn)
            self._repeating = False
        return bool(self._stored or page.more)


@cache
def _kinds() -> dict[str, type[Event]]:
    public = (*vars(session_events).values(), *_KINDS, Gap)
    return {each.type: each for each in public if isinstance(each, type) and issubclass(each, (*_KINDS, Gap))}
