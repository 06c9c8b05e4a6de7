"""Child processes that outlive neither their Scope nor us. Each leads a group, so what it starts ends with it."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from math import inf
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import NamedTuple
from uuid import uuid4

import anyio
import anyio.abc
from anyio.lowlevel import RunVar

from plugscope_runtime import Scope

from .pipes import Pipe

GRACE = 2.0
"""Seconds between asking a group to end and killing it."""
MAX_OUTPUT_BYTES = 16 * 1024 * 1024
_LINGER = 0.25  # for output that is still on its way, as through `> >(tee log)`, once the leader has exited
_POLL = 0.005
_DESCRIPTORS_EACH = 10
"""Twice what a run holds, so that half of the process's descriptors are left for the rest."""
_WATCH = """
end() { kill -s TERM -- "-$1" && sleep 2 && kill -s KILL -- "-$1"; }
if read group; then read rest; end "$group"; exit; fi
sleep 1  # a command that was only just forked has no environment of its own yet
for marked in $(grep -lF "$1" /proc/[0-9]*/environ); do
    stat=$(cat "${marked%environ}stat") && set -- ${stat##*) } && end "$3" &  # state, parent, group
done
"""
"""Ends a group when its own input does, which is when we die, however that happens.

A command runs before we can send its group's number. If we die in between, the mark in its environment finds it.
"""

_runs: RunVar[anyio.CapacityLimiter] = RunVar("plugscope.processes")


class Process:
    """A running child, and those of its streams that are pipes."""

    def __init__(self, leader: anyio.abc.Process, stdin: Pipe | None, stdout: Pipe | None, stderr: Pipe | None) -> None:
        self.pid, self.wait, self._leader = leader.pid, leader.wait, leader
        self.stdin, self.stdout, self.stderr = stdin, stdout, stderr

    @property
    def returncode(self) -> int | None:
        """None while it runs, and negative after a signal."""
        return self._leader.returncode


class Finished(NamedTuple):
    """A process's result. `code` is None after a timeout, and negative after a signal. `cut` output lost its middle."""

    code: int | None
    stdout: bytes
    stderr: bytes
    cut: bool


async def start_process(
    scope: Scope,
    command: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: int = PIPE,
    stderr: int = PIPE,
) -> Process:
    """Start `command`, or raise OSError. However `scope` ends, the group is terminated, then killed, and reaped.

    `env` is the whole environment but for PLUGSCOPE_PROCESS; by default it is ours. The process has no terminal, so it
    can prompt nobody.
    """
    mark = uuid4().hex
    env = {**(os.environ if env is None else env), "PLUGSCOPE_PROCESS": mark}

    @asynccontextmanager
    async def process_group() -> AsyncIterator[Process]:
        with anyio.CancelScope(shield=True) as starting:  # or a cancellation could lose a process that has forked
            async with AsyncExitStack() as stack:
                watcher = await stack.enter_async_context(_watcher(mark))
                with ExitStack() as theirs:
                    pipes = [
                        Pipe.open(stack, theirs, writes=number == 0) if how == PIPE else (None, how)
                        for number, how in enumerate((stdin, PIPE, stderr))
                    ]
                    ours, (into, out, err) = zip(*pipes, strict=True)
                    leader = await anyio.open_process(
                        command, cwd=cwd, env=env, stdin=into, stdout=out, stderr=err, start_new_session=True
                    )
                process = Process(await stack.enter_async_context(leader), *ours)
                try:
                    if watcher is not None:
                        await watcher.send(b"%d\n" % process.pid)
                    starting.shield = False
                    yield process
                finally:
                    await _end_group(process)

    return await scope.enter(process_group)


async def run_process(
    command: Sequence[str | Path],
    *,
    timeout: float,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    merge: bool = False,
    limit: int = MAX_OUTPUT_BYTES,
) -> Finished:
    """Run `command` with no input, until it exits or `timeout` seconds pass, and end whatever it left running.

    Each stream keeps `limit` bytes, half from either end. With `merge`, errors go to `stdout` in the order written.
    It waits its turn if so many are running that descriptors could run out.
    """
    out, err, code = _Ends(limit), _Ends(limit), None
    async with _limiter(), Scope("process") as scope:
        process = await start_process(scope, command, cwd=cwd, env=env, stdin=DEVNULL, stderr=STDOUT if merge else PIPE)
        readers = [
            scope.spawn(ends.fill, pipe) for ends, pipe in ((out, process.stdout), (err, process.stderr)) if pipe
        ]

        async def drain(seconds: float) -> None:
            with anyio.move_on_after(seconds):
                for reader in readers:
                    await reader.join()

        with anyio.move_on_after(timeout):
            code = await process.wait()
            await drain(_LINGER)
        await _end_group(process)
        await drain(GRACE)  # only a process that left the group can still hold a pipe open
    return Finished(code, out.joined(), err.joined(), bool(out.dropped or err.dropped))


def _limiter() -> anyio.CapacityLimiter:
    import resource

    if (limiter := _runs.get(None)) is None:
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        limiter = anyio.CapacityLimiter(max(1, descriptors // _DESCRIPTORS_EACH) if descriptors > 0 else inf)
        _runs.set(limiter)
    return limiter


@asynccontextmanager
async def _watcher(mark: str) -> AsyncIterator[Pipe | None]:
    """A process that ends the group whose number it is sent, should we die in the block. It needs a shell."""
    if not os.path.exists("/bin/sh"):
        yield None
        return
    with ExitStack() as stack:
        with ExitStack() as theirs:
            lifeline, end = Pipe.open(stack, theirs, writes=True)
            command = ["/bin/sh", "-c", _WATCH, "plugscope-watcher", mark]
            env = {"PATH": os.environ.get("PATH", os.defpath)}
            watcher = await anyio.open_process(
                command, cwd="/", env=env, stdin=end, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True
            )
        async with watcher:
            try:
                yield lifeline
            finally:
                with suppress(ProcessLookupError):
                    watcher.kill()


class _Ends:
    """The start and the end of a stream."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._head, self._tail = bytearray(), bytearray()
        self.dropped = 0

    async def fill(self, stream: Pipe) -> None:
        async for chunk in stream:
            room = self._half - len(self._head)
            self._head += chunk[:room]
            self._tail += chunk[room:]
            excess = max(0, len(self._tail) - self._half)
            del self._tail[:excess]
            self.dropped += excess

    def joined(self) -> bytes:
        gap = f"\n[{self.dropped:,} bytes left out]\n" if self.dropped else ""
        return b"".join((self._head, gap.encode(), self._tail))


async def _end_group(process: Process) -> None:
    if not _signal_group(process, signal.SIGTERM):
        return
    try:
        with anyio.move_on_after(GRACE):
            # A stopped process acts on nothing until it is continued.
            while _signal_group(process, signal.SIGCONT) and not _only_zombies(process):
                await anyio.sleep(_POLL)
    finally:
        _signal_group(process, signal.SIGKILL)


def _only_zombies(process: Process) -> bool:
    """On Linux an orphan stays in its group until init reaps it, which in a container may be late or never."""
    if process.returncode is None or sys.platform != "linux":
        return False
    states = set()
    with suppress(FileNotFoundError):
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):  # it has just gone
                if os.getpgid(int(pid)) == process.pid:
                    states.add(Path("/proc", pid, "stat").read_bytes().rpartition(b") ")[2][:1])
    return states == {b"Z"}


def _signal_group(process: Process, number: signal.Signals) -> bool:
    """Whether the group still had a member."""
    if process.returncode is not None:
        with suppress(ProcessLookupError):
            os.getpgid(process.pid)
            return False  # the leader was reaped and its id is in use again, so any such group is a stranger's
    try:
        os.killpg(process.pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True
