"""Copies and compares a plugin's options, so that a revision keeps them as they were when it was made.

Collections and records are followed to any depth. Anything else, such as a client or a function, is shared as it is.
"""

from __future__ import annotations

import copy
import dataclasses
from collections import UserList, deque
from collections.abc import Iterable, Mapping
from types import MappingProxyType, SimpleNamespace
from typing import Any

import attrs

_SEQUENCES = (list, tuple, deque, UserList, bytearray)


def copied(options: object) -> object:
    """A copy that shares no collection and no record with the original."""
    # `deepcopy` knows how to rebuild each class. What it finds in its memo, it takes as the copy.
    memo: dict[int, Any] = {}
    values, views, visited = [options], [], {}
    while values:
        if id(value := values.pop()) not in visited:
            visited[id(value)] = value  # kept, so that the id stays its own
            if (parts := _parts(value, is_whole=value is options)) is None:
                memo[id(value)] = value
            elif isinstance(value, MappingProxyType):  # which it cannot rebuild
                views.append((value, inner := dict[object, object]()))
                memo[id(value)] = MappingProxyType(inner)
            values += parts or ()
    for view, inner in views:
        inner.update(copy.deepcopy(dict(view), memo))
    return copy.deepcopy(options, memo)


def same(one: object, other: object) -> bool:
    """Whether a plugin could not tell them apart. So `1`, `1.0` and `True` differ, as do keys in another order."""
    pairs, compared = [(one, other)], {}
    while pairs:
        a, b = pair = pairs.pop()
        if a is b or (id(a), id(b)) in compared:
            continue
        compared[id(a), id(b)] = pair  # kept, so that the ids stay theirs
        if type(a) is not type(b):
            return False
        left, right = _parts(a, is_whole=a is one), _parts(b, is_whole=a is one)
        if left is None or right is None:
            if not _equal(a, b):
                return False
        elif len(left) != len(right):
            return False
        else:
            pairs += zip(left, right, strict=True)
    return True


def _parts(value: Any, *, is_whole: bool) -> list[object] | None:
    """What a collection or a record holds, in order. None for any other value."""
    kind: Any = type(value)
    if isinstance(value, Mapping):
        return [*value.keys(), *value.values(), *_attributes(value, ())]
    if isinstance(value, _SEQUENCES):
        return [*value, *_attributes(value, ())]
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if kind.__eq__ is object.__eq__ and not is_whole:
        return None  # a class that compares by identity stands for one live thing
    if attrs.has(kind):
        return _attributes(value, (field.name for field in attrs.fields(kind)))
    if dataclasses.is_dataclass(kind):
        return _attributes(value, (field.name for field in dataclasses.fields(kind)))
    if hasattr(kind, "__pydantic_fields__"):
        return _attributes(value, ("__pydantic_extra__", "__pydantic_private__"))
    return _attributes(value, ()) if isinstance(value, SimpleNamespace) else None


def _attributes(value: object, names: Iterable[str]) -> list[object]:
    found = {name: getattr(value, name, None) for name in names} | getattr(value, "__dict__", {})
    return [*found, *found.values()]


def _equal(a: object, b: object) -> bool:
    if isinstance(a, float):
        return repr(a) == repr(b)
    try:
        return bool(a == b)
    except Exception:  # an array's `==` has no truth value
        return False
