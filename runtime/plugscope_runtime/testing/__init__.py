"""Finds what any Python code leaves behind, also when it is cancelled, a step fails, or its tasks take other turns.

cancellation, failure, schedule   the sweeps, made of `runs`, whose tasks go through a `relay`
verdict                           no_leaks: which things are leaks. `holders` finds those that a fixture keeps
recorder                          Recorder: all that a block has started
the detectors                     scopes, tasks, timers, threads, processes, sockets, descriptors (with
                                  `claims` and `bystanders`), temporary, settings, modules
blocks, loops, spies, frames      whose a thing is, on which loop, how a detector hears of it, and by which line
"""

from .cancellation import cancellation_sweep
from .failure import InjectedFailure, failure_sweep
from .recorder import Event, Recorder, Resource
from .schedule import schedule_sweep
from .verdict import no_leaks

__all__ = [
    "Event", "InjectedFailure", "Recorder", "Resource", "cancellation_sweep", "failure_sweep", "no_leaks",
    "schedule_sweep",
]  # fmt: skip
