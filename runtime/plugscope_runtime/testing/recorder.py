"""Records what a block acquires and releases."""

from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal, Self

from attrs import frozen

from ..effects import is_pending, name_of, steps
from ..fiber import Fiber
from ..scope import Alive, Scope
from ..tasks import is_interruption
from ..tracing import tracer
from .frames import package_of, running_frames, users_line
from .loop import Watch, current_task


@frozen
class Event:
    """Something acquired or released: a `resource` that the test declared, or a scope's `finalizer`."""

    action: Literal["acquired", "released"]
    what: Alive


class Resource:
    """Stands for something that must be released exactly once, and before anything older of the same owner."""

    def __init__(self, recorder: "Recorder", what: Alive, owner: object) -> None:
        self.what = what
        self.released = False
        self._recorder = recorder
        self._held = recorder._held.setdefault((what.kind, owner), {})
        self._held[self] = None
        recorder.events.append(Event("acquired", what))

    def release(self) -> None:
        self._check_turn()
        self._finish()

    def _check_turn(self) -> None:
        if self.released:
            self._recorder._faults.append(f"released twice: {self.what}")
        elif (newest := next(reversed(self._held))) is not self:
            self._recorder._faults.append(f"released out of order: {self.what} before {newest.what}")

    def _finish(self) -> None:
        self.released = True
        self._held.pop(self, None)
        self._recorder.events.append(Event("released", self.what))


class Recorder:
    """In a `with` block, sees every scope, finalizer and task that the block and its tasks create.

    Each has an origin: the innermost line that is outside the runtime and the top-level packages in `ignore`.
    """

    def __init__(self, *, ignore: Collection[str] = ()) -> None:
        self.events: list[Event] = []
        self._held: dict[object, dict[Resource, None]] = {}  # by owner, oldest first
        self._faults: list[str] = []
        self._tracer = _Tracer(self, ignore)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(Watch(on_start=self._tracer.task_started).installed())
            self._tracer.outer = tracer.get()
            stack.callback(tracer.reset, tracer.set(self._tracer))
            self._stop = stack.pop_all().close
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def acquire(self, name: str, *, owner: object = None) -> Resource:
        """Declare that something was acquired. Resources that need no order among them take different owners."""
        return Resource(self, Alive("resource", name, origin=self._tracer.here()), owner)

    def order(self, kind: Literal["resource", "finalizer"] = "resource") -> list[str]:
        """The events of one kind in short: `["+db", "+cache", "-cache", "-db"]`."""
        sign = {"acquired": "+", "released": "-"}
        return [sign[event.action] + event.what.name for event in self.events if event.what.kind == kind]

    def alive(self) -> list[Alive]:
        """The scopes that are open, the tasks that are running, and all that has not been released."""
        return [*self._tracer.alive(), *(resource.what for held in self._held.values() for resource in held)]

    def faults(self) -> list[str]:
        """A line for each thing that is still alive, or was released twice or out of order."""
        return [*self._faults, *(f"still alive: {thing}" for thing in self.alive())]


@contextmanager
def no_leaks(*, ignore: Collection[str] = ()) -> Iterator[Recorder]:
    """Record a block of async code, and raise an AssertionError that lists its faults, if it has any."""
    with Recorder(ignore=ignore) as recorder:
        yield recorder
    if faults := recorder.faults():
        raise AssertionError("\n  ".join(["The block did not clean up:", *faults]))


class _Tracer:
    """A Recorder's side of `tracing.Tracer`. It passes everything on to the tracer of an enclosing block."""

    def __init__(self, recorder: Recorder, ignore: Collection[str]) -> None:
        self.outer: Any = None
        self._recorder = recorder
        self._ignore = ignore
        self._origins: dict[object, str | None] = {}
        self._foreign_tasks: dict[Any, Any] = {}

    def here(self) -> str | None:
        # A task that runs none of the user's code, like a context manager's, answers to the line that started it.
        return users_line(running_frames(), self._ignore) or self._origins.get(current_task())

    def origin(self, thing: object) -> str | None:
        return self._origins.get(thing) or (self.outer.origin(thing) if self.outer else None)

    def task_started(self, task: Any, coroutine: Any) -> None:
        self._origins[task] = self.here()
        if coroutine.cr_frame and package_of(coroutine.cr_frame) != "plugscope_runtime":  # ours are seen as fibers
            self._foreign_tasks[task] = coroutine

    def created(self, thing: Any) -> None:
        self._origins[thing] = self.here()
        if self.outer:
            self.outer.created(thing)

    def attempting(self, kind: Literal["acquisition", "layer build"], what: object) -> None:
        pass

    def registered(self, scope: Any, finalizer: Callable[..., Any]) -> Callable[..., Any]:
        resource = Resource(self._recorder, Alive("finalizer", name_of(finalizer), origin=self.here()), scope)
        fn = self.outer.registered(scope, finalizer) if self.outer else finalizer

        def recorded(*args: Any) -> Any:
            resource._check_turn()
            result = None
            try:
                result = fn(*args)
            finally:
                if not is_pending(result):
                    resource._finish()
            return rest_of(result) if is_pending(result) else result

        def rest_of(pending: Any) -> Generator[Any, Any, None]:
            try:
                yield from steps(pending)
            except BaseException as error:
                if not is_interruption(error):  # its scope reports an error; one that was cut short stays alive
                    resource._finish()
                raise
            resource._finish()

        recorded.__qualname__ = resource.what.name
        self._origins[recorded] = resource.what.origin
        return recorded

    def alive(self) -> Iterator[Alive]:
        for thing, origin in self._origins.items():
            if isinstance(thing, Scope) and not thing.closed:
                yield Alive("scope", thing.name, origin=origin)
            elif isinstance(thing, Fiber) and thing.exit is None:
                yield Alive("task", thing.name, origin=origin)
            elif thing in self._foreign_tasks and self._foreign_tasks[thing].cr_frame is not None:
                yield Alive("task", _task_name(thing, self._foreign_tasks[thing]), origin=origin)


def _task_name(task: Any, coroutine: Any) -> str:
    name: str = task.get_name() if hasattr(task, "get_name") else task.name
    return name_of(coroutine) if name.startswith("Task-") or name == "None" else name
