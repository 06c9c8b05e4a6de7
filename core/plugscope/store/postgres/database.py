"""Runs each read and write on PostgreSQL: exactly once, through lost connections, and within a deadline."""

from __future__ import annotations

import asyncio
import secrets
import time
from contextlib import suppress
from math import inf
from typing import Any

import psycopg
from attrs import define, field
from psycopg.errors import DeadlockDetected, LockNotAvailable, QueryCanceled, ReadOnlySqlTransaction
from psycopg_pool import AsyncConnectionPool, PoolClosed

from plugscope_api import StoreError, StoreUnavailable
from plugscope_api.secrets import without_secrets
from plugscope_runtime import Scope

from .. import jobs
from ..database import Rows, Statement, Then
from ..fence import write_behind_fences
from ..jobs import Job
from ..migrations import Migrations
from ..notifier import Notifier
from .connections import Connection, OwnPool, Pool, begin, cut, execute
from .format import migrate
from .notifier import SharedNotifier

FROZEN_SECONDS = 2
"""A worker that is idle for so long inside a transaction loses it, and its locks. If it wakes, it begins again."""
_TICK_SECONDS = 0.25
_COMMITS_KEPT_SECONDS = 300


@define
class _Run:
    """How far a job has come."""

    task: asyncio.Task[None] = field(init=False)
    connection: Connection | None = None
    trouble: str = "does not answer"
    commit: tuple[int, int] | None = None
    """Its row of `plugscope_commits`, by which a second try learns whether the first was committed."""
    tries: int = 0
    rows: list[Rows] = field(factory=list)


class Postgres:
    """A Database on a pool of connections: its own, or the embedder's."""

    row_lock = "FOR SHARE"

    def __init__(self, store: str | AsyncConnectionPool[Any], extension: Migrations | None, scope: Scope) -> None:
        self._name = without_secrets(store) if isinstance(store, str) else f"in the pool {store.name}"
        self._pool: Pool
        if isinstance(store, str):
            self._pool = own = OwnPool(store)
            scope.defer(own.close)
        elif store.max_size < 2:
            raise StoreError("the store's pool needs a max_size of 2 or more: one connection only listens")
        else:
            self._pool = store
        self._extension = extension
        self._scope = scope
        self._prepare: bool | None = False
        self._under_way: dict[Job, _Run] = {}
        self._ticking: asyncio.TimerHandle | None = None
        self._silent_for = 0.0
        """Seconds for which jobs have waited, since the last was answered."""
        self._stopping = False
        self._last_outage = -inf
        self._pruned = time.time()
        self.notifier = Notifier()

    async def open(self) -> None:
        """Connect and migrate, until the scope closes. Raises StoreError."""
        try:
            direct = await self._migrate()
        except psycopg.Error as error:
            if isinstance(error, psycopg.OperationalError) and not error.sqlstate:
                raise StoreUnavailable(f"the store {self._name} cannot be reached: {_reason(error)}") from None
            raise self._explain(error) from None
        self._scope.defer(self._finish)
        if direct:  # a pooler may give each transaction another session, which has prepared nothing and hears nothing
            self._prepare = None
            self.notifier = shared = SharedNotifier(self._read)
            self._scope.defer(shared.flush)
            self._scope.spawn(shared.listen, self._pool)
            self._scope.spawn(shared.send)

    async def read(self, sql: str, *parameters: Any) -> Rows:
        self._require_open()
        return await self._read((sql, parameters))

    async def write(self, *statements: Statement, then: Then | None = None) -> list[Rows]:
        self._require_open()
        if time.time() > self._pruned + _COMMITS_KEPT_SECONDS / 10:
            self._prune()
        return await write_behind_fences(self._submit, Job(statements, writes=True, then=then), self.row_lock)

    async def scrub(self) -> None:
        pass

    def steady_for(self) -> float:
        return time.monotonic() - self._last_outage

    def hurry(self) -> None:
        self._stopping = True

    def _require_open(self) -> None:
        if self._scope.closing:
            raise self._closed()

    async def _migrate(self) -> bool:
        """Migrate, and say whether we speak to the server itself. A pooler makes up the process id that it gives."""
        while True:
            with suppress(DeadlockDetected):  # with a worker that is already running
                async with self._pool.connection() as connection:
                    await migrate(connection, self._extension, self._name)
                    return await execute(connection, ("SELECT pg_backend_pid()", ())) == [
                        (connection.info.backend_pid,)
                    ]

    def _prune(self) -> None:
        self._pruned = time.time()
        old = ("DELETE FROM plugscope_commits WHERE made < ?", [int(self._pruned) - _COMMITS_KEPT_SECONDS])
        self._start(Job([old], writes=True))

    async def _read(self, statement: Statement) -> Rows:
        return (await self._submit(Job([statement], writes=False)))[0]

    async def _submit(self, job: Job) -> list[Rows]:
        run = self._start(job)
        try:
            return await job.outcome(shielded=job.writes)
        finally:
            if job.abandoned and (job.writes or run.connection is None):  # a read may end, and keep its connection
                _abort(run)

    def _start(self, job: Job) -> _Run:
        def ended(_: object) -> None:
            del self._under_way[job]
            job.result = self._closed() if job.result is None else job.result
            job.wake()

        run = self._under_way[job] = _Run()
        run.task = asyncio.create_task(self._run(job, run))
        run.task.add_done_callback(ended)
        self._ticking = self._ticking or asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        return run

    def _closed(self) -> StoreError:
        return StoreError(f"the store {self._name} has closed")

    def _tick(self) -> None:
        """Count the jobs' waits. Time in which this process stood still, or in a queue that moves, does not count."""
        self._ticking = None
        if not self._under_way:
            return
        silent, stopping = self._silent_for > 0, self._stopping or self._scope.closing
        if self._silent_for >= jobs.OUTAGE_SECONDS:
            self._last_outage = time.monotonic()
        self._silent_for += _TICK_SECONDS
        for job, run in self._under_way.items():
            job.waited += _TICK_SECONDS * (silent or run.connection is not None)
            stuck = max(job.waited, self._silent_for) >= jobs.STUCK_SECONDS
            if job.result is None and (error := job.overdue(self._name, run.trouble, stuck=stuck, stopping=stopping)):
                job.result = error
                _abort(run)
            if stuck:
                job.wake()
        self._ticking = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    async def _finish(self) -> None:
        if self._under_way:
            await asyncio.wait([run.task for run in self._under_way.values()])
        if self._ticking:
            self._ticking.cancel()

    async def _run(self, job: Job, run: _Run) -> None:
        """Try until the server answers, or `_tick` gives up."""
        pause = 0.0
        while job.result is None and not job.abandoned:
            try:
                async with self._pool.connection() as run.connection:
                    if job.writes:
                        await self._transact(run.connection, job, run)
                    else:
                        run.rows = [await execute(run.connection, job.statements[0], prepare=self._prepare)]
                job.result, self._silent_for = run.rows, 0
            except (psycopg.Error, UnicodeError) as error:
                lost = not isinstance(error, PoolClosed) if run.connection is None else run.connection.closed
                if not lost and not isinstance(error, DeadlockDetected):
                    job.result, self._silent_for = self._explain(error), 0
                    return
                run.connection, run.trouble = None, f"does not answer ({_reason(error)})"
                await asyncio.sleep(pause)
                pause = min(0.2, pause + 0.01)
            except Exception as error:  # from `then`
                job.result = error

    async def _transact(self, connection: Connection, job: Job, run: _Run) -> None:
        # A row, and not the transaction's id: after a crash, PostgreSQL may give that id to another.
        run.commit = run.commit or (int(time.time()), secrets.randbits(63))
        mark = f"INSERT INTO plugscope_commits VALUES {run.commit} ON CONFLICT DO NOTHING"
        idle = FROZEN_SECONDS * min(1 + run.tries, 5)  # so that a worker which is only slow gets through
        if not await begin(connection, idle=idle, locked=jobs.PATIENCE_SECONDS, first=mark):
            return  # the last try was committed, and only its answer was lost
        run.tries += 1
        if time.time() > run.commit[0] + _COMMITS_KEPT_SECONDS / 2:
            raise StoreUnavailable(f"this process stood still during a write to the store {self._name}")
        run.rows = [await execute(connection, each, prepare=self._prepare) for each in job.statements]
        for statement in job.then(run.rows) if job.then else ():
            await execute(connection, statement, prepare=self._prepare)

    def _explain(self, error: Exception) -> StoreError:
        passing = isinstance(error, LockNotAvailable | QueryCanceled | ReadOnlySqlTransaction)  # as in a failover
        return (StoreUnavailable if passing else StoreError)(f"the store {self._name} cannot be used: {_reason(error)}")


def _abort(run: _Run) -> None:
    if run.connection is None:
        run.task.cancel()
    else:
        cut(run.connection)


def _reason(error: Exception) -> str:
    # Never chained, and without PostgreSQL's details: the one holds the connection, and the other quotes rows.
    said = error.diag.message_primary if isinstance(error, psycopg.Error) else None
    return " ".join((said or str(error)).split())
