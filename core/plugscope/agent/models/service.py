"""Models: sends a request to the model of a Choice, through the hooks, with retries and repairs."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from operator import methodcaller
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Never

import anyio
from attrs import evolve

from plugscope.kernel import Generation, Registry, Timeouts
from plugscope.store import Database
from plugscope_api import (
    INTEGRATIONS,
    MODEL_REQUEST,
    MODEL_SETTLED,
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
    StepContext,
    Text,
    ToolSpec,
)
from plugscope_runtime import Gen, Need, Scope, effect, layer, need, subscope

from ..activities import ModelActivity
from ..config import config_in
from ..settings import HostSettings
from .attempt import Attempt
from .choice import Choice, choose, require_allowed
from .credentials import Credentials, from_environment
from .merging import merge_bodies, merge_headers
from .omissions import report
from .output import Output, as_text
from .portable import Portable
from .repairs import Repair, repairs_for, tuning_of
from .route import Route
from .sizes import unanswered
from .tls import Tls
from .vault import Vault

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

    def __init__(
        self, registry: Registry, credentials: Credentials, tls: Tls, timeouts: Timeouts, scope: Scope
    ) -> None:
        self.credentials = credentials
        self._registry = registry
        self._timeouts = timeouts
        self._http = _OnFirstUse(registry, tls, scope)
        self._learnt: dict[tuple[str, str], list[Repair]] = {}
        """The repairs of options and tools that have worked, by model and tuning, so that each is refused once."""

    def choose(self, generation: Generation, name: str | None) -> Choice:
        """The model `provider/model` or `provider/model#variant`, or the default. Raises ModelError or NotGranted."""
        return choose(generation, config_in(self._registry.current), name)

    async def complete(
        self,
        route: Route,
        shown: BeforeRequest,
        output: Output | None = None,
        headers: Mapping[str, str] = _NO_HEADERS,
        on_attempt: Callable[[], None] = lambda: None,
        on_delta: Callable[[Text | Reasoning], None] = lambda delta: None,
    ) -> ModelReply:
        """One reply from the route's `choice`, through the request hooks, with retries and repairs.

        Call it under a lease. Raises ModelError, and SessionError from a hook or a budget.
        """
        choice, origin = route.choice, shown.origin
        provider, model = choice.provider, choice.model
        made: list[Repair] = []
        refused, failures = None, 0
        while True:
            await route.meter.check()
            route.attempts += 1
            on_attempt()
            before = await self._before(choice, shown, headers)
            repairs = [*self._known(model, before.body, shown.tools, output), *made] if self._learnt else made
            system, tools, schema, answering = _asking(choice, shown, output, repairs)
            # A replay has no wire, and reads only the end of the history.
            portable = None if choice.protocol.record.replay else Portable(model, tools)
            credential = await self._credential(choice, refused)
            attempt = Attempt(choice, on_delta)
            request = ModelRequest(
                provider,
                model,
                system,
                portable.messages(shown.messages, [each.omission for each in made]) if portable else shown.messages,
                portable.tools() if portable else tools,
                origin,
                attempt.deliver,
                merge_bodies(before.body, *(each.options for each in repairs)) if repairs else before.body,
                before.headers,
                before.base_url,
                credential,
                self._http,
                schema,
                attempt.count,
            )
            try:
                reply = await self._send(route, attempt, request, portable)
                break
            except ModelError as error:
                failure = error
            failures += failure.retryable
            delay = _delay(failure, failures)
            again = failure.retryable and failures < ATTEMPTS and delay <= MAX_DELAY and not route.next
            if failure.status == 401 and credential and not refused:
                refused = credential
                again, delay = await self._credential(choice, refused) != refused, 0
            elif not again and (more := repairs_for(failure, request, tools, repairs)):
                made, again, delay = made + more, True, 0
            # A reader that knows nothing of StepRetried would show a second reply after what has been streamed.
            retry = Retry(provider, model, origin, failure, route.attempts, again and not attempt.streamed, delay)
            await self._registry.fire(RETRY, retry)
            if (retry.next_model and route.divert(retry.next_model)) or not retry.retry:
                raise failure
            await anyio.sleep(max(0, retry.delay))

        route.attempts = 0
        if made:
            report((each.omission for each in made), model.id, origin)
            self._learn(model, before.body, made)
        if answering:
            reply = as_text(reply, answering, on_delta)
        return _with_omissions(reply, repairs, shown.messages)

    async def _send(
        self, route: Route, attempt: Attempt, request: ModelRequest, portable: Portable | None
    ) -> ModelReply:
        reply = error = None
        try:
            with ModelActivity(self._registry.activities, request) as activity:
                try:
                    given: ModelReply = await route.choice.protocol.call(methodcaller("complete", request))
                    reply = portable.restore(given) if portable else given
                finally:
                    reply = activity.reply = attempt.end(reply)
                    activity.usage = attempt.usage
            assert reply is not None
            return reply
        except BaseException as raised:
            error = raised
            raise
        finally:
            estimate = attempt.estimate(request.system, request.messages, reply) if route.meter.limited else None
            route.meter.add(attempt.usage, estimate)
            if self._registry.is_hooked(MODEL_SETTLED):
                settled = attempt.settled(request.origin, route.attempts, reply, error)
                await self._registry.fire(MODEL_SETTLED, settled, seconds=self._timeouts.cleanup)
            error = None  # or the traceback, this frame and the error would hold each other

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

    def _known(
        self, model: Model, options: Mapping[str, Any], tools: Sequence[ToolSpec], output: Output | None
    ) -> list[Repair]:
        learnt, schema = self._learnt.get((model.id, tuning_of(options)), ()), output and output.schema
        return [each for each in learnt if each.tool in (None, *tools) and each.output in (None, schema)]

    def _learn(self, model: Model, options: Mapping[str, Any], made: Sequence[Repair]) -> None:
        if lasting := [each for each in made if each.options or each.tool or each.output]:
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


def _asking(
    choice: Choice, shown: BeforeRequest, output: Output | None, repairs: Sequence[Repair]
) -> tuple[Sequence[str], Sequence[ToolSpec], Mapping[str, Any] | None, ToolSpec | None]:
    """The system prompt, the tools and the output schema to send, and the tool by which to answer if there is one."""
    refused = [each.tool for each in repairs]
    tools = [tool for tool in shown.tools if tool not in refused] if refused else shown.tools
    if output is None:
        return shown.system, tools, None, None
    if choice.structured_output and all(each.output != output.schema for each in repairs):
        return shown.system, tools, output.schema, None
    tool = output.tool([*shown.tools, *(shown.unlisted if isinstance(shown, StepContext) else ())])
    if tool in refused or not choice.model.tools:
        return [*shown.system, output.instruction(None)], tools, None, None
    return [*shown.system, output.instruction(tool)], [*tools, tool], None, tool


def _with_omissions(reply: ModelReply, repairs: Sequence[Repair], messages: Sequence[Message]) -> ModelReply:
    """The reply with what the model is not to be sent again."""
    omissions = [each.omission for each in repairs]
    if reply.finish == "refusal":  # a provider's filter would stop every later reply over the same messages
        omissions.append(Omission("content", tuple(each.id for each in unanswered(messages)), "The reply was refused."))
    return evolve(reply, omissions=tuple(omissions)) if omissions else reply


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


_Needs = Need[Registry] | Need[Database] | Need[LocationRef] | Need[Tls] | Need[HostSettings]


@effect
def _build() -> Gen[Models, Never, _Needs | Scope]:
    registry, settings = (yield from need(Registry)), (yield from need(HostSettings))
    vault = Vault((yield from need(Database)), (yield from need(LocationRef)), of_user=settings.user_config)
    credentials = Credentials(registry, vault)
    return Models(registry, credentials, (yield from need(Tls)), settings.timeouts, (yield from subscope("models")))


live = layer(Models).build(_build())
