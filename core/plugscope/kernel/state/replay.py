"""Builds a generation, by replaying its versions' transforms over empty domains."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, takewhile
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from plugscope_api.domain import PLAIN_TRANSFORM, Edit, is_callback
from plugscope_runtime.lowlevel import is_pending

from .generation import EMPTY, AnyDomain, Entry, Fault, Generation, Table
from .version import Transform, Version

A = TypeVar("A")
Prepare = Mapping[AnyDomain, Callable[[Any], Any]]
"""For some domains, a function that checks a record and works out what its calls need: an Entry's `prepared`."""
Caller = Callable[[AnyDomain, str, Callable[[Any], Any]], Awaitable[Any]]


class Checkpoints(NamedTuple):
    """Spares a run of builds, each with one more transform, from replaying all the earlier ones every time."""

    saved: dict[AnyDomain, Table]
    """Each domain as it stood after some of its first transforms. Building resumes from these, and updates them."""
    is_new: Callable[[Transform], bool]
    """What comes before the first such transform is saved."""


class Builder:
    """Builds one generation, replaying only the domains whose transforms or inputs differ from the previous one's."""

    def __init__(
        self,
        versions: Sequence[Version],
        given: Mapping[AnyDomain, Table],
        previous: Generation,
        reloads: Mapping[AnyDomain, int],
        prepare: Prepare,
        caller: Caller,
        checkpoints: Checkpoints | None,
    ) -> None:
        self._versions = versions
        self._given = given
        self._previous = previous
        self._reloads = reloads
        self._prepare = prepare
        self._caller = caller
        self._checkpoints = checkpoints
        self._transforms = _gather(version.transforms for version in versions)
        self._tables = dict(given)
        self._replaying: list[AnyDomain] = []

    def build(self, missing: Sequence[str]) -> Generation:
        for domain in self._transforms:
            self.table(domain)
        hooks = _gather(version.hooks for version in self._versions)
        ranks = dict(zip(self._versions, count()))
        providers = {key: version for version in self._versions for key in version.provided}
        return Generation(self._versions, self._tables, hooks, providers, self._given, missing, ranks)

    def table(self, domain: AnyDomain) -> Table:
        if domain in self._replaying:
            raise RuntimeError(f"domains read each other: {' -> '.join(d.name for d in (*self._replaying, domain))}")
        if domain not in self._tables:
            self._replaying.append(domain)
            try:
                self._tables[domain] = self._refresh(domain)
            finally:
                self._replaying.pop()
        return self._tables[domain]

    def _refresh(self, domain: AnyDomain) -> Table:
        old, reloads = self._previous[domain], self._reloads.get(domain, 0)
        transforms = self._transforms.get(domain, ())
        if not transforms:
            return EMPTY
        if self._stands(old, transforms, reloads):
            return old
        known = old if old.reloads == reloads else EMPTY  # on a reload, a record may have been changed in place
        replay = _Replay(domain, self.table, self._prepare.get(domain), partial(self._caller, domain), known)
        if self._checkpoints is not None and (whole := self._catch_up(domain, replay, transforms, self._checkpoints)):
            return whole
        for transform in transforms[len(replay.history) :]:
            replay.apply(transform)
        value: Table | _Replay = replay
        faults = replay.faults
        if domain.guarded and any(fault.owner.state != "starting" for fault in faults):
            value, faults = old, [*faults, *_left_out(domain, transforms, old, faults[0])]
        return Table(
            value.records,
            value.entries,
            value.default,
            transforms,
            reloads,
            replay.read,
            faults,
            value.history,
            value.authors,
        )

    def _catch_up(
        self, domain: AnyDomain, replay: _Replay, transforms: Sequence[Transform], checkpoints: Checkpoints
    ) -> Table | None:
        """Replay as far as the first new transform, from what was saved. With none new, give the finished table."""
        saved, reloads = checkpoints.saved.get(domain), self._reloads.get(domain, 0)
        if saved is not None and self._stands(saved, transforms[: len(saved.transforms)], reloads):
            if len(saved.transforms) == len(transforms):
                return saved  # the same object, so that what was saved of the domains that read it stands too
            replay.resume(saved)
        for transform in takewhile(lambda each: not checkpoints.is_new(each), transforms[len(replay.history) :]):
            replay.apply(transform)
        if replay.faults:
            return None
        saved = checkpoints.saved[domain] = replay.so_far(transforms, reloads)
        return saved if len(saved.transforms) == len(transforms) else None

    def _stands(self, table: Table, transforms: Sequence[Transform], reloads: int) -> bool:
        """Whether it was made by these transforms, from the inputs that they would have now."""
        return (
            table.transforms == transforms
            and table.reloads == reloads
            and all(other not in self._replaying and self.table(other) is seen for other, seen in table.read.items())
        )


def _left_out(domain: AnyDomain, transforms: Sequence[Transform], old: Table, cause: Fault) -> list[Fault]:
    """A domain that keeps its last good value takes no new transform, but for one that may mend it."""
    degraded = {fault.owner.id for fault in old.faults}
    error = RuntimeError(
        f"the {domain.name} domain takes no changes, because a transform of {cause.owner.id} raised {cause.error!r}"
    )
    return [Fault(new, error) for new in transforms if new not in old.transforms and new.owner.id not in degraded]


class _Replay:
    """One domain, as far as the transforms that have been applied."""

    def __init__(
        self,
        domain: AnyDomain,
        table_of: Callable[[AnyDomain], Table],
        prepare: Callable[[Any], Any] | None,
        caller: Callable[[str, Callable[[Any], Any]], Awaitable[Any]],
        known: Table,
    ) -> None:
        self._domain = domain
        self._table_of = table_of
        self._prepare = prepare
        self._caller = caller
        self._known = known
        self.records: dict[str, Any] = {}
        self.entries: dict[str, Entry] = {}
        self.default: str | None = None
        self.read: dict[AnyDomain, Table] = {}
        self.faults: list[Fault] = []
        self.history: list[tuple[Transform, Sequence[Edit]]] = []
        self.authors: set[Version] = set()

    def resume(self, table: Table) -> None:
        self.records, self.entries, self.default = {**table.records}, {**table.entries}, table.default
        self.read, self.history, self.authors = {**table.read}, [*table.history], {*table.authors}

    def so_far(self, transforms: Sequence[Transform], reloads: int) -> Table:
        records, entries, history = {**self.records}, {**self.entries}, [*self.history]
        applied = transforms[: len(history)]
        return Table(records, entries, self.default, applied, reloads, {**self.read}, (), history, {*self.authors})

    def apply(self, transform: Transform) -> None:
        owner, as_before = transform.owner, partial(_redo, edits=transform.edits)
        try:  # an exclusive plugin stays in the generation for a while after it has closed
            edits = self._run(owner, as_before if owner.stopped else transform.fn)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.faults.append(Fault(transform, error))
            self.records = {id: entry.record for id, entry in self.entries.items()}
            edits = self._run(owner, as_before)
        self.history.append((transform, edits))

    def _run(self, owner: Version, fn: Callable[[Any], Any]) -> list[Edit]:
        edits: list[Edit] = []
        read: list[Table] = []
        editor = self._domain.editor(self._domain, self.records, edits, partial(self._read, read), self.default)
        try:
            result = owner.call_plain(fn, editor)
        finally:
            editor._records = None
        if is_pending(result):
            getattr(result, "close", lambda: None)()
            raise TypeError(PLAIN_TRANSFORM)
        # Everything that can fail comes before the first change to the entries.
        touched = {edit.id: self._prepared(edit.id) for edit in edits if edit.id in self.records}
        authors = self._authors(owner, editor._seen, read) if touched else ()
        for verb, id, value in edits:
            if verb == "set_default":
                self.default = id
            elif verb == "remove":
                self.entries.pop(id, None)
            elif id in touched:
                entry, before = Entry(self.records[id], owner, authors, touched[id], self._caller), self.entries.get(id)
                if before is None or verb == "add":
                    self.entries[id] = entry
                elif any(map(is_callback, value.values())):
                    self.entries[id] = entry._replace(authors=self._joined(before.authors, authors))
                else:
                    self.entries[id] = entry._replace(owner=before.owner, authors=before.authors)
        return edits

    def _authors(self, owner: Version, seen: Collection[str] | None, read: Sequence[Table]) -> Collection[Version]:
        """Whose code a transform's records may reach: its own plugin's, and that in the records which it looked at."""
        self.authors.update([owner], *(table.authors for table in read))
        if seen is None or any(table.authors for table in read):
            return self.authors
        return self._joined((owner,), *(self.entries[id].authors for id in seen if id in self.entries))

    def _joined(self, *groups: Collection[Version]) -> Collection[Version]:
        """Their union. Where that would mean a copy of a large set for each record, all of the table's authors."""
        if any(isinstance(group, set) for group in groups):
            return self.authors
        return tuple({version: None for group in groups for version in group})

    def _prepared(self, id: str) -> Any:
        if self._prepare is None:
            return None
        record, known = self.records[id], self._known.entries.get(id)
        return known.prepared if known is not None and known.record is record else self._prepare(record)

    def _read(self, read: list[Table], domain: AnyDomain) -> Mapping[str, Any]:
        table = self.read[domain] = self._table_of(domain)
        read.append(table)
        return MappingProxyType(table.records)


def _redo(editor: Any, edits: Sequence[Edit]) -> None:
    for verb, id, value in edits:
        if verb == "update":
            with suppress(Exception):  # the record may have changed so that these fields no longer suit it
                editor._update(id, value)
        else:
            getattr(editor, verb)(value if verb == "add" else id)


def _gather(registrations: Iterable[Mapping[Any, list[A]]]) -> dict[Any, list[A]]:
    gathered: dict[Any, list[A]] = {}
    for by_key in registrations:
        for key, own in by_key.items():
            if key in gathered:
                gathered[key] += own
            elif own:
                gathered[key] = own.copy()
    return gathered
