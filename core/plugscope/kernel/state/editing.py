"""Runs one transform, and notes what it finds and what it does."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

from plugscope_api.domain import PLAIN_TRANSFORM, Edit, is_callback
from plugscope_runtime.lowlevel import is_pending

from .generation import AnyDomain, Table
from .history import Entry, Key, Step
from .version import Transform, Version


class Surroundings(NamedTuple):
    """What a transform runs in."""

    find: Callable[[Transform, object], Any]
    """What it finds under a key. See `Step.found`."""
    entries: Callable[[Transform], Mapping[str, Entry]]
    """All that the transforms before it have left."""
    prepare: Callable[[Any], Any]
    caller: Callable[[str, Callable[[Any], Any]], Awaitable[Any]]


def take_step(transform: Transform, around: Surroundings) -> tuple[Step, BaseException | None]:
    """Run a transform. If it raises, its last good edits are made in its place, and the error is given too."""
    as_before = partial(_redo, edits=transform.edits)
    try:  # an exclusive plugin stays in the generation for a while after it has closed
        return _Run(transform, around).step(as_before if transform.owner.stopped else transform.fn), None
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return _Run(transform, around).step(as_before), error


class _Run:
    """The records behind one editor: those that it finds, under its own changes."""

    def __init__(self, transform: Transform, around: Surroundings) -> None:
        self._transform = transform
        self._around = around
        self._found: dict[object, Any] = {}
        self._removed: dict[str, None] = {}
        self._written: dict[str, Any] = {}

    def get(self, id: str) -> Any:
        if id in self._written:
            return self._written[id]
        return None if id in self._removed or (entry := self._find(id)) is None else entry.record

    def values(self) -> Iterable[Any]:
        self._found[Key.LIST] = True
        before = self._around.entries(self._transform).items()
        return ({id: entry.record for id, entry in before if id not in self._removed} | self._written).values()

    def __setitem__(self, id: str, record: Any) -> None:
        self._find(id)
        self._written[id] = record

    def pop(self, id: str, default: None) -> None:
        self._find(id)
        self._removed[id] = None
        self._written.pop(id, None)

    def step(self, fn: Callable[[Any], Any]) -> Step:
        transform, default = self._transform, self._around.find(self._transform, Key.DEFAULT)
        edits: list[Edit] = []
        editor = transform.domain.editor(transform.domain, self, edits, self._read, default)
        try:
            result = transform.owner.call_plain(fn, editor)
        finally:
            editor._records = None
        if is_pending(result):
            getattr(result, "close", lambda: None)()
            raise TypeError(PLAIN_TRANSFORM)
        found = {Key.DEFAULT: default, **self._found} if editor._used_default else self._found
        left = self._entries(edits, self._authors(editor._seen))
        return Step(transform, found, edits, (*self._removed,), left, editor._default)

    def _entries(self, edits: Sequence[Edit], authors: Collection[Version] | None) -> dict[str, Entry]:
        owner, (_, _, prepare, caller) = self._transform.owner, self._around
        left = {id: Entry(record, owner, authors, prepare(record), caller) for id, record in self._written.items()}
        renewed = {*self._removed, *(edit.id for edit in edits if edit.verb == "add")}
        recoded = {id for verb, id, fields in edits if verb == "update" and any(map(is_callback, fields.values()))}
        for id, entry in left.items():
            if id not in renewed and (before := self._found[id]) is not None:
                if id in recoded:
                    left[id] = entry._replace(authors=_joined([before.authors, authors]))
                else:
                    left[id] = entry._replace(owner=before.owner, authors=before.authors)
        return left

    def _authors(self, seen: Collection[str] | None) -> Collection[Version] | None:
        """Whose code its records may reach: its own plugin's, and that in the records which it looked at."""
        if seen is None or any(isinstance(each, Table) and each.authors for each in self._found.values()):
            return None
        return _joined([(self._transform.owner,), *(entry.authors for id in seen if (entry := self._found[id]))])

    def _find(self, key: object) -> Any:
        if key not in self._found:
            self._found[key] = self._around.find(self._transform, key)
        return self._found[key]

    def _read(self, domain: AnyDomain) -> Mapping[str, Any]:
        self._found.setdefault(domain, None)  # and so it stays, if the two read each other
        table = self._found[domain] = self._around.find(self._transform, domain)
        return MappingProxyType(table.records)


def _joined(groups: Sequence[Collection[Version] | None]) -> Collection[Version] | None:
    return None if None in groups else tuple({version: None for group in groups for version in group or ()})


def _redo(editor: Any, edits: Sequence[Edit]) -> None:
    for verb, id, value in edits:
        if verb == "update":
            with suppress(Exception):  # the record may have changed so that these fields no longer suit it
                editor._update(id, value)
        else:
            getattr(editor, verb)(value if verb == "add" else id)
