"""MCP servers, whose tools and prompts join a Location's own."""

from __future__ import annotations

import builtins
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, Never, Protocol, TypedDict, Unpack, get_args

from attrs import field, frozen, validators

from plugscope_runtime import Effect

from ..domain import BaseEditor, Domain
from ..event import Event
from ..operation import after_setup, remote
from ..secrets import SECRET
from ..surface import Reader, Transformer
from .message import Attachment

__all__ = [
    "MCP_SERVERS", "McpChanged", "McpEditor", "McpError", "McpFields", "McpOAuth", "McpOperations", "McpResource",
    "McpServer", "McpServers", "McpStatus", "PluginMcpServers",
]  # fmt: skip

MCP_PREFIX = "mcp:"
"""How the id of a server's integration starts."""
CLIENTS = "PLUGSCOPE_MCP_CLIENTS"
"""The variable that lists the Locations above a server, so that `plugscope mcp` does not start itself without end."""

McpState = Literal["connecting", "connected", "needs_auth", "failed", "disabled"]
McpProtocol = Literal["auto", "legacy", "2026-07-28"]


class McpError(Exception):
    """There is no such MCP server, it cannot be reached, or it refused the request."""


@frozen
class McpOAuth:
    """How to sign in to a remote MCP server that asks for it."""

    client_id: str | None = None
    """The id of a client that is registered already. Without it, one is registered at each sign-in."""
    client_secret: str | None = field(default=None, repr=SECRET)
    """That client's secret, if it has one."""
    scope: str | None = None
    """The scopes to ask for, with spaces between them. By default, those that the server names."""
    callback_port: int = 19876
    """The port on 127.0.0.1 that the browser is sent back to. `plugscope login` listens there."""
    redirect_uri: str | None = None
    """Where to send it instead, such as a page of your own application."""


@frozen
class McpServer:
    """An MCP server to connect to: a local one, with a `command`, or a remote one, with a `url`."""

    id: str = field(validator=validators.min_len(1))
    command: Sequence[str] = field(default=(), repr=SECRET)
    """A local one's program and its arguments. It is spoken to over stdio."""
    cwd: str | Path | None = None
    """Where a local one starts, by default the Location's directory."""
    environment: Mapping[str, str] = field(factory=dict, repr=SECRET)
    """A local one's variables. It inherits only those for paths, locale, proxies and certificates."""
    url: str | None = field(default=None, repr=SECRET)
    """A remote one's address. It is spoken to over streamable HTTP."""
    headers: Mapping[str, str] = field(factory=dict, repr=SECRET)
    """Sent with each request to a remote one."""
    disabled: bool = False
    """Whether to leave it unconnected."""
    codemode: bool = True
    """Whether its tools join the Code Mode catalog, where that is on."""
    startup_timeout: float = field(default=30, validator=validators.gt(0))
    """Seconds for the handshake."""
    catalog_timeout: float = field(default=30, validator=validators.gt(0))
    """Seconds for listing its tools, and again for its prompts."""
    execution_timeout: float = field(default=600, validator=validators.gt(0))
    """Seconds for a call to answer or report progress."""
    protocol: McpProtocol = field(default="auto", validator=validators.in_(get_args(McpProtocol)))
    """With "auto", the protocol of 2026 is tried first. "legacy" is any from before it."""
    oauth: McpOAuth | None = McpOAuth()
    """With None, or with an Authorization header, nobody is asked to sign in."""
    configured: bool = field(default=False, kw_only=True, eq=False)
    """Whether config defines it. Plugins may update or remove it, but one that they add in its place gives way."""

    @property
    def integration(self) -> str | None:
        """The id by which to sign in to it with `integration`, if it is one that takes OAuth."""
        has_own = any(name.lower() == "authorization" for name in self.headers) or re.match(
            "[^/]*//[^/]*@", self.url or ""
        )
        return None if has_own or not (self.url and self.oauth) else f"{MCP_PREFIX}{self.id}"

    def __attrs_post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError(f"the MCP server {self.id!r} needs either a `command` or a `url`")
        texts = (*self.command, *self.environment.values(), *self.headers.values(), self.url or "")
        if isinstance(self.command, str) or not all(isinstance(text, str) for text in texts):
            raise TypeError(
                f"the MCP server {self.id!r} needs a list of strings for `command`, and strings for `url` and the "
                "values of `environment` and `headers`"
            )


class McpFields(TypedDict, total=False):
    """The fields that `McpEditor.update` can change."""

    command: Sequence[str]
    cwd: str | Path | None
    environment: Mapping[str, str]
    url: str | None
    headers: Mapping[str, str]
    disabled: bool
    codemode: bool
    startup_timeout: float
    catalog_timeout: float
    execution_timeout: float
    protocol: McpProtocol
    oauth: McpOAuth | None


class McpEditor(BaseEditor[McpServer]):
    """What a transform of `ctx.mcp` is given."""

    def update(self, id: str, /, **fields: Unpack[McpFields]) -> None:
        """Change some fields of a server, which connects it anew. A missing id changes nothing."""
        self._update(id, fields)


MCP_SERVERS = Domain("mcp", McpServer, McpEditor)
"""The domain behind `ctx.mcp`."""


@frozen
class McpStatus:
    """How an MCP server's connection stands."""

    id: str
    state: McpState
    """Whether it is connected, and if not, why."""
    tools: tuple[str, ...] = ()
    """The ids of the tools that it gives."""
    commands: tuple[str, ...] = ()
    """The ids of the commands that its prompts have become."""
    left_out: Mapping[str, str] = field(factory=dict)
    """Why each of its other tools and prompts is left out."""
    error: str | None = None
    """Why it has failed, or how to sign in to it."""


@frozen
class McpResource:
    """A document or some data that an MCP server gives by its URI."""

    uri: str
    """What to pass to `mcp.read`."""
    name: str
    """What the server calls it."""
    description: str = ""
    """What the server says of it."""
    media_type: str | None = None
    """Such as `text/plain`, if the server says."""
    template: bool = False
    """Whether `uri` has `{fields}` to fill in."""


@frozen
class McpChanged(Event):
    """A server connected, failed, or changed what it offers."""

    type = "mcp.changed"
    status: McpStatus
    """How it stands now."""


class McpOperations(Protocol):
    """The operations of `ctx.mcp`."""

    @remote
    def status(self) -> Effect[builtins.list[McpStatus], Never, Never]:
        """How each server stands now."""

    @remote
    @after_setup
    def connect(self, id: str) -> Effect[McpStatus, KeyError, Never]:
        """Wait until a server has connected or failed. One that had already failed is tried again first."""

    @after_setup
    def resources(self, id: str) -> Effect[builtins.list[McpResource], McpError, Never]:
        """The resources that a server lists now, and then its templates."""

    @after_setup
    def read(self, id: str, uri: str) -> Effect[builtins.list[Attachment], McpError, Never]:
        """A resource's contents, fit to attach to a prompt. No permission is asked, as it is for a model."""


class McpServers(Reader[McpServer], McpOperations):
    """`here.mcp`: the MCP servers and their connections."""

    name = "mcp"
    domain = MCP_SERVERS


class PluginMcpServers(McpServers, Transformer[McpEditor]):
    """`ctx.mcp`: reading, adding and changing the MCP servers, and using their connections."""
