"""Context and Location: the kernel's context and handle, with the agent's surfaces."""

from __future__ import annotations

from ..context import BaseContext, BaseHandle, Options_co
from ..surface import Attached
from .agents import Agents, PluginAgents
from .command import Commands, PluginCommands
from .explain import Explain
from .integration import Integrations, PluginIntegrations
from .mcp import McpServers, PluginMcpServers
from .model import Models, PluginModels, PluginProviders, Providers
from .model_protocol import PluginProtocols
from .permission import Permissions, PluginPermissions
from .reference import PluginReferences, References
from .session import PluginSessions, Sessions
from .shell import PluginShell
from .skill import PluginSkills, Skills
from .tool import PluginTools, Tools
from .vcs import PluginVcs, Vcs
from .websearch import PluginWebSearch, WebSearch
from .worktree import PluginWorktrees, Worktrees

__all__ = ["Context", "Location"]


class Location(BaseHandle):
    """An application's handle on a Location of a Host, which `Host.location` returns.

    ```python
    here = await host.location(".")
    session = await here.session.create()
    reply = await here.session.prompt(session.id, "Hello")
    ```

    It reads and acts as a plugin's `ctx` does, but registers nothing. If the Location is evicted, the handle's next use
    starts it again.
    """

    agent = Attached(Agents)
    command = Attached(Commands)
    explain = Attached(Explain)
    integration = Attached(Integrations)
    mcp = Attached(McpServers)
    model = Attached(Models)
    permission = Attached(Permissions)
    provider = Attached(Providers)
    reference = Attached(References)
    session = Attached(Sessions)
    skill = Attached(Skills)
    tool = Attached(Tools)
    vcs = Attached(Vcs)
    websearch = Attached(WebSearch)
    worktree = Attached(Worktrees)


class Context(BaseContext[Options_co]):
    """The `ctx` of a plugin in a Host: one running version of it, in one Location.

    ```python
    @Plugin.define("example.greeter")
    async def greeter(ctx: Context) -> None:
        await ctx.tool.transform(lambda tools: tools.add(Tool.of(greet)))
    ```

    Most of its methods return Effects: `await` or `yield from` them. All that they register ends with this version.
    """

    agent = Attached(PluginAgents)
    command = Attached(PluginCommands)
    explain = Attached(Explain)
    integration = Attached(PluginIntegrations)
    mcp = Attached(PluginMcpServers)
    model = Attached(PluginModels)
    permission = Attached(PluginPermissions)
    protocol = Attached(PluginProtocols)
    provider = Attached(PluginProviders)
    reference = Attached(PluginReferences)
    session = Attached(PluginSessions)
    shell = Attached(PluginShell)
    skill = Attached(PluginSkills)
    tool = Attached(PluginTools)
    vcs = Attached(PluginVcs)
    websearch = Attached(PluginWebSearch)
    worktree = Attached(PluginWorktrees)
