"""`plugscope status --url`: what a live server is running."""

import os
import sys
import time
from collections.abc import Mapping
from typing import Any

import anyio

from .terminal import Failed, complain, show, show_json, show_table

_EVERY_SECONDS = 1
_PATIENCE_SECONDS = 10
_CLEAR = "\x1b[H\x1b[2J"

Data = Mapping[str, Any]


async def show_server(url: str, *, watch: bool, all: bool, json: bool) -> None:
    """Show a server's inspection: once, or until the command is stopped."""
    import httpx2

    token = os.environ.get("PLUGSCOPE_TOKEN", "").strip()
    if not token.isascii() or not token.isprintable():
        raise Failed("PLUGSCOPE_TOKEN may hold only printable ASCII characters.")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with httpx2.AsyncClient(headers=headers, timeout=_PATIENCE_SECONDS) as client:
        while True:
            try:
                inspection = await _fetch(client, url)
            except _NoAnswer as failure:
                if not watch:
                    raise
                complain(f"{time.strftime('%X')} {failure}")  # it may be restarting, so the last picture stays
            else:
                if json:
                    show_json(inspection)
                else:
                    if watch:
                        _begin_picture()
                    _show(inspection, all)
            if not watch:
                return
            await anyio.sleep(_EVERY_SECONDS)


class _NoAnswer(Failed):
    """The server may answer if it is asked again."""


async def _fetch(client: Any, url: str) -> Data:
    import httpx2

    try:
        base = httpx2.URL(url)
        response = await client.get(base.copy_with(path=f"{base.path.rstrip('/')}/inspect"))
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol):
        raise Failed("--url is the server's address, such as http://127.0.0.1:4096.") from None
    except httpx2.ReadTimeout:
        blocked = "If its event loop is blocked, its log names the line."
        raise _NoAnswer(f"The server gave no answer in {_PATIENCE_SECONDS} s. {blocked}") from None
    except httpx2.HTTPError as error:
        raise _NoAnswer(f"Cannot reach the server: {error or type(error).__name__}") from None
    if (status := response.status_code) in (401, 403):
        raise Failed(f"The server refused, with {status}. Put an operator's token in PLUGSCOPE_TOKEN.")
    if status >= 500 or status == 429:
        raise _NoAnswer(f"The server answered with {status}.")
    try:
        inspection: Data = response.json()
        iter(inspection["locations"])
    except (ValueError, KeyError, TypeError):
        raise Failed(f"That is no plugscope server: its /inspect gave {status}, and no inspection.") from None
    return inspection


def _begin_picture() -> None:
    if sys.__stdout__ is not None and sys.__stdout__.isatty():
        sys.__stdout__.write(_CLEAR)
    show(time.strftime("%X"))


def _show(inspection: Data, all: bool) -> None:
    for here in inspection["locations"]:
        ref = here["location"]
        place = ref.get("name") or ("default" if ref["directory"] == os.devnull else ref["directory"])
        show(f"Location {place}" + (f" ({ref['workspace']})" if ref.get("workspace") else ""))
        internal = {each["id"] for each in here["plugins"] if each["origin"] == "internal" and not all}
        plugins = [each for each in here["plugins"] if each["id"] not in internal or each["state"] != "active"]
        _section(("plugin", "state", "revision", "details"), [_plugin(each) for each in plugins])
        _section(("old version", "revision", "for", "held by"), [*map(_old, here["old_versions"])])
        running = [each for each in here["running"] if each["kind"] != "background" or each["plugin"] not in internal]
        _section(("running", "for", "session", "plugin", "waits at"), [*map(_work, running, [*running[1:], None])])
        show("" if running else "\nNothing is running.\n")
    if not inspection["locations"]:
        show("No Location is running.")


def _section(headings: tuple[str, ...], rows: list[tuple[object, ...]]) -> None:
    if rows:
        show("")
        show_table(headings, rows)


def _plugin(status: Data) -> tuple[object, ...]:
    failure = status["failure"]
    uses = [f"{key} ({provider or 'no provider'})" for key, provider in status["uses"].items()]
    parts: list[Any] = [
        status["reason"],
        failure and f"revision {failure['revision']}: {failure['culprit']} failed in {failure['phase']}",
        status["provides"] and f"provides: {', '.join(status['provides'])}",
        uses and f"uses: {', '.join(uses)}",
    ]
    return status["id"], status["state"], status["revision"], "; ".join(filter(None, parts))


def _old(version: Data) -> tuple[object, ...]:
    holders = [f"{_name(each)} at {each['line']}" if each["line"] else _name(each) for each in version["held_by"]]
    holders += [f"an old version of {id}" for id in version["used_by"]]
    more = f"; and {len(holders) - 3} more" if len(holders) > 3 else ""
    return version["id"], version["revision"], _age(version["seconds"]), "; ".join(holders[:3]) + more


def _work(work: Data, following: Data | None) -> tuple[object, ...]:
    plugin = work["plugin"] and f"{work['plugin']} r{work['revision']}"
    line = "a person's answer" if work["waits_for_person"] else work["line"]
    if following and following["depth"] > work["depth"] and following["line"] == work["line"]:
        plugin = line = None  # they are those of the work inside it
    return "  " * work["depth"] + _name(work), _age(work["seconds"]), work["ids"].get("session"), plugin, line


def _name(work: Data) -> str:
    return " ".join(filter(None, [work["cancelled"] and "cancelled", work["kind"], work["name"]]))


def _age(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
