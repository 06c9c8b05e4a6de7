"""Worker: a Host, as one of the processes that run the turns of a store."""

from __future__ import annotations

import time

from plugscope.kernel import Locations
from plugscope.store import Database
from plugscope_runtime.lowlevel import Latch

from ..holders import has_exited
from ..settings import HostSettings

_LONG_AGO = 600  # seconds


class Worker:
    """What a Host's claims have in common."""

    def __init__(self, database: Database, settings: HostSettings, locations: Locations) -> None:
        self.database = database
        self.seconds = settings.timeouts.claim
        """How long a claim lasts unless it is renewed."""
        self.shares = settings.recover is not False and settings.store != ":memory:"
        """Whether another worker, now or later, can go on with what this one leaves."""
        self.drained = False
        self._locations = locations
        self._late: dict[tuple[str, float], float] = {}
        self._news = Latch()

    @property
    def draining(self) -> bool:
        """Whether it is on its way out, and so takes over no turn."""
        return self.drained or self._locations.closing

    @property
    def renew_at(self) -> float:
        """A claim that expires before this time is due for renewal."""
        return time.time() + self.seconds * 2 / 3

    @property
    def patience(self) -> float:
        """How long a holder is given to renew, once its claim has been seen to have run out."""
        return self.seconds / 5

    def look(self) -> None:
        """Have this worker look for turns that nobody has."""
        self._news.set()

    async def looked_for(self, seconds: float) -> None:
        """Wait until `look` has been called since the last wait, or for so many seconds."""
        await self._news.wait_for(seconds)
        self._news = Latch()

    def may_take(self, holder: str, expires: float) -> bool:
        """Whether a claim is free. After an outage all have run out, and their holders are about to renew them."""
        late = time.time() - expires
        if late > _LONG_AGO or has_exited(holder):
            return True
        if late < 0 or self.database.steady_for() < self.seconds:
            return False
        if (holder, expires) not in self._late:
            while self._late and (oldest := next(iter(self._late)))[1] < time.time() - _LONG_AGO:
                del self._late[oldest]
        return time.monotonic() - self._late.setdefault((holder, expires), time.monotonic()) >= self.patience
