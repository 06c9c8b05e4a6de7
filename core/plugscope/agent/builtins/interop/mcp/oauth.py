"""OAuth with a remote server, by the SDK's steps. They store nothing, so that is left to `integration`."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    OAuthError,
    OAuthSteps,
    PendingAuthorization,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    Tokens,
)

from plugscope.kernel import folder_name
from plugscope_api import Authorization, Credential, IntegrationError, McpServer
from plugscope_api.lowlevel import MASK

from ....models import Tls
from ....text import redacted
from .secrets import secrets_of
from .signin import SignIn
from .urls import QuietURL

_INSTRUCTIONS = "Open this address and sign in. The code is the whole address that your browser is then sent to."


class Flow:
    """The callbacks of a server's sign-in method."""

    def __init__(self, server: McpServer, tls: Tls) -> None:
        assert server.oauth is not None
        self._server = server
        self._oauth = server.oauth
        self._tls = tls
        self._steps = OAuthSteps()

    async def begin(self, answers: Mapping[str, str]) -> Authorization:
        with self._failures():
            discovery = await self._steps.discover(self._context())
            context = self._context(discovery.authorization_server.issuer)
            scopes = await self._steps.select_scopes(context, discovery)
            client = await self._steps.get_client(context, discovery, scopes)
            pending = await self._steps.start_authorization(context, discovery, client, scopes)
        return Authorization(pending.url, _INSTRUCTIONS, self._packed(pending))

    async def finish(self, state: Mapping[str, Any], code: str | None) -> Credential:
        if "?" not in (code or ""):  # the rest of it says which sign-in, and which issuer, the code is from
            raise IntegrationError("Give the whole address that the browser was sent to, and not only its code.")
        with self._failures():
            pending = PendingAuthorization.model_validate_json(self._unpacked(state))
            context = self._context(pending.discovery.authorization_server.issuer)
            return self._credential(await self._steps.finish_authorization(context, pending, (code or "").strip()))

    async def refresh(self, credential: Credential) -> Credential:
        with self._failures():
            tokens = Tokens.model_validate_json(self._unpacked(credential.data))
            return self._credential(
                await self._steps.refresh(self._context(tokens.authorization_server.issuer), tokens)
            )

    def _credential(self, tokens: Tokens) -> Credential:
        return Credential(tokens.access_token, tokens.expires_at, self._packed(tokens), bearer=True)

    def _packed(self, value: PendingAuthorization | Tokens) -> dict[str, str]:
        return {"server": folder_name(self._server.url), "value": value.model_dump_json()}

    def _unpacked(self, packed: Mapping[str, Any]) -> str:
        if not _is_for(self._server, packed):
            raise IntegrationError(f"The MCP server {self._server.id!r} has another URL now. Sign in again.")
        return str(packed["value"])

    def _context(self, issuer: str | None = None) -> StepContext:
        oauth, client = self._oauth, None
        if oauth.client_id and issuer:
            client = RegisteredClient(issuer=issuer, client_id=oauth.client_id, client_secret=oauth.client_secret)
        # A path for each issuer keeps one from passing for another. A client that exists has its path already.
        path = "/callback" if oauth.client_id else "/{issuer_hash}/callback"
        settings = ServerSettings(
            client=client,
            scopes=None if oauth.scope is None else oauth.scope.split(),
            redirect_uri=oauth.redirect_uri or f"http://127.0.0.1:{oauth.callback_port}{path}",
            allow_fixed_redirect_uri=bool(oauth.redirect_uri or oauth.client_id),
        )
        url = self._server.url or ""
        return StepContext(server_url=url, settings=settings, client_name="plugscope", http_client_factory=self._http)

    def _http(self) -> httpx2.AsyncClient:
        async def quieten(request: httpx2.Request) -> None:
            request.url = QuietURL(request.url)

        return httpx2.AsyncClient(verify=self._tls.context, event_hooks={"request": [quieten]})

    @contextmanager
    def _failures(self) -> Iterator[None]:
        failed = f"Signing in to the MCP server {self._server.id!r} failed"
        try:
            yield
        except PreRegistrationRequiredError as error:
            raise IntegrationError(
                f"{failed}: {error.issuer} registers no clients by itself. Register one there, with "
                f"{error.redirect_uri} as its redirect URI, and give the server's `oauth` that `redirect_uri` and "
                "the `client_id`."
            ) from None
        except OAuthError as error:
            raise IntegrationError(f"{failed}: {redacted(str(error), secrets_of(self._server), MASK)}") from None


class Bearer(httpx2.Auth):
    """Sends the stored token, and a refreshed one if that is refused."""

    def __init__(self, server: McpServer, sign_in: SignIn) -> None:
        self._server = server
        self._sign_in = sign_in

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        sent = await self._authorize(request, None)
        response = yield request
        if response.status_code == 401 and sent and await self._authorize(request, sent) not in (None, sent):
            response = yield request
        # With headers of its own and no challenge, it is a key in those that is wrong.
        challenged = "WWW-Authenticate" in response.headers or not self._server.headers
        if response.status_code == 401 and challenged and request.method == "POST":
            raise AuthorizationRequiredError

    async def _authorize(self, request: httpx2.Request, refused: Credential | None) -> Credential | None:
        credential = await self._sign_in.credential(refused)
        if credential is None or (credential.data and not _is_for(self._server, credential.data)):
            return None
        request.headers["Authorization"] = f"Bearer {credential.secret}"
        return credential


def _is_for(server: McpServer, packed: Mapping[str, Any]) -> bool:
    """What one URL gave goes to no other that comes to have its server's name."""
    return packed.get("server") == folder_name(server.url)
