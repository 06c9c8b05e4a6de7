"""Replay: brings one domain up to date, by running the transforms that are new or would not find what they found."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from heapq import heappop, heappush
from typing import Any

from plugscope_api import Domain

from .editing import Surroundings, take_step
from .generation import AnyDomain, Fault, Table
from .history import Entry, History, Key, Step, fold, index_in
from .version import Ranks, Transform, place_of


class ReadInACircle(RuntimeError):
    """A transform read a domain that is waiting for its own."""


class Replay:
    """Makes the Table that running every transform over an empty domain would, starting from an earlier one."""

    def __init__(
        self,
        base: Table,
        ranks: Ranks,
        table_of: Callable[[AnyDomain], Table],
        prepare: Callable[[Any], Any],
        caller: Callable[[str, Callable[[Any], Any]], Awaitable[Any]],
    ) -> None:
        self._base = base
        self._ranks = ranks
        self._table_of = table_of
        self._prepare = prepare
        self._caller = caller
        self._history = History(base.past)
        self._due: dict[tuple[int, int], Transform] = {}
        self._places: list[tuple[int, int]] = []  # those of `_due`, as a heap
        self._read: dict[AnyDomain, Table | None] = {}
        self._touched: list[str] = []
        self._listed: dict[str, Entry] = {}  # what the first `_folded` steps leave
        self._folded = 0

    def run(self, changed: Collection[Transform], base_ranks: Ranks) -> Table:
        """`changed` are the transforms that have come or gone since the base, or are to run again in any case."""
        history, ranks, ran, faults = self._history, self._ranks, [], []
        around = Surroundings(self._find, self._entries_before, self._prepare, self._caller)
        for transform in changed:
            if (step := history.step_of(transform, base_ranks)) is not None:
                self._drop(step, base_ranks)
        self._check(changed)
        self._check(step.transform for domain in self._base.read for step in history.on(domain)[:1])
        while self._places:
            transform = self._due.pop(heappop(self._places))
            if (step := history.step_of(transform, ranks)) is not None:
                if self._stands(step):
                    continue
                self._drop(step, ranks)
            step, error = take_step(transform, around)
            self._note(step, ranks)
            history.insert(step, ranks)
            if error is None:
                ran.append(step)
            else:
                faults.append(Fault(transform, error))
        return Table.of(history, self._read, faults, ran, self._touched)

    def _check(self, transforms: Iterable[Transform]) -> None:
        """See in its turn whether each has to run, unless it has gone."""
        for transform in transforms:
            if transform.is_in(self._ranks) and (place := place_of(transform, self._ranks)) not in self._due:
                self._due[place] = transform
                heappush(self._places, place)

    def _drop(self, step: Step, ranks: Ranks) -> None:
        self._history.remove(step, ranks)
        self._note(step, ranks)

    def _note(self, step: Step, ranks: Ranks) -> None:
        self._touched += (*step.removed, *step.left)
        self._check(self._history.following(step, ranks))

    def _stands(self, step: Step) -> bool:
        try:
            return all(self._find(step.transform, key) is found for key, found in step.found.items())
        except ReadInACircle:
            return False

    def _find(self, transform: Transform, key: object) -> Any:
        if isinstance(key, Domain):
            self._read[key] = None  # and so it stays, if the two read each other
            table = self._read[key] = self._table_of(key)
            return table
        return None if key is Key.LIST else self._history.before(transform, key, self._ranks)

    def _entries_before(self, transform: Transform) -> Mapping[str, Entry]:
        steps = self._history.steps
        start, self._folded = self._folded, index_in(steps, transform, self._ranks)
        return fold(steps[start : self._folded], self._listed)
