"""What the domains of backends have in common."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from plugscope.kernel import Entry, Table, current_lease
from plugscope_api import Domain
from plugscope_api.lowlevel import suggest


def leased(domain: Domain[Any, Any]) -> Table:
    """A domain as the running operation holds it, so that its backends stay open until the operation ends."""
    lease = current_lease.get()
    assert lease is not None, "every operation runs under a lease"
    return lease.generation[domain]


def choose(table: Table, id: str | None, kind: str, error: type[Exception]) -> Entry:
    """The one named, else the default, else the last added. A name that is missing is never made good with another."""
    entries: Mapping[str, Entry] = table.entries
    if id is None:
        id = table.default or next(reversed([*entries]), None)
    if id is None:
        raise error(f"There is no {kind}. Add one in config or with a plugin.")
    if id not in entries:
        raise error(f"There is no {kind} {id!r}.{suggest(id, [*entries])}")
    return entries[id]
