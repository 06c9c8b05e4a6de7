"""Stops a plugin that restarts itself: it writes into its own folder, which makes a new revision, which writes again.

Nothing says who wrote a file. But such a loop changes only data files, and keeps time as no person does.
"""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path

from attrs import Factory, define

from plugscope.log import logger
from plugscope_api import Problem

from .diagnosis import is_native
from .snapshot import Snapshot

_ROUNDS = 4
_JITTER_SECONDS = 0.25
_LONGEST_SECONDS = 30


@define
class _History:
    """Of one folder, since its code last changed."""

    snapshot: Snapshot
    since: float
    changes: deque[tuple[float, set[Path]]] = Factory(lambda: deque(maxlen=_ROUNDS))
    """How long each took to come, and the files that it touched."""
    written: set[Path] = Factory(set)
    """The files that the plugin is taken to write."""
    problem: Problem | None = None

    def covers(self, snapshot: Snapshot) -> bool:
        """Whether the loop has been found, and accounts for all that differs. It may make new files too."""
        known = self.snapshot.others.keys() - self.written
        return self.problem is not None and self.same_code(snapshot) and known.isdisjoint(self.changed(snapshot))

    def changed(self, snapshot: Snapshot) -> set[Path]:
        return {file for file, _ in self.snapshot.others.items() ^ snapshot.others.items()}

    def same_code(self, snapshot: Snapshot) -> bool:
        return snapshot.sources == self.snapshot.sources and not any(map(is_native, self.changed(snapshot)))


class Restarts:
    """The recent changes to the folders of a Host's plugins."""

    def __init__(self) -> None:
        self._histories: dict[Path, _History] = {}

    def steady(self, snapshot: Snapshot, *, watched: bool) -> Snapshot:
        """The revision to run: this one, less what the plugin wrote itself. Only a `watched` change can be a loop."""
        shared = {name: self._steady(each, watched) for name, each in snapshot.shared.items()}
        return self._steady(snapshot, watched).with_shared(shared.get)

    def problems(self, snapshot: Snapshot) -> Iterator[Problem]:
        for each in (snapshot, *snapshot.shared.values()):
            if (history := self._histories.get(each.path)) and history.problem and history.same_code(each):
                yield history.problem

    def forget(self, path: Path) -> None:
        self._histories.pop(path, None)

    def _steady(self, snapshot: Snapshot, watched: bool) -> Snapshot:
        if snapshot.error is not None or not snapshot.others:
            return snapshot
        if watched:
            self._note(snapshot)
        history = self._histories.get(snapshot.path)
        return history.snapshot if history and history.covers(snapshot) else snapshot

    def _note(self, snapshot: Snapshot) -> None:
        history, now = self._histories.get(snapshot.path), time.monotonic()
        if history is None or not history.same_code(snapshot):
            self._histories[snapshot.path] = _History(snapshot, now)
            return
        if history.covers(snapshot) or not (changed := history.changed(snapshot)):
            return
        history.changes.append((now - history.since, changed))
        waits = [seconds for seconds, _ in history.changes]
        if len(waits) < _ROUNDS or max(waits) > min(min(waits) + _JITTER_SECONDS, _LONGEST_SECONDS):
            history.snapshot, history.since = snapshot, now
            return
        counts = Counter(file for _, files in history.changes for file in files)
        history.written |= changed | {file for file, count in counts.items() if count > 1}
        history.changes.clear()
        names = ", ".join(sorted(str(file.relative_to(snapshot.path)) for file in history.written))
        history.problem = Problem(
            f"it was restarting itself by writing {names} in its own folder. Such writes are ignored until its code "
            "changes. Write elsewhere, or to a name that starts with a dot.",
            str(snapshot.path),
        )
        logger().warning("restart loop", reason=str(history.problem))
