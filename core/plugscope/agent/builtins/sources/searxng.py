"""SearXNG as a search backend, once config gives its URL."""

from __future__ import annotations

from typing import Any

import anyio
import msgspec

from plugscope_api import Context, Plugin, SearchBackend, SearchEditor, SearchError, SearchQuery, SearchResult
from plugscope_api.lowlevel import without_secrets

from ...config import config_of
from ...models import Tls

TIMEOUT = 30
MAX_BYTES = 8 * 1024 * 1024
_ADVICE = {
    401: "Put user:password@ in the URL.",
    403: "It may need `json` under search.formats in its settings.yml.",
    404: "Check `websearch.url` in config.",
    429: "Wait, or turn its limiter off for this client.",
}
_REDIRECTED = "Check `websearch.url` in config, and leave any `!!` out of the query."


class _Hit(msgspec.Struct):
    url: str | None = None
    title: str | None = None
    content: str | None = None
    published: str | None = msgspec.field(default=None, name="publishedDate")


class _Page(msgspec.Struct):
    results: list[_Hit]
    unresponsive_engines: list[Any] = []


async def _search(url: str, tls: Tls, query: SearchQuery) -> list[SearchResult]:
    import httpx2

    try:
        with anyio.fail_after(TIMEOUT):
            return _results(await _ask(url, tls, query.text))
    except TimeoutError:
        problem = f"did not answer in {TIMEOUT} s."
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol):  # their messages quote the URL
        problem = "is not an http(s) URL. Mend `websearch.url` in config."
    except httpx2.HTTPError as error:
        problem = f"cannot be reached ({type(error).__name__})."
    except msgspec.DecodeError:
        problem = "did not answer with SearXNG's JSON. Check `websearch.url` in config."
    except (OSError, ValueError, ImportError) as error:
        problem = f"cannot be asked ({type(error).__name__}). Check the query, the proxy variables and SSL_CERT_FILE."
    except SearchError as error:
        problem = str(error)
    raise SearchError(f"SearXNG at {without_secrets(url)} {problem}")


async def _ask(url: str, tls: Tls, text: str) -> bytes:
    import httpx2

    given = httpx2.URL(url)
    if "@" in given.path + given.fragment:  # the rest of a password, whose start would be taken for the host
        raise httpx2.InvalidURL("")
    # httpx2 logs each URL, so the password is passed beside it, and the query and any token go in the body.
    path = given.path.rstrip("/").removesuffix("/search") + "/search"
    endpoint = given.copy_with(userinfo=b"", path=path, query=None)
    auth = (given.username, given.password) if given.userinfo else None
    form, body = {**given.params, "q": text, "format": "json"}, bytearray()
    async with (
        httpx2.AsyncClient(verify=tls.context, auth=auth, timeout=None) as client,
        client.stream("POST", endpoint, data=form) as reply,
    ):
        if not reply.is_success:
            advice = _REDIRECTED if reply.is_redirect else _ADVICE.get(reply.status_code, "")
            raise SearchError(f"answered {reply.status_code}. {advice}".strip())
        with anyio.CancelScope() as reading:
            async for chunk in reply.aiter_bytes():
                body += chunk
                if len(body) > MAX_BYTES:
                    reading.cancel()  # leaving the loop instead would strand a generator inside httpcore2
    if reading.cancel_called:
        raise SearchError(f"sent more than {MAX_BYTES >> 20} MiB.")
    return bytes(body)


def _results(body: bytes) -> list[SearchResult]:
    page = msgspec.json.decode(body.decode(errors="replace"), type=_Page)
    if not page.results and page.unresponsive_engines:
        raise SearchError(
            f"found nothing, and {len(page.unresponsive_engines)} of its engines failed. Try again later."
        )
    return [SearchResult(hit.url, hit.title or "", hit.content or "", hit.published) for hit in page.results if hit.url]


@Plugin.define("plugscope.searxng")
async def plugin(ctx: Context) -> None:
    tls = ctx.service(Tls)

    def add(backends: SearchEditor) -> None:
        if url := config_of(backends).websearch.url:
            backends.add(SearchBackend("searxng", lambda query: _search(url, tls, query)))  # a partial would show it

    await ctx.websearch.transform(add)
