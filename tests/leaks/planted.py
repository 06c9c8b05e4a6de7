"""A leak of every kind. Each function makes one on the line marked `# here`, and returns what would have ended it."""

import asyncio
import ctypes
import inspect
import logging
import multiprocessing
import os
import signal
import socket
import sqlite3
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio

from plugscope_runtime import Scope
from plugscope_runtime.lowlevel import running_trio

LIBC = ctypes.CDLL(None)


def scope(folder):
    return Scope("forgotten").close  # here


def task(folder):
    over, trio = anyio.Event(), running_trio()
    trio.lowlevel.spawn_system_task(over.wait) if trio else asyncio.create_task(over.wait())  # here
    return over.set


def bare_task(folder):
    return asyncio.Task(asyncio.sleep(60)).cancel  # here


def timer(folder):
    return asyncio.get_running_loop().call_later(60, print).cancel  # here


def thread_timer(folder):
    (timer := threading.Timer(60, print)).start()  # here
    return timer.cancel


def alarm(folder):
    signal.setitimer(signal.ITIMER_VIRTUAL, 600)  # here
    return lambda: signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def thread(folder):
    over = threading.Event()
    threading.Thread(target=over.wait, name="poller", daemon=True).start()  # here
    return over.set


def thread_pool(folder):
    pool = ThreadPoolExecutor(thread_name_prefix="pool")  # here
    pool.submit(int).result()
    return pool.shutdown


def thread_job(folder):
    over = threading.Event()
    asyncio.get_running_loop().run_in_executor(None, over.wait)  # here
    return over.set


def child(folder):
    process = subprocess.Popen(["sleep", "60"])  # here
    return lambda: (process.kill(), process.wait())


def zombie(folder):
    return subprocess.Popen(["true"]).wait  # here


def spawned(folder):
    pid = os.posix_spawnp("sleep", ["sleep", "60"], {})  # here
    return lambda: LIBC.waitpid(pid, None, os.WNOHANG) or (os.kill(pid, signal.SIGKILL), os.waitpid(pid, 0))


def worker_process(folder):
    process = multiprocessing.get_context("spawn").Process(target=signal.pause)
    process.start()  # here
    return lambda: (process.kill(), process.join())


def file(folder):
    return open(folder / "log.txt", "w").close  # here


def raw_file(folder):
    fd = os.open(folder / "raw", os.O_CREAT)  # here
    (folder / "raw").read_bytes()  # another line opens the same file, and closes it
    return lambda: os.close(fd)


def nameless_file(folder):
    return tempfile.TemporaryFile().close  # here


def pipe(folder):
    ends = os.pipe()  # here
    return lambda: [*map(os.close, ends)]


def plain_socket(folder):
    return socket.socket().close  # here


def database(folder):
    return sqlite3.connect(folder / "data.db").close  # here


def from_c(folder):
    fd = LIBC.open(b"/dev/zero", 0)
    return lambda: os.close(fd)


def temporary_file(folder):
    fd, path = tempfile.mkstemp(dir=folder)  # here
    os.close(fd)
    return lambda: os.unlink(path)


def temporary_folder(folder):
    path = tempfile.mkdtemp()  # here
    return lambda: os.path.isdir(path) and os.rmdir(path)


def signal_handler(folder):
    before = signal.signal(signal.SIGUSR2, print)  # here
    return lambda: signal.signal(signal.SIGUSR2, before)


def log_handler(folder):
    logging.getLogger("planted").addHandler(handler := logging.StreamHandler())  # here
    return lambda: logging.getLogger("planted").removeHandler(handler)


def environment(folder):
    os.environ["PLANTED"] = "s3cret"  # here
    return lambda: os.environ.pop("PLANTED", None)


def directory(folder):
    before = os.getcwd()
    os.chdir(folder)  # here
    return lambda: os.chdir(before)


REPORTED_AS = {
    scope: "alive: scope forgotten",
    task: "alive: task .*wait",
    bare_task: "alive: task sleep",
    timer: "alive: timer print",
    thread_timer: r"alive: timer Thread-\d+",
    alarm: "alive: timer alarm",
    thread: "alive: thread poller",
    thread_pool: "alive: thread pool pool",
    thread_job: "alive: thread job Event.wait",
    child: r"alive: subprocess \d+",
    zombie: r"alive: subprocess \d+",
    spawned: r"alive: subprocess \d+",
    worker_process: r"alive: subprocess \d+",
    file: "alive: file .*/log.txt",
    raw_file: "alive: file .*/raw",
    nameless_file: "alive: file .*",
    pipe: "alive: pipe",
    plain_socket: "alive: socket AF_INET",
    database: "alive: file .*/data.db",
    from_c: r"alive: descriptor (/dev/zero|\d+)",
    temporary_file: "alive: temporary file .*",
    temporary_folder: "alive: temporary folder .*",
    signal_handler: "alive: signal handler SIGUSR2",
    log_handler: "alive: log handler StreamHandler on 'planted'",
    environment: "changed: environment variable PLANTED",
    directory: "changed: working directory",
}


def possible():
    """Those that the running event loop has. `from_c` is seen only in a process where nothing else runs."""
    left_out = (from_c, bare_task, timer, thread_job) if running_trio() else (from_c,)
    return [plant for plant in REPORTED_AS if plant not in left_out]


def line_of(plant):
    lines, first = inspect.getsourcelines(plant)
    return next(f"{__file__}:{n}" for n, line in enumerate(lines, first) if line.endswith("# here\n"))
