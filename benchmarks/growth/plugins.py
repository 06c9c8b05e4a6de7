"""What grows with plugins: their number, their tools, Locations, events, storage and RPC."""

from contextlib import AsyncExitStack

import anyio
from attrs import frozen

from plugscope_api import Method, Plugin, Rpc, Tool, ToolProgress, UnknownTool
from plugscope_runtime import run

from .parts import count, holder, tool, tools, write_plugin
from .trial import CALLS


async def many_tools(trial):
    contexts = []
    async with trial.host(tools(trial.size), holder(contexts)) as host:
        with trial.timing("tools: open with n", trial.size):
            here = await host.location(trial.project)
        with trial.timing("tools: offer n", trial.size):
            assert count(await here.tool.offered(), "echo") == trial.size
        with trial.timing("tools: call one of n", CALLS):
            for number in range(CALLS):
                assert (await here.tool.call(f"echo{number}", {"text": "hi"})).content == "hi"
        with trial.timing("tools: suggest one of n for a wrong name", trial.size):
            assert isinstance((await run(here.tool.call("ecko1"))).failure(), UnknownTool)
        with trial.timing("tools: replay n", trial.size):
            await contexts[0].tool.reload()


async def functions(trial):
    def function(number):
        async def price(item: Item, count: int = 1) -> int:
            """The price of some items.

            Args:
                count: How many.
            """
            return item.price * count + number

        return price

    async def total(items: list[Item]) -> int:
        """The price of them all."""
        return sum(item.price for item in items)

    contexts, item = [], {"name": "pen", "price": 2}
    async with trial.location(holder(contexts)) as here:
        with trial.timing("functions: make and add n tools by Tool.of", trial.size):
            made = [Tool.of(function(number), name=f"price{number}") for number in range(trial.size)]
            await contexts[0].tool.transform(lambda editor: [editor.add(each) for each in (*made, Tool.of(total))])
        with trial.timing("functions: the first call of one of n", CALLS):
            for number in range(CALLS):
                assert (await here.tool.call(f"price{number}", {"item": item})).output == 2 + number
        with trial.timing("functions: a call with 10n records", trial.size):
            assert (await here.tool.call("total", {"items": [item] * 10 * trial.size})).output == 20 * trial.size


async def late_registrations(trial):
    contexts, fired, made = [], [], [tool(number) for number in range(trial.size)]
    async with trial.location(holder(contexts)) as here:
        [ctx] = contexts
        with trial.timing("late: add n tools, one by one", trial.size):
            added = [await ctx.tool.transform(lambda editor, each=each: editor.add(each)) for each in made]
        assert count(await here.tool.list(), "echo") == trial.size
        with trial.timing("late: add n hooks, one by one", trial.size):
            for _ in made:
                await ctx.tool.hook("execute.before", fired.append)
        await here.tool.call("echo0", {"text": "hi"})
        assert len(fired) == trial.size
        with trial.timing("late: dispose of one tool of n", 10):
            for registration in added[:10]:
                await registration.dispose()
        assert count(await here.tool.list(), "echo") == trial.size - 10


async def sdk_plugins(trial):
    contexts = []

    def giving(each):
        @Plugin.define(f"bench.{each.id}")
        async def plugin(ctx):
            contexts.append(ctx)
            await ctx.tool.transform(lambda editor: editor.add(each))
            await ctx.tool.hook("execute.before", lambda event: None)

        return plugin

    def reading(each):
        @Plugin.define(f"bench.reads.{each.id}")
        async def plugin(ctx):
            await ctx.tool.transform(lambda editor: editor.add(each))
            assert await ctx.tool.get(each.id) is each

        return plugin

    made = [tool(number) for number in range(trial.size + 10)]
    async with trial.host(*map(giving, made[10:])) as host:
        with trial.timing("plugins: open with n", trial.size):
            here = await host.location(trial.project)
        with trial.timing("plugins: register one more, beside n", 10):
            for each in made[:10]:
                await host.register(giving(each))
        with trial.timing("plugins: subscribe and stop, beside n", CALLS):
            for _ in range(CALLS):
                (await contexts[0].event.subscribe(ToolProgress)).close()
        with trial.timing("plugins: list n", trial.size):
            assert count(await here.plugin.list(), "bench.") == len(made)
    async with trial.host(*map(reading, made[10:])) as host:
        with trial.timing("plugins: open with n that each read the tools", trial.size):
            here = await host.location(trial.project)
        assert count(await here.tool.list(), "echo") == trial.size


async def file_plugins(trial):
    for number in range(trial.size):
        write_plugin(trial, number)
    async with trial.host() as host:
        with trial.timing("file plugins: open with n", trial.size):
            here = await host.location(trial.project)
        assert count(await here.tool.list(), "say") == trial.size
        write_plugin(trial, 0, "the second")
        with trial.timing("file plugins: reload one, beside n", 1):
            await here.plugin.refresh()
        assert (await here.tool.call("say0")).content == "the second"


async def locations(trial):
    for number in range(trial.size):
        trial.write(f"{number}/plugscope.json", {"agents": {"own": {"description": str(number)}}})
    async with AsyncExitStack() as stack:
        host = await stack.enter_async_context(trial.host(watch=True))
        with trial.timing("Locations: open n, watched", trial.size):
            opened = [await host.location(trial.project / str(number)) for number in range(trial.size)]
        assert (await opened[7].agent.get("own")).description == "7"
        with trial.timing("Locations: register a plugin in n", trial.size):
            assert len(await host.register(tools(1))) == trial.size
        with trial.timing("Locations: call a tool in each of n", trial.size):
            for here in opened:
                assert (await here.tool.call("echo0", {"text": "hi"})).content == "hi"
        with trial.timing("Locations: close n", trial.size):
            await stack.aclose()


async def events(trial):
    async def report(input, call):
        for number in range(CALLS):
            call.progress(str(number))
        return "done"

    heard, all_heard, contexts = [], anyio.Event(), []

    def hear(event):
        heard.append(event.message)
        if len(heard) == CALLS * trial.size:
            all_heard.set()

    async with trial.location(holder(contexts)) as here:
        [ctx] = contexts
        await ctx.tool.transform(lambda editor: editor.add(Tool(name="report", execute=report)))
        streams = [await here.event.subscribe(ToolProgress) for _ in range(trial.size)]
        with trial.timing("events: 100 to each of n streams", CALLS * trial.size):
            await here.tool.call("report")
            for stream in streams:
                stream.close()
                assert [event.message async for event in stream] == [*map(str, range(CALLS))]
        for _ in range(trial.size):
            await ctx.event.subscribe(ToolProgress, hear)
        with trial.timing("events: 100 to each of n handlers", CALLS * trial.size):
            await here.tool.call("report")
            await all_heard.wait()


async def storage(trial):
    contexts, keys = [], [f"key/{number:06}" for number in range(trial.size)]
    async with trial.location(holder(contexts), store=trial.folder / "store.db"):
        values = contexts[0].storage
        with trial.timing("storage: set n keys at once, on a file", trial.size):
            async with anyio.create_task_group() as writers:
                for key in keys:
                    writers.start_soon(_awaited, values.set(key, {"name": key}))
        with trial.timing("storage: get one of n", 10 * CALLS):  # fewer are lost in the noise of waking a thread
            for key in keys[-10 * CALLS :]:
                assert await values.get(key) == {"name": key}
        with trial.timing("storage: scan n, by pages", trial.size):
            seen = []
            while page := await values.scan("key/", after=seen[-1] if seen else None):
                seen += [key for key, _ in page]
        assert seen == keys
        with trial.timing("storage: scan a prefix of 10, among n", CALLS):
            for _ in range(CALLS):
                assert len(await values.scan(keys[-1][:-1])) == 10
        with trial.timing("storage: update one key from n/20 tasks", trial.size // 20):
            async with anyio.create_task_group() as writers:
                for _ in range(trial.size // 20):
                    writers.start_soon(_awaited, values.update("total", lambda total: total + 1, default=0))
        assert await values.get("total") == trial.size // 20


async def _awaited(effect):
    await effect


@frozen
class Item:
    name: str
    price: int


class Shop(Rpc, id="bench.shop"):
    one = Method(Item, Item)
    many = Method(list[Item], list[Item])


async def rpc(trial):
    @Plugin.define("bench.shop")
    async def plugin(ctx):
        await ctx.rpc.register(Shop, Shop.one.by(lambda item, call: item), Shop.many.by(lambda items, call: items))

    items = [Item(f"item{number}", number) for number in range(trial.size)]
    async with trial.location(plugin) as here:
        shop = here.rpc.client(Shop)
        with trial.timing("RPC: n calls", trial.size):
            for item in items:
                assert await shop.one(item) == item
        with trial.timing("RPC: a call with n records, and back", trial.size):
            answer = await shop.many(items)
        assert answer == items


USUAL_SIZES = {
    many_tools: 100,
    functions: 100,
    late_registrations: 100,
    sdk_plugins: 100,
    file_plugins: 30,
    locations: 100,
    events: 100,
    storage: 1000,
    rpc: 1000,
}
