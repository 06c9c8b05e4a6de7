"""Random trees of scopes, forks, layers and failures, cancelled at every suspension, leave nothing behind."""

import asyncio
from contextlib import asynccontextmanager, suppress
from itertools import count

import anyio
import pytest
from anyio.lowlevel import checkpoint
from hypothesis import given
from hypothesis import strategies as st

from plugscope_runtime import (
    FiberCancelled,
    ScopeClosed,
    acquire,
    defer,
    effect,
    enter,
    fail,
    fork,
    gather,
    layer,
    outcome,
    race,
    retry,
    scoped,
    timeout,
    uninterruptible,
    wait,
)
from plugscope_runtime.services import current_scope
from plugscope_runtime.testing import Recorder, cancellation_sweep
from tests.runtime.common import Boom

LEAVES = ["pause", "plain", "async", "manager", "task group", "daemon", "fail", "crash", "bad finalizer", "close"]
UNARY = ["scoped", "fork", "join", "catch", "timeout", "retry", "uninterruptible"]
BINARY = ["sequence", "sequence", "gather", "race", "then", "alongside"]
trees = st.recursive(
    st.sampled_from(LEAVES[:6] * 2 + LEAVES[6:]).map(lambda leaf: (leaf,)),
    lambda trees: st.tuples(st.sampled_from(UNARY), trees) | st.tuples(st.sampled_from(BINARY), trees, trees),
    max_leaves=6,
)
programs = st.tuples(st.just("sequence"), trees, trees)


async def release_slowly(resource):
    await checkpoint()
    await checkpoint()
    resource.release()


@effect
def perform(tree, recorder):
    kind, parts = tree[0], [perform(part, recorder) for part in tree[1:]]
    scope = current_scope()

    def get():
        return recorder.acquire(kind, owner=object() if scope.closing else scope)

    @asynccontextmanager
    async def manager():
        await checkpoint()
        resource = get()
        try:
            yield
        finally:
            await release_slowly(resource)

    def bad_finalizer():
        raise Boom

    match kind:
        case "pause":
            yield from wait(checkpoint())
        case "plain":
            yield from acquire(get, lambda resource: resource.release())
        case "async":
            yield from acquire(get, release_slowly)
        case "manager":
            yield from enter(manager)
        case "task group":
            (yield from enter(anyio.create_task_group)).start_soon(checkpoint)
        case "daemon":
            scope.spawn(anyio.sleep_forever)
        case "fail":
            yield from fail(Boom())
        case "crash":
            raise Boom
        case "bad finalizer":
            yield from defer(bad_finalizer)
        case "close":
            yield from wait(scope.close())
        case "scoped":
            yield from scoped(*parts)
        case "fork":
            yield from fork(*parts)
        case "join":
            yield from (yield from fork(*parts)).join()
        case "catch":
            yield from outcome(*parts)
        case "timeout":
            yield from timeout(*parts, 0)
        case "retry":
            yield from retry(*parts, attempts=2, delay=0)
        case "uninterruptible":
            yield from uninterruptible(*parts)
        case "sequence":
            for part in parts:
                yield from part
        case "gather":
            yield from gather(parts)
        case "race":
            yield from race(parts)
        case "then" | "alongside":
            shared = layer(int).build(parts[0])
            yield from getattr(shared, kind)(shared.then(layer(str).build(parts[1]))).acquire()


async def play(tree, recorder):
    try:
        await scoped(perform(tree, recorder))
    except* (Boom, TimeoutError, ScopeClosed, FiberCancelled):
        pass


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@given(programs)
def test_a_random_program_cleans_up_wherever_it_is_cancelled(backend, tree):
    anyio.run(cancellation_sweep, lambda recorder: play(tree, recorder), backend=backend)


@given(programs)
def test_a_random_program_cleans_up_with_eager_tasks_under_repeated_task_cancel(tree):
    """The sweep cancels once, at a suspension. This cancels again and again, by the turns of the loop."""

    async def main():
        for turns in count():
            recorder = Recorder()
            task = asyncio.create_task(play(tree, recorder))
            for _ in range(turns):
                await checkpoint()
            ended = task.done()
            while task.cancel():
                await checkpoint()
            with suppress(asyncio.CancelledError):
                await task
            assert recorder.faults() == []
            assert asyncio.all_tasks() == {asyncio.current_task()}
            if ended:
                break

    asyncio.run(main())
