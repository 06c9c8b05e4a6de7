"""Events: typed records of what has happened. Subscribers observe, and can neither change nor delay it."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from time import time as now
from typing import Any, ClassVar, Never, Protocol, Self, TypeVar, cast, overload

from attrs import field, frozen

from plugscope_runtime import Effect

from .hooks import Hook
from .location import LocationRef
from .port import Registration
from .surface import PluginSurface, Surface, action, registration

__all__ = ["ConfigChanged", "DomainChanged", "Event", "EventStream", "Events", "Gap", "PluginEvents"]


class _ClassName:
    def __get__(self, event: object, kind: builtins.type[object]) -> str:
        return kind.__name__


@frozen
class Event:
    """Something that has happened in a Location. Subscribe to a class to get its subclasses too.

    ```python
    @frozen
    class Joined(Event):
        type = "chat.joined"
        user: str

    await ctx.event.emit(Joined(ctx.location, "ann"))
    ```
    """

    type: ClassVar[str] = cast("str", _ClassName())
    """Its name in JSON and over HTTP. By default, the name of its class."""
    piece_of: ClassVar[str | None] = None
    """If its `text` is one piece of a longer one, the field that says of which. A journal may join such events."""
    location: LocationRef
    """Where it happened."""
    time: float = field(factory=now, kw_only=True, eq=False)
    """When it happened, in seconds since the epoch."""


@frozen
class Gap(Event):
    """The event that a subscriber reads after it has fallen too far behind, and lost the oldest events."""

    type = "gap"
    missed: int
    """How many events were dropped."""


@frozen
class ConfigChanged(Event):
    """The Location's config has changed, and all that follows from it has been published."""

    type = "config.changed"


@frozen
class DomainChanged(Event):
    """The records of a domain have changed."""

    type = "domain.changed"
    domain: str
    """The domain's name, such as "tool"."""


Ev = TypeVar("Ev", bound=Event)
_OURS = f"{__package__}."
Ev_co = TypeVar("Ev_co", covariant=True)
_Kinds = builtins.type[Ev] | tuple[builtins.type[Ev], ...]


class EventStream(Protocol[Ev_co]):
    """An async iterator of the events from the moment of subscribing. A reader that falls behind gets a `Gap`.

    ```python
    async with await here.event.subscribe(TurnEnded) as events:
        async for event in events:
            print(event)
    ```

    It ends on `close`, after `async with`, or with its plugin or Kernel.
    """

    def __aiter__(self) -> Self: ...
    async def __anext__(self) -> Ev_co | Gap: ...
    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *exception: object) -> None: ...
    def close(self) -> None:
        """Take no more events. Those that have arrived can still be read."""


class _Emitter(Surface):
    name = "event"

    def emit(self, event: Event, /) -> Effect[None, Never, Never]:
        """Send one of the application's own events to this Location's subscribers. It does not wait for them."""
        if not isinstance(event, Event):
            raise TypeError(f"emit takes an instance of a subclass of Event, not of {type(event).__name__}")
        if own := next((kind for kind in type(event).__mro__[:-2] if kind.__module__.startswith(_OURS)), None):
            raise TypeError(f"only plugscope emits a {own.__name__}. Define a subclass of Event of your own.")
        return action(self._port, (), self._port.emit, event)


class Events(_Emitter):
    """`here.event`: a Location's events."""

    def subscribe(self, kind: _Kinds[Ev] = Event, /) -> Effect[EventStream[Ev], Never, Never]:  # type: ignore[assignment]
        """A stream of this Location's events of one class, or of several."""
        return registration(self._port, self._port.stream, kind)


class PluginEvents(_Emitter, PluginSurface):
    """`ctx.event`: a Location's events, as a stream or for a handler."""

    @overload
    def subscribe(self, /) -> Effect[EventStream[Event], Never, Never]: ...
    @overload
    def subscribe(self, kind: _Kinds[Ev], /) -> Effect[EventStream[Ev], Never, Never]: ...
    @overload
    def subscribe(
        self, kind: _Kinds[Ev], handler: Hook[Ev], /, *, on_gap: Hook[Gap] | None = None
    ) -> Effect[Registration, Never, Never]: ...
    def subscribe(
        self, kind: Any = Event, handler: Callable[[Any], object] | None = None, /, *, on_gap: Hook[Gap] | None = None
    ) -> Effect[object, Never, Never]:
        """Call `handler` on each event in turn, in a task of the plugin's; without one, return a stream.

        Events arrive while this version is the one serving. A gap goes to `on_gap`, or else to the log.
        """
        if handler is None:
            return registration(self._port, self._port.stream, kind)
        return registration(self._port, self._port.subscribe, kind, handler, on_gap)
