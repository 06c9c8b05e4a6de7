"""Running effects side by side, against the clock, or again. Every task started here has ended before the result."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from functools import partial
from random import uniform
from typing import Any, TypeVar, overload

import anyio
from returns.result import Failure, Result, Success

from .branches import all_or_nothing
from .catching import catch
from .effects import Effect, lazy, name_of, steps
from .failures import fail, from_result, run, tracking_failures, wait
from .fiber import Fiber
from .scope import Scope
from .tasks import Latch, cancel_again, is_ctrl_c, raise_all

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
F = TypeVar("F")
G = TypeVar("G")
E = TypeVar("E")
E2 = TypeVar("E2")
E3 = TypeVar("E3")
E4 = TypeVar("E4")
E5 = TypeVar("E5")
E6 = TypeVar("E6")
R = TypeVar("R")
R2 = TypeVar("R2")
R3 = TypeVar("R3")
R4 = TypeVar("R4")
R5 = TypeVar("R5")
R6 = TypeVar("R6")
_Any = Effect[Any, Any, Any]

MYPY = False
"""True to mypy, which needs a type variable for each effect's errors, or it would join them to their base class.

pyright needs one for all: to it, `E | E2` is Unknown if both are Never.
"""


class _Contest:
    """Runs tasks until one of them decides the result, or fails. The rest are cancelled."""

    def __init__(self, effects: Iterable[_Any], spare: int = 0) -> None:
        for effect in effects:
            effect._excuse()
        self.over = Latch()
        self._spare = spare  # how many may fail without ending it
        self._result: Result[Any, Any] = Success(None)

    def decide(self, result: Result[Any, Any]) -> None:
        if not self.over.is_set:
            self._result = result
            self.over.set()

    async def hold(self, name: str, entrants: Iterable[_Any]) -> Any:
        async with Scope(name) as scope:
            for entrant in entrants:
                scope._fork(name, partial(self._compete, entrant))
            try:
                await self.over.wait()
            finally:
                self.over.set()
            return await from_result(self._result)  # inside the block, to be reported along with any loser's defect

    async def _compete(self, entrant: _Any) -> None:
        if not self.over.is_set and isinstance(result := await run(entrant), Failure):
            self._spare -= 1
            if self._spare < 0:
                self.decide(result)


if not MYPY:

    @overload
    def gather(a: Effect[A, E, R], b: Effect[B, E, R], /) -> Effect[tuple[A, B], E, R]: ...
    @overload
    def gather(a: Effect[A, E, R], b: Effect[B, E, R], c: Effect[C, E, R], /) -> Effect[tuple[A, B, C], E, R]: ...
    @overload
    def gather(
        a: Effect[A, E, R], b: Effect[B, E, R], c: Effect[C, E, R], d: Effect[D, E, R], /
    ) -> Effect[tuple[A, B, C, D], E, R]: ...
    @overload
    def gather(
        a: Effect[A, E, R], b: Effect[B, E, R], c: Effect[C, E, R], d: Effect[D, E, R], f: Effect[F, E, R], /
    ) -> Effect[tuple[A, B, C, D, F], E, R]: ...
    @overload
    def gather(
        a: Effect[A, E, R],
        b: Effect[B, E, R],
        c: Effect[C, E, R],
        d: Effect[D, E, R],
        f: Effect[F, E, R],
        g: Effect[G, E, R],
        /,
    ) -> Effect[tuple[A, B, C, D, F, G], E, R]: ...


@overload
def gather(effects: Iterable[Effect[A, E, R]], /, *, limit: int | None = None) -> Effect[list[A], E, R]: ...
@overload
def gather(a: Effect[A, E, R], b: Effect[B, E2, R2], /) -> Effect[tuple[A, B], E | E2, R | R2]: ...
@overload
def gather(
    a: Effect[A, E, R], b: Effect[B, E2, R2], c: Effect[C, E3, R3], /
) -> Effect[tuple[A, B, C], E | E2 | E3, R | R2 | R3]: ...
@overload
def gather(
    a: Effect[A, E, R], b: Effect[B, E2, R2], c: Effect[C, E3, R3], d: Effect[D, E4, R4], /
) -> Effect[tuple[A, B, C, D], E | E2 | E3 | E4, R | R2 | R3 | R4]: ...
@overload
def gather(
    a: Effect[A, E, R], b: Effect[B, E2, R2], c: Effect[C, E3, R3], d: Effect[D, E4, R4], f: Effect[F, E5, R5], /
) -> Effect[tuple[A, B, C, D, F], E | E2 | E3 | E4 | E5, R | R2 | R3 | R4 | R5]: ...
@overload
def gather(
    a: Effect[A, E, R],
    b: Effect[B, E2, R2],
    c: Effect[C, E3, R3],
    d: Effect[D, E4, R4],
    f: Effect[F, E5, R5],
    g: Effect[G, E6, R6],
    /,
) -> Effect[tuple[A, B, C, D, F, G], E | E2 | E3 | E4 | E5 | E6, R | R2 | R3 | R4 | R5 | R6]: ...
def gather(*effects: Any, limit: int | None = None) -> _Any:
    """Run effects concurrently, at most `limit` at a time, and give their values in order.

    An iterable of effects gives a list, and two to six effects a tuple. The first failure cancels the rest.

    ```python
    prices = yield from gather([price(item) for item in items], limit=8)
    user, orders = yield from gather(get_user(id), get_orders(id))
    ```
    """
    if limit is not None and limit < 1:
        raise ValueError(f"gather needs a limit of at least 1, or None, not {limit}")
    return lazy(_gather, _listed(effects), limit, list if len(effects) == 1 else tuple)


def _gather(effects: list[_Any], limit: int | None, shape: Callable[[Any], Any]) -> Generator[Any, Any, Any]:
    contest, queue = _Contest(effects), enumerate(effects)
    values: dict[int, Any] = {}

    def work() -> Generator[Any, Any, None]:
        for index, effect in queue:
            values[index] = yield from effect
            if len(values) == len(effects):
                contest.decide(Success(None))
            if contest.over.is_set:
                break

    if effects:
        yield from steps(contest.hold("gather", [lazy(work)] * min(limit or len(effects), len(effects))))
    return shape(values[index] for index in range(len(effects)))


if not MYPY:

    @overload
    def race(a: Effect[A, E, R], b: Effect[B, E, R], /, *, until_success: bool = False) -> Effect[A | B, E, R]: ...
    @overload
    def race(
        a: Effect[A, E, R], b: Effect[B, E, R], c: Effect[C, E, R], /, *, until_success: bool = False
    ) -> Effect[A | B | C, E, R]: ...


@overload
def race(effects: Iterable[Effect[A, E, R]], /, *, until_success: bool = False) -> Effect[A, E, R]: ...
@overload
def race(
    a: Effect[A, E, R], b: Effect[B, E2, R2], /, *, until_success: bool = False
) -> Effect[A | B, E | E2, R | R2]: ...
@overload
def race(
    a: Effect[A, E, R], b: Effect[B, E2, R2], c: Effect[C, E3, R3], /, *, until_success: bool = False
) -> Effect[A | B | C, E | E2 | E3, R | R2 | R3]: ...
def race(*effects: Any, until_success: bool = False) -> _Any:
    """The value or failure of the first effect to end. The rest are cancelled, and what they acquired is released.

    With `until_success`, a typed failure only takes its effect out of the race. If all fail, the last one is given.
    """
    racers = _listed(effects)
    if not racers:
        raise ValueError("race needs at least one effect")
    return lazy(_race, racers, len(racers) - 1 if until_success else 0)


def _race(racers: list[_Any], spare: int) -> Generator[Any, Any, Any]:
    contest = _Contest(racers, spare)

    def try_to_win(racer: _Any) -> Generator[Any, Any, None]:
        value = yield from racer
        if contest.over.is_set:  # it ended before its cancellation arrived, and has lost all the same
            yield from wait(anyio.sleep_forever())
        contest.decide(Success(value))

    entrants = [lazy(all_or_nothing, lazy(try_to_win, racer), racer) for racer in racers]
    return (yield from steps(contest.hold("race", entrants)))


def _listed(arguments: tuple[Any, ...]) -> list[_Any]:
    effects = list(arguments[0] if len(arguments) == 1 and not isinstance(arguments[0], Effect) else arguments)
    for effect in effects:
        if not isinstance(effect, Effect):
            raise TypeError(f"expected an Effect, not a {type(effect).__name__}: wrap a coroutine in `wait(...)`")
    return effects


def timeout(effect: Effect[A, E, R], seconds: float, /) -> Effect[A, E | TimeoutError, R]:
    """Cancel `effect` after `seconds`, release what it acquired, and fail with a typed TimeoutError."""
    return lazy(_timeout, effect, seconds)


def _timeout(effect: _Any, seconds: float) -> Generator[Any, Any, Any]:
    with anyio.move_on_after(seconds):
        return (yield from tracking_failures(lazy(all_or_nothing, effect, effect)))
    yield from fail(TimeoutError(f"{name_of(effect)} did not end in {seconds:g} s"))


def retry(
    effect: Effect[A, E, R],
    /,
    *,
    attempts: int = 3,
    when: Callable[[E], bool] | None = None,
    delay: float = 0.1,
    max_delay: float = 30,
    jitter: float = 0.25,
) -> Effect[A, E, R]:
    """Run `effect` again after a typed failure, and release what each failed attempt acquired.

    ```python
    page = yield from retry(fetch(url), attempts=5, when=lambda error: error.status >= 500)
    ```

    It runs at most `attempts` times in all, and only after the failures that `when` accepts, by default all. The pause
    starts at `delay` seconds and doubles up to `max_delay`. Each is shortened by a random share of up to `jitter`.
    """
    if attempts < 1 or min(delay, max_delay) < 0 or not 0 <= jitter <= 1:
        raise ValueError("retry needs at least 1 attempt, delays of 0 or more, and a jitter from 0 to 1")

    def retrying(attempt: _Any) -> Generator[Any, Any, Any]:
        pause = min(delay, max_delay)
        result = yield from attempt
        for _ in range(attempts - 1):
            if not isinstance(result, Failure) or (when is not None and not when(result.failure())):
                break
            yield from wait(anyio.sleep(pause * uniform(1 - jitter, 1)))
            pause = min(pause * 2, max_delay)
            result = yield from attempt
        return (yield from from_result(result))

    return lazy(retrying, catch(Exception)(lazy(all_or_nothing, effect, effect)))


def uninterruptible(effect: Effect[A, E, R], /) -> Effect[A, E, R]:
    """Run `effect` to its end, in a task of its own. A cancellation strikes at the first suspension afterwards.

    Unlike a shielded cancel scope, this also holds against asyncio's `Task.cancel()`.
    """
    return lazy(_uninterruptible, effect)


def _uninterruptible(effect: _Any) -> Generator[Any, Any, Any]:
    fiber: Fiber[Any, Any] = Fiber(name_of(effect))
    fiber.start(effect.__iter__, eager=True)
    postponed = yield from steps(fiber.done.outlast())
    assert fiber.exit is not None
    if is_ctrl_c(postponed) or is_ctrl_c(fiber.exit.error):
        raise_all(fiber.name, [fiber.exit.error], postponed)
    if postponed is not None:
        cancel_again()
    return (yield from fiber.join())
