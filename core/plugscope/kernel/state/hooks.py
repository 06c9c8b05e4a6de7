"""The one loop that runs hooks, and what a hook's exception means."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from types import coroutine
from typing import Any

import anyio

from plugscope.log import trace
from plugscope_api import HookPoint, PluginDefect, Refusal
from plugscope_runtime.lowlevel import is_interruption

from .version import Handler


@coroutine
def run_hooks(point: HookPoint[Any], handlers: Iterable[Handler], event: object) -> Generator[Any, Any, None]:
    """Run each hook in turn, as its own plugin. Raises a refusal or a defect, unless the point only observes."""
    for handler in handlers:
        try:
            result = yield from handler.owner.call(handler.fn, event)
            if result is not None and isinstance(result, Exception):  # ignored, it would let everything through
                raise TypeError(f"a hook returned a {type(result).__name__}: raise it instead")
        except BaseException as error:
            if isinstance(error, (*point.errors, GeneratorExit)) or is_interruption(error):
                raise
            if not point.observes:
                raise _as_defect(point, handler, error)  # noqa: B904
            handler.owner.log.error("hook crashed", hook=point.name, exception=trace(error))


async def run_hooks_within(seconds: float, point: HookPoint[Any], handlers: Iterable[Handler], event: object) -> None:
    """As `run_hooks`, but a hook that takes longer than this is cancelled, and the next one runs."""
    for handler in handlers:
        with anyio.move_on_after(seconds) as patience:
            await run_hooks(point, [handler], event)
        if patience.cancelled_caught:
            handler.owner.log.error("hook cancelled", hook=point.name, reason=f"it took over {seconds:g} s")


def _as_defect(point: HookPoint[Any], handler: Handler, error: BaseException) -> BaseException:
    id = handler.owner.id
    if isinstance(error, Refusal):
        cause, error = error, PluginDefect(f"{id} raised a {type(error).__name__} in {point.name}, which cannot refuse")
        error.__cause__ = cause
    note = f"in the {point.name} hook of {id}"
    if note not in (notes := vars(error).setdefault("__notes__", [])):  # add_note fails on a frozen error
        notes.append(note)
    return error
