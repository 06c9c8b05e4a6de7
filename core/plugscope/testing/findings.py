"""What `check` reports: each fault, its line where that is known, and how to mend it."""

import re
import traceback
from collections.abc import Sequence
from types import MappingProxyType
from typing import Literal

from attrs import Factory, define, frozen

from plugscope_runtime.testing.frames import users_line

PLUMBING = frozenset({"plugscope", "plugscope_api", "httpx2", "httpcore2"})
"""The packages whose lines are passed over, to find the one in a plugin or its test."""

Name = Literal["activate", "schemas", "replay", "reload", "rollback", "unload", "cancel", "users"]

STARTING = MappingProxyType(
    {
        "import": "Mend what the error names. A module's top level should only define things.",
        "version": "Widen `host=` in Plugin.define, or install a plugscope that it allows.",
        "options": 'Give options that match, as in --options \'{"name": "value"}\', or give the fields defaults.',
        "services": "Keep one provider of each key, and let no plugins use each other in a circle.",
        "transform": "A transform may only edit records: do what can fail in setup.",
    }
)
OUTSIDE = (
    "Mend that line. If it needs what is not here, such as a server, reach for it on first use or in ctx.background."
)
SHARED = (
    "A new version starts before the old one stops. Keep what each acquires inside its own setup or layer, or, if only "
    "one can hold it, define the plugin with exclusive=True."
)
STALE = (
    "A user's setup runs again for each new provider, from the same module. Keep a service in setup's variables, never "
    "in a module's, and let each version of the provider make its own."
)
_RELEASING = MappingProxyType(
    {
        "task": "Start it with ctx.background or ctx.scope.spawn.",
        "timer": "Cancel it in a finalizer: ctx.scope.defer(timer.cancel).",
        "thread pool": "Enter it in the plugin's scope, which shuts it down: await ctx.scope.enter(pool).",
        "thread job": "Have the job look at a flag that a finalizer sets, and wait for it there.",
        "thread": "Stop it and join it in a finalizer: ctx.scope.defer(stop).",
        "subprocess": "End it and wait for it in a finalizer: ctx.scope.defer(stop).",
        "socket": "Close it in a finalizer: ctx.scope.defer(sock.close).",
        "file": "Close it in a finalizer: ctx.scope.defer(file.close).",
        "pipe": "Close both of its ends in a finalizer.",
        "descriptor": "Close whatever opened it in a finalizer.",
        "temporary file": "Remove it in a finalizer: ctx.scope.defer(os.unlink, path).",
        "temporary folder": "Make it with `await ctx.scope.enter(TemporaryDirectory)`.",
        "log handler": "Remove it in a finalizer: ctx.scope.defer(logger.removeHandler, handler).",
        "signal handler": "Put the one from before back in a finalizer. Signals are best left to the application.",
        "environment variable": "Put it back in a finalizer.",
        "working directory": "All plugins share it. Leave it alone, and use absolute paths.",
        "finalizer": "Register it on ctx.scope, so that it runs when the plugin closes.",
        "module": "Import the plugin's own modules relatively: `from . import helper`.",
        "scope": "Make it with ctx.scope.child(), so that it closes with the plugin.",
    }
)
_AT_ONCE = (
    "Register its release before the next await: use acquire, enter or ctx.scope.defer.\n"
    "If the call that makes it is the one cancelled, wrap the call and the registering in `uninterruptible`."
)


@frozen
class Fault:
    """One thing that `check` found wrong with a plugin."""

    what: str
    """What went wrong."""
    mend: str
    """How to fix it."""
    where: str | None = None
    """The `file:line`, or the file, if that is known."""


@define
class Trial:
    """One of the things that `check` tries on a plugin, and what it found."""

    name: Name
    """What was tried.

    - "activate": starting it.
    - "schemas": the schemas of its tools and calls.
    - "replay": running its transforms again.
    - "reload": replacing it with a new version.
    - "rollback": replacing it with one that fails.
    - "unload": removing it.
    - "cancel": cancelling its setup at each suspension.
    - "users": reloading, breaking and removing it under the plugins that use its services.
    """
    tried: bool = False
    """False if it was skipped, since an earlier trial failed."""
    summary: str = ""
    """What held, in a few words, if it found no fault."""
    faults: list[Fault] = Factory(list)
    """What it found wrong."""


@frozen
class Report:
    """What `check` found of one plugin, trial by trial."""

    plugin: str
    """The plugin's id."""
    trials: Sequence[Trial]
    """Each trial, whether or not it was tried."""

    @property
    def faults(self) -> list[Fault]:
        """The faults of all its trials. With none, the plugin has passed."""
        return [fault for trial in self.trials for fault in trial.faults]


def of_leak(line: str, when: str | None) -> Fault:
    """From a line of a Recorder's faults. `when` says where setup was cancelled, if it was."""
    story = f"{when}, " if when else ""
    kinds = "|".join(_RELEASING)
    found = re.fullmatch(rf"still (alive|changed): ({kinds})(.*?)(?: \(([^()]*?:\d+)(?:, through .*)?\))?", line)
    if found is None:
        return Fault(story + line, "Let cancellation through, and let each finalizer cope with a part-done setup.")
    state, kind, name, where = found.groups()
    # Numbers and made-up names differ from one version to the next.
    name = "" if kind.startswith("temporary") else re.sub(r"^ \d+$|^ Thread(PoolExecutor)?-\d+", "", name)
    return Fault(f"{story}{kind}{name} is left {state}", _AT_ONCE if when else _RELEASING[kind], where)


def describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe, error.exceptions))
    return "\n".join([f"{type(error).__name__}: {error}".removesuffix(": "), *getattr(error, "__notes__", ())])


def place(error: BaseException) -> str | None:
    """The innermost line of an error's traceback that is not plumbing."""
    if isinstance(error, BaseExceptionGroup):
        return place(error.exceptions[0])
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}"
    for frame, line in reversed([*traceback.walk_tb(error.__traceback__)]):
        if users_line([frame], PLUMBING):
            return f"{frame.f_code.co_filename}:{line}"
    return place(error.__cause__) if error.__cause__ else None
