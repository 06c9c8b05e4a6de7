from typing import Any, Never, assert_type

from attrs import frozen

from plugscope import Host
from plugscope_api import Context, Plugin, Tool, ToolCall, ToolError, ToolResult
from plugscope_runtime import Gen, Need, Scope, effect, need, succeed

from .world import Clock, Db, clock


@frozen
class Receipt:
    cents: int


def plain(cents: int) -> Receipt:
    return Receipt(cents)


async def awaited(cents: int, call: ToolCall) -> Receipt:
    return Receipt(cents)


async def wrapped(cents: int) -> ToolResult[Receipt]:
    return ToolResult("Refunded", Receipt(cents))


@effect
def scoped(cents: int) -> Gen[Receipt, ToolError, Scope]:
    return (yield from succeed(Receipt(cents)))


@effect
def free(cents: int) -> Gen[Receipt]:
    return (yield from succeed(Receipt(cents)))


@effect
def needy(cents: int) -> Gen[Receipt, ToolError, Need[Db] | Scope]:
    yield from need(Db)
    return Receipt(cents)


class Shop:
    def timed(self, cents: int) -> Gen[Receipt, Never, Need[Clock]]:
        yield from need(Clock)
        return Receipt(cents)


assert_type(Tool.of(plain), Tool[Any, Receipt])
assert_type(Tool.of(awaited, name="refund", timeout=5, resources=lambda input: [input.cents]), Tool[Any, Receipt])
assert_type(Tool.of(wrapped), Tool[Any, Receipt])
assert_type(Tool.of(scoped), Tool[Any, Receipt])
assert_type(Tool.of(free), Tool[Any, Receipt])
Tool.of(plain, timeuot=5)  # refused: of


@Plugin.define("shop", layer=clock)
def shop(ctx: Context) -> Gen[None, Never, Need[Db] | Need[Clock]]:
    refund, timed = (yield from Tool.of(needy)), (yield from Tool.of(Shop().timed))
    assert_type(refund, Tool[Any, Receipt])
    yield from ctx.tool.transform(lambda tools: tools.add(refund))
    yield from ctx.tool.transform(lambda tools: tools.add(timed))


@Plugin.define("careless")
def careless(ctx: Context) -> Gen[None, Never, Need[Clock]]:
    yield from Tool.of(needy)  # refused: Db
    yield from ctx.tool.transform(lambda tools: tools.add(Tool.of(needy)))  # refused: Db


Host.open(plugins=[shop])  # refused: Db


async def direct(input: Receipt, call: ToolCall) -> Receipt:
    return input


def counted(input: Receipt, call: ToolCall) -> int:
    return input.cents


assert_type(Tool(name="direct", input=Receipt, output=Receipt, execute=direct), Tool[Receipt, Receipt])
assert_type(Tool(name="counted", input=Receipt, output=int, execute=counted), Tool[Receipt, int])
Tool(name="shape", execute=plain)  # refused: execute
