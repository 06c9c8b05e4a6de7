"""The value of the fixture `plugscope_kit`."""

import asyncio
from functools import partial
from typing import Any

import pytest

from plugscope.testing import Kit
from plugscope_runtime import Scope
from plugscope_runtime.lowlevel import running_trio
from plugscope_runtime.testing.loops import before_closing

from .holders import holders_of


class Kits:
    """Opens Kits, each in a task of its own: a runner may open, use and close one in three different tasks."""

    def __init__(self, item: pytest.Item, *, closes_itself: bool) -> None:
        self._item = item
        self._closes_itself = closes_itself
        self._open: list[tuple[Scope, asyncio.AbstractEventLoop | None]] = []
        self._kits: dict[Scope, Kit] = {}
        self._errors: list[Exception] = []

    async def __call__(self, *plugins: Any, **options: Any) -> Kit:
        loop = None
        if self._closes_itself:
            if running_trio():
                raise RuntimeError(
                    "plugscope_kit cannot close a Kit before this test's own trio run ends. "
                    "Use `async with Kit.open(...)`, or make the test async."
                )
            loop = asyncio.get_running_loop()
            before_closing.setdefault(loop, []).append(partial(self.close, loop))
        self._open.append((scope := Scope("plugscope_kit"), loop))
        kit: Kit = await scope.enter(Kit.open(*plugins, **options))
        self._kits[scope] = kit
        kit.recorder.include_caller()
        kit.recorder.holders += holders_of(self._item)
        return kit

    async def close(self, loop: object = None) -> None:
        """Close those on this loop, newest first."""
        for scope, _ in reversed([each for each in self._open if each[1] is loop]):
            if (kit := self._kits.pop(scope, None)) is not None:
                kit.recorder.include_caller()  # or this task would be a bystander
            try:
                await scope.close()
            except AssertionError as verdict:  # it has the user's lines, and its traceback only ours
                self._errors.append(verdict.with_traceback(None))
            except Exception as error:
                self._errors.append(error)

    def conclude(self) -> None:
        """Close those whose loop outlives the test, and raise what went wrong."""
        __tracebackhide__ = True
        for loop in {loop for _, loop in self._open if loop is not None and not loop.is_closed()}:
            loop.run_until_complete(self.close(loop))
            before_closing.pop(loop, None)
        errors, self._errors = self._errors, []
        if errors:
            raise errors[0] if len(errors) == 1 else ExceptionGroup("Several Kits did not end cleanly", errors)
