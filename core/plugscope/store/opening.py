"""Chooses a store, and opens it now or on first use."""

from __future__ import annotations

import os
import re
from math import inf
from typing import Any, Never

from plugscope_api import StoreError
from plugscope_runtime import Fiber, Gen, Scope, catch, effect, subscope
from plugscope_runtime.lowlevel import running_trio

from ..extras import require
from .database import Database, Rows, Statement, Then
from .migrations import Migrations
from .notifier import Notifier

_KINDS = 'a store is a SQLite file, ":memory:", a postgresql:// URL or an open psycopg AsyncConnectionPool'


@effect
def open_store(store: Any, extension_migrations: Migrations | None = None) -> Gen[Database, StoreError, Scope]:
    """An effect that opens a store until its Scope closes, with the kernel's tables and the extension's up to date.

    `store` is a SQLite file, ":memory:", a postgresql:// URL or an open psycopg AsyncConnectionPool.
    """
    return (yield from catch(StoreError).wait(_open(store, extension_migrations, (yield from subscope("store")))))


@effect
def lazy_store(
    file: str | os.PathLike[str], extension_migrations: Migrations | None = None
) -> Gen[Database, Never, Scope]:
    """An effect that gives a SQLite store which its first read or write opens. Until then it has no file or thread."""
    return _LazySqlite(file, extension_migrations, (yield from subscope("store")))


class _LazySqlite:
    row_lock = ""

    def __init__(self, file: str | os.PathLike[str], extension: Migrations | None, scope: Scope) -> None:
        self.notifier = Notifier()
        self._file = file
        self._extension = extension
        self._scope = scope
        self._database: Database | None = None
        self._opening: Fiber[StoreError | None, Never] | None = None

    async def read(self, sql: str, *parameters: Any) -> Rows:
        return await (self._database or await self._opened()).read(sql, *parameters)

    async def write(self, *statements: Statement, then: Then | None = None) -> list[Rows]:
        return await (self._database or await self._opened()).write(*statements, then=then)

    async def scrub(self) -> None:
        if self._database:
            await self._database.scrub()

    def steady_for(self) -> float:
        return self._database.steady_for() if self._database else inf

    def hurry(self) -> None:
        if self._database:
            self._database.hurry()

    async def _opened(self) -> Database:
        error = None
        if not self._scope.closing:
            # In a task of its own, so that cancelling whoever came first fails nobody else.
            opening = self._opening = self._opening or self._scope.spawn(self._open)
            await opening.done.wait()
            error = None if self._scope.closing else await opening.join()
        if self._database is None:
            raise error or StoreError(f"the store {self._file} has closed")
        return self._database

    async def _open(self) -> StoreError | None:
        scope = self._scope.child("file")
        try:
            self._database = await _open(self._file, self._extension, scope)
        except StoreError as error:
            await scope.close()
            return error
        finally:
            self._opening = None  # a failure is not remembered
        return None


async def _open(store: Any, extension: Migrations | None, scope: Scope) -> Database:
    name = os.fspath(store) if isinstance(store, str | os.PathLike) else None
    # What was meant for a server must not become a file with a password in its name.
    if name is not None and not re.search(r"://|^postgres(ql)?:|(^|\s)(host|dbname|password)=", name):
        from .sqlite import Sqlite

        sqlite = Sqlite(name, extension, scope)
        await sqlite.open()
        return sqlite
    if not (name.startswith(("postgresql://", "postgres://")) if name else hasattr(store, "getconn")):
        raise StoreError(_KINDS)
    if running_trio():
        raise StoreError("the PostgreSQL store runs on asyncio only, as psycopg does. On trio, use SQLite.")
    require("psycopg_pool", extra="postgres")
    from psycopg_pool import AsyncConnectionPool

    from .postgres import Postgres

    if name is None and not isinstance(store, AsyncConnectionPool):
        raise StoreError(_KINDS)
    postgres = Postgres(name or store, extension, scope)
    await postgres.open()
    return postgres
