"""Whose each descriptor is, and which line opened it: every call that Python lets us see leaves a claim on its number.

This runs inside the program's own calls, where `os` may be mocked or guarded, so it binds what it needs on import.
"""

import os
import selectors
import threading
from collections.abc import Callable
from contextlib import suppress
from os import close, dup, fsdecode, fstat, getcwd, stat, stat_result
from os.path import isabs, join, samestat
from stat import S_ISREG
from typing import Any

from attrs import define, evolve

from .blocks import Block, Thing, attempt, open_blocks, owners
from .frames import Trail
from .spies import listen, spy

Identity = tuple[int, int]


@define
class Claim:
    fits: Callable[[stat_result], bool]
    """Whether what has that number now is still what was claimed."""
    made_by: tuple[list[Block], Trail]
    path: str = ""
    connection: object = None
    """The SQLite connection that opened it. It is held, or the garbage collector would close it at some odd time."""
    thing: Thing | None = None


_claims: dict[int, Claim] = {}
_connecting = threading.local()


def claim_on(fd: int, status: stat_result) -> Claim | None:
    if (claim := _claims.get(fd)) is not None and claim.fits(status):
        return claim
    for number, claim in _claims.copy().items():  # another thread may have taken the number that was foreseen
        if _is_at(claim.path, status) and identity_of(number) != identity_of(fd):
            _claims[fd] = evolve(claim, thing=None)
            return _claims[fd]
    return None


def claim_as_it_is(fd: int, made_by: tuple[list[Block], Trail]) -> Claim:
    identity = identity_of(fd)
    _claims[fd] = claim = Claim(lambda status: (status.st_dev, status.st_ino) == identity, made_by)
    return claim


def set_aside(fd: int, fits: Callable[[stat_result], bool]) -> None:
    """Say that another detector answers for this descriptor."""
    _claims[fd] = Claim(fits, ([], Trail()))


def drop_claims() -> None:
    """Let go of what only blocks that have closed held. A block that is still open must know that it is not its own."""
    for claim in _claims.copy().values():
        if not any(block.is_open for block in claim.made_by[0]):
            claim.made_by, claim.connection, claim.thing = ([], Trail()), None, None
    if not open_blocks:
        _claims.clear()


def let_go(connection: int) -> None:
    """Of the connection with this `id`, so that it can be collected in the test that leaked it. Only the thread that
    made one may close it."""
    for claim in _claims.copy().values():
        if id(claim.connection) == connection:
            claim.connection = None


def identity_of(fd: int) -> Identity | None:
    try:
        status = fstat(fd)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _is_at(path: str, status: stat_result) -> bool:
    with suppress(OSError, ValueError):
        return samestat(stat(path), status)
    return False


def _is_nameless(status: stat_result) -> bool:
    return S_ISREG(status.st_mode) and status.st_nlink == 0


@spy(os, "pipe", "pipe2", "dup", "openpty", "eventfd", "memfd_create", "pidfd_open", "timerfd_create")
def _make(make: Callable[..., Any], *args: Any, **options: Any) -> Any:
    made, made_by = make(*args, **options), owners()
    for fd in made if isinstance(made, tuple) else [made]:
        claim_as_it_is(fd, made_by)
    return made


@spy(selectors.DefaultSelector, "__init__")
def _selector(make: Callable[..., None], selector: Any) -> None:
    make(selector)
    if hasattr(selector, "fileno"):
        claim_as_it_is(selector.fileno(), owners())


@listen("open")
def _open(path: Any, mode: str | None, flags: int) -> None:
    if not isinstance(path, int):
        if mode is not None:  # `os.open` is also how a folder is removed
            attempt("file", fsdecode(path))
        _foresee(fsdecode(path))


@listen("sqlite3.connect")
def _connect(database: Any) -> None:
    attempt("database", path := fsdecode(database))
    in_memory = path in ("", ":memory:")
    _connecting.claim = None if in_memory else _foresee(path.removeprefix("file:").partition("?")[0])


@listen("sqlite3.connect/handle")
def _connected(connection: object) -> None:
    if (claim := vars(_connecting).pop("claim", None)) is not None and claim.made_by[0]:
        claim.connection = connection


def _foresee(path: str) -> Claim | None:
    """An audit event comes before there is a descriptor, but it will be the lowest that is free."""
    with suppress(OSError):
        close(fd := dup(2))
        whole = path if isabs(path) else join(getcwd(), path)
        _forget_closed(whole)
        _claims[fd] = claim = Claim(lambda status: _is_at(whole, status) or _is_nameless(status), owners(), whole)
        return claim
    return None


def _forget_closed(path: str) -> None:
    """Or, if the file gets a number that was not foreseen, it could pass for an earlier opening of the same path."""
    for fd, claim in _claims.copy().items():
        if claim.path == path:
            with suppress(OSError):
                if claim.fits(fstat(fd)):
                    continue
            _claims.pop(fd, None)
