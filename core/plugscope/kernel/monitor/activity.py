"""Activity: one piece of running work."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Mapping
from math import inf
from time import monotonic
from typing import Any, Never, Protocol, Self

from plugscope_api import LocationRef
from plugscope_api.deadlines import current_activity
from plugscope_runtime import Gen, Scope, effect, subscope
from plugscope_runtime.lowlevel import Latch, is_interruption, running_trio

from ..settings import Timeouts
from .deadlines import Deadline, Timer
from .frames import Stack, is_ours, is_plumbing, place, task_stack, thread_stack
from .telemetry import Attributes, Metric, Span, Telemetry, has_provider

_LOOK_SECONDS = 1
_DURATION = Metric("plugscope.duration", "histogram", "s", "How long a round, setup, cleanup or async hook took.")


class Owner(Protocol):
    """A version of a plugin."""

    id: str
    revision: int

    def wrote(self, file: str) -> bool: ...


class Monitor:
    """What a Kernel's activities share: the timer of their deadlines, and the application's telemetry."""

    def __init__(self, timeouts: Timeouts) -> None:
        self.timeouts = timeouts
        self.timer = Timer()
        self.telemetry: Telemetry | None = None
        """None until the application is seen to have a provider."""
        self.has_telemetry = Latch()
        self.next_look = 0.0
        trio = running_trio()
        self.current_task: Callable[[], Any] = trio.lowlevel.current_task if trio else asyncio.current_task

    @staticmethod
    @effect
    def open(timeouts: Timeouts) -> Gen[Monitor, Never, Scope]:
        """A Monitor whose timer runs until the Scope closes."""
        monitor = Monitor(timeouts)
        (yield from subscope("deadlines")).spawn(monitor.timer.run)
        return monitor

    def look_for_telemetry(self) -> Telemetry | None:
        """`telemetry`, after a look for a provider. That is too slow to do for every activity."""
        self.next_look = monotonic() + _LOOK_SECONDS
        if self.telemetry is None and has_provider():
            self.telemetry = Telemetry()
            self.has_telemetry.set()
        return self.telemetry

    def detach(self) -> None:
        """Have the rest of this task be no part of the work that started it."""
        current_activity.set(None)
        if self.telemetry is not None:
            self.telemetry.leave_trace()


class Activities:
    """A Location's running activities, oldest first."""

    def __init__(self, monitor: Monitor, location: LocationRef) -> None:
        self.monitor = monitor
        self.location = location
        self.running: dict[Activity, None] = {}

    @property
    def where(self) -> Attributes:
        """The Location, as a span's attributes."""
        return {"plugscope.location": self.location.place or None, "plugscope.workspace": self.location.workspace}


class Activity:
    """A `with` block that says: this task is now doing this `kind` of work, perhaps for this `version` of a plugin.

    It shows in `inspect`, it is a span, and it can have a deadline. A subclass says more of itself by overriding
    `ids`, `describe` and `conclude`. Those are called only when somebody looks.
    """

    __slots__ = (
        "_span", "_token", "activities", "kind", "name", "overdue", "parent", "people", "since", "task", "thread",
        "version",
    )  # fmt: skip

    def __init__(self, activities: Activities, kind: str, name: str, version: Owner | None = None) -> None:
        self.activities = activities
        self.kind = kind
        self.name = name
        self.version = version
        self.people = 0
        """How many people it, or work inside it, is waiting for."""
        self.overdue = False
        """Whether it has been cancelled by its deadline."""
        self.thread: int | None = None
        """The worker thread that it is waiting for."""

    def __enter__(self) -> Self:
        activities = self.activities
        monitor = activities.monitor
        self.since = monotonic()
        self.task = monitor.current_task()
        self.parent: Activity | None = current_activity.get()
        if self.since > monitor.next_look:
            monitor.look_for_telemetry()
        telemetry = monitor.telemetry
        self._span: Any = telemetry and self._begin_span(telemetry)
        self._token: Any = current_activity.set(self)
        activities.running[self] = None
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        del self.activities.running[self]
        current_activity.reset(self._token)
        if self._span is not None:
            self._end_span(error)
        self.task = self.parent = self.version = self._token = self._span = None  # tasks that it started still see it

    def deadline(self, seconds: float | None) -> Deadline:
        """A block that is cancelled after so long, and then left quietly, as `anyio.move_on_after` is."""
        return Deadline(self.activities.monitor.timer, inf if seconds is None else seconds, self)

    def chain(self) -> Iterator[Activity]:
        """This activity and those around it, as far as they are still running."""
        activity: Activity | None = self
        while activity is not None and activity.task is not None:
            yield activity
            activity = activity.parent

    def all_ids(self) -> dict[str, str]:
        """Its `ids`, over those of the activities around it."""
        ids = {name: id for each in [*self.chain()][::-1] for name, id in each.ids().items()}
        return {name: id for name, id in ids.items() if id is not None}

    def stack(self) -> Stack:
        """Where it waits."""
        return (self.thread and thread_stack(self.thread)) or task_stack(self.task)

    def line(self) -> str | None:
        """The innermost line of its plugin's own code; or else of any but plugscope's; or else of plugscope's."""
        stack = [frame for frame in self.stack() if not is_plumbing(frame)]
        own = (frame for frame in stack if self.version and self.version.wrote(frame.f_code.co_filename))
        return next(map(place, (*own, *(frame for frame in stack if not is_ours(frame)), *stack)), None)

    def ids(self) -> Mapping[str, str | None]:
        """What to search a log by for it, such as its session."""
        return {}

    def describe(self, telemetry: Telemetry) -> Span | None:
        """Its span, if it is to have one."""
        ids = {f"plugscope.{name}": id for name, id in self.all_ids().items()}
        return Span(f"{self.kind} {self.name}".rstrip(), ids)

    def conclude(self, telemetry: Telemetry, seconds: float, failure: str | None) -> Attributes:
        """Record its metrics, and give its span's last attributes. `failure` is the type of its error."""
        plugin = self.version and self.version.id
        hook = self.name if self.kind == "hook" else None
        about = {"plugscope.kind": self.kind, "plugscope.plugin.id": plugin, "plugscope.hook": hook}
        telemetry.record(_DURATION, seconds, {**about, "error.type": failure})
        return about

    def _begin_span(self, telemetry: Telemetry) -> Any:
        if (span := self.describe(telemetry)) is None:
            return None
        return telemetry.begin(span._replace(attributes={**span.attributes, **self.activities.where}))

    def _end_span(self, error: BaseException | None) -> None:
        telemetry, version = self.activities.monitor.telemetry, self.version
        assert telemetry is not None
        cancelled = error is not None and is_interruption(error) and not self.overdue
        failure = "timeout" if self.overdue else None if error is None or cancelled else type(error).__qualname__
        attributes = {
            "error.type": failure,
            "plugscope.cancelled": cancelled or None,
            "plugscope.plugin.id": version and version.id,
            "plugscope.plugin.revision": version and version.revision,
            **self.conclude(telemetry, monotonic() - self.since, failure),
        }
        telemetry.end(self._span, attributes, error)


class Untraced(Activity):
    """An activity with no span: there are too many of its kind, or it lasts as long as its plugin."""

    __slots__ = ()

    def describe(self, telemetry: Telemetry) -> None:
        return None


def current_ids() -> dict[str, str]:
    """The ids of the work that the running code is part of, for a log entry."""
    activity: Activity | None = current_activity.get()
    return {} if activity is None else activity.all_ids()
