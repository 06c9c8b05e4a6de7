"""BaseContext: all that a plugin can do in any Kernel. BaseHandle: the half that reads and acts, for an embedder."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Generic, Never

from typing_extensions import TypeVar

from plugscope_runtime import Effect, Scope

from .activation import Plugins
from .domain import Domain, Rec
from .event import Events, PluginEvents
from .explain import BaseExplain
from .hooks import Hook, HookPoint
from .location import LocationRef
from .port import PluginPort, Port, Registration
from .rpc import PluginRpcs, Rpcs
from .storage import Storage
from .surface import Attached, CustomDomain, CustomReader, Surface, action, add_hook

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

__all__ = ["BaseContext", "BaseHandle"]

E = TypeVar("E")
Ed = TypeVar("Ed")
Ev = TypeVar("Ev")
S = TypeVar("S")
Sf = TypeVar("Sf", bound=Surface)
Options_co = TypeVar("Options_co", covariant=True, default=Mapping[str, Any])


class _Common:
    _port: Port

    explain = Attached(BaseExplain)
    plugin = Attached(Plugins)

    def fire(self, point: HookPoint[Ev, E], event: Ev, /) -> Effect[Ev, E, Never]:
        """Run the hooks of a HookPoint on `event`, and return it. A hook's refusal is a typed failure.

        Raises Unavailable while a `required` plugin is not serving, unless the point only observes.
        """
        return action(self._port, point.errors, self._port.fire, point, event)

    def surface(self, surface: Callable[[Any], Sf], /) -> Sf:
        """A Surface that an extension defines, as a client of this Location."""
        return surface(self._port)


class BaseHandle(_Common):
    """An application's handle on a Location of any Kernel, which `Kernel.location` returns.

    It reads and acts as a plugin's `ctx` does, but registers nothing. If the Location is evicted, the handle's next use
    starts it again.
    """

    event = Attached(Events)
    rpc = Attached(Rpcs)

    def __init__(self, port: Port, ref: LocationRef) -> None:
        self._port = port
        self.ref = ref
        """Which Location it is."""

    def domain(self, domain: Domain[Rec, Any], /) -> CustomReader[Rec]:
        """The records of your own Domain."""
        return CustomReader(self._port, domain)

    def __repr__(self) -> str:
        return f"<Location {self.ref}>"


class BaseContext(_Common, Generic[Options_co]):
    """The `ctx` of a plugin in any Kernel: one running version of it, in one Location.

    ```python
    @Plugin.define("greeter")
    async def plugin(ctx: BaseContext) -> None:
        await ctx.hook(INCOMING, greet)
        await ctx.storage.set("started", True)
    ```

    Most of its methods return Effects: `await` or `yield from` them. All that they register ends with this version.
    """

    event = Attached(PluginEvents)
    rpc = Attached(PluginRpcs)
    storage = Attached(Storage)

    _port: PluginPort

    def __init__(
        self, port: PluginPort, id: str, options: Options_co, location: LocationRef, host_version: str
    ) -> None:
        self._port = port
        self._options = options
        self.id = id
        """The plugin's id."""
        self.location = location
        """Where this version runs."""
        self.host_version = host_version
        """plugscope's version, such as "0.1.0"."""

    @property
    def options(self) -> Options_co:
        """The plugin's options: an instance of its `options=` class, or else a mapping."""
        return self._options

    @property
    def scope(self) -> Scope:
        """The Scope that owns this version's tasks and finalizers."""
        return self._port.scope

    @property
    def log(self) -> FilteringBoundLogger:
        """A structlog logger bound to this plugin and Location."""
        return self._port.log

    def service(self, key: type[S] | Callable[..., S], /) -> S:
        """A service of this plugin's layers or of the application: what `need` gives in an effect."""
        service: S = self._port.service(key)
        return service

    def background(self, fn: Callable[[], object], /) -> Effect[Registration, Never, Never]:
        """Run `fn` in a task from when this version begins to serve until it is replaced, so two never run at once."""
        if not callable(fn):
            raise TypeError("ctx.background takes a function: pass `poll`, not `poll()`")
        return action(self._port, (), self._port.background, fn)

    def keep_alive(self) -> AbstractContextManager[None]:
        """Keep the Location from being evicted for a `with` block."""
        return self._port.keep_alive()

    def domain(self, domain: Domain[Rec, Ed], /) -> CustomDomain[Rec, Ed]:
        """A Domain that the application defined, to read and to transform."""
        return CustomDomain(self._port, domain)

    def hook(self, point: HookPoint[Ev, Any], hook: Hook[Ev], /) -> Effect[Registration, Never, Never]:
        """Register a hook on a HookPoint that the application defined."""
        if not isinstance(point, HookPoint):
            raise TypeError('ctx.hook takes a HookPoint. Built-in hooks are on their domain: ctx.tool.hook("...", fn)')
        return add_hook(self._port, point, hook)

    def __repr__(self) -> str:
        return f"<Context of {self.id} in {self.location}>"
