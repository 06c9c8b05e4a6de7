"""Detects tasks. It sets no task factory, so they are scheduled as they are in production."""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from inspect import CORO_CREATED, getcoroutinestate, iscoroutine
from typing import Any
from weakref import WeakSet, ref

from ..effects import name_of
from ..tracing import tracer
from .blocks import Block, Thing, blocks, here, note, open_blocks, setting, started_at, steerings
from .frames import Trail, package_of, suspended_frames, trail_of
from .loops import closing, context_of, loop_classes, running_loop, tasks_of
from .spies import spy

_seen: WeakSet[Any] = WeakSet()


def steered(work: Any) -> Any:
    for steering in steerings() if iscoroutine(work) else ():
        work = steering.relay(work)
    return work


def is_runners_own(task: Any) -> bool:
    """Whether anyio's test runner or trio itself keeps this task."""
    if asyncio.isfuture(task):
        return name_of(task.get_coro()).startswith("TestRunner.")  # type: ignore[attr-defined]
    return bool(task.name.startswith("<") or "TestRunner." in task.name)


class _Name:
    """Read late, since a task is named after it is made."""

    def __init__(self, task: Any, work: object) -> None:
        self._task, self._function = ref(task), name_of(work)

    def __str__(self) -> str:
        task = self._task()
        name = "None" if task is None else task.get_name() if hasattr(task, "get_name") else task.name
        return self._function if name.startswith("Task-") or name == "None" else name


def _note(task: Any, work: Any, loop: object, inside: list[Block], trail: Trail) -> None:
    _seen.add(task)
    frame = getattr(work, "cr_frame", None)
    package = frame and package_of(frame)
    if frame is None or package == "plugscope_runtime" or trail.by_caretaker or is_runners_own(task):
        return  # the runtime's are seen as fibers
    weak = ref(task)  # a finished task holds its result; a finished coroutine holds nothing

    def cancel() -> None:
        if isinstance(task := weak(), asyncio.Task) and not task.get_loop().is_closed():
            task.get_loop().call_soon_threadsafe(task.cancel)

    put_back = None if package == "anyio" else cancel  # a task group would take it as its own cancellation
    thing = Thing("task", _Name(task, work), id(work), lambda: work.cr_frame is not None, put_back, loop=loop)
    note(thing, (inside, trail))


def _hand_on(context: Context) -> None:
    """A task that is given a context of its own is the block's all the same."""
    if not blocks(context):
        with suppress(RuntimeError):  # something is running in it
            context.run(tracer.set, tracer.get())


@spy(loop_classes, "create_task")
def _create_task(create: Callable[..., Any], loop: Any, coro: Any, **options: Any) -> Any:
    if not (inside := blocks()):
        return create(loop, coro, **options)
    for block in inside:
        block.uses(loop)
    if (context := options.get("context")) is not None:
        _hand_on(context)
    with setting(started_at, trail := here()):
        task = create(loop, relayed := steered(coro), **options)
    if relayed is not coro:
        task.add_done_callback(lambda _: coro.close())  # in case it is cancelled before its first step
    _note(task, coro, loop, inside, trail)
    return task


@spy(loop_classes, "call_soon")
def _call_soon(call_soon: Callable[..., Any], loop: Any, callback: Any, *args: Any, **options: Any) -> Any:
    """`asyncio.Task(...)` goes round `create_task`, but it has to ask for its first step."""
    if type(callback).__name__ == "TaskStepMethWrapper" and (task := callback.__self__) not in _seen:
        by_create_task = sys._getframe(2).f_code.co_name in ("create_task", "_create_task")
        work = task.get_coro()
        if not by_create_task and iscoroutine(work) and getcoroutinestate(work) == CORO_CREATED:
            _note(task, work, loop, blocks(), here())
    return call_soon(loop, callback, *args, **options)


def survey_tasks(block: Block, others: WeakSet[Any]) -> Callable[[], None]:
    """Finds what no spy sees: `asyncio.Task(..., eager_start=True)`. Its line is the one at which it waits.

    `others` are the tasks that the block did not start. Those that exist already are added to it.
    """
    if isinstance(loop := running_loop(), asyncio.AbstractEventLoop):
        block.uses(loop)
    others.update(tasks_of(block))

    def look() -> None:
        for task in tasks_of(block):
            if task not in _seen and task not in others and isinstance(task, asyncio.Task):
                work, inside = task.get_coro(), blocks(context_of(task))
                if block in inside:
                    _note(task, work, task.get_loop(), inside, trail_of(suspended_frames(work)))

    return look


class _Instrument:
    """Trio's way to be told of tasks. It leaves the run once no block is open."""

    def task_spawned(self, task: Any) -> None:
        if not open_blocks:
            sys.modules["trio"].lowlevel.remove_instrument(self)
        elif inside := blocks() or blocks(task.context):
            work: Coroutine[Any, Any, Any] = task.coro
            task.coro, trail = steered(work), here()
            _hand_on(task.context)
            task.context.run(started_at.set, trail)
            _note(task, work, running_loop(), inside, trail)

    def task_exited(self, task: Any) -> None:
        root = sys.modules["trio"].lowlevel.current_root_task()
        if root is not None and task.parent_nursery in root.child_nurseries[-1:]:  # the main task
            closing(root)


_INSTRUMENT = _Instrument()


def _of_trio(name: str) -> Callable[[], list[object]]:
    return lambda: [owner] if (owner := getattr(sys.modules.get("trio"), name, None)) else []


@spy(_of_trio("Nursery"), "start_soon", "start")
@spy(_of_trio("lowlevel"), "spawn_system_task")
def _spawn(spawn: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """An instrument belongs to one run, which may begin after the block does."""
    if blocks() and (lowlevel := sys.modules["trio"].lowlevel).in_trio_run():
        lowlevel.add_instrument(_INSTRUMENT)
    return spawn(*args, **options)
