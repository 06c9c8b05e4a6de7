"""Tells the log, the subscribers and the application's telemetry what a round did."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from returns.result import Failure

from plugscope.log import logger
from plugscope_api import Outcome, PluginFailure, PluginSettled, RolledBack, Waiting

from ..monitor import Activities, Activity, Attributes, Metric, Span, Telemetry
from ..state.events import EventBus

_ROLLBACKS = Metric("plugscope.rollbacks", "counter", "{rollback}", "Changes to a plugin that were taken back.")


class RoundActivity(Activity):
    """A round. `trace` is the span of whoever asked for it."""

    def __init__(self, activities: Activities, events: EventBus, trace: Mapping[str, str]) -> None:
        super().__init__(activities, "round", "")
        self._events = events
        self._trace = trace
        self._news: list[Any] = []

    def announce(self, news: Mapping[str, Outcome]) -> None:
        """Make known the outcomes that happened in it."""
        for id, result in news.items():
            outcome: Any = result.failure() if isinstance(result, Failure) else result.unwrap()
            if isinstance(outcome, PluginFailure):
                self._log(outcome)
            if self._events.heard:
                self._events.emit(PluginSettled(self._events.location, id, outcome))
            self._news.append(outcome)

    def describe(self, telemetry: Telemetry) -> Span:
        return Span("round", {}, parent=self._trace)

    def conclude(self, telemetry: Telemetry, seconds: float, failure: str | None) -> Attributes:
        for each in self._news:
            if isinstance(each, RolledBack):
                telemetry.record(_ROLLBACKS, 1, {"plugscope.plugin.id": each.id, "plugscope.culprit": each.culprit})
        outcomes = [f"{each.id} revision {each.revision}: {type(each).__name__}" for each in self._news]
        return {**super().conclude(telemetry, seconds, failure), "plugscope.outcomes": outcomes}

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        super().__exit__(kind, error, traceback)
        self._news = []  # the versions that it started still see it, and a failure holds its traceback

    def _log(self, failure: PluginFailure) -> None:
        about = {"revision": failure.revision, "culprit": failure.culprit, "phase": failure.phase}
        if isinstance(failure, RolledBack):
            about["rolled_back_to"] = failure.serving
        what = "plugin waiting" if isinstance(failure, Waiting) else "plugin failed"
        logger(plugin=failure.id, location=str(self._events.location)).warning(what, **about, reason=str(failure))
