"""What became of each plugin: a round's outcomes, status, and events."""

from __future__ import annotations

import builtins
import traceback
from collections.abc import Mapping
from typing import Literal, Never

from attrs import Attribute, field, frozen
from returns.result import Result

from plugscope_runtime import Effect

from .errors import ConfigError, DuplicateId, Problem
from .event import Event
from .port import Surface, operation

__all__ = [
    "Outcome", "PluginClosed", "PluginDegraded", "PluginFailure", "PluginSettled", "PluginStatus", "Replaced",
    "RestoreFailed", "RolledBack", "StartFailed", "Started", "Stopped", "Unchanged",
]  # fmt: skip

Phase = Literal["import", "version", "options", "drain", "layer", "setup", "transform"]
PluginOrigin = Literal["internal", "sdk", "external"]
PluginState = Literal["active", "degraded", "failed", "disabled", "held_back", "unsupported"]


@frozen
class Started:
    """A revision counts the versions of one plugin that a Location has tried, from 1."""

    id: str
    revision: int


@frozen
class Replaced:
    id: str
    revision: int
    previous: int


@frozen
class Unchanged:
    id: str
    revision: int


@frozen
class Stopped:
    id: str
    revision: int


@frozen
class PluginFailure:
    """`revision` failed in `phase`. `file` and `line` are the last place in the plugin's own code that `cause` left."""

    id: str
    revision: int
    phase: Phase
    cause: BaseException
    cleanup_errors: tuple[BaseException, ...] = ()
    file: str | None = None
    line: int | None = None

    @property
    def traceback(self) -> str:
        return "".join(traceback.format_exception(self.cause))

    def __str__(self) -> str:
        where = "" if self.file is None else f"{self.file}:{self.line}  " if self.line else f"{self.file}  "
        cleanup = [f"while cleaning up: {_summary(error)}" for error in self.cleanup_errors]
        details = "\n".join([where + _summary(self.cause), *getattr(self.cause, "__notes__", ()), *cleanup])
        return "\n  ".join([f"{self.id}: {self._headline()}", *details.splitlines()])

    def _headline(self) -> str:
        return f"failed in {self.phase}, so it is not serving."


@frozen
class StartFailed(PluginFailure):
    """Nothing serves."""


@frozen
class RolledBack(PluginFailure):
    """The old version serves."""

    serving: int = field(kw_only=True)

    def _headline(self) -> str:
        return f"the new version failed in {self.phase}, so revision {self.serving} is still serving."


@frozen
class RestoreFailed(PluginFailure):
    """An exclusive plugin's old version was stopped, the new one failed, and the old one would not start again."""

    restore: PluginFailure = field(kw_only=True)

    def _headline(self) -> str:
        return (
            f"the new version failed in {self.phase}, and revision {self.restore.revision} did not start again "
            f"({_summary(self.restore.cause)}), so nothing is serving."
        )


def _summary(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(_summary, error.exceptions))
    # attrs' validators follow their message with a dump of the whole field.
    said = error.args[0] if len(error.args) > 1 and isinstance(error.args[1], Attribute) else error
    return f"{type(error).__name__}: {said}".removesuffix(": ")


Outcome = Result[Started | Replaced | Unchanged | Stopped, StartFailed | RolledBack | RestoreFailed]


@frozen
class PluginStatus:
    """Every plugin that was found has a status, whether or not it was `imported` and is serving.

    `revision` is the one serving, and `failure` is why a newer one is not. `registered` names the records that it edits
    in each domain, and its `hooks`. `reason` says why it is degraded, disabled, held back or unsupported.
    """

    id: str
    source: str
    origin: PluginOrigin
    state: PluginState
    imported: bool = True
    required: bool = False
    revision: int | None = None
    registered: Mapping[str, tuple[str, ...]] = field(factory=dict)
    failure: PluginFailure | None = None
    reason: str | None = None


@frozen
class PluginSettled(Event):
    """A round started, replaced, stopped or failed to change a plugin."""

    type = "plugin.settled"
    id: str
    outcome: Started | Replaced | Stopped | PluginFailure


@frozen
class PluginDegraded(Event):
    type = "plugin.degraded"
    id: str
    cause: BaseException


@frozen
class PluginClosed(Event):
    """A version's scope has closed. `errors` are what went wrong in its cleanup."""

    type = "plugin.closed"
    id: str
    revision: int
    errors: tuple[BaseException, ...]


class Plugins(Surface):
    name = "plugin"

    @operation
    def list(self) -> Effect[builtins.list[PluginStatus], Never, Never]:
        """Every plugin, in the order in which their hooks and transforms run."""
        return self._perform("list", ())

    @operation
    def problems(self) -> Effect[builtins.list[Problem], Never, Never]:
        """What is wrong with this Location's files, ignored in them, or held back until it is trusted."""
        return self._perform("problems", ())

    @operation
    def refresh(self) -> Effect[dict[str, Outcome], ConfigError | DuplicateId, Never]:
        """Look at the files now, and give each plugin's outcome by its id."""
        return self._perform("refresh", (ConfigError, DuplicateId))
