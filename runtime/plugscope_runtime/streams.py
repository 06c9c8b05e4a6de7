"""`stream`: values that come one at a time from code that holds resources.

An async generator cannot safely hold a Scope, a timeout or a task group across a `yield`: its reader's code would run
inside them. So a stream's producer has a task and a Scope of its own, and hands its values over through a buffer.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Generator
from typing import Any, Generic, Never, Self, overload

from anyio import EndOfStream
from typing_extensions import TypeAliasType, TypeVar

from .counted import refusal
from .effects import Effect, awaitable, lazy, lazy_async, name_of, steps
from .entries import check_limits
from .exits import Crashed, Exit, Failed
from .failures import fail, outcome, wait
from .resources import scoped
from .scope import Scope, ScopeClosed
from .services import current_scope
from .tasks import Latch

A = TypeVar("A")
B = TypeVar("B")
E = TypeVar("E")
R = TypeVar("R")
A_co = TypeVar("A_co", covariant=True)
E_co = TypeVar("E_co", covariant=True, default=Never)

Emit = TypeAliasType("Emit", Callable[[A], Effect[None, Never, Never]], type_params=(A,))
"""What a producer is given: `yield from emit(value)`, or `await` it, waits for room and hands the value over."""

_END: Any = object()


class Stream(Generic[A_co, E_co]):
    """The reading end of `stream`: values `A`, and perhaps after them a failure `E`.

    Read it with `async for`, which raises the failure, or in an effect with `next`. Each value goes to one reader.
    """

    def __init__(self, parent: Scope, produce: Callable[[Emit[Any]], Any], buffer: int) -> None:
        self._values: deque[A_co] = deque()
        self._buffer = buffer
        self._change = Latch()  # set, and replaced, when the buffer ceases to be empty or full, and at the end
        self._ended = False
        self._exit: Exit[Any, Any] | None = None  # the producer's, unless it was cancelled
        self._read_to_end = False
        self._scope = parent.child(f"stream of {name_of(produce)}")
        self._scope.defer(self._let_go)
        self._scope._fork(name_of(produce), lambda: self._produce(produce))

    @overload
    def next(self, /) -> Effect[A_co, E_co | EndOfStream, Never]: ...
    @overload
    def next(self, default: B, /) -> Effect[A_co | B, E_co, Never]: ...
    def next(self, default: Any = _END, /) -> Effect[Any, Any, Any]:
        """The next value. After the last, the producer's failure, or else `default`, or else `anyio.EndOfStream`."""
        return lazy(self._next, default)

    def close(self) -> Effect[None, Never, Never]:
        """Stop the producer and wait for its cleanup, without waiting for the Scope to close."""
        return lazy_async(self._scope.close)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> A_co:
        value: A_co = await awaitable(self._next(default=self))
        if value is self:
            raise StopAsyncIteration
        return value

    def _next(self, default: Any) -> Generator[Any, Any, Any]:
        while not self._values and not self._ended:
            yield from steps(self._change.wait())
        if self._scope.closing and not self._read_to_end:
            raise refusal(self._scope)
        if self._values:
            if len(self._values) == self._buffer:
                self._wake()
            return self._values.popleft()
        if self._exit is None:
            raise ScopeClosed(f"the producer of {self._scope.name} was stopped before its end")
        self._read_to_end = True
        yield from self.close()
        if isinstance(self._exit, Failed):
            yield from fail(self._exit.error)
        if isinstance(self._exit, Crashed):
            raise self._exit.error
        return (yield from fail(EndOfStream())) if default is _END else default

    def _produce(self, produce: Callable[[Emit[Any]], Any]) -> Generator[Any, Any, None]:
        def producing() -> Generator[Any, Any, None]:
            started = produce(lambda value: lazy(self._emit, value))
            if not isinstance(started, Awaitable):
                raise TypeError(f"stream takes an @effect or async function that calls `emit`, not {name_of(produce)}")
            yield from started if isinstance(started, Effect) else wait(started)

        try:
            self._exit = yield from outcome(scoped(lazy(producing)))
        finally:
            self._ended = True
            self._wake()

    def _emit(self, value: Any) -> Generator[Any, Any, None]:
        while len(self._values) >= self._buffer and not self._ended:
            yield from steps(self._change.wait())
        if self._ended:
            raise ScopeClosed(f"the producer of {self._scope.name} has ended, so nothing more can be emitted")
        if not self._values:
            self._wake()
        self._values.append(value)

    def _wake(self) -> None:
        change, self._change = self._change, Latch()
        change.set()

    def _let_go(self) -> None:
        self._values.clear()
        if isinstance(self._exit, Crashed) and not self._read_to_end:  # a failure that nobody got to is of no matter
            raise self._exit.error

    def __repr__(self) -> str:
        return f"<Stream: {len(self._values)} waiting{', ended' if self._ended else ''}>"


@overload
def stream(
    produce: Callable[[Emit[A]], Effect[object, E, R]], /, *, buffer: int = 16
) -> Effect[Stream[A, E], Never, R | Scope]: ...
@overload
def stream(
    produce: Callable[[Emit[A]], Awaitable[object]], /, *, buffer: int = 16
) -> Effect[Stream[A], Never, Scope]: ...
def stream(produce: Callable[[Emit[Any]], Any], /, *, buffer: int = 16) -> Effect[Any, Any, Any]:
    """Start `produce(emit)` in a task and a Scope of its own, and read what it emits.

    ```python
    rows = yield from stream(read_rows)
    while (row := (yield from rows.next(None))) is not None:
        ...
    ```

    The producer runs at most `buffer` values ahead. It is stopped, and its Scope closed, when the current Scope closes.

    If the reader leaves early, a typed failure that it had not reached is dropped.
    """
    if not callable(produce):
        raise TypeError(f"stream takes a function of `emit`, not a {type(produce).__name__}: pass `f`, not `f()`")
    check_limits(f"stream of {name_of(produce)}", buffer=0 if buffer is None else buffer)

    def start() -> Generator[Any, Any, Stream[Any, Any]]:
        return Stream(current_scope(), produce, buffer)
        yield

    return lazy(start)
