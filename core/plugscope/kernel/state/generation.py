"""Generation: a Location's plugin versions, records and hooks at one moment. Never changed once published."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from attrs import Factory, define, field

from plugscope_api import Domain, HookPoint
from plugscope_api.domain import Edit
from plugscope_runtime.lowlevel import CountedScope

from .version import Handler, Transform, Version

A = TypeVar("A")
AnyDomain = Domain[Any, Any]

_MAX_DERIVED = 256


class Entry(NamedTuple):
    """A record of a domain, and the plugins behind it."""

    record: Any
    owner: Version
    """Whose services its callbacks get: the plugin that added it, or that last replaced a callback."""
    authors: Collection[Version]
    """Every plugin whose code its callbacks may reach, as when one has wrapped another's."""
    prepared: Any
    """What an extension works out once for a record, such as a tool's compiled schemas."""
    caller: Callable[[str, Callable[[Any], Any]], Awaitable[Any]]

    def call(self, fn: Callable[[Any], Any]) -> Awaitable[Any]:
        """Give `fn` the record, to run one of its callbacks as its plugin. See `Registry.call`."""
        return self.caller(self.record.id, fn)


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
    transforms: Sequence[Transform] = ()
    reloads: int = 0
    read: Mapping[AnyDomain, Table] = Factory(dict)
    faults: Sequence[Fault] = ()
    history: Sequence[tuple[Transform, Sequence[Edit]]] = ()
    """What each transform did to make these records."""
    authors: Collection[Version] = ()
    """The authors of all its entries."""
    _derived: dict[object, Any] = Factory(dict)

    def authors_of(self, id: str) -> Collection[Version]:
        """The versions that a call on this record needs."""
        return () if (entry := self.entries.get(id)) is None else entry.authors

    def commit(self) -> None:
        """It is published, so these are the edits that a transform falls back on. A draft's never are."""
        faulty = {fault.transform for fault in self.faults}
        for transform, edits in self.history:
            if transform not in faulty:
                transform.edits = edits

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
    ranks: Mapping[Version, int] = Factory(dict)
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
