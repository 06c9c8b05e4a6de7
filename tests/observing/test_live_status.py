"""`plugscope status --url`, against `plugscope serve` in a process of its own."""

import json
import signal
import socket
import subprocess
import sys

import httpx2
import pytest

from plugscope.cli.live import show_server
from plugscope.cli.terminal import Failed
from tests.support import write

GUARD = """
    import anyio
    from plugscope_api import Plugin

    @Plugin.define("acme.guard")
    async def plugin(ctx):
        async def check(event):
            await anyio.Event().wait()

        await ctx.session.hook("context", check)
    """


@pytest.fixture
def anyio_backend():
    return "asyncio"


def start(*args, **options):
    return subprocess.Popen([sys.executable, "-m", "plugscope", *args], stdout=subprocess.PIPE, text=True, **options)


@pytest.mark.anyio
async def test_it_shows_a_live_servers_stuck_hook_to_its_operator_alone(tmp_path, monkeypatch):
    guard = write(tmp_path / ".plugscope/plugins/guard.py", GUARD)
    monkeypatch.setenv("PLUGSCOPE_TOKEN", "operator")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    write(tmp_path / "plugscope.json", {"model": "script/script.json"})
    with start("serve", "--port=0", "--trust", cwd=tmp_path) as server:
        try:
            url = server.stdout.readline().strip()
            with httpx2.Client(base_url=url, headers={"Authorization": "Bearer operator"}) as client:
                session = client.post("/session/create", json={"title": "-"}).json()["id"]
                client.post("/session/send", json={"id": session, "text": "SECRET"}).raise_for_status()
                with start("status", "--url", url, "--watch") as watch:
                    try:
                        rows = (line for line in watch.stdout if "hook session.context" in line and "acme." in line)
                        row, _ = next(rows), next(rows)
                    finally:
                        watch.send_signal(signal.SIGINT)
                assert session in row and "acme.guard r1" in row and f"{guard}:7 in plugin.<locals>.check" in row
                assert "SECRET" not in json.dumps(client.get("/inspect").json())
            monkeypatch.setenv("PLUGSCOPE_TOKEN", "another")
            with pytest.raises(Failed, match="refused, with 403"):
                await show_server(url, watch=True, all=False, json=False)
        finally:
            server.kill()


@pytest.mark.anyio
async def test_it_says_what_is_wrong_with_an_address(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unheard.getsockname()[1]}"
        for url, said in (f"http://{place}", "Cannot reach the server"), (place, "--url is the server's address"):
            with pytest.raises(Failed, match=said):
                await show_server(url, watch=False, all=False, json=False)
