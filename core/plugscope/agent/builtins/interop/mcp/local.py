"""A server in a child process, spoken to in lines.

The SDK's own transport leaves a wrapper's children running once the wrapper has exited, and tells no exit code.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from plugscope.kernel import MAX_BYTES
from plugscope_api import McpServer
from plugscope_api.agent.mcp import CLIENTS
from plugscope_runtime import Scope
from plugscope_runtime.lowlevel import Latch

from ....processes import Process, start_process
from .errors import McpFailure

# The host's environment holds its own keys. A server gets what it takes to find programs and reach the network.
_INHERITED = (
    "HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE",
    "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR", "XDG_STATE_HOME",
    "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS",
)  # fmt: skip
_FAREWELL = 1.0  # seconds to exit unaided, once its input or its output has closed
_KEPT_BYTES = 4096
_KEPT_LINES = 10
_APART = "\nIt ran in an empty folder, since the project is not trusted. Trust it, or give the server a `cwd`."


class LocalServer:
    """When the process exits or hangs up, its scope fails with a McpFailure that says how."""

    def __init__(self, process: Process, hint: str) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._stdin, self._stderr = process.stdin, process.stderr
        self._stdout = BufferedByteReceiveStream(process.stdout)
        self._hint = hint
        self._said = bytearray()
        self._gone = Latch()
        self._silent = Latch()

    @classmethod
    async def start(cls, scope: Scope, server: McpServer, directory: Path, trusted: bool) -> Self:
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | dict(server.environment)
        env[CLIENTS] = f"{os.environ.get(CLIENTS, '')}{directory.as_uri()} "
        cwd = directory / (server.cwd or ".")
        apart = not trusted and server.cwd is None
        if apart:  # `npx` and `python -m` run code that they find where they start
            cwd = Path(await scope.enter(TemporaryDirectory(prefix="plugscope-mcp-")))
        try:
            process = await start_process(scope, server.command, cwd=cwd, env=env)
        except OSError as error:
            raise McpFailure(f"could not be started: {error}{_APART * apart}") from None
        local = cls(process, _APART * apart)
        scope.defer(local._hang_up)
        for task in (local._keep_errors, local._await_exit, local._report):
            scope.spawn(task)
        return local

    async def receive(self) -> bytes | None:
        """The next line, or None after the last."""
        try:
            return await self._stdout.receive_until(b"\n", MAX_BYTES)
        except anyio.DelimiterNotFound:
            raise McpFailure(f"sent a message over the limit of {MAX_BYTES >> 20} MiB") from None
        except anyio.IncompleteRead:
            self._gone.set()
            return None

    async def send(self, line: bytes) -> None:
        try:
            await self._stdin.send(line + b"\n")
        except (anyio.BrokenResourceError, OSError):
            self._gone.set()

    def keep(self, output: bytes) -> None:
        """Remember the end of what it has said outside the protocol."""
        self._said += output
        if len(self._said) > _KEPT_BYTES:  # by whole lines, since half a secret could not be told for one
            self._said = self._said[-_KEPT_BYTES:].partition(b"\n")[2]

    def last_words(self) -> str:
        lines = self._said.decode(errors="replace").strip().splitlines()[-_KEPT_LINES:]
        return "".join(f"\n  {line}" for line in lines)

    async def _keep_errors(self) -> None:
        async for chunk in self._stderr:
            self.keep(chunk)
        self._silent.set()

    async def _await_exit(self) -> None:
        await self._process.wait()
        self._gone.set()

    async def _report(self) -> None:
        await self._gone.wait()
        with anyio.move_on_after(_FAREWELL):
            await self._process.wait()
            await self._silent.wait()
        code = self._process.returncode
        how = "hung up" if code is None else f"exited with code {code}" if code >= 0 else f"died of signal {-code}"
        raise McpFailure(how + self.last_words() + self._hint)

    async def _hang_up(self) -> None:
        with anyio.move_on_after(_FAREWELL), suppress(anyio.BrokenResourceError, OSError):
            await self._stdin.aclose()
            await self._process.wait()
