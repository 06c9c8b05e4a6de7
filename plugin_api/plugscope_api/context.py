"""Context: all that a plugin can do. Handle: the half of it that reads and acts, which an embedder has too."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Generic, Never, Protocol, overload

from typing_extensions import TypeVar

from plugscope_runtime import Effect, Scope
from plugscope_runtime.lowlevel import lazy

from .activation import Plugins
from .agent.agents import Agents, PluginAgents
from .agent.command import Commands, PluginCommands
from .agent.integration import Integrations, PluginIntegrations
from .agent.mcp import McpServers, PluginMcpServers
from .agent.model import Models, PluginModels, PluginProtocols, PluginProviders, Providers
from .agent.permission import Permissions, PluginPermissions
from .agent.reference import PluginReferences, References
from .agent.session import PluginSessions, Sessions
from .agent.shell import PluginShell
from .agent.skill import PluginSkills, Skills
from .agent.tool import PluginTools, Tools
from .agent.vcs import PluginVcs, Vcs
from .agent.websearch import PluginWebSearch, WebSearch
from .agent.worktree import PluginWorktrees, Worktrees
from .domain import Domain, Rec
from .event import Events, PluginEvents
from .explain import Explain
from .hooks import Hook, HookPoint
from .location import LocationRef
from .port import CustomDomain, CustomReader, Port, Registration, Surface
from .rpc import PluginRpcs, Rpcs
from .storage import Storage

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

__all__ = ["Context"]

Ed = TypeVar("Ed")
Ev = TypeVar("Ev")
S = TypeVar("S")
Sf = TypeVar("Sf", bound=Surface)
Options_co = TypeVar("Options_co", covariant=True, default=Mapping[str, Any])


class Attached(Generic[Sf]):
    """A Surface as an attribute, made on first use: most plugins touch two or three."""

    def __init__(self, surface: type[Sf]) -> None:
        self.surface = surface

    @overload
    def __get__(self, holder: None, kind: object) -> Attached[Sf]: ...
    @overload
    def __get__(self, holder: _OnPort, kind: object) -> Sf: ...
    def __get__(self, holder: _OnPort | None, kind: object) -> object:
        if holder is None:
            return self
        return holder.__dict__.setdefault(self.surface.name, self.surface(holder._port))


def surfaces_of(holder: type) -> list[type[Surface]]:
    """Those of Context or of Handle."""
    return [each.surface for each in vars(holder).values() if isinstance(each, Attached)]


class _OnPort:
    _port: Port

    def fire(self, point: HookPoint[Ev], event: Ev, /) -> Effect[Ev, Never, Never]:
        """Run the hooks of your own HookPoint on `event`, and return it. A hook's refusal is raised."""
        return lazy(self._port.firing, point, event)


class Handle(_OnPort):
    """The reads and actions of one Location."""

    agent = Attached(Agents)
    command = Attached(Commands)
    event = Attached(Events)
    explain = Attached(Explain)
    integration = Attached(Integrations)
    mcp = Attached(McpServers)
    model = Attached(Models)
    permission = Attached(Permissions)
    plugin = Attached(Plugins)
    provider = Attached(Providers)
    reference = Attached(References)
    rpc = Attached(Rpcs)
    session = Attached(Sessions)
    skill = Attached(Skills)
    tool = Attached(Tools)
    vcs = Attached(Vcs)
    websearch = Attached(WebSearch)
    worktree = Attached(Worktrees)

    def __init__(self, port: Port) -> None:
        self._port = port

    def domain(self, domain: Domain[Rec, Any], /) -> CustomReader[Rec]:
        """Read your own Domain."""
        return CustomReader(self._port, domain)


class PluginPort(Port, Protocol):
    @property
    def log(self) -> FilteringBoundLogger: ...
    def service(self, key: Any) -> Any: ...
    def background(self, fn: Callable[[], object]) -> Effect[Registration, Never, Never]: ...
    def keep_alive(self) -> AbstractContextManager[None]: ...


class Context(_OnPort, Generic[Options_co]):
    """One running version of one plugin, in one Location. Its methods return Effects: `await` or `yield from` them."""

    agent = Attached(PluginAgents)
    command = Attached(PluginCommands)
    event = Attached(PluginEvents)
    explain = Attached(Explain)
    integration = Attached(PluginIntegrations)
    mcp = Attached(PluginMcpServers)
    model = Attached(PluginModels)
    permission = Attached(PluginPermissions)
    plugin = Attached(Plugins)
    protocol = Attached(PluginProtocols)
    provider = Attached(PluginProviders)
    reference = Attached(PluginReferences)
    rpc = Attached(PluginRpcs)
    session = Attached(PluginSessions)
    shell = Attached(PluginShell)
    skill = Attached(PluginSkills)
    storage = Attached(Storage)
    tool = Attached(PluginTools)
    vcs = Attached(PluginVcs)
    websearch = Attached(PluginWebSearch)
    worktree = Attached(PluginWorktrees)

    _port: PluginPort

    def __init__(
        self, port: PluginPort, id: str, options: Options_co, location: LocationRef, scope: Scope, host_version: str
    ) -> None:
        self._port = port
        self._options = options
        self.id = id
        self.location = location
        self.scope = scope
        self.host_version = host_version
        """plugscope's, such as "0.1.0"."""

    @property
    def options(self) -> Options_co:
        return self._options

    @property
    def log(self) -> FilteringBoundLogger:
        """A structlog logger bound to this plugin and Location."""
        return self._port.log

    def service(self, key: type[S] | Callable[..., S], /) -> S:
        """A service that was injected into this plugin: what `need` gives in the effect style."""
        service: S = self._port.service(key)
        return service

    def background(self, fn: Callable[[], object], /) -> Effect[Registration, Never, Never]:
        """Run `fn` from when this version is published until it is replaced, so that two never run at once."""
        return self._port.background(fn)

    def keep_alive(self) -> AbstractContextManager[None]:
        """Keep the Location from being evicted for a `with` block."""
        return self._port.keep_alive()

    def domain(self, domain: Domain[Rec, Ed], /) -> CustomDomain[Rec, Ed]:
        """Read and transform a Domain that an embedder defined."""
        return CustomDomain(self._port, domain)

    def hook(self, point: HookPoint[Ev], hook: Hook[Ev], /) -> Effect[Registration, Never, Never]:
        """Hook a HookPoint that an embedder defined."""
        if not isinstance(point, HookPoint):
            raise TypeError('ctx.hook takes a HookPoint. Built-in hooks are on their domain: ctx.tool.hook("...", fn)')
        return self._port.register(point, hook)

    def __repr__(self) -> str:
        return f"<Context of {self.id} in {self.location}>"
