"""Runs the hooks of one point. Every hook in the host is called from here."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from types import CoroutineType, coroutine
from typing import Any

import anyio

from plugscope.log import trace
from plugscope_api import HookPoint, PluginDefect, ToolError
from plugscope_runtime.lowlevel import (
    NO_SERVICES,
    ambient,
    get_ambient,
    is_interruption,
    is_pending,
    set_ambient,
    steps,
)

from .member import Handler

Suspended = tuple[Handler, Any]


def run_plain(point: HookPoint[Any], handlers: Iterator[Handler], event: object) -> Suspended | None:
    """Call hooks until one returns something that has still to run.

    Plain code can run no effect, so one empty environment serves them all, and saves a switch for each plugin.
    """
    token = None if get_ambient() is NO_SERVICES else set_ambient(NO_SERVICES)
    try:
        for handler in handlers:
            try:
                if (result := handler.fn(event)) is not None:
                    if is_pending(result):
                        return handler, result
                    _refuse_error(result)
            except BaseException as error:
                _judge(point, handler, error)
        return None
    finally:
        if token is not None:
            ambient.reset(token)


@coroutine
def run_rest(
    point: HookPoint[Any], handlers: Iterator[Handler], event: object, suspended: Suspended
) -> Generator[Any, Any, None]:
    """Finish the hook that `run_plain` stopped at, and run those after it."""
    handler, result = suspended
    token = set_ambient(handler.member.environment)
    try:
        try:
            first: Any = result if type(result) is CoroutineType else steps(result)
            if (result := (yield from first)) is not None:
                _refuse_error(result)
        except BaseException as error:
            _judge(point, handler, error)
        for handler in handlers:
            set_ambient(handler.member.environment)
            try:
                if type(result := handler.fn(event)) is CoroutineType:
                    result = yield from result  # type: ignore[misc]
                elif result is not None and is_pending(result):
                    result = yield from steps(result)
                if result is not None:
                    _refuse_error(result)
            except BaseException as error:
                _judge(point, handler, error)
    finally:
        ambient.reset(token)


async def run_each(
    point: HookPoint[Any], handlers: Iterator[Handler], event: object, suspended: Suspended | None, seconds: float
) -> None:
    """As `run_rest`, but a hook that takes longer than this is cancelled, and the next one runs."""
    while suspended:
        with anyio.move_on_after(seconds) as patience:
            await run_rest(point, iter(()), event, suspended)
        if patience.cancelled_caught:
            suspended[0].member.log.error("hook cancelled", hook=point.name, reason=f"it took over {seconds:g} s")
        suspended = run_plain(point, handlers, event)


def _refuse_error(result: object) -> None:
    """What a hook returns is ignored, so a guard that returned its error would let everything through."""
    if isinstance(result, Exception):
        raise TypeError(f"a hook returned a {type(result).__name__}: raise it instead")


def _judge(point: HookPoint[Any], handler: Handler, error: BaseException) -> None:
    """Raise what the hook's exception means for the operation; return if the other hooks are to run."""
    member = handler.member
    if isinstance(error, (*point.errors, GeneratorExit)):
        raise error
    try:
        member.refuse_stray(error)
        if isinstance(error, ToolError):  # as itself, it would pass for the tool's own failure
            raise PluginDefect(f"{member.id} raised a ToolError in {point.name}, which cannot refuse") from error
    except PluginDefect as defect:
        error = defect
    if is_interruption(error):
        raise error
    if point.observes:
        member.log.error("hook crashed", hook=point.name, exception=trace(error))
        return
    note = f"in the {point.name} hook of {member.id}"
    if note not in (notes := vars(error).setdefault("__notes__", [])):  # add_note fails on a frozen error
        notes.append(note)
    raise error
