"""How plugin files are imported: once for a Host, under names that pickle can follow, with a way out of failures."""

import shutil
import subprocess
import sys
import sysconfig
import types

import anyio
import pytest

from plugscope_api import Replaced, RolledBack
from tests.support import cli, opened, status, until, write

PLUGIN = """
from plugscope_api import Plugin, Tool
{top}

async def tool(input, call):
    {tool}

@Plugin.define("p")
async def plugin(ctx):
    {setup}
    await ctx.tool.transform(lambda tools: tools.add(Tool(name="p", execute=tool)))
"""


def save(root, top="", setup="pass", tool="return 'ok'", file="p.py"):
    return write(root / ".plugscope/plugins" / file, PLUGIN.format(top=top, setup=setup, tool=tool))


async def said(here):
    return (await here.tool.call("p")).content


@pytest.fixture
def probe(monkeypatch):
    """A module that plugins can import, to reach the test."""
    module = sys.modules["probe"] = types.ModuleType("probe")
    module.runs = []
    yield module
    del sys.modules["probe"]


async def test_a_host_imports_a_revision_once_for_all_locations_and_options_and_across_eviction(tmp_path, probe):
    top = "import probe, time; probe.runs.append(__name__); time.sleep(0.05)"
    path = save(tmp_path / "elsewhere", top)
    async with opened(tmp_path) as (host, _):
        locations = []

        async def open_one(number):
            config = {"plugins": [{"package": str(path), "options": {"n": number}}]}
            locations.append(await host.location(tmp_path, workspace=str(number), config=config))

        async with anyio.create_task_group() as group:
            for number in range(4):
                group.start_soon(open_one, number)
        assert all([await host.evict(here) for here in locations])
        assert [await said(here) for here in locations] == ["ok"] * 4
        assert len(probe.runs) == 1
        save(tmp_path / "elsewhere", top + "  # edited")
        for here in locations:
            await here.plugin.refresh()
        assert [name in sys.modules for name in probe.runs] == [False, True]
        path.unlink()
        for here in locations:
            await here.plugin.refresh()
        save(tmp_path / "elsewhere", top + "  # again")
        await locations[0].plugin.refresh()
    assert [name in sys.modules for name in probe.runs] == [False] * 3


async def test_a_deleted_plugin_is_freed_and_only_so_many_unused_ones_are_kept(tmp_path, probe, monkeypatch):
    monkeypatch.setattr("plugscope.kernel.sources.importer.MAX_KEPT", 2)
    paths = [save(tmp_path / name, "import probe; probe.runs.append(__name__)") for name in "abc"]
    async with opened(tmp_path) as (host, _):
        for name in "abc":
            here = await host.location(tmp_path / name)
            assert await host.evict(here)
        assert [name in sys.modules for name in probe.runs] == [False, True, True]
        await said(here)
        paths[2].unlink()
        await here.plugin.refresh()
        assert [name in sys.modules for name in probe.runs] == [False, True, False]


NOTE = "import pickle, probe\nclass Note: pass"
RESTORE = "probe.runs.append(type(pickle.loads(probe.stored)) is Note if probe.stored else None)"
STORE = "probe.stored = pickle.dumps(Note()); return 'ok'"


async def test_each_revision_and_each_host_unpickles_to_its_own_classes(tmp_path, probe):
    probe.stored = None
    save(tmp_path, NOTE, RESTORE, STORE)
    async with opened(tmp_path) as (_, here):
        await said(here)
        for edit in range(2):  # the second finds a name whose revision has gone
            save(tmp_path, f"{NOTE}  # {edit}", RESTORE, STORE)
            await here.plugin.refresh()
        save(tmp_path, NOTE, RESTORE + "; 1 / 0", STORE)
        await here.plugin.refresh()
        await said(here)  # the old version pickles still, beside the one that failed
        save(tmp_path, f"{NOTE}  # 1", RESTORE, STORE)
        async with opened(tmp_path) as (_, other):
            assert (await other.tool.get("p")).execute is not (await here.tool.get("p")).execute
            assert [await said(other), await said(here)] == ["ok", "ok"]
    assert probe.runs == [None, True, True, True, True]
    assert not [name for name in sys.modules if name.startswith("plugscope_files.")]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_pickle_loads_in_the_next_run_with_no_host_and_in_a_project_that_has_moved(tmp_path, probe):
    top = "import pickle\nclass Note: text = {!r}"
    tool = "import probe; probe.stored = pickle.dumps(Note(), 0); return 'ok'"
    save(old := tmp_path / "Zoë's 1.0_a", top.format("before"), tool=tool)
    async with opened(old) as (_, here):
        await said(here)
    save(old, top.format("after"), tool="import probe; return pickle.loads(probe.stored).text")
    command = [sys.executable, "-c", "import pickle, sys; print(pickle.load(sys.stdin.buffer).text)"]
    assert subprocess.run(command, input=probe.stored, capture_output=True).stdout == b"after\n"
    async with opened(old.rename(tmp_path / "new")) as (_, here):
        assert await said(here) == "after"


POOL = """
import anyio, multiprocessing, probe
from concurrent.futures import ProcessPoolExecutor
from ._shapes import Box

def work():
    return Box("{}")

def use_pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context(probe.method)) as pool:
        box = pool.submit(work).result()
    return f"{{box.text}} {{type(box) is Box}}"
"""


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
async def test_a_pools_worker_runs_the_revision_that_serves_whatever_is_on_disk(tmp_path, method):
    write(tmp_path / "probe.py", f"method = {method!r}")
    write(tmp_path / ".plugscope/plugins/_shapes.py", "class Box:\n    def __init__(self, text): self.text = text")
    path = save(tmp_path, POOL.format("v1"), tool="return await anyio.to_thread.run_sync(use_pool)")
    program = f"""
    import asyncio, pathlib
    from plugscope import Host

    async def main():
        async with Host.open(store=":memory:", trust=True, watch=False) as host:
            here = await host.location(".")
            pathlib.Path({str(path)!r}).write_text("broken(")
            await here.plugin.refresh()
            print((await here.tool.call("p")).content)

    if __name__ == "__main__":
        asyncio.run(main())
    """
    done = subprocess.run([sys.executable, write(tmp_path / "main.py", program)], cwd=tmp_path, capture_output=True)
    assert done.stdout == b"v1 True\n", done.stderr.decode()


@pytest.mark.parametrize("log", ["'starts.log'", "f'{len(probe.runs)}.txt'"])
async def test_a_plugin_that_restarts_itself_is_stopped_and_told_why(tmp_path, probe, log):
    setup = f"probe.runs.append(1); file = open(Path(__file__).with_name({log}), 'a'); file.write('up'); file.close()"
    folder = save(tmp_path, "import probe\nfrom pathlib import Path", setup, file="p/__init__.py").parent
    write(folder / "prompt.md", "one")
    async with opened(tmp_path, watch=True) as (_, here):
        [problem] = await until(here.plugin.problems)
        assert "restarting itself by writing" in problem.message and "prompt.md" not in problem.message
        starts = len(probe.runs)
        await here.plugin.refresh()
        assert len(probe.runs) == starts
        write(folder / "prompt.md", "two")
        await until(lambda: len(probe.runs) > starts)
        await here.plugin.refresh()
        assert (len(probe.runs), await here.plugin.problems()) == (starts + 1, [problem])


async def test_edits_to_a_data_file_that_are_refreshed_by_hand_are_never_taken_for_a_loop(tmp_path):
    folder = save(tmp_path, file="p/__init__.py").parent
    async with opened(tmp_path) as (_, here):
        for revision in range(2, 10):
            write(folder / "prompt.md", str(revision))
            assert (await here.plugin.refresh())["p"].unwrap() == Replaced("p", revision, revision - 1)


EXTENSION = """
#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_fast", NULL, -1};
PyMODINIT_FUNC PyInit__fast(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddStringConstant(module, "VERSION", V);
    return module;
}
"""


@pytest.mark.skipif(not shutil.which("gcc") or sys.platform != "linux", reason="needs gcc, on Linux")
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("file", ["p/__init__.py", "p.py"])
async def test_a_rebuilt_extension_asks_for_a_restart(tmp_path, file):
    def build(version):
        flags = ["-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", f'-DV="{version}"']
        subprocess.run(["gcc", *flags, write(tmp_path / "fast.c", EXTENSION), "-o", tmp_path / "out"], check=True)
        (tmp_path / "out").replace(path.with_name("_fast.so"))

    path = save(tmp_path, "from . import _fast", tool="return _fast.VERSION", file=file)
    build("one")
    async with opened(tmp_path) as (_, here):
        save(tmp_path, "from . import _fast", tool="return _fast.VERSION + '!'", file=file)
        await here.plugin.refresh()
        assert await said(here) == "one!"
        build("two")
        failure = (await here.plugin.refresh())["p"].failure()
        assert isinstance(failure, RolledBack)
        assert "_fast.so has changed" in str(failure) and "Restart the process" in str(failure)
    async with opened(tmp_path) as (_, here):
        assert "Restart the process" in str((await status(here, "p")).failure)


@pytest.mark.parametrize(
    "top", ["import signal; signal.signal(signal.SIGUSR1, print)", "import asyncio; asyncio.get_running_loop()"]
)
async def test_a_top_level_that_needs_the_main_thread_is_told_to_move_into_setup(tmp_path, top):
    save(tmp_path, top)
    async with opened(tmp_path) as (_, here):
        assert "Move that code into setup" in str((await status(here, "p")).failure)


def test_a_connection_of_the_top_level_is_reported_at_once_and_where_it_fails(tmp_path):
    top = """import sqlite3
bound, closed = sqlite3.connect(":memory:"), sqlite3.connect(":memory:")
free = sqlite3.connect(":memory:", check_same_thread=False)
closed.close()"""
    save(tmp_path, top, "bound.execute('select 1')")
    done = cli("status", "--trust", cwd=tmp_path)  # nothing could close it in this process
    shown = " ".join((done.stdout + done.stderr).split())
    assert [name for name in ("bound", "closed", "free") if f"`{name}`" in shown] == ["bound"]
    assert shown.count("Move that code into setup") == 2
