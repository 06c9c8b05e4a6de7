"""One read or write on its way through a store, and how long it is waited for."""

from __future__ import annotations

from collections.abc import Sequence

from plugscope_api import StoreError, StoreUnavailable
from plugscope_runtime.lowlevel import Latch

from .database import Rows, Statement, Then

OUTAGE_SECONDS = 0.5
"""A store that answers nothing for so long has had an outage."""
STUCK_SECONDS = 3
"""After so long with no answer, a write can be cancelled, and a store that is stopping gives up."""
PATIENCE_SECONDS = 30


class Job:
    """Statements that the store runs apart from their caller, so that no cancellation lands inside a transaction."""

    __slots__ = ("_done", "_done_or_stuck", "abandoned", "result", "statements", "then", "waited", "writes")

    def __init__(self, statements: Sequence[Statement], *, writes: bool, then: Then | None = None) -> None:
        self.statements = statements
        self.writes = writes
        self.then = then
        self.result: list[Rows] | Exception | None = None
        self.waited = 0.0
        """Seconds for which the store has kept it waiting."""
        self.abandoned = False
        """Whether nobody waits for it any more, so that it need not run."""
        self._done, self._done_or_stuck = Latch(), Latch()

    def overdue(self, store: str, trouble: str, *, stuck: bool, stopping: bool) -> StoreError | None:
        """The error to end it with, if it is not to be waited for any longer."""
        if stuck and stopping:  # not StoreUnavailable, which would be tried again
            return StoreError(f"the store {store} {trouble}, and is not waited for, since this process is stopping")
        if self.waited >= PATIENCE_SECONDS:
            return StoreUnavailable(f"the store {store} {trouble}: gave up after {PATIENCE_SECONDS} seconds")
        return None

    def wake(self) -> None:
        """Give the caller its result. Without one, say that the job is stuck, which lets the caller be cancelled."""
        if self.result is not None:
            self._done.set()
        self._done_or_stuck.set()

    async def outcome(self, *, shielded: bool = True) -> list[Rows]:
        """Wait for the result. A cancellation is put off for as long as the job is `shielded` and not stuck."""
        try:
            if shielded and (interruption := await self._done_or_stuck.outlast()):
                raise interruption
            await self._done.wait()
        finally:
            self.abandoned = not self._done.is_set
        if isinstance(self.result, list):
            return self.result
        assert self.result is not None
        raise self.result
