"""A Location's recent events in the store, in one order for all workers.

A worker gathers its events for a moment before it stores them, so another could overtake it. Wherever a write lets
another worker go on, `write_and_emit` closes that window: earlier events are stored first, and the write's own events
in its transaction. `flush_events` closes it before an act that is no write.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager

import anyio

from plugscope.log import logger, trace
from plugscope.store import STUCK_SECONDS, Database, Fence, Listener, Rows, Statement, fences_around, unfenced
from plugscope_api import Event, Gap, LocationRef, PluginClosed, StoreError
from plugscope_runtime import Scope
from plugscope_runtime.lowlevel import Latch

from .journal_backlog import Backlog, Gathered
from .journal_table import BARE_GAP, PAGE, Entry, JournalTable, Page
from .journal_table import journal_key as journal_key
from .journal_tail import Follower, Tail
from .state.events import EventBus
from .wire import to_json

KEPT = 50_000
KEPT_BYTES = 64 * 1024 * 1024
MAX_EVENT_BYTES = 16 * 1024 * 1024
_GATHER_SECONDS = 0.02  # a model's deltas come a word at a time, and must not cost a commit each
_RETRY_SECONDS = 1

Announce = Callable[[list[Rows]], Sequence[Event]]
"""A function from the rows that a write gave to the events that tell of it. It may be called twice, in any thread."""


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
        self._table = JournalTable(location, KEPT, KEPT_BYTES)
        self._backlog: Backlog | None = None
        """While there is a task: the events that it has yet to take."""
        self._tail = Tail(self, scope)
        self._missed = 0
        """How many were lost before those that are waiting."""
        self._hurry = Latch()
        self._stored = Latch()
        """Is set when all that has been added by now has been stored, or counted as missed."""

    def add(self, event: Event) -> None:
        """Store an event soon, if the caller's fences still hold then. What cannot be stored is counted in a Gap."""
        fences = fences_around()
        if self._scope.closing or any(fence.lost for fence in fences):  # whoever took the work over has left a Gap
            return
        if self._backlog is None:
            self._backlog, self._hurry, self._stored = Backlog(self._entry), Latch(), Latch()
            with unfenced():  # it stores everybody's events
                self._scope.spawn(self._store_all, self._backlog)
        self._missed += self._backlog.add(event, self._subject_of(event), fences)

    async def flush(self) -> bool:
        """Wait until the events that have been added are stored, or say False if a Gap for them is yet to be.

        Like a write, it puts a cancellation off unless the store is stuck.
        """
        if self._backlog is not None:
            stored = self._stored
            self._hurry.set()
            with anyio.move_on_after(STUCK_SECONDS, shield=True):
                await stored.wait()
            await stored.wait()
        return not self._missed

    async def write(self, statements: Sequence[Statement], announce: Announce) -> list[Rows]:
        """Run the statements, and store the events that tell of them in one transaction, after all earlier ones."""
        # The count stays for the task to store: it is not known here whether a cancelled write went through.
        gap = [] if await self.flush() else [Gap(self._location, 0)]

        def appending(rows: list[Rows]) -> list[Statement]:
            return self._table.appending([self._entry(event) for event in (*gap, *announce(rows))])

        try:
            return await self._database.write(*statements, then=appending)
        finally:
            self._database.notifier.notify(self._table.key)

    async def begin(self) -> int:
        """The position of a reader who begins now. From here on, a worker that stores no events leaves a Gap."""
        if not (last := await self.last()):
            await self._database.write(self._table.reserving([]))
        return last

    async def last(self) -> int:
        """The number of the newest stored event, or 0."""
        return await self._table.last(self._database)

    async def after(self, position: int, *, subject: str | None = None, types: Sequence[str] = ()) -> Page:
        """The next page of events after the one with this number.

        With a `subject`, only those about it, the Gaps, and other subjects' events of these `types`.
        """
        page = await self._table.page(self._database, position, subject, types)
        for place, (number, _, _, record) in enumerate(page.entries):
            if record == BARE_GAP:
                page.entries[place] = (number, Gap.type, None, _gap(self._location, 0).record)
        return page

    def following(self, last: int, position: int, subject: str | None = None) -> AbstractContextManager[Follower]:
        """A reader of the events after `position`, as they come. `last` is what `begin` has given."""
        return self._tail.following(last, position, subject)

    def listening(self) -> Listener:
        """A Listener that wakes when any worker has stored more."""
        return self._database.notifier.listening(self._table.key)

    async def _store_all(self, backlog: Backlog) -> None:
        try:
            pause: float = _GATHER_SECONDS
            while backlog or self._missed:
                await self._hurry.wait_for(pause)
                stored, self._stored, self._hurry = self._stored, Latch(), Latch()
                try:
                    pause = _GATHER_SECONDS if await self._store(backlog.take()) else _RETRY_SECONDS
                finally:
                    stored.set()
        finally:
            self._backlog = None
            self._stored.set()

    async def _store(self, taken: list[Gathered]) -> bool:
        missed = self._missed  # which goes on counting meanwhile
        for start in range(0, len(taken) or 1, PAGE):
            try:
                await self._store_batch(missed, taken[start : start + PAGE])
            except StoreError as error:
                logger(location=str(self._location)).error("events were not stored", reason=str(error))
                self._missed += len(taken) - start
                return False
            self._missed, missed = self._missed - missed, 0
            self._database.notifier.notify(self._table.key)
        return True

    async def _store_batch(self, missed: int, batch: list[Gathered]) -> None:
        def entries(fallen: Collection[Fence]) -> list[Entry]:
            kept = [entry for entry, around in batch if not any(fence in fallen for fence in around)]
            lost = missed + len(batch) - len(kept)
            return [_gap(self._location, lost), *kept] if lost else kept

        def inserting(rows: list[Rows]) -> list[Statement]:
            fallen = {fence for fence, holds in zip(fences, rows[1][0], strict=True) if not holds}
            return self._table.inserting(entries(fallen))

        if not (fences := [*dict.fromkeys(fence for _, around in batch for fence in around)]):
            await self._database.write(*self._table.appending(entries(())))
            return
        # Checked with the journal locked, so these come before the events of whoever takes the work over, or never.
        checks = ", ".join(f"EXISTS ({fence.statement[0]})" for fence in fences)
        values = [value for fence in fences for value in fence.statement[1]]
        await self._database.write(self._table.reserving(entries(())), (f"SELECT {checks}", values), then=inserting)

    def _entry(self, event: Event) -> Entry:
        if isinstance(event, Gap):
            return _gap(self._location, event.missed)
        try:
            entry = Entry(event.type, self._subject_of(event), to_json(event, defects=False))
        except Exception as error:  # such as a tool's progress that holds what is not JSON
            logger(location=str(self._location)).error("an event is not JSON", exception=trace(error))
            return _gap(self._location, 1)
        if (size := len(entry.record)) > MAX_EVENT_BYTES:
            logger(location=str(self._location)).error("an event is too large to store", type=event.type, bytes=size)
            return _gap(self._location, 1)
        return entry


class JournaledBus(EventBus):
    """An EventBus that also adds its events to a Journal, from when `keep` is first called."""

    def __init__(self, location: LocationRef, open_journal: Callable[[LocationRef], Journal]) -> None:
        super().__init__(location)
        self._open_journal = open_journal
        self.journal: Journal | None = None
        self.stopping = False
        """Whether its Location is. That plugins close is then not stored: another worker may have purged it."""

    def keep(self) -> Journal:
        """The Location's Journal, in which this worker stores its events from now on."""
        if self.journal is None:
            self.journal = self._open_journal(self.location)
        return self.journal

    @property
    def heard(self) -> bool:
        """Whether anybody subscribes, or there is a journal."""
        return self.journal is not None or super().heard

    def emit(self, event: Event) -> None:
        """Give an event to the journal, and to every subscriber."""
        if self.journal is not None and not (self.stopping and isinstance(event, PluginClosed)):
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
        journal.write(statements, announce) if journal else _write_with_gap(database, events, statements, announce)
    )
    for event in announce(rows) if events.heard else ():
        if not isinstance(event, Gap):
            EventBus.emit(events, event)
    return rows


async def flush_events(events: EventBus) -> None:
    """Wait until the journal, if there is one, has the events so far, which then precede any answer to the next act."""
    if isinstance(events, JournaledBus) and events.journal is not None:
        await events.journal.flush()


async def join_journal(database: Database, events: EventBus) -> None:
    """Store this worker's events from now on, if the Location has a journal. Call it on taking work over."""
    if isinstance(events, JournaledBus) and events.journal is None:
        sql, values = JournalTable(events.location, KEPT, KEPT_BYTES).finding_last()
        if await database.read(sql, *values):
            events.keep()


async def _write_with_gap(
    database: Database, events: EventBus, statements: Sequence[Statement], announce: Announce
) -> list[Rows]:
    """For a worker that stores no events. If another does, its readers are told that they have missed some."""
    table = JournalTable(events.location, KEPT, KEPT_BYTES)

    def gap(rows: list[Rows]) -> Sequence[Statement]:
        return table.appending([_gap(events.location, 0)] if rows[-1] and announce(rows[:-1]) else [])

    *rows, kept = await database.write(*statements, table.finding_last(), then=gap)
    if kept:
        database.notifier.notify(table.key)
    return rows


def _gap(location: LocationRef, missed: int) -> Entry:
    return Entry(Gap.type, "", to_json(Gap(location, missed)))
