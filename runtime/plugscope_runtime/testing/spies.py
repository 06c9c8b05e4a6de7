"""How detectors hear of calls: by standing in for a function, or from an audit event. Only while a block is open."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, wraps
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
_Owners = Callable[[], Iterable[object]]

_spies: list[tuple[_Owners, str, Callable[..., Any]]] = []
_listeners: dict[str, Callable[..., None]] = {}
_lock = threading.RLock()
_users = 0
_standing: dict[tuple[object, str], tuple[object, object]] = {}  # each stand-in, and what the owner had of its own
_listening: dict[str, Callable[..., None]] = {}


def spy(owner: object, *names: str) -> Callable[[F], F]:
    """Have `fn(original, *args, **kwargs)` called in place of each of these functions that `owner` has.

    `owner` is a class or a module, or a function that gives those that are imported when a block opens.
    """
    owners: Any = owner if callable(owner) and not isinstance(owner, type) else lambda: [owner]

    def register(fn: F) -> F:
        _spies.extend((owners, name, fn) for name in names)
        return fn

    return register


def listen(*events: str) -> Callable[[F], F]:
    """Have `fn(*args)` called on these audit events, which come before the deed."""

    def register(fn: F) -> F:
        _listeners.update(dict.fromkeys(events, fn))
        return fn

    return register


@contextmanager
def spying() -> Iterator[None]:
    """Blocks may overlap in any order, so they share the spies, and the last to leave takes them away."""
    global _users
    with _lock:
        _users += 1
        _add_audit_hook()
        _listening.update(_listeners)
        for owners, name, fn in _spies:
            for owner in owners():
                if (owner, name) not in _standing and hasattr(owner, name):
                    stand_in = _stand_in(owner, name, fn, getattr(owner, name))
                    _standing[owner, name] = stand_in, vars(owner).get(name)
                    setattr(owner, name, stand_in)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _listening.clear()
                while _standing:
                    _stand_down(*_standing.popitem())


@lru_cache(256)  # most blocks find the same functions in place
def _stand_in(owner: object, name: str, fn: Callable[..., Any], original: Any) -> object:
    @wraps(original, updated=())
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        # Somebody may have kept it: `from os import pipe`, or a mock that puts back what it found.
        stands = _standing.get((owner, name), (None,))[0] is stand_in
        return fn(original, *args, **kwargs) if stands else original(*args, **kwargs)

    return stand_in


def _stand_down(place: tuple[object, str], entry: tuple[object, object]) -> None:
    (owner, name), (stand_in, own) = place, entry
    if vars(owner).get(name) is stand_in:
        delattr(owner, name) if own is None else setattr(owner, name, own)


@cache
def _add_audit_hook() -> None:
    """Python cannot remove one, so it is added by the first block, and has nothing to do between blocks."""

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event in _listening:
            _listeners[event](*args)

    sys.addaudithook(hook)
