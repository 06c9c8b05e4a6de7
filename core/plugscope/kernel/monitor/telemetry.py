"""Spans and metrics, through the application's own OpenTelemetry providers. Without one, none of that is imported."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from plugscope.log import trace as traceback_of

from ..settings import VERSION

Attributes = Mapping[str, Any]
"""Those that are None are left out."""
Carrier = Mapping[str, str]
"""A span's identity, as W3C Trace Context headers."""

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
SECONDS = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92)


class Span(NamedTuple):
    """How a span begins. Its `parent` is the current span unless given, and an empty one begins a trace."""

    name: str
    attributes: Attributes
    kind: Literal["INTERNAL", "CLIENT", "PRODUCER"] = "INTERNAL"
    parent: Carrier | None = None


class Metric(NamedTuple):
    """An instrument, which is made when it is first used."""

    name: str
    kind: Literal["histogram", "counter", "gauge"]
    unit: str
    description: str
    buckets: tuple[float, ...] = SECONDS


def has_provider(signal: Literal["trace", "metrics"]) -> bool:
    """Whether the application has set up a provider, which it cannot do without importing that part of the API."""
    api = f"opentelemetry.{signal}"
    get = getattr(sys.modules.get(api), "get_tracer_provider" if signal == "trace" else "get_meter_provider", None)
    return get is not None and not type(get()).__module__.startswith(api)  # the API's own are proxies and no-ops


class Telemetry:
    """A Kernel's tracer and meter."""

    def __init__(self) -> None:
        from opentelemetry import context, metrics, trace
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        self.content = os.environ.get(CAPTURE, "").lower() in ("true", "span_only", "span_and_event")
        """Whether spans may hold what people and models wrote. An exception's message counts as that."""
        self._context, self._trace = context, trace
        self._tracer = trace.get_tracer("plugscope", VERSION)
        self._meter = metrics.get_meter("plugscope", VERSION)
        self._headers = TraceContextTextMapPropagator()  # not the global one, since baggage may hold anything
        self._instruments: dict[str, Any] = {}

    @property
    def has_meter(self) -> bool:
        """Whether what is recorded goes anywhere."""
        return has_provider("metrics")

    def begin(self, span: Span) -> tuple[Any, Any]:
        """Start a span, and make it the current one. Give the result to `end`, in the same task."""
        context = self._context.get_current()
        if span.parent is not None and span.parent != self.carrier():
            context = self._headers.extract(span.parent)
        started = self._tracer.start_span(span.name, context, self._trace.SpanKind[span.kind], _given(span.attributes))
        return started, self._context.attach(self._trace.set_span_in_context(started, context))

    def end(self, begun: tuple[Any, Any], attributes: Attributes, error: BaseException | None) -> None:
        """End a span. It has failed if the attributes have an `error.type`."""
        span, token = begun
        self._context.detach(token)
        span.set_attributes(_given(attributes))
        if attributes.get("error.type"):
            told = error if self.content else None
            span.set_status(self._trace.StatusCode.ERROR, told and str(told))
            if told is not None:
                about = {"type": type(told).__qualname__, "message": str(told), "stacktrace": traceback_of(told)}
                span.add_event("exception", {f"exception.{name}": value for name, value in about.items()})
        span.end()

    def rename(self, name: str) -> None:
        """Give the current span a name that was not known when it began."""
        self._trace.get_current_span().update_name(name)

    def carrier(self) -> dict[str, str]:
        """The current span's identity, or nothing if there is none."""
        carrier: dict[str, str] = {}
        self._headers.inject(carrier)
        return carrier

    def leave_trace(self) -> None:
        """Have the rest of this task be part of no trace."""
        self._context.attach(self._context.Context())

    def record(self, metric: Metric, value: float, attributes: Attributes) -> None:
        """Add to a counter, set a gauge, or put a value in a histogram."""
        if (record := self._instruments.get(metric.name)) is None:
            about = metric.name, metric.unit, metric.description
            if metric.kind == "histogram":
                record = self._meter.create_histogram(*about, explicit_bucket_boundaries_advisory=metric.buckets).record
            elif metric.kind == "counter":
                record = self._meter.create_counter(*about).add
            else:
                record = self._meter.create_gauge(*about).set
            self._instruments[metric.name] = record
        record(value, _given(attributes))


def _given(attributes: Attributes) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
