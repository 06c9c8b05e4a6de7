"""Providers, their models, the protocols that speak to them, and the hooks around a request."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Literal, Never, Protocol, TypedDict, Unpack

from attrs import Factory, define, field, frozen, validators

from plugscope_runtime import Effect

from ..domain import BaseEditor, Domain, Editor
from ..hooks import HookPoint
from ..operation import remote
from ..port import Table
from ..secrets import SECRET
from ..surface import Reader, Transformer
from .checks import require, require_each, require_json
from .integration import Credential
from .message import Message, Omission, Part, Reasoning, Text, Usage
from .session_errors import SessionError
from .tool import OnBehalf, Origin, RequestKind

if TYPE_CHECKING:
    import httpx2

__all__ = [
    "HTTP_REQUEST", "HTTP_RESPONSE", "MODELS", "MODEL_REQUEST", "MODEL_SETTLED", "PROTOCOLS", "PROVIDERS", "RETRY",
    "AboutModel", "BadKey", "BeforeModel", "ContextOverflow", "Cost", "HttpRequest", "HttpResponse", "Model",
    "ModelEditor", "ModelError", "ModelFields", "ModelReply", "ModelRequest", "Models", "PluginModels",
    "PluginProtocols", "PluginProviders", "Provider", "ProviderEditor", "ProviderFields", "Providers", "RateLimited",
    "Retry", "SettledModel", "StreamCut", "StreamStalled", "ToolSpec", "Transport", "Unreachable", "Variant",
    "WireProtocol",
]  # fmt: skip

_MODEL_ID = r"[^/]+/.+"


class ModelError(Exception):
    """A model gave no reply. The message says what to do about it.

    `status` is the HTTP status, if there was one. `retry_after` is how many seconds the server asked us to wait.
    `objection` is what the server said, if it objected to something in the request: the host then looks for what to
    leave out.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
        objection: str | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retryable = retryable
        self.retry_after = retry_after
        self.objection = objection


class BadKey(ModelError):
    """The provider's key is missing, has expired or was refused."""


class RateLimited(ModelError):
    """The provider takes no more requests for now."""


class ContextOverflow(ModelError):
    """The provider says that the conversation is longer than the model takes."""


class Unreachable(ModelError):
    """The server did not take the request."""


class StreamCut(ModelError):
    """The connection ended before the reply did."""


class StreamStalled(ModelError):
    """The server sent nothing but keep-alives for longer than the provider's `timeout`."""


@frozen
class Provider:
    """A service that serves models. `package` is the id of a WireProtocol; `env`, the variables that may hold the key.

    `timeout` is how many seconds the server may stay silent. `headers` and `body` are merged into every request.
    `settings` are for the protocol, such as a cloud's `region`.
    """

    id: str
    name: str = ""
    package: str | None = None
    env: Sequence[str] = field(default=(), validator=validators.not_(validators.instance_of(str)))
    base_url: str | None = field(default=None, repr=SECRET)  # it may hold a password or a token
    api_key: str | None = field(default=None, repr=SECRET)
    headers: Mapping[str, str] = field(factory=dict, repr=SECRET)
    body: Mapping[str, Any] = field(factory=dict, repr=SECRET)
    timeout: float | None = 300
    settings: Mapping[str, Any] = field(factory=dict, repr=SECRET)


class ProviderFields(TypedDict, total=False):
    """The fields that `ProviderEditor.update` can change."""

    name: str
    package: str | None
    env: Sequence[str]
    base_url: str | None
    api_key: str | None
    headers: Mapping[str, str]
    body: Mapping[str, Any]
    timeout: float | None
    settings: Mapping[str, Any]


class ProviderEditor(BaseEditor[Provider]):
    """What a transform of `ctx.provider` is given."""

    def update(self, id: str, /, **fields: Unpack[ProviderFields]) -> None:
        """Change some fields of a provider, creating it if it is missing."""
        self._update(id, fields)


@frozen
class Cost:
    """A model's prices, in US dollars for a million tokens. Cached tokens with no price cost what `input` does.

    `tiers` has the prices of a request whose input is over so many tokens.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    tiers: Mapping[int, Cost] = field(factory=dict, hash=False)

    def of(self, usage: Usage) -> float:
        """What one request cost."""
        if passed := [size for size in self.tiers if usage.input + usage.cache_read + usage.cache_write > size]:
            return self.tiers[max(passed)].of(usage)
        read, write = (self.input if price is None else price for price in (self.cache_read, self.cache_write))
        cached = usage.cache_read * read + usage.cache_write * write
        return (usage.input * self.input + usage.output * self.output + cached) / 1e6


@frozen
class Variant:
    """What `provider/model#variant` merges into each request."""

    body: Mapping[str, Any] = field(factory=dict, repr=SECRET)
    headers: Mapping[str, str] = field(factory=dict, repr=SECRET)


@frozen
class Model:
    """One of a provider's models. `id` is `provider/model`. A `replay` is not a model at all, and front ends say so.

    Limits are in tokens: `context_limit` is for a request and its reply together, `input_limit` for the request.
    `model_id` is the provider's own name for it. `package`, `base_url` and `api_key` override the provider's.
    `tools`, `images` and `pdfs` say whether it takes them.
    """

    id: str = field(validator=validators.matches_re(_MODEL_ID))
    name: str = ""
    context_limit: int | None = None
    output_limit: int | None = None
    replay: bool = False
    model_id: str | None = None
    package: str | None = None
    base_url: str | None = field(default=None, repr=SECRET)
    api_key: str | None = field(default=None, repr=SECRET)
    cost: Cost | None = None
    tools: bool = True
    images: bool = True
    variants: Mapping[str, Variant] = field(factory=dict)
    headers: Mapping[str, str] = field(factory=dict, repr=SECRET)
    body: Mapping[str, Any] = field(factory=dict, repr=SECRET)
    input_limit: int | None = None
    pdfs: bool = True
    structured_output: bool | None = None
    """Whether its provider can hold its reply to a JSON Schema. None leaves it to the protocol."""

    @property
    def provider(self) -> str:
        """Its provider's id."""
        return self.id.partition("/")[0]

    @property
    def wire_name(self) -> str:
        """The name that its provider is sent."""
        return self.model_id or self.id.partition("/")[2]


class ModelFields(TypedDict, total=False):
    """The fields that `ModelEditor.update` can change."""

    name: str
    context_limit: int | None
    input_limit: int | None
    output_limit: int | None
    replay: bool
    model_id: str | None
    package: str | None
    base_url: str | None
    api_key: str | None
    cost: Cost | None
    tools: bool
    images: bool
    pdfs: bool
    structured_output: bool | None
    variants: Mapping[str, Variant]
    headers: Mapping[str, str]
    body: Mapping[str, Any]


class ModelEditor(BaseEditor[Model]):
    """What a transform of `ctx.model` is given."""

    def update(self, id: str, /, **fields: Unpack[ModelFields]) -> None:
        """Change some fields of a model, creating it if it is missing."""
        self._update(id, fields)


@frozen
class ToolSpec:
    """A tool as a model is shown it. `input` is the JSON Schema that calls are checked against."""

    id: str
    """The name by which the model calls it."""
    description: str
    input: Mapping[str, Any]
    tool: str = field(default=Factory(lambda spec: spec.id, takes_self=True), kw_only=True, eq=False, repr=False)
    """The id of the tool that such a call reaches. It differs from `id` once a hook has renamed it."""


class Transport(Protocol):
    """A protocol's way out to its provider."""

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
    """One attempt to get a reply, as a protocol is given it.

    `options` are merged into the request's body. `on_delta` takes text and reasoning as they arrive.
    """

    provider: Provider
    model: Model
    system: Sequence[str]
    messages: Sequence[Message]
    tools: Sequence[ToolSpec]
    origin: Origin
    on_delta: Callable[[Text | Reasoning], None]
    options: Mapping[str, Any] = field(repr=SECRET)
    headers: Mapping[str, str] = field(repr=SECRET)
    base_url: str | None = field(repr=SECRET)
    credential: Credential | None
    http: Transport = field(repr=False)
    output: Mapping[str, Any] | None = None
    """The JSON Schema of an object that the reply's text must be. Only a model with `structured_output` gets one."""
    on_usage: Callable[[Usage], None] = field(default=lambda usage: None, repr=False)
    """Takes the provider's count so far, whenever it gives one, so that an attempt that then fails is still counted."""


@frozen
class ModelReply:
    """A model's whole answer to one request. The host fills in `omissions`, and a cost that the protocol leaves out."""

    parts: tuple[Part, ...]
    usage: Usage = Usage()  # noqa: RUF009
    finish: Literal["stop", "length", "refusal"] = "stop"
    replay: bool = False
    omissions: tuple[Omission, ...] = ()


@frozen
class WireProtocol:
    """How to speak to the providers whose `package` is this `id`. `complete` raises ModelError when it cannot."""

    id: str
    complete: Callable[[ModelRequest], Awaitable[ModelReply]]
    replay: bool = False
    """Whether every model behind it is a replay."""
    variants: Mapping[str, Variant] = field(factory=dict)
    """The variants that every model behind it has, besides its own."""
    structured_output: bool | Callable[[Provider, Model], bool] = False
    """Whether it sends a request's `output`, or a function that says for which models. A model's own word wins."""


@define
class AboutModel(OnBehalf):
    """What every hook around a model request is told."""

    provider: Provider
    model: Model
    origin: Origin

    @property
    def kind(self) -> RequestKind:
        """What the model is being asked for."""
        return self.origin.kind


@define
class BeforeModel(AboutModel):
    """An attempt about to be made. A hook may change `base_url`, `headers`, and the options in `body`."""

    base_url: str | None = field(repr=SECRET)
    headers: dict[str, str] = field(repr=SECRET)
    body: dict[str, Any] = field(repr=SECRET)

    def _check(self) -> None:
        require("base_url", self.base_url, str | None)
        require("headers", self.headers, Mapping)
        require_each("headers", [*self.headers, *self.headers.values()], str)
        require_json("body", self.body)


@define
class HttpRequest(AboutModel):
    """The request as it will be sent, with its key. A hook may edit its headers or URL, or replace it."""

    request: httpx2.Request = field(repr=SECRET)


@define
class HttpResponse(AboutModel):
    """The response, whatever its status, before its body is read. A hook may replace it."""

    request: httpx2.Request = field(repr=SECRET)
    response: httpx2.Response


@define
class Retry(AboutModel):
    """A failed attempt. A hook may change `retry`, `delay` and `next_model`."""

    error: ModelError
    attempt: int
    """Which attempt it was for this reply, from 1."""
    retry: bool
    """Whether to ask the same model again. If not, the next of the prompt's models is asked, if there is one."""
    delay: float
    """How many seconds to wait before asking the same model again."""
    next_model: str | None = None
    """A model to ask at once, whatever `retry` says. One that has failed at this reply is not asked again."""

    def _check(self) -> None:
        require("delay", self.delay, int | float)
        require("next_model", self.next_model, str | None)


@define
class SettledModel(AboutModel):
    """How an attempt to get a reply ended. Fired exactly once for every attempt, of every `kind`."""

    attempt: int
    """Which attempt it was for this reply, from 1."""
    usage: Usage
    """What it used, with its cost. If it failed, this is what the provider had counted by then."""
    reply: ModelReply | None
    """The reply, if one came."""
    error: BaseException | None
    """Why none came: a ModelError, a defect or the cancellation."""
    started: float
    """When it began, as `time.time()` gives it."""
    seconds: float
    """How long it took."""


MODEL_REQUEST = HookPoint("session.model.request", BeforeModel, (SessionError,), check=BeforeModel._check)
"""The point of the session hook `model.request`."""
HTTP_REQUEST = HookPoint("session.http.request", HttpRequest, (SessionError,))
"""The point of the session hook `http.request`."""
HTTP_RESPONSE = HookPoint("session.http.response", HttpResponse, (SessionError,))
"""The point of the session hook `http.response`."""
RETRY = HookPoint("session.retry", Retry, (SessionError,), check=Retry._check)
"""The point of the session hook `retry`."""
MODEL_SETTLED = HookPoint("session.model.settled", SettledModel, observes=True)
"""The point of the session hook `model.settled`."""

PROVIDERS = Domain("provider", Provider, ProviderEditor, create=Provider)
"""The domain behind `ctx.provider`."""
MODELS = Domain("model", Model, ModelEditor, create=Model)
"""The domain behind `ctx.model`."""
PROTOCOLS: Domain[WireProtocol] = Domain("protocol", WireProtocol)
"""The domain behind `ctx.protocol`."""


class Providers(Reader[Provider]):
    """`here.provider`: the services that serve models."""

    name = "provider"
    domain = PROVIDERS


class PluginProviders(Providers, Transformer[ProviderEditor]):
    """`ctx.provider`: as `Providers`, and a plugin can add and change providers."""


class Models(Reader[Model]):
    """`here.model`: the models."""

    name = "model"
    domain = MODELS

    @remote
    def default(self) -> Effect[Model | None, Never, Never]:
        """The model to use when a caller names none, whether it is listed or not."""

        def pick(table: Table) -> Model | None:
            id = (table.default or "").partition("#")[0]
            return table.records.get(id) or (Model(id) if re.fullmatch(_MODEL_ID, id) else None)

        return self._read(pick)


class PluginModels(Models, Transformer[ModelEditor]):
    """`ctx.model`: as `Models`, and a plugin can add and change models."""


class PluginProtocols(Reader[WireProtocol], Transformer[Editor[WireProtocol]]):
    """`ctx.protocol`: the ways of speaking to providers, which a plugin can add to."""

    name = "protocol"
    domain = PROTOCOLS
