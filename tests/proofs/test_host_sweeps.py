"""Rounds and the call path keep their promises whichever step fails, and in any order."""

from collections import Counter
from contextlib import suppress
from functools import partial

import anyio
import pytest
from anyio.lowlevel import checkpoint
from returns.result import Success

from plugscope_api import Plugin, Tool, ToolError
from plugscope_runtime import acquire, layer
from plugscope_runtime.testing import InjectedFailure, Resource, failure_sweep, schedule_sweep
from tests.proofs.test_cancellation import watching
from tests.proofs.world import BARE
from tests.support import opened, write

SWEEPS = pytest.mark.parametrize(
    "sweep", [failure_sweep, partial(schedule_sweep, runs=30)], ids=["failure", "schedule"]
)

FILE = """
from plugscope_api import Plugin

@Plugin.define("file")
async def plugin(ctx):
    ctx.scope.defer(int, %d)
"""


def version(recorder, name, broken, *, exclusive=False):
    """A plugin whose tool needs its resource, and gives the name of its version."""

    async def release(resource):
        await checkpoint()
        resource.release()

    async def get():
        await checkpoint()
        return recorder.acquire(name, owner=object())

    @Plugin.define("p", exclusive=exclusive, layer=layer(Resource).build(acquire(get, release)))
    async def plugin(ctx):
        async def which(input, call):
            call.scope.defer(checkpoint)
            await checkpoint()
            if ctx.service(Resource).released:
                broken.append(f"a call met the closed resource of {name}")
            return name

        await ctx.background(anyio.sleep_forever)
        await ctx.tool.transform(lambda tools: tools.add(Tool(name="which", execute=which)))

    return plugin


@SWEEPS
async def test_each_round_lands_whole_or_not_at_all(sweep, tmp_path):
    async def program(recorder):
        broken, serving = [], None
        file = write(tmp_path / ".plugscope/plugins/file.py", FILE % 1)
        async with opened(tmp_path, config=BARE) as (host, here):
            for name, exclusive in ("1", False), ("2", False), ("3", True), ("4", True):
                outcome = (await host.register(version(recorder, name, broken, exclusive=exclusive)))[here.ref]
                serving = name if isinstance(outcome, Success) else serving
                await host.settled()
                assert [each.name for each in recorder.alive() if each.kind == "resource"] == [*filter(None, [serving])]
                assert ("which" in [tool.id for tool in await here.tool.list()]) == bool(serving)
            write(file, FILE % 2)
            await here.plugin.refresh()

    assert await sweep(program) > 10


@SWEEPS
async def test_each_call_settles_once_on_a_live_version_while_that_is_replaced(sweep, tmp_path):
    async def program(recorder):
        begun, settled, broken = Counter(), Counter(), []
        async with opened(tmp_path, watching(begun, settled), version(recorder, "1", broken), config=BARE) as (
            host,
            here,
        ):

            async def caller():
                seen = []
                for _ in range(3):
                    with suppress(ToolError, InjectedFailure):
                        seen.append((await here.tool.call("which")).content)
                assert seen == sorted(seen)

            async def replace():
                for name, exclusive in ("2", False), ("3", True):
                    await host.register(version(recorder, name, broken, exclusive=exclusive))

            async with anyio.create_task_group() as group:
                for job in caller, caller, replace:
                    group.start_soon(job)
        assert not broken and begun == settled and {*settled.values()} <= {1}

    assert await sweep(program) > 10
