"""Connections to PostgreSQL, our own or an embedder's, and how statements run on one.

Nothing is set on a connection for longer than a transaction, so it can be an embedder's or go through a pooler.
"""

from __future__ import annotations

import asyncio
import os
import re
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, Protocol

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import tuple_row

from plugscope_api import StoreError

from ..database import Rows, Statement

Connection = psycopg.AsyncConnection[Any]

CONNECTIONS = 10
_RECONNECT_SECONDS = 0.2
# So that a server that has gone silent is noticed in seconds. The URL can say otherwise.
_DEFAULTS: dict[str, Any] = {
    "application_name": "plugscope",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
}


class Pool(Protocol):
    """What we use of psycopg's AsyncConnectionPool."""

    def connection(self) -> AbstractAsyncContextManager[Connection]:
        """Borrow a connection. Leaving the block commits an open transaction, or on an error rolls it back."""
        ...


class OwnPool:
    """Connections that are made when they are needed. psycopg's pool backs off, and so is slow to end an outage."""

    def __init__(self, url: str) -> None:
        self._options = _DEFAULTS | _parse(url)
        self._free = asyncio.Semaphore(CONNECTIONS)
        self._idle: list[Connection] = []

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        async with self._free:
            connection = self._idle.pop() if self._idle else await self._connect()
            try:
                yield connection
                await connection.commit()
            except Exception:
                with suppress(psycopg.Error):
                    await connection.rollback()
                raise
            finally:
                if connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                    self._idle.append(connection)
                else:
                    await connection.close()

    async def close(self) -> None:
        """Close the connections, all of which must have been given back."""
        while self._idle:
            await self._idle.pop().close()

    async def _connect(self) -> Connection:
        try:
            return await Connection.connect(autocommit=True, **self._options)
        except psycopg.OperationalError:
            await asyncio.sleep(_RECONNECT_SECONDS)  # with its place held, so a thousand waiters make ten tries
            raise


def _parse(url: str) -> dict[str, Any]:
    # libpq quotes what it cannot parse, and takes the rest of a password that holds @ or / for the host.
    with suppress(psycopg.Error, UnicodeError):
        if not re.search(r"://.*[@/?].*@", url, re.DOTALL):
            return conninfo_to_dict(url)
    raise StoreError("the store's URL is not valid. In a user name or password, write @ / ? % as %40 %2F %3F %25.")


def cut(connection: Connection) -> None:
    """Fail whatever waits on a connection, now. Cancelling it would ask the server, which may be what is stuck."""
    with suppress(psycopg.Error, OSError), socket.socket(fileno=os.dup(connection.fileno())) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)


async def begin(connection: Connection, *, idle: float, locked: float, first: str = "") -> int:
    """Begin a transaction with the SQL `first`, and say how many rows that changed.

    The server ends it if we are `idle` in it, or wait for a lock, for so many seconds.
    """
    cursor = await connection.execute(
        f"{'BEGIN' if connection.autocommit else 'SET TRANSACTION'} ISOLATION LEVEL READ COMMITTED;"
        f"SET LOCAL idle_in_transaction_session_timeout = '{idle}s'; SET LOCAL lock_timeout = '{locked}s'; {first}",
        prepare=False,
    )
    return (await cursor.set_result(-1)).rowcount


async def execute(connection: Connection, statement: Statement, *, prepare: bool | None = False) -> Rows:
    """Run one statement. Never in a pipeline: the server does not count a worker that is frozen in one as idle."""
    sql, parameters = statement
    cursor = psycopg.AsyncCursor(connection, row_factory=tuple_row)
    await cursor.execute(sql.replace("%", "%%").replace("?", "%s"), [*map(_escape, parameters)], prepare=prepare)
    if cursor.rownumber is None:
        return [()] * cursor.rowcount
    return [tuple(map(_unescape, row)) for row in await cursor.fetchall()]


def _escape(value: Any) -> Any:
    """PostgreSQL's text cannot hold NUL. This spelling keeps the order."""
    return value.replace("\1", "\1\2").replace("\0", "\1\1") if isinstance(value, str) else value


def _unescape(value: Any) -> Any:
    return value.replace("\1\1", "\0").replace("\1\2", "\1") if isinstance(value, str) else value
