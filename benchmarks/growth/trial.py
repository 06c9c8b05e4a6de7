"""Runs a scenario at two sizes. A scenario is an async function of a Trial, which times its own parts."""

import gc
import json
import os
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import anyio
from attrs import Factory, frozen

from plugscope import Host

CALLS = 100
"""How often a small operation is repeated, at either size."""
_QUICK_SECONDS = 2
_MAX_SECONDS = 120


@frozen
class Trial:
    size: int
    folder: Path
    clock: Callable[[], float]
    seconds: dict[str, tuple[float, int]] = Factory(dict)
    prefix: str = ""

    @property
    def project(self) -> Path:
        return self.folder / "project"

    @property
    def environment(self) -> dict[str, str]:
        """For a child process: away from the user's config and data, and with bytecode cached, as when installed."""
        return {
            **dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"), str(self.folder / "home")),
            "PATH": os.environ["PATH"],
            "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *filter(None, [os.getenv("PYTHONPATH")])]),
            "PYTHONPYCACHEPREFIX": str(self.folder.parent / "bytecode"),
        }

    @contextmanager
    def timing(self, work: str, units: int):
        """`units` is the size of the job: the records listed, say, or the calls made."""
        gc.collect()
        began = self.clock()
        yield
        self.seconds[self.prefix + work] = (self.clock() - began, units)

    def write(self, name: str, content: object) -> None:
        """A file of the project: text, or else JSON."""
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))

    def host(self, *plugins, **options):
        defaults = {"store": ":memory:", "watch": False, "trust": True, "data": self.folder / "data"}
        return Host.open(plugins=plugins, **defaults | options)

    @asynccontextmanager
    async def location(self, *plugins, **options):
        async with self.host(*plugins, **options) as host:
            yield await host.location(self.project)


@frozen
class Grown:
    """Each pair is for the usual size and the large one."""

    work: str
    sizes: tuple[int, int]
    milliseconds: tuple[float, float]
    microseconds_each: tuple[float, float]
    growth: float

    def __str__(self) -> str:
        times = "".join(f"{ms:10,.1f} ms at {n:<7,}" for ms, n in zip(self.milliseconds, self.sizes, strict=True))
        return f"{self.work:<66}{times}{self.microseconds_each[1]:11,.1f} µs each, growth {self.growth:.1f}"


async def measure(scenario: Callable[[Trial], Awaitable[None]], usual: int, clock: Callable[[], float]) -> list[Grown]:
    """The better of two rounds counts, so the first use of a library does not. A slow large one is not repeated."""
    sizes = (usual, 10 * usual)
    with tempfile.TemporaryDirectory() as shared:
        usual_rounds = [await _run(scenario, usual, clock, shared) for _ in range(2)]
        began = anyio.current_time()
        large_rounds = [await _run(scenario, sizes[1], clock, shared)]
        if anyio.current_time() - began < _QUICK_SECONDS:
            large_rounds.append(await _run(scenario, sizes[1], clock, shared))
    results = []
    for work in usual_rounds[0]:
        best = [min(trial[work] for trial in trials) for trials in (usual_rounds, large_rounds)]
        small, large = (seconds / units * 1e6 for seconds, units in best)
        results.append(Grown(work, sizes, (best[0][0] * 1e3, best[1][0] * 1e3), (small, large), large / small))
    return results


async def _run(scenario, size, clock, shared):
    with tempfile.TemporaryDirectory(dir=shared) as folder, anyio.fail_after(_MAX_SECONDS):
        trial = Trial(size, Path(folder).resolve(), clock)
        trial.project.mkdir()
        await scenario(trial)
    return trial.seconds
