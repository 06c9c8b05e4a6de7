"""Where two things happen at once: closing and replacing, events and stopping, an edit and its undoing."""

import os
import sys

import anyio
import pytest
from attrs import frozen
from returns.result import Success

from plugscope import Host, Timeouts
from plugscope_api import (
    Agent,
    Blocked,
    Denied,
    DomainChanged,
    HookPoint,
    HostClosed,
    Plugin,
    PluginDefect,
    Rule,
    Tool,
    ToolProgress,
    Unchanged,
)
from tests.support import giving, opened, saying, status, until, until_collected, write

SAYING = """
from plugscope_api import Plugin, Tool

@Plugin.define("file")
async def plugin(ctx):
    assert not ctx.options.get("broken")

    async def say(input, call):
        return {!r}

    await ctx.tool.transform(lambda tools: tools.add(Tool(name="say", execute=say)))
"""


@frozen
class Ping:
    pass


PING = HookPoint("ping", Ping)


async def report(input, call):
    for number in range(3):
        call.progress(str(number))
    return "done"


def listening(heard):
    @Plugin.define("listener")
    async def plugin(ctx):
        async def hear(event):
            await anyio.sleep(0.001)
            heard.append(event.message)

        await ctx.event.subscribe(ToolProgress, hear)

    return plugin


async def test_a_handler_hears_the_last_events_before_its_version_is_replaced_or_its_host_closes(tmp_path):
    first, second = [], []
    async with opened(tmp_path, listening(first), giving(Tool(name="report", execute=report))) as (host, here):
        await here.tool.call("report")
        await host.register(listening(second))
        await here.tool.call("report")
    assert first == second == ["0", "1", "2"]


async def test_a_handler_that_causes_its_own_events_does_not_take_over_the_event_loop(tmp_path):
    turns = []

    @Plugin.define("echo")
    async def plugin(ctx):
        async def again(event=None):
            turns.append(None)
            if len(turns) < 2000:
                await ctx.agent.reload()

        await ctx.agent.transform(lambda agents: agents.add(Agent(f"a{len(turns)}")))
        await ctx.event.subscribe(DomainChanged, again)
        await ctx.background(again)

    async with opened(tmp_path, plugin):
        await until(lambda: len(turns) > 1)
        assert len(turns) < 2000


async def test_hooks_that_wait_for_an_exclusive_plugin_are_refused_if_the_host_closes_first(tmp_path):
    log, starting = [], anyio.Event()

    @Plugin.define("p", exclusive=True)
    async def old(ctx):
        await ctx.hook(PING, lambda event: log.append("hook"))
        return lambda: log.append("stop")

    @Plugin.define("p", exclusive=True)
    async def new(ctx):
        starting.set()
        await anyio.sleep_forever()

    async def refused(start):
        with pytest.raises(HostClosed):
            await start()

    async with anyio.create_task_group() as tasks, opened(tmp_path, old) as (host, here):
        tasks.start_soon(refused, lambda: host.register(new))
        await starting.wait()
        tasks.start_soon(refused, lambda: here.fire(PING, Ping()))
        await anyio.wait_all_tasks_blocked()
    assert log == ["stop"]


async def test_a_background_task_that_fails_with_a_typed_error_degrades_its_plugin(tmp_path):
    @Plugin.define("p")
    async def plugin(ctx):
        await ctx.background(lambda: ctx.tool.call("absent"))

    async def reason():
        return (await status(here, "p")).reason

    async with opened(tmp_path, plugin) as (_, here):
        assert "UnknownTool" in await until(reason)


async def test_background_work_that_has_ended_is_let_go(tmp_path):
    contexts, freed = [], []

    class Job:
        def __call__(self): ...

        def __del__(self):
            freed.append(None)

    @Plugin.define("p")
    async def plugin(ctx):
        contexts.append(ctx)

    async with opened(tmp_path, plugin):
        await contexts[0].background(Job())
        await until_collected(lambda: freed)


async def test_a_stuck_observer_is_left_at_the_deadline_and_the_next_still_sees_the_call(tmp_path):
    seen = []

    @Plugin.define("p")
    async def plugin(ctx):
        await ctx.tool.hook("execute.settled", lambda event: anyio.sleep_forever())
        await ctx.tool.hook("execute.settled", lambda event: seen.append(event.status))

    async with opened(tmp_path, plugin, giving(saying("hi")), timeouts=Timeouts(cleanup=0.05)) as (_, here):
        assert (await here.tool.call("say")).content == "hi"
    assert seen == ["completed"]


async def test_exiting_while_naming_resources_is_the_plugins_defect(tmp_path):
    async with opened(tmp_path, giving(Tool(name="t", execute=report, resources=sys.exit))) as (_, here):
        with pytest.raises(PluginDefect, match="test.tools"):
            await here.tool.call("t")


async def test_undoing_a_broken_edit_leaves_the_serving_version_running(tmp_path):
    file = write(tmp_path / ".plugscope/plugins/file.py", SAYING.format("v1"))
    async with opened(tmp_path) as (_, here):
        for path, broken, mended in (
            (file, "", SAYING.format("v1")),
            (tmp_path / "plugscope.json", {"plugins": [{"package": "file", "options": {"broken": True}}]}, {}),
        ):
            write(path, broken)
            assert (await here.plugin.refresh())["file"].failure().serving == 1
            write(path, mended)
            assert (await here.plugin.refresh())["file"] == Success(Unchanged("file", 1))


async def test_a_restart_falls_back_with_the_options_that_config_gave_in_that_location(tmp_path):
    @Plugin.define("p")
    async def working(ctx):
        tool = saying(ctx.options.get("text", "default").upper())
        await ctx.tool.transform(lambda tools: tools.add(tool))

    @Plugin.define("p")
    async def broken(ctx):
        raise OSError

    def text(value):
        return {"plugins": [{"package": "p", "options": {"text": value}}]}

    async def said(place):
        return (await place.tool.call("say")).content

    async with opened(tmp_path, working) as (host, here):
        await host.location(tmp_path, config=text("mine"))
        await host.location(tmp_path, config=text(0))
        assert await host.evict(here)
        assert await said(here) == "MINE"
        await host.register(broken)
        assert await host.evict(here)
        assert await said(here) == "MINE"
        assert await said(await host.location(tmp_path, workspace="b", config=text("theirs"))) == "THEIRS"
        assert await said(await host.location(tmp_path, workspace="c")) == "DEFAULT"


async def test_withdrawing_trust_takes_effect_though_its_caller_is_cancelled_while_the_location_starts(tmp_path):
    write(tmp_path / ".plugscope/plugins/file.py", SAYING.format("v1"))
    starting, proceed = anyio.Event(), anyio.Event()

    @Plugin.define("slow")
    async def slow(ctx):
        starting.set()
        await proceed.wait()

    async with Host.open(plugins=[slow], store=":memory:", trust=True, watch=False) as host:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(host.location, tmp_path)
            await starting.wait()
            tasks.start_soon(lambda: host.location(tmp_path, trust=False))
            await anyio.wait_all_tasks_blocked()
            tasks.cancel_scope.cancel()
        proceed.set()
        here = await host.location(tmp_path, trust=False)
        await host.settled()
        assert await here.tool.get("say") is None


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
async def test_a_file_name_that_is_not_text_stops_neither_the_host_nor_its_watch(tmp_path):
    async def says(text):
        return (await here.tool.call("say")).content == text

    file = write(tmp_path / ".plugscope/plugins/file.py", SAYING.format("v1"))
    async with opened(tmp_path, watch=True) as (_, here):
        for text in ("v2", "v3", "v4"):
            (tmp_path / os.fsdecode(b"\xff" + text.encode())).touch()
            write(file, SAYING.format(text))
            await until(lambda text=text: says(text))


async def test_a_version_that_serves_on_after_being_unregistered_and_replaced_in_one_round_survives_eviction(tmp_path):
    proceed = anyio.Event()

    @Plugin.define("test.tools")
    async def broken(ctx):
        raise OSError

    slow = Plugin.define("slow")(lambda ctx: proceed.wait())
    async with opened(tmp_path, giving(saying("hi"))) as (host, here):
        async with anyio.create_task_group() as tasks:
            for change in (host.register, slow), (host.unregister, "test.tools"), (host.register, broken):
                tasks.start_soon(*change)
                await anyio.wait_all_tasks_blocked()
            proceed.set()
        assert await host.evict(here)
        assert (await here.tool.call("say")).content == "hi"


async def test_a_guard_whose_rules_cannot_take_effect_does_not_pass_for_started(tmp_path):
    contexts, broken = [], []

    def allowing(id):
        @Plugin.define(id)
        async def plugin(ctx):
            contexts.append(ctx)
            await ctx.permission.transform(
                lambda rules: rules.add(Rule(id, "*", "allow")) if ctx not in broken else 1 / 0
            )

        return plugin

    @Plugin.define("guard", required=True)
    async def guard(ctx):
        await ctx.permission.transform(lambda rules: rules.add(Rule("say", "*", "deny")))

    async with opened(tmp_path, allowing("a"), allowing("b"), giving(saying("hi"))) as (host, here):
        broken += contexts
        await contexts[0].permission.reload()
        assert "a transform of a raised" in str((await host.register(guard))[here.ref].failure())
        with pytest.raises(Blocked):
            await here.tool.call("say")
        for mended in allowing("a"), allowing("b"), guard.configure(options={"again": True}):
            assert isinstance((await host.register(mended))[here.ref], Success)
        with pytest.raises(Denied):
            await here.tool.call("say")


async def test_an_input_class_that_caches_its_hash_can_be_hashed(tmp_path):
    @frozen(cache_hash=True)
    class Key:
        name: str

    async def look_up(input, call):
        return {Key("a"): "found"}[input]

    async with opened(tmp_path, giving(Tool(name="look_up", input=Key, execute=look_up))) as (_, here):
        assert (await here.tool.call("look_up", {"name": "a"})).content == "found"


async def test_a_round_that_rolled_back_leaves_no_mark_on_what_others_registered(tmp_path):
    @Plugin.define("copier")
    async def copier(ctx):
        await ctx.tool.transform(lambda tools: tools.get("say") and tools.add(saying("copy", "copy")))

    @Plugin.define("test.tools")
    async def broken(ctx):
        await ctx.tool.transform(lambda tools: tools.add(saying("hi")))
        assert not await ctx.tool.get("copy")

    async with opened(tmp_path, giving(), copier) as (host, here):
        assert (await host.register(broken))[here.ref].failure().serving == 1
        assert (await status(here, "copier")).registered == {}
