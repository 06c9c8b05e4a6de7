"""Models: sends a request to the model of a Choice, through the hooks and with retries."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import count
from operator import methodcaller
from typing import TYPE_CHECKING, Any, Never

import anyio
from attrs import evolve

from plugscope.kernel import Generation, Registry
from plugscope.store import Database
from plugscope_api import (
    INTEGRATIONS,
    MODEL_REQUEST,
    RETRY,
    BadKey,
    BeforeModel,
    Credential,
    IntegrationError,
    LocationRef,
    Message,
    ModelError,
    ModelReply,
    ModelRequest,
    Origin,
    Reasoning,
    Retry,
    Text,
    ToolSpec,
)
from plugscope_runtime import Gen, Need, Scope, effect, layer, need, subscope

from ..config import config_in
from .choice import Choice, choose, require_allowed
from .credentials import Credentials, from_environment
from .merging import merge_bodies, merge_headers
from .portable import Portable
from .tls import Tls

if TYPE_CHECKING:
    from .http import Http

ATTEMPTS = 4
FIRST_DELAY = 0.5
MAX_DELAY = 60
"""A server that asks for a longer wait than this is not retried: the caller is told when to come back."""


class Models:
    def __init__(self, registry: Registry, credentials: Credentials, tls: Tls, scope: Scope) -> None:
        self.credentials = credentials
        self._registry = registry
        self._http = _OnFirstUse(registry, tls, scope)

    def choose(self, generation: Generation, name: str | None) -> Choice:
        """The model `provider/model` or `provider/model#variant`, or else the default. Raises ModelError."""
        return choose(generation, config_in(self._registry.current), name)

    async def complete(
        self,
        choice: Choice,
        *,
        system: Sequence[str],
        messages: Sequence[Message],
        tools: Sequence[ToolSpec],
        options: Mapping[str, Any],
        headers: Mapping[str, str],
        origin: Origin,
        on_delta: Callable[[Text | Reasoning], None],
    ) -> ModelReply:
        """One reply, through the request hooks and with retries. Call it under a lease. Raises ModelError."""
        provider, model, variant = choice.provider, choice.model, choice.variant
        # A replay has no wire, and reads only the end of the history.
        portable = None if choice.protocol.record.replay else Portable(model, tools)
        if portable:
            tools, messages = portable.tools(), portable.messages(messages)
        streamed = False

        def deliver(delta: Text | Reasoning) -> None:
            nonlocal streamed
            streamed = True
            on_delta(delta)

        refused = None
        for attempt in count(1):
            if (config := config_in(self._registry.current)) is not choice.allowed_by:
                require_allowed(config, model.id)
            base_url = model.base_url or provider.base_url
            sent = merge_headers(provider.headers, model.headers, variant.headers, headers)
            body = merge_bodies(provider.body, model.body, variant.body, options)
            if self._registry.is_hooked(MODEL_REQUEST):
                before = BeforeModel(provider, model, origin, base_url, sent, body)
                await self._registry.fire(MODEL_REQUEST, before)
                base_url, sent, body = before.base_url, before.headers, before.body
            credential = await self._credential(choice, refused)
            request = ModelRequest(
                provider, model, system, messages, tools, origin, deliver, body, sent, base_url, credential, self._http
            )
            try:
                reply: ModelReply = await choice.protocol.call(methodcaller("complete", request))
                break
            except ModelError as error:
                failure = error
            delay = failure.retry_after
            if delay is None:
                delay = min(FIRST_DELAY * 2 ** min(attempt - 1, 8), MAX_DELAY) * random.uniform(0.75, 1)
            # What has been streamed cannot be taken back, and a second reply would be shown after it.
            again = failure.retryable and not streamed and attempt < ATTEMPTS and delay <= MAX_DELAY
            if failure.status == 401 and credential and not refused:
                refused = credential
                again, delay = await self._credential(choice, refused) != refused, 0
            retry = await self._registry.fire(RETRY, Retry(provider, model, origin, failure, attempt, again, delay))
            if not retry.retry:
                raise failure
            await anyio.sleep(max(0, retry.delay))

        if model.cost and not reply.usage.cost:
            reply = evolve(reply, usage=evolve(reply.usage, cost=model.cost.of(reply.usage)))
        return portable.restore(reply) if portable else reply

    async def _credential(self, choice: Choice, refused: Credential | None) -> Credential | None:
        provider = choice.provider
        if key := choice.model.api_key or provider.api_key:
            return Credential(key.strip())
        integration = self._registry.current[INTEGRATIONS].records.get(provider.id)
        if integration is None:
            return from_environment(provider.env)
        try:
            return await self.credentials.find(provider.id, integration.env, refused)
        except IntegrationError as error:
            raise BadKey(str(error)) from error


class _OnFirstUse:
    """The Transport. Most Locations never send a request, and should not pay for httpx2 or a client."""

    def __init__(self, registry: Registry, tls: Tls, scope: Scope) -> None:
        self._registry = registry
        self._tls = tls
        self._scope = scope

    @cached_property
    def _http(self) -> Http:
        # Not in a thread: this imports trio, which the event loop's thread would then see half made.
        from .http import Http

        http = Http(self._registry, self._tls)
        self._scope.defer(http.close)
        return http

    async def stream(self, *args: Any, **kwargs: Any) -> bool:
        return await self._http.stream(*args, **kwargs)


@effect
def _build() -> Gen[Models, Never, Need[Registry] | Need[Database] | Need[LocationRef] | Need[Tls] | Scope]:
    registry = yield from need(Registry)
    credentials = Credentials(registry, (yield from need(Database)), (yield from need(LocationRef)))
    return Models(registry, credentials, (yield from need(Tls)), (yield from subscope("models")))


live = layer(Models).build(_build())
