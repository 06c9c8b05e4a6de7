"""The PostgreSQL store, which workers on many machines share."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence
from contextlib import aclosing, nullcontext, suppress
from os import urandom
from typing import Any

import anyio
import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import DeadlockDetected
from psycopg.rows import tuple_row
from psycopg_pool import AsyncConnectionPool, PoolTimeout

from plugscope_api import StoreError, StoreUnavailable
from plugscope_api.secrets import without_secrets
from plugscope_runtime import Scope
from plugscope_runtime.lowlevel import Latch

from ..log import logger
from .database import Rows, Statement, Then
from .fence import write_behind_fences
from .migrations import KERNEL_STEPS, Migrations, kernel_after
from .notifier import Notifier

Connection = psycopg.AsyncConnection[Any]
Pool = AsyncConnectionPool[Any]

CONNECTIONS = 10
_PATIENCE_SECONDS = 30
_MIGRATION_LOCK = 0x504C5343  # "PLSC"
_CHANNEL = "plugscope"
_TRANSACTION = "SELECT pg_current_xact_id_if_assigned()::text"
_TABLES = "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema"
_FATE = "SELECT pg_xact_status(?::xid8)"
# So that a server that has gone silent is noticed in seconds. The URL can say otherwise.
_DEFAULTS: dict[str, Any] = {
    "application_name": "plugscope",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
}


class Postgres:
    """A Database on a pool of connections: its own, or the embedder's."""

    row_lock = "FOR SHARE"

    def __init__(self, store: str | Pool, extension: Migrations | None, scope: Scope) -> None:
        self._store = store
        self._name = without_secrets(store) if isinstance(store, str) else f"in the pool {store.name}"
        self._scope = scope
        self._pool: Pool
        self._under_way: set[asyncio.Task[list[Rows]]] = set()
        self._extension = extension
        self._notifier = _SharedNotifier(self)
        self.notifier: Notifier = self._notifier

    async def open(self) -> None:
        """Connect and migrate, until the scope closes. Raises StoreError."""
        try:
            if isinstance(self._store, str):
                await self._open_pool(self._store)
            else:
                self._pool = self._store
                if self._pool.max_size < 2:
                    raise StoreError("the store's pool needs a max_size of 2 or more: one connection only listens")
                async with self._pool.connection() as connection:
                    await self._migrate(connection)
        except psycopg.Error as error:
            raise self._explain(error) from None
        self._scope.defer(self._finish)
        self._scope.spawn(self._notifier.listen, self._pool)
        self._scope.spawn(self._notifier.send)

    async def read(self, sql: str, *parameters: Any) -> Rows:
        return (await asyncio.shield(self._start([(sql, parameters)], writes=False)))[0]

    async def write(self, *statements: Statement, then: Then | None = None) -> list[Rows]:
        return await write_behind_fences(self._write, statements, then, self.row_lock)

    async def _write(self, statements: Sequence[Statement], then: Then | None) -> list[Rows]:
        task, done = self._start(statements, writes=True, then=then), Latch()
        task.add_done_callback(lambda _: done.set())
        if interruption := await done.outlast():
            raise interruption
        return task.result()

    def _start(
        self, statements: Sequence[Statement], *, writes: bool, then: Then | None = None
    ) -> asyncio.Task[list[Rows]]:
        """In a task that nobody cancels: psycopg would close the connection, and a commit's fate would be unknown."""
        if self._scope.closing:
            raise StoreError(f"the store {self._name} has closed")
        task = asyncio.create_task(self._run(statements, writes, then))
        self._under_way.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[list[Rows]]) -> None:
        self._under_way.remove(task)
        if not task.cancelled():
            task.exception()  # its reader may have left, and asyncio would complain

    async def _finish(self) -> None:
        if self._under_way:
            await asyncio.wait(self._under_way)
        await self._notifier.flush(self._pool)

    async def _run(self, statements: Sequence[Statement], writes: bool, then: Then | None) -> list[Rows]:
        """Try again after a deadlock or a lost connection, unless it turns out that the commit went through."""
        deadline, pause = anyio.current_time() + _PATIENCE_SECONDS, 0.0
        results: list[Rows] = []
        committing: str | None = None
        while anyio.current_time() < deadline:
            connection = None
            try:
                async with self._pool.connection(deadline - anyio.current_time()) as connection:
                    if not writes:
                        return await _execute(connection, statements)
                    fate = (await _execute(connection, [(_FATE, [committing])]))[0][0][0] if committing else "aborted"
                    if fate == "aborted":
                        committing = None
                        async with connection.transaction():
                            results, committing = await _transact(connection, statements, then)
                if fate != "in progress":
                    return results
            except (psycopg.Error, UnicodeError) as error:
                lost = connection is not None and connection.closed
                if not (lost or isinstance(error, DeadlockDetected)) or self._scope.closing:
                    raise self._explain(error) from None
            await anyio.sleep(pause)
            pause = min(0.25, pause + 0.01)
        raise StoreUnavailable(f"the store {self._name} has not answered for {_PATIENCE_SECONDS} seconds")

    async def _open_pool(self, url: str) -> None:
        options = _DEFAULTS | self._parse(url)
        # Not through the pool, which would keep trying a wrong address or password, and not say what is wrong.
        async with await Connection.connect(autocommit=True, **options) as connection:
            await self._migrate(connection)
        kwargs = {**options, "autocommit": True}
        self._pool = Pool(kwargs=kwargs, min_size=2, max_size=CONNECTIONS, configure=_configure, open=False)
        self._scope.defer(self._pool.close)
        await self._pool.open()

    def _parse(self, url: str) -> dict[str, Any]:
        # libpq quotes what it cannot parse, and takes the rest of a password that holds @ or / for the host.
        with suppress(psycopg.Error, UnicodeError):
            if not re.search(r"://.*[@/?].*@", url, re.DOTALL):
                return conninfo_to_dict(url)
        raise StoreError("the store's URL is not valid. In a user name or password, write @ / ? % as %40 %2F %3F %25.")

    async def _migrate(self, connection: Connection) -> None:
        async def execute(sql: str, *parameters: Any) -> Rows:
            return (await _execute(connection, [(sql, parameters)]))[0]

        async with connection.transaction():
            await execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            if (encoding := (await execute("SHOW server_encoding"))[0][0]) != "UTF8":
                raise StoreError(f"the store {self._name} needs a database with ENCODING 'UTF8', not {encoding!r}")
            await execute("SELECT pg_advisory_xact_lock(?)", _MIGRATION_LOCK)  # of workers that start together, one
            # Asked first, since a role that only reads and writes may not even say CREATE TABLE IF NOT EXISTS.
            if ("plugscope_format",) not in await execute(_TABLES):
                await execute("CREATE TABLE plugscope_format AS SELECT 0 AS version")
            [(version,)] = await execute("SELECT version FROM plugscope_format")
            statements = kernel_after(version, self._name)
            if statements:
                statements.append(("UPDATE plugscope_format SET version = ?", [len(KERNEL_STEPS)]))
            if self._extension:
                query, parameters = self._extension.version_query(_TABLES)
                statements += self._extension.after(
                    (await execute(query, *parameters))[0][0] if version else 0, self._name
                )
            for sql, parameters in statements:
                await execute(_in_code_point_order(sql), *parameters)

    def _explain(self, error: Exception) -> StoreError:
        # Not chained, and without PostgreSQL's details: the one holds the connection, and the other quotes rows.
        said = error.diag.message_primary if isinstance(error, psycopg.Error) else None
        kind = StoreUnavailable if isinstance(error, PoolTimeout) else StoreError
        return kind(f"the store {self._name} cannot be used: {' '.join((said or str(error)).split())}")


def _in_code_point_order(sql: str) -> str:
    """A table's definition, with its text columns sorted as SQLite sorts them."""
    if not re.match(r"(?i)\s*(CREATE|ALTER)\s+TABLE", sql):
        return sql
    return re.sub(r"(?<!\bAS) TEXT\b(?! COLLATE)", ' TEXT COLLATE "C"', sql)


async def _configure(connection: Connection) -> None:
    await connection.execute(
        "SET default_transaction_isolation = 'read committed';"
        "SET idle_in_transaction_session_timeout = '10s'"  # or a frozen worker's locks would keep its turns for ever
    )


async def _transact(
    connection: Connection, statements: Sequence[Statement], then: Then | None
) -> tuple[list[Rows], str | None]:
    """The statements' rows, and the transaction's id if it has changed anything."""
    results = await _execute(connection, statements) if then else []
    *rest, [(id,)] = await _execute(connection, [*(then(results) if then else statements), (_TRANSACTION, ())])
    return results if then else rest, id


async def _execute(connection: Connection, statements: Sequence[Statement]) -> list[Rows]:
    cursors = [psycopg.AsyncCursor(connection, row_factory=tuple_row) for _ in statements]
    async with connection.pipeline() if len(statements) > 1 else nullcontext():  # one round trip for them all
        for cursor, (sql, parameters) in zip(cursors, statements, strict=True):
            await cursor.execute(sql.replace("%", "%%").replace("?", "%s"), [*map(_escape, parameters)])
    found = [[()] * cursor.rowcount if cursor.rownumber is None else await cursor.fetchall() for cursor in cursors]
    return [[tuple(map(_unescape, row)) for row in rows] for rows in found]


def _escape(value: Any) -> Any:
    """PostgreSQL's text cannot hold NUL. This spelling keeps the order."""
    return value.replace("\1", "\1\2").replace("\0", "\1\1") if isinstance(value, str) else value


def _unescape(value: Any) -> Any:
    return value.replace("\1\1", "\0").replace("\1\2", "\1") if isinstance(value, str) else value


class _SharedNotifier(Notifier):
    """A Notifier that reaches every worker, through LISTEN and NOTIFY."""

    poll = 2.0

    def __init__(self, database: Postgres) -> None:
        super().__init__()
        self._database = database
        self._worker = urandom(8).hex()
        self._unsent: set[str] = set()
        self._wanted = Latch()

    def notify(self, topic: str) -> None:
        super().notify(topic)
        self._unsent.add(f"{self._worker} {topic}")
        self._wanted.set()

    async def send(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted = Latch()
            with suppress(StoreError):  # the others poll too
                await self._database.read(*self._notice())

    async def flush(self, pool: Pool) -> None:
        if self._unsent:
            sql, *parameters = self._notice()
            with suppress(psycopg.Error):
                async with pool.connection(1) as connection:
                    await _execute(connection, [(sql, parameters)])

    def _notice(self) -> tuple[Any, ...]:
        unsent, self._unsent = self._unsent, set()
        return "SELECT pg_notify(?, topic) FROM unnest(?::text[]) AS topic", _CHANNEL, [*unsent]

    async def listen(self, pool: Pool) -> None:
        while True:
            try:
                async with pool.connection() as connection:
                    await self._hear(connection)
            except psycopg.Error as error:
                logger().warning("not hearing other workers, so polling meanwhile", reason=type(error).__name__)
                await anyio.sleep(0.2)

    async def _hear(self, connection: Connection) -> None:
        try:
            await connection.execute(f"LISTEN {_CHANNEL}")
            await connection.commit()
            for topic in self._callbacks:  # whatever was sent while nobody listened
                super().notify(topic)
            async with aclosing(connection.notifies()) as notices:
                async for notice in notices:
                    worker, _, topic = notice.payload.partition(" ")
                    if worker != self._worker:
                        super().notify(topic)
        finally:
            with anyio.move_on_after(5, shield=True), suppress(psycopg.Error):  # the pool may be the embedder's
                await connection.execute(f"UNLISTEN {_CHANNEL}")
                await connection.commit()
