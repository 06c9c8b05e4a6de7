"""Locations, eviction, events and closing."""

import gc
import tracemalloc

import anyio
import pytest
from attrs import define, frozen

from plugscope import Timeouts
from plugscope_api import (
    Domain,
    DomainChanged,
    Gap,
    HookPoint,
    HostClosed,
    Plugin,
    PluginClosed,
    PluginSettled,
    RolledBack,
    Tool,
    ToolProgress,
)
from plugscope_runtime import layer, need, run
from tests.support import giving, opened, saying, status, until, write

BRIEF = Timeouts(idle=0.02)


def counting(log, id="p"):
    @Plugin.define(id)
    async def plugin(ctx):
        calls = []
        log.append(ctx)
        tool = Tool(name="count", execute=lambda input, call: calls.append(1) or str(len(calls)))
        await ctx.tool.transform(lambda tools: tools.add(tool))

    return plugin


async def evicted(host):
    return await until(lambda: "0 Locations running" in repr(host))


async def test_each_location_has_its_own_instance_and_a_late_plugin_reaches_them_all(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "sub").mkdir()
    contexts = []
    async with opened(tmp_path) as (host, here):
        there = await host.location(tmp_path / "sub", workspace="w")
        assert (await host.register(counting(contexts))).keys() == {here.ref, there.ref}
        assert [(await place.tool.call("count")).content for place in (here, here, there)] == ["1", "2", "1"]
    assert {(c.location.directory, c.location.workspace, c.location.project) for c in contexts} == {
        (tmp_path, None, tmp_path),
        (tmp_path / "sub", "w", tmp_path),
    }


async def test_two_hosts_share_nothing(tmp_path):
    plugin = counting([])
    async with opened(tmp_path, plugin) as (one, here), opened(tmp_path, plugin) as (_, there):
        await here.tool.call("count")
        await one.unregister("p")
        assert (await there.tool.call("count")).content == "1"


async def test_an_idle_location_is_evicted_and_starts_again_unnoticed(tmp_path):
    contexts = []
    async with opened(tmp_path, counting(contexts), timeouts=BRIEF) as (host, here):
        closings = await here.event.subscribe(PluginClosed)
        await evicted(host)
        assert (await here.tool.call("count")).content == "1"
        assert (len(contexts), contexts[0].scope.closed) == (2, True)
        assert await anext(closings)


async def test_a_restart_falls_back_on_the_last_definition_that_worked(tmp_path):
    @Plugin.define("test.tools")
    async def broken(ctx):
        raise ValueError

    async with opened(tmp_path, giving(saying("v1")), timeouts=BRIEF) as (host, here):
        await host.register(broken)
        await evicted(host)
        assert (await here.tool.call("say")).content == "v1"
        assert isinstance((await status(here, "test.tools")).failure, RolledBack)


async def test_a_location_stays_while_it_is_kept_alive_or_serves_a_file_that_is_now_broken(tmp_path):
    @Plugin.define("p")
    async def plugin(ctx):
        if ctx.location.workspace == "kept":
            await ctx.scope.enter(ctx.keep_alive())

    good = "from plugscope_api import Plugin\nplugin = Plugin.define('f')(lambda ctx: None)"
    file = write(tmp_path / "file/.plugscope/plugins/f.py", good)
    async with opened(tmp_path, plugin) as (host, idle):
        kept = await host.location(tmp_path, workspace="kept")
        stranded = await host.location(file.parents[2])
        write(file, "oops(")
        await stranded.plugin.refresh()
        assert [await host.evict(here) for here in (idle, kept, stranded)] == [True, False, False]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.no_leaks(enabled=False)  # the detectors would change what it measures
async def test_an_idle_location_costs_under_400_kb(tmp_path):
    async with opened(tmp_path, counting([])) as (host, _):
        used = []
        for batch in range(2):  # in one of them the interpreter may rebuild a table of its own, which would count
            tracemalloc.start()
            for number in range(10):
                await host.location(tmp_path, workspace=f"{batch}.{number}")
            gc.collect()
            used.append(tracemalloc.get_traced_memory()[0])
            tracemalloc.stop()
    assert min(used) / 10 < 400_000


async def test_closing_lets_work_end_within_the_grace_period_and_cancels_the_rest(tmp_path):
    log, results, entered, release = [], {}, anyio.Semaphore(0), anyio.Event()

    async def work(input, call):
        entered.release()
        await (release.wait() if call.caller == "brief" else anyio.sleep_forever())
        return (await call.tool("say")).content

    @Plugin.define("log")
    async def logging(ctx):
        await ctx.tool.hook("execute.settled", lambda event: log.append((event.tool, event.status)))
        return lambda: log.append("closed")

    async def call(here, caller):
        try:
            results[caller] = (await here.tool.call("work", caller=caller)).content
        except HostClosed:
            results[caller] = "HostClosed"

    async def meanwhile(here):
        await anyio.wait_all_tasks_blocked()
        await call(here, "late")
        release.set()

    plugins = giving(saying("hi"), Tool(name="work", execute=work)), logging
    async with anyio.create_task_group() as tasks, opened(tmp_path, *plugins, timeouts=Timeouts(grace=1)) as (_, here):
        for caller in ("brief", "endless"):
            tasks.start_soon(call, here, caller)
            await entered.acquire()
        tasks.start_soon(meanwhile, here)
    assert results == {"late": "HostClosed", "brief": "hi", "endless": "HostClosed"}
    assert log == [("say", "completed"), ("work", "completed"), ("work", "cancelled"), "closed"]
    with pytest.raises(HostClosed):
        await here.agent.list()


async def test_cancelling_the_opener_during_a_stuck_setup_cleans_up(tmp_path):
    log = []

    @Plugin.define("stuck")
    async def stuck(ctx):
        ctx.scope.defer(log.append, "cleaned")
        scope.cancel()
        await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        async with opened(tmp_path, stuck):
            log.append("opened")
    assert log == ["cleaned"]


async def report(input, call):
    for number in range(call.caller or 1):
        call.progress(str(number))
    return ""


async def test_after_fifty_reloads_one_event_is_delivered_once_to_the_newest_version(tmp_path):
    heard = []

    def listening(number):
        @Plugin.define("listener")
        async def plugin(ctx):
            await ctx.event.subscribe(ToolProgress, lambda event: heard.append((number, event.location)))

        return plugin

    async with opened(tmp_path, giving(Tool(name="report", execute=report))) as (host, here):
        for number in range(50):
            await host.register(listening(number))
        await here.tool.call("report")
        await anyio.wait_all_tasks_blocked()
    assert heard == [(49, here.ref)]


async def test_a_slow_subscriber_stalls_nothing_and_is_told_of_the_gap(tmp_path):
    async with opened(tmp_path, giving(Tool(name="report", execute=report))) as (_, here):
        slow = await here.event.subscribe(ToolProgress)
        await here.tool.call("report", caller=5000)
    gap, *rest = [event async for event in slow]
    assert gap == Gap(here.ref, 5000 - 4096)
    assert [int(event.message) for event in rest] == [*range(gap.missed, 5000)]


async def test_a_subscription_is_by_class_and_ends_with_its_plugin(tmp_path):
    streams = []

    @Plugin.define("listener")
    async def plugin(ctx):
        streams.append(await ctx.event.subscribe((DomainChanged, PluginSettled)))

    async with opened(tmp_path) as (host, here):
        await host.register(plugin)
        await host.register(giving(saying("hi")))
        await host.unregister("listener")
        heard = [getattr(event, "domain", None) or event.id async for event in streams[0]]
        assert heard == ["listener", "tool", "test.tools"]
        with pytest.raises(TypeError, match="Event class"):
            await here.event.subscribe("session.idle")


async def test_an_embedders_own_domain_and_hook_point(tmp_path):
    @frozen
    class Filter:
        id: str
        apply: object

    @define
    class Saving:
        name: str

    filters, saving = Domain("filter", Filter), HookPoint("save", Saving, errors=(PermissionError,))

    def sign(text):
        return f"{text}, {(yield from need(str))}"

    def guard(event):
        if event.name == "secret":
            raise PermissionError
        event.name += ".txt"

    @Plugin.define("p", layer=layer(str).value("yours"))
    async def plugin(ctx):
        await ctx.domain(filters).transform(lambda editor: editor.add(Filter("sign", sign)))
        await ctx.hook(saving, guard)

    async with opened(tmp_path, plugin) as (_, here):
        assert await here.domain(filters).use("sign", lambda record: record.apply("hi")) == "hi, yours"
        assert isinstance((await run(here.domain(filters).use("none", print))).failure(), KeyError)
        assert await here.fire(saving, Saving("a")) == Saving("a.txt")
        with pytest.raises(PermissionError):
            await here.fire(saving, Saving("secret"))


async def test_a_built_in_record_that_is_edited_in_place_is_no_other_hosts(tmp_path):
    for _ in range(2):
        async with opened(tmp_path) as (_, here):
            headers = (await here.provider.get("openai")).headers
            assert headers == {}
            headers["edited"] = "in place"
