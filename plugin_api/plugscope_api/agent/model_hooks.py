"""What the hooks around each attempt at a model request are given."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from attrs import define, field

from ..hooks import HookPoint
from ..secrets import SECRET
from .checks import require, require_each, require_json
from .message import Usage
from .model import Model, ModelError, Provider
from .model_protocol import ModelReply
from .session_errors import SessionError
from .tool import OnBehalf, Origin, RequestKind

if TYPE_CHECKING:
    import httpx2

__all__ = [
    "HTTP_REQUEST", "HTTP_RESPONSE", "MODEL_REQUEST", "MODEL_SETTLED", "RETRY", "AboutModel", "BeforeModel",
    "HttpRequest", "HttpResponse", "Retry", "SettledModel",
]  # fmt: skip


@define
class AboutModel(OnBehalf):
    """The base of the events of the hooks around a model request."""

    provider: Provider
    model: Model
    origin: Origin

    @property
    def kind(self) -> RequestKind:
        """What the model is being asked for."""
        return self.origin.kind


@define
class BeforeModel(AboutModel):
    """The event of the `model.request` hook: an attempt that is about to be made. A hook may change these fields."""

    base_url: str | None = field(repr=SECRET)
    """The address to send it to."""
    headers: dict[str, str] = field(repr=SECRET)
    """The headers to add to the protocol's own."""
    body: dict[str, Any] = field(repr=SECRET)
    """The options to merge into the request's body, such as `temperature`."""

    def _check(self) -> None:
        require("base_url", self.base_url, str | None)
        require("headers", self.headers, Mapping)
        require_each("headers", [*self.headers, *self.headers.values()], str)
        require_json("body", self.body)


@define
class HttpRequest(AboutModel):
    """The event of the `http.request` hook: a request that is about to be sent."""

    request: httpx2.Request = field(repr=SECRET)
    """The request, with its key. A hook may edit its headers or URL, or replace it."""


@define
class HttpResponse(AboutModel):
    """The event of the `http.response` hook: a response, whatever its status."""

    request: httpx2.Request = field(repr=SECRET)
    """The request that was sent."""
    response: httpx2.Response
    """The response, whose body has not been read. A hook may replace it."""


@define
class Retry(AboutModel):
    """The event of the `retry` hook: a failed attempt. A hook may change `retry`, `delay` and `next_model`."""

    error: ModelError
    """Why it failed."""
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
    """The event of the `model.settled` hook: how an attempt ended. It fires once for every attempt, of every `kind`."""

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
