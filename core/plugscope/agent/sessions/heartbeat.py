"""Keeps running turns' claims from expiring, and hears of their interrupts."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from functools import partial
from math import inf
from typing import Never

import anyio

from plugscope_api import StoreError
from plugscope_runtime import Gen, Need, Scope, effect, layer, need, subscope
from plugscope_runtime.lowlevel import Latch

from .claims import Claim
from .recovery import recovering_worker
from .worker import Worker

_AT_ONCE = 500  # SQLite limits a statement's parameters


class Heartbeat:
    """One task for all of a Host's turns, which renews their claims and watches for their interrupts."""

    def __init__(self, worker: Worker, scope: Scope) -> None:
        self.worker = worker
        self._database = worker.database
        self._scope = scope
        self._claims: set[Claim] = set()
        self._notified: set[Claim] = set()
        self._renewing: set[Claim] = set()
        self._wanted, self._news, self._idle = Latch(), Latch(), Latch()
        scope.spawn(self._beat)

    def watch(self, claim: Claim) -> ExitStack:
        """A `with` block in which the claim is renewed, and is stopped if it is interrupted or taken over."""
        hear = partial(self._hear, claim)
        self._database.notifier.add(claim.turn.id, hear)
        self._claims.add(claim)
        self._wanted.set()
        block = ExitStack()  # a @contextmanager would assign to a frozen error that passed through
        block.callback(self._forget, claim)
        block.callback(self._database.notifier.remove, claim.turn.id, hear)
        return block

    def __len__(self) -> int:
        return len(self._claims)

    async def idle(self) -> None:
        """Return when no turn runs or is queued here."""
        while self._claims:
            await self._idle.wait()

    def _forget(self, claim: Claim) -> None:
        self._claims.remove(claim)
        if not self._claims:
            idle, self._idle = self._idle, Latch()
            idle.set()

    def _hear(self, claim: Claim) -> None:
        self._notified.add(claim)
        self._news.set()

    async def _beat(self) -> None:
        while True:
            if not self._claims:
                self._wanted = Latch()
                await self._wanted.wait()
            due = anyio.current_time() + min(self._database.notifier.poll, self.worker.patience)
            while (left := due - anyio.current_time()) > 0 and await self._news.wait_for(left):
                notified, self._notified, self._news = self._notified, set(), Latch()
                await self._check([*notified & self._claims])
            await self._check([*self._claims])

    async def _check(self, claims: list[Claim]) -> None:
        for start in range(0, len(claims), _AT_ONCE):
            some = claims[start : start + _AT_ONCE]
            select = (
                "SELECT turn_id, holder, interrupted, expires FROM plugscope_claims "
                f"WHERE turn_id IN ({', '.join('?' * len(some))})"
            )
            try:
                rows = await self._database.read(select, *(claim.turn.id for claim in some))
            except StoreError:  # a turn's own next write reports it
                return
            standing = {(id, holder): rest for id, holder, *rest in rows}
            due: dict[str, list[Claim]] = {}
            for claim in some:
                if claim not in self._claims:  # it may have been given up since
                    continue
                interrupted, expires = standing.get((claim.turn.id, claim.holder), (None, inf))
                if interrupted is None:
                    claim.lose()
                elif interrupted:
                    claim.interrupt()
                if expires < self.worker.renew_at and claim not in self._renewing:
                    self._renewing.add(claim)
                    due.setdefault(claim.turn.session_id, []).append(claim)
            for of_session in due.values():
                self._scope.spawn(self._renew, of_session)

    async def _renew(self, claims: list[Claim]) -> None:
        """A task for each session: the store commits them together, and one that meets a lock holds up no other."""
        try:
            with suppress(StoreError):
                await Claim.renew(claims)
        finally:
            self._renewing.difference_update(claims)


@effect
def _build() -> Gen[Heartbeat, Never, Need[Worker] | Scope]:
    return Heartbeat((yield from need(Worker)), (yield from subscope("claims")))


heartbeat = recovering_worker.then(layer(Heartbeat).build(_build()))
