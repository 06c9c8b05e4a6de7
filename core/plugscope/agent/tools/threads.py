"""Runs plain tools in worker threads. A thread cannot be stopped, so a cancelled one is left to finish."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import anyio

from plugscope.kernel import Entry, Lease, trace
from plugscope_api import HostClosed
from plugscope_runtime import Scope
from plugscope_runtime.lowlevel import is_interruption

if TYPE_CHECKING:
    from .path import Call

MAX_THREADS = 40


class ToolThreads:
    """Has its own limiter, so that slow tools cannot starve the application's other threads, nor ours."""

    def __init__(self) -> None:
        self._limiter = anyio.CapacityLimiter(MAX_THREADS)

    async def run(self, entry: Entry, input: Any, call: Call, lease: Lease, tasks: Scope) -> Any:
        # The task, not the caller, holds the lease and the call's Scope: they last as long as the thread does.
        own = Lease(lease.registry, lease.generation, call)

        async def in_thread() -> Any:
            returned = await anyio.to_thread.run_sync(entry.record.execute, input, call, limiter=self._limiter)
            return await entry.owner.invoke(lambda: returned, scope=call.scope)

        async def attend() -> tuple[Any, BaseException | None]:
            try:
                with own:
                    async with Scope(f"call {entry.record.id}") as call.scope:
                        return await entry.owner.invoke(in_thread, scope=call.scope), None
            except BaseException as error:
                if call.cancelled and not is_interruption(error):
                    entry.owner.log.error("cancelled tool crashed", tool=entry.record.id, exception=trace(error))
                return None, error

        fiber = tasks.spawn(attend, eager=True)
        try:
            returned, error = await fiber.join()
        except BaseException:
            call.cancelled = True
            fiber.interrupt()
            raise
        if error is None:
            return returned
        raise HostClosed("the Host closed before this call ended") if is_interruption(error) else error
