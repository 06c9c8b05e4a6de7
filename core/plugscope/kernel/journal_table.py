"""The SQL of journals.

`plugscope_journals` has a row for each Location: the number of its `last` event, the `bytes` that it has ever stored,
and the number up to which events were `trimmed` for their size. In `plugscope_events`, `start` is the bytes before an
event, and `session_id` its subject. A Gap's subject is the empty text, so that one index finds all that a reader wants.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from plugscope.store import Database, Statement, location_key
from plugscope_api import Gap, LocationRef

PAGE = 250
PAGE_BYTES = 256 * 1024
_SLACK = 1 / 500  # the share of its limits that a worker adds to a journal between two deletions
_INSERT = "INSERT INTO plugscope_events (location, number, start, size, type, session_id, record)"
_FIRST_KEPT = (
    "SELECT number FROM plugscope_events WHERE location = excluded.location AND number > journal.trimmed "
    "AND start >= journal.bytes + excluded.bytes - ? ORDER BY number LIMIT 1"
)
_COUNT = (
    "INSERT INTO plugscope_journals AS journal (location, last, bytes) VALUES (?, ?, ?) ON CONFLICT (location) "
    "DO UPDATE SET last = journal.last + excluded.last, bytes = journal.bytes + excluded.bytes, trimmed = COALESCE("
    f"CASE WHEN journal.bytes + excluded.bytes > ? THEN ({_FIRST_KEPT}) - 1 END, journal.trimmed)"
)
_GONE = "CASE WHEN trimmed > last - ? THEN trimmed ELSE last - ? END"
_TRIM = (  # without a lower bound, PostgreSQL expects a third of the table, and reads it all
    "DELETE FROM plugscope_events WHERE location = ? AND number > 0 "
    f"AND number <= (SELECT {_GONE} FROM plugscope_journals WHERE location = ?)"
)
_NEXT = (
    "SELECT * FROM (SELECT number, COALESCE(size, length(record)) AS size FROM plugscope_events "
    f"WHERE location = ? {{}} AND number > ? ORDER BY number LIMIT {PAGE}) AS next"
)
BARE_GAP = '{"type": "gap", "missed": 0}'
"""The record of a Gap whose writer did not know the Location."""
GAP_EVERYWHERE: list[Statement] = [
    ("UPDATE plugscope_journals SET last = last + 1", ()),
    (f"{_INSERT} SELECT location, last, bytes, 0, ?, '', ? FROM plugscope_journals", (Gap.type, BARE_GAP)),
]
"""The statements that add one to every journal."""


class Entry(NamedTuple):
    """An event as it is stored. Its `record` is JSON, in ASCII."""

    type: str
    subject: str | None
    record: str


class Page(NamedTuple):
    """The events numbered after `start`, up to `end`. If `start` is not what was asked for, `missed` is not None."""

    start: int
    end: int
    entries: list[tuple[int, str, str | None, str]]
    """Each one's number, type, subject and JSON."""
    missed: int | None
    more: bool


class JournalTable:
    """One Location's rows. It keeps the newest events: at most `kept` of them, and `kept_bytes`."""

    def __init__(self, location: LocationRef, kept: int, kept_bytes: int) -> None:
        self.key = journal_key(location)
        self._kept = kept
        self._kept_bytes = kept_bytes
        self._until_trim = 0.0

    def appending(self, entries: Sequence[Entry]) -> list[Statement]:
        """The statements that add some entries."""
        return [self.reserving(entries), *self.inserting(entries)] if entries else []

    def reserving(self, entries: Sequence[Entry]) -> Statement:
        """The statement that makes the journal if there is none, and takes numbers for these entries.

        The counter's row stays locked until the commit, so no reader sees a number before those below it.
        """
        size = sum(len(entry.record) for entry in entries)
        return _COUNT, (self.key, len(entries), size, self._kept_bytes, self._kept_bytes)

    def inserting(self, entries: Sequence[Entry]) -> list[Statement]:
        """Those that follow `reserving`, for as many entries or fewer. Now and then they delete what is not kept."""
        starts = [0, *accumulate(len(entry.record) for entry in entries)]
        rows = [
            (len(entries) - 1 - place, starts[-1] - starts[place], len(entry.record), *entry)
            for place, entry in enumerate(entries)
        ]
        insert = (
            f"{_INSERT} SELECT location, last - column1, bytes - column2, column3, column4, column5, column6 FROM "
            f"plugscope_journals, (VALUES {', '.join(['(?, ?, ?, ?, ?, ?)'] * len(rows))}) AS batch WHERE location = ?"
        )
        statements: list[Statement] = [(insert, [*(value for row in rows for value in row), self.key])]
        self._until_trim -= max(len(entries) / self._kept, starts[-1] / self._kept_bytes)
        if self._until_trim < 0:
            self._until_trim = _SLACK
            statements.append((_TRIM, (self.key, self._kept, self._kept, self.key)))
        return statements

    def finding_last(self) -> Statement:
        """The query for the newest event's number, which gives no row if there is no journal."""
        return "SELECT last FROM plugscope_journals WHERE location = ?", [self.key]

    async def last(self, database: Database) -> int:
        """The newest event's number, or 0."""
        sql, values = self.finding_last()
        return next((last for (last,) in await database.read(sql, *values)), 0)

    async def page(self, database: Database, position: int, subject: str | None, types: Sequence[str]) -> Page:
        """The next events after `position`, as `Journal.after` gives them."""
        filters: list[Statement] = [("", ())]
        if subject:
            filters = [("AND session_id = ?", [subject]), ("AND session_id = ''", ())]
            if types:
                filters.append(
                    (f"AND session_id NOT IN (?, '') AND type IN (?{', ?' * len(types[1:])})", [subject, *types])
                )
        candidates = " UNION ALL ".join(_NEXT.format(condition) for condition, _ in filters)
        values = [value for _, given in filters for value in (self.key, *given, position)]
        # One statement, so that nothing is trimmed between the count and the rows.
        rows = await database.read(
            f"SELECT last, {_GONE}, candidates, page.number, type, NULLIF(session_id, ''), record "
            "FROM plugscope_journals AS journal LEFT JOIN ("
            "SELECT number, count(*) OVER () AS candidates, sum(size) OVER (ORDER BY number) - size AS before "
            f"FROM ({candidates} ORDER BY number LIMIT {PAGE}) AS sized"
            ") AS page ON before < ? "
            "LEFT JOIN plugscope_events AS event ON event.location = journal.location AND event.number = page.number "
            "WHERE journal.location = ? ORDER BY page.number",
            *(self._kept, self._kept, *values, PAGE_BYTES, self.key),
        )
        last, gone, found = rows[0][:3] if rows else (0, 0, None)
        if (start := min(max(position, gone), last)) != position:  # what has gone may be waiting to be deleted
            page = await self.page(database, start, subject, types)
            return page._replace(missed=max(0, page.start - position))
        entries: list[Any] = [row[3:] for row in rows if found]
        more = bool(found) and (found == PAGE or len(entries) < found)
        return Page(start, entries[-1][0] if more else last, entries, None, more)


def forgetting(location: LocationRef, subject: str) -> Statement:
    """The statement that erases the stored events about a subject."""
    return "DELETE FROM plugscope_events WHERE location = ? AND session_id = ?", (journal_key(location), subject)


def journal_key(location: LocationRef) -> str:
    """What marks a row as one Location's, and is the topic of its notifications."""
    return hashlib.sha256(location_key(location).encode()).hexdigest()[:32]  # short enough for a NOTIFY
