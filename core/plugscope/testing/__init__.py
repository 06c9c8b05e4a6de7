"""Tests plugins on a real Host or Kernel, in any test framework. pytest users have the fixture `plugscope_kit`.

kit             Kit: a Host or a Kernel on a temporary project, which fails if anything outlives it
swapping        replaces services in a plugin's layers
scripted        a model and an approver that do as they are told, and record what they were asked
hooks           the events that `Kit.fire` builds
clock           moves the event loop's time
trials          check: tries plugins with no test written. It finds them by `sources`, relates them by `family`,
                runs them on a `bench`, sees into them by `probe`, and reports `findings`
"""

from .clock import advance
from .findings import Fault, Report, Trial
from .kit import KernelKit, Kit
from .scripted import Approver, ScriptedModel, answers, calls
from .swapping import swap
from .trials import check

__all__ = [
    "Approver",
    "Fault",
    "KernelKit",
    "Kit",
    "Report",
    "ScriptedModel",
    "Trial",
    "advance",
    "answers",
    "calls",
    "check",
    "swap",
]
