"""History: what each transform of a domain found and what it left, in order. A domain's records follow from that."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import (
    Awaitable,
    Callable,
    Collection,
    ItemsView,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    ValuesView,
)
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from attrs import define

from plugscope_api.domain import Edit

from .version import Ranks, Transform, Version, place_of

A = TypeVar("A")


class Entry(NamedTuple):
    """A record of a domain, and the plugins behind it."""

    record: Any
    owner: Version
    """Whose services its callbacks get: the plugin that added it, or that last replaced a callback."""
    authors: Collection[Version] | None
    """Every plugin whose code its callbacks may reach, as when one has wrapped another's. None for all the table's."""
    prepared: Any
    """What an extension works out once for a record, such as a tool's compiled schemas."""
    caller: Callable[[str, Callable[[Any], Any]], Awaitable[Any]]

    def call(self, fn: Callable[[Any], Any]) -> Awaitable[Any]:
        """Give `fn` the record, to run one of its callbacks as its plugin. See `Registry.call`."""
        return self.caller(self.record.id, fn)


class Key(Enum):
    """What a transform can look at, beside a record by its id and another Domain."""

    DEFAULT = auto()
    LIST = auto()

    __hash__ = object.__hash__


@define(eq=False)
class Step:
    """One run of a transform. Run again on what it `found`, it would do the same."""

    transform: Transform
    found: Mapping[object, Any]
    """All that it looked at or touched, in that order: an id's Entry or None, a Domain's Table, or a Key's value."""
    edits: Sequence[Edit]
    removed: Collection[str]
    left: Mapping[str, Entry]
    """The entries that it added or updated. One that it also `removed` has moved to the end."""
    default: str | None

    def after(self, key: Any) -> Any:
        """What the next transform finds under one of the keys in `found`."""
        if key in self.left:
            return self.left[key]
        return None if key in self.removed else self.default if key is Key.DEFAULT else self.found[key]


class History:
    """A domain's `steps` in rank order, and the same for each key. It starts as a copy of `base`, which stays as is."""

    def __init__(self, base: History | None = None) -> None:
        self.steps: list[Step] = [] if base is None else base.steps.copy()
        self._by_key: dict[object, tuple[Step, ...]] = {} if base is None else base._by_key.copy()

    def on(self, key: object) -> tuple[Step, ...]:
        """The steps that looked at a key, or touched it."""
        return self._by_key.get(key, ())

    def last(self, key: object) -> Any:
        """What all the steps leave under a key."""
        return steps[-1].after(key) if (steps := self._by_key.get(key)) else None

    def before(self, transform: Transform, key: object, ranks: Ranks) -> Any:
        """What a transform finds under a key."""
        steps = self.on(key)
        return steps[index - 1].after(key) if (index := index_in(steps, transform, ranks)) else None

    def step_of(self, transform: Transform, ranks: Ranks) -> Step | None:
        """The step of a transform, if it has one."""
        index = index_in(self.steps, transform, ranks) if transform.owner in ranks else len(self.steps)
        return self.steps[index] if index < len(self.steps) and self.steps[index].transform is transform else None

    def following(self, step: Step, ranks: Ranks) -> Iterator[Transform]:
        """For a step that is not in it: the next transform to see each thing that the step may change."""
        for key in (*step.found, Key.LIST):
            if (index := index_in(steps := self.on(key), step.transform, ranks)) < len(steps):
                yield steps[index].transform

    def insert(self, step: Step, ranks: Ranks) -> None:
        """Put a step in its place."""
        self.steps.insert(index_in(self.steps, step.transform, ranks), step)
        for key in step.found:
            index = index_in(steps := self.on(key), step.transform, ranks)
            self._by_key[key] = (*steps[:index], step, *steps[index:])

    def remove(self, step: Step, ranks: Ranks) -> None:
        """Take a step out."""
        del self.steps[index_in(self.steps, step.transform, ranks)]
        for key in step.found:
            index = index_in(steps := self._by_key.pop(key), step.transform, ranks)
            if len(steps) > 1:
                self._by_key[key] = steps[:index] + steps[index + 1 :]


def index_in(steps: Sequence[Step], transform: Transform, ranks: Ranks) -> int:
    """How many of these steps come before a transform."""
    if not steps:
        return 0
    place = place_of(transform, ranks)
    if place_of(steps[-1].transform, ranks) < place:  # as always, when a whole domain is replayed
        return len(steps)
    return bisect_left(steps, place, key=lambda step: place_of(step.transform, ranks))


def fold(steps: Iterable[Step], entries: dict[str, Entry]) -> dict[str, Entry]:
    """Apply steps to some entries, which stay in the order in which they were added."""
    for step in steps:
        for id in step.removed:
            entries.pop(id, None)
        entries.update(step.left)
    return entries


class Contents(Mapping[str, A]):
    """What a finished History holds, as `pick` gives it of each Entry. Only iterating puts it in order."""

    def __init__(self, history: History, pick: Callable[[Entry], A]) -> None:
        self._history = history
        self._pick = pick

    @cached_property
    def _in_order(self) -> dict[str, A]:
        return {id: self._pick(entry) for id, entry in fold(self._history.steps, {}).items()}

    def get(self, id: str, default: Any = None) -> Any:
        return default if (entry := self._history.last(id)) is None else self._pick(entry)

    def __getitem__(self, id: str) -> A:
        if (entry := self._history.last(id)) is None:
            raise KeyError(id)
        return self._pick(entry)

    def __iter__(self) -> Iterator[str]:
        return iter(self._in_order)

    def __len__(self) -> int:
        return len(self._in_order)

    def values(self) -> ValuesView[A]:
        return self._in_order.values()

    def items(self) -> ItemsView[str, A]:
        return self._in_order.items()
