"""What `inspect()` gives: a running Kernel or Host at one moment, as data."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import frozen

from .activation import PluginStatus
from .event import Event
from .location import LocationRef

__all__ = ["Inspection", "LocationInspection", "OldVersion", "PluginStalled", "RunningWork"]


@frozen
class RunningWork:
    """One piece of work that has begun and not ended. It holds no prompt, input or result."""

    kind: str
    """What sort of work it is.

    A Kernel has "operation", "hook", "subscriber", "background", "task", "round", "setup" and "cleanup". A Host adds
    "turn", "model" and "tool".
    """
    name: str
    """The name of the operation, hook point, event, function, plugin, agent, model or tool."""
    plugin: str | None
    """The plugin whose code it is, or is waiting in."""
    revision: int | None
    """That plugin's version."""
    ids: Mapping[str, str]
    """What to search a log by. In a Host: `session`, `turn` and `call`, as far as it is part of one."""
    seconds: float
    """How long ago it began."""
    line: str | None
    """Where it waits, as `file:line in function`. The plugin's own line, if it has one on the stack."""
    depth: int
    """How many pieces of work it is inside. It is part of the nearest one before it that is less deep."""
    waits_for_person: bool = False
    """Whether it is waiting for an answer, so that its deadline stands still."""
    cancelled: bool = False
    """Whether it was cancelled, by its deadline or its caller, and has not stopped, as a thread cannot."""


@frozen
class OldVersion:
    """A version of a plugin that no longer serves, and has not closed."""

    id: str
    revision: int
    """Which version it is."""
    seconds: float
    """How long ago it ceased to serve."""
    closing: bool
    """Whether its cleanup has begun."""
    held_by: tuple[RunningWork, ...]
    """The work that began while it served, and so may still call it; or else its own cleanup."""
    used_by: tuple[str, ...]
    """The plugins whose old versions use its services, and close first."""


@frozen
class LocationInspection:
    """One running Location."""

    location: LocationRef
    """Which Location it is."""
    plugins: tuple[PluginStatus, ...]
    """As `plugin.list()` gives them. Their `provides` and `uses` are the services between them."""
    old_versions: tuple[OldVersion, ...]
    """The versions of plugins that no longer serve, and have not closed."""
    running: tuple[RunningWork, ...]
    """Oldest first, each followed by the work inside it."""


@frozen
class Inspection:
    """All that a Kernel or a Host is running, in this process."""

    locations: tuple[LocationInspection, ...]
    """Those that are running. One that has been evicted runs nothing, and is left out."""


@frozen
class PluginStalled(Event):
    """A plugin has blocked the event loop for longer than `Timeouts.stall`, so that nothing else could run.

    It is made while the loop is blocked, and reaches subscribers when the loop runs again.
    """

    type = "plugin.stalled"
    id: str
    revision: int
    """The version that blocked."""
    callback: str
    """The name of the plugin's function that the loop called."""
    line: str
    """The innermost line of the plugin's own code, as `file:line in function`."""
    seconds: float
    """How long it had been blocking when it was noticed."""
    ids: Mapping[str, str]
    """The ids of the work that called it. See `RunningWork.ids`."""
