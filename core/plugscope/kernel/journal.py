"""A Location's recent events in the store, in one order for all workers.

A worker gathers its events for a moment before it stores them, so another could overtake it. Wherever a write lets
another worker go on, `write_and_emit` closes that window: earlier events are stored first, and the write's own events
in its transaction.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from plugscope.log import logger, trace
from plugscope.store import Database, Listener, Rows, Statement, location_key, unfenced
from plugscope_api import Event, Gap, LocationRef, StoreError
from plugscope_runtime import Scope
from plugscope_runtime.lowlevel import Latch

from .state.events import BACKLOG, EventBus
from .wire import to_json

KEPT = 50_000
_BATCH = 250
_GATHER_SECONDS = 0.02  # a model's deltas come a word at a time, and must not cost a commit each
_RETRY_SECONDS = 1
_COUNT = (
    "INSERT INTO plugscope_journals (location, last) VALUES (?, ?) "
    "ON CONFLICT (location) DO UPDATE SET last = plugscope_journals.last + excluded.last"
)
_LAST = "(SELECT last FROM plugscope_journals WHERE location = ?)"
_INSERT = "INSERT INTO plugscope_events (location, number, type, session_id, record)"
_TRIM = f"DELETE FROM plugscope_events WHERE location = ? AND number <= {_LAST} - ?"

Announce = Callable[[list[Rows]], Sequence[Event]]
"""A function from the rows that a write gave to the events that tell of it. It may be called twice, in any thread."""


class Page(NamedTuple):
    """The events numbered after `start`, up to `end`. If `start` is not what was asked for, `missed` is not None."""

    start: int
    end: int
    entries: list[tuple[int, str, str | None, str]]
    """Each one's number, type, subject and JSON."""
    missed: int | None
    more: bool


class Journal:
    """One Location's stored events. It has a task, in `scope`, only while some are waiting to be stored.

    `subject_of` gives the id of what an event is about, if anything. Readers filter by it, and `forgetting` erases.
    """

    def __init__(
        self, database: Database, location: LocationRef, scope: Scope, subject_of: Callable[[Event], str | None]
    ) -> None:
        self._database = database
        self._location = location
        self._scope = scope
        self._subject_of = subject_of
        self._key = _key(location)
        self._waiting: list[Event] = []
        self._missed = 0
        """How many were lost before those that are waiting."""
        self._hurry = Latch()
        self._stored: Latch | None = None
        """While there is a task: is set when all that has been added by now has been stored, or counted as missed."""

    def add(self, event: Event) -> None:
        """Store an event soon. What cannot be stored is counted in a Gap."""
        if len(self._waiting) == BACKLOG:
            self._missed += _count([self._waiting.pop(0)])
        self._waiting.append(event)
        if self._stored is None and not self._scope.closing:
            self._stored = Latch()
            with unfenced():  # it stores everybody's events
                self._scope.spawn(self._store_all)

    async def flush(self) -> None:
        """Return when the events that have been added are stored, or are known to be lost."""
        if (stored := self._stored) is not None:
            self._hurry.set()
            await stored.wait()

    async def write(self, statements: Sequence[Statement], announce: Announce) -> list[Rows]:
        """Run the statements, and store the events that tell of them in one transaction, after all earlier ones."""
        await self.flush()
        # The count stays for the task to store: it is not known here whether a cancelled write went through.
        gap = [Gap(self._location, 0)] if self._missed else []
        try:
            return await self._database.write(*statements, then=lambda rows: self._appending([*gap, *announce(rows)]))
        finally:
            self._database.notifier.notify(self._key)

    async def begin(self) -> int:
        """The position of a reader who begins now. From here on, a worker that stores no events leaves a Gap."""
        if not (last := await self.last()):
            await self._database.write((_COUNT, (self._key, 0)))
        return last

    async def last(self) -> int:
        """The number of the newest stored event, or 0."""
        return (await self._database.read(f"SELECT {_LAST}", self._key))[0][0] or 0

    async def after(self, position: int) -> Page:
        """The next page of events after the one with this number."""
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

    def listening(self) -> Listener:
        """A Listener that wakes when any worker has stored more."""
        return self._database.notifier.listening(self._key)

    async def _store_all(self) -> None:
        try:
            pause: float = _GATHER_SECONDS
            while self._waiting or self._missed:
                await self._hurry.wait_for(pause)
                stored, self._stored, self._hurry = self._stored, Latch(), Latch()
                try:
                    pause = _GATHER_SECONDS if await self._store_waiting() else _RETRY_SECONDS
                finally:
                    assert stored is not None
                    stored.set()
        finally:
            assert self._stored is not None
            self._stored.set()
            self._stored, self._hurry = None, Latch()

    async def _store_waiting(self) -> bool:
        events = [Gap(self._location, self._missed), *self._waiting] if self._missed else self._waiting
        self._waiting, self._missed = [], 0
        for start in range(0, len(events), _BATCH):
            try:
                await self._database.write(*self._appending(events[start : start + _BATCH]))
            except StoreError as error:
                logger(location=str(self._location)).error("events were not stored", reason=str(error))
                self._missed += _count(events[start:])
                return False
            self._database.notifier.notify(self._key)
        return True

    def _appending(self, events: Sequence[Event]) -> list[Statement]:
        if not events:
            return []
        # The counter's row stays locked until the commit, so no reader sees a number before those below it.
        rows = [(len(events) - place, *self._entry(event)) for place, event in enumerate(events, 1)]
        insert = (
            f"{_INSERT} SELECT location, last - column1, column2, column3, column4 FROM plugscope_journals, "
            f"(VALUES {', '.join(['(?, ?, ?, ?)'] * len(rows))}) AS batch WHERE location = ?"
        )
        return [
            (_COUNT, (self._key, len(rows))),
            (insert, [*(value for row in rows for value in row), self._key]),
            (_TRIM, (self._key, self._key, KEPT)),
        ]

    def _entry(self, event: Event) -> tuple[str, str | None, str]:
        try:
            return event.type, self._subject_of(event), to_json(event, defects=False)
        except Exception as error:  # such as a tool's progress that holds what is not JSON
            logger(location=str(self._location)).error("an event is not JSON", exception=trace(error))
            return self._entry(Gap(self._location, 1))


class JournaledBus(EventBus):
    """An EventBus that also adds its events to a Journal, from when it is given one."""

    journal: Journal | None = None

    @property
    def heard(self) -> bool:
        """Whether anybody subscribes, or there is a journal."""
        return self.journal is not None or super().heard

    def emit(self, event: Event) -> None:
        """Give an event to the journal, and to every subscriber."""
        if self.journal is not None:
            self.journal.add(event)
        super().emit(event)


async def write_and_emit(
    database: Database, events: EventBus, statements: Sequence[Statement], announce: Announce
) -> list[Rows]:
    """Make a change, and emit the events that tell of it. No worker sees the change before the journal has them.

    A Gap among them is for the journal alone: it says that another worker's events may be missing there.
    """
    journal = events.journal if isinstance(events, JournaledBus) else None
    rows = await (
        journal.write(statements, announce) if journal else _write_with_gap(database, events.location, statements)
    )
    for event in announce(rows) if events.heard else ():
        if not isinstance(event, Gap):
            EventBus.emit(events, event)
    return rows


async def _write_with_gap(database: Database, location: LocationRef, statements: Sequence[Statement]) -> list[Rows]:
    """For a worker that stores no events. If another does, its readers are told that they have missed some."""
    key = _key(location)
    count = "UPDATE plugscope_journals SET last = last + 1 WHERE location = ?"
    insert = f"{_INSERT} SELECT location, last, ?, NULL, ? FROM plugscope_journals WHERE location = ?"

    def gap(rows: list[Rows]) -> list[Statement]:
        return [(insert, (Gap.type, to_json(Gap(location, 0)), key)), (_TRIM, (key, key, KEPT))] if rows[-1] else []

    *rows, kept = await database.write(*statements, (count, [key]), then=gap)
    if kept:
        database.notifier.notify(key)
    return rows


def forgetting(location: LocationRef, subject: str) -> Statement:
    """The statement that erases the stored events about a subject."""
    # The subject's column has its name from format 1.
    return "DELETE FROM plugscope_events WHERE location = ? AND session_id = ?", (_key(location), subject)


def _key(location: LocationRef) -> str:
    return hashlib.sha256(location_key(location).encode()).hexdigest()[:32]  # short enough for a NOTIFY


def _count(events: Sequence[Event]) -> int:
    return sum(event.missed if isinstance(event, Gap) else 1 for event in events)
