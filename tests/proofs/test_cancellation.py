"""Cancels the Host's main jobs at each of their suspensions, in every way, and looks at what is left."""

import sys
from collections import Counter

import anyio
from anyio.lowlevel import checkpoint

from plugscope import Timeouts
from plugscope_api import Plugin, Tool, ToolReply, ToolUse
from plugscope_runtime import Scope
from plugscope_runtime.testing import cancellation_sweep
from tests.proofs.world import BARE
from tests.support import giving, opened, saying, write

FILE = """
from plugscope_api import Plugin

@Plugin.define("file")
async def plugin(ctx): ...
"""


def holding(recorder, id, *, broken=False, exclusive=False):
    """A plugin that acquires a resource, and suspends wherever it can."""

    @Plugin.define(id, exclusive=exclusive)
    async def plugin(ctx):
        resource = recorder.acquire(id, owner=ctx)

        async def release():
            await checkpoint()
            resource.release()

        ctx.scope.defer(release)
        await ctx.background(anyio.sleep_forever)
        await checkpoint()
        assert not broken

    return plugin


def watching(begun, settled):
    @Plugin.define("witness")
    async def plugin(ctx):
        async def before(event):
            begun[event.id] += 1
            await checkpoint()

        async def at_the_end(event):
            await checkpoint()
            settled[event.id] += 1

        await ctx.tool.hook("execute.before", before)
        await ctx.tool.hook("execute.after", lambda event: checkpoint())
        await ctx.tool.hook("execute.settled", at_the_end)

    return plugin


async def test_opening_and_closing_leave_nothing_wherever_they_are_cancelled(tmp_path):
    write(tmp_path / ".plugscope/plugins/file.py", FILE)
    finders, modules = [*sys.meta_path], {*sys.modules}

    async def program(recorder):
        async with opened(tmp_path, holding(recorder, "a"), holding(recorder, "b", broken=True), config=BARE):
            pass

    assert await cancellation_sweep(program) > 10
    assert sys.meta_path == finders
    assert not [name for name in {*sys.modules} - modules if name.startswith("plugscope_files.")]


async def test_closing_over_running_work_leaves_nothing_wherever_it_is_cancelled(tmp_path):
    begun, settled = Counter(), Counter()

    async def program(recorder):
        entered = anyio.Event()

        async def endless(input, call):
            call.scope.defer(recorder.acquire("call").release)
            entered.set()
            await anyio.sleep_forever()

        @Plugin.define("caller")
        async def caller(ctx):
            await ctx.background(lambda: ctx.tool.call("endless"))

        plugins = watching(begun, settled), giving(Tool(name="endless", execute=endless)), caller
        async with opened(tmp_path, *plugins, config=BARE, timeouts=Timeouts(grace=0)):
            await entered.wait()

    assert await cancellation_sweep(program) > 10
    assert begun == settled


async def test_a_replacement_ends_whole_wherever_its_caller_is_cancelled(tmp_path):
    async with opened(tmp_path, config=BARE) as (host, here):

        async def program(recorder):
            try:
                for flags in {}, {}, {"exclusive": True}, {"exclusive": True, "broken": True}:
                    await host.register(holding(recorder, "p", **flags))
            finally:
                async with Scope() as shelter:  # which a cancellation waits for
                    shelter.defer(check, recorder)

        async def check(recorder):
            await host.settled()
            assert [plugin.state for plugin in await here.plugin.list() if plugin.id == "p"] == ["active"]
            assert [thing.name for thing in recorder.alive() if thing.kind == "resource"] == ["p"]
            await host.unregister("p")
            await host.settled()

        assert await cancellation_sweep(program) > 10


async def test_a_call_settles_once_and_lets_go_wherever_it_is_cancelled(tmp_path):
    begun, settled, recorders = Counter(), Counter(), []

    async def outer(input, call):
        call.scope.defer(recorders[-1].acquire("call").release)
        call.scope.defer(checkpoint)
        await checkpoint()
        return (await call.tool("say")).content

    plugins = watching(begun, settled), giving(Tool(name="outer", execute=outer), saying("hi"))
    async with opened(tmp_path, *plugins) as (host, here):

        async def program(recorder):
            recorders.append(recorder)
            assert (await here.tool.call("outer")).content == "hi"

        assert await cancellation_sweep(program) > 10
        assert begun == settled and {*settled.values()} == {1}
        assert await host.evict(here)  # so no lease was left


async def test_every_call_of_a_step_has_one_result_and_the_session_goes_on_wherever_it_is_cancelled(tmp_path):
    begun, settled, sessions = Counter(), Counter(), []
    write(tmp_path / "two.json", {"steps": [{"tool_calls": [{"tool": "say", "input": {}}] * 2}, {"text": "done"}]})
    async with opened(tmp_path, watching(begun, settled), giving(saying("hi"))) as (host, here):

        async def program(recorder):
            sessions.append(session := await here.session.create())
            assert (await here.session.prompt(session.id, "Go", model="script/two.json")).text == "done"

        await program(None)  # the store starts on first use, and rightly outlives the program
        assert await cancellation_sweep(program) > 10
        assert begun == settled and {*settled.values()} == {1}
        for session in sessions:
            parts = [part for message in await here.session.messages(session.id) for part in message.parts]
            calls = [part.id for part in parts if isinstance(part, ToolUse)]
            assert calls == [part.id for part in parts if isinstance(part, ToolReply)]
            assert (await here.session.prompt(session.id, "Again", model="script/two.json")).text == "done"
        assert await host.evict(here)
