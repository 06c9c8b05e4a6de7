"""Detects sockets. It holds on to each, so that one which only the garbage collector would close is a leak too."""

import socket
from collections.abc import Callable
from typing import Any
from weakref import ref

from ..tasks import running_trio
from .blocks import Thing, attempt, note, open_blocks
from .claims import set_aside
from .loops import running_loop
from .spies import spy


@spy(socket.socket, "__init__")
def _socket(make: Callable[..., None], sock: socket.socket, *args: Any, **options: Any) -> None:
    if len(args) < 4 and options.get("fileno") is None:  # or else it only wraps one, as `accept` does
        attempt("socket")
    make(sock, *args, **options)
    weak, fd = ref(sock), sock.fileno()
    set_aside(fd, lambda _: (same := weak()) is not None and same.fileno() == fd)

    def is_open() -> bool:
        if sock.fileno() < 0:
            return False
        transport = _transport(sock.fileno(), running_loop())  # which, once told to, closes it on the loop's next turn
        return transport is None or not transport.is_closing()

    family = getattr(sock.family, "name", sock.family)
    note(Thing("socket", family, id(sock), is_open, lambda: close(sock), lingers=True))


def _transport(fd: int, loop: object) -> Any:
    return getattr(loop, "_transports", {}).get(fd)


def close(file: Any) -> None:
    """Close a socket or a pipe, so that no event loop goes on watching a number that the next one will get."""
    fd = file.fileno()
    for loop in {loop for block in open_blocks for loop in block.loops if not loop.is_closed()}:
        if (transport := _transport(fd, loop)) is not None:
            loop.call_soon_threadsafe(transport.abort)
            return
        if loop.is_running() and loop is not running_loop():
            return  # another thread's, which may be watching it
        loop.remove_reader(fd)
        loop.remove_writer(fd)
    if trio := running_trio():
        trio.lowlevel.notify_closing(fd)
    file.close()
