"""Walking a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

A = TypeVar("A")


def reachable(first: Iterable[A], further: Callable[[A], Iterable[A]]) -> list[A]:
    """All that can be reached from `first`, nearest first. It does not recurse, so a chain may be of any length."""
    found = dict.fromkeys(first)
    queue = [*found]
    for each in queue:
        for other in further(each):
            if other not in found:
                found[other] = None
                queue.append(other)
    return queue
