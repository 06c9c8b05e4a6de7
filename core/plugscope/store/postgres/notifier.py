"""Wakes those who wait for a row to change, on every worker."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from os import urandom

import anyio
import psycopg

from plugscope_api import StoreError
from plugscope_runtime.lowlevel import Latch

from ...log import logger
from ..database import Statement
from ..notifier import Notifier
from .connections import Connection, Pool, cut

_CHANNEL = "plugscope"


class SharedNotifier(Notifier):
    """A Notifier that reaches every worker, through LISTEN and NOTIFY."""

    poll = 2.0

    def __init__(self, run: Callable[[Statement], Awaitable[object]]) -> None:
        super().__init__()
        self._run = run
        self._worker = urandom(8).hex()
        self._unsent: set[str] = set()
        self._wanted = Latch()
        self._deaf = False

    def notify(self, topic: str) -> None:
        super().notify(topic)
        self._unsent.add(f"{self._worker} {topic}")
        self._wanted.set()

    async def send(self) -> None:
        """Pass this worker's notifications on, until cancelled."""
        while True:
            await self._wanted.wait()
            self._wanted = Latch()
            await self.flush()

    async def flush(self) -> None:
        """Pass on those that there are."""
        unsent, self._unsent = self._unsent, set()
        if unsent:
            with suppress(StoreError):  # the others poll too
                await self._run(("SELECT pg_notify(?, topic) FROM unnest(?::text[]) AS topic", (_CHANNEL, [*unsent])))

    async def listen(self, pool: Pool) -> None:
        """Hear the other workers, until cancelled."""
        while True:
            try:
                async with pool.connection() as connection:
                    await self._hear(connection)
            except psycopg.Error as error:
                if not self._deaf:
                    logger().warning("not hearing other workers, so polling meanwhile", reason=type(error).__name__)
                self._deaf = True
                await anyio.sleep(0.2)

    async def _hear(self, connection: Connection) -> None:
        try:
            await _briefly(connection, f"LISTEN {_CHANNEL}", 5)
            self._deaf = False
            for topic in self._callbacks:  # whatever was sent while nobody listened
                super().notify(topic)
            async with aclosing(connection.notifies()) as notices:
                async for notice in notices:
                    worker, _, topic = notice.payload.partition(" ")
                    if worker != self._worker:
                        super().notify(topic)
        finally:
            with suppress(psycopg.Error):  # the pool may be the embedder's
                await _briefly(connection, f"UNLISTEN {_CHANNEL}", 2)


async def _briefly(connection: Connection, sql: str, seconds: float) -> None:
    deadline = asyncio.get_running_loop().call_later(seconds, cut, connection)
    try:
        with anyio.CancelScope(shield=True):
            await connection.execute(sql)
            await connection.commit()
    finally:
        deadline.cancel()
