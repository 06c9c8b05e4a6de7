"""What became of each plugin: a round's outcomes, status, and events."""

from __future__ import annotations

import builtins
import traceback
from collections.abc import Mapping
from typing import Literal, Never, Protocol

from attrs import Attribute, Factory, field, frozen
from returns.result import Result

from plugscope_runtime import Effect

from .errors import ConfigError, DuplicateId, Problem
from .event import Event
from .operation import after_setup, remote
from .surface import Surface

__all__ = [
    "Outcome", "PluginClosed", "PluginDegraded", "PluginFailure", "PluginOperations", "PluginSettled", "PluginStatus",
    "Plugins", "Replaced", "RestoreFailed", "RolledBack", "StartFailed", "Started", "Stopped", "Unchanged", "Waiting",
]  # fmt: skip

Phase = Literal["import", "version", "options", "services", "drain", "layer", "setup", "transform"]
PluginOrigin = Literal["internal", "sdk", "external"]
PluginState = Literal["active", "degraded", "waiting", "failed", "disabled", "held_back", "unsupported"]


@frozen
class Started:
    """The outcome of a plugin that was not serving, and now is."""

    id: str
    revision: int
    """Which version it is. A Location counts those that it has tried, from 1."""


@frozen
class Replaced:
    """The outcome of a plugin whose new version serves, because it or one of its providers has changed."""

    id: str
    revision: int
    """The version that serves now."""
    previous: int
    """The version that served before."""


@frozen
class Unchanged:
    """The outcome of a plugin whose version still serves. Nothing was run."""

    id: str
    revision: int
    """The version that serves."""


@frozen
class Stopped:
    """The outcome of a plugin that was removed or disabled."""

    id: str
    revision: int
    """The version that no longer serves."""


@frozen
class PluginFailure:
    """The base of the outcomes that say why a version of a plugin is not serving. `print` it for a report."""

    id: str
    revision: int
    """The version that did not start."""
    phase: Phase
    """The step of starting in which it failed."""
    cause: BaseException
    """What was raised."""
    cleanup_errors: tuple[BaseException, ...] = ()
    """What went wrong in closing the version that had failed."""
    file: str | None = None
    """The last file of the culprit's own code that the cause came through."""
    line: int | None = None
    """The line in that file."""
    culprit: str = field(default=Factory(lambda self: self.id, takes_self=True), kw_only=True)
    """The id of the plugin that failed: this one, unless it was changing along with another that did."""

    @property
    def traceback(self) -> str:
        """The cause's traceback, as Python would print it."""
        return "".join(traceback.format_exception(self.cause))

    def __str__(self) -> str:
        where = "" if self.file is None else f"{self.file}:{self.line}  " if self.line else f"{self.file}  "
        cleanup = [f"while cleaning up: {_summary(error)}" for error in self.cleanup_errors]
        details = "\n".join([where + _summary(self.cause), *getattr(self.cause, "__notes__", ()), *cleanup])
        return "\n  ".join([f"{self.id}: {self._headline()}", *details.splitlines()])

    def _headline(self) -> str:
        return f"{self._what('')}, so it is not serving."

    def _what(self, subject: str) -> str:
        return f"{subject if self.culprit == self.id else f'{self.culprit} '}failed in {self.phase}"


@frozen
class StartFailed(PluginFailure):
    """The outcome of a plugin that failed, and has no version that serves."""


@frozen
class Waiting(PluginFailure):
    """The outcome of a plugin that uses services that nobody provides. It starts by itself once somebody does."""

    keys: tuple[str, ...] = field(kw_only=True)
    """The names of those services."""
    serving: int | None = field(default=None, kw_only=True)
    """The older revision that goes on meanwhile, if there is one."""

    def _headline(self) -> str:
        meanwhile = "it is not serving" if self.serving is None else f"revision {self.serving} is still serving"
        return f"waiting for {', '.join(self.keys)}, so {meanwhile}."


@frozen
class RolledBack(PluginFailure):
    """The outcome of a plugin whose old version still serves.

    The new version failed, or a plugin that was changing along with it did.
    """

    serving: int = field(kw_only=True)
    """The revision that goes on."""

    def _headline(self) -> str:
        return f"{self._what('the new version ')}, so revision {self.serving} is still serving."


@frozen
class RestoreFailed(PluginFailure):
    """An exclusive plugin's old version was stopped, the new one failed, and the old one would not start again."""

    restore: PluginFailure = field(kw_only=True)
    """Why the old version would not start."""

    def _headline(self) -> str:
        return (
            f"{self._what('the new version ')}, and revision {self.restore.revision} did not start again "
            f"({_summary(self.restore.cause)}), so nothing is serving."
        )


def _summary(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(_summary, error.exceptions))
    # attrs' validators follow their message with a dump of the whole field.
    said = error.args[0] if len(error.args) > 1 and isinstance(error.args[1], Attribute) else error
    return f"{type(error).__name__}: {said}".removesuffix(": ")


Outcome = Result[Started | Replaced | Unchanged | Stopped, StartFailed | RolledBack | RestoreFailed | Waiting]
"""What became of one plugin when the plugins were started or changed: a `Success` or a `Failure`."""


@frozen
class PluginStatus:
    """How one plugin stands. Every plugin that was found has one, whether or not it was imported and is serving."""

    id: str
    source: str
    """Where it came from, such as its file or its entry point."""
    origin: PluginOrigin
    """Whether it is built in ("internal"), was passed as an object ("sdk"), or is from a file or a package."""
    state: PluginState
    """How it stands. Only the first two are serving.

    - "active": all is well.
    - "degraded": one of its tasks or transforms has crashed.
    - "waiting": it uses a service that nobody provides.
    - "failed": no version could start.
    - "disabled": config has turned it off.
    - "held_back": it runs once the project is trusted.
    - "unsupported": it is not written in Python.
    """
    imported: bool = True
    """Whether its code has been run to define it."""
    required: bool = False
    """Whether it is a guard. See `Plugin.required`."""
    revision: int | None = None
    """The version that is serving, if one is."""
    registered: Mapping[str, tuple[str, ...]] = field(factory=dict)
    """The ids of the records that it edits, by domain, and under "hooks" the points that it hooks."""
    failure: PluginFailure | None = None
    """Why its newest version is not serving."""
    reason: str | None = None
    """Why it is degraded, waiting, disabled, held back or unsupported."""
    provides: tuple[str, ...] = ()
    """The names of the services that it gives to other plugins."""
    uses: Mapping[str, str | None] = field(factory=dict)
    """The provider of each service that it uses, or None where there is none."""
    waits_for: tuple[str, ...] = ()
    """The names of the services without which it cannot start."""


@frozen
class PluginSettled(Event):
    """A plugin was started, replaced or stopped, or that failed."""

    type = "plugin.settled"
    id: str
    outcome: Started | Replaced | Stopped | PluginFailure
    """What became of it."""


@frozen
class PluginDegraded(Event):
    """A task or a transform of a serving plugin has crashed. The plugin goes on serving."""

    type = "plugin.degraded"
    id: str
    cause: BaseException
    """What the task or the transform raised."""


@frozen
class PluginClosed(Event):
    """A version of a plugin has finished its cleanup."""

    type = "plugin.closed"
    id: str
    revision: int
    """Which version."""
    errors: tuple[BaseException, ...]
    """What went wrong in its cleanup."""


class PluginOperations(Protocol):
    """The operations of `ctx.plugin`."""

    @remote
    def list(self) -> Effect[builtins.list[PluginStatus], Never, Never]:
        """Every plugin, in the order in which their hooks and transforms run."""

    @remote
    def problems(self) -> Effect[builtins.list[Problem], Never, Never]:
        """What is wrong with this Location's files, ignored in them, or held back until it is trusted."""

    @remote
    @after_setup
    def refresh(self) -> Effect[dict[str, Outcome], ConfigError | DuplicateId, Never]:
        """Look at the files now, and give each plugin's outcome by its id."""


class Plugins(Surface, PluginOperations):
    """`ctx.plugin` and `here.plugin`: how the Location's plugins stand."""

    name = "plugin"
