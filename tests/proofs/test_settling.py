"""Every call that has a stored result settles once, wherever its turn is cancelled."""

from collections import Counter

import anyio

from plugscope_api import Plugin, ToolReply
from plugscope_runtime.testing import cancellation_sweep
from tests.agent.sessions.fakes import Fake, use
from tests.support import giving, opened, saying


async def test_a_call_with_a_stored_result_settles_once_wherever_its_turn_is_cancelled(tmp_path):
    settled, statuses = Counter(), set()

    async def note(event):
        await anyio.lowlevel.checkpoint()
        settled[event.session_id, event.id] += 1

    async def watcher(ctx):
        await ctx.tool.hook("execute.settled", note)

    async def reply(request):
        return "done" if request.messages[-1].role == "tool" else [use("say", id="a"), use("say", id="b")]

    async def program():
        await here.session.prompt((await here.session.create()).id, "Go")

    plugins = Fake(*[reply] * 1000).plugin, giving(saying("hi")), Plugin.define("watcher")(watcher)
    async with opened(tmp_path, *plugins, store=tmp_path / "store.db") as (_, here):
        await program()
        await cancellation_sweep(program)
        stored = Counter()
        for session in await here.session.list():
            results = [part for each in await here.session.messages(session.id) for part in each.parts]
            for result in (part for part in results if isinstance(part, ToolReply)):
                stored[session.id, result.id] += 1
                statuses.add(result.status)
    assert settled == stored
    assert statuses == {"completed", "cancelled"}
