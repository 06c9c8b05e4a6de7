"""The application's own OpenTelemetry providers, for the length of one test."""

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


class Collector:
    def __init__(self):
        self._spans, self._metrics = InMemorySpanExporter(), InMemoryMetricReader()
        common = {"resource": Resource({}), "shutdown_on_exit": False}
        self.traces, self.meters = TracerProvider(**common), MeterProvider([self._metrics], **common)
        self.traces.add_span_processor(SimpleSpanProcessor(self._spans))
        self.tracer = self.traces.get_tracer("application")

    def spans(self, prefix=""):
        """Those that have ended, in the order in which they began."""
        ended = sorted(self._spans.get_finished_spans(), key=lambda span: span.start_time)
        return [span for span in ended if span.name.startswith(prefix)]

    def path(self, span):
        """The names of a span's ancestors, from the root, and its own."""
        by_id = {each.context.span_id: each for each in self.spans()}
        return [*(self.path(by_id[span.parent.span_id]) if span.parent else ()), span.name]

    def metrics(self):
        """Each instrument's points, by its name."""
        data = self._metrics.get_metrics_data()
        scopes = [scope for each in (data.resource_metrics if data else ()) for scope in each.scope_metrics]
        return {metric.name: metric.data.data_points for scope in scopes for metric in scope.metrics}


@pytest.fixture
def otel(monkeypatch):
    collector = Collector()
    # The API lets a process set its providers only once.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", collector.traces)
    monkeypatch.setattr(metrics._internal, "_METER_PROVIDER", collector.meters)
    monkeypatch.delenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", raising=False)
    return collector
