"""The one way out to a provider: a JSON request through the HTTP hooks, and its server-sent events."""

from __future__ import annotations

import json
import re
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from functools import lru_cache
from math import inf
from time import monotonic
from typing import Any

import anyio
import httpx2
import msgspec

from plugscope.kernel import MAX_BYTES, VERSION, Mismatch, Registry, decode, encode, to_data
from plugscope_api import (
    HTTP_REQUEST,
    HTTP_RESPONSE,
    HttpRequest,
    HttpResponse,
    ModelError,
    ModelRequest,
    StreamCut,
    Unreachable,
)
from plugscope_runtime import Scope

from .keys import AUTHENTICATES
from .merging import merge_bodies, merge_headers
from .refusals import no_key, quoted, refusal, stalled
from .tls import Tls

CONNECT_SECONDS = 10
MAX_STREAM_BYTES = 256 << 20
_MAX_ERROR_BYTES = 64 << 10
_LINGER_SECONDS = 0.25
"""How long to wait, after the last event, for the end of the response: it frees the connection for the next one."""
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+\n[\t -~]*", re.ASCII)
_UNREADABLE = (ValueError, RecursionError, msgspec.ValidationError)
_WAITING = ("ping", "keepalive", "response.in_progress", "response.queued")
_ALWAYS = {"content-type": "application/json", "accept": "text/event-stream", "user-agent": f"plugscope/{VERSION}"}


class Http:
    """The Transport of one Location, with its own connections and cookies."""

    def __init__(self, registry: Registry, tls: Tls) -> None:
        self._registry = registry
        try:
            self._client = httpx2.AsyncClient(
                verify=tls.context, follow_redirects=False, limits=httpx2.Limits(max_connections=None)
            )
        except (OSError, ValueError, ImportError, httpx2.InvalidURL) as error:
            advice = "Check the proxy variables, such as HTTPS_PROXY, and SSL_CERT_FILE."
            raise ModelError(f"No HTTP client could be made ({type(error).__name__}). {advice}") from None

    async def close(self) -> None:
        """Close its connections."""
        await self._client.aclose()

    @asynccontextmanager
    async def send(self, request: ModelRequest, built: httpx2.Request) -> AsyncIterator[httpx2.Response]:
        """See `Transport.send`."""
        provider, about = request.provider, (request.provider, request.model, request.origin)
        host = built.headers["host"]
        sent = (await self._registry.fire(HTTP_REQUEST, HttpRequest(*about, built))).request
        if sent.headers.get("host") == host and "host" not in request.headers:  # a hook may have changed the URL
            sent.headers["host"] = sent.url.netloc.decode()
        if provider.env and not request.credential and not any(map(AUTHENTICATES.search, sent.headers)):
            raise no_key(provider)
        timeout = httpx2.Timeout(provider.timeout, connect=CONNECT_SECONDS)
        sent.extensions = {"timeout": timeout.as_dict(), **sent.extensions}
        exchange = _Exchange(request, sent)
        async with Scope("response") as scope:
            try:
                response = await self._client.send(sent, stream=True)
                scope.defer(response.aclose)
                answer = (await self._registry.fire(HTTP_RESPONSE, HttpResponse(*about, sent, response))).response
                if answer is not response:
                    answer.request = sent
                    scope.defer(answer.aclose)
                await exchange.require_success(answer)
                yield answer
            except httpx2.RequestError as error:
                raise exchange.explain(error) from None  # it holds the request, and may quote a header

    async def stream(
        self,
        request: ModelRequest,
        path: str,
        headers: Mapping[str, str],
        body: Mapping[str, Any],
        take: Callable[[Any], bool],
    ) -> bool:
        """See `Transport.stream`."""
        async with self.send(request, build(request, path, headers, body)) as response:
            return await _Exchange(request, response.request).read(response, take)


def build(request: ModelRequest, path: str, headers: Mapping[str, str], body: Mapping[str, Any]) -> httpx2.Request:
    """A POST of JSON to `path` under the request's address, with its headers and options laid over these."""
    provider = request.provider.id
    if (url := _url(request.base_url or "", path)) is None:
        raise ModelError(f"{provider} needs an http or https address. Set providers.{provider}.settings.baseURL.")
    if url.userinfo:  # httpx2 logs the URL
        basic = b64encode(f"{url.username}:{url.password}".encode()).decode()
        url, headers = url.copy_with(username="", password=""), {**headers, "authorization": f"Basic {basic}"}
    headers = merge_headers(_ALWAYS, headers, request.headers)
    for name, value in headers.items():
        if not isinstance(value, str) or not _HEADER.fullmatch(f"{name}\n{value.strip()}"):
            raise ModelError(f"The header {name!r} for {provider} cannot be sent: it must be one line of ASCII text.")
    fields = {key: value for key, value in merge_bodies(body, request.options).items() if value is not None}
    try:
        json.dumps(request.options, allow_nan=False, default=to_data)  # `encode` would send NaN as null
        content = _encoded(fields)
    except (ValueError, TypeError, RecursionError) as error:
        raise ModelError(f"The request for {provider} is not JSON ({error}). Check its options.") from None
    return httpx2.Request(
        "POST", url, headers={name: value.strip() for name, value in headers.items()}, content=content
    )


@lru_cache(64)
def _url(base_url: str, path: str) -> httpx2.URL | None:
    with suppress(httpx2.InvalidURL):
        base = httpx2.URL(base_url)
        if base.scheme in ("http", "https") and base.host and 0 <= (base.port or 0) < 65536:
            return base.copy_with(path=base.path.rstrip("/") + path)
    return None


def _encoded(fields: Mapping[str, Any]) -> bytes:
    try:
        return encode(fields)
    except Mismatch:  # such as for half of a surrogate pair, which a file's name may hold
        return json.dumps(fields, ensure_ascii=False, default=to_data).encode(errors="replace")


class _Exchange:
    def __init__(self, request: ModelRequest, sent: httpx2.Request) -> None:
        self._request = request
        self._key = sent.headers.get("x-api-key") or sent.headers.get("authorization", "").rpartition(" ")[2]
        self._server = f"{request.provider.id} at {sent.url.scheme}://{sent.url.netloc.decode()}"

    async def require_success(self, response: httpx2.Response) -> None:
        if not response.is_success:
            said = await self._start_of(response)
            raise refusal(self._request, response.status_code, said, response.headers, self._key)

    async def read(self, response: httpx2.Response, take: Callable[[Any], bool]) -> bool:
        if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
            if _is_error(said := await self._start_of(response)):
                raise refusal(self._request, None, said, response.headers, self._key)
            raise ModelError(f"{self._server} sent no event stream. Check its baseURL, which usually ends in /v1.")

        # Leaving the loop would strand httpx2's nested generators; cancelling their read unwinds them all.
        ended, failure, patience = False, None, self._request.provider.timeout or inf
        moved, slack = monotonic(), patience / 100  # to move the deadline costs as much as to read an event
        with anyio.move_on_after(patience + slack) as reading:
            try:
                async for event in httpx2.EventSource(response, max_event_size=MAX_BYTES):
                    if ended or failure or not event.data:
                        continue
                    try:
                        if response.num_bytes_downloaded > MAX_STREAM_BYTES:
                            raise self._too_long()
                        if ended := event.data == "[DONE]" or take(data := self._parse(event.data)):
                            reading.deadline = anyio.current_time() + _LINGER_SECONDS
                        elif monotonic() - moved > slack and not _is_keep_alive(data):
                            moved, reading.deadline = monotonic(), anyio.current_time() + patience + slack
                    except Exception as error:
                        failure = self._unreadable(error) if isinstance(error, _UNREADABLE) else error
                        reading.cancel()
            except httpx2.RequestError:
                if not ended and not failure:
                    raise
        if failure or (reading.cancelled_caught and not ended):
            raise failure or stalled(self._request.provider, self._server)
        return ended

    def _parse(self, text: str) -> Any:
        """An event's data. Raises ModelError if that is the provider's report of a failure."""
        try:
            data = msgspec.json.decode(text)
        except msgspec.DecodeError:  # such as for half of a surrogate pair, which a delta may end in
            data = json.loads(text)
        if _is_error(data):
            raise refusal(self._request, None, data, {}, self._key)
        return data

    def _too_long(self) -> ModelError:
        return ModelError(f"{self._server} sent over {MAX_STREAM_BYTES >> 20} MiB. Limit the model's output.")

    def _unreadable(self, error: Exception) -> ModelError:
        what = quoted(str(error), self._request, self._key)
        advice = "Check that the provider's package is the protocol that it speaks."
        return ModelError(f"{self._server} sent an event that cannot be read ({what}). {advice}")

    async def _start_of(self, response: httpx2.Response) -> Any:
        """The JSON or text of a response that is not a stream, as far as an error needs."""
        body = bytearray()
        async with aclosing(response.aiter_bytes()) as chunks:
            # The status says more than a break does.
            with anyio.move_on_after(self._request.provider.timeout), suppress(httpx2.RequestError):
                async for chunk in chunks:
                    body += chunk
                    if len(body) > _MAX_ERROR_BYTES:
                        break
        try:
            return decode(bytes(body))
        except Mismatch:
            return body.decode(errors="replace")

    def explain(self, error: httpx2.RequestError) -> ModelError:
        provider = self._request.provider
        if isinstance(error, httpx2.ReadTimeout | httpx2.WriteTimeout):
            return stalled(provider, self._server)
        if isinstance(error, httpx2.LocalProtocolError | httpx2.UnsupportedProtocol):
            return ModelError(f"The request to {self._server} is not valid HTTP. Check what hooks do to it.")
        why = quoted(str(error), self._request, self._key) or type(error).__name__
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            advice = "Check that the server is running, the provider's baseURL, and the network."
            return Unreachable(f"{self._server} cannot be reached ({why}). {advice}", retryable=True)
        if isinstance(error, httpx2.SSEError | httpx2.DecodingError):
            return ModelError(f"{self._server} sent a stream that cannot be read ({why}). Try again.")
        return StreamCut(f"{self._server} broke off before the end of its reply ({why}). Try again.", retryable=True)


def _is_error(data: Any) -> bool:
    return isinstance(data, dict) and bool(data.get("error") or data.get("type") == "error")


def _is_keep_alive(data: Any) -> bool:
    if not isinstance(data, dict) or "choices" not in data:
        return not data or (isinstance(data, dict) and data.get("type") in _WAITING)
    match data["choices"]:
        case [choice] if isinstance(choice, dict) and isinstance(delta := choice.get("delta"), dict):
            said = delta.get("content") or any(value for key, value in delta.items() if key != "role")
            return not said and not choice.get("finish_reason")
    return bool(data["choices"] == [])
