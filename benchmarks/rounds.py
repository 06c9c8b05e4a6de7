"""One small change beside 1,000 plugins, compared with the same beside 100. Each has a transform and a hook."""

import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from attrs import frozen

from plugscope_api import TOOLS, Domain, HookPoint, Plugin, Tool

from .harness import Row, clock, hosting, kernel

POINT = HookPoint("point", list)


@frozen
class Page:
    id: str


PAGES = Domain("page", Page)


def tool(id):
    return Tool(name=id, execute=lambda input, call: id)


KINDS = {
    "Kernel": (kernel, PAGES, Page),
    "Host": (partial(hosting, config={"plugins": ["-plugscope.codemode"]}), TOOLS, tool),
    "Host with Code Mode": (hosting, TOOLS, tool),  # its transform lists all the tools, so it runs on every change
}


@asynccontextmanager
async def changing(opened, domain, make, size):
    """Gives a Runner for each change. All are made halfway through the ranks, but for a new plugin, which is last."""
    contexts, records, numbers = {}, {}, itertools.count()

    def plugin(id):
        record = records[id] = make(id)

        async def setup(ctx):
            contexts[id] = ctx
            await ctx.domain(domain).transform(lambda editor: editor.add(record))
            await ctx.hook(POINT, lambda heard: heard.append(id))

        return Plugin.define(id)(setup)

    async def register():
        new = plugin(id := f"new{next(numbers)}")
        began = clock()
        await running.register(new)
        assert await reader.get(id) is records[id]
        seconds = clock() - began
        await running.unregister(id)
        del contexts[id], records[id]
        return seconds

    async def replace():
        new = plugin(middle)
        began = clock()
        await running.register(new)
        assert await reader.get(middle) is records[middle]
        return clock() - began

    async def dispose():
        record = make("late")
        registration = await contexts[middle].domain(domain).transform(lambda editor: editor.add(record))
        assert await reader.get("late") is record
        began = clock()
        await registration.dispose()
        assert await reader.get("late") is None
        return clock() - began

    def repeated(change):
        async def runner(times):
            return sum([await change() for _ in range(times)])

        return runner

    async with opened([plugin(f"p{number}") for number in range(size)]) as (running, here):
        reader, middle = here.domain(domain), f"p{size // 2}"
        changes = {"register a plugin": register, "replace a plugin": replace, "dispose of a transform": dispose}
        yield {work: repeated(change) for work, change in changes.items()}
        assert await here.fire(POINT, []) == [*records]


async def rows() -> AsyncIterator[Row]:
    for name, kind in KINDS.items():
        async with changing(*kind, 1000) as large, changing(*kind, 100) as small:
            for work in large:
                yield Row(f"{work} beside 1,000, in a {name}", large[work], {"beside 100": small[work]}, 0.5)
