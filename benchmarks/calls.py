"""A checked tool call from JSON text, and a new process's first one, beside pydantic-ai."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial

from plugscope_api import Plugin, Tool

from .harness import Row, hosting

FIRST_CALL = """
import asyncio, sys
from plugscope import Host
from plugscope_api import Plugin, Tool

async def hello(input, call):
    return "hello"

@Plugin.define("bench")
async def plugin(ctx):
    await ctx.tool.transform(lambda tools: tools.add(Tool(name="hello", execute=hello)))

async def main():
    async with Host.open(plugins=[plugin]) as host:
        here = await host.location(".")
        assert (await here.tool.call("hello")).content == "hello"

asyncio.run(main())
"""


@dataclass
class Item:
    name: str
    quantity: int
    price: float


@dataclass
class Order:
    items: list[Item]


async def price_item(item: Item) -> str:
    return str(item.quantity * item.price)


async def price_order(order: Order) -> str:
    return str(sum(item.quantity * item.price for item in order.items))


async def call_row(here, work, function, data, expected, target):
    from pydantic_ai import FunctionToolset, RunContext, RunUsage, ToolCallPart
    from pydantic_ai.models.test import TestModel
    from pydantic_ai.tool_manager import ToolManager

    name, text = function.__name__, json.dumps(data)
    context = RunContext(deps=None, model=TestModel(), usage=RunUsage())
    manager = await ToolManager(FunctionToolset([function])).for_run_step(context)
    part = ToolCallPart(name, text)

    async def ours(times):
        for _ in range(times):
            assert (await here.tool.call(name, text)).content == expected

    async def theirs(times):
        for _ in range(times):
            assert await manager.handle_call(part) == expected

    return Row(work, ours, {"pydantic-ai": theirs}, target)


def process(script, folder):
    # With bytecode cached, as an installed package has it, and with the default store in a folder of our own.
    environment = {**os.environ, "XDG_DATA_HOME": folder, "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    async def runner(times):
        for _ in range(times):
            run()

    run = partial(subprocess.run, [sys.executable, "-c", script], cwd=folder, env=environment, check=True)
    run()
    return runner


async def rows() -> AsyncIterator[Row]:
    @Plugin.define("bench")
    async def plugin(ctx):
        def add(tools):
            for function, kind in ((price_item, Item), (price_order, Order)):

                async def execute(input, call, function=function):
                    return await function(input)

                tools.add(Tool(name=function.__name__, input=kind, execute=execute))

        await ctx.tool.transform(add)

    item = {"name": "bolt", "quantity": 2, "price": 0.5}
    async with hosting([plugin]) as (_, here):
        yield await call_row(here, "a checked tool call, small", price_item, item, "1.0", 2)
        order = {"items": [{**item, "name": f"bolt {number}"} for number in range(1000)]}
        yield await call_row(here, "a checked tool call, 1,000 records", price_order, order, "1000.0", 1.25)

    with tempfile.TemporaryDirectory() as folder:
        peer = {"importing pydantic_ai": process("import pydantic_ai", folder)}
        yield Row("new process: import, open a Host, call a tool", process(FIRST_CALL, folder), peer, 3, rounds=3)
