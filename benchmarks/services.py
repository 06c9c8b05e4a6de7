"""Plugins that provide services to plugins, beside cordis-python, which needs asyncio and Python 3.12."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial

from attrs import Factory, define

from plugscope_api import HookPoint, Plugin, uses
from plugscope_runtime import layer

from .harness import Row, kernel, on_asyncio

PLUGINS = 1000
POINT = HookPoint("point", list)


class Db:
    pass


@define
class Family:
    """A provider and its dependants. Each of those takes the service, hooks one point, and has a cleanup."""

    db: Db = Factory(Db)
    stopped: int = 0

    def stop(self):
        self.stopped += 1

    def check(self, heard, stopped):
        assert (heard, self.stopped) == ([self.db] * PLUGINS, stopped * PLUGINS)


def our_provider(family):
    async def setup(ctx):
        pass

    return Plugin.define("db", provides=layer(Db).value(family.db))(setup)


@asynccontextmanager
async def ours(family):
    """Gives a function that fires the point, and one that swaps the provider."""

    async def setup(ctx):
        db = ctx.service(Db)
        await ctx.hook(POINT, lambda heard: heard.append(db))
        return family.stop

    async def swap():
        await running.register(our_provider(family))
        await running.settled()

    dependant = partial(Plugin.define, layer=uses(Db))
    plugins = [our_provider(family), *(dependant(f"p{number}")(setup) for number in range(PLUGINS))]
    async with kernel(plugins) as (running, here):
        yield lambda: here.fire(POINT, []), swap


@asynccontextmanager
async def cordis(family):
    from cordis_py import Context, inject

    def provider(ctx, config):
        ctx.provide("db", config["db"])

    @inject("db")
    async def dependant(ctx, config):
        db = ctx.db
        ctx.on("point", lambda heard: heard.append(db))
        return family.stop

    async def fire():
        root.emit("point", heard := [])
        return heard

    async def settled():
        for fiber in fibers:
            await fiber

    async def swap():
        nonlocal providing
        await providing.dispose()  # after `update`, its dependants stay down
        await settled()
        providing = await root.plugin(provider, {"db": family.db})
        await settled()

    root = Context()
    providing = await root.plugin(provider, {"db": family.db})
    fibers = [root.plugin(dependant) for _ in range(PLUGINS)]
    await settled()
    yield fire, swap
    await root.fiber.dispose()


async def start_and_stop(contender, times):
    for _ in range(times):
        async with contender(family := Family()) as (fire, _):
            family.check(heard := await fire(), 0)
        family.check(heard, 1)


@asynccontextmanager
async def swapping(contender):
    async def runner(times):
        for _ in range(times):
            family.db, family.stopped = Db(), 0
            await swap()
            family.check(await fire(), 1)

    async with contender(family := Family()) as (fire, swap):
        yield runner


async def rows() -> AsyncIterator[Row]:
    if sys.version_info < (3, 12):
        return
    async with on_asyncio(nullcontext(partial(start_and_stop, cordis))) as peer:
        work = "start and stop 1,000 users of a service"
        yield Row(work, partial(start_and_stop, ours), {"cordis-python": peer}, 2, units=PLUGINS)
    async with on_asyncio(swapping(cordis)) as peer, swapping(ours) as runner:
        yield Row("swap the provider of 1,000 plugins", runner, {"cordis-python": peer}, 1, units=PLUGINS)
