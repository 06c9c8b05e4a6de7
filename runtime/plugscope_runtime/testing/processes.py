"""Detects child processes. One counts until it has ended and been waited for. Its arguments may hold a secret."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.process import BaseProcess
from typing import Any

from ..tracing import tracer
from .blocks import Thing, attempt, note, setting
from .sockets import close
from .spies import spy


def _exists(pid: int) -> bool:
    """Without reaping it, which would take its exit code from whoever waits for it."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


@spy(subprocess.Popen, "__init__")
def _popen(start: Callable[..., None], process: Any, *args: Any, **options: Any) -> None:
    attempt("subprocess")
    start(process, *args, **options)

    def is_alive() -> bool:
        return process.returncode is None and (process.poll() is None if sys.platform == "win32" else _exists(pid))

    def kill() -> None:
        process.kill()
        process.wait()
        for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
            close(pipe)

    note(Thing("subprocess", pid := process.pid, id(process), is_alive, kill, lingers=True))


@spy(BaseProcess, "start")
def _process(start: Callable[..., None], process: Any) -> None:
    attempt("subprocess")
    with setting(tracer, None):  # its pipes are multiprocessing's, which closes them when the object is dropped
        start(process)

    def is_alive() -> bool:
        with suppress(ValueError):  # it has been closed
            return bool(process.is_alive() if sys.platform == "win32" else _exists(process.pid))
        return False

    def kill() -> None:
        process.kill()
        process.join()

    note(Thing("subprocess", process.pid, id(process), is_alive, kill, lingers=True))


@spy(os, "fork", "posix_spawn", "posix_spawnp")
def _fork(fork: Callable[..., int], *args: Any, **options: Any) -> int:
    pid = fork(*args, **options)

    def kill() -> None:
        if os.waitpid(pid, os.WNOHANG)[0] == 0:  # which raises unless it is still our child
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)

    if pid:
        note(Thing("subprocess", pid, ("pid", pid), lambda: _exists(pid), kill, lingers=True))
    return pid
