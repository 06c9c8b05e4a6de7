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
from functools import partial

import anyio.to_thread
from anyio.from_thread import start_blocking_portal
from attrs import Factory, frozen

import plugscope

Runner = Callable[[int], Awaitable[float | None]]
"""Does the work `n` times and asserts that the result is right. It may return the seconds that count, if not all do."""

ROUNDS = 7
ROUND_SECONDS = 0.05
LONG_SECONDS = 0.5
"""A trial that takes longer counts as the first round."""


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
    """The median of each contender's rounds. A slow peer that cannot be the best is run only once."""
    runners = {"plugscope": row.ours, **row.peers, **row.shown}
    gc.unfreeze()
    gc.collect()
    gc.freeze()  # so that no contender's collections go through all the libraries that the others have imported
    trials = {name: await _calibrate(runner) for name, runner in runners.items()}
    samples = {name: [seconds] if seconds > LONG_SECONDS else [] for name, (_, seconds) in trials.items()}
    best = min(trials[name][1] for name in row.peers)
    beaten = {name for name in row.peers if trials[name][1] > max(1.3 * best, LONG_SECONDS)}
    for _ in range(row.rounds):
        for name, (count, _) in trials.items():
            if name not in beaten and len(samples[name]) < row.rounds:
                gc.collect()
                samples[name].append(await _time(runners[name], count) / count)
    times = {name: statistics.median(values) / row.units * 1e6 for name, values in samples.items()}
    peer = min(row.peers, key=times.__getitem__)
    return Measured(row.work, times, peer, times[peer] / times["plugscope"], row.target)


async def _calibrate(runner: Runner) -> tuple[int, float]:
    """How many pieces of work fill a round, and the seconds that one took."""
    count, seconds = 1, await _time(runner, 1)
    if seconds <= LONG_SECONDS:  # the first may have been mostly imports and caches
        while (seconds := await _time(runner, count)) < ROUND_SECONDS / 2:
            count *= 4
    return count, seconds / count


async def _time(runner: Runner, count: int) -> float:
    began = clock()
    counted = await runner(count)
    return clock() - began if counted is None else counted


@asynccontextmanager
async def on_asyncio(manager):
    """The Runner that a peer's context manager gives, on an asyncio loop of its own, which runs while ours is idle."""
    with start_blocking_portal("asyncio") as portal, portal.wrap_async_context_manager(manager) as runner:
        yield partial(anyio.to_thread.run_sync, portal.call, runner)
