"""Detects files, pipes and whatever else has a descriptor, by comparing those that are open before and after."""

import asyncio
import stat
from contextlib import suppress
from functools import partial
from os import fstat, listdir, readlink, stat_result  # as they are before any mock stands in for them

from .blocks import Block, Thing, blocks, note
from .bystanders import Bystanders
from .claims import Identity, claim_as_it_is, claim_on, identity_of, let_go
from .frames import Trail

_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "file", stat.S_IFIFO: "pipe", stat.S_IFSOCK: "socket"}


def open_descriptors() -> dict[int, Identity]:
    """Empty where the system does not list them, as on Windows. Test runners swap the three standard streams."""
    with suppress(OSError):
        return {fd: found for fd in map(int, listdir("/dev/fd")) if fd > 2 and (found := identity_of(fd))}
    return {}


class Descriptors:
    """Calling it notes each descriptor that the block has opened and not closed."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self.bystanders = Bystanders(block)
        self.before = open_descriptors()

    def __call__(self) -> None:
        for fd, _ in sorted(open_descriptors().items() - self.before.items()):
            with suppress(OSError):  # it has just been closed
                self._consider(fd, fstat(fd))

    def _consider(self, fd: int, status: stat_result) -> None:
        identity = status.st_dev, status.st_ino  # not the listing's: a thread may have reused the number since
        kind = _KINDS.get(stat.S_IFMT(status.st_mode), "descriptor")
        if (claim := claim_on(fd, status)) is None:
            # A copy of stderr is how `claims` finds the next free number, in whichever thread opens a file.
            if identity == identity_of(2) or self._may_be_anothers(fd, kind):
                return
            claim = claim_as_it_is(fd, ([*{self._block, *blocks()}], Trail()))
        if self._block not in claim.made_by[0]:
            return
        if claim.connection is not None and identity in self.before.values() and _is_closed(claim.connection):
            return  # SQLite puts off closing a file while another connection has it locked
        if claim.thing is None:
            name = "" if kind == "pipe" else _name(fd) or claim.path or fd
            mark = ("fd", fd) if claim.connection is None else id(claim.connection)
            put_back = None if claim.connection is None else partial(let_go, id(claim.connection))
            claim.thing = Thing(kind, name, mark, lambda: identity_of(fd) == identity, put_back, lingers=True)
        note(claim.thing, ([self._block], claim.made_by[1]))

    def _may_be_anothers(self, fd: int, kind: str) -> bool:
        """Asked of one that C code opened."""
        if _name(fd).removesuffix(" (deleted)").endswith(("-wal", "-shm", "-journal")):
            return True  # SQLite opens these beside a database when it first needs them, and closes them with it
        if kind != "socket" and not all(issubclass(each, asyncio.BaseEventLoop) for each in self._block.loop_classes):
            return True  # uvloop keeps some for the life of the loop, or of the process
        return self.bystanders.have_run()


def _is_closed(connection: object) -> bool:
    with suppress(Exception):
        return connection.total_changes < 0  # type: ignore[attr-defined, no-any-return]  # raises once it is closed
    return True


def _name(fd: int) -> str:
    with suppress(OSError):
        return readlink(f"/proc/self/fd/{fd}").removeprefix("socket:")
    return ""
