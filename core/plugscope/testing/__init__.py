"""Tests plugins on a real Host, in any test framework. pytest users have the fixture `plugscope_kit`.

kit             Kit: a Host on a temporary project, which fails if anything outlives it
scripted        a model and an approver that do as they are told, and record what they were asked
hooks           the events that `Kit.fire` builds
clock           moves the event loop's time
trials          check: tries a plugin with no test written. It finds it by `sources`, sees into it by `probe`, and
                reports `findings`
"""

from .clock import advance
from .findings import Fault, Report, Trial
from .kit import Kit, swap
from .scripted import Approver, ScriptedModel, calls
from .trials import check

__all__ = ["Approver", "Fault", "Kit", "Report", "ScriptedModel", "Trial", "advance", "calls", "check", "swap"]
