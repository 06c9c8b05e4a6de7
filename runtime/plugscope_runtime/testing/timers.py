"""Detects asyncio's timers. On trio, a deadline is always some task's."""

import sys
from collections.abc import Callable
from typing import Any

from ..effects import name_of
from .blocks import Thing, note
from .frames import package_of
from .loops import loop_classes
from .spies import spy


@spy(loop_classes, "call_at", "call_later")
def _schedule(schedule: Callable[..., Any], loop: Any, *args: Any, **options: Any) -> Any:
    timer = schedule(loop, *args, **options)
    # A sleep or a timeout ends with its task, which is what gets reported.
    if package_of(sys._getframe(2)) not in ("asyncio", "anyio", "plugscope_runtime") and hasattr(timer, "when"):

        def is_set() -> bool:
            return not timer.cancelled() and timer.when() > loop.time()

        callback = args[1] if args[1:] else options["callback"]
        note(Thing("timer", name_of(callback), id(timer), is_set, timer.cancel, loop=loop))
    return timer
