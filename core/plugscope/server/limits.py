"""The most that a server takes on, and counting toward it."""

from collections import Counter
from contextlib import ExitStack

from attrs import frozen
from starlette.exceptions import HTTPException

from plugscope_api import LocationRef
from plugscope_runtime.lowlevel import Latch

SMALL = 64 << 10
"""Bytes that a request may always hold, so that a tenant at its limit can still interrupt, answer and listen."""


@frozen(kw_only=True)
class Limits:
    """The most that one worker of a Server takes on."""

    body: int = 8 << 20
    """Bytes in a request."""
    values: int = 100_000
    """Values in a request's JSON. Each takes some hundred bytes of memory, however short it is."""
    runs: int = 1024
    """Prompts and calls, queued or running. A suspended turn is neither."""
    tenant_runs: int = 256
    """The same, for one Location."""
    bytes: int = 128 << 20
    """Bytes in the requests that are arriving or running, and in the answers and events that are waiting to be read."""
    tenant_bytes: int = 32 << 20
    """The same, for one Location."""
    tenant_watchers: int = 512
    """Event streams and waits, for one Location."""
    stream: float = 300
    """Seconds after which an event stream ends, so that its client is authenticated anew. An answer has as long."""
    drain: float = 20
    """Seconds for runs to end by themselves when the server stops."""


class Quota:
    """How much of something is held, in all and by each Location. With a `total` of None, only each has a limit."""

    def __init__(self, total: int | None, each: int, refusal: str) -> None:
        self._total = total
        self._each = each
        self._refusal = refusal
        self._held: Counter[LocationRef] = Counter()
        self._sum = 0
        self._unused = Latch()

    def holding(self, location: LocationRef, amount: int = 1, *, force: bool = False) -> ExitStack:
        """Hold some from now until the end of a `with` block. Raises 429 if there is no room, unless by `force`."""
        block = ExitStack()
        if not amount:
            return block
        over_total = self._total is not None and self._sum + amount > self._total
        if not force and (over_total or self._held[location] + amount > self._each):
            raise HTTPException(429, self._refusal)
        self._held[location] += amount
        self._sum += amount
        block.callback(self._release, location, amount)
        return block

    def is_held_by(self, location: LocationRef) -> bool:
        """Whether this Location holds any."""
        return location in self._held

    async def unused(self) -> None:
        """Wait until none is held."""
        while self._sum:
            if self._unused.is_set:
                self._unused = Latch()
            await self._unused.wait()

    def _release(self, location: LocationRef, amount: int) -> None:
        self._sum -= amount
        self._held[location] -= amount
        if not self._held[location]:
            del self._held[location]  # or every Location that was ever served would stay
        if not self._sum:
            self._unused.set()
