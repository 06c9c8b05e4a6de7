"""A Location that is evicted whenever it is idle, while calls, changes and closing race with that."""

from contextlib import suppress
from random import Random

import anyio
import pytest
from hypothesis import settings

from plugscope import Kernel
from plugscope.kernel import Extension
from plugscope_api import ConfigError, HostClosed, Plugin, Problem
from tests.proofs.world import GUARDS, SDK, WAYS, Call, Version, World


async def storm(random, folder):
    world = World(folder, idle=random.choice([0, 0, 0.001]))
    for id in (*GUARDS, "sdk", "file"):
        world.want(Version(id))
    await world.open()
    host, here = world.host, world.here
    calm = random.random() < 0.5  # nothing is done that could keep a call from running

    async def call():
        way, id = random.choice(WAYS), random.choice(["sdk", "file"])
        secret = {"secret": random.choice(GUARDS)} if way != "use" and random.random() < 0.3 else {}
        world.calls.append(made := Call(id, secret))
        await world.make(made, way)
        assert made.ran or secret or not calm or closing, "eviction is unseen"

    async def register():
        version = world.want(Version(random.choice(SDK), random.choice([None, "setup"]), random.random() < 0.3))
        await host.register(world.definition(version))

    async def damage():
        world.want(Version("file_guard", random.choice([None, None, "empty", "cut", "setup"])))
        world.save_config(random.choice([1, 1, 1, 0, 0.5]))
        world.calls.append(made := Call("forbidden", {}))
        await world.make(made, "tool")

    async def user():
        steps = [call, call, call, register, lambda: host.evict(here), here.plugin.refresh, *([] if calm else [damage])]
        with suppress(HostClosed):
            for _ in range(12):
                with suppress(ConfigError):
                    await random.choice(steps)()
                for _ in range(random.choice([0, 1, 3, 10, 30])):
                    await anyio.sleep(0)
                await anyio.sleep(random.choice([0, 0, 0.002]))

    closing, users = False, [world.tasks.spawn(user) for _ in range(random.choice([1, 2, 3]))]
    try:
        await users[0].join()
        if calm and random.random() < 0.5:
            for each in users:
                await each.join()
            await host.settled()
            serving = await world.serving()
            assert all(each.fault or serving[id].version == each for id, each in world.wanted.items()), "none is lost"
    finally:
        closing = True
        await world.close()
    world.all_is_closed()


async def test_eviction_races_with_use_changes_and_closing(tmp_path):
    for seed in range(settings().max_examples // 6):
        await storm(Random(seed), tmp_path / str(seed))


async def test_a_location_that_failed_to_open_starts_nothing_beside_the_next_try():
    started = []
    plugin = Plugin.define("port", exclusive=True)(started.append)

    async def mend():
        await kernel.location(config={"plugins": []})

    def load(request):
        if not request.inline:
            anyio.from_thread.run_sync(tasks.start_soon, mend)
            anyio.from_thread.run(anyio.wait_all_tasks_blocked)
            raise ConfigError(Problem("planned", error=True))
        return Extension().load_config(request)

    async with Kernel.open(
        "chatbot", plugins=[plugin], store=":memory:", extension=Extension(load_config=load)
    ) as kernel:
        async with anyio.create_task_group() as tasks:
            with pytest.raises(ConfigError):
                await kernel.location()
        await kernel.settled()
        assert len(started) == 1
