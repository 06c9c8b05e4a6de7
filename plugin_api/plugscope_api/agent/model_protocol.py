"""Protocols: how a request reaches a provider, and what comes back."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Literal, Protocol

from attrs import Factory, define, field, frozen

from ..domain import Domain, Editor
from ..secrets import SECRET
from ..surface import Reader, Transformer
from .integration import Credential
from .message import Message, Omission, Part, Reasoning, Text, Usage
from .model import Model, Provider, Variant
from .tool import Origin

if TYPE_CHECKING:
    import httpx2

__all__ = [
    "PROTOCOLS", "ModelReply", "ModelRequest", "PluginProtocols", "ToolSpec", "Transport", "WireProtocol",
]  # fmt: skip


@frozen
class ToolSpec:
    """A tool as a model is shown it."""

    id: str
    """The name by which the model calls it."""
    description: str
    """What the model is told that it does."""
    input: Mapping[str, Any]
    """The JSON Schema of its input."""
    tool: str = field(default=Factory(lambda spec: spec.id, takes_self=True), kw_only=True, eq=False, repr=False)
    """The id of the tool that such a call reaches. It differs from `id` once a hook has renamed it."""


class Transport(Protocol):
    """What a WireProtocol sends its HTTP requests through, so that the hooks see them."""

    def send(self, request: ModelRequest, built: httpx2.Request) -> AbstractAsyncContextManager[httpx2.Response]:
        """Send any request through the HTTP hooks, and hold its response open. Raises ModelError unless it succeeds."""
        ...

    async def stream(
        self,
        request: ModelRequest,
        path: str,
        headers: Mapping[str, str],
        body: Mapping[str, Any],
        take: Callable[[Any], bool],
    ) -> bool:
        """POST to `path` under the request's `base_url`, through the HTTP hooks, and read the server-sent events.

        The request's `headers` and `options` are merged over `headers` and `body`. `take` is given each event's JSON,
        and says whether it was the last. Returns whether the stream marked its end. Raises ModelError.
        """
        ...


@define
class ModelRequest:
    """One attempt to get a reply, as a protocol is given it."""

    provider: Provider
    model: Model
    system: Sequence[str]
    """The paragraphs of the system prompt."""
    messages: Sequence[Message]
    """The conversation."""
    tools: Sequence[ToolSpec]
    """The tools to show the model."""
    origin: Origin
    on_delta: Callable[[Text | Reasoning], None]
    """Takes text and reasoning as they arrive."""
    options: Mapping[str, Any] = field(repr=SECRET)
    """What to merge into the request's body."""
    headers: Mapping[str, str] = field(repr=SECRET)
    """The headers to add to the protocol's own."""
    base_url: str | None = field(repr=SECRET)
    """The address to send it to."""
    credential: Credential | None
    """The key or token to send, if the provider has one."""
    http: Transport = field(repr=False)
    """The way to send it, through the HTTP hooks."""
    output: Mapping[str, Any] | None = None
    """The JSON Schema of an object that the reply's text must be. Only a model with `structured_output` gets one."""
    on_usage: Callable[[Usage], None] = field(default=lambda usage: None, repr=False)
    """Takes the provider's count so far, whenever it gives one, so that an attempt that then fails is still counted."""


@frozen
class ModelReply:
    """A model's whole answer to one request. The host fills in `omissions`, and a cost that the protocol leaves out."""

    parts: tuple[Part, ...]
    """Its text, reasoning and tool calls, in order."""
    usage: Usage = Usage()  # noqa: RUF009
    finish: Literal["stop", "length", "refusal"] = "stop"
    """Why it ended: the model was done, reached its output limit, or refused."""
    replay: bool = False
    """Whether it came from a script."""
    omissions: tuple[Omission, ...] = ()
    """What was left out of the request, since the provider refused it."""


@frozen
class WireProtocol:
    """A way to speak to providers: to those whose `package` is this `id`."""

    id: str
    complete: Callable[[ModelRequest], Awaitable[ModelReply]]
    """Makes one attempt, and gives the reply. It raises ModelError when it cannot."""
    replay: bool = False
    """Whether every model behind it is a replay."""
    variants: Mapping[str, Variant] = field(factory=dict)
    """The variants that every model behind it has, besides its own."""
    structured_output: bool | Callable[[Provider, Model], bool] = False
    """Whether it sends a request's `output`, or a function that says for which models. A Model can override it."""


PROTOCOLS: Domain[WireProtocol] = Domain("protocol", WireProtocol)
"""The domain behind `ctx.protocol`."""


class PluginProtocols(Reader[WireProtocol], Transformer[Editor[WireProtocol]]):
    """`ctx.protocol`: the ways of speaking to providers, which a plugin can add to."""

    name = "protocol"
    domain = PROTOCOLS
