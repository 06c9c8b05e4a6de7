"""Chooses and opens a Host's store."""

from __future__ import annotations

import os
import re
from typing import Any

from plugscope_api import StoreError
from plugscope_runtime import Gen, Scope, catch, effect, subscope
from plugscope_runtime.lowlevel import running_trio

from ..extras import require
from .database import Database
from .sqlite import Sqlite

_KINDS = 'a store is a SQLite file, ":memory:", a postgresql:// URL or an open psycopg AsyncConnectionPool'


@effect
def open_store(store: Any) -> Gen[Database, StoreError, Scope]:
    return (yield from catch(StoreError).wait(_open(store, (yield from subscope("store")))))


async def _open(store: Any, scope: Scope) -> Database:
    name = os.fspath(store) if isinstance(store, str | os.PathLike) else None
    # What was meant for a server must not become a file with a password in its name.
    if name is not None and not re.search(r"://|^postgres(ql)?:|(^|\s)(host|dbname|password)=", name):
        sqlite = Sqlite(name, scope)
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
    postgres = Postgres(name or store, scope)
    await postgres.open()
    return postgres
