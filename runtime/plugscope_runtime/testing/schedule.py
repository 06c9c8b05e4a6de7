"""Holds a program's tasks back at their suspensions, so that they interleave in other ways."""

import sys
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from random import Random

from attrs import frozen

from ..effects import name_of
from ..tasks import running_trio
from .frames import suspended_frames, trail_of
from .relay import Work, relayed
from .runs import Program, Run, Subject

_SHARES = (0.5, 0.25, 0.1, 0.03)  # of a run's suspensions that are held: some races need many delays, and some just one
_TURNS = (1, 1, 2, 3, 5, 8, 16, 64)
_SECONDS = (0.002, 0.02)  # turns alone would not outlast a timer, a thread or a socket
_SECONDS_IN_A_RUN = 0.05

_Place = tuple[tuple[int, ...], int]
"""A task, by its place in the tree of who started whom, and the number of its suspension. Delays do not shift it."""
_running: ContextVar[tuple[int, ...]] = ContextVar("plugscope.running", default=())


@frozen
class _Delay:
    turns: int
    seconds: float
    where: str

    def __iter__(self) -> Iterator[object]:
        until = time.monotonic() + self.seconds
        yield from range(self.turns)
        while time.monotonic() < until:
            yield None

    def __str__(self) -> str:
        length = f"{self.seconds * 1000:g} ms" if self.seconds else f"{self.turns} turn{'s' * (self.turns > 1)}"
        return f"held for {length}: {self.where}"


async def schedule_sweep(
    program: Program,
    *,
    runs: int = 100,
    seed: int = 0,
    patience: float = 10,
    tolerate: Collection[str] = (),
    ignore: Collection[str] = (),
) -> int:
    """Run `program` once as it is, and `runs` times with some of its waits made longer, on the real event loop.

    Returns the number of runs in which a task was held back. Raises AssertionError for the first run that leaks, raises
    an error or takes more than `patience` seconds. The message has the `seed` with which `runs=1` repeats it, and the
    fewest delays that do. The other arguments are as for `cancellation_sweep`.

    It takes `sleep(0)` for a wait too, so it also reports code that counts the event loop's turns.
    """
    __tracebackhide__ = True
    if runs < 1:
        raise ValueError(f"runs must be 1 or more, not {runs}")
    subject = Subject(program, patience, tolerate, ignore)
    await _Run(subject, seed, {}).check()
    held = 0
    for each in range(seed, seed + runs):
        if (wrong := await (run := _Run(subject, each)).what_went_wrong()) is not None:
            raise await _shrink(subject, each, run.delays, wrong)
        held += bool(run.delays)
    return held


async def _shrink(subject: Subject, seed: int, delays: dict[_Place, _Delay], wrong: AssertionError) -> AssertionError:
    """Leave out ever smaller parts of the delays, for as long as the run still fails."""
    size = len(delays)
    while size:
        places = [*delays]
        for first in range(0, len(places), size):
            fewer = {place: delays[place] for place in places[:first] + places[first + size :]}
            if (still := await (run := _Run(subject, seed, fewer)).what_went_wrong()) is not None:
                delays, wrong, size = run.delays, still, min(size, len(run.delays))
                break
        else:
            size //= 2
    lines = [str(wrong), *map(str, delays.values()), f"To repeat it: schedule_sweep(program, runs=1, seed={seed})"]
    wrong.args = ("\n  ".join(lines),)
    return wrong


class _Run(Run):
    """It makes the delays in `plan` or, without one, those that its seed picks."""

    def __init__(self, subject: Subject, seed: int, plan: Mapping[_Place, _Delay] | None = None) -> None:
        super().__init__(subject, eager=seed % 2 == 0)
        self.delays: dict[_Place, _Delay] = {}
        self._seed, self._plan = seed, plan
        self._share = Random(seed).choice(_SHARES)
        self._seconds_left = _SECONDS_IN_A_RUN
        self._children: Counter[tuple[int, ...]] = Counter()

    @property
    def story(self) -> str:  # type: ignore[override]
        number = len(self.delays)
        return f"With {number} delay{'s' * (number > 1)}" if number else "Without any delay"

    async def what_went_wrong(self) -> AssertionError | None:
        with _seeded_trio(self._seed):
            return await super().what_went_wrong()

    def relay(self, work: Work) -> Work:
        parent, suspensions = _running.get(), count()
        self._children[parent] += 1
        task = (*parent, self._children[parent])

        async def placed() -> object:
            _running.set(task)
            return await relayed(work, lambda _: self._suspended((task, next(suspensions)), work))

        return placed()

    def _suspended(self, place: _Place, work: Work) -> Iterable[object]:
        delay = None if self.has_ended else self._pick(place, work) if self._plan is None else self._plan.get(place)
        if delay is None:
            return ()
        self.delays[place] = delay
        return delay

    def _pick(self, place: _Place, work: Work) -> _Delay | None:
        chance = Random(hash((self._seed, place)))  # numbers hash the same in every process
        if chance.random() >= self._share:
            return None
        turns, seconds = chance.choice(_TURNS), chance.choice(_SECONDS) if chance.random() < 0.2 else 0
        seconds = seconds if seconds <= self._seconds_left else 0
        self._seconds_left -= seconds
        if seconds:  # a busy machine may spend them on a single turn, and the seed would not repeat the run
            turns = max(_TURNS)
        line = trail_of(suspended_frames(work)).origin(self.subject.ignore)
        return _Delay(turns, seconds, line or f"task {name_of(work)}")


@contextmanager
def _seeded_trio(seed: int) -> Iterator[None]:
    """Trio orders each batch of tasks at random. These are the switches that it keeps for pytest-trio."""
    if not running_trio():
        yield
        return
    run = vars(sys.modules["trio._core._run"])
    before = {name: run[name] for name in ("_r", "_ALLOW_DETERMINISTIC_SCHEDULING")}
    run.update(_r=Random(seed), _ALLOW_DETERMINISTIC_SCHEDULING=True)
    try:
        yield
    finally:
        run.update(before)
