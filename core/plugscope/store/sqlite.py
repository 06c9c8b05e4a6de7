"""The SQLite store: WAL, synchronous=FULL, off the event loop, with concurrent writes committed together."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from math import inf
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import anyio.lowlevel

from plugscope_api import StoreError, StoreUnavailable
from plugscope_runtime import Scope
from plugscope_runtime.lowlevel import Latch, running_trio

from . import jobs
from .database import Rows, Statement, Then
from .fence import write_behind_fences
from .jobs import Job
from .migrations import KERNEL_STEPS, Migrations, kernel_after
from .notifier import Notifier

MEMORY = ":memory:"
_APPLICATION_ID = 0x504C5343  # "PLSC"
_BUSY_SECONDS = 0.1  # SQLite's own wait for a lock, which nothing can interrupt. We repeat it.
_LOCKED = "is locked by another process"


def _rows(cursor: sqlite3.Cursor) -> Rows:
    return cursor.fetchall() if cursor.description else [()] * cursor.rowcount


def _wake(group: list[Job]) -> None:
    for job in group:
        job.wake()


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


class Sqlite:
    """A Database in a file, which processes on one machine can share, or in memory."""

    row_lock = ""  # a write has the whole file to itself

    def __init__(self, name: str, extension: Migrations | None, scope: Scope) -> None:
        self.notifier = Notifier()
        self._stopping = False
        self._last_outage = -inf
        self._name = name
        self._extension = extension
        self._scope = scope
        self._queue: SimpleQueue[Job | None] = SimpleQueue()
        self._locked_for = 0.0
        """Seconds spent waiting for another process's lock, since the last write that got it."""
        self._stopped = Latch()
        self._connection: sqlite3.Connection

    async def open(self) -> None:
        """Open and migrate the file, until the scope closes. Raises StoreError."""
        if sqlite3.sqlite_version_info < (3, 35):  # for RETURNING
            raise StoreError(
                f"the store {self._name} needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}. "
                "Use a Python that is built with a newer one, or a PostgreSQL store."
            )
        try:
            if self._name == MEMORY:
                self._connect()
                return self._migrate()
            await anyio.to_thread.run_sync(self._connect)
            await self._migrate_when_unlocked()
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from error
        # A thread of its own: borrowing one for each commit costs a task, and four more turns of the event loop.
        loop: Any = anyio.lowlevel.current_token().native_token
        call_soon = loop.run_sync_soon if running_trio() else loop.call_soon_threadsafe
        thread = threading.Thread(target=self._work, args=(call_soon,), name="plugscope store", daemon=True)
        thread.start()
        self._scope.defer(self._stop, thread)

    async def read(self, sql: str, *parameters: Any) -> Rows:
        return (await self._submit(Job([(sql, parameters)], writes=False)))[0]

    async def write(self, *statements: Statement, then: Then | None = None) -> list[Rows]:
        return await write_behind_fences(self._submit, Job(statements, writes=True, then=then), self.row_lock)

    async def scrub(self) -> None:
        def truncate_log() -> None:  # on a connection of its own, since no transaction may be open
            with closing(sqlite3.connect(self._name, timeout=jobs.STUCK_SECONDS)) as connection:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

        try:
            await anyio.to_thread.run_sync(truncate_log)
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def steady_for(self) -> float:
        return time.monotonic() - self._last_outage

    def hurry(self) -> None:
        self._stopping = True

    async def _submit(self, job: Job) -> list[Rows]:
        if self._scope.closing:
            raise StoreError(f"the store {self._name} has closed")
        if self._name == MEMORY:  # nothing to wait for, so a thread would only cost time
            try:
                return self._transact([job])[0]
            except Exception as error:
                raise self._explain(error) from error
        self._queue.put(job)
        return await job.outcome()

    def _work(self, call_soon: Callable[..., object]) -> None:
        """Commit all that has queued, again and again, up to the None that comes last."""
        group: list[Job] = []
        last = False
        while group or not last:
            queued = [] if group else [self._queue.get()]
            queued += [self._queue.get() for _ in range(self._queue.qsize())]
            last = last or None in queued
            if group := [job for job in (*group, *queued) if job is not None and not job.abandoned]:
                began = time.monotonic()
                self._commit(group)
                locked_out = [job for job in group if job.result is None]
                call_soon(_wake, self._kept_waiting(group, time.monotonic() - began) if locked_out else group)
                group = [job for job in locked_out if job.result is None]
        call_soon(self._stopped.set)

    def _kept_waiting(self, group: list[Job], seconds: float) -> list[Job]:
        """Answer the reads, which no writer's lock stops, and give the jobs whose callers should hear of them."""
        self._locked_for += seconds
        if self._locked_for >= jobs.OUTAGE_SECONDS:
            self._last_outage = time.monotonic()
        stuck, stopping = self._locked_for >= jobs.STUCK_SECONDS, self._stopping or self._scope.closing
        if reads := [job for job in group if job.result is None and not job.writes]:
            self._commit(reads)
        for job in group:
            if job.result is None:
                job.waited += seconds
                job.result = job.overdue(self._name, _LOCKED, stuck=stuck, stopping=stopping)
        return [job for job in group if stuck or job.result is not None]

    async def _stop(self, thread: threading.Thread) -> None:
        self._queue.put(None)
        await self._stopped.wait()
        thread.join()

    def _commit(self, group: list[Job]) -> None:
        """Give each job its result, unless the file is locked."""
        try:
            results = self._transact(group)
        except Exception as error:
            if _code(error) == sqlite3.SQLITE_BUSY:
                return
            for job in group:
                if len(group) > 1:
                    self._commit([job])  # one job's mistake must not fail the others
                else:
                    job.result = self._explain(error)
                    job.result.__cause__ = error
        else:
            for job, result in zip(group, results, strict=True):
                job.result = result
                if job.writes:
                    self._locked_for = 0

    def _transact(self, group: list[Job]) -> list[list[Rows]]:
        execute, first = self._connection.execute, group[0]
        if len(group) == len(first.statements) == 1 and first.then is None:  # which is a transaction by itself
            return [[_rows(execute(*first.statements[0]))]]
        results = []
        try:
            execute("BEGIN IMMEDIATE" if any(job.writes for job in group) else "BEGIN")
            for job in group:
                results.append([_rows(execute(sql, parameters)) for sql, parameters in job.statements])
                for statement in job.then(results[-1]) if job.then else ():
                    execute(*statement)
            execute("COMMIT")
        except BaseException:
            self._connection.rollback()
            raise
        return results

    def _connect(self) -> None:
        if self._name != MEMORY:
            # It holds conversations and credentials. SQLite gives its other files the same mode.
            Path(self._name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):  # closing any descriptor would drop this process's locks on the file
                os.close(os.open(self._name, os.O_CREAT | os.O_EXCL, 0o600))
        self._connection = sqlite3.connect(
            self._name, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._scope.defer(self._connection.close)

    async def _migrate_when_unlocked(self) -> None:
        deadline = time.monotonic() + jobs.PATIENCE_SECONDS
        while True:
            try:
                return await anyio.to_thread.run_sync(self._migrate)
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            await anyio.sleep(0.01)  # changing the journal mode does not wait for a lock, as statements do

    def _migrate(self) -> None:
        execute = self._connection.execute
        execute("PRAGMA synchronous=FULL")
        execute("PRAGMA secure_delete=ON")  # or what is removed stays in the file
        # Syncing a file that has grown takes about twice as long, so begin to reuse the log at 1 MiB, not at 4.
        execute("PRAGMA wal_autocheckpoint=256")
        if self._missing():
            execute("PRAGMA journal_mode=WAL")
            with self._connection:
                execute("BEGIN IMMEDIATE")
                for statement in self._missing():  # asked again: another process may have come first
                    execute(*statement)
                execute(f"PRAGMA application_id={_APPLICATION_ID}")
                execute(f"PRAGMA user_version={len(KERNEL_STEPS)}")

    def _missing(self) -> list[Statement]:
        """The migrations that the file has not had."""
        version, application, tables = self._connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
        ).fetchone()
        if tables and application != _APPLICATION_ID:
            raise StoreError(f"{self._name} is another program's database. Give plugscope a file of its own.")
        statements = kernel_after(version, self._name)
        if self._extension:
            query = self._extension.version_query("SELECT lower(name) FROM sqlite_master")
            statements += self._extension.after(
                self._connection.execute(*query).fetchone()[0] if version else 0, self._name
            )
        return statements

    def _explain(self, error: Exception) -> StoreError:
        if isinstance(error, StoreError):  # a fence's
            return StoreError(*error.args)
        code = _code(error)
        if code == sqlite3.SQLITE_BUSY:
            return StoreUnavailable(f"the store {self._name} {_LOCKED}")
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return StoreError(
                f"the store {self._name} is damaged ({error}), and was left as it is. Restore it from a backup, "
                "or move it away to start with an empty one."
            )
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return StoreError(f"the store {self._name} cannot be written ({error}). Free some disk space and retry.")
        return StoreError(f"the store {self._name} cannot be used: {error}")
