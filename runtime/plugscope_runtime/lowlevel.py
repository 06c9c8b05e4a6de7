"""What the runtime's own tools are made of, for those who build more of them.

    sharing        CountedScope, ScopeMap, Entry
    callbacks      is_pending, steps, awaitable, has_plain_yield, name_of
    new effects    lazy, waiting
    new managers   Opened
    layers         outline
    environment    ambient, get_ambient, set_ambient, NO_SERVICES, current_scope
    tasks          Latch, cancel_scope, checkpoint_if_cancelled, is_interruption, is_being_cancelled,
                   running_trio, run_in
    stacks         task_frames, closing_frames

An application needs none of it.
"""

from .closing import closing_frames
from .contexts import run_in
from .counted import CountedScope
from .effects import awaitable, has_plain_yield, is_pending, lazy, name_of, steps
from .entries import Entry, ScopeMap
from .failures import waiting
from .frames import task_frames
from .outline import outline
from .resources import Opened
from .services import NO_SERVICES, ambient, current_scope, get_ambient, set_ambient
from .tasks import Latch, cancel_scope, checkpoint_if_cancelled, is_being_cancelled, is_interruption, running_trio

__all__ = [
    "NO_SERVICES", "CountedScope", "Entry", "Latch", "Opened", "ScopeMap", "ambient", "awaitable", "cancel_scope",
    "checkpoint_if_cancelled", "closing_frames", "current_scope", "get_ambient", "has_plain_yield",
    "is_being_cancelled", "is_interruption", "is_pending", "lazy", "name_of", "outline", "run_in", "running_trio",
    "set_ambient", "steps", "task_frames", "waiting",
]  # fmt: skip
