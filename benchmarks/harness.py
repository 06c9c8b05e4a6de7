"""Times plugscope and its peers on the same work, in one process, in interleaved rounds.

Each module with peers has `async def rows()`, which yields a Row while whatever that Row needs is open.
"""

import gc
import resource
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import asynccontextmanager

from attrs import Factory, frozen

import plugscope

Runner = Callable[[int], Awaitable[float | None]]
"""Does the work `n` times and asserts that the result is right. It may return the seconds that count, if not all do."""

ROUNDS = 7
ROUND_SECONDS = 0.05


class Clock:
    """The seconds that count: those on the wall or, with `cpu`, those of this process and its ended children."""

    cpu = False

    def __call__(self) -> float:
        if not self.cpu:
            return time.perf_counter()
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime


clock = Clock()


@frozen
class Row:
    """`target`, if it has one, is the least wanted of (best peer's time / ours). `shown` are timed, and no peers."""

    work: str
    ours: Runner
    peers: Mapping[str, Runner]
    target: float | None = None
    shown: Mapping[str, Runner] = Factory(dict)
    units: int = 1
    """How many steps, plugins or the like are in one piece of work: times are given for each."""
    rounds: int = ROUNDS


@frozen
class Measured:
    work: str
    microseconds: dict[str, float]
    peer: str
    ratio: float
    target: float | None

    @property
    def missed(self) -> bool:
        return self.target is not None and self.ratio < self.target

    def __str__(self) -> str:
        times = ", ".join(f"{name} {value:,.2f}" for name, value in self.microseconds.items())
        verdict = f"target {self.target:.3g}x, {'MISS' if self.missed else 'met'}" if self.target else "no target"
        return f"{self.work}: {self.ratio:.2f}x {self.peer} ({verdict})\n    µs: {times}"


@asynccontextmanager
async def hosting(plugins=(), **options):
    """A Host and a Location in an empty directory."""
    with tempfile.TemporaryDirectory() as directory:
        async with plugscope.Host.open(plugins=plugins, **{"store": ":memory:", "watch": False, **options}) as host:
            yield host, await host.location(directory)


@asynccontextmanager
async def kernel(plugins=(), **options):
    """A Kernel and a Location of it."""
    with tempfile.TemporaryDirectory() as data:
        async with plugscope.Kernel.open("bench", plugins=plugins, data=data, watch=False, **options) as opened:
            yield opened, await opened.location()


async def measure(row: Row) -> Measured:
    runners = {"plugscope": row.ours, **row.peers, **row.shown}
    counts = {name: await _calibrate(runner) for name, runner in runners.items()}
    samples: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(row.rounds):
        for name, runner in runners.items():
            gc.collect()
            samples[name].append(await _time(runner, counts[name]) / counts[name] / row.units * 1e6)
    times = {name: statistics.median(values) for name, values in samples.items()}
    peer = min(row.peers, key=times.__getitem__)
    return Measured(row.work, times, peer, times[peer] / times["plugscope"], row.target)


async def _calibrate(runner: Runner) -> int:
    await runner(1)  # imports and caches
    count = 1
    while await _time(runner, count) < ROUND_SECONDS / 2:
        count *= 4
    return count


async def _time(runner: Runner, count: int) -> float:
    began = clock()
    counted = await runner(count)
    return clock() - began if counted is None else counted
