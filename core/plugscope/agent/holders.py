"""Who holds a row of the store, and until when. A row is a turn's claim, or a question that waits."""

from __future__ import annotations

import os
import socket
import time
from functools import cache
from pathlib import Path

NOBODY = ""
"""The holder of a row that no worker keeps alive. It expires NEVER while it waits, and is DUE when it need not."""
NEVER = 1e18
DUE = 0.0
UNCLAIMED = "unclaimed"
"""The topic by which workers are told that a turn is due."""
WAKE = f"expires = CASE WHEN holder = '{NOBODY}' THEN {DUE} ELSE expires END"
"""An assignment that makes a claim due if nobody holds it. It locks the claim either way."""


def new_holder() -> str:
    """A new name for this process as the holder of one row."""
    return f"{os.urandom(10).hex()} {os.getpid()} {_machine()}"


def is_dead(holder: str, expires: float) -> bool:
    """Whether its time has run out, or it is known to have exited."""
    return expires <= time.time() or has_exited(holder)


def has_exited(holder: str) -> bool:
    """Whether it was a process on this machine, which is no longer there."""
    if holder == NOBODY:
        return False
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
