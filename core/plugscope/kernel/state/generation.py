"""Generation: a Location's plugins, domains and hooks at one moment. Never changed once built."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count, takewhile
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from attrs import Factory, define

from plugscope_api import Domain, HookPoint
from plugscope_api.domain import Edit, is_callback
from plugscope_runtime.lowlevel import NO_SERVICES, ambient, is_pending

from .member import Handler, Member, Transform

A = TypeVar("A")
AnyDomain = Domain[Any, Any]
Prepare = Mapping[AnyDomain, Callable[[Any], Any]]

_MAX_DERIVED = 256
PLAIN_TRANSFORM = "a transform must be a plain function: do slow work in setup, and let the transform use the result"


class Entry(NamedTuple):
    record: Any
    owner: Member
    """Whose services its callbacks get: the plugin that added it, or that last replaced a callback."""
    prepared: Any
    """What the host works out once for a record, such as a tool's compiled schemas."""

    async def call(self, fn: Callable[[Any], Any]) -> Any:
        """Give `fn` the record, to run one of its callbacks as its plugin."""
        return await self.owner.invoke(fn, self.record)


class Fault(NamedTuple):
    transform: Transform
    error: BaseException

    @property
    def member(self) -> Member:
        return self.transform.member


@define(eq=False)
class Table:
    """One domain's records, and what they were replayed from."""

    records: Mapping[str, Any] = Factory(dict)
    entries: Mapping[str, Entry] = Factory(dict)
    default: str | None = None
    transforms: Sequence[Transform] = ()
    reloads: int = 0
    read: Mapping[AnyDomain, Table] = Factory(dict)
    faults: Sequence[Fault] = ()
    history: Sequence[tuple[Transform, Sequence[Edit]]] = ()
    """What each transform did to make these records."""
    _derived: dict[object, Any] = Factory(dict)

    def commit(self) -> None:
        """It is published, so these are the edits that a transform falls back on. A draft's never are."""
        faulty = {fault.transform for fault in self.faults}
        for transform, edits in self.history:
            if transform not in faulty:
                transform.edits = edits

    def derive(self, key: object, make: Callable[[], A]) -> A:
        """Work something out from the records once, for as long as they stand."""
        if self is _EMPTY:  # every Host shares it
            return make()
        if key not in self._derived:
            if len(self._derived) >= _MAX_DERIVED:  # keys come and go with sessions
                self._derived.clear()
            self._derived[key] = make()
        value: A = self._derived[key]
        return value


_EMPTY = Table()


@define(eq=False)
class Generation:
    members: Sequence[Member] = ()
    tables: Mapping[AnyDomain, Table] = Factory(dict)
    hooks: Mapping[HookPoint[Any], Sequence[Handler]] = Factory(dict)
    given: Mapping[AnyDomain, Table] = Factory(dict)
    """Domains that the host fills, such as config."""
    missing: Sequence[str] = ()
    """The required plugins that are not serving."""
    ranks: Mapping[Member, int] = Factory(dict)
    """Each member's place in `members`."""
    number: int = 0
    holders: int = 0
    """How many leases and running hooks have it pinned. The registry's bookkeeping, and no part of its value."""

    def __getitem__(self, domain: AnyDomain) -> Table:
        return self.tables.get(domain, _EMPTY)

    @property
    def faults(self) -> list[Fault]:
        return [fault for table in self.tables.values() for fault in table.faults]


class Shortcut(NamedTuple):
    """Spares a run of builds, each with one more transform, from replaying all the earlier ones every time."""

    saved: dict[AnyDomain, Table]
    """Each domain as it stood after some of its first transforms. Building resumes from these, and updates them."""
    is_new: Callable[[Transform], bool]
    """What comes before the first such transform is saved."""


class Builder:
    """Builds one generation, replaying only the domains whose transforms or inputs differ from the previous one's."""

    def __init__(
        self,
        members: Sequence[Member],
        given: Mapping[AnyDomain, Table],
        previous: Generation,
        reloads: Mapping[AnyDomain, int],
        prepare: Prepare,
        shortcut: Shortcut | None,
    ) -> None:
        self._members = members
        self._given = given
        self._previous = previous
        self._reloads = reloads
        self._prepare = prepare
        self._shortcut = shortcut
        self._transforms = _gather(member.transforms for member in members)
        self._tables = dict(given)
        self._replaying: list[AnyDomain] = []

    def build(self, missing: Sequence[str]) -> Generation:
        for domain in self._transforms:
            self.table(domain)
        hooks = _gather(member.hooks for member in self._members)
        ranks = dict(zip(self._members, count()))
        return Generation(self._members, self._tables, hooks, self._given, missing, ranks)

    def table(self, domain: AnyDomain) -> Table:
        if domain in self._replaying:
            raise RuntimeError(f"domains read each other: {' -> '.join(d.name for d in (*self._replaying, domain))}")
        if domain not in self._tables:
            self._replaying.append(domain)
            token = ambient.set(NO_SERVICES)
            try:
                self._tables[domain] = self._refresh(domain)
            finally:
                ambient.reset(token)
                self._replaying.pop()
        return self._tables[domain]

    def _refresh(self, domain: AnyDomain) -> Table:
        old, reloads = self._previous[domain], self._reloads.get(domain, 0)
        transforms = self._transforms.get(domain, ())
        if not transforms:
            return _EMPTY
        if self._stands(old, transforms, reloads):
            return old
        replay = _Replay(domain, self, self._prepare.get(domain), old)
        if self._shortcut is not None and (whole := self._catch_up(domain, replay, transforms, self._shortcut)):
            return whole
        for transform in transforms[len(replay.history) :]:
            replay.apply(transform)
        value: Table | _Replay = replay
        faults = replay.faults
        if domain.guarded and any(fault.member.state != "starting" for fault in faults):
            value, faults = old, [*faults, *_left_out(domain, transforms, old, faults[0])]
        return Table(
            value.records, value.entries, value.default, transforms, reloads, replay.read, faults, value.history
        )

    def _catch_up(
        self, domain: AnyDomain, replay: _Replay, transforms: Sequence[Transform], shortcut: Shortcut
    ) -> Table | None:
        """Replay as far as the first new transform, from what was saved. With none new, give the finished table."""
        saved, reloads = shortcut.saved.get(domain), self._reloads.get(domain, 0)
        if saved is not None and self._stands(saved, transforms[: len(saved.transforms)], reloads):
            if len(saved.transforms) == len(transforms):
                return saved  # the same object, so that what was saved of the domains that read it stands too
            replay.resume(saved)
        for transform in takewhile(lambda each: not shortcut.is_new(each), transforms[len(replay.history) :]):
            replay.apply(transform)
        if replay.faults:
            return None
        saved = shortcut.saved[domain] = replay.so_far(transforms, reloads)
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
    degraded = {fault.member.id for fault in old.faults}
    error = RuntimeError(
        f"the {domain.name} domain takes no changes, because a transform of {cause.member.id} raised {cause.error!r}"
    )
    return [Fault(new, error) for new in transforms if new not in old.transforms and new.member.id not in degraded]


class _Replay:
    def __init__(self, domain: AnyDomain, builder: Builder, prepare: Callable[[Any], Any] | None, old: Table) -> None:
        self._domain = domain
        self._builder = builder
        self._prepare = prepare
        self._old = old
        self.records: dict[str, Any] = {}
        self.entries: dict[str, Entry] = {}
        self.default: str | None = None
        self.read: dict[AnyDomain, Table] = {}
        self.faults: list[Fault] = []
        self.history: list[tuple[Transform, Sequence[Edit]]] = []

    def resume(self, table: Table) -> None:
        self.records, self.entries, self.default = {**table.records}, {**table.entries}, table.default
        self.read, self.history = {**table.read}, [*table.history]

    def so_far(self, transforms: Sequence[Transform], reloads: int) -> Table:
        applied = transforms[: len(self.history)]
        return Table(
            {**self.records}, {**self.entries}, self.default, applied, reloads, {**self.read}, (), [*self.history]
        )

    def apply(self, transform: Transform) -> None:
        try:
            edits = self._run(transform.member, transform.fn)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.faults.append(Fault(transform, error))
            self.records = {id: entry.record for id, entry in self.entries.items()}
            edits = self._run(transform.member, lambda editor: _redo(editor, transform.edits))
        self.history.append((transform, edits))

    def _run(self, member: Member, fn: Callable[[Any], Any]) -> list[Edit]:
        edits: list[Edit] = []
        editor = self._domain.editor(self._domain, self.records, edits, self._read, self.default)
        try:
            result = fn(editor)
        finally:
            editor._records = None
        if result is not None and is_pending(result):
            getattr(result, "close", lambda: None)()
            raise TypeError(PLAIN_TRANSFORM)
        # Everything that can fail comes before the first change to the entries.
        touched = {edit.id: self._prepared(edit.id) for edit in edits if edit.id in self.records}
        for verb, id, value in edits:
            if verb == "set_default":
                self.default = id
            elif verb == "remove":
                self.entries.pop(id, None)
            elif id in touched:
                before = self.entries.get(id)
                if before is None or verb == "add" or any(map(is_callback, value.values())):
                    self.entries[id] = Entry(self.records[id], member, touched[id])
                else:
                    self.entries[id] = Entry(self.records[id], before.owner, touched[id])
        return edits

    def _prepared(self, id: str) -> Any:
        if self._prepare is None:
            return None
        record, old = self.records[id], self._old.entries.get(id)
        return old.prepared if old is not None and old.record is record else self._prepare(record)

    def _read(self, domain: AnyDomain) -> Mapping[str, Any]:
        table = self.read[domain] = self._builder.table(domain)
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
