"""Random work on a reloadable, a keyed, a pool and streams: nothing in use is closed, and all is released once."""

import asyncio
from contextlib import suppress

import anyio
import pytest
from anyio.lowlevel import checkpoint
from hypothesis import given, settings
from hypothesis import strategies as st

from plugscope_runtime import (
    Scope,
    ScopeClosed,
    acquire,
    catch,
    defer,
    effect,
    fail,
    fork,
    keyed,
    layer,
    need,
    pool,
    reloadable,
    stream,
    wait,
)
from plugscope_runtime.testing import Recorder, cancellation_sweep
from tests.runtime.common import Boom

BACKENDS = ["asyncio", "trio", *["eager asyncio"] * hasattr(asyncio, "eager_task_factory")]
KINDS = ["version", "key", "borrow", "stream", "replace", "evict", "fail next build", "cancel", "close"]
ENDINGS = ["return", "fail", "crash", "defer", "fork"]
steps = st.tuples(
    st.sampled_from(KINDS[:6] * 3 + KINDS[6:]), st.integers(0, 2), st.sampled_from(ENDINGS), st.integers(0, 6)
)


class Thing:
    def __init__(self, world, kind):
        self.world, self.kind, self.users, self.closing = world, kind, 0, False
        self.resource = world.recorder.acquire(kind, owner=self)
        world.open.append(self)
        world.check(sum(each.kind == "pooled" for each in world.open) <= 2, "the pool is over its size")

    async def close(self):
        self.world.check(not self.users, f"a {self.kind} thing was closed in use")
        self.closing = True
        await checkpoint()
        self.world.open.remove(self)
        self.resource.release()

    async def use(self, turns=2):
        self.world.check(not self.closing, f"a closed {self.kind} thing was used")
        self.users += 1
        try:
            for _ in range(turns):
                await checkpoint()
        finally:
            self.users -= 1


class World:
    def __init__(self, recorder):
        self.recorder, self.open, self.broken, self.fail_next, self.lent = recorder, [], [], False, set()

    def check(self, holds, promise):
        if not holds:
            self.broken.append(promise)

    @effect
    def make(self, kind):
        thing = yield from acquire(lambda: Thing(self, kind), Thing.close)
        yield from wait(checkpoint())
        if self.fail_next:
            self.fail_next = False
            yield from fail(Boom())
        return thing

    def layer(self, kind):
        return layer(Thing).build(self.make(kind))

    @effect
    def work(self, getting, ending):
        thing = yield from getting
        yield from wait(thing.use())
        if ending == "fail":
            yield from fail(Boom())
        elif ending == "crash":
            raise Boom
        elif ending == "defer":
            yield from defer(thing.use)
        elif ending == "fork":
            yield from fork(catch(Boom).call(thing.use, 9))

    @effect
    def borrow(self):
        thing = yield from self.pool.borrow()
        self.check(thing not in self.lent, "one thing was lent twice")
        self.lent.add(thing)
        yield from defer(lambda: self.lent.remove(thing))
        return thing

    @effect
    def read(self, count, ending):
        @effect
        def produce(emit):
            yield from emit(0)
            yield from self.work(self.borrow(), ending)
            yield from emit(1)

        rows = yield from stream(produce, buffer=1)
        for expected in range(count):
            self.check((yield from rows.next(None)) == expected, "a stream lost a value")

    async def request(self, kind, n, ending):
        doing = {
            "version": self.versions.provide(self.work(need(Thing), ending)),
            "key": self.keys.provide(n, self.work(need(Thing), ending)),
            "borrow": self.work(self.borrow(), ending),
            "stream": self.read(n, ending),
            "replace": self.versions.replace(self.layer("version")),
            "evict": self.keys.evict(n),
        }
        with suppress(Boom, ScopeClosed):
            async with Scope() as scope:
                await scope.provide(doing[kind])
                await checkpoint()

    async def play(self, script):
        async with Scope() as requests, Scope() as outer:
            owner, running = outer.child(), []
            self.versions = await owner.provide(reloadable(self.layer("version")))
            self.keys = await owner.provide(keyed(lambda key: self.layer("keyed"), capacity=2, idle=60))
            self.pool = await owner.provide(pool(self.make("pooled"), size=2))
            for kind, n, ending, turns in script:
                if kind == "fail next build":
                    self.fail_next = True
                elif kind == "cancel":
                    for fiber in running[-1 - n :][:1]:
                        fiber.interrupt()
                elif kind == "close":
                    await owner.close()
                else:
                    running.append(requests.spawn(self.request, kind, n, ending))
                for _ in range(turns):
                    await checkpoint()


async def play(script, recorder):
    world = World(recorder)
    try:
        await world.play(script)
    finally:
        assert world.broken == []


@pytest.mark.parametrize("backend", BACKENDS)
@given(st.lists(steps, min_size=4, max_size=25))
@settings(max_examples=settings().max_examples * 2)
def test_nothing_in_use_is_closed_and_all_that_is_built_is_released_once(backend, script):
    async def main():
        if backend == "eager asyncio":
            asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        with Recorder() as recorder, anyio.fail_after(10):
            await play(script, recorder)
        assert recorder.faults() == []

    anyio.run(main, backend=backend.split()[-1])


SCRIPTS = {
    "reloadable": [("version", 0, "fork", 1), ("replace", 0, "return", 6), ("version", 0, "defer", 4)],
    "keyed": [("key", 0, "defer", 0), ("key", 0, "crash", 6), ("evict", 0, "return", 1), ("key", 0, "return", 4)],
    "pool": [("borrow", 0, "crash", 0), ("borrow", 0, "defer", 0), ("borrow", 0, "return", 6)],
    "stream": [("stream", 2, "defer", 6), ("stream", 1, "fail", 6)],
}


@pytest.mark.parametrize("name", SCRIPTS)
async def test_the_same_holds_wherever_it_is_cancelled(name):
    assert await cancellation_sweep(lambda recorder: play(SCRIPTS[name], recorder)) > 20
