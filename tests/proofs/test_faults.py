"""Faults that other plugin systems have shipped, and that belong to no one part of ours."""

import anyio
import pytest

from plugscope_api import Context, ContextClosed, Plugin
from tests.agent.models.asking import served
from tests.agent.models.loopback import refuses, says
from tests.support import opened


async def test_ordinary_work_fires_every_hook_that_a_plugin_can_name(tmp_path):
    silent = set()

    @Plugin.define("test.listens")
    async def listens(ctx):
        for name in dir(Context):
            surface = getattr(ctx, name) if name.isalpha() else None
            for hook in getattr(surface, "points", ()):
                silent.add(both := (name, hook))
                await surface.hook(hook, lambda event, both=both: silent.discard(both))
        await ctx.permission.hook("evaluate", lambda event: setattr(event, "effect", "allow"))

    replies = refuses(429, retry_after="0"), says(calls=[("shell", {"command": "true"})]), says("Done")
    async with served(tmp_path, "openai-compatible", *replies, plugins=[listens]) as (_, here):
        assert len(silent) >= 14
        session = await here.session.create()
        await here.session.prompt(session.id, "Hi")
        await here.session.generate("Hi")
        await here.session.compact(session.id)
    assert silent == set()


async def test_a_task_of_a_replaced_version_is_cancelled_and_awaited_and_its_context_is_closed(tmp_path):
    wake, log, contexts = anyio.Event(), [], []

    async def sleeper():
        try:
            await wake.wait()
            log.append("woke")
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.01)
            log.append("ended")

    @Plugin.define("p")
    async def old(ctx):
        contexts.append(ctx)
        ctx.scope.spawn(sleeper)

    @Plugin.define("p")
    async def new(ctx):
        ctx.scope.defer(wake.set)

    async with opened(tmp_path, old) as (host, _):
        await host.register(new)
        assert log == ["ended"]
        with pytest.raises(ContextClosed):
            await contexts[0].storage.set("late", 1)
    assert log == ["ended"]
