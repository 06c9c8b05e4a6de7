"""Events: typed records of what has happened. Subscribers observe, and can neither change nor delay it."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import ClassVar, Never, Protocol, Self, TypeVar, overload

from attrs import frozen

from plugscope_runtime import Effect

from .hooks import Hook
from .location import LocationRef
from .port import Registration, Surface

__all__ = ["ConfigChanged", "DomainChanged", "Event", "EventStream", "Gap"]


@frozen
class Event:
    """Subscribe to a class to get its subclasses too. `type` is its name on the wire."""

    type: ClassVar[str]
    location: LocationRef


@frozen
class Gap(Event):
    """The subscriber fell too far behind, and `missed` events before this point were dropped."""

    type = "gap"
    missed: int


@frozen
class ConfigChanged(Event):
    type = "config.changed"


@frozen
class DomainChanged(Event):
    type = "domain.changed"
    domain: str


Ev = TypeVar("Ev", bound=Event)
Ev_co = TypeVar("Ev_co", covariant=True)
_Kinds = builtins.type[Ev] | tuple[builtins.type[Ev], ...]


class EventStream(Protocol[Ev_co]):
    """Events from the moment of subscribing. It ends on `close`, after `async with`, or with its plugin or Host."""

    def __aiter__(self) -> Self: ...
    async def __anext__(self) -> Ev_co | Gap: ...
    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *exception: object) -> None: ...
    def close(self) -> None: ...


class Events(Surface):
    name = "event"

    def subscribe(self, kind: _Kinds[Ev] = Event, /) -> Effect[EventStream[Ev], Never, Never]:  # type: ignore[assignment]
        """A stream of this Location's events of one class, or of several."""
        return self._port.subscribe(kind, None, None)


class PluginEvents(Surface):
    name = "event"

    @overload
    def subscribe(self, kind: _Kinds[Ev], /) -> Effect[EventStream[Ev], Never, Never]: ...
    @overload
    def subscribe(
        self, kind: _Kinds[Ev], handler: Hook[Ev], /, *, on_gap: Hook[Gap] | None = None
    ) -> Effect[Registration, Never, Never]: ...
    def subscribe(
        self, kind: _Kinds[Ev], handler: Callable[[Ev], object] | None = None, /, *, on_gap: Hook[Gap] | None = None
    ) -> Effect[object, Never, Never]:
        """Call `handler` on each event in turn, in a task of the plugin's; without one, return a stream.

        Events arrive while this version is the one serving. A gap goes to `on_gap`, or else to the log.
        """
        return self._port.subscribe(kind, handler, on_gap)
