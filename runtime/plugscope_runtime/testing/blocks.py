"""Which blocks the running code belongs to, and the things that each has started.

The answer travels in the runtime's `tracer` variable, which tasks inherit and `threads` hands on.
"""

import gc
import sys
from collections.abc import Callable, Collection, Coroutine, Hashable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from threading import get_ident
from typing import Any
from weakref import WeakKeyDictionary

from attrs import Factory, define

from ..scope import Alive
from ..tracing import tracer
from .frames import Trail, running_frames, trail_of

started_at: ContextVar[Trail | None] = ContextVar("plugscope.started_at", default=None)
"""How the running task or thread came to be. One that runs none of the user's code answers to that line."""

open_blocks: list["Block"] = []
# These hold the program's objects, and to ask whether one is alive takes no lock, as the garbage collector requires.
_PLAIN = ("scope", "finalizer", "task", "timer", "thread", "thread job", "socket", "subprocess", "log handler")


@define(eq=False)
class Thing:
    """Something that a block started, and must end."""

    kind: str
    name: object
    """Shown by `str`, and never a value that may be secret."""
    mark: Hashable
    """What tells it from others: the `id` of an object that `is_alive` keeps, a path, or ("fd", number)."""
    is_alive: Callable[[], bool]
    put_back: Callable[[], object] | None = None
    lingers: bool = False
    """Whether it ends a moment after it is told to, as a thread does."""
    loop: object = None
    """The event loop whose closing would end it unasked."""
    trail: Trail = Factory(Trail)
    outlived: bool = False
    """It was alive when it had to have ended, whatever became of it since."""
    judged: bool = False
    """A block has reported or tolerated it, so the blocks around that one do not."""

    def is_left(self) -> bool:
        return not self.judged and (self.outlived or self.is_alive()) and self.trail.importing not in sys.modules


class Steering:
    """How a sweep bends one run of its program. This one leaves it alone."""

    eager = True
    """Whether the runtime may start a task eagerly, as it does in production."""
    asked_for_eager = False

    def relay(self, work: Coroutine[Any, Any, Any]) -> Coroutine[Any, Any, Any]:
        """What a new task runs in place of `work`."""
        return work

    def attempting(self, kind: str, name: str, trail: Trail) -> None:
        """Something is about to be acquired, or a finalizer has run. Raising makes it fail."""


class Block:
    """What one `with` block, its tasks and its threads have started."""

    def __init__(self, ignore: Collection[str]) -> None:
        self.ignore = ignore
        self.things: dict[Hashable, Thing] = {}
        self.loops: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        """The asyncio loops that it has used, each with the thread that did."""
        self.loop_classes: set[type] = set()
        self.thread_ids: set[int | None] = set()
        """Of the threads that Python has started meanwhile. The system lists one a little past its end."""
        self.steering: Steering | None = None
        self.is_open = False
        self.holders: list[object] = []
        """Objects that outlive the block, such as a session's fixtures. What they hold is no leak."""

    def uses(self, loop: object) -> None:
        if loop not in self.loops:
            self.loops[loop] = get_ident()
            self.loop_classes.add(type(loop))

    def describe(self, thing: Thing) -> Alive:
        return Alive(thing.kind, str(thing.name), origin=thing.trail.origin(self.ignore))

    @contextmanager
    def opened(self) -> Iterator[None]:
        self.is_open = True
        open_blocks.append(self)
        gc.callbacks.append(self._let_go)
        try:
            yield
        finally:
            self.is_open = False
            open_blocks.remove(self)
            gc.callbacks.remove(self._let_go)

    def _let_go(self, phase: str, info: dict[str, int]) -> None:
        """Forget what has ended before a full collection, so that being watched keeps nothing from being freed."""
        if phase == "start" and info["generation"] == 2:
            for mark, thing in self.things.copy().items():
                if thing.kind in _PLAIN and not thing.outlived and not thing.is_alive():
                    self.things.pop(mark, None)


def blocks(context: Context | None = None) -> list[Block]:
    """The open blocks that the running code, or code in `context`, is inside. Outermost first."""
    watching = tracer.get() if context is None else context.get(tracer)
    return [block for block in getattr(watching, "blocks", ()) if block.is_open]


def here() -> Trail:
    return trail_of(running_frames(), started_at.get())


def owners() -> tuple[list[Block], Trail]:
    """The blocks that answer for what the running code makes now, and its trail."""
    inside = blocks()
    trail = here() if inside else Trail()
    return [] if trail.by_caretaker else inside, trail


def note(thing: Thing, made_by: tuple[list[Block], Trail] | None = None) -> None:
    inside, thing.trail = made_by or owners()
    for block in inside:
        block.things[thing.mark] = thing


def steerings() -> list[Steering]:
    return [block.steering for block in blocks() if block.steering is not None]


def attempt(kind: str, name: str = "", trail: Trail | None = None) -> None:
    """Give a sweep the chance to make this fail."""
    for steering in steerings():
        trail = trail or here()
        if not trail.by_caretaker and not trail.importing:
            steering.attempting(kind, name, trail)


@contextmanager
def setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
