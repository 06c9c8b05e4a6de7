"""The names under which a provider is told of tools and calls. Providers take few characters, and not many of them."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence

MAX_NAME = 64
MAX_CALL_ID = 40
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")


class ToolNames:
    """The wire names of the tools on offer: `_` for an unsafe character, and a suffix only where two would collide."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._wanted = wanted = Counter(map(_plain, ids))
        self._names = {id: _plain(id) for id in ids if id == _plain(id) or wanted[_plain(id)] == 1}
        self._ids = {name: id for id, name in self._names.items()}
        for id in ids:
            self._ids[self._names.setdefault(id, self.of(id))] = id
        # A suffix is understood where none is needed now, since a model may have been shown it before.
        self._former = {_suffixed(id, MAX_NAME): id for id in ids if id != _plain(id)}

    def of(self, id: str) -> str:
        """A tool's name. One that is not on offer, as an earlier call's may be, gets none that an offered one has."""
        if (name := self._names.get(id)) is None:
            name = _suffixed(id, MAX_NAME) if _plain(id) in self._wanted else _plain(id)
            while name in self._ids:
                name = _suffixed(name, MAX_NAME)
        return name

    def id_of(self, name: str, earlier: Iterable[str]) -> str:
        """The tool that a model means: one on offer, or else of the `earlier` calls. Otherwise, the name itself."""
        if id := self._ids.get(name) or self._former.get(name):
            return id
        return next((id for id in earlier if self.of(id) == name), name)


def call_id(id: str) -> str:
    """The id of a call that another model wrote, as any provider takes it."""
    return id if 0 < len(id) <= MAX_CALL_ID and not _UNSAFE.search(id) else _suffixed(id, MAX_CALL_ID)


def _plain(id: str) -> str:
    return _UNSAFE.sub("_", id[:MAX_NAME]) or "_"


def _suffixed(text: str, limit: int) -> str:
    """The same for every request, which keeps a provider's cache of the prompt good."""
    return f"{_UNSAFE.sub('_', text[: limit - 9])}_{hashlib.sha256(ascii(text).encode()).hexdigest()[:8]}"
