"""Lease: running work's hold on a generation, and so on every plugin version in it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import Any, Self

from plugscope_api import HostClosed
from plugscope_api.deadlines import current_activity
from plugscope_runtime.lowlevel import Latch

from ..monitor import Activity
from .generation import Generation
from .version import Version

current_lease: ContextVar[Lease | None] = ContextVar("plugscope.lease", default=None)
"""The innermost lease of the running code. It may have ended, or be another Location's."""


class Lease:
    """Keeps a generation open for a `with` block: the records that work was shown, and the resources behind them.

    `versions` are those whose code it is running, or is about to. Only they matter to an exclusive plugin, which cannot
    be kept open beside its successor.
    """

    __slots__ = (
        "_token", "activity", "call", "expected", "gate", "generation", "held", "in_round", "parent", "versions"
    )  # fmt: skip

    def __init__(
        self, gate: Gate, generation: Generation, parent: Lease | None = None, versions: Collection[Version] = ()
    ) -> None:
        generation.users.hold()
        self.gate = gate
        self.generation = generation
        self.parent = parent
        self.versions = versions
        self.expected: Collection[Version] = ()
        self.held = True
        self.call: Any = parent and parent.call
        """What an extension says that the work is part of, such as a tool call. Nested work inherits it."""
        self.in_round: bool = parent is not None and parent.in_round
        """Whether a round is waiting for this work, which therefore must not wait for the round."""
        self.activity: Activity | None = current_activity.get()
        """The work that holds it."""
        gate.leases.add(self)

    def nested(self) -> Lease:
        """A lease on all that this one holds, for work in another task that may outlast it."""
        return Lease(self.gate, self.generation, self, self.versions)

    def expect(self, versions: Collection[Version]) -> None:
        """Say that the work may go on to need these versions, as a model step may the tools that it was shown.

        An exclusive plugin gives such work some time before it drains. Nothing is held back meanwhile.
        """
        before, self.expected = self.expected, versions
        if before and not versions:
            self.gate.check()

    def release(self) -> None:
        """Let go. Leaving the `with` block does this too."""
        if self.held:
            self.held, self.call, self.activity = False, None, None
            self.gate.leave(self)
            self.generation.users.release()

    def chain(self) -> Iterator[Lease]:
        """This lease and those around it, as far as they are still held."""
        lease: Lease | None = self
        while lease is not None:
            if lease.held:
                yield lease
            lease = lease.parent

    def __enter__(self) -> Self:
        self._token = current_lease.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        current_lease.reset(self._token)
        self.release()


class Gate:
    """Holds back the work that needs a version which is stopping before its successor starts. All other work passes."""

    def __init__(self) -> None:
        self.leases: set[Lease] = set()
        self._draining: set[Version] = set()
        self._shut: set[Version] = set()
        self._changed = Latch()
        self._watches: list[tuple[Callable[[], bool], Callable[[], object]]] = []
        self._closed = False

    def holds_back(self, versions: Collection[Version], parent: Lease | None) -> bool:
        """Whether work that needs these versions has to `wait`."""
        if not (self._draining or self._shut) or (parent is not None and parent.in_round):
            return False
        if not self._shut.isdisjoint(versions):
            return True
        # Work that the drain is waiting for goes on, so that it can end.
        awaited = parent is not None and any(not self._draining.isdisjoint(each.versions) for each in parent.chain())
        return not awaited and not self._draining.isdisjoint(versions)

    async def wait(self) -> None:
        """Wait until `holds_back` may have another answer."""
        if self._closed:
            raise HostClosed("the Host is closing, and takes no new work")
        await self._changed.wait()

    async def shut(self, versions: Collection[Version], seconds: float) -> bool:
        """Wait so long for work to leave these versions, and say whether it did. If so, none enters until `open`."""
        stopping, draining, unused = {*versions}, Latch(), Latch()

        def drain() -> None:  # in the very moment, or the next step of that work would slip in
            if not draining.is_set:
                self._draining = stopping
                draining.set()

        expecting = [lease for lease in self.leases if not stopping.isdisjoint(lease.expected)]
        self._when(lambda: not any(lease.held and lease.expected for lease in expecting), drain)
        try:
            await draining.wait_for(seconds)
            drain()
            self.when_unused(stopping, unused.set)
            if await unused.wait_for(seconds):
                self._shut |= stopping
            return unused.is_set
        finally:
            draining.set()
            self._draining = set()
            self._wake()

    def open(self) -> None:
        """Let all work pass again."""
        if self._shut:
            self._shut = set()
            self._wake()

    def close(self) -> None:
        """Refuse the work that is waiting, and any that would."""
        self._closed = True
        self._wake()

    def when_unused(self, versions: Collection[Version], callback: Callable[[], object]) -> None:
        """Call back once, as soon as no work is running any of these versions."""
        watched = {*versions}
        self._when(lambda: all(watched.isdisjoint(lease.versions) for lease in self.leases), callback)

    def leave(self, lease: Lease) -> None:
        """Note that a lease has ended."""
        self.leases.discard(lease)
        if self._watches:
            self.check()

    def check(self) -> None:
        """Call back those whose condition has come true."""
        for watch in [*self._watches]:
            condition, callback = watch
            if watch in self._watches and condition():
                self._watches.remove(watch)
                callback()

    def _when(self, condition: Callable[[], bool], callback: Callable[[], object]) -> None:
        self._watches.append((condition, callback))
        self.check()

    def _wake(self) -> None:
        changed, self._changed = self._changed, Latch()
        changed.set()
