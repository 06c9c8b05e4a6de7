"""Checks a test for leaks, from before its first function-scoped fixture until after its last."""

import sys
from collections.abc import Collection, Generator
from contextlib import ExitStack
from typing import Any

import pytest

from plugscope_runtime.testing import Recorder
from plugscope_runtime.testing.descriptors import open_descriptors
from plugscope_runtime.testing.verdict import Verdict
from plugscope_runtime.tracing import tracer

from .holders import holders_of


class _Check:
    """Of one test."""

    def __init__(self, item: pytest.Item, tolerate: Collection[str]) -> None:
        self.item = item
        self.recorder = Recorder()
        self.calls: list[bool] = []  # whether the test passed, and each of its subtests
        self.faults: list[str] | None = None
        self._tolerate = tolerate
        self._stack = ExitStack()

    def begin(self) -> None:
        if not self.recorder.is_open and self.faults is None:
            self._stack.enter_context(self.recorder)
            self.item.addfinalizer(self._end)  # the first to be added is the last to run
            _tell_runners(self.item)

    def _end(self) -> None:
        with self._stack:  # a test that failed is not blamed, but what it left is put back
            self.recorder.holders += holders_of(self.item)
            self.faults = Verdict(self.recorder, self._tolerate).reach()


def _tell_runners(item: pytest.Item) -> None:
    """Hand the current blocks on to the runners that keep one context for several tests."""
    watching = tracer.get()

    async def tell() -> None:
        tracer.set(watching)

    runner = getattr(sys.modules.get("anyio.pytest_plugin"), "_current_runner", None)
    if runner is not None and not runner.is_running():
        runner.run_fixture(tell, {})
    if (context := getattr(getattr(item, "instance", None), "_asyncioTestContext", None)) is not None:  # unittest's
        context.run(tracer.set, watching)


class Leaks:
    """The hooks. They are registered only if some test is to be checked."""

    def __init__(self) -> None:
        self._check: _Check | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        self._check = None
        marks = [*item.iter_markers("no_leaks")]
        if marks[0].kwargs.get("enabled", True) if marks else item.config.getoption("no_leaks"):
            tolerate = [*item.config.getini("no_leaks_tolerate")]
            for texts in (mark.kwargs.get("tolerate", ()) for mark in marks):
                tolerate += [texts] if isinstance(texts, str) else texts
            self._check = _Check(item, tolerate)
        yield
        for mark in () if item.config.pluginmanager.has_plugin("pyleak") else marks:  # whose marker has this name too
            if mark.args or mark.kwargs.keys() - {"tolerate", "enabled"}:
                pytest.fail("@pytest.mark.no_leaks takes only tolerate=[texts] and enabled=False", pytrace=False)
        if self._check is not None:
            self._check.begin()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: "pytest.FixtureDef[Any]") -> Generator[None, object, object]:
        check = self._check
        if fixturedef.scope == "function":
            if check is not None:
                check.begin()
            return (yield)
        with ExitStack() as stack:
            if check is not None and check.recorder.is_open:  # it was asked for late
                _step_aside(check, stack)
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report, check = (yield), self._check
        if check is None:
            return report
        if report.when == "call":
            check.calls.append(report.passed and not hasattr(report, "wasxfail"))
            report.no_leaks = all(check.calls)  # type: ignore[attr-defined]
        elif report.when == "teardown":
            self._check = None
            if check.calls and all(check.calls) and report.passed:
                report.no_leaks = True  # type: ignore[attr-defined]
                if check.faults:
                    report.outcome = "failed"
                    report.longrepr = "\n  ".join(["The test did not clean up:", *check.faults])
        return report


def _step_aside(check: _Check, stack: ExitStack) -> None:
    """Until `stack` closes, nothing that is made is the test's."""
    before = open_descriptors()
    stack.callback(lambda: check.recorder.descriptors.before.update(open_descriptors().items() - before.items()))
    stack.callback(_tell_runners, check.item)
    stack.callback(tracer.reset, tracer.set(None))
    _tell_runners(check.item)
