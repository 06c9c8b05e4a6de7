"""Every command that opens a project runs its plugins' cleanup when it is told to stop."""

import signal
import subprocess
import sys

import pytest

from tests.support import write

PLUGIN = """
import pathlib, sys, anyio
from plugscope_api import Plugin

@Plugin.define("slow")
async def plugin(ctx):
    ctx.scope.defer(pathlib.Path("cleaned").touch)
    print("ready", file=sys.stderr, flush=True)
    await anyio.sleep(float(pathlib.Path("seconds").read_text()))
"""


@pytest.mark.parametrize(
    ("command", "seconds", "number"),
    [
        ("status", 20, signal.SIGTERM),
        ("call read", 20, signal.SIGHUP),
        ("run hello", 20, signal.SIGHUP),
        ("dev", 0, signal.SIGHUP),
        ("mcp", 0, signal.SIGHUP),
        ("serve --port 0", 0, signal.SIGHUP),
    ],
)
def test_sigterm_and_sighup_run_finalizers(tmp_path, command, seconds, number):
    write(tmp_path / ".plugscope/plugins/slow.py", PLUGIN)
    write(tmp_path / "seconds", seconds)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-m", "plugscope", *command.split(), "--trust"],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # the tests may be running under nohup
        **pipes,
    ) as process:
        try:
            assert process.stderr.readline() == "ready\n"
            if command.startswith("serve"):
                assert process.stdout.readline().startswith("http://")
            process.send_signal(number)
            assert process.wait(15) >= 0
        finally:
            process.kill()
    assert (tmp_path / "cleaned").exists()


ASLEEP = """
import pathlib, signal, sys, threading, time, anyio
from plugscope_api import Plugin

def signal_this_thread():
    asleep = 0
    while asleep < 20:
        time.sleep(0.005)
        asleep = asleep + 1 if sys._current_frames()[threading.main_thread().ident].f_code.co_name == "select" else 0
    signal.pthread_kill(threading.get_ident(), signal.SIGTERM)

@Plugin.define("asleep")
async def plugin(ctx):
    ctx.scope.defer(pathlib.Path("cleaned").touch)
    threading.Thread(target=signal_this_thread, daemon=True).start()
    await anyio.sleep_forever()
"""


@pytest.mark.parametrize("command", ["status --trust", "check .plugscope/plugins/asleep.py"])
def test_a_signal_that_does_not_interrupt_the_loops_wait_still_wakes_it(tmp_path, command):
    write(tmp_path / ".plugscope/plugins/asleep.py", ASLEEP)
    subprocess.run([sys.executable, "-m", "plugscope", *command.split()], cwd=tmp_path, capture_output=True, timeout=15)
    assert (tmp_path / "cleaned").exists()
