"""Follows a journal for all of one worker's readers, so that new events cost one query however many those are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

import anyio

from plugscope.store import Listener
from plugscope_api import Gap, StoreError
from plugscope_runtime import Scope
from plugscope_runtime.lowlevel import Latch

from .journal_table import PAGE_BYTES, Page

_Row = tuple[int, str, str | None, str]


class _Journal(Protocol):
    async def after(self, position: int, *, subject: str | None = None) -> Page: ...
    def listening(self) -> Listener: ...


class Follower:
    """One reader. Until it has caught up, and whenever it is a page behind, it reads the store by itself."""

    def __init__(self, tail: Tail, position: int, subject: str | None) -> None:
        self.position = position
        """The number up to which it has read."""
        self._tail = tail
        self._subject = subject
        self._handed: list[_Row] | None = None
        """What the Tail has read for it. None while it is behind."""
        self._size = 0
        self._ready = Latch()

    async def next(self, seconds: float) -> Page:
        """The next page, as `Journal.after` gives it. If it would be empty, this first waits for up to `seconds`."""
        if self._handed == []:
            await self._ready.wait_for(seconds)
        handed, self._handed, self._size, self._ready = self._handed, [], 0, Latch()
        if handed is None:
            behind = True
            try:
                page = await self._tail.journal.after(self.position, subject=self._subject)
                behind = page.more
            finally:
                self._handed = None if behind else self._handed
        else:  # its own last read may have gone further than the Tail had
            new = [row for row in handed if row[0] > self.position]
            page = Page(self.position, max(self.position, self._tail.end), new, None, False)
        self.position = page.end
        return page

    def take(self, page: Page, about: Mapping[str | None, list[_Row]]) -> None:
        """Keep what it wants of a page that the Tail has read. `about` has the rows by subject, and Gaps under ""."""
        rows = sorted([*about.get(self._subject, ()), *about.get("", ())]) if self._subject else page.entries
        self._size += sum(len(row[3]) for row in rows)
        if page.missed is not None or self._size > PAGE_BYTES:
            self._handed = None
            self._ready.set()
        elif rows and self._handed is not None:
            self._handed += rows
            self._ready.set()


class Tail:
    """The growing end of one journal. It has a task, in `scope`, only while it has Followers."""

    def __init__(self, journal: _Journal, scope: Scope) -> None:
        self.journal = journal
        self.end = 0
        """The number up to which it has handed events on."""
        self._scope = scope
        self._followers: set[Follower] = set()
        self._stop: anyio.CancelScope

    @contextmanager
    def following(self, last: int, position: int, subject: str | None) -> Iterator[Follower]:
        """A Follower from `position`. `last` is a number that the journal has been seen to reach."""
        if not self._followers:
            self.end, self._stop = last, anyio.CancelScope()
            self._scope.spawn(self._follow, self._stop)
        self._followers.add(follower := Follower(self, position, subject))
        try:
            yield follower
        finally:
            self._followers.remove(follower)
            if not self._followers:
                self._stop.cancel()

    async def _follow(self, stop: anyio.CancelScope) -> None:
        with stop, self.journal.listening() as listener:
            while True:
                try:
                    page = await self.journal.after(self.end)
                except StoreError:
                    page = Page(self.end, self.end, [], 0, False)  # so that each meets the error for itself
                if stop.cancel_called:  # another task may have begun
                    return
                self._hand_on(page)
                await (anyio.sleep(0) if page.more else listener.wait())

    def _hand_on(self, page: Page) -> None:
        about: dict[str | None, list[_Row]] = {}
        for row in page.entries:
            about.setdefault("" if row[1] == Gap.type else row[2], []).append(row)
        self.end = page.end
        for follower in self._followers:
            follower.take(page, about)
