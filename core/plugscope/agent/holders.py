"""Names the process that holds a row, so that another on its machine can tell at once that it has died."""

from __future__ import annotations

import os
import socket
import time
from functools import cache
from pathlib import Path


def new_holder() -> str:
    """A new name for this process as the holder of one claim."""
    return f"{os.urandom(10).hex()} {os.getpid()} {_machine()}"


def is_dead(holder: str, expires: float) -> bool:
    """Whether its claim has run out, or it is known to have exited."""
    if expires <= time.time():
        return True
    _, pid, machine = holder.split(" ", 2)
    if os.name != "posix" or machine != _machine():
        return False
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


@cache
def _machine() -> str:
    """Equal for two processes only if a process id means the same to both. Cloned machines share a host name."""
    namespace, boot = Path("/proc/self/ns/pid"), Path("/proc/sys/kernel/random/boot_id")
    if namespace.exists() and boot.exists():
        return f"{socket.gethostname()}/{namespace.stat().st_ino}/{boot.read_text().strip()}"
    return socket.gethostname()
