"""Generation: a Location's plugin versions, records and hooks at one moment. Never changed once published."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from attrs import Factory, define, field

from plugscope_api import Domain, HookPoint
from plugscope_api.domain import Edit
from plugscope_runtime.lowlevel import CountedScope

from .history import Contents, Entry, History, Key, Step
from .version import Handler, Ranks, Transform, Version

A = TypeVar("A")
AnyDomain = Domain[Any, Any]

_MAX_DERIVED = 256
_NO_HISTORY = History()


class Fault(NamedTuple):
    """What a transform raised."""

    transform: Transform
    error: BaseException

    @property
    def owner(self) -> Version:
        """The version whose transform it is."""
        return self.transform.owner


@define(eq=False)
class Table:
    """One domain's records, and what they were replayed from."""

    records: Mapping[str, Any] = Factory(dict)
    entries: Mapping[str, Entry] = Factory(dict)
    default: str | None = None
    past: History = _NO_HISTORY
    read: Mapping[AnyDomain, Table | None] = Factory(dict)
    """The other domains, as its transforms found them."""
    faults: Sequence[Fault] = ()
    ran: Sequence[Step] = ()
    """The steps that were taken for this table, and ended well."""
    touched: Collection[str] = ()
    """The ids whose records may differ from those of the table before."""
    _derived: dict[object, Any] = field(init=False, factory=dict)

    @staticmethod
    def of(
        past: History,
        read: Mapping[AnyDomain, Table | None],
        faults: Sequence[Fault],
        ran: Sequence[Step],
        touched: Collection[str],
    ) -> Table:
        """The table that a finished History leaves."""
        records, entries = Contents(past, _record_of), Contents(past, _whole)
        return Table(records, entries, past.last(Key.DEFAULT), past, read, faults, ran, touched)

    @property
    def history(self) -> Iterator[tuple[Transform, Sequence[Edit]]]:
        """What each transform did to make these records."""
        return ((step.transform, step.edits) for step in self.past.steps)

    @cached_property
    def authors(self) -> Collection[Version]:
        """The authors of all its entries."""
        steps = [step for step in self.past.steps if step.left]
        read = {found for step in steps for found in step.found.values() if isinstance(found, Table)}
        return {step.transform.owner for step in steps}.union(*(table.authors for table in read))

    def authors_of(self, id: str) -> Collection[Version]:
        """The versions that a call on this record needs."""
        entry: Entry | None = self.past.last(id)
        return () if entry is None else entry.authors or self.authors

    def differs_from(self, before: Table) -> bool:
        """Whether it has other records, or another default, than the table that it follows."""
        ids = before.records if self is EMPTY else self.touched
        pairs = ((before.records.get(id), self.records.get(id)) for id in ids)
        return self.default != before.default or any(old is not new and old != new for old, new in pairs)

    def commit(self) -> None:
        """It is published, so these are the edits that a transform falls back on. A draft's never are."""
        for step in self.ran:
            step.transform.edits = step.edits

    def derive(self, key: object, make: Callable[[], A]) -> A:
        """Work something out from the records once, for as long as they stand."""
        if self is EMPTY:  # every Kernel shares it
            return make()
        if key not in self._derived:
            if len(self._derived) >= _MAX_DERIVED:  # keys come and go
                self._derived.clear()
            self._derived[key] = make()
        value: A = self._derived[key]
        return value


EMPTY = Table()


def _record_of(entry: Entry) -> Any:
    return entry.record


def _whole(entry: Entry) -> Entry:
    return entry


@define(eq=False)
class Generation:
    """The versions that serve together, in rank order, and what they have registered. `generation[D]` is a Table."""

    versions: Sequence[Version] = ()
    tables: Mapping[AnyDomain, Table] = Factory(dict)
    hooks: Mapping[HookPoint[Any], Sequence[Handler]] = Factory(dict)
    providers: Mapping[object, Version] = Factory(dict)
    """Who provides each service."""
    given: Mapping[AnyDomain, Table] = Factory(dict)
    """The domains that the kernel fills, such as config."""
    missing: Sequence[str] = ()
    """The required plugins that are not serving."""
    ranks: Ranks = Factory(dict)
    """Each version's place in `versions`."""
    number: int = 0
    stopped: frozenset[Version] = frozenset()
    """The versions whose code it leads to, and which it does not keep open: nothing may call them."""
    users: CountedScope = field(init=False)
    """Counts its leases. Set when it is published."""
    _owners: dict[HookPoint[Any], frozenset[Version]] = field(init=False, factory=dict)

    def __getitem__(self, domain: AnyDomain) -> Table:
        return self.tables.get(domain, EMPTY)

    @property
    def faults(self) -> list[Fault]:
        """What its transforms raised."""
        return [fault for table in self.tables.values() for fault in table.faults]

    def owners_at(self, point: HookPoint[Any]) -> Collection[Version]:
        """The versions that hook a point."""
        if point not in self.hooks:
            return ()
        if point not in self._owners:
            self._owners[point] = frozenset(handler.owner for handler in self.hooks[point])
        return self._owners[point]

    def reaches(self, version: Version) -> bool:
        """Whether it leads to a version's code. A guarded domain's last good value may do so after that has retired."""
        return version in self.ranks or any(version in table.authors for table in self.tables.values() if table.faults)
