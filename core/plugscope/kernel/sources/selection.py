"""Which plugins a Location should run, in rank order: internal pre, SDK, external, internal post."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import Factory, frozen

from plugscope_api import LocationRef, Plugin, PluginStatus, Problem

from .candidate import Candidate
from .entries import Entries
from .importer import Importer
from .scan import Scan
from .sdk import SdkPlugins


@frozen
class Selection:
    """The plugins that a Location should run, and what was found beside them."""

    by_id: Mapping[str, Candidate] = Factory(dict)
    """In rank order."""
    changed: Sequence[str] = ()
    """The ids whose candidate was added, removed, or is another object than in the Selection before this one."""
    idle: list[PluginStatus] = Factory(list)
    problems: list[Problem] = Factory(list)

    @property
    def candidates(self) -> list[Candidate]:
        """In rank order."""
        return [*self.by_id.values()]


class Selector:
    """Makes the Selections of a Location, and holds the candidates of the newest.

    Given the same Scan again, it looks only at the SDK plugins that have changed. The others are copied as whole dicts.
    """

    def __init__(
        self,
        location: LocationRef,
        importer: Importer,
        sdk: SdkPlugins,
        internal: tuple[Sequence[Plugin[Any]], Sequence[Plugin[Any]]],
        deadline: float,
    ) -> None:
        self._location = location
        self._importer = importer
        self._sdk = sdk
        self._internal = internal
        self._deadline = deadline
        self._scan: Scan | None = None
        self._entries = Entries(importer, location.directory, deadline)
        self._selected: dict[str, Candidate] = {}
        """The SDK plugins that a selector has touched."""
        self._by_id: dict[str, Candidate] = {}

    async def select(self, scan: Scan) -> Selection:
        """Import what is new. Raises DuplicateId, and then the Selection before stays the newest."""
        sdk, unread = self._sdk.wanted.copy(), self._sdk.unread.setdefault(self, set())
        put, before = {*unread}, self._entries
        unread.clear()
        try:
            if scan is not self._scan or any(before.depend_on(id, scan) for id in put):
                self._entries = await self._follow(scan, sdk)
        except BaseException:
            unread |= put
            raise
        entries, ids = self._entries, {*put}
        if self._scan is None or (scan is not self._scan and (entries.selectors or before.selectors)):
            ids.update(sdk)
        for id in ids:
            self._selected.pop(id, None)
            if id in sdk and (candidate := entries.applied_to(sdk[id])) is not sdk[id]:
                self._selected[id] = candidate if id in put else self._reused(candidate)
        if entries is not before:
            ids.update(before.first, before.last, entries.first, entries.last)
            for group in (entries.first, entries.last):
                group.update({id: self._reused(candidate) for id, candidate in group.items()})
            for path in before.modules.keys() - entries.modules.keys():
                self._importer.dropped(path)
            before.release()
        by_id = {**entries.first, **sdk, **self._selected, **entries.last}
        changed = sorted(id for id in ids if by_id.get(id) is not self._by_id.get(id))
        self._scan, self._by_id = scan, by_id
        return Selection(by_id, changed, entries.idle, entries.problems)

    def close(self) -> None:
        """Let go of the newest Selection's candidates."""
        self._sdk.unread.pop(self, None)
        self._entries.release()

    async def _follow(self, scan: Scan, sdk: Mapping[str, Candidate]) -> Entries:
        watched = self._scan is not None and self._scan is not scan and self._scan.seen.reported
        entries = Entries(self._importer, self._location.directory, self._deadline)
        try:
            await entries.follow(scan, self._internal, sdk, watched=watched)
        except BaseException:
            entries.release()
            raise
        return entries

    def _reused(self, new: Candidate) -> Candidate:
        """The candidate of the Selection before, if nothing about it has changed."""
        old = self._by_id.get(new.id)
        if old is None or (old.source, old.required, old.disabled_by) != (new.source, new.required, new.disabled_by):
            return new
        return old if old.same_revision(new) and (old.configured is None) == (new.configured is None) else new
