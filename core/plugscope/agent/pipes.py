"""Pipes to child processes. uvloop's own are sockets, which a child cannot open again as /dev/stderr."""

from __future__ import annotations

import os
from contextlib import AsyncExitStack, ExitStack

import anyio.lowlevel
from anyio.abc import ByteReceiveStream, ByteSendStream


class Pipe(ByteReceiveStream, ByteSendStream):
    """Our end of a pipe, which either receives or sends."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor: int | None = descriptor

    @classmethod
    def open(cls, ours: ExitStack | AsyncExitStack, theirs: ExitStack, *, writes: bool) -> tuple[Pipe, int]:
        """Our end and the child's, each of which is closed by its stack."""
        own, other = os.pipe()[::-1] if writes else os.pipe()
        theirs.callback(os.close, other)
        ours.callback((pipe := cls(own)).close)
        return pipe, other

    async def receive(self, max_bytes: int = 65536) -> bytes:
        await anyio.lowlevel.checkpoint()
        while True:
            try:
                if data := os.read(self._open(), max_bytes):
                    return data
                raise anyio.EndOfStream
            except BlockingIOError:
                await anyio.wait_readable(self._open())

    async def send(self, item: bytes) -> None:
        await anyio.lowlevel.checkpoint()
        rest = memoryview(item)
        while rest:
            try:
                rest = rest[os.write(self._open(), rest) :]
            except BlockingIOError:
                await anyio.wait_writable(self._open())
            except BrokenPipeError as error:
                raise anyio.BrokenResourceError from error

    def close(self) -> None:
        """Whoever waits on it gets ClosedResourceError."""
        if (descriptor := self._descriptor) is not None:
            self._descriptor = None
            anyio.notify_closing(descriptor)
            os.close(descriptor)

    async def aclose(self) -> None:
        self.close()

    def _open(self) -> int:
        if self._descriptor is None:
            raise anyio.ClosedResourceError
        return self._descriptor
