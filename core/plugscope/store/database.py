"""The interface that every store has. All logic sits above it, in SQL that SQLite and PostgreSQL both take."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from plugscope_api import LocationRef

from .notifier import Notifier

Statement = tuple[str, Sequence[Any]]
"""SQL with `?` placeholders, and its parameters."""
Rows = list[tuple[Any, ...]]
"""What a statement gives."""
Then = Callable[[list[Rows]], Sequence[Statement]]
"""A function from the rows that a write has given so far to the statements that end its transaction."""


class Database(Protocol):
    """An open store. The kernel's tables and an extension's are read and written through it.

    A read or a write rides out an outage or a lock of up to 30 seconds, and then raises StoreUnavailable.
    """

    notifier: Notifier
    row_lock: str
    """Ends a SELECT in a write, so that no other write changes its rows until this one has committed."""

    async def read(self, sql: str, *parameters: Any) -> Rows:
        """Run a query, which sees every write that has returned."""
        ...

    async def write(self, *statements: Statement, then: Then | None = None) -> list[Rows]:
        """Run the statements as one transaction, and return each one's rows once it is durable.

        One with no RETURNING gives an empty row for each that it changed, which in SQLite costs half as much.
        Cancellation does not stop a write: the caller waits for it, and is cancelled afterwards. Only one that the
        store has kept waiting for 3 seconds is given up, and may then have been committed.
        `then` must be quick and change nothing: it may be called in another thread, and again if the write is retried.
        """
        ...

    async def scrub(self) -> None:
        """Clear deleted rows out of SQLite's log, unless another process is reading it. PostgreSQL has its vacuum."""
        ...

    def steady_for(self) -> float:
        """Seconds since its last outage. A lease that ran out during one says nothing of its holder."""
        ...

    def hurry(self) -> None:
        """From now on, fail what the store keeps waiting for 3 seconds, not 30. Call it when beginning to stop."""
        ...


def location_key(location: LocationRef) -> str:
    """The text that marks a row as one Location's."""
    return json.dumps([location.place, location.workspace])
