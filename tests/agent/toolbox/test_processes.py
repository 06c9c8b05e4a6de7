import os
import subprocess
import sys

import anyio
import pytest

from plugscope.agent import processes
from plugscope.agent.processes import run_process, start_process
from plugscope_runtime import Scope
from tests.support import until


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr(processes, "GRACE", 0.2)


def gone(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(int(pid))], capture_output=True, text=True).stdout
    return state.strip()[:1] in ("", "Z")


async def test_a_run_gives_its_exit_code_and_both_streams(tmp_path):
    done = await run_process(["sh", "-c", "pwd; echo $X >&2; exit 3"], timeout=20, cwd=tmp_path, env={"X": "x"})
    assert (done.code, done.stdout, done.stderr, done.cut) == (3, f"{tmp_path}\n".encode(), b"x\n", False)


async def test_a_missing_program_is_an_os_error():
    with pytest.raises(FileNotFoundError):
        await run_process(["no-such-program"], timeout=20)


async def test_output_over_the_limit_keeps_both_ends():
    done = await run_process(["seq", "100000"], timeout=20, limit=14)
    assert done.cut
    assert done.stdout == b"1\n2\n3\n4\n[588,881 bytes left out]\n100000\n"


async def test_a_timeout_keeps_what_was_written_and_ends_the_children():
    done = await run_process(["sh", "-c", "sleep 60 & echo $!; wait"], timeout=0.5)
    assert done.code is None
    await until(lambda: gone(done.stdout))


async def test_a_run_does_not_wait_for_what_it_left_in_the_background():
    done = await run_process(["sh", "-c", "sleep 600 & echo $!"], timeout=600)
    assert done.code == 0
    await until(lambda: gone(done.stdout))


async def test_a_cancelled_scope_kills_a_group_that_ignores_termination():
    with anyio.CancelScope() as cancel:
        async with Scope() as scope:
            process = await start_process(scope, ["sh", "-c", "trap '' TERM; sleep 600 & echo $!; wait"])
            child = await process.stdout.receive()
            cancel.cancel()
            await anyio.sleep_forever()
    assert process.returncode == -9
    await until(lambda: gone(child))


async def test_a_process_may_clean_up_before_it_is_killed(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "GRACE", 20)
    async with Scope() as scope:
        script = "trap 'touch clean; exit' TERM; echo ready; read line"
        await (await start_process(scope, ["sh", "-c", script], cwd=tmp_path)).stdout.receive()
    assert (tmp_path / "clean").exists()


async def test_ending_a_group_does_not_wait_for_members_that_are_dead_but_not_reaped(monkeypatch):
    monkeypatch.setattr(processes, "GRACE", 600)
    # The second process leaves the group, and never reaps the child that it left there.
    script = (
        "import os, time\n"
        "if not os.fork():\n"
        "    if os.fork(): os.setpgid(0, 0); os.write(1, b'%d' % os.getpid())\n"
        "time.sleep(60)"
    )
    with anyio.fail_after(20):
        async with Scope() as scope:
            process = await start_process(scope, [sys.executable, "-S", "-c", script], stderr=subprocess.DEVNULL)
            parent = int(await process.stdout.receive())
    assert not gone(parent)
    os.kill(parent, 9)


WORKER = """
import resource, sys, anyio
from plugscope.agent.processes import run_process

async def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    said = []

    async def run():
        said.append((await run_process(["sh", "-c", "echo x > /dev/stderr"], timeout=60)).stderr)

    async with anyio.create_task_group() as group:
        for _ in range(40):
            group.start_soon(run)
    print(said.count(b"x\\n"), flush=True)
    await run_process(["sh", "-c", "sleep 600 & echo $$ $! > part; mv part pids; wait"], timeout=600)

anyio.run(main, backend_options={"use_uvloop": True})
"""


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_under_uvloop_and_few_descriptors_commands_work_and_none_outlives_a_killed_worker(tmp_path):
    with subprocess.Popen([sys.executable, "-c", WORKER], cwd=tmp_path, stdout=subprocess.PIPE) as worker:
        try:
            assert worker.stdout.readline() == b"40\n"
            await until((tmp_path / "pids").exists)
        finally:
            worker.kill()
    await until(lambda: all(map(gone, (tmp_path / "pids").read_text().split())))


BUSY_WORKER = """
import sys, time, anyio
from plugscope.agent.processes import run_process

async def main():
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: run_process(["sh", "-c", sys.argv[2]], timeout=600))
        while True:
            time.sleep(0.05)  # so the command runs long before the loop hears that it has started
            await anyio.sleep(0)

anyio.run(main, backend=sys.argv[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it takes /proc to find such a command")
@pytest.mark.parametrize("ending", ["wait", "exit"])
async def test_a_command_does_not_outlive_a_worker_that_is_killed_while_starting_it(
    tmp_path, anyio_backend_name, ending
):
    script = f"exec >log 2>&1; sleep 600 & echo $$ $! > pids; kill -9 $PPID; {ending}"
    async with Scope() as scope:
        bystander = await start_process(scope, ["sleep", "600"])
        command = [sys.executable, "-c", BUSY_WORKER, anyio_backend_name, script]
        assert (await run_process(command, cwd=tmp_path, timeout=60)).code == -9
        await until(lambda: all(map(gone, (tmp_path / "pids").read_text().split())))
        assert not gone(bystander.pid)
