"""A Location's recent events, numbered in the order in which they were stored, by whichever worker."""

from __future__ import annotations

import hashlib
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import anyio

from plugscope.log import logger, trace
from plugscope.store import Database, Listener, Statement, location_key
from plugscope_api import Event, EventStream, Gap, LocationRef, SessionRemoved, StoreError

from .wire import to_json

KEPT = 50_000
_BATCH = 250
_GATHER_SECONDS = 0.02  # a model's deltas come a word at a time, and must not cost a commit each
_COUNT = (
    "INSERT INTO plugscope_journals (location, last) VALUES (?, ?) "
    "ON CONFLICT (location) DO UPDATE SET last = plugscope_journals.last + excluded.last"
)
_LAST = "(SELECT last FROM plugscope_journals WHERE location = ?)"


class Page(NamedTuple):
    """The events numbered after `start`, up to `end`. If `start` is not what was asked for, `missed` is not None."""

    start: int
    end: int
    entries: list[tuple[int, str, str | None, str]]
    """Each one's number, type, session and JSON."""
    missed: int | None
    more: bool


class Journal:
    def __init__(self, database: Database, location: LocationRef) -> None:
        self._database = database
        self._location = location
        self._key = hashlib.sha256(location_key(location).encode()).hexdigest()[:32]  # short enough for a NOTIFY

    async def record(self, events: EventStream[Event]) -> None:
        """Store a stream until it ends. What cannot be stored is counted in a Gap."""
        lost = 0
        async for first in events:
            batch = [first]
            with anyio.move_on_after(_GATHER_SECONDS):
                async for event in events:
                    batch.append(event)
                    if len(batch) == _BATCH:
                        break
            try:
                await self._append([Gap(self._location, lost), *batch] if lost else batch)
                lost = 0
            except StoreError as error:
                logger(location=str(self._location)).error("events were not stored", reason=str(error))
                lost += sum(event.missed if isinstance(event, Gap) else 1 for event in batch)

    async def last(self) -> int:
        return (await self._database.read(f"SELECT {_LAST}", self._key))[0][0] or 0

    async def after(self, position: int) -> Page:
        # One statement, so that nothing is trimmed between the count and the rows.
        rows = await self._database.read(
            "SELECT last, number, type, session_id, record FROM plugscope_journals LEFT JOIN "
            "(SELECT * FROM plugscope_events WHERE location = ? AND number > ? ORDER BY number LIMIT ?) AS page "
            "ON TRUE WHERE plugscope_journals.location = ? ORDER BY number",
            *(self._key, position, _BATCH, self._key),
        )
        last = rows[0][0] if rows else 0
        entries: list[Any] = [row[1:] for row in rows if row[1] is not None]
        start, more = min(max(position, last - KEPT), last), len(entries) == _BATCH
        missed = None if start == position else max(0, start - position)
        return Page(start, entries[-1][0] if more else last, entries, missed, more)

    def listening(self) -> AbstractContextManager[Listener]:
        return self._database.notifier.listening(self._key)

    async def _append(self, events: list[Event]) -> None:
        # The counter's row stays locked until the commit, so no reader sees a number before those below it.
        rows = [(len(events) - place, *self._entry(event)) for place, event in enumerate(events, 1)]
        insert = (
            "INSERT INTO plugscope_events (location, number, type, session_id, record) "
            "SELECT location, last - column1, column2, column3, column4 FROM plugscope_journals, "
            f"(VALUES {', '.join(['(?, ?, ?, ?)'] * len(rows))}) AS batch WHERE location = ?"
        )
        forget = "DELETE FROM plugscope_events WHERE location = ? AND session_id = ? AND type <> ?"
        removed: list[Statement] = [
            (forget, (self._key, each.session_id, each.type)) for each in events if isinstance(each, SessionRemoved)
        ]
        await self._database.write(
            (_COUNT, (self._key, len(rows))),
            (insert, [*(value for row in rows for value in row), self._key]),
            (
                f"DELETE FROM plugscope_events WHERE location = ? AND number <= {_LAST} - ?",
                (self._key, self._key, KEPT),
            ),
            *removed,
        )
        self._database.notifier.notify(self._key)

    def _entry(self, event: Event) -> tuple[str, str | None, str]:
        try:
            about = getattr(event, "question", event)
            return event.type, getattr(about, "session_id", None), to_json(event, defects=False)
        except Exception as error:  # such as a tool's progress that holds what is not JSON
            logger(location=str(self._location)).error("an event is not JSON", exception=trace(error))
            return self._entry(Gap(self._location, 1))
