"""Defining plugins, and what their Context gives them."""

import asyncio
import sys

import anyio
import pytest
from attrs import frozen
from structlog.testing import capture_logs

from plugscope import Host, Timeouts
from plugscope_api import Agent, ContextClosed, NotReady, Plugin, PluginDefect, StartFailed, Tool, ToolResult
from plugscope_runtime import MissingService, acquire, defer, effect, layer, need
from tests.support import giving, opened, saying, status


class Db:
    def __init__(self, name):
        self.name = name


@frozen
class Options:
    limit: int
    strict: bool = False


async def failure_of(tmp_path, setup, **flags):
    async with opened(tmp_path) as (host, here):
        return (await host.register(Plugin.define("p", **flags)(setup)))[here.ref].failure()


async def test_both_styles_register_through_one_context_and_clean_up_in_reverse(tmp_path):
    log = []

    @Plugin.define("first")
    def first(ctx):
        yield from defer(lambda: log.append("first"))
        yield from ctx.agent.transform(lambda agents: agents.add(Agent("a", description="one")))

    @Plugin.define("second")
    async def second(ctx):
        await ctx.agent.transform(lambda agents: agents.update("a", mode="primary"))
        return lambda: log.append("second")

    async with opened(tmp_path, first, second) as (_, here):
        assert await here.agent.get("a") == Agent("a", description="one", mode="primary")
    assert log == ["second", "first"]


async def test_options_are_checked_before_setup_and_never_coerced(tmp_path):
    seen = []

    @Plugin.define("p", options=Options)
    async def plugin(ctx):
        seen.append(ctx.options)

    async with opened(tmp_path, plugin.configure(options={"limit": 3})) as (host, here):
        refused = (await host.register(plugin.configure(options={"limit": 3, "strict": "s3cret"})))[here.ref].failure()
        await host.register(plugin.configure(options=Options(4)))
    assert seen == [Options(3), Options(4)]
    assert refused.phase == "options"
    assert "$.strict" in str(refused)
    assert "s3cret" not in refused.traceback


async def test_each_callback_sees_its_own_plugins_services_and_not_its_callers(tmp_path):
    seen = []

    def which(input, call):
        return (yield from need(Db)).name

    def guard(event):
        try:
            seen.append((yield from need(Db)).name)
        except MissingService:
            seen.append(None)

    @Plugin.define("bare")
    async def bare(ctx):
        await ctx.tool.hook("execute.before", guard)

    own = giving(Tool(name="which", execute=which), layer=layer(Db).value(Db("own")))
    async with opened(tmp_path, own, bare) as (_, here):
        result = await layer(Db).value(Db("caller")).provide(here.tool.call("which"))
    assert (result.content, seen) == ("own", [None])


async def test_a_tool_keeps_its_plugins_services_when_another_changes_its_schema(tmp_path):
    def names(input, call):
        return ToolResult(output=[(yield from need(Db)).name])

    @Plugin.define("typing")
    async def typing(ctx):
        await ctx.tool.transform(lambda tools: tools.update("names", output=list[str]))

    own = giving(Tool(name="names", output={}, execute=names), layer=layer(Db).value(Db("own")))
    async with opened(tmp_path, own, typing) as (_, here):
        assert (await here.tool.call("names")).output == ["own"]


async def test_the_embedders_layer_is_built_once_and_outlives_the_plugins(tmp_path):
    log = []

    @effect
    def connect():
        return (yield from acquire(lambda: log.append("open") or Db("shared"), lambda _: log.append("close")))

    @Plugin.define("p")
    async def plugin(ctx):
        log.append(ctx.service(Db).name)
        return lambda: log.append("stop")

    async with Host.using(layer(Db).build(connect())).open(plugins=[plugin], store=":memory:") as host:
        await host.location(tmp_path)
        await host.location(tmp_path, workspace="other")
    assert log == ["open", "shared", "shared", "stop", "stop", "close"]


async def test_a_layer_can_be_made_from_the_context(tmp_path):
    seen = []

    @Plugin.define("p", layer=lambda ctx: layer(Db).value(Db(ctx.options["name"])))
    def plugin(ctx):
        seen.append((yield from need(Db)).name)

    async with opened(tmp_path, plugin.configure(options={"name": "mine"})):
        assert seen == ["mine"]


async def test_setup_can_log_store_and_read_the_generation_being_built(tmp_path):
    @Plugin.define("p")
    async def plugin(ctx):
        await ctx.storage.set("tool", (await ctx.tool.get("say")).id)
        ctx.log.info("ready", tool=await ctx.storage.get("tool"), models=isinstance(await ctx.model.list(), list))

    with capture_logs() as logs:
        async with opened(tmp_path, giving(saying("hi")), plugin) as (_, here):
            pass
    where = {"plugin": "p", "location": str(here.ref), "log_level": "info"}
    assert logs == [{"event": "ready", "tool": "say", "models": True, **where}]


@pytest.mark.parametrize("act", [lambda ctx: ctx.tool.call("say"), lambda ctx: ctx.plugin.refresh()])
async def test_setup_cannot_wait_for_activation(tmp_path, act):
    async def setup(ctx):
        await act(ctx)

    assert isinstance((await failure_of(tmp_path, setup)).cause, NotReady)


async def test_a_setup_that_raises_leaves_nothing_visible_and_says_where(tmp_path):
    @Plugin.define("p")
    async def plugin(ctx):
        await ctx.tool.transform(lambda tools: tools.add(saying("hi")))
        raise ValueError("no")

    async with opened(tmp_path, plugin) as (_, here):
        assert await here.tool.get("say") is None
        failure = (await status(here, "p")).failure
    assert isinstance(failure, StartFailed)
    assert (failure.phase, failure.file, str(failure.cause)) == ("setup", __file__, "no")
    assert failure.line == plugin.setup.__code__.co_firstlineno + 3


@pytest.mark.parametrize("shielded", [False, True])
async def test_a_setup_that_never_returns_is_named_and_the_others_serve(tmp_path, shielded):
    release = anyio.Event()

    @Plugin.define("stuck")
    async def stuck(ctx):
        with anyio.CancelScope(shield=shielded):
            await release.wait()

    plugins = giving(saying("a", "a"), id="a"), stuck, giving(saying("c", "c"), id="c")
    async with opened(tmp_path, *plugins, timeouts=Timeouts(setup=0.3, cleanup=0.05)) as (_, here):
        assert [(await here.tool.call(name)).content for name in "ac"] == ["a", "c"]
        failure = (await status(here, "stuck")).failure
        release.set()
    assert isinstance(failure.cause, TimeoutError)
    assert bool(failure.cleanup_errors) == shielded


async def test_a_registration_that_never_ran_fails_setup_with_its_line(tmp_path):
    async def setup(ctx):
        ctx.tool.hook("execute.before", print)

    assert f"{__file__}:{setup.__code__.co_firstlineno + 1} never ran" in str(await failure_of(tmp_path, setup))


async def test_mistakes_are_refused_there_and_then_with_the_right_form(tmp_path):
    async def misspelt(ctx):
        await ctx.tool.hook("execute.befor", print)

    async def async_transform(ctx):
        await ctx.tool.transform(misspelt)

    async def wrong_field(ctx):
        await ctx.agent.transform(lambda agents: agents.update("a", sytem="x"))

    async def v1(ctx):
        return {"tool.execute.before": print}

    assert "Did you mean 'execute.before'?" in str(await failure_of(tmp_path, misspelt))
    assert "must be a plain function" in str(await failure_of(tmp_path, async_transform))
    assert "Did you mean 'system'?" in str(await failure_of(tmp_path, wrong_field))
    assert "ctx.tool.hook(" in str(await failure_of(tmp_path, v1))


@pytest.mark.parametrize("error", [SystemExit(3), asyncio.CancelledError()])
async def test_exiting_or_cancelling_unasked_is_the_plugins_defect(tmp_path, error):
    async def setup(ctx):
        raise error

    cause = (await failure_of(tmp_path, setup)).cause
    assert isinstance(cause, PluginDefect)
    assert cause.__cause__ is error


async def test_a_plugin_can_state_the_hosts_that_it_works_with(tmp_path):
    async def setup(ctx):
        sys.exit("must not run")

    failure = await failure_of(tmp_path, setup, host=">=99")
    assert failure.phase == "version"
    assert ">=99" in str(failure)


async def test_an_editor_dies_with_its_transform_and_a_context_with_its_plugin(tmp_path):
    kept = []

    @Plugin.define("leaky")
    async def plugin(ctx):
        kept.append(ctx)
        await ctx.agent.transform(kept.append)

    async with opened(tmp_path, plugin) as (host, _):
        ctx, editor = kept
        with pytest.raises(RuntimeError, match="after its transform returned"):
            editor.add(Agent("late"))
        await host.unregister("leaky")
        with pytest.raises(ContextClosed, match="leaky"):
            await ctx.agent.list()


async def test_late_registrations_dispose_and_reload_are_seen_by_the_next_read(tmp_path):
    names, contexts = ["one"], []

    @Plugin.define("p")
    async def plugin(ctx):
        contexts.append(ctx)

    async with opened(tmp_path, plugin) as (_, here):
        (ctx,) = contexts
        registration = await ctx.agent.transform(lambda agents: agents.add(Agent(names[0])))
        assert await here.agent.get("one")
        names[0] = "two"
        await ctx.agent.reload()
        assert (await here.agent.get("one"), await here.agent.get("two")) == (None, Agent("two"))
        await registration.dispose()
        await registration.dispose()
        assert await here.agent.get("two") is None
        with pytest.raises(ZeroDivisionError):
            await ctx.agent.transform(lambda agents: 1 / 0)
        assert (await status(here, "p")).state == "active"


async def test_update_creates_an_agent_but_no_tool(tmp_path):
    @Plugin.define("p")
    async def plugin(ctx):
        await ctx.agent.transform(lambda agents: agents.update("new", system="s"))
        await ctx.tool.transform(lambda tools: tools.update("new", description="d"))

    async with opened(tmp_path, plugin) as (_, here):
        assert (await here.agent.get("new"), await here.tool.get("new")) == (Agent("new", system="s"), None)
