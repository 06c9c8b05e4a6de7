"""Credentials: where they come from, who sees them, and how they are refreshed."""

import json
import time
import traceback

import anyio
import pytest

from plugscope.kernel.wire import to_json
from plugscope_api import (
    AuthMethod,
    Authorization,
    BadKey,
    Connection,
    Credential,
    Integration,
    IntegrationError,
    Plugin,
)
from tests.agent.models.asking import ask, served
from tests.agent.models.loopback import Loopback, refuses, says
from tests.postgres import run_sql
from tests.support import opened, until


def signing_in(*, begin=None, expires_in=-1, **callbacks):
    """A plugin that gives the provider `local` the method `sso`."""
    first = Credential("token-0", time.time() + expires_in, {"refresh": "r"}, bearer=True)
    method = AuthMethod(integration="local", name="sso", begin=begin or (lambda answers: first), **callbacks)

    @Plugin.define("test.sso")
    async def plugin(ctx):
        await ctx.integration.method.transform(lambda methods: methods.add(method))

    return plugin


class Refresher:
    def __init__(self):
        self.calls, self.may_answer = 0, anyio.Event()

    async def refresh(self, old):
        self.calls += 1
        await self.may_answer.wait()
        return Credential(f"token-{self.calls}", time.time() + 3600, old.data, bearer=True)


def keys(server):
    return [request.headers.get("authorization", "").removeprefix("Bearer ") for request in server.requests]


async def test_a_stored_key_outlives_the_host_beats_the_environment_and_stays_in_its_workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "from-env")
    store = tmp_path / "data" / "store.db"
    with Loopback() as server:
        options = {"config": server.config(env=["TEST_KEY"]), "store": store}
        async with opened(tmp_path, **options) as (host, _):
            await (await host.location(tmp_path, workspace="a")).integration.connect("local", "secret-of-a\n")
        async with opened(tmp_path, **options) as (host, here):
            a, b = [await host.location(store.parent, workspace=name) for name in "ab"]
            shown = [await each.integration.connection("local") for each in (a, b)]
            assert shown == [Connection("stored"), Connection("environment")]
            assert "secret" not in to_json([await a.integration.list(), await a.provider.list()])
            await b.integration.disconnect("local")
            for each in (a, b, here):
                await ask(each)
            await a.integration.disconnect("local")
            await ask(a)
            assert {file.stat().st_mode & 0o077 for file in store.parent.iterdir()} == {0}
    assert keys(server) == ["secret-of-a", "from-env", "from-env", "from-env"]


async def test_a_plugin_resolves_its_own_integration_even_in_setup(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKER_TOKEN", "from-env")
    found = []

    @Plugin.define("test.tracker")
    async def tracker(ctx):
        await ctx.integration.transform(lambda editor: editor.add(Integration("tracker", env=["TRACKER_TOKEN"])))
        found.append(await ctx.integration.resolve("tracker"))

    async with opened(tmp_path, tracker) as (_, here):
        assert found == [Credential("from-env")]
        with pytest.raises(IntegrationError, match="Did you mean 'tracker'"):
            await here.integration.connect("trakcer", "k")
        with pytest.raises(IntegrationError, match="empty"):
            await here.integration.connect("tracker", " ")


async def test_a_sign_in_is_pending_until_it_is_cancelled_even_while_it_finishes(tmp_path):
    async def finish(state, code):
        await here.integration.cancel("local")
        return Credential("too-late")

    plugin = signing_in(begin=lambda answers: Authorization("app:"), finish=finish)
    async with served(tmp_path, "openai", plugins=[plugin]) as (_, here):
        await here.integration.connect("local", "old-key")
        await here.integration.authorize("local", "sso")
        assert (await here.integration.connection("local")).pending == "sso"
        with pytest.raises(IntegrationError, match="cancelled"):
            await here.integration.complete("local")
        assert await here.integration.connection("local") == Connection("stored", None, None, ("sso",), None)


async def test_a_sign_in_goes_by_a_url_and_a_code_and_is_finished_once(tmp_path):
    def finish(state, code):
        if code != "right":
            raise IntegrationError("That code is wrong.")
        return Credential(f"{state}-{code}", bearer=True)

    plugin = signing_in(begin=lambda answers: Authorization(f"app:{answers['team']}", state="verifier"), finish=finish)
    async with served(tmp_path, "anthropic", plugins=[plugin]) as (server, here):
        assert await here.integration.authorize("local", "sso", {"team": "t"}) == Authorization("app:t")
        with pytest.raises(IntegrationError, match="code is wrong"):
            await here.integration.complete("local", "wrong")
        await here.integration.complete("local", "right")
        with pytest.raises(IntegrationError, match="No sign-in"):
            await here.integration.complete("local", "right")
        assert await here.integration.connection("local") == Connection("stored", "sso", None, ("sso",))
        await ask(here)
    assert keys(server) == ["verifier-right"]
    assert "x-api-key" not in server.requests[0].headers


async def test_concurrent_requests_from_two_hosts_refresh_once(tmp_path):
    refresher = Refresher()
    plugin = signing_in(refresh=refresher.refresh)
    with Loopback() as server:
        options = {"config": server.config(), "store": tmp_path / "store.db"}
        async with opened(tmp_path, plugin, **options) as (_, one), opened(tmp_path, plugin, **options) as (_, two):
            await one.integration.authorize("local", "sso")
            async with anyio.create_task_group() as tasks:
                for here in (one, two) * 3:
                    tasks.start_soon(ask, here)
                await until(lambda: refresher.calls)
                refresher.may_answer.set()
    assert (refresher.calls, keys(server)) == (1, ["token-1"] * 6)


@pytest.mark.parametrize(("meanwhile", "key"), [("cancel", "token-1"), ("connect", "newer"), ("disconnect", "")])
async def test_a_refresh_survives_its_callers_cancelling_and_undoes_no_later_change(tmp_path, meanwhile, key):
    refresher = Refresher()
    async with served(tmp_path, "openai", plugins=[signing_in(refresh=refresher.refresh)]) as (server, here):
        await here.integration.authorize("local", "sso")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ask, here)
            await until(lambda: refresher.calls)
            if meanwhile == "cancel":
                tasks.cancel_scope.cancel()
            else:
                await getattr(here.integration, meanwhile)("local", *[key] if key else ())
            refresher.may_answer.set()
        await ask(here)
    assert (refresher.calls, set(keys(server))) == (1, {key})


async def test_a_refused_token_is_refreshed_and_tried_once_more(tmp_path):
    refresher = Refresher()
    refresher.may_answer.set()
    plugin = signing_in(expires_in=3600, refresh=refresher.refresh)
    async with served(tmp_path, "openai", refuses(401), says("In"), refuses(401), plugins=[plugin]) as (server, here):
        await here.integration.authorize("local", "sso")
        assert (await ask(here)).text == "In"
        with pytest.raises(BadKey):
            await ask(here)
    assert keys(server) == ["token-0", "token-1", "token-1", "token-2"]


async def test_when_refreshing_fails_the_token_serves_until_it_expires(tmp_path):
    def refresh(old):
        raise OSError(f"cannot refresh {old.secret}")

    async with served(tmp_path, "openai", plugins=[signing_in(expires_in=50, refresh=refresh)]) as (server, here):
        await here.integration.authorize("local", "sso")
        await ask(here)
    assert keys(server) == ["token-0"]
    for plugin, why in ((signing_in(refresh=refresh), "raised OSError in `refresh`"), (signing_in(), "has expired")):
        async with served(tmp_path, "openai", plugins=[plugin]) as (server, here):
            await here.integration.authorize("local", "sso")
            with pytest.raises(BadKey, match=why) as raised:
                await ask(here)
        assert "token-0" not in "".join(traceback.format_exception(raised.value))
        assert server.requests == []


@pytest.mark.parametrize("user_config", [False, True])
async def test_a_key_stays_in_its_directory_unless_the_host_is_one_users(tmp_path, user_config):
    first, second = tmp_path / "a", tmp_path / "b"
    first.mkdir()
    second.mkdir()
    with Loopback() as server:
        options = {"config": server.config(), "store": tmp_path / "store.db"}
        async with opened(first, **options, user_config=user_config) as (_, a):
            await a.integration.connect("local", "key-of-a")
        async with opened(first, **options, user_config=user_config) as (host, a):
            for each in (a, await host.location(second)):
                await ask(each)
        async with opened(first, **options, user_config=not user_config) as (_, a):
            await ask(a)
    assert keys(server) == ["key-of-a", "key-of-a" if user_config else "", ""]


async def test_a_key_that_format_1_stored_serves_its_user_and_a_stores_only_project_but_no_other(tmp_path):
    store, other = tmp_path / "store.db", tmp_path / "other"
    other.mkdir()
    stored = {"method": None, "credential": {"secret": "old-key", "expires": None, "data": {}, "bearer": False}}
    row = f"""'plugscope credentials', '', '["credential", null, "local"]', '{json.dumps(stored)}'"""
    with Loopback() as server:
        async with opened(tmp_path, config=server.config(), store=store) as (host, here):
            run_sql(store, f"INSERT INTO plugscope_values (plugin, view, key, value) VALUES ({row})")
            for each in (here, await host.location(other)):
                await ask(each)
        async with opened(other, config=server.config(), store=store, user_config=True) as (_, here):
            await ask(here)
            await here.integration.disconnect("local")
            await ask(here)
    assert keys(server) == ["old-key", "", "old-key", ""]
