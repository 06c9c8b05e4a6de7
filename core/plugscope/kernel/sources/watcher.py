"""Watcher: one thread for a Host, which tells each Location when the files that it looked at have changed."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing

import anyio
from attrs import define

from plugscope.log import logger
from plugscope_runtime import Scope
from plugscope_runtime.lowlevel import Latch

from .seen import Seen

_QUIET_MS = 30  # a save is several events; they are one change once this long has passed without another
_LONGEST_MS = 150
_POLL_SECONDS = 1


@define(eq=False)
class _Follower:
    seen: Seen
    notify: Callable[[], object]
    folders: dict[str, list[str]] | None = None
    """As `Seen.folders` gives them. None until the thread has met it."""


class Watcher:
    """Follows the files of a Host's Locations. Its thread starts when there is first something to follow."""

    def __init__(self, scope: Scope, *, enabled: bool) -> None:
        self._followers: dict[object, _Follower] = {}
        self._enabled = enabled
        self._needed = Latch()
        self._stop = threading.Event()
        if enabled:
            # The thread's scope waits for it, so it must be told to stop before that scope closes.
            scope.child("watcher").spawn(self._attend)
            scope.defer(self._stop.set)

    def follow(self, key: object, seen: Seen, notify: Callable[[], object]) -> None:
        """Call `notify` once, when anything in `seen` changes. Replaces what `key` followed before."""
        if self._enabled and seen.stamps:
            self._followers[key] = _Follower(seen, notify)
            self._needed.set()
        else:
            self.drop(key)

    def drop(self, key: object) -> None:
        """Stop following what `key` followed."""
        self._followers.pop(key, None)

    async def _attend(self) -> None:
        await self._needed.wait()
        await anyio.to_thread.run_sync(self._run, limiter=anyio.CapacityLimiter(1))

    def _run(self) -> None:
        rest, warned = _QUIET_MS / 1000, False
        while not self._stop.wait(rest):
            began = time.thread_time()
            try:
                self._watch()
            except FileNotFoundError:
                pass  # a folder went while the watch was being set; the next pass sees that
            except (OSError, RuntimeError) as error:  # the system is out of watches, or a file's name is not text
                if not warned:
                    logger().warning("cannot watch files, so looking at them every second for now", reason=str(error))
                warned = True
                self._check(self._all())
                self._stop.wait(_POLL_SECONDS)
            # While a great many Locations open, setting the watch again and again must not take over the process.
            rest = min(_POLL_SECONDS, max(0.005, 2 * (time.thread_time() - began)))

    def _watch(self) -> None:
        """Watch the folders that are wanted now, until others are."""
        followers = self._all()
        for follower in followers:
            follower.folders = follower.seen.folders()
        watched = set().union(*(follower.folders or () for follower in followers))
        if not watched:
            self._stop.wait(_QUIET_MS / 1000)
            return
        import watchfiles

        # Folders, not files: an editor saves by renaming. Not recursively: a project may be huge.
        batches = watchfiles.watch(
            *watched,
            watch_filter=None,
            recursive=False,
            step=_QUIET_MS,
            debounce=_LONGEST_MS,
            rust_timeout=2 * _QUIET_MS,
            yield_on_timeout=True,
            stop_event=self._stop,
            ignore_permission_denied=True,
        )
        with closing(batches):
            for number, changes in enumerate(batches):
                paths = {path for _, path in changes}
                followers = self._all()
                new = [follower for follower in followers if follower.folders is None]
                for follower in new:
                    follower.folders = follower.seen.folders()
                # What happened before the watch was set shows only in the stamps.
                self._check(followers if number == 0 else new)
                if paths:
                    self._hear(followers, paths)
                # A watch follows a folder's inode, so it is dead once the folder has been moved or made anew.
                if not paths.isdisjoint(watched) or any(not watched.issuperset(f.folders or ()) for f in new):
                    return

    def _all(self) -> list[_Follower]:
        return [*self._followers.copy().values()]

    def _check(self, followers: Iterable[_Follower]) -> None:
        for follower in followers:
            if not follower.seen.reported and follower.seen.changed():
                self._report(follower)

    def _hear(self, followers: Iterable[_Follower], paths: set[str]) -> None:
        """Look at what these events can have changed, and no more: a follower may have a great many other paths."""
        touched = paths | {os.path.dirname(path) for path in paths}
        relinked = any(map(os.path.islink, paths))  # which can change any path that leads through it
        for follower in followers:
            seen, folders = follower.seen, follower.folders or {}
            names = [name for folder in touched for name in folders.get(folder, ())]
            if seen.reported or not names:
                continue
            # Two writes within one tick of the file system's clock can leave the same stamp.
            if any(map(seen.is_file, paths)) or seen.changed(None if relinked else names):
                self._report(follower)
            elif not seen.folders(names).keys() <= folders.keys():
                follower.folders = None  # a folder has appeared on the way to a path that is still missing

    def _report(self, follower: _Follower) -> None:
        follower.seen.reported = True
        anyio.from_thread.run_sync(follower.notify)
