"""What a plugin sees of the deadlines of hooks and tools."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from .errors import PluginDefect

__all__ = ["HookTimedOut", "waiting_for_person"]

current_activity: ContextVar[Any] = ContextVar("plugscope.activity", default=None)
"""The kernel's record of the innermost piece of work that the running code is part of."""


class HookTimedOut(PluginDefect):
    """A hook took longer than `Timeouts.hook`, and was cancelled. What it was guarding does not happen."""


class waiting_for_person:
    """A `with` block whose time counts toward no deadline of the hooks and tools around it. It works in threads too.

    ```python
    async def approve(event: BeforeTool) -> None:
        with waiting_for_person():
            await slack.ask(f"May I run {event.tool}?")
    ```

    The host's own permission questions are in one already.
    """

    def __enter__(self) -> None:
        activity = current_activity.get()
        self._paused = [] if activity is None else [*activity.chain()]
        for each in self._paused:
            each.people += 1

    def __exit__(self, *exception: object) -> None:
        for each in self._paused:
            each.people -= 1
