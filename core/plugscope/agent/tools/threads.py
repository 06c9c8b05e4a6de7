"""Runs plain tools in worker threads. A thread cannot be stopped, so a cancelled one is left to finish."""

from __future__ import annotations

from functools import partial
from typing import Any

import anyio

from plugscope.kernel import Entry, Lease, Work, trace
from plugscope_api import HostClosed
from plugscope_runtime import Scope
from plugscope_runtime.lowlevel import is_interruption

from .call import Call

MAX_THREADS = 40


class ToolThreads:
    """A Location's share of threads. Its slow tools starve no other Location, nor the application's own threads."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._limiter: anyio.CapacityLimiter | None = None

    async def run(self, entry: Entry, input: Any, call: Call, lease: Lease) -> Any:
        # The task, not the caller, holds the lease and the call's Scope: they last as long as the thread does.
        own = lease.nested()
        limiter = self._limiter = self._limiter or anyio.CapacityLimiter(MAX_THREADS)

        async def in_thread() -> Any:
            execute = partial(entry.owner.call_plain, entry.record.execute, input, call, scope=call.scope)
            returned = await anyio.to_thread.run_sync(execute, limiter=limiter)
            return await entry.owner.call(lambda: returned, scope=call.scope)

        async def attend() -> tuple[Any, BaseException | None]:
            try:
                with own, self._work.keep_alive():
                    async with Scope(f"call {entry.record.id}") as call.scope:
                        return await in_thread(), None
            except BaseException as error:
                if call.cancelled and not is_interruption(error):
                    entry.owner.log.error("cancelled tool crashed", tool=entry.record.id, exception=trace(error))
                return None, error

        fiber = self._work.scope.spawn(attend, eager=True)
        try:
            returned, error = await fiber.join()
        except BaseException:
            call.cancelled = True
            fiber.interrupt()
            raise
        if error is None:
            return returned
        raise HostClosed("the Host closed before this call ended") if is_interruption(error) else error
