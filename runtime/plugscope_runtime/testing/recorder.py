"""Records what a block acquires and releases."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, Self
from weakref import WeakSet

from attrs import frozen

from ..scope import Alive
from ..tracing import tracer
from . import processes, temporary, threads, timers  # noqa: F401  # importing a detector registers its spies
from .blocks import Block, Thing, attempt, blocks, here, note
from .claims import drop_claims
from .descriptors import Descriptors
from .loops import running_task
from .modules import survey_modules
from .scopes import Watch
from .settings import SETTINGS
from .spies import spying
from .tasks import survey_tasks


@frozen
class Event:
    """One entry of `Recorder.events`: a resource that the test declared, or a finalizer, was acquired or released."""

    action: Literal["acquired", "released"]
    """Which of the two happened."""
    what: Alive
    """The thing. Its `kind` is "resource" or "finalizer"."""


class Resource:
    """What `Recorder.acquire` returns. It must be released exactly once, and before anything older of its owner."""

    def __init__(self, recorder: "Recorder", what: Alive, owner: object) -> None:
        self.what = what
        """Its name, and the line that acquired it."""
        self.released = False
        """Whether `release` has been called."""
        self._recorder = recorder
        self._owner: object = what.kind, owner
        recorder._held.setdefault(self._owner, {})[self] = None
        recorder.events.append(Event("acquired", what))

    def release(self) -> None:
        """Declare that it was released."""
        self._check_turn()
        self._finish()

    def _check_turn(self) -> None:
        if self.released:
            self._recorder.misdeeds.append(f"released twice: {self.what}")
        elif (newest := next(reversed(self._recorder._held[self._owner]))) is not self:
            self._recorder.misdeeds.append(f"released out of order: {self.what} before {newest.what}")

    def _finish(self) -> None:
        if not self.released:
            del (held := self._recorder._held[self._owner])[self]
            if not held:
                del self._recorder._held[self._owner]
        self.released, self._owner = True, None
        self._recorder.events.append(Event("released", self.what))


class Recorder(Block):
    """A `with` block that records all that it, its tasks and its threads start, open or change.

    ```python
    with Recorder() as recorder:
        recorder.acquire("lock").release()
    assert recorder.order() == ["+lock", "-lock"]
    ```

    It raises nothing: `no_leaks` does that. Each thing has an origin, which is the innermost line outside the standard
    library, the event loop and the runtime.
    """

    def __init__(self, *, ignore: Collection[str] = (), unloads: Collection[Path] = ()) -> None:
        """Say what to pass over, and what else to watch.

        - `ignore`: more top-level packages whose lines are no origin.
        - `unloads`: files and folders whose modules must not stay imported.
        """
        super().__init__(ignore)
        self.events: list[Event] = []
        """Each acquisition and release, in order."""
        self.misdeeds: list[str] = []
        """A line for each resource that was released twice or out of order."""
        self._held: dict[object, dict[Resource, None]] = {}  # by owner, oldest first
        self._unloads = unloads
        self._other_tasks: WeakSet[object] = WeakSet()
        self._surveys: list[Callable[[], None]] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(spying())
            stack.callback(lambda: _be_inside(*blocks()))  # by then without this one, in whichever context that is
            stack.callback(drop_claims)
            stack.enter_context(self.opened())
            self.opener = id(running_task())
            _be_inside(*blocks(), self)
            self._surveys = [survey_tasks(self, self._other_tasks), survey_modules(self, self._unloads)]
            self.descriptors = Descriptors(self)
            self._surveys.append(self.descriptors)
            self._stop = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._stop:
            self.left()
            self.stop_looking()

    def include_caller(self) -> None:
        """Count what the running task does from now on, but not the task, though the block was entered in another."""
        _be_inside(*dict.fromkeys([*blocks(), self]))
        if task := running_task():
            self._other_tasks.add(task)
            self.descriptors.bystanders.leave_out(task)

    def acquire(self, name: str, *, owner: object = None) -> Resource:
        """Declare that something was acquired. Resources that need no order among them take different owners."""
        attempt("resource", name, trail := here())
        resource = self._hold(Alive("resource", name, origin=trail.origin(self.ignore)), owner)
        note(Thing("resource", name, id(resource), lambda: not resource.released), ([self], trail))
        return resource

    def order(self, kind: Literal["resource", "finalizer"] = "resource") -> list[str]:
        """The events of one kind in short: `["+db", "+cache", "-cache", "-db"]`."""
        sign = {"acquired": "+", "released": "-"}
        return [sign[event.action] + event.what.name for event in self.events if event.what.kind == kind]

    def alive(self) -> list[Alive]:
        """All that has not ended, been closed or been put back."""
        return [*map(self.describe, self.left())]

    def faults(self) -> list[str]:
        """A line for each thing that is still alive, or was released twice or out of order."""
        return [*self.misdeeds, *map(self.fault, self.left())]

    def left(self) -> list[Thing]:
        """As `alive`, with all that is known of each."""
        # A thread that ends during the surveys may have opened what they missed, so it counts until the next look.
        lingering = {thing for thing in self.things.copy().values() if thing.lingers and thing.is_left()}
        for survey in self._surveys:
            survey()
        return [thing for thing in self.things.copy().values() if thing in lingering or thing.is_left()]

    def stop_looking(self) -> None:
        """Make no more comparisons of before and after. What they have found stays on record."""
        self._surveys = []

    def fault(self, thing: Thing) -> str:
        """The line of `faults` for one of those."""
        line = f"still {'changed' if thing.kind in SETTINGS else 'alive'}: {self.describe(thing)}"
        return line.replace(f"{thing.kind}  (", f"{thing.kind} (", 1).rstrip()  # some have no name

    def _hold(self, what: Alive, owner: object) -> Resource:
        return Resource(self, what, owner)


def _be_inside(*recorders: Block) -> None:
    tracer.set(Watch(*recorders) if recorders else None)
