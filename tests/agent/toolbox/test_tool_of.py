"""Tools made from plain functions."""

from __future__ import annotations

import threading
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import pydantic
import pytest
from attrs import frozen
from msgspec import Meta

from plugscope_api import File, InvalidInput, InvalidOutput, Plugin, Tool, ToolCall, ToolError, ToolResult
from plugscope_runtime import Gen, Need, effect, layer, need
from tests.agent.sessions.fakes import Fake
from tests.support import giving, opened, status


@frozen
class Receipt:
    cents: int


class Speed(Enum):
    SLOW = "slow"


class Address(pydantic.BaseModel):
    city: str
    speed: Speed = Speed.SLOW


class Rates:
    def double(self, cents: int) -> int:
        return 2 * cents


async def test_plain_async_and_effect_functions_and_methods_are_tools(tmp_path):
    def plain(cents: int, /, call: ToolCall, *, times: int = 1) -> Receipt:
        assert threading.current_thread() is not threading.main_thread() and call.caller == "ann"
        return Receipt(cents * times)

    async def awaited(call: ToolCall, cents: int) -> ToolResult[Receipt]:
        return ToolResult(f"for {call.caller}", Receipt(cents))

    @effect
    def priced(cents: int) -> Gen[Receipt, ToolError, Need[Rates]]:
        assert threading.current_thread() is threading.main_thread()
        return Receipt((yield from need(Rates)).double(cents))

    @Plugin.define("shop", layer=layer(Rates).value(Rates()))
    def shop(ctx):
        tools = [Tool.of(plain), Tool.of(awaited), (yield from Tool.of(priced)), Tool.of(Rates().double, namespace="r")]
        yield from ctx.tool.transform(lambda editor: [*map(editor.add, tools)])

    async with opened(tmp_path, shop) as (_, here):
        names = ("plain", "awaited", "priced", "r_double")
        results = [await here.tool.call(name, {"cents": 5}, caller="ann") for name in names]
        assert [each.output for each in results] == [Receipt(5), Receipt(5), Receipt(10), 10]
        assert [each.content for each in results] == ['{"cents":5}', "for ann", '{"cents":10}', "10"]
        for wrong in ({}, {"cents": "5"}, {"cents": 5, "call": 1}):
            with pytest.raises(InvalidInput):
                await here.tool.call("plain", wrong)


GOOGLE = "Refund it.\n\nNot twice.\n\nArgs:\n    order: The order.\n    cents (int): How much.\n"
SPHINX = "Refund it.\n\nNot twice.\n\n:param order: The order.\n:param int cents: How much.\n"
NUMPY = "Refund it.\n\nNot twice.\n\nParameters\n----------\norder : int\n    The order.\ncents\n    How much.\n"


@pytest.mark.parametrize("docstring", [GOOGLE, SPHINX, NUMPY], ids=["google", "sphinx", "numpy"])
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_docstring_describes_the_tool_and_its_arguments(tmp_path, docstring):
    def refund(order: int, cents: int = 100, why: Annotated[str, "The reason."] = "") -> None: ...

    refund.__doc__ = docstring
    async with opened(tmp_path, giving(Tool.of(refund)), (fake := Fake()).plugin) as (_, here):
        await here.session.prompt((await here.session.create()).id, "Go")
    [spec] = [each for each in fake.requests[0].tools if each.id == "refund"]
    assert spec.description == "Refund it.\n\nNot twice."
    assert spec.input["required"] == ["order"]
    assert spec.input["properties"] == {
        "order": {"description": "The order.", "type": "integer"},
        "cents": {"description": "How much.", "type": "integer", "default": 100},
        "why": {"description": "The reason.", "type": "string", "default": ""},
    }


def test_no_part_of_a_docstring_is_lost_but_its_list_of_arguments():
    def find(text: str) -> str:
        """Find it.

        Args:
            text: What.

        Returns:
            The place.

        Note:
            It is slow.

        Examples:
            find("a")
        """

    description = Tool.of(find).description
    assert [each in description for each in ("The place", "It is slow", 'find("a")', "What")] == [1, 1, 1, 0]


async def test_arguments_are_built_and_checked_as_their_types_say(tmp_path):
    def ship(to: list[Address], paid: Receipt | None, n: Annotated[int, Meta(gt=0)] = 1, at: Path = Path("a")):
        return [to[0].speed is Speed.SLOW, paid.cents, at.name]

    def marked(n: Annotated[int, pydantic.Field(gt=0)], how: Literal["a", "b"] = "a") -> list[Address]:
        return [Address(city=how * n)]

    def scoped(tenant: str, text: str) -> str:
        return f"{tenant}: {text}"

    def scan() -> File:
        return File("text/csv", b"a,b")

    tools = Tool.of(ship), Tool.of(marked), Tool.of(partial(scoped, tenant="acme")), Tool.of(scan)
    async with opened(tmp_path, giving(*tools)) as (_, here):
        order = {"to": [{"city": "Oslo"}], "paid": {"cents": 1}}
        assert (await here.tool.call("ship", order)).output == [True, 1, "a"]
        assert (await here.tool.call("marked", {"n": 2})).content == '[{"city":"aa","speed":"slow"}]'
        assert (await here.tool.call("scoped", {"text": "hi"})) == ToolResult("acme: hi", "acme: hi")
        assert (await here.tool.call("scan")).files == (File("text/csv", b"a,b"),)
        for name, wrong in [
            ("ship", order | {"n": 0}),
            ("ship", order | {"to": [{"town": "Oslo"}]}),
            ("marked", {"n": 0}),
            ("scoped", {"text": "hi", "tenant": "other"}),
        ]:
            with pytest.raises(InvalidInput):
                await here.tool.call(name, wrong)


def test_what_cannot_be_described_is_refused_with_the_way_out():
    class Local: ...

    def untyped(order): ...
    def spread(*orders: int): ...
    def hidden(order: Local): ...
    def mixed(a: Annotated[int, Meta(gt=0)], b: Annotated[int, pydantic.Field(gt=0)]): ...
    async def streaming(order: int):
        yield order

    for fn, message in [
        (untyped, "`order` has no type"),
        (spread, "Name each argument"),
        (hidden, "in the type of `order`, name 'Local' is not defined"),
        (mixed, "the one or the other"),
        (streaming, "plain `yield`"),
        (Rates.double, "not bound"),
        (lambda: "", "give `name=`"),
        ("refund", "takes a function"),
    ]:
        with pytest.raises(TypeError, match=message):
            Tool.of(fn)


async def test_any_tool_may_return_its_declared_output_and_nothing_else(tmp_path):
    tool = Tool(name="echo", input={"type": "object"}, output=Receipt, execute=lambda input, call: input["it"])
    async with opened(tmp_path, giving(tool)) as (_, here):
        assert (await here.tool.call("echo", {"it": {"cents": 1}})).content == '{"cents":1}'
        for wrong in ({"cents": "1"}, "text", None):
            with pytest.raises(InvalidOutput):
                await here.tool.call("echo", {"it": wrong})


async def test_a_function_of_the_wrong_shape_is_refused_when_it_is_added(tmp_path):
    def two(order: int, cents: int): ...
    def one(city: str, call: ToolCall): ...
    def swapped(call: ToolCall, input): ...
    def undeclared(input: Receipt, call): ...
    def named(city, speed): ...

    tools = [Tool(name=fn.__name__, execute=fn) for fn in (two, one, swapped, undeclared)]
    tools.append(Tool(name="named", input=Address, execute=named))
    async with opened(tmp_path, *(giving(tool, id=tool.id) for tool in tools)) as (_, here):
        for tool in tools:
            assert f"`Tool.of({tool.id})`" in str((await status(here, tool.id)).failure)
