"""The workers' processes, and a seeded schedule of what goes wrong."""

import json
import multiprocessing
import os
import random
import signal
import socket
import time
from contextlib import ExitStack

import anyio
import psycopg
from anyio.to_thread import run_sync

from tests.postgres import run_sql

from . import worker

OF_WORKERS = ("term", "kill", "freeze")
OF_THE_STORE = ("cut", "restart", "crash", "pause")
_STOP_SECONDS = 60

_processes = multiprocessing.get_context("forkserver")  # so that a new worker need not import everything again
_processes.set_forkserver_preload([worker.__name__, "uvicorn", "jsonschema"])


def schedule(seed, sessions, rounds):
    """For the workers and for the store: each fault, the session before which it strikes, and a length in claims.

    The two run side by side, so their faults overlap.
    """
    chance = random.Random(seed)

    def spread(kinds):
        starts = sorted(chance.randrange(sessions // 8, sessions) for _ in kinds)
        return [
            (kind, start, chance.uniform(0.3, 1.7))
            for kind, start in zip(chance.sample(kinds, len(kinds)), starts, strict=True)
        ]

    return spread(OF_WORKERS * rounds), spread(OF_THE_STORE)


class Fleet:
    """Three workers and their PostgreSQL. Half of the workers seem to be on other machines."""

    def __init__(self, postgres, store, folder, *, seed, claim, plant):
        self._postgres = postgres
        self._store = store
        self._arguments = (folder, store, claim)
        self._actions = folder / "actions"
        self._chance = random.Random(seed)
        self._claim = claim
        self._plant = plant
        self._started = []
        self._serving = {}
        """The port of each process that is sent requests."""
        self.sessions = 0
        """How many are under way."""
        self.faults = []
        """Each one's kind, the worker's pid if it is a worker's, and when it began and ended."""
        self.exits = {}
        """The exit codes of those that were asked to stop."""

    def ports(self):
        return [*self._serving.values()]

    async def add(self):
        with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
            remote = self._chance.random() < 0.5
            process = _processes.Process(target=worker.main, args=(listener, *self._arguments, remote, self._plant))
            process.start()
            self._started.append(process)
            log = self._actions.with_name("workers.log")
            while process.is_alive() and f"{process.pid} serves" not in log.read_text():
                await anyio.sleep(0.05)
            if process.is_alive():
                self._serving[process] = listener.getsockname()[1]
                return
        await anyio.sleep(0.2)  # it began during an outage, and a supervisor would start it again
        await self.add()

    async def strike(self, kind, length):
        """Make one fault, and mend it."""
        process = await self._busy_worker() if kind in OF_WORKERS else None
        began = time.time()
        await getattr(self, f"_{kind}")(process, length * self._claim)
        self.faults.append([kind, process and process.pid, began, time.time()])

    async def stop(self):
        async with anyio.create_task_group() as tasks:
            for process in [*self._serving]:
                tasks.start_soon(self._terminate, process)

    def kill_all(self):
        for process in self._started:
            process.kill()
            process.join()

    async def _busy_worker(self):
        """Where a fault does most harm: one that has just begun a tool, best of all an approved one."""
        with open(self._actions) as actions:
            actions.seek(0, os.SEEK_END)
            wanted, deadline = ("refund",), time.monotonic() + 1
            while self.sessions or time.monotonic() < deadline:
                await anyio.sleep(0.02)
                for what, _, pid, _ in map(json.loads, actions.readlines()):
                    if what in wanted and (found := [each for each in self._serving if each.pid == pid]):
                        return found[0]
                wanted = ("refund", "work") if time.monotonic() > deadline else wanted
        return self._chance.choice([*self._serving])

    async def _terminate(self, process):
        process.terminate()
        await run_sync(process.join, _STOP_SECONDS)
        self.exits[process.pid] = process.exitcode
        del self._serving[process]

    async def _term(self, process, seconds):
        await self._terminate(process)
        await self.add()

    async def _kill(self, process, seconds):
        process.kill()
        del self._serving[process]
        await self.add()

    async def _freeze(self, process, seconds):
        """Until all its turns have been taken over."""
        port = self._serving.pop(process)
        os.kill(process.pid, signal.SIGSTOP)
        with anyio.move_on_after(_STOP_SECONDS / 2):
            await anyio.sleep(self._claim + seconds / 4)
            while await run_sync(self._holds_a_turn, process.pid, abandon_on_cancel=True):
                await anyio.sleep(0.2)
        os.kill(process.pid, signal.SIGCONT)
        self._serving[process] = port

    def _holds_a_turn(self, pid):
        try:
            return run_sql(self._store, f"SELECT 1 FROM plugscope_claims WHERE holder LIKE '% {pid} %'")
        except psycopg.Error:  # the store has been struck too
            return True

    async def _cut(self, _, seconds):
        for _ in range(3):
            await run_sync(self._postgres.cut_connections)
            await anyio.sleep(0.1)

    async def _restart(self, _, seconds, *, crash=False):
        await run_sync(lambda: self._postgres.stop(crash=crash))
        try:
            await anyio.sleep(seconds)
        finally:
            with anyio.CancelScope(shield=True):
                await run_sync(self._postgres.start)

    async def _crash(self, _, seconds):
        await self._restart(None, seconds, crash=True)

    async def _pause(self, _, seconds):
        with ExitStack() as stack:
            await run_sync(stack.enter_context, self._postgres.paused())
            await anyio.sleep(seconds)
