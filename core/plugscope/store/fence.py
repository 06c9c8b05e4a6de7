"""Fences: writes that happen only while a row exists, so that a worker which has been replaced changes nothing."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Self

from plugscope_api import StoreError

from .database import Rows, Statement
from .jobs import Job

_around: ContextVar[tuple[Fence, ...]] = ContextVar("plugscope.fences", default=())


class Fence:
    """A `with` block made by `fenced`."""

    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        self.lost = False
        """Whether writes are refused for good. A write that finds no row sets it, and so may the block's owner."""
        self._open = False

    def __enter__(self) -> Self:
        self._open = True
        self._token = _around.set((*fences_around(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        self._open = False
        _around.reset(self._token)


def fenced(statement: Statement) -> Fence:
    """A `with` block in which a write to the store happens only if this SELECT gives a row, in the same transaction.

        with fenced(("SELECT 1 FROM chatbot_leases WHERE room = ? AND worker = ?", [room, me])):
            await here.fire(INCOMING, message)

    Otherwise the write changes nothing and raises StoreError. The SELECT reads one table, and locks its row until the
    write commits. Blocks nest, and tasks and threads that start in one inherit it. Those that outlive it write freely
    again, unless the Fence is `lost`: so end the block before giving up the row. Events that were emitted in it reach
    a journal only while the row is there, so give it up by `write_and_emit`, which stores them first.
    """
    return Fence(statement)


def unfenced() -> AbstractContextManager[object, None]:
    """A `with` block that no fence around it reaches: for a write that checks for itself, or work that is shared."""
    return _Unfenced()


class _Unfenced:
    def __enter__(self) -> None:
        self._token = _around.set(())

    def __exit__(self, *exception: object) -> None:
        _around.reset(self._token)


def fences_around() -> tuple[Fence, ...]:
    """The fences that the caller's writes are behind."""
    return tuple([fence for fence in _around.get() if fence._open or fence.lost])


async def write_behind_fences(run: Callable[[Job], Awaitable[list[Rows]]], job: Job, row_lock: str) -> list[Rows]:
    """Run a write, with the checks of the caller's fences at the head of its transaction."""
    if not (fences := fences_around()):
        return await run(job)

    def checked(rows: list[Rows]) -> Sequence[Statement]:
        for fence, found in zip(fences, rows, strict=False):
            if fence._open and not found:
                fence.lost = True
            if fence.lost:
                raise StoreError("nothing was stored: another worker has taken this work over, or it has been removed")
        return job.then(rows[len(fences) :]) if job.then else ()

    checks = [(f"{sql} {row_lock}", values) for sql, values in (fence.statement for fence in fences)]
    return (await run(Job([*checks, *job.statements], writes=True, then=checked)))[len(fences) :]
