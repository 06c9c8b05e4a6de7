"""What is running, for which plugin, and since when: one record behind traces, deadlines and `inspect`.

activity    that record
monitor     what a Kernel's activities share
deadlines   cancels what takes too long, with one timer for a Kernel
stalls      notices a blocked event loop, with one thread
telemetry   gives activities to OpenTelemetry, if the application has a provider
frames      finds the plugin and the line on a stack
"""

from .activity import Activities, Activity, Untraced, current_ids, in_plugin
from .monitor import Monitor
from .telemetry import Attributes, Metric, Span, Telemetry

__all__ = [
    "Activities", "Activity", "Attributes", "Metric", "Monitor", "Span", "Telemetry", "Untraced",
    "current_ids", "in_plugin",
]  # fmt: skip
