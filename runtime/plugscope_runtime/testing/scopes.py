"""Detects the runtime's own scopes, fibers and finalizers, which tell the `tracing.Tracer` of themselves."""

from collections.abc import Callable, Coroutine, Generator
from typing import Any

from ..effects import is_pending, name_of, steps
from ..fiber import Fiber
from ..managers import ManagerTask
from ..tasks import is_interruption
from .blocks import Block, Thing, attempt, here, note, setting, started_at, steerings
from .loops import running_loop, running_task
from .tasks import steered


class Watch:
    """The Tracer of code that is inside these `blocks`, outermost first. It may outlive them."""

    def __init__(self, *blocks: Block) -> None:
        self.blocks = blocks

    def _open(self) -> "list[Any]":
        return [block for block in self.blocks if block.is_open]

    def created(self, made: Any) -> None:
        if inside := self._open():
            if isinstance(made, Fiber):
                thing = Thing("task", made.name, id(made), lambda: made.exit is None, loop=running_loop())
            else:
                thing = Thing("scope", made.name, id(made), lambda: not made.closed)
            note(thing, (inside, here()))

    def attempting(self, kind: str, what: object) -> None:
        attempt(kind, name_of(what))

    def allows_eager(self) -> bool:
        for steering in (sweeps := steerings()):
            steering.asked_for_eager = True
        return all(steering.eager for steering in sweeps)

    def starting(self, start: Callable[[Any], object], work: Coroutine[Any, Any, None]) -> object:
        with setting(started_at, here()):
            return start(steered(work))

    def registered(self, scope: Any, finalizer: Callable[..., Any]) -> Callable[..., Any]:
        inside = self._open()
        if isinstance(finalizer, ManagerTask):  # a block that was entered with `scope.enter` is ended by this finalizer
            inside = [block for block in inside if block.opener != id(running_task())]
        if not inside:
            return finalizer
        name, ended = name_of(finalizer), False

        def recorded(*args: Any) -> Any:
            for resource in resources:
                resource._check_turn()
            try:
                result = finalizer(*args)
            except BaseException:
                end()
                raise
            return rest_of(result) if is_pending(result) else succeed()

        def rest_of(pending: Any) -> Generator[Any, Any, None]:
            try:
                yield from steps(pending)
            except BaseException as error:
                if not is_interruption(error):  # its scope reports an error; one that was cut short stays alive
                    end()
                raise
            succeed()

        def succeed() -> None:
            end()
            attempt("finalizer", name, thing.trail)  # after its work: one that fails before leaks by definition

        def end() -> None:
            nonlocal ended
            ended = True
            for resource in resources:
                resource._finish()

        recorded.__qualname__ = name
        note(thing := Thing("finalizer", name, id(recorded), lambda: not ended), (inside, here()))
        resources = [block._hold(block.describe(thing), scope) for block in inside]
        return recorded

    def origin(self, made: object) -> str | None:
        known = [block.describe(block.things[id(made)]).origin for block in self.blocks if id(made) in block.things]
        return next(filter(None, reversed(known)), None)
