"""Runs plain tools in worker threads. A thread cannot be stopped, so a cancelled one is left to finish."""

from __future__ import annotations

from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

import anyio

from plugscope.kernel import Entry, Work, current_ids, run_in_thread, trace
from plugscope_api import HostClosed
from plugscope_runtime import Scope
from plugscope_runtime.lowlevel import is_interruption

from .call import Call

MAX_THREADS = 40


class ToolThreads:
    """A Location's share of threads. Its slow tools starve no other Location, nor the application's own threads."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._waits: set[anyio.CancelScope] = set()

    @cached_property
    def limiter(self) -> anyio.CapacityLimiter:
        """A call takes a place here before it is `run`."""
        self._work.scope.defer(self._abandon)  # which is once the tasks have had the cleanup deadline to end
        return anyio.CapacityLimiter(MAX_THREADS)

    def _abandon(self) -> None:
        for wait in self._waits:
            wait.cancel()

    async def _in_thread(self, entry: Entry, input: Any, call: Call) -> Any:
        execute = partial(entry.owner.call_plain, entry.record.execute, input, call, scope=call.scope)
        with anyio.CancelScope(shield=True) as wait:
            self._waits.add(wait)
            try:
                outcome = await run_in_thread(execute, f"plugscope tool {entry.record.id}")
            finally:
                self._waits.remove(wait)
        if wait.cancelled_caught:
            raise HostClosed("the Host closed before this call ended")
        return await entry.owner.call(outcome.result, scope=call.scope)

    async def run(self, entry: Entry, input: Any, call: Call, places: ExitStack) -> Any:
        """What a plain tool returns."""
        # The task, not the caller, holds the lease, the places and the call's Scope: they last as long as the thread.
        own, places = call.lease.nested(), places.pop_all()

        async def attend() -> tuple[Any, BaseException | None]:
            try:
                with own, places, self._work.keep_alive():
                    async with Scope(f"call {entry.record.id}") as call.scope:
                        return await self._in_thread(entry, input, call), None
            except BaseException as error:
                if call.cancelled and not is_interruption(error) and not isinstance(error, HostClosed):
                    ids = {"session": call.session_id, "call": call.id, **current_ids()}
                    entry.owner.log.error("cancelled tool crashed", tool=entry.record.id, exception=trace(error), **ids)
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
