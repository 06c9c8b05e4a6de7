"""Runs plugins' blocking code in threads that can be left behind."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from threading import Thread, get_ident
from types import SimpleNamespace
from typing import TypeVar

import anyio.lowlevel
import anyio.to_thread
from anyio._core._eventloop import claim_worker_thread

from plugscope_api.deadlines import current_activity
from plugscope_runtime.lowlevel import running_trio

A = TypeVar("A")


async def run_in_thread(fn: Callable[[], A], name: str) -> Future[A]:
    """Call `fn` in a daemon thread, and give how that ended. Cancelling this leaves the thread to itself."""
    outcome: Future[A] = Future()
    activity = current_activity.get() or SimpleNamespace()

    def attempt() -> None:
        activity.thread = get_ident()
        try:
            outcome.set_result(fn())
        except BaseException as error:  # here even a cancellation or SystemExit is the plugin's own
            outcome.set_exception(error)
        activity.thread = None

    if running_trio():
        await anyio.to_thread.run_sync(attempt, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
        return outcome

    # On asyncio the process waits for anyio's workers, so one that hung would keep it from exiting.
    done, loop = anyio.Event(), anyio.lowlevel.current_token()

    def work() -> None:
        with claim_worker_thread(loop.backend_class, loop.native_token):  # so that `anyio.from_thread` works in it
            attempt()
            with suppress(RuntimeError):  # the event loop has ended
                loop.native_token.call_soon_threadsafe(done.set)  # type: ignore[attr-defined]

    Thread(target=copy_context().run, args=(work,), name=name, daemon=True).start()
    await done.wait()
    return outcome
