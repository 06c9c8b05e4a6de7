"""Providers, their models, and the errors of a request to one."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, Never, TypedDict, Unpack

from attrs import field, frozen, validators

from plugscope_runtime import Effect

from ..domain import BaseEditor, Domain
from ..operation import remote
from ..port import Table
from ..secrets import SECRET
from ..surface import Reader, Transformer
from .message import Usage

__all__ = [
    "MODELS", "PROVIDERS", "BadKey", "ContextOverflow", "Cost", "Model", "ModelEditor", "ModelError", "ModelFields",
    "Models", "PluginModels", "PluginProviders", "Provider", "ProviderEditor", "ProviderFields", "Providers",
    "RateLimited", "StreamCut", "StreamStalled", "Unreachable", "Variant",
]  # fmt: skip


_MODEL_ID = r"[^/]+/.+"


class ModelError(Exception):
    """A model gave no reply. The message says what to do about it."""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
        objection: str | None = None,
    ) -> None:
        """Make one, as a WireProtocol or a test does. Each keyword is the attribute of the same name."""
        super().__init__(message)
        self.status = status
        """The HTTP status, if there was one."""
        self.retryable = retryable
        """Whether the same request may succeed if it is sent again."""
        self.retry_after = retry_after
        """How many seconds the server asked us to wait."""
        self.objection = objection
        """What the server said, if it objected to part of the request. The Host then looks for what to leave out."""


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
    """A service that serves models."""

    id: str
    name: str = ""
    """What to call it in a listing."""
    package: str | None = None
    """The id of the WireProtocol that it speaks."""
    env: Sequence[str] = field(default=(), validator=validators.not_(validators.instance_of(str)))
    """The environment variables that may hold its key."""
    base_url: str | None = field(default=None, repr=SECRET)  # it may hold a password or a token
    """Its address, without the protocol's own path, such as `/chat/completions`."""
    api_key: str | None = field(default=None, repr=SECRET)
    """A key that comes before a stored one, and before those in `env`."""
    headers: Mapping[str, str] = field(factory=dict, repr=SECRET)
    """Sent with every request."""
    body: Mapping[str, Any] = field(factory=dict, repr=SECRET)
    """Merged into every request's body."""
    timeout: float | None = 300
    """How many seconds the server may stay silent. None is no limit."""
    settings: Mapping[str, Any] = field(factory=dict, repr=SECRET)
    """What its protocol needs besides, such as a cloud's `region`."""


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
    """A model's prices, in US dollars for a million tokens."""

    input: float
    """For input that is not cached."""
    output: float
    """For output, with reasoning."""
    cache_read: float | None = None
    """For input that is read from the cache. With None, it costs what `input` does."""
    cache_write: float | None = None
    """For input that is written to the cache. With None, it costs what `input` does."""
    tiers: Mapping[int, Cost] = field(factory=dict, hash=False)
    """The prices of a request whose input is over so many tokens."""

    def of(self, usage: Usage) -> float:
        """What one request cost."""
        if passed := [size for size in self.tiers if usage.input + usage.cache_read + usage.cache_write > size]:
            return self.tiers[max(passed)].of(usage)
        read, write = (self.input if price is None else price for price in (self.cache_read, self.cache_write))
        cached = usage.cache_read * read + usage.cache_write * write
        return (usage.input * self.input + usage.output * self.output + cached) / 1e6


@frozen
class Variant:
    """A named set of options for a model, which is chosen by `provider/model#variant`."""

    body: Mapping[str, Any] = field(factory=dict, repr=SECRET)
    """Merged into each request's body."""
    headers: Mapping[str, str] = field(factory=dict, repr=SECRET)
    """Added to each request."""


@frozen
class Model:
    """One of a provider's models."""

    id: str = field(validator=validators.matches_re(_MODEL_ID))
    """`provider/model`."""
    name: str = ""
    """What to call it in a listing."""
    context_limit: int | None = None
    """The most tokens in a request and its reply together."""
    output_limit: int | None = None
    """The most tokens in a reply."""
    replay: bool = False
    """Whether it replays a script, and is no model at all. Front ends say so."""
    model_id: str | None = None
    """The provider's own name for it, if that is not the one in `id`."""
    package: str | None = None
    """The id of the WireProtocol that it speaks, if that is not its provider's."""
    base_url: str | None = field(default=None, repr=SECRET)
    """Its address, if that is not its provider's."""
    api_key: str | None = field(default=None, repr=SECRET)
    """Its key, if that is not its provider's."""
    cost: Cost | None = None
    """Its prices. None leaves them to the list that comes with genai-prices."""
    tools: bool = True
    """Whether it takes tools."""
    images: bool = True
    """Whether it takes images."""
    variants: Mapping[str, Variant] = field(factory=dict)
    """What `provider/model#name` stands for, by name."""
    headers: Mapping[str, str] = field(factory=dict, repr=SECRET)
    """Laid over the provider's."""
    body: Mapping[str, Any] = field(factory=dict, repr=SECRET)
    """Laid over the provider's."""
    input_limit: int | None = None
    """The most tokens in a request."""
    pdfs: bool = True
    """Whether it takes PDFs."""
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


PROVIDERS = Domain("provider", Provider, ProviderEditor, create=Provider)
"""The domain behind `ctx.provider`."""
MODELS = Domain("model", Model, ModelEditor, create=Model)
"""The domain behind `ctx.model`."""


class Providers(Reader[Provider]):
    """`here.provider`: the services that serve models."""

    name = "provider"
    domain = PROVIDERS


class PluginProviders(Providers, Transformer[ProviderEditor]):
    """`ctx.provider`: reading, adding and changing the services that serve models."""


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
    """`ctx.model`: reading, adding and changing the models."""
