"""Rounds: replacing, rolling back, leases, exclusive plugins and degradation."""

import socket

import anyio
import pytest
from returns.result import Success

from plugscope import Timeouts
from plugscope_api import (
    Agent,
    Blocked,
    Plugin,
    PluginClosed,
    Replaced,
    RestoreFailed,
    RolledBack,
    Rule,
    Started,
    Stopped,
    Tool,
    Unchanged,
)
from plugscope_runtime import effect, layer
from tests.support import giving, opened, saying, status, until


def version(name, log, *, execute=None, broken=lambda: False, **flags):
    """A plugin `p` that logs its life, and whose tool `which` returns its name."""

    @Plugin.define("p", **flags)
    async def plugin(ctx):
        log.append(f"start {name}")
        ctx.scope.defer(log.append, f"stop {name}")
        tool = Tool(name="which", execute=execute) if execute else saying(name, "which")
        await ctx.tool.transform(lambda tools: tools.add(tool))
        if broken():
            raise ValueError(f"{name} is broken")

    return plugin


class Held:
    """A tool that stays in its call until it is released."""

    def __init__(self):
        self.entered, self.release = anyio.Event(), anyio.Event()

    async def __call__(self, input, call):
        self.entered.set()
        await self.release.wait()
        return "held"


async def called(here, tool, results):
    results.append((await here.tool.call(tool)).content)


async def test_the_new_version_starts_before_the_old_one_stops(tmp_path):
    log = []
    v1, v2 = version("v1", log), version("v2", log)
    async with opened(tmp_path) as (host, here):
        assert await host.register(v1) == {here.ref: Success(Started("p", 1))}
        assert await host.register(v2) == {here.ref: Success(Replaced("p", 2, previous=1))}
        assert await host.register(v2) == {here.ref: Success(Unchanged("p", 2))}
        assert await host.unregister("p") == {here.ref: Success(Stopped("p", 2))}
        assert log == ["start v1", "start v2", "stop v1", "stop v2"]


async def test_a_failed_replacement_rolls_back_and_is_not_tried_again(tmp_path):
    log = []
    async with opened(tmp_path, version("v1", log)) as (host, here):
        failure = (await host.register(version("v2", log, broken=lambda: True)))[here.ref].failure()
        assert (type(failure), failure.phase, failure.serving) == (RolledBack, "setup", 1)
        assert "revision 1 is still serving" in str(failure)
        assert (await here.plugin.refresh())["p"].failure() is failure
        assert (await here.tool.call("which")).content == "v1"
        now = await status(here, "p")
        assert (now.state, now.revision, now.failure, now.registered) == ("active", 1, failure, {"tool": ("which",)})
        assert log == ["start v1", "start v2", "stop v2"]


async def test_every_phase_rolls_back_and_reports_its_cleanup_errors(tmp_path):
    @effect
    def no_service():
        raise OSError("no service")
        yield

    @Plugin.define("p")
    async def bad_transform(ctx):
        ctx.scope.defer(lambda: 1 / 0)
        await ctx.tool.transform(lambda tools: tools.add("not a tool"))

    @Plugin.define("p")
    async def crashed_task(ctx):
        async def crash():
            raise OSError("task")

        ctx.scope.spawn(crash)
        await anyio.sleep_forever()

    bad_layer = version("v2", [], layer=layer(int).build(no_service()))
    async with opened(tmp_path, version("v1", [])) as (host, here):
        failures = [(await host.register(p))[here.ref].failure() for p in (bad_layer, bad_transform, crashed_task)]
        assert (await here.tool.call("which")).content == "v1"
    assert [(type(f), f.phase) for f in failures] == [(RolledBack, p) for p in ("layer", "transform", "setup")]
    assert [type(error) for error in failures[1].cleanup_errors] == [ZeroDivisionError]
    assert str(failures[2].cause) == "task"


async def test_order_is_by_rank_however_plugins_reload_or_register(tmp_path):
    order, contexts = [], {}

    def hooking(id):
        @Plugin.define(id)
        async def plugin(ctx):
            contexts[id] = ctx
            await ctx.tool.hook("execute.before", lambda event: order.append(id))

        return plugin

    async with opened(tmp_path, *map(hooking, "abc"), giving(saying("hi"))) as (host, here):
        await host.register(hooking("a"))
        await contexts["a"].tool.hook("execute.before", lambda event: order.append("late"))
        await here.tool.call("say")
    assert order == ["a", "late", "b", "c"]


async def test_a_lease_keeps_the_old_version_open_until_its_call_ends(tmp_path):
    log, results, held = [], [], Held()
    async with opened(tmp_path, version("v1", log, execute=held)) as (host, here):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(called, here, "which", results)
            await held.entered.wait()
            await host.register(version("v2", log))
            await called(here, "which", results)
            assert "stop v1" not in log
            held.release.set()
        await host.settled()
        assert (results, log[-1]) == (["v2", "held"], "stop v1")


async def test_a_nested_call_keeps_its_versions_but_meets_the_newest_guard(tmp_path):
    held, seen = Held(), []

    async def outer(input, call):
        await held(input, call)
        seen.append((await call.tool("which")).content)
        return "done"

    @Plugin.define("guard")
    async def guard(ctx):
        await ctx.tool.hook("execute.before", lambda event: seen.append(f"guard {event.tool}"))

    plugins = version("v1", []), giving(Tool(name="outer", execute=outer))
    async with opened(tmp_path, *plugins) as (host, here), anyio.create_task_group() as tasks:
        tasks.start_soon(called, here, "outer", [])
        await held.entered.wait()
        await host.register(version("v2", []))
        await host.register(guard)
        held.release.set()
    assert seen == ["guard which", "v1"]


async def test_no_reader_sees_half_a_round_and_a_cancelled_caller_does_not_stop_it(tmp_path):
    held, contexts = Held(), []

    @Plugin.define("bystander")
    async def bystander(ctx):
        contexts.append(ctx)

    @Plugin.define("p")
    async def slow(ctx):
        await ctx.tool.transform(lambda tools: tools.add(saying("v2", "which")))
        await held(None, None)

    async with opened(tmp_path, version("v1", []), bystander) as (host, here):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(host.register, slow)
            await held.entered.wait()
            tasks.cancel_scope.cancel()
        await contexts[0].agent.transform(lambda agents: agents.add(Agent("meanwhile")))
        assert (await here.tool.call("which")).content == "v1"
        held.release.set()
        await host.settled()
        assert (await here.tool.call("which")).content == "v2"
        assert await here.agent.get("meanwhile")


async def test_calls_are_blocked_while_a_required_plugin_is_not_serving(tmp_path):
    broken = version("v1", [], broken=lambda: True, required=True)
    async with opened(tmp_path, giving(saying("hi")), broken) as (host, here):
        with pytest.raises(Blocked, match="required plugin p"):
            await here.tool.call("say")
        await host.register(version("v2", [], required=True))
        assert (await here.tool.call("say")).content == "hi"


async def test_an_exclusive_plugin_hands_over_a_real_socket(tmp_path):
    ports = [0]

    def listening(name, *, broken=False, exclusive=True):
        @Plugin.define("p", exclusive=exclusive)
        async def plugin(ctx):
            server = await ctx.scope.enter(socket.create_server(("127.0.0.1", ports[0])))
            ports[0] = server.getsockname()[1]
            await ctx.tool.transform(lambda tools: tools.add(saying(name, "which")))
            assert not broken

        return plugin

    async with opened(tmp_path, listening("v1", exclusive=False)) as (host, here):
        clash = (await host.register(listening("v2", exclusive=False)))[here.ref].failure()
        assert "exclusive=True" in str(clash)
        assert await host.register(listening("v3")) == {here.ref: Success(Replaced("p", 3, 1))}
        failure = (await host.register(listening("v4", broken=True)))[here.ref].failure()
        assert (type(failure), failure.serving) == (RolledBack, 3)
        assert (await here.tool.call("which")).content == "v3"
        socket.create_connection(("127.0.0.1", ports[0])).close()


async def test_when_restoring_fails_too_nothing_serves(tmp_path):
    log = []
    once = version("v1", log, broken=lambda: "stop v1" in log, exclusive=True)
    async with opened(tmp_path, once) as (host, here):
        failure = (await host.register(version("v2", log, broken=lambda: True)))[here.ref].failure()
        assert type(failure) is RestoreFailed
        assert (str(failure.cause), str(failure.restore.cause)) == ("v2 is broken", "v1 is broken")
        assert ((await status(here, "p")).state, await here.tool.get("which")) == ("failed", None)


async def test_an_exclusive_plugin_is_not_stopped_for_a_version_that_could_be_refused_first(tmp_path):
    log = []
    async with opened(tmp_path, version("v1", log, exclusive=True)) as (host, here):
        assert (await host.register(version("v2", log, host=">=99")))[here.ref].failure().phase == "version"
        assert log == ["start v1"]


async def test_new_work_waits_while_an_exclusive_plugin_drains(tmp_path):
    log, results, held = [], [], Held()
    async with (
        opened(tmp_path, version("v1", log, execute=held, exclusive=True)) as (host, here),
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(called, here, "which", results)
        await held.entered.wait()
        tasks.start_soon(host.register, version("v2", log, exclusive=True))
        await anyio.wait_all_tasks_blocked()
        tasks.start_soon(called, here, "which", results)
        await anyio.wait_all_tasks_blocked()
        assert (results, log) == ([], ["start v1"])
        held.release.set()
    assert (results, log[:3]) == (["held", "v2"], ["start v1", "stop v1", "start v2"])


async def test_a_tool_that_replaces_its_own_exclusive_plugin_rolls_back_and_the_round_is_tried_again(tmp_path):
    log = []

    async def upgrade(input, call):
        failure = (await host.register(version("v2", log, exclusive=True)))[here.ref].failure()
        return f"{type(failure).__name__} {failure.phase} {log}"

    v1 = version("v1", log, execute=upgrade, exclusive=True)
    async with opened(tmp_path, v1, timeouts=Timeouts(drain=0.05)) as (host, here):
        assert (await here.tool.call("which")).content == "RolledBack drain ['start v1']"
        await host.settled()
        assert (await here.tool.call("which")).content == "v2"


async def test_two_versions_never_run_their_background_work_at_once(tmp_path):
    log = []

    def polling(name, *, broken=False):
        async def poll():
            log.append(f"poll {name}")
            try:
                await anyio.sleep_forever()
            finally:
                with anyio.CancelScope(shield=True):
                    await anyio.lowlevel.checkpoint()
                log.append(f"end {name}")

        @Plugin.define("p")
        async def plugin(ctx):
            await ctx.background(poll)
            await anyio.lowlevel.checkpoint()
            assert not broken

        return plugin

    async with opened(tmp_path, polling("v1")) as (host, _):
        await until(lambda: log)
        await host.register(polling("v2", broken=True))
        await host.register(polling("v3"))
        await until(lambda: "poll v3" in log)
    assert log == ["poll v1", "end v1", "poll v3", "end v3"]


async def test_a_crashed_task_degrades_its_plugin_which_keeps_its_hooks(tmp_path):
    seen = []

    @Plugin.define("p")
    async def plugin(ctx):
        await ctx.tool.hook("execute.before", seen.append)
        await ctx.background(lambda: 1 / 0)

    async def degraded():
        return (await status(here, "p")).state == "degraded"

    async with opened(tmp_path, plugin, giving(saying("hi"))) as (_, here):
        await until(degraded)
        await here.tool.call("say")
        assert len(seen) == 1
        assert "ZeroDivisionError" in (await status(here, "p")).reason


async def test_a_transform_that_throws_later_loosens_nothing_and_recovers(tmp_path):
    broken, contexts, deny = [], [], (Rule("*", "*", "deny"),)

    def restrict(agents):
        assert not broken
        agents.update("a", permissions=deny)

    def withdraw(tools):
        assert not broken
        tools.remove("say")

    @Plugin.define("p")
    async def plugin(ctx):
        contexts.append(ctx)
        await ctx.agent.transform(restrict)
        await ctx.tool.transform(withdraw)

    async with opened(tmp_path, giving(saying("hi")), plugin) as (host, here):
        broken.append(True)
        await contexts[0].agent.reload()
        await host.register(giving(saying("hi"), saying("new", "new")))
        assert (await status(here, "p")).state == "degraded"
        assert (await here.agent.get("a")).permissions == deny
        assert (await here.tool.get("say"), (await here.tool.call("new")).content) == (None, "new")
        broken.clear()
        await contexts[0].agent.reload()
        await contexts[0].tool.reload()
        assert (await status(here, "p")).state == "active"


@pytest.mark.no_leaks(tolerate=["finalizer"])
async def test_a_stuck_finalizer_is_named_and_stops_no_other(tmp_path):
    log = []

    @Plugin.define("p")
    async def plugin(ctx):
        async def flush_forever():
            await anyio.sleep_forever()

        ctx.scope.defer(log.append, "ran")
        return flush_forever

    async with opened(tmp_path, plugin, timeouts=Timeouts(cleanup=0.05)) as (host, here):
        closings = await here.event.subscribe(PluginClosed)
        await host.unregister("p")
        (error,) = (await anext(closings)).errors
    assert "flush_forever" in str(error)
    assert log == ["ran"]
