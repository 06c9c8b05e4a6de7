"""A worker's journals, and the sign of life by which the others learn that it died with events unstored."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from os import urandom
from weakref import WeakSet

from plugscope.store import Database, Rows, Statement, unfenced
from plugscope_api import Event, LocationRef, StoreError
from plugscope_runtime import Scope
from plugscope_runtime.lowlevel import Latch

from .journal import Journal
from .journal_table import GAP_EVERYWHERE

_RENEW = (
    "INSERT INTO plugscope_writers (id, expires) VALUES (?, ?) "
    "ON CONFLICT (id) DO UPDATE SET expires = excluded.expires"
)
_REMOVE = "DELETE FROM plugscope_writers WHERE id = ? AND expires <= ?"


class Journals:
    """Makes a Kernel's Journals. From the first, it keeps a row in the store, which expires `seconds` after a renewal.

    Nobody knows which events a dead worker had gathered, so whoever finds its row expired adds a Gap to every journal.
    """

    def __init__(
        self, database: Database, scope: Scope, subject_of: Callable[[Event], str | None], seconds: float
    ) -> None:
        self._database = database
        self._scope = scope
        self._subject_of = subject_of
        self._seconds = seconds
        self._id = urandom(10).hex()
        self._journals: WeakSet[Journal] = WeakSet()
        self._closing = Latch()
        self._stopped: Latch | None = None

    def open(self, location: LocationRef) -> Journal:
        """A new Journal for a Location."""
        if self._stopped is None:
            with unfenced():
                self._stopped = self._scope.spawn(self._stay_alive).done
        journal = Journal(self._database, location, self._scope, self._subject_of)
        self._journals.add(journal)
        return journal

    async def close(self) -> None:
        """Store the events that are waiting. If that succeeds, leave no Gap behind."""
        if self._stopped is None:
            return
        self._closing.set()
        whole = [await journal.flush() for journal in [*self._journals]]
        await self._stopped.wait()
        if all(whole):
            with suppress(StoreError):
                await self._database.write((_REMOVE, (self._id, float("inf"))))

    async def _stay_alive(self) -> None:
        while not self._closing.is_set:
            with suppress(StoreError):
                now = time.time()
                _, expired = await self._database.write(
                    (_RENEW, (self._id, now + self._seconds)),
                    ("SELECT id, expires FROM plugscope_writers WHERE expires < ?", [now]),
                )
                for dead in expired if self._database.steady_for() > self._seconds else ():
                    await self._database.write((_REMOVE, dead), then=_gap_if_removed)
            await self._closing.wait_for(self._seconds / 3)


def _gap_if_removed(rows: list[Rows]) -> list[Statement]:
    return GAP_EVERYWHERE if rows[0] else []
