"""Builder: makes a generation from the one before it, at the cost of what differs."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import compress, count
from operator import is_not
from typing import Any, NamedTuple, TypeVar

from attrs import evolve

from plugscope_api import HookPoint

from .generation import EMPTY, AnyDomain, Fault, Generation, Table
from .replay import ReadInACircle, Replay
from .version import Handler, Ranks, Transform, Version, place_of

K = TypeVar("K")
A = TypeVar("A")
Prepare = Mapping[AnyDomain, Callable[[Any], Any]]
"""For some domains, a function that checks a record and works out what its calls need: an Entry's `prepared`."""
Caller = Callable[[AnyDomain, str, Callable[[Any], Any]], Awaitable[Any]]


class Draft(NamedTuple):
    """A domain as a plugin last read it in its setup. The next such read starts from here."""

    table: Table
    versions: Sequence[Version]
    ranks: Ranks
    stale: set[Transform]
    """Those registered or disposed of since; and the reader's own, which may do otherwise once its setup is over."""


class Builder:
    """Builds the generation of some `versions`. Of the `previous` one, it keeps all that would come out the same."""

    def __init__(
        self,
        previous: Generation,
        versions: Sequence[Version],
        given: Mapping[AnyDomain, Table],
        prepare: Prepare,
        caller: Caller,
    ) -> None:
        self._previous = previous
        self._versions = versions
        self._given = given
        self._prepare = prepare
        self._caller = caller
        self._ranks = previous.ranks if versions is previous.versions else dict(zip(versions, count()))
        self._went, self._came = _difference(previous.versions, versions, previous.ranks, self._ranks)
        self._reloaded: Collection[AnyDomain] = ()
        self._drafts: dict[AnyDomain, Draft] = {}
        self._reader: Version | None = None
        self._tables = dict(given)
        self._replaying: list[AnyDomain] = []
        self._met_a_circle = False

    @cached_property
    def _transforms(self) -> dict[AnyDomain, dict[Transform, None]]:
        """Those that have come or gone."""
        return _gather(version.transforms for version in (*self._went, *self._came))

    @cached_property
    def _handlers(self) -> dict[HookPoint[Any], dict[Handler, None]]:
        return _gather(version.hooks for version in (*self._went, *self._came))

    def changing(self, registered: Transform | Handler) -> Builder:
        """Take in what a version of both generations has registered, or disposed of."""
        if isinstance(registered, Transform):
            self._transforms[registered.domain] = {registered: None}
        else:
            self._handlers[registered.point] = {registered: None}
        return self

    def reloading(self, domain: AnyDomain) -> Builder:
        """Run every transform of a domain, whatever it would find."""
        self._reloaded = (domain,)
        return self

    def drafting(self, drafts: dict[AnyDomain, Draft], reader: Version) -> Builder:
        """Build for a plugin's setup to read, and not to be published. It uses the `drafts`, and updates them."""
        self._drafts, self._reader = drafts, reader
        return self

    def build(self, missing: Sequence[str]) -> Generation:
        """The generation, without the `missing` required plugins."""
        for domain in (*self._previous.tables, *self._transforms):
            self.table(domain)
        if self._met_a_circle:  # who is at fault depends on where the replay began, so begin as a cold start would
            every = [each for version in self._versions for own in version.transforms.values() for each in own]
            every.sort(key=partial(place_of, ranks=self._ranks))
            self._tables, self._reloaded = dict(self._given), dict.fromkeys(each.domain for each in every)
            for domain in self._reloaded:
                self.table(domain)
        tables = {domain: table for domain, table in self._tables.items() if table is not EMPTY}
        return Generation(self._versions, tables, self._hooks(), self._providers(), self._given, missing, self._ranks)

    def table(self, domain: AnyDomain) -> Table:
        """One domain of the generation."""
        if domain in self._replaying:
            self._met_a_circle = True
            raise ReadInACircle(f"domains read each other: {' -> '.join(d.name for d in (*self._replaying, domain))}")
        if domain not in self._tables:
            self._replaying.append(domain)
            try:
                self._tables[domain] = self._refresh(domain)
            finally:
                self._replaying.pop()
        return self._tables[domain]

    def _refresh(self, domain: AnyDomain) -> Table:
        old = self._previous[domain]
        if (draft := self._drafts.get(domain)) is None:
            table = self._replay(domain, old, self._previous.ranks, self._transforms.get(domain, ()))
        else:
            went, came = _difference(draft.versions, self._versions, draft.ranks, self._ranks)
            changed = draft.stale.union(*(version.transforms.get(domain, ()) for version in (*went, *came)))
            table = self._replay(domain, draft.table, draft.ranks, changed)
        if self._reader is not None:
            self._drafts[domain] = Draft(table, self._versions, self._ranks, {*self._reader.transforms.get(domain, ())})
        if table is not old and domain.guarded and any(fault.owner.state != "starting" for fault in table.faults):
            faults = [*table.faults, *self._left_out(domain, table.faults[0])]
            return evolve(old, read=table.read, faults=faults, ran=(), touched=())
        return table

    def _replay(self, domain: AnyDomain, base: Table, base_ranks: Ranks, changed: Collection[Transform]) -> Table:
        reloaded = domain in self._reloaded
        if not changed and not reloaded and all(self._is_still(other, seen) for other, seen in base.read.items()):
            return base
        # On a reload, a record may have been changed in place.
        prepare = partial(_prepared, self._prepare.get(domain), EMPTY if reloaded else base)
        if whole := reloaded or bool(base.faults):  # any change gives a transform that raised another try
            changed = [each for version in self._versions for each in version.transforms.get(domain, ())]
        replay = Replay(EMPTY if whole else base, self._ranks, self.table, prepare, partial(self._caller, domain))
        table = replay.run(changed, base_ranks)
        if not table.past.steps:
            return EMPTY
        return evolve(table, touched=[*base.records, *table.touched]) if whole else table

    def _is_still(self, domain: AnyDomain, seen: Table | None) -> bool:
        return domain not in self._replaying and self.table(domain) is seen

    def _left_out(self, domain: AnyDomain, cause: Fault) -> list[Fault]:
        """A domain that keeps its last good value takes no new transform, but for one that may mend it."""
        degraded = {fault.owner.id for fault in self._previous[domain].faults}
        error = RuntimeError(
            f"the {domain.name} domain takes no changes, because a transform of {cause.owner.id} raised {cause.error!r}"
        )
        moved = {*self._went}
        new = (each for each in self._transforms.get(domain, ()) if each.is_in(self._ranks) and each.owner not in moved)
        return [Fault(each, error) for each in new if each.owner.id not in degraded]

    def _hooks(self) -> Mapping[HookPoint[Any], Sequence[Handler]]:
        hooks, before = dict(self._previous.hooks), self._previous.ranks
        old_place, new_place = partial(place_of, ranks=before), partial(place_of, ranks=self._ranks)
        for point, changed in self._handlers.items():
            handlers = hooks[point] = [*hooks.get(point, ())]
            for each in changed:
                if each.owner in before:
                    index = bisect_left(handlers, old_place(each), key=old_place)
                    if each in handlers[index : index + 1]:
                        del handlers[index]
            for each in changed:
                if each.is_in(self._ranks):
                    insort(handlers, each, key=new_place)
            if not handlers:
                del hooks[point]
        return hooks

    def _providers(self) -> Mapping[object, Version]:
        if not any(version.provided for version in (*self._went, *self._came)):
            return self._previous.providers
        providers = dict(self._previous.providers)
        for key in (key for version in self._went for key in version.provided):
            del providers[key]
        return providers | {key: version for version in self._came for key in version.provided}


def _difference(
    old: Sequence[Version], new: Sequence[Version], old_ranks: Ranks, new_ranks: Ranks
) -> tuple[Sequence[Version], Sequence[Version]]:
    """The versions that went, and those that came. Those that have changed places did both."""
    if old is new:
        return (), ()
    start = _alike(old, new, min(len(old), len(new)))
    end = _alike(reversed(old[start:]), reversed(new[start:]), min(len(old), len(new)) - start)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if [*filter(new_ranks.__contains__, old)] != [*filter(old_ranks.__contains__, new)]:
        return old, new
    return [each for each in old if each not in new_ranks], [each for each in new if each not in old_ranks]


def _alike(old: Iterable[Version], new: Iterable[Version], most: int) -> int:
    """For how long they are the same."""
    return next(compress(count(), map(is_not, old, new)), most)


def _prepared(prepare: Callable[[Any], Any] | None, known: Table, record: Any) -> Any:
    if prepare is None:
        return None
    entry = known.entries.get(record.id)
    return entry.prepared if entry is not None and entry.record is record else prepare(record)


def _gather(registrations: Iterable[Mapping[K, Mapping[A, None]]]) -> dict[K, dict[A, None]]:
    gathered: dict[K, dict[A, None]] = {}
    for by_key in registrations:
        for key, own in by_key.items():
            gathered.setdefault(key, {}).update(own)
    return gathered
