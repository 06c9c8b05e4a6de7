"""The marker, the option and the Kit's fixture, under each way of running tests."""

import re
import subprocess
import sys

import pytest

from tests.support import write

SUITE = """
import asyncio, ctypes, os, socket, sqlite3, tempfile, unittest
from concurrent.futures import ThreadPoolExecutor
import pytest

{header}

class Client:
    "It connects when it is first used."
    def __init__(self):
        self.held, self.pool = [], ThreadPoolExecutor()

    def use(self, folder):
        self.held += [socket.socket(), open(__file__), sqlite3.connect(folder / "db")]
        self.pool.submit(int).result()

@pytest.fixture(scope="session")
def client():
    yield (client := Client())
    for each in client.held:
        each.close()

@fixture(scope="module", **WIDE)
async def server():
    "It keeps a task and a socket for each connection."
    writers = []
    async def serve(reader, writer):
        writers.append(writer)
        writer.write(b"hi\\n")
        await asyncio.sleep(600)
    listening = await asyncio.start_server(serve, "127.0.0.1", 0)
    yield listening.sockets[0].getsockname()
    for each in *writers, listening:
        each.close()

@fixture
async def start():
    tasks = []
    yield lambda work: tasks.append(asyncio.create_task(work))
    for task in tasks:
        task.cancel()

@pytest.fixture
def careless():
    os.environ["LEFT"] = "1"  # leak

def test_plain_leak():
    socket.socket()  # leak

def test_fixture_leak(careless): ...

def test_plain_clean(client, tmp_path, monkeypatch, capfd, caplog):
    assert "LEFT" not in os.environ
    client.use(tmp_path)
    monkeypatch.setenv("PUT_BACK", "1")
    tempfile.mkdtemp(dir=tmp_path)

@mark
async def test_task_leak():
    asyncio.create_task(asyncio.sleep(600))  # leak

@mark
async def test_fixture_cleans_up(start):
    start(asyncio.sleep(600))

@mark
async def test_c_leak():
    ctypes.CDLL(None).open(b"/dev/zero", 0)

@wide
async def test_uses_the_server(server):
    reader, writer = await asyncio.open_connection(*server)
    assert await reader.readline()
    writer.close()

@wide
async def test_timer_on_a_shared_loop_leak(server):
    asyncio.get_running_loop().call_later(600, print)  # leak

@pytest.mark.no_leaks(tolerate=["variable KEPT"])
def test_tolerated():
    os.environ["KEPT"] = "1"

@pytest.mark.no_leaks(enabled=False)
def test_unchecked():
    os.environ["UNCHECKED"] = "1"

class TestUnit(unittest.IsolatedAsyncioTestCase):
    async def test_unit_leak(self):
        asyncio.create_task(asyncio.sleep(600))  # leak
"""

KITS = """
import asyncio, ctypes, socket
import pytest

{header}

@fixture
async def kit(plugscope_kit):
    yield (kit := await plugscope_kit())
    assert await kit.here.plugin.list()

@mark
async def test_clean(kit):
    assert await kit.here.plugin.list()

@mark
async def test_task_leak(plugscope_kit):
    await plugscope_kit()
    asyncio.create_task(asyncio.sleep(600))  # leak

@wide
async def test_shared_loop_leak(plugscope_kit):
    await plugscope_kit()
    socket.socket()  # leak

@mark
async def test_c_leak(plugscope_kit):
    await plugscope_kit()
    ctypes.CDLL(None).open(b"/dev/zero", 0)

def test_plain_leak(plugscope_kit):
    async def main():
        await plugscope_kit()
        asyncio.create_task(asyncio.sleep(600))  # leak
    asyncio.run(main())
"""

ANYIO = """
fixture, WIDE = pytest.fixture, {}
mark = wide = pytest.mark.anyio

@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"
"""
STRICT = """
from pytest_asyncio import fixture
WIDE, mark, wide = {"loop_scope": "module"}, pytest.mark.asyncio, pytest.mark.asyncio(loop_scope="module")
"""
AUTO = """
fixture, WIDE = pytest.fixture, {}
mark, wide = lambda test: test, pytest.mark.asyncio(loop_scope="module")
"""
RUNNERS = {
    "anyio": (ANYIO, "-p", "no:asyncio"),
    "strict": (STRICT,),
    "auto": (AUTO, "--asyncio-mode=auto"),
    "xdist": (ANYIO, "-n", "1"),
}


def run(folder, source, runner, *options):
    """pytest's output, and the line of each leak in the source."""
    header, *flags = RUNNERS[runner]
    if header is not ANYIO:
        pytest.importorskip("pytest_asyncio")
    file = write(folder / "test_it.py", source.replace("{header}", header))
    command = [sys.executable, "-m", "pytest", "-q", "-p", "plugscope_pytest", "-p", "no:hypothesispytest"]
    done = subprocess.run([*command, *flags, *options], cwd=folder, capture_output=True, text=True, timeout=90)
    lines = enumerate(file.read_text().splitlines(), 1)
    return done.stdout, {f"{file}:{n}" for n, line in lines if line.endswith("# leak")}


def reported(output):
    return {*re.findall(r"still \w+: .* \((.*:\d+)\)", output)}


@pytest.mark.parametrize("runner", RUNNERS)
def test_the_option_fails_each_leaky_test_and_no_other(runner, tmp_path):
    output, leaks = run(tmp_path, SUITE, runner, "--no-leaks")
    assert re.search(r"^6 failed, 5 passed(, \d+ warnings?)? in", output, re.MULTILINE), output
    assert all(name.endswith("_leak") for name in re.findall(r"^(?:FAILED|ERROR) (\S+)", output, re.MULTILINE))
    assert reported(output) == leaks


def test_the_marker_checks_one_test_and_refuses_what_it_does_not_know(tmp_path):
    source = """
        import os, pytest

        @pytest.mark.no_leaks
        def test_marked():
            os.environ["ONE"] = "1"  # leak
            os.environ["TOLERATED"] = "1"

        def test_unmarked():
            os.environ["TWO"] = "1"

        @pytest.mark.no_leaks(tolerates=["a"])
        def test_misspelt(): ...
    """
    output, leaks = run(tmp_path, source, "anyio", "-o", "no_leaks_tolerate=TOLERATED")
    assert "1 failed, 1 passed, 1 error in" in output and "takes only tolerate=" in output
    assert reported(output) == leaks


@pytest.mark.parametrize("options", [[], ["--no-leaks"]], ids=["alone", "no-leaks"])
@pytest.mark.parametrize("runner", RUNNERS)
def test_a_kits_leak_is_an_error_of_its_test_alone(runner, options, tmp_path):
    output, leaks = run(tmp_path, KITS, runner, *options)
    passed = 1 if options else 5  # pytest itself counts a test as passed before its teardown
    assert re.search(rf"^{passed} passed, (\d+ warnings?, )?4 errors in", output, re.MULTILINE), output
    assert reported(output) == leaks and "plugscope_runtime" not in output
