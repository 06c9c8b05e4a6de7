"""Runs an admitted call's tool: once there is room for it, and within its deadline."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import anyio

from plugscope.kernel import Entry, Work, current_ids
from plugscope_api import Tool, ToolTimedOut
from plugscope_runtime import Scope

from ..permission import stored_call
from .call import Call
from .threads import ToolThreads


class Runner:
    """Runs a Location's tools. `seconds` is the deadline of those that have none of their own."""

    def __init__(self, work: Work, seconds: float) -> None:
        self._threads = ToolThreads(work)
        self._seconds = seconds
        self._limiters: dict[str, anyio.CapacityLimiter] = {}

    async def run(self, entry: Entry, input: Any, call: Call) -> Any:
        """What the tool returns. Raises ToolTimedOut."""
        tool: Tool[Any, Any] = entry.record
        seconds, began, places = tool.timeout or self._seconds, False, None
        with call.activity.deadline(seconds) as deadline:
            try:
                if tool.concurrency or entry.prepared.blocks:
                    await self._wait_for_room(entry, call, places := ExitStack())
                if stored := stored_call.get():  # last, so that a call which never ran is not said to have begun
                    await stored.begin(call.id, resumable=tool.resumable)
                began = True
                if places is not None and entry.prepared.blocks:
                    return await self._threads.run(entry, input, call, places)
                async with Scope(entry.prepared.spec.id) as call.scope:
                    return await entry.owner.call(tool.execute, input, call, scope=call.scope)
            finally:
                if places is not None:
                    places.close()
        call.cancelled = True
        entry.owner.log.error("tool timed out", tool=tool.id, seconds=seconds, line=deadline.line, **current_ids())
        if not began:
            raise ToolTimedOut(f"{tool.id} waited {seconds:g} s behind other calls, and never started.")
        raise ToolTimedOut(f"{tool.id} took over {seconds:g} s, and was cancelled. It may have done part of its work.")

    async def _wait_for_room(self, entry: Entry, call: Call, places: ExitStack) -> None:
        tool, limiters = entry.record, []
        if tool.concurrency:
            if tool.id not in self._limiters:  # by id, so that the calls of an old version count too
                self._limiters[tool.id] = anyio.CapacityLimiter(tool.concurrency)
            limiters.append(self._limiters[tool.id])
            limiters[0].total_tokens = tool.concurrency
        if entry.prepared.blocks:
            limiters.append(self._threads.limiter)
        for limiter in limiters:
            await limiter.acquire_on_behalf_of(call)
            places.callback(limiter.release_on_behalf_of, call)
