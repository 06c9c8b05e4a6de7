"""Models: sends a request to the model of a Choice, through the hooks, with retries and repairs."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from itertools import count
from operator import methodcaller
from types import MappingProxyType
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
    BeforeRequest,
    Credential,
    IntegrationError,
    LocationRef,
    Message,
    Model,
    ModelError,
    ModelReply,
    ModelRequest,
    Omission,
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
from .omissions import report
from .portable import Portable, well_formed
from .prices import cost_of
from .repairs import Repair, repairs_for, tuning_of
from .sizes import unanswered
from .tls import Tls

if TYPE_CHECKING:
    import httpx2

    from .http import Http

ATTEMPTS = 4
FIRST_DELAY = 0.5
MAX_DELAY = 60
"""A server that asks for a longer wait than this is not retried: the caller is told when to come back."""
_MAX_LEARNT = 256
_NO_HEADERS: Mapping[str, str] = MappingProxyType({})


class Models:
    """A Location's way to ask any model."""

    def __init__(self, registry: Registry, credentials: Credentials, tls: Tls, scope: Scope) -> None:
        self.credentials = credentials
        self._registry = registry
        self._http = _OnFirstUse(registry, tls, scope)
        self._learnt: dict[tuple[str, str], list[Repair]] = {}
        """The repairs of options and tools that have worked, by model and tuning, so that each is refused once."""

    def choose(self, generation: Generation, name: str | None) -> Choice:
        """The model `provider/model` or `provider/model#variant`, or else the default. Raises ModelError."""
        return choose(generation, config_in(self._registry.current), name)

    async def complete(
        self,
        choice: Choice,
        shown: BeforeRequest,
        tools: Sequence[ToolSpec] = (),
        headers: Mapping[str, str] = _NO_HEADERS,
        on_delta: Callable[[Text | Reasoning], None] = lambda delta: None,
    ) -> ModelReply:
        """One reply, through the request hooks, with retries and repairs. Call it under a lease. Raises ModelError."""
        provider, model, origin, deltas = choice.provider, choice.model, shown.origin, _Deltas(on_delta)
        made: list[Repair] = []
        refused, failures = None, 0
        for attempt in count(1):
            before = await self._before(choice, shown, headers)
            repairs = [*self._known(model, before.body, tools), *made] if self._learnt else made
            offered = [tool for tool in tools if all(each.tool != tool for each in repairs)] if repairs else tools
            # A replay has no wire, and reads only the end of the history.
            portable = None if choice.protocol.record.replay else Portable(model, offered)
            request = ModelRequest(
                provider,
                model,
                shown.system,
                portable.messages(shown.messages, [each.omission for each in made]) if portable else shown.messages,
                portable.tools() if portable else offered,
                origin,
                deltas.deliver,
                merge_bodies(before.body, *(each.options for each in repairs)) if repairs else before.body,
                before.headers,
                before.base_url,
                await self._credential(choice, refused),
                self._http,
            )
            try:
                reply: ModelReply = await choice.protocol.call(methodcaller("complete", request))
                break
            except ModelError as error:
                failure = error
            failures += failure.retryable
            delay = _delay(failure, failures)
            again = failure.retryable and failures < ATTEMPTS and delay <= MAX_DELAY
            if failure.status == 401 and request.credential and not refused:
                refused = request.credential
                again, delay = await self._credential(choice, refused) != refused, 0
            elif not again and (more := repairs_for(failure, request, offered, repairs)):
                made, again, delay = made + more, True, 0
            # What has been streamed cannot be taken back, and a second reply would be shown after it.
            retry = Retry(provider, model, origin, failure, attempt, again and not deltas.begun, delay)
            await self._registry.fire(RETRY, retry)
            if not retry.retry:
                raise failure
            await anyio.sleep(max(0, retry.delay))

        if made:
            report((each.omission for each in made), model.id, origin)
            self._learn(model, before.body, made)
        return _settled(choice, portable.restore(reply) if portable else reply, repairs, shown.messages)

    async def _before(self, choice: Choice, shown: BeforeRequest, headers: Mapping[str, str]) -> BeforeModel:
        provider, model, variant = choice.provider, choice.model, choice.variant
        if (config := config_in(self._registry.current)) is not choice.allowed_by:
            require_allowed(config, model.id)
        headers = merge_headers(provider.headers, model.headers, variant.headers, headers)
        body = merge_bodies(provider.body, model.body, variant.body, shown.options)
        before = BeforeModel(provider, model, shown.origin, model.base_url or provider.base_url, headers, body)
        if self._registry.is_hooked(MODEL_REQUEST):
            await self._registry.fire(MODEL_REQUEST, before)
        return before

    def _known(self, model: Model, options: Mapping[str, Any], tools: Sequence[ToolSpec]) -> list[Repair]:
        learnt = self._learnt.get((model.id, tuning_of(options)), ())
        return [each for each in learnt if each.tool is None or each.tool in tools]

    def _learn(self, model: Model, options: Mapping[str, Any], made: Sequence[Repair]) -> None:
        if lasting := [each for each in made if each.options or each.tool]:
            if sum(map(len, self._learnt.values())) >= _MAX_LEARNT:
                self._learnt.clear()
            known = self._learnt.setdefault((model.id, tuning_of(options)), [])
            known += [each for each in lasting if each not in known]

    async def _credential(self, choice: Choice, refused: Credential | None) -> Credential | None:
        provider = choice.provider
        if key := choice.model.api_key or provider.api_key:
            return Credential(key.strip())
        integration = self._registry.current[INTEGRATIONS].records.get(provider.id)
        if integration is None:
            return from_environment(provider.env) if provider.env else None
        try:
            return await self.credentials.find(provider.id, integration.env, refused)
        except IntegrationError as error:
            raise BadKey(str(error)) from error


def _delay(failure: ModelError, failures: int) -> float:
    if failure.retry_after is not None:
        return failure.retry_after
    return min(FIRST_DELAY * 2.0 ** min(max(failures - 1, 0), 8), MAX_DELAY) * random.uniform(0.75, 1)


def _settled(choice: Choice, reply: ModelReply, repairs: Sequence[Repair], messages: Sequence[Message]) -> ModelReply:
    """The reply with its cost, and with what the model is not to be sent again."""
    if not reply.usage.cost and (cost := cost_of(choice.provider, choice.model, reply.usage)) is not None:
        reply = evolve(reply, usage=evolve(reply.usage, cost=cost))
    omissions = [each.omission for each in repairs]
    if reply.finish == "refusal":  # a provider's filter would stop every later reply over the same messages
        omissions.append(Omission("content", tuple(each.id for each in unanswered(messages)), "The reply was refused."))
    return evolve(reply, omissions=tuple(omissions)) if omissions else reply


class _Deltas:
    """Passes on text as it streams. Half of a surrogate pair waits for the other."""

    def __init__(self, on_delta: Callable[[Text | Reasoning], None]) -> None:
        self.begun = False
        self._on_delta = on_delta
        self._half = ""

    def deliver(self, delta: Text | Reasoning) -> None:
        self.begun = True
        if self._half or not delta.text.isascii():
            text = self._half + delta.text
            self._half = text[-1] if "\ud800" <= text[-1] < "\udc00" else ""
            delta = evolve(delta, text=well_formed(text.removesuffix(self._half)))
        self._on_delta(delta)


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

    def send(self, *args: Any, **kwargs: Any) -> AbstractAsyncContextManager[httpx2.Response]:
        return self._http.send(*args, **kwargs)

    async def stream(self, *args: Any, **kwargs: Any) -> bool:
        return await self._http.stream(*args, **kwargs)


@effect
def _build() -> Gen[Models, Never, Need[Registry] | Need[Database] | Need[LocationRef] | Need[Tls] | Scope]:
    registry = yield from need(Registry)
    credentials = Credentials(registry, (yield from need(Database)), (yield from need(LocationRef)))
    return Models(registry, credentials, (yield from need(Tls)), (yield from subscope("models")))


live = layer(Models).build(_build())
