"""Inspector: says what a Location is running, what keeps its old versions open, and whose code is on a stack."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from time import monotonic
from typing import Any

from attrs import frozen

from plugscope_api import LocationInspection, OldVersion, PluginStalled, PluginStatus, RunningWork
from plugscope_runtime.lowlevel import task_frames

from ..monitor import Activity
from ..monitor.frames import Stack, entered, is_ours, is_plumbing, line_in
from ..state.events import EventBus
from ..state.registry import Registry
from ..state.version import Version


@frozen(eq=False)
class Inspector:
    """Reads a running Location, and changes nothing."""

    _registry: Registry
    _events: EventBus
    _alive: Mapping[str, Sequence[Version]]
    _statuses: Callable[[], list[PluginStatus]]

    def inspect(self) -> LocationInspection:
        """The Location as it is now."""
        running = self._registry.activities.running
        parents = {each.parent for each in running}
        telling = [each for each in running if each.kind != "task" or each not in parents]  # what is inside says more
        # A thread keeps its lease after the call that started it has been cancelled.
        holders = [lease.activity for lease in self._registry.gate.leases if lease.activity is not None]
        now = monotonic()
        work = {each: _shown(each, depth, now) for each, depth in _as_tree({*telling, *holders})}
        old = [self._old(version, work, now) for version in self._versions() if version.retired_at is not None]
        return LocationInspection(self._events.location, tuple(self._statuses()), tuple(old), tuple(work.values()))

    def blame(self, stack: Stack, seconds: float) -> Stall | None:
        """The plugin of this Location's, if any, whose code the event loop is blocked in. Called in another thread."""
        if (found := entered(stack) or self._author(stack)) is None:
            return None
        version, inside = found
        if version.activities is not self._registry.activities:
            return None
        own = [frame for frame in inside if version.wrote(frame.f_code.co_filename)]
        callers = own or [frame for frame in inside if not is_plumbing(frame) and not is_ours(frame)] or inside or stack
        on_stack = (each for each in [*version.activities.running][::-1] if _is_on(each.task, stack))
        ids = next(map(Activity.all_ids, on_stack), {})
        callback, line = callers[-1].f_code.co_qualname, line_in(callers) or ""
        event = PluginStalled(self._events.location, version.id, version.revision, callback, line, seconds, ids)
        return Stall(event, self._events)

    def _versions(self) -> list[Version]:
        return [version for own in [*self._alive.values()] for version in own]

    def _author(self, stack: Stack) -> tuple[Version, Stack] | None:
        """For a task, a timer or a finalizer, which the event loop calls with nothing of ours beneath it."""
        versions = [version for version in self._versions()[::-1] if version.candidate.origin != "internal"]
        for frame in stack:
            for version in () if is_plumbing(frame) else versions:
                if version.defined(frame.f_code):
                    return version, [each for each in stack if version.defined(each.f_code)]
        return None

    def _old(self, version: Version, work: Mapping[Activity, RunningWork], now: float) -> OldVersion:
        assert version.retired_at is not None
        if closing := version.state == "closing":
            holders: set[Activity | None] = {each for each in work if each.version is version}
        else:
            leases = self._registry.gate.leases
            holders = {each.activity for each in leases if version in each.generation.ranks or version in each.versions}
        held_by = tuple(shown for each, shown in work.items() if each in holders)
        used_by = tuple(dict.fromkeys(each.id for each in version.dependants))
        return OldVersion(version.id, version.revision, now - version.retired_at, closing, held_by, used_by)


@frozen
class Stall:
    """Implements `Culprit`."""

    _event: PluginStalled
    _events: EventBus

    @property
    def fields(self) -> dict[str, Any]:
        event = self._event
        who = {"plugin": event.id, "revision": event.revision, "location": str(event.location)}
        return {**who, "callback": event.callback, "line": event.line, **event.ids}

    def announce(self) -> None:
        self._events.emit(self._event)


def _is_on(task: Any, stack: Stack) -> bool:
    return task is not None and any(frame in stack for frame in task_frames(task)[-1:])


def _as_tree(activities: Collection[Activity]) -> Iterator[tuple[Activity, int]]:
    """Each with its depth, oldest first, and followed by those inside it."""
    inside: dict[Activity | None, list[Activity]] = defaultdict(list)
    for each in sorted(activities, key=lambda each: each.since, reverse=True):
        inside[next((outer for outer in [*each.chain()][1:] if outer in activities), None)].append(each)
    ahead = [(each, 0) for each in inside[None]]
    while ahead:
        activity, depth = ahead.pop()
        yield activity, depth
        ahead += [(each, depth + 1) for each in inside[activity]]


def _shown(activity: Activity, depth: int, now: float) -> RunningWork:
    stack = activity.stack()
    version = activity.version or (found[0] if (found := entered(stack)) else None)
    return RunningWork(
        activity.kind,
        activity.name,
        version and version.id,
        version and version.revision,
        activity.all_ids(),
        now - activity.since,
        line_in(stack, version),
        depth,
        activity.people > 0,
        activity.overdue or activity.task is None,
    )
