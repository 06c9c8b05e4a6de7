"""The provider: one SQLite connection for all the plugins of a Location. They import `Db` from here."""

import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import anyio.to_thread
from attrs import frozen

from plugscope_api import BaseContext, Plugin
from plugscope_runtime import Effect, Layer, Need, acquire, catch, layer

A = TypeVar("A")


class Db:
    """A database whose statements run one at a time, in a worker thread. Each is a transaction of its own."""

    def __init__(self, file: Path) -> None:
        self._connection = sqlite3.connect(file, isolation_level=None, check_same_thread=False)
        self._lock = threading.Lock()

    def query(self, sql: str, *values: object) -> Effect[list[Any], sqlite3.Error]:
        """A statement's rows. It is an Effect, so its users can `await` it or `yield from` it."""
        return catch(sqlite3.Error).call(self._in_turn, lambda: self._connection.execute(sql, values).fetchall())

    async def close(self) -> None:
        await self._in_turn(self._connection.close)

    async def _in_turn(self, fn: Callable[[], A]) -> A:
        def locked() -> A:
            with self._lock:
                return fn()

        return await anyio.to_thread.run_sync(locked)


@frozen
class Options:
    path: str = "desk.sqlite"
    """From the Location's directory."""


def database(ctx: BaseContext[Options]) -> Layer[Need[Db]]:
    return layer(Db).build(acquire(lambda: Db(ctx.location.directory / ctx.options.path), Db.close))


@Plugin.define("desk.db", options=Options, provides=database)
async def plugin(ctx: BaseContext[Options]) -> None:
    # SQLite opens any file, and reads it only now. One that is no database must fail this version, not its users.
    await ctx.service(Db).query("PRAGMA schema_version")
