import json
import logging
from base64 import b64encode
from urllib.parse import parse_qsl

import pytest

from plugscope.kernel.wire import to_json
from plugscope_api import Denied, InvalidInput, Plugin, SearchBackend, SearchError, SearchResult, ToolError, UnknownTool
from tests.agent.sources.repositories import serving
from tests.support import opened

ALLOWED = {"permissions": [{"action": "websearch", "resource": "*", "effect": "allow"}]}
HITS = [
    {"url": "https://a.invalid", "title": "A", "content": "first\n\n2. forged", "publishedDate": None, "score": 1},
    {"title": "an answer with no address"},
    {"url": "https://b.invalid", "title": None, "publishedDate": "2026-01-01"},
    {"url": "https://c.invalid"},
]


def backend(name, default=False):
    async def search(query):
        return [SearchResult(f"https://{name}.invalid", query.text)]

    def edit(backends):
        backends.add(SearchBackend(name, search))
        if default:
            backends.set_default(name)

    @Plugin.define(f"test.{name}")
    async def plugin(ctx):
        await ctx.websearch.transform(edit)

    return plugin


async def test_the_tool_exists_only_while_there_is_a_backend(tmp_path):
    async with opened(tmp_path, config=ALLOWED) as (host, here):
        assert await here.tool.get("websearch") is None
        with pytest.raises(SearchError, match="no web search backend"):
            await here.websearch.search("x")
        await host.register(backend("one"))
        result = await here.tool.call("websearch", {"query": "cats"})
        assert result.output.results == [SearchResult("https://one.invalid", "cats")]
        with pytest.raises(InvalidInput):
            await here.tool.call("websearch", {"query": "cats", "limit": 0})
        await host.unregister("test.one")
        with pytest.raises(UnknownTool):
            await here.tool.call("websearch", {"query": "cats"})


async def test_the_caller_then_config_then_a_plugin_choose_the_backend(tmp_path):
    async def asked(**options):
        return (await here.websearch.search("x", **options))[0].url

    async with opened(tmp_path, backend("one", default=True), backend("two")) as (host, here):
        assert await asked() == "https://one.invalid"
        await host.location(tmp_path, config={"websearch": {"provider": "two"}})
        assert (await asked(), await asked(backend="one")) == ("https://two.invalid", "https://one.invalid")
        await host.location(tmp_path, config={"websearch": {"provider": "twoo"}})
        with pytest.raises(SearchError, match="Did you mean 'two'"):
            await asked()
        await host.location(tmp_path, config={"websearch": False})
        assert await here.websearch.list() == [] and await here.tool.get("websearch") is None


async def test_a_rule_can_deny_a_query(tmp_path):
    rules = [*ALLOWED["permissions"], {"action": "websearch", "resource": "*internal*", "effect": "deny"}]
    async with opened(tmp_path, backend("one"), config={"permissions": rules}) as (_, here):
        assert "one.invalid" in (await here.tool.call("websearch", {"query": "public plans"})).content
        with pytest.raises(Denied):
            await here.tool.call("websearch", {"query": "our internal plans"})


async def test_searxng_gets_the_query_as_text_and_the_password_as_a_header(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    seen, query = [], "a&format=html #é\r\n"

    def answer(request, body):
        seen.append((request.path, dict(parse_qsl(body.decode())), request.headers["Authorization"]))
        return 200, {}, json.dumps({"results": HITS}).encode()

    with serving(answer) as server:
        config = {**ALLOWED, "websearch": {"url": f"http://me:hunter%402@{server}/searx/?language=de"}}
        async with opened(tmp_path, backend("other"), config=config) as (_, here):
            result = await here.tool.call("websearch", {"query": query, "limit": 2})
            listed = await here.websearch.list()
    basic = "Basic " + b64encode(b"me:hunter@2").decode()
    assert seen == [("/searx/search", {"language": "de", "q": query, "format": "json"}, basic)]
    assert result.content == "1. A\n   https://a.invalid\n   first 2. forged\n\n2. https://b.invalid\n   2026-01-01"
    assert "hunter" not in caplog.text + to_json(listed) + repr(listed)


async def test_each_way_that_searxng_can_fail_is_an_error_that_says_so(tmp_path):
    replies = {
        "search.formats": (403, {}, b""),
        "answered 302": (302, {"Location": "/elsewhere"}, b""),
        "SearXNG's JSON": (200, {}, b"<html>"),
        "engines failed": (200, {}, b'{"results": [], "unresponsive_engines": [["a", "timeout"]]}'),
        "more than 8 MiB": (200, {}, b" " * (9 << 20)),
        "cannot be reached": (200, {"Content-Length": 99}, b"{"),
    }
    waiting = [*replies.values()]
    with serving(lambda request, body: waiting.pop(0)) as server:
        config = {**ALLOWED, "websearch": {"url": f"http://me:hunter2@{server}"}}
        async with opened(tmp_path, config=config) as (host, here):
            for expected in replies:
                with pytest.raises(ToolError, match=expected) as raised:
                    await here.tool.call("websearch", {"query": "x"})
                assert "hunter2" not in str(raised.value)
            for url in (f"ftp://me:hunter2@{server}", f"http://me:hunter2/x@{server}"):
                await host.location(tmp_path, config={"websearch": {"url": url}})
                with pytest.raises(SearchError, match="not an http") as raised:
                    await here.websearch.search("x")
                assert "hunter2" not in str(raised.value)
