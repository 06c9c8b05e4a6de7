"""The one loop that runs hooks, and what a hook's exception means."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from time import monotonic
from types import coroutine
from typing import Any, Self

from plugscope.log import trace
from plugscope_api import HookPoint, HookTimedOut, PluginDefect, Refusal
from plugscope_runtime.lowlevel import is_interruption

from ..monitor import Activities, Activity, current_ids
from ..monitor.deadlines import Deadline
from .lease import Lease
from .version import Handler, Version


@coroutine
def run_hooks(
    point: HookPoint[Any],
    handlers: Iterable[Handler],
    event: object,
    lease: Lease,
    activities: Activities,
    seconds: float,
) -> Generator[Any, Any, None]:
    """Run each hook in turn, as its own plugin. Raises a refusal or a defect, unless the point only observes."""
    check, remaining = point.check, iter(handlers)
    while True:  # again only after an observer has failed
        try:
            with _AsyncHooks(activities, point.name, lease, seconds) as hooks:
                begin = hooks.begin
                for handler in remaining:
                    result = yield from handler.owner.call(handler.fn, event, before_waiting=begin)
                    if hooks.limit and not hooks.end():  # it swallowed its cancellation, and has checked nothing
                        break
                    if result is not None and isinstance(result, Exception):  # ignored, it would let everything through
                        raise TypeError(f"a hook returned a {type(result).__name__}: raise it instead")
                    if check is not None:
                        check(event)
                else:
                    return
            assert hooks.limit is not None
            raise HookTimedOut(f"{handler.owner.id} took over {seconds:g} s, waiting at {hooks.limit.line}")
        except BaseException as error:
            refused = isinstance(error, point.errors) and not isinstance(error, HookTimedOut)
            if refused or isinstance(error, GeneratorExit) or is_interruption(error):
                raise
            if not point.observes:
                raise _as_defect(point, handler, error)  # noqa: B904
            log = handler.owner.log.bind(revision=handler.owner.revision, hook=point.name, **current_ids())
            if isinstance(error, HookTimedOut):
                log.error("hook cancelled", reason=str(error))
            else:
                log.error("hook crashed", exception=trace(error))


class _AsyncHooks(Activity):
    """The async hooks of one firing, one after another. Each has the whole deadline, and a span of its own.

    They share one record and one cancel scope, which cost several times as much as a hook that does not wait. Plain
    hooks need neither, so nothing is entered before the first `begin`.
    """

    __slots__ = ("_lease", "_seconds", "limit")

    def __init__(self, activities: Activities, point: str, lease: Lease, seconds: float) -> None:
        self.activities, self.name, self._lease, self._seconds = activities, point, lease, seconds
        self.limit: Deadline | None = None

    def __enter__(self) -> Self:
        return self

    def begin(self, version: Version) -> None:
        if self.limit is None:
            super().__init__(self.activities, "hook", self.name, version)
            self._lease.activity = super().__enter__()
            self.limit = self.deadline(self._seconds).__enter__()
        else:
            self.version, self.since = version, monotonic()
            self.limit.restart()
            if (telemetry := self.activities.monitor.telemetry) is not None:
                self._span = self._begin_span(telemetry)

    def end(self) -> bool:
        """Say whether the hook was in time."""
        if self._span is not None:
            self._end_span(None)
        return not self.overdue

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> Any:
        if self.limit is None:
            return False
        del self._lease  # and with it the generation: a task that a hook started sees this for as long as it runs
        try:
            return self.limit.__exit__(kind, error, traceback)
        finally:
            super().__exit__(kind, error, traceback)


def _as_defect(point: HookPoint[Any], handler: Handler, error: BaseException) -> BaseException:
    id = handler.owner.id
    if isinstance(error, Refusal):
        cause, error = error, PluginDefect(f"{id} raised a {type(error).__name__} in {point.name}, which cannot refuse")
        error.__cause__ = cause
    note = f"in the {point.name} hook of {id}"
    if note not in (notes := vars(error).setdefault("__notes__", [])):  # add_note fails on a frozen error
        notes.append(note)
    return error
