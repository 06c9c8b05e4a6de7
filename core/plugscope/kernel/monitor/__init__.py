"""What is running, for which plugin, and since when: one record behind traces, deadlines and `inspect`.

activity    that record
deadlines   cancels what takes too long, with one timer for a Kernel
telemetry   gives activities to OpenTelemetry, if the application has a provider
frames      finds the line at which an activity is
"""

from .activity import Activities, Activity, Monitor, Untraced, current_ids
from .deadlines import Deadline
from .telemetry import Attributes, Metric, Span, Telemetry

__all__ = [
    "Activities",
    "Activity",
    "Attributes",
    "Deadline",
    "Metric",
    "Monitor",
    "Span",
    "Telemetry",
    "Untraced",
    "current_ids",
]
