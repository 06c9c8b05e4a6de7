"""Calls between plugins, and from the embedder."""

from itertools import count

import anyio
import pytest
from attrs import field, frozen

from plugscope_api import Method, Plugin, Rpc, RpcError, RpcInvalid, RpcUnavailable, Signal
from plugscope_runtime import run
from tests.support import opened, status


@frozen
class Pair:
    a: int
    b: int


@frozen
class Limit:
    most: int


class Calc(Rpc, id="calc"):
    add = Method(Pair, int, errors={"overflow": Limit})
    added = Signal(Pair)


def serving(handler, id="server", servers=None):
    @Plugin.define(id)
    async def plugin(ctx):
        server = await ctx.rpc.register(Calc, Calc.add.by(handler))
        if servers is not None:
            servers.append(server)

    return plugin


def add(pair, call):
    if pair.a + pair.b > 100:
        raise RpcError("overflow", Limit(100))
    return pair.a + pair.b


async def test_a_typed_client_gets_outputs_and_named_errors(tmp_path):
    async with opened(tmp_path, serving(add)) as (_, here):
        calc = here.rpc.client(Calc)
        assert await calc.add(Pair(1, 2)) == 3
        error = (await run(calc.add(Pair(100, 1)))).failure()
        assert (error.name, error.data) == ("overflow", Limit(100))
        assert await here.rpc.call("calc", "add", {"a": 2, "b": 2}) == 4
        assert (await here.rpc.list())[0].methods["add"]["output"] == {"type": "integer"}


async def test_a_plugin_can_call_an_earlier_one_in_setup_with_classes_of_its_own(tmp_path):
    seen = []

    class Theirs(Rpc, id="calc"):
        add = Method({"type": "object"}, float)

    @Plugin.define("client")
    async def client(ctx):
        seen.append(await ctx.rpc.client(Theirs, caller="me").add({"a": 1, "b": 1}))

    async with opened(tmp_path, serving(lambda pair, call: seen.append(call.caller) or 2), client):
        assert seen == ["me", 2.0]


async def test_input_output_and_errors_are_all_checked(tmp_path):
    def misbehave(pair, call):
        if pair.a:
            raise RpcError("overflow", "lots") if pair.a == 1 else RpcError("other")
        return "three"

    async with opened(tmp_path, serving(misbehave)) as (_, here):
        for a, message in (("x", r"input.*\$\.a"), (0, "output"), (1, "error overflow"), (2, "not among its errors")):
            with pytest.raises(RpcInvalid, match=message):
                await here.rpc.call("calc", "add", {"a": a, "b": 0})
        with pytest.raises(RpcUnavailable, match="Did you mean 'add'"):
            await here.rpc.call("calc", "ad")


async def test_the_newest_registration_serves_and_a_running_call_ends_on_its_own_handler(tmp_path):
    entered, release, results = anyio.Event(), anyio.Event(), []

    async def slow(pair, call):
        entered.set()
        await release.wait()
        return 1

    async def call():
        results.append(await calc.add(Pair(0, 0)))

    async with opened(tmp_path, serving(add, "first"), serving(slow, "second")) as (host, here):
        calc = here.rpc.client(Calc)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(call)
            await entered.wait()
            await host.register(serving(lambda pair, call: 2, "first"))
            await call()
            release.set()
        assert results == [2, 1]
        await host.unregister("first")
        await host.unregister("second")
        with pytest.raises(RpcUnavailable):
            await call()


async def test_events_are_checked_and_come_only_from_the_registration_that_serves(tmp_path):
    servers = []
    async with opened(tmp_path, serving(add, "old", servers), serving(add, "new", servers)) as (_, here):
        async with await here.rpc.client(Calc).added() as added:
            await servers[0].emit(Calc.added, Pair(0, 0))
            await servers[1].emit(Calc.added, Pair(1, 1))
            assert await anext(added) == Pair(1, 1)
        with pytest.raises(RpcInvalid):
            await servers[1].emit(Calc.added, {"a": 1})


async def test_a_missing_handler_fails_setup(tmp_path):
    @Plugin.define("p")
    async def plugin(ctx):
        await ctx.rpc.register(Calc)

    async with opened(tmp_path, plugin) as (_, here):
        assert "see add" in str((await status(here, "p")).failure)


async def test_a_field_that_no_constructor_takes_is_the_servers_to_set(tmp_path):
    @frozen
    class Ticket:
        number: int = field(init=False, factory=count().__next__)

    class Desk(Rpc, id="desk"):
        echo = Method(Ticket, Ticket)

    @Plugin.define("desk")
    async def desk(ctx):
        await ctx.rpc.register(Desk, Desk.echo.by(lambda ticket, call: ticket))

    async with opened(tmp_path, desk) as (_, here):
        assert (await here.rpc.client(Desk).echo({"number": 99})).number == 0
