"""python -X tracemalloc -m benchmarks.memory

What Locations keep after a collection: idle ones, and ones that have been evicted. Tracing begins with the process,
or a table of the interpreter's that happens to be rebuilt would count as new.
"""

import asyncio
import gc
import tempfile
import tracemalloc

from plugscope_api import HookPoint, Plugin

from .harness import hosting, kernel

POINT = HookPoint("point", list)


@Plugin.define("small")
async def small(ctx):
    await ctx.hook(POINT, lambda heard: heard.append("small"))


@Plugin.define("large")
async def large(ctx):
    ballast = bytearray(10 * 2**20)
    await ctx.hook(POINT, lambda heard: heard.append(len(ballast)))


async def measure(work, opened, count, *, hooks=1, evict=False, journal=False):
    async def visit(number):
        here = await running.location(directory, workspace=str(number))
        if journal:
            await running.journal(here).after(0)
        assert len(await here.fire(POINT, [])) == hooks
        if evict:
            assert await running.evict(here)

    async def usage():
        await running.settled()
        await asyncio.sleep(1)  # journals write in batches
        gc.collect()
        return tracemalloc.get_traced_memory()[0], len(asyncio.all_tasks())

    with tempfile.TemporaryDirectory() as directory:
        async with opened as (running, _):
            for number in range(-min(count, 200), 0):  # until the interpreter's own tables have grown
                await visit(number)
            before = await usage()
            for number in range(count):
                await visit(number)
            size, tasks = (now - then for now, then in zip(await usage(), before, strict=True))
    each = size / count / 1000
    print(f"{count:,} {work}: {size / 2**20:,.2f} MiB, {each:,.1f} KB each, {tasks} tasks", flush=True)


async def main():
    await measure("idle Locations of a Kernel", kernel(), 200, hooks=0)
    await measure("idle Locations of a Kernel, with one plugin", kernel([small]), 200)
    await measure("idle Locations of a Host", hosting([small]), 30)
    await measure("evicted Locations of a Host, whose plugin holds 10 MiB", hosting([large]), 30, evict=True)
    await measure("evicted Locations of a Host, with journals", hosting([small]), 30, evict=True, journal=True)
    await measure("evicted Locations of a Kernel, with journals", kernel([small]), 2000, evict=True, journal=True)


if __name__ == "__main__":
    if not tracemalloc.is_tracing():
        raise SystemExit(__doc__)
    asyncio.run(main())
