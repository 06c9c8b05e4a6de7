"""The clients of the vendors that the `models` extra reaches. Each is made for one request, with its retries off."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from inspect import signature
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import anyio.from_thread
import anyio.to_thread
import httpx2

from plugscope.kernel import MissingExtra, installed, require
from plugscope_api import ModelError, ModelReply, ModelRequest

from ...models.refusals import no_key

if TYPE_CHECKING:
    from pydantic_ai.models import Model


async def complete(request: ModelRequest) -> ModelReply:
    """Ask a vendor through pydantic-ai."""
    make = _MODELS[request.model.package or request.provider.package or ""]
    try:
        require("pydantic_ai", extra="models")
        if installed("trio"):  # pydantic-ai imports it, and the event loop's thread must not see it half made
            import_module("trio")
        converse = await anyio.to_thread.run_sync(_import_adapter)
        reply: ModelReply = await converse(request, make)
    except MissingExtra as error:
        raise ModelError(f"{request.model.id} cannot be used yet. {error}") from None
    except ImportError as error:
        raise ModelError(f"{request.model.id} needs plugscope's `models` extra, or else a library: {error}") from None
    return reply


def _import_adapter() -> Any:
    """In a thread, since it takes seconds."""
    from .adapter import converse

    return converse


def _google(request: ModelRequest, client: httpx2.AsyncClient) -> Model:
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    provider = GoogleProvider(api_key=_key(request), base_url=_root(request, "/v1beta"), http_client=client)
    return GoogleModel(request.model.wire_name, provider=provider)


def _vertex(request: ModelRequest, client: httpx2.AsyncClient) -> Model:
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google_cloud import GoogleCloudProvider

    project, location = _project_and_location(request)
    whose = {"api_key": request.credential.secret} if request.credential else {"project": project, "location": location}
    provider = GoogleCloudProvider(**whose, base_url=request.base_url, http_client=client)
    return GoogleModel(request.model.wire_name, provider=provider)


def _claude_on_vertex(request: ModelRequest, client: httpx2.AsyncClient) -> Model:
    from anthropic import AsyncAnthropicVertex
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    project, location = _project_and_location(request)
    token = request.credential and request.credential.secret
    given: dict[str, Any] = {"project_id": project, "access_token": token, "base_url": request.base_url}
    vertex = AsyncAnthropicVertex(
        region=location, http_client=client, max_retries=0, **{name: value for name, value in given.items() if value}
    )
    return AnthropicModel(request.model.wire_name, provider=AnthropicProvider(anthropic_client=vertex))


def _bedrock(request: ModelRequest, client: httpx2.AsyncClient) -> Model:
    import boto3
    from botocore import UNSIGNED
    from botocore.awsrequest import AWSResponse
    from botocore.config import Config
    from pydantic_ai.models.bedrock import BedrockConverseModel
    from pydantic_ai.providers.bedrock import BedrockProvider

    settings, key = request.provider.settings, request.credential
    session = boto3.Session(profile_name=settings.get("profile"))
    runtime = session.client(
        "bedrock-runtime",
        region_name=settings.get("region") or os.environ.get("AWS_REGION") or session.region_name or "us-east-1",
        endpoint_url=request.base_url or settings.get("endpoint"),
        config=Config(retries={"total_max_attempts": 1}, signature_version=UNSIGNED if key else None),
    )

    def send(request: Any, **_: object) -> object:
        """boto3 builds and signs the request, in a thread. It goes out as all others do."""
        headers = {**request.headers, **({"authorization": f"Bearer {key.secret}"} if key else {})}
        built = httpx2.Request(request.method, request.url, headers=headers, content=request.body)
        response = anyio.from_thread.run(partial(client.send, built, stream=True))
        chunks = response.aiter_bytes()

        async def read() -> bytes:
            return await anext(chunks, b"")

        body = SimpleNamespace(stream=lambda: iter(partial(anyio.from_thread.run, read), b""), close=lambda: None)
        return AWSResponse(request.url, response.status_code, dict(response.headers), body)

    runtime.meta.events.register_last("before-send", send)
    return BedrockConverseModel(request.model.wire_name, provider=BedrockProvider(bedrock_client=runtime))


def _mistral(request: ModelRequest, client: httpx2.AsyncClient) -> Model:
    from pydantic_ai.models.mistral import MistralModel
    from pydantic_ai.providers.mistral import MistralProvider

    provider = MistralProvider(api_key=_key(request), base_url=_root(request, "/v1"), http_client=client)
    return MistralModel(request.model.wire_name, provider=provider)


def _by_name(request: ModelRequest, client: httpx2.AsyncClient) -> Model:
    """Any provider that pydantic-ai knows by the same id. Without a key of ours, it reads its own variable."""
    from pydantic_ai.models import infer_model
    from pydantic_ai.providers import infer_provider_class

    kind: Any = infer_provider_class(request.provider.id)
    key = _key(request) if request.credential or request.base_url else None
    given = {"api_key": key, "base_url": request.base_url, **request.provider.settings}
    arguments = {name: value for name, value in given.items() if value is not None}
    if "http_client" in signature(kind).parameters:
        arguments["http_client"] = client
    return infer_model(f"{request.provider.id}:{request.model.wire_name}", lambda name: kind(**arguments))


def _key(request: ModelRequest) -> str:
    """Never None, for then an SDK would send the key in its own variable to whatever the address is."""
    if request.credential:
        return request.credential.secret
    if request.provider.env:
        raise no_key(request.provider)
    return "none"


def _root(request: ModelRequest, version: str) -> str | None:
    """A `baseURL` ends in the version of the API, which these SDKs add themselves."""
    return request.base_url and request.base_url.rstrip("/").removesuffix(version)


def _project_and_location(request: ModelRequest) -> tuple[str | None, str]:
    def find(name: str) -> str | None:
        variables = (f"{prefix}_{name.upper()}" for prefix in ("GOOGLE_VERTEX", "GOOGLE_CLOUD"))
        return request.provider.settings.get(name) or next(filter(None, map(os.environ.get, variables)), None)

    return find("project"), find("location") or "global"


_MODELS: Mapping[str, Callable[[ModelRequest, httpx2.AsyncClient], Model]] = {
    "google": _google,
    "google-vertex": _vertex,
    "google-vertex-anthropic": _claude_on_vertex,
    "amazon-bedrock": _bedrock,
    "mistral": _mistral,
    "pydantic-ai": _by_name,
}
