"""What `status`, `dev`, `graph` and the HTTP server show of services between plugins."""

import json
import signal
import subprocess
import sys

import jsonschema_rs
import pytest

from plugscope.cli.graph import flowchart, graph, tree
from plugscope_api import Plugin, uses
from plugscope_runtime import layer
from tests.kernel.common import kernel_with
from tests.server.clients import served
from tests.support import cli, write

SOURCE = """
from plugscope_api import Plugin, uses
from plugscope_api.agent.vcs import VcsOperations
from plugscope_runtime import layer
from ._contracts import Clock, Db, Index

@Plugin.define("{}", {})
async def plugin(ctx):
    {}
"""


def source(id, flags, body="pass"):
    return SOURCE.format(id, flags, body)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / ".plugscope/plugins"
    write(folder / "_contracts.py", "class Clock: ...\nclass Db: ...\nclass Index: ...")
    write(folder / "db.py", source("db", "provides=layer(Db).value(1)"))
    own = "layer=uses(Db) | uses(Clock, default=layer(Clock).value(0))"
    write(folder / "notes.py", source("notes", own, "assert ctx.service(Db) != 2"))
    write(folder / "search.py", source("search", "layer=uses(VcsOperations) | uses(Index)"))
    return folder


def test_status_shows_services_and_fails_for_a_plugin_that_waits(folder, tmp_path):
    done = cli("status", "--trust", cwd=tmp_path)
    assert [line.partition(".py")[2].strip() for line in done.stdout.splitlines()[1:4]] == [
        "provides: Db",
        "uses: Db (db), Clock (its default)",
        "waits for: Index; uses: VcsOperations (plugscope.vcs)",
    ]
    assert (done.returncode, done.stderr.count("waiting for Index"), done.stdout.count("Operations")) == (1, 1, 1)
    done = cli("status", "--trust", "--json", cwd=tmp_path)
    [search] = [each for each in json.loads(done.stdout)["plugins"] if each["state"] == "waiting"]
    assert (done.returncode, search["waits_for"], search["failure"]["keys"]) == (1, ["Index"], ["Index"])
    assert search["uses"] == {"VcsOperations": "plugscope.vcs", "Index": None}


def test_graph_draws_the_users_plugins_and_only_the_internal_ones_that_they_use(folder, tmp_path):
    assert cli("graph", "--trust", cwd=tmp_path).stdout.splitlines() == [
        *("db", "└─ Db", "   └─ notes"),
        *("plugscope.vcs", "└─ VcsOperations", "   └─ search (waiting)"),
        *("Clock (no provider)", "└─ notes"),
        *("Index (no provider)", "└─ search (waiting)"),
    ]
    everything = cli("graph", "--trust", "--mermaid", "--all", cwd=tmp_path).stdout
    assert everything.startswith("flowchart LR\n") and '(["ExplainOperations"])' in everything


def test_dev_names_a_rollbacks_culprit_with_its_line_and_follows_a_wait(folder, tmp_path):
    def save(name, text):
        write(tmp_path / ".draft", text).rename(folder / name)

    def up_to(text):
        said = ""
        while text not in said:
            said += (line := dev.stdout.readline())
            assert line, said
        return said

    command = [sys.executable, "-m", "plugscope", "dev", "--trust"]
    with subprocess.Popen(command, cwd=tmp_path, text=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as dev:
        try:
            started = up_to("alive:")
            assert "provides: Db" in started and started.count("search: waiting for Index") == 1
            save("db.py", source("db", "provides=layer(Db).value(2)"))
            *_, headline, where = (up_to("db: notes failed") + up_to("AssertionError")).splitlines()
            assert "revision 1 is still serving" in headline and ".plugscope/plugins/notes.py:8" in where
            assert "notes: the new version failed" in up_to("Traceback")
            save("db.py", source("db", "provides=layer(Db).value(3) | layer(Index).value(0)"))
            assert "notes: replaced revision 1" in up_to("search: started")
            dev.send_signal(signal.SIGINT)
            dev.communicate(timeout=20)
        finally:
            dev.kill()


def plugin(id, *needs, gives=None, fails=False):
    own = None
    for key in needs:
        own = uses(key) if own is None else own | uses(key)
    define = Plugin.define(id, layer=own, provides=gives and layer(gives).value(0))
    return define(lambda ctx: 1 / 0 if fails else None)


def keys(*names):
    return [type(name, (), {}) for name in names]


async def drawn(*plugins, draw=tree):
    async with kernel_with(*plugins) as (_, here):
        return [*draw(graph(await here.plugin.list()))]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_wait_goes_over_http_as_openapi_describes_it(tmp_path):
    async with served(tmp_path, plugin("user", *keys("Db")), grants=["*"]) as api:
        document = (await api.client.get("/openapi.json", headers={"authorization": "Bearer ann"})).json()
        answers = {verb: await api(f"plugin.{verb}") for verb in ("list", "refresh")}
    assert [each["waits_for"] for each in answers["list"] if each["state"] == "waiting"] == [["Db"]]
    assert answers["refresh"]["user"]["keys"] == ["Db"]
    for verb, answer in answers.items():
        schema = document["paths"][f"/plugin/{verb}"]["post"]["responses"]["200"]["content"]["application/json"]
        whole = {**schema["schema"], "components": document["components"]}
        jsonschema_rs.validator_for(whole, offline=True).validate(answer)


async def test_a_diamond_is_drawn_once():
    a, b, c = keys(*"ABC")
    assert await drawn(plugin("a", gives=a), plugin("b", a, gives=b), plugin("c", a, b, gives=c), plugin("d")) == [
        "a",
        "└─ A",
        "   ├─ b",
        "   │  └─ B",
        "   │     └─ c",
        "   │        └─ C",
        "   └─ c (drawn already)",
        "d",
    ]


async def test_a_long_ladder_of_diamonds_stays_narrow_and_has_a_line_for_each_edge():
    key = keys(*(f"K{n}" for n in range(600)))
    lines = await drawn(*(plugin(f"p{n}", *key[max(0, n - 2) : n], gives=key[n]) for n in range(600)))
    assert max(map(len, lines)) < 80 and len(lines) < 600 * 3.5
    assert sum(line.endswith("(continued)") for line in lines) == sum("continued below" in line for line in lines) > 0
    assert sum("─" in line for line in lines) == 600 + 599 + 598


async def test_two_keys_with_one_name_stay_apart():
    one, other = keys("Db", "Db")
    lines = await drawn(plugin("a", gives=one), plugin("b", gives=other), plugin("x", other), plugin("y", one))
    assert [line.split("─ ")[-1].rpartition(".")[2] for line in lines] == ["a", "Db", "y", "b", "Db (class 2)", "x"]


async def test_those_who_wait_are_under_the_provider_that_is_down_even_in_a_circle():
    a, b, c = keys(*"ABC")
    assert await drawn(plugin("a", gives=a, fails=True), plugin("x", a)) == ["a (failed)", "└─ A", "   └─ x (waiting)"]
    lines = await drawn(plugin("b", c, gives=b), plugin("c", b, gives=c))
    assert {"b (failed)", "c (failed)", "B", "C"} <= {line.lstrip("└─ ").partition(" (no")[0] for line in lines}


async def test_names_stay_text():
    [key] = keys('X"]\nclick n0 `<b>`')
    hostile = plugin("end#1;__a__%%", gives=key)
    assert await drawn(hostile, draw=flowchart) == [
        "flowchart LR",
        '  n0["end#35;1#59;#95;#95;a#95;#95;#37;#37;"]',
        '  n1(["X#34;#93;#10;click n0 #96;#60;b#62;#96;"])',
        "  n0 --> n1",
    ]
    assert (await drawn(hostile))[1] == r'└─ X"]\nclick n0 `<b>`'
