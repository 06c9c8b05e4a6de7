"""Every step of a turn sends the tools and the whole conversation again, and only its last messages are new."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast
from weakref import ref

Convert = TypeVar("Convert", bound=Callable[..., Any])


def once_each(convert: Convert) -> Convert:
    """Remember what `convert` makes of a frozen record, while that lives and the other arguments stay the same.

    It goes by identity, so a message that a hook has replaced is converted anew. The result is shared, so nobody may
    change it; and it must not refer to the record, which would then never be freed.
    """
    known: dict[int, tuple[tuple[Any, ...], Any, ref[Any]]] = {}

    @wraps(convert)
    def remembering(record: Any, *others: Any) -> Any:
        entry = known.get(key := id(record))
        if entry is None or entry[0] != others:
            entry = known[key] = others, convert(record, *others), ref(record, lambda _: known.pop(key, None))
        return entry[1]

    return cast("Convert", remembering)
