"""Brings a PostgreSQL store's tables up to date."""

from __future__ import annotations

import re
from typing import Any

from plugscope_api import StoreError

from .. import jobs
from ..database import Rows
from ..migrations import KERNEL_STEPS, Migrations, kernel_after
from .connections import Connection, begin, execute

_MIGRATION_LOCK = 0x504C5343  # "PLSC"
_TABLES = "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema"
_OWN_TABLES = {  # those that SQLite has no need of
    "plugscope_format": "AS SELECT 0 AS version",
    "plugscope_commits": "(made BIGINT, id BIGINT, PRIMARY KEY (made, id))",
}


async def migrate(connection: Connection, extension: Migrations | None, store: str) -> None:
    """Run the steps that the store has not had, in a transaction that the caller commits. Raises StoreError."""

    async def run(sql: str, *parameters: Any) -> Rows:
        return await execute(connection, (sql, parameters))

    await begin(connection, idle=10, locked=jobs.PATIENCE_SECONDS)
    if (encoding := (await run("SHOW server_encoding"))[0][0]) != "UTF8":
        raise StoreError(f"the store {store} needs a database with ENCODING 'UTF8', not {encoding!r}")
    await run("SELECT pg_advisory_xact_lock(?)", _MIGRATION_LOCK)  # of workers that start together, one
    # Asked first, since a role that only reads and writes may not even say CREATE TABLE IF NOT EXISTS.
    for table in _OWN_TABLES.keys() - {name for (name,) in await run(_TABLES)}:
        await run(f"CREATE TABLE {table} {_OWN_TABLES[table]}")
    [(version,)] = await run("SELECT version FROM plugscope_format")
    statements = kernel_after(version, store)
    if statements:
        statements.append(("UPDATE plugscope_format SET version = ?", [len(KERNEL_STEPS)]))
    if extension:
        query, parameters = extension.version_query(_TABLES)
        statements += extension.after((await run(query, *parameters))[0][0] if version else 0, store)
    for sql, parameters in statements:
        await run(_in_code_point_order(sql), *parameters)


def _in_code_point_order(sql: str) -> str:
    """A table's definition, with its text columns sorted as SQLite sorts them."""
    if not re.match(r"(?i)\s*(CREATE|ALTER)\s+TABLE", sql):
        return sql
    return re.sub(r"(?<!\bAS) TEXT\b(?! COLLATE)", ' TEXT COLLATE "C"', sql)
