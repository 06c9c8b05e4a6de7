"""Activity: one piece of running work."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import inf
from time import monotonic
from typing import Any, Self

from plugscope_api import LocationRef
from plugscope_api.deadlines import current_activity
from plugscope_runtime.lowlevel import is_interruption, task_frames

from .deadlines import Deadline
from .frames import Owner, Stack, line_in, thread_stack
from .monitor import Monitor
from .telemetry import Attributes, Metric, Span, Telemetry

_DURATION = Metric("plugscope.duration", "histogram", "s", "How long a round, setup, cleanup or async hook took.")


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
        self._span: Any = None if telemetry is None else self._begin_span(telemetry)
        self._token: Any = current_activity.set(self)
        activities.running[self] = None
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        del self.activities.running[self]
        current_activity.reset(self._token)
        if self._span is not None:
            self._end_span(error)
        self.task = self.parent = self.version = self._token = None  # tasks that it started still see it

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
        ids = {name: id for each in [*self.chain()][::-1] or [self] for name, id in each.ids().items()}
        return {name: id for name, id in ids.items() if id is not None}

    def stack(self) -> Stack:
        """Where it waits."""
        return thread_stack(self.thread) if self.thread else () if self.task is None else task_frames(self.task)

    def line(self) -> str | None:
        """The line at which it waits."""
        return line_in(self.stack(), self.version)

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
        span, self._span = self._span, None
        telemetry.end(span, attributes, error)


class Untraced(Activity):
    """An activity with no span: there are too many of its kind, or it lasts as long as its plugin."""

    __slots__ = ()

    def describe(self, telemetry: Telemetry) -> None:
        return None


def in_plugin() -> bool:
    """Whether the running code is part of a plugin's callback: a hook, a handler of events, a background task."""
    activity: Activity | None = current_activity.get()
    return activity is not None and any(each.version for each in activity.chain())


def current_ids() -> dict[str, str]:
    """The ids of the work that the running code is part of, for a log entry."""
    activity: Activity | None = current_activity.get()
    return {} if activity is None else activity.all_ids()
