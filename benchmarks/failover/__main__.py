"""Three workers on one PostgreSQL serve sessions, while a seeded schedule stops, kills and freezes them and it.

It starts its own PostgreSQL, prints a line of figures for each seed, and fails unless every promise held.
"""

import argparse
import json
import signal
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import anyio

from tests.postgres import cluster, run_sql

from .checker import WITNESS, check, figures
from .clients import Client
from .faults import Fleet, schedule
from .plants import PLANTS
from .worker import TENANTS

AT_ONCE = 60
STALLED_SECONDS = 60


async def _load(fleet, clients, seed, options, stalled):
    """Begin the sessions in order. Each waits for the faults that are due before it, so every fault meets work."""
    sessions, places = options.sessions, anyio.Semaphore(min(AT_ONCE, options.sessions // 2))
    reached, struck = [anyio.Event() for _ in range(sessions)], [[] for _ in range(sessions)]

    async def strike_in_turn(faults):
        for kind, start, length, begun in faults:
            await reached[start].wait()
            begun.set()
            await fleet.strike(kind, length)

    async def converse(number):
        fleet.sessions += 1
        await clients[number % len(clients)].converse(number, stranger=clients[(number + 1) % len(clients)])
        fleet.sessions -= 1
        places.release()
        stalled.deadline = anyio.current_time() + STALLED_SECONDS

    async with anyio.create_task_group() as tasks:
        for planned in schedule(seed, sessions, options.rounds):
            faults = [(*fault, anyio.Event()) for fault in planned]
            for _, start, _, begun in faults:
                struck[start].append(begun)
            tasks.start_soon(strike_in_turn, faults)
        for number in range(sessions):
            await places.acquire()
            reached[number].set()
            for begun in struck[number]:
                await begun.wait()
            tasks.start_soon(converse, number)


async def run(postgres, store, folder, seed, options):
    """The record of one run, for the checker."""
    for name in ("actions", "workers.log"):
        (folder / name).write_text("")
    fleet = Fleet(postgres, store, folder, seed=seed, claim=options.claim, plant=options.plant)
    clients = [Client(tenant, fleet.ports, seed) for tenant in TENANTS]
    try:
        with anyio.move_on_after(STALLED_SECONDS) as stalled:
            async with anyio.create_task_group() as starting:
                for _ in range(3):
                    starting.start_soon(fleet.add)
            run_sql(store, WITNESS)
            stalled.deadline = anyio.current_time() + STALLED_SECONDS
            async with anyio.create_task_group() as background:
                for client in clients:
                    client.watch(background)
                await _load(fleet, clients, seed, options, stalled)
                for client in clients:
                    await client.catch_up()
                background.cancel_scope.cancel()
            await fleet.stop()
    finally:
        fleet.kill_all()
    return {
        "sessions": options.sessions,
        "claim": options.claim,
        "stalled": stalled.cancelled_caught,
        "tenants": {client.tenant: client.seen for client in clients},
        "actions": [*map(json.loads, (folder / "actions").read_text().splitlines())],
        "faults": fleet.faults,
        "exits": fleet.exits,
        "late": [what for (what,) in run_sql(store, "SELECT what FROM late_writes")],
    }


def main(options):
    held = True
    for seed in options.seeds:
        began = time.monotonic()
        with (
            cluster(durable=True) as postgres,
            postgres.pooled() if options.pgbouncer else nullcontext(postgres.new_store()) as store,
            tempfile.TemporaryDirectory() as temporary,
        ):
            (folder := Path(options.keep or temporary, str(seed))).mkdir(parents=True, exist_ok=True)
            record = anyio.run(run, postgres, store, folder, seed, options)
            (folder / "record.json").write_text(json.dumps(record))
        broken = check(record)
        seconds = round(time.monotonic() - began)
        print(json.dumps({"seed": seed, **figures(record), "seconds": seconds, "broken": [*broken]}), flush=True)
        for promise, ways in broken.items():
            print(f"{promise}, broken {len(ways)} times:", *ways[:5], sep="\n  ", file=sys.stderr)
        held &= not broken
    return held


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.failover", description=__doc__)
    parser.add_argument("seeds", type=int, nargs="*", default=[1])
    parser.add_argument("--sessions", type=int, default=500, choices=range(8, 2001), metavar="8..2000")
    parser.add_argument("--rounds", type=int, default=2, help="how many times a worker is stopped, killed and frozen")
    parser.add_argument("--claim", type=float, default=5, help="Timeouts.claim, by which the faults' lengths go")
    parser.add_argument("--pgbouncer", action="store_true", help="connect through one, in transaction mode")
    parser.add_argument("--plant", choices=PLANTS, help="build a fault into the workers, which breaks this promise")
    parser.add_argument("--keep", metavar="FOLDER", help="leave each run's record and the workers' log there")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no worker or server is left behind
    sys.exit(not main(parser.parse_args()))
