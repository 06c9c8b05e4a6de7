"""The one loop that runs hooks, and what a hook's exception means."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from types import coroutine
from typing import Any

from plugscope.log import trace
from plugscope_api import HookPoint, HookTimedOut, PluginDefect, Refusal
from plugscope_runtime.lowlevel import is_interruption, is_pending

from ..monitor import Activities, Activity, Deadline, current_ids
from .version import Handler


@coroutine
def run_hooks(
    point: HookPoint[Any], handlers: Iterable[Handler], event: object, activities: Activities, seconds: float | None
) -> Generator[Any, Any, None]:
    """Run each hook in turn, as its own plugin. Raises a refusal or a defect, unless the point only observes."""
    monitor, check, remaining = activities.monitor, point.check, iter(handlers)
    while True:  # again only after an observer has failed
        deadline = Deadline(monitor.timer, monitor.timeouts.hook if seconds is None else seconds)
        try:
            with deadline:
                for handler in remaining:
                    result = handler.owner.call_plain(handler.fn, event)
                    if result is not None:
                        if is_pending(result):
                            with Activity(activities, "hook", point.name, handler.owner) as activity:
                                deadline.start(activity)
                                result = yield from handler.owner.finish(result)
                            if activity.overdue:  # it swallowed its cancellation, and has checked nothing
                                break
                        if isinstance(result, Exception):  # ignored, it would let everything through
                            raise TypeError(f"a hook returned a {type(result).__name__}: raise it instead")
                    if check is not None:
                        check(event)
                else:
                    return
            raise HookTimedOut(f"{handler.owner.id} took over {deadline.seconds:g} s, waiting at {deadline.line}")
        except BaseException as error:
            refused = isinstance(error, point.errors) and not isinstance(error, HookTimedOut)
            if refused or isinstance(error, GeneratorExit) or is_interruption(error):
                raise
            if not point.observes:
                raise _as_defect(point, handler, error)  # noqa: B904
            log = handler.owner.log.bind(hook=point.name, **current_ids())
            if isinstance(error, HookTimedOut):
                log.error("hook cancelled", reason=str(error))
            else:
                log.error("hook crashed", exception=trace(error))


def _as_defect(point: HookPoint[Any], handler: Handler, error: BaseException) -> BaseException:
    id = handler.owner.id
    if isinstance(error, Refusal):
        cause, error = error, PluginDefect(f"{id} raised a {type(error).__name__} in {point.name}, which cannot refuse")
        error.__cause__ = cause
    note = f"in the {point.name} hook of {id}"
    if note not in (notes := vars(error).setdefault("__notes__", [])):  # add_note fails on a frozen error
        notes.append(note)
    return error
