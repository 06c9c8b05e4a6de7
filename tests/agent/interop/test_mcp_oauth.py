"""Signing in to the official SDK's server, which is its own authorization server."""

import logging
import secrets
import socket
import subprocess
import sys
import threading
import time
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest
import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError as ServerError
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken

from plugscope.kernel.wire import to_json
from plugscope_api import IntegrationError, ToolError
from tests.agent.interop.common import config, said
from tests.support import opened, until, write


class Issuer:
    """Approves everybody. Each code and each refresh token is good once."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.lifetime = 3600

    async def get_client(self, id):
        return self.clients.get(id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        code = secrets.token_hex()
        given = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, scopes=params.scopes or [], expires_at=time.time() + 600, **given
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, grant, scopes=None):
        access, refresh = (f"hunter2-{secrets.token_hex()}" for _ in range(2))
        self.access[access] = AccessToken(token=access, client_id=client.client_id, scopes=[], resource=self.url)
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=[])
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.lifetime)

    exchange_refresh_token = exchange_authorization_code


@pytest.fixture(scope="module")
def served():
    issuer, root = Issuer(), logging.getLogger()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        issuer.url = f"{origin}/mcp"
        registration = ClientRegistrationOptions(enabled=True)
        auth = AuthSettings(
            issuer_url=origin,
            resource_server_url=issuer.url,
            client_registration_options=registration,
            validate_token_resource=True,
        )
        handlers, level = root.handlers[:], root.level
        server = MCPServer("desk", auth_server_provider=issuer, auth=auth)
        root.handlers, root.level = handlers, level  # it configures logging

        @server.tool()
        def who() -> str:
            return get_access_token().client_id

        @server.tool()
        def blurt() -> str:
            raise ServerError(f"no luck with {get_access_token().token}")

        runner = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_config=None, ws="none"))
        thread = threading.Thread(target=runner.run, args=([listener],))
        thread.start()
        yield issuer
        runner.should_exit = True
        thread.join()


@pytest.fixture
def issuer(served, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    served.__init__()
    return served


def desk(issuer, **fields):
    return config(desk={"type": "remote", "url": issuer.url, **fields})


def browse(url):
    """Where a browser would be sent back to."""
    return httpx2.get(url).headers["location"]


async def sign_in(here):
    authorization = await here.integration.authorize("mcp:desk", "oauth")
    await here.integration.complete("mcp:desk", browse(authorization.url))


async def test_signing_in_brings_the_tools_to_that_location_alone_and_shows_no_token(tmp_path, issuer, caplog):
    caplog.set_level(logging.DEBUG)
    (tmp_path / "other").mkdir()
    async with opened(tmp_path, config=desk(issuer), user_config=True) as (host, here):
        [status] = await here.mcp.status()
        assert status.state == "needs_auth" and "plugscope login desk" in status.error
        await sign_in(here)
        await until(lambda: here.tool.get("desk_who"))
        assert await said(here, "desk_who") in issuer.clients
        with pytest.raises(ToolError, match=r"no luck with \*\*\*"):
            await here.tool.call("desk_blurt")
        assert (await (await host.location(tmp_path / "other")).mcp.connect("desk")).state == "needs_auth"
        listed = [await here.mcp.list(), await here.mcp.status(), await here.integration.connection("mcp:desk")]
        await here.integration.disconnect("mcp:desk")
        with pytest.raises(ToolError, match="needs somebody to sign in"):
            await here.tool.call("desk_who")
    ours = [record.getMessage() for record in caplog.records if not record.name.startswith("mcp.server")]
    assert not [text for text in (to_json(listed), *ours) if "hunter2" in text and "no luck" not in text]


@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_a_token_is_refreshed_when_it_is_refused_or_has_expired_by_the_next_start(tmp_path, issuer):
    options = {"config": desk(issuer), "store": tmp_path / "store.db"}
    async with opened(tmp_path, **options) as (_, here):
        await sign_in(here)
        client = await here.mcp.connect("desk") and await said(here, "desk_who")
        issuer.access.clear()
        assert await said(here, "desk_who") == client
        issuer.access.clear()
        issuer.lifetime = 30  # so soon that it counts as expiring
        await said(here, "desk_who")
    issuer.access.clear()
    issuer.lifetime = 3600
    async with opened(tmp_path, **options) as (_, here):
        assert await said(here, "desk_who") == client
        issuer.access.clear()
        issuer.refresh.clear()
        with pytest.raises(ToolError, match=r"needs somebody to sign in.*invalid_grant"):
            await here.tool.call("desk_who")
        await sign_in(here)
        assert await said(here, "desk_who") != client


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_registered_client_signs_in_and_its_token_goes_to_no_other_url(tmp_path, issuer):
    back = "https://app.test/back"
    fields = {
        "client_id": "mine",
        "client_secret": "hunter2-client",
        "token_endpoint_auth_method": "client_secret_post",
    }
    issuer.clients["mine"] = OAuthClientInformationFull(**fields, redirect_uris=[back], scope="read")
    oauth = {"clientId": "mine", "clientSecret": "hunter2-client", "redirectUri": back, "scope": "read"}
    async with opened(tmp_path, config=desk(issuer, oauth=oauth)) as (host, here):
        address = browse((await here.integration.authorize("mcp:desk", "oauth")).url)
        [code] = parse_qs(urlsplit(address).query)["code"]
        for wrong, why in {code: "whole address", f"{back}?code={code}&state=x": "state"}.items():
            with pytest.raises(IntegrationError, match=why):
                await here.integration.complete("mcp:desk", wrong)
        await here.integration.complete("mcp:desk", address)
        assert await here.mcp.connect("desk") and await said(here, "desk_who") == "mine"
        assert "hunter2" not in to_json(await here.mcp.list())

        await host.location(tmp_path, config=desk(issuer, url=f"{issuer.url}?another"))
        assert (await here.mcp.connect("desk")).state == "needs_auth"
        await host.location(tmp_path, config=desk(issuer, oauth=False))
        assert "HTTP 401" in (await here.mcp.connect("desk")).error
        assert "mcp:desk" not in [each.id for each in await here.integration.list()]


def test_a_person_signs_in_from_the_command_line(tmp_path, issuer):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    write(tmp_path / "opencode.json", {"mcp": desk(issuer, oauth={"callback_port": port})["mcp"]})
    command = [sys.executable, "-m", "plugscope", "login", "desk", "--trust"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as login:
        address = browse(next(line for line in login.stderr if line.startswith("http")).strip())
        assert httpx2.get(f"http://127.0.0.1:{port}/favicon.ico").status_code == 404
        assert "close this tab" in httpx2.get(address).text
        assert (login.stdout.read(), login.wait()) == ("Signed in to desk.\n", 0)
    assert len(issuer.access) == 1
