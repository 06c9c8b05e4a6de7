"""The guarantees hold for every way in: hooks that an embedder fires, records that it uses, events and RPC."""

import gc
import inspect
import subprocess
import sys
import threading
import weakref
from contextvars import ContextVar
from dataclasses import dataclass

import anyio
import pytest
from attrs import frozen
from structlog.testing import capture_logs

from plugscope import Host, Kernel, Timeouts
from plugscope.testing import advance
from plugscope_api import (
    Blocked,
    Denied,
    Event,
    HookPoint,
    HostClosed,
    Method,
    NeverRan,
    Plugin,
    Rpc,
    RpcUnavailable,
    SessionError,
    Tool,
    Unavailable,
)
from plugscope_runtime import Scope, fail, gather, layer, need, race, run, succeed, timeout
from tests.agent.sessions import fakes
from tests.agent.sessions.fakes import Fake, use
from tests.kernel.common import INCOMING, JOBS, Job, Message, Pause, Spam, do, doing, hooking, kernel_with
from tests.support import giving, opened, saying, status, until, until_collected

USER = ContextVar("user", default=None)


@frozen
class Ping(Event):
    n: int = 0


class Calc(Rpc, id="calc"):
    double = Method(int, int)


@Plugin.define("calc")
async def calc(ctx):
    await ctx.rpc.register(Calc, Calc.double.by(lambda n, call: 2 * n))


def down(id="guard"):
    return Plugin.define(id, required=True)(lambda ctx: 1 / 0)


def here_and_now():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno}"


@pytest.mark.parametrize("way", ["fire", "use", "nested"])
async def test_closing_cancels_running_work_and_awaits_it_before_any_finalizer(way):
    log, entered = [], anyio.Event()

    async def sleeper(*_):
        try:
            entered.set()
            await anyio.sleep_forever()
        finally:
            log.append("work ended")

    @Plugin.define("p")
    async def plugin(ctx):
        ctx.scope.defer(log.append, "resource closed")
        await ctx.hook(INCOMING, sleeper)
        nested = Job("nested", lambda: ctx.fire(INCOMING, Message()))
        await ctx.domain(JOBS).transform(lambda jobs: [jobs.add(Job("use", sleeper)), jobs.add(nested)])

    async def work():
        with pytest.raises(HostClosed, match="was cancelled"):
            await (here.fire(INCOMING, Message()) if way == "fire" else do(here, way))

    async with anyio.create_task_group() as tasks, kernel_with(plugin, timeouts=Timeouts(grace=0.01)) as (_, here):
        tasks.start_soon(work)
        await entered.wait()
    assert log == ["work ended", "resource closed"]
    with pytest.raises(HostClosed):
        await here.fire(INCOMING, Message())


async def test_while_a_guard_is_down_nothing_that_it_could_guard_runs():
    seen, watched = [], HookPoint("watched", list, observes=True)

    @Plugin.define("watcher")
    async def watcher(ctx):
        await ctx.hook(watched, lambda event: event.append(1))
        seen.append(await ctx.rpc.client(Calc).double(2))  # a setup is not held up: it may be the guard's own

    async with kernel_with(calc, down(), doing("job", list)) as (kernel, here):
        for work in (here.fire(INCOMING, Message()), do(here, "job")):
            with pytest.raises(Unavailable, match="required plugin guard is not serving"):
                await run(work)
        assert isinstance((await run(here.rpc.client(Calc).double(1))).failure(), RpcUnavailable)
        await kernel.register(watcher)
        assert (await here.fire(watched, []), seen) == ([1], [4])
        await kernel.register(hooking(seen.append, "guard", required=True))
        assert (await here.fire(INCOMING, Message()), await do(here, "job")) == (seen[-1], [])


async def test_while_a_guard_is_down_no_prompt_is_stored_or_reaches_a_model(tmp_path):
    async def upgrade(input, call):
        await host.register(down())
        return "a secret"

    fake = Fake([use("upgrade")], "never said")
    async with opened(tmp_path, fake.plugin, giving(Tool(name="upgrade", execute=upgrade))) as (host, here):
        session = await here.session.create()
        for work in (here.session.prompt(session.id, text) for text in ("first", "second")):
            assert "required plugin guard" in str((await run(work)).failure())
        with pytest.raises(SessionError, match="required plugin guard"):
            await here.session.generate("hello")
        with pytest.raises(Blocked):
            await here.tool.call("upgrade")
        assert len(fake.requests) == 1
        assert [(turn.text, turn.status) for turn in await here.session.turns(session.id)] == [("first", "failed")]
        assert "a secret" not in str(await here.session.messages(session.id))


async def test_a_locations_config_is_laid_over_the_hosts(tmp_path):
    config = {"permissions": [{"action": "shell", "resource": "*", "effect": "deny"}], "model": "fake/model"}
    async with Host.open(plugins=[Fake().plugin], store=":memory:", config=config) as host:
        here = await host.location(tmp_path, config={"agents": {"own": {"description": "Mine"}}})
        with pytest.raises(Denied):
            await here.tool.call("shell", {"command": "true"})
        assert ((await here.model.default()).id, (await here.agent.get("own")).description) == ("fake/model", "Mine")


async def test_a_config_that_was_changed_in_place_and_given_again_takes_effect():
    config = {"plugins": []}
    async with kernel_with(hooking(print)) as (kernel, here):
        await kernel.location(config=config)
        config["plugins"].append("-hooking")
        await kernel.location(config=config)
        assert (await status(here, "hooking")).state == "disabled"


async def test_a_record_that_was_changed_in_place_is_checked_anew_after_a_reload(tmp_path):
    schema, contexts = {"type": "object", "properties": {"n": {"enum": [1]}}}, []
    tool = Tool(name="pick", input=schema, execute=saying("ok").execute)

    @Plugin.define("p")
    async def plugin(ctx):
        contexts.append(ctx)
        await ctx.tool.transform(lambda tools: tools.add(tool))

    async with opened(tmp_path, plugin) as (_, here):
        schema["properties"]["n"]["enum"].append(2)
        await contexts[0].tool.reload()
        assert (await here.tool.call("pick", {"n": 2})).content == "ok"


class Memory:
    pass


@pytest.mark.parametrize("kind", ["kernel", "host"])
async def test_an_evicted_location_keeps_no_task_and_none_of_its_plugins_memory(tmp_path, kind):
    held = weakref.WeakSet()

    @Plugin.define("p")
    async def plugin(ctx):
        held.add(memory := Memory())
        await ctx.hook(INCOMING, lambda message: memory and None)
        await ctx.event.subscribe(Event, lambda event: memory and None)
        await ctx.domain(JOBS).transform(lambda jobs: jobs.add(Job("job", lambda: memory and None)))
        await ctx.background(anyio.Event().wait)

    async def cycle(workspace):
        here = await kernel.location(tmp_path, workspace=workspace)
        journal = kernel.journal(here)
        await here.fire(INCOMING, Message())
        await do(here, "job")
        assert await kernel.evict(here)
        await journal.flush()
        return here

    options = {"plugins": [plugin], "store": ":memory:", "watch": False}
    async with Kernel.open("chatbot", **options) if kind == "kernel" else Host.open(**options) as kernel:
        handles = [await cycle("first")]
        await anyio.wait_all_tasks_blocked()
        tasks, tree = len(anyio.get_running_tasks()), str(kernel.snapshot())
        handles += [await cycle(f"w{n}") for n in range(5)]
        await anyio.wait_all_tasks_blocked()
        assert (len(anyio.get_running_tasks()), str(kernel.snapshot())) == (tasks, tree)
        await advance(11)  # asyncio keeps a cancelled timer, and its ContextVars, while an earlier one is pending
        await until_collected(lambda: not held)


class Own(str):
    pass


@pytest.mark.parametrize("before", ["nothing", "a plain hook", "an async hook"])
async def test_what_a_plain_hook_or_a_transform_starts_has_its_own_plugins_services(before):
    started = []

    @Plugin.define("p", layer=layer(Own).value(Own("p")))
    async def plugin(ctx):
        await ctx.hook(INCOMING, lambda message: started.append(ctx.scope.spawn(lambda: need(Own))))
        await ctx.domain(JOBS).transform(lambda jobs: started.append(ctx.scope.spawn(lambda: need(Own))))

    hook = (lambda message: None) if before == "a plain hook" else (lambda message: anyio.lowlevel.checkpoint())
    others = [] if before == "nothing" else [hooking(hook, layer=layer(Own).value(Own("other")))]
    async with kernel_with(*others, plugin) as (_, here):
        await layer(Own).value(Own("caller")).provide(here.fire(INCOMING, Message()))
        assert [await fiber.join() for fiber in started] == ["p", "p"]


async def test_a_plugins_own_tasks_see_no_requests_context_variables():
    seen = {}

    def noting(what):
        return lambda *_: seen.__setitem__(what, USER.get())

    def version(name):
        @Plugin.define("p")
        async def plugin(ctx):
            async def hook(message):
                noting("hook")()
                await ctx.background(noting("late background"))
                await ctx.event.subscribe(Ping, noting("late handler"))

            noting(f"setup {name}")()
            ctx.scope.defer(noting(f"cleanup {name}"))
            await ctx.event.subscribe(Ping, noting("handler"))
            await ctx.background(noting("background"))
            await ctx.hook(INCOMING, hook)

        return plugin

    async def request():
        USER.set("ann")
        here = await kernel.location()
        await kernel.register(version("v2"))
        await here.fire(INCOMING, Message())
        await here.event.emit(Ping(here.ref))
        await until(lambda: len(seen) == 8)
        await kernel.evict(here)

    async with Kernel.open("chatbot", plugins=[version("v1")], store=":memory:") as kernel, Scope() as scope:
        await scope.spawn(request).join()
    assert ({what for what, user in seen.items() if user}, len(seen)) == ({"hook"}, 9)


@dataclass(frozen=True)
class Frozen(Exception):
    code: int


async def test_a_frozen_error_leaves_every_block_as_it_is(tmp_path):
    contexts = []
    for opening in (Kernel.open, lambda _, **options: Host.open(**options)):
        with pytest.raises(Frozen):
            async with opening("x", plugins=[Plugin.define("p")(contexts.append)], store=":memory:") as kernel:
                here = await kernel.location(tmp_path)
                async with await here.event.subscribe():
                    with contexts[-1].keep_alive():
                        raise Frozen(1)


async def test_a_frozen_error_from_a_hook_reaches_the_caller_of_a_turn(tmp_path):
    def refuse(event):
        raise Frozen(1)

    for point in ("prompt", "context", "model.request"):
        async with opened(tmp_path, Fake("hi").plugin, fakes.hooking(point, refuse)) as (_, here):
            with pytest.raises(Frozen):
                await here.session.prompt((await here.session.create()).id, "Go")


@pytest.mark.parametrize("callback", ["plain hook", "async hook", "record", "tool", "plain tool", "rpc"])
async def test_a_dropped_action_fails_the_callback_that_dropped_it(tmp_path, callback):
    lines = []

    @Plugin.define("p")
    async def plugin(ctx):
        def forget(*_):
            lines.append((ctx.storage.set("key", 1), here_and_now())[1])
            return "done" if "tool" in callback else 1 if callback == "rpc" else None

        async def forget_later(*_):
            await anyio.lowlevel.checkpoint()
            return forget()

        await ctx.hook(INCOMING, forget if callback == "plain hook" else forget_later)
        await ctx.domain(JOBS).transform(lambda jobs: jobs.add(Job("job", forget)))
        tool = Tool(name="t", execute=forget if callback == "plain tool" else forget_later)
        await ctx.tool.transform(lambda tools: tools.add(tool))
        await ctx.rpc.register(Calc, Calc.double.by(forget))

    async with opened(tmp_path, plugin) as (_, here):
        with pytest.raises(NeverRan) as raised:
            if "hook" in callback:
                await here.fire(INCOMING, Message())
            elif "tool" in callback:
                await here.tool.call("t")
            else:
                await (do(here, "job") if callback == "record" else here.rpc.client(Calc).double(1))
        assert f"{lines[0]} never ran" in str(raised.value)


async def test_an_action_that_is_dropped_anywhere_else_is_logged_and_fails_nobody(tmp_path):
    @Plugin.define("p")
    async def plugin(ctx):
        async def task():
            ctx.storage.remove("key")

        await ctx.hook(INCOMING, lambda message: ctx.scope.spawn(task).join())

    async with opened(tmp_path, plugin) as (_, here):
        with capture_logs() as logs:
            line = (here.session.remove("ses_1"), here_and_now())[1]
            await here.fire(INCOMING, Message())
    assert [(log["event"], log.get("plugin")) for log in logs] == [
        ("action never ran", None),
        ("action never ran", "p"),
    ]
    assert line in logs[0]["reason"]


async def test_an_action_that_a_combinator_never_came_to_is_not_dropped():
    @Plugin.define("p")
    async def plugin(ctx):
        await run(gather([fail(Spam()), ctx.storage.set("a", 1), timeout(ctx.storage.set("b", 1), 1)], limit=1))
        await race(succeed(1), ctx.storage.get("c"))
        gc.collect()

    with capture_logs() as logs:
        async with kernel_with(plugin) as (_, here):
            assert (await status(here, "p")).state == "active"
    assert logs == []


async def test_an_action_is_no_condition():
    async with kernel_with() as (_, here):
        with pytest.raises(TypeError, match="Put `await`"):
            bool(here.domain(JOBS).get("job"))


async def test_hung_plain_tools_in_one_location_stall_no_other(tmp_path):
    release, entered = threading.Event(), []

    def hang(input, call):
        entered.append(1)
        return str(release.wait(60))

    async with opened(tmp_path, giving(Tool(name="hang", execute=hang))) as (host, here):
        other = await host.location(tmp_path, workspace="other")
        async with anyio.create_task_group() as tasks:
            for _ in range(45):
                tasks.start_soon(run, here.tool.call("hang"))
            await until(lambda: len(entered) == 40)
            try:
                with anyio.fail_after(20):
                    assert (await other.tool.call("glob", {"pattern": "*"})).content
                    assert (await other.tool.call("read", {"path": "."})).content
            finally:
                release.set()


@pytest.mark.parametrize("asker", ["a call", "a turn"])
async def test_an_open_question_holds_up_neither_an_exclusive_reload_nor_other_calls(tmp_path, asker):
    async def turn():
        return await here.session.prompt((await here.session.create()).id, "Go")

    rules = {"permissions": [{"action": "risky", "resource": "*", "effect": "ask"}]}
    plugins = (
        Fake([use("risky")], "done").plugin,
        giving(saying("done", "risky")),
        giving(saying("v1"), id="port", exclusive=True),
    )
    async with (
        opened(tmp_path, *plugins, config=rules, ask="queue", timeouts=Timeouts(drain=60)) as (host, here),
        Scope() as scope,
    ):
        asking = scope.spawn(turn if asker == "a turn" else lambda: here.tool.call("risky"))
        [question] = await until(here.permission.list)
        with anyio.fail_after(20):
            (await host.register(giving(saying("v2"), id="port", exclusive=True)))[here.ref].unwrap()
        assert (await here.tool.call("say")).content == "v2"
        await here.permission.reply(question.id, "once")
        assert "done" in str(await asking.join())


async def test_work_that_began_before_an_exclusive_reload_goes_on_with_the_new_version():
    pause = Pause()

    async def outer():
        await pause()
        return await do(here, "port")

    async with (
        kernel_with(doing("outer", outer), doing("port", lambda: 1, exclusive=True)) as (kernel, here),
        Scope() as scope,
    ):
        fiber = scope.spawn(lambda: do(here, "outer"))
        await pause.entered.wait()
        (await kernel.register(doing("port", lambda: 2, exclusive=True)))[here.ref].unwrap()
        pause.release.set()
        assert await fiber.join() == 2


@pytest.mark.parametrize("how", ["get", "list", "update"])
async def test_a_call_that_wraps_an_exclusive_plugins_callback_is_drained_too(how):
    pause = Pause()

    @Plugin.define("wrapper")
    async def wrapper(ctx):
        def wrap(jobs):
            inner = jobs.list()[0] if how == "list" else jobs.get("port")
            jobs.update("port", run=lambda: inner.run()) if how == "update" else jobs.add(Job("wrapped", inner.run))

        await ctx.domain(JOBS).transform(wrap)

    plugins = doing("port", pause, exclusive=True), wrapper
    async with kernel_with(*plugins, timeouts=Timeouts(drain=0.01)) as (kernel, here), Scope() as scope:
        scope.spawn(lambda: do(here, "port" if how == "update" else "wrapped"))
        await pause.entered.wait()
        assert (await kernel.register(doing("port", list, exclusive=True)))[here.ref].failure().phase == "drain"
        pause.release.set()


async def test_an_event_between_two_versions_of_an_exclusive_plugin_reaches_the_second():
    heard, pause = [], Pause()

    def version(name):
        @Plugin.define("p", exclusive=True)
        async def plugin(ctx):
            await ctx.event.subscribe(Ping, lambda event: heard.append((name, event.n)))
            if name == "v2":
                await pause()

        return plugin

    async with kernel_with(version("v1")) as (kernel, here):
        await here.event.emit(Ping(here.ref, 1))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(kernel.register, version("v2"))
            await pause.entered.wait()
            await here.event.emit(Ping(here.ref, 2))
            pause.release.set()
        await here.event.emit(Ping(here.ref, 3))
    assert heard == [("v1", 1), ("v2", 2), ("v2", 3)]


HUNG = """
import os, signal, sys, time, anyio
from plugscope import Host, Timeouts
from plugscope_api import Plugin, Tool

def hang(input, call):
    call.scope.defer(print, "call closed")
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(1000)

@Plugin.define("p")
async def plugin(ctx):
    ctx.scope.defer(print, "plugin closed")
    await ctx.tool.transform(lambda tools: tools.add(Tool(name="hang", execute=hang)))

async def main():
    async with Host.open(plugins=[plugin], store=":memory:", timeouts=Timeouts(grace=0.05, cleanup=0.5)) as host:
        await (await host.location(".")).tool.call("hang")

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job is born ignoring it
anyio.run(main, backend=sys.argv[1])
"""


def test_a_hung_plain_tool_does_not_keep_the_process_from_ending_on_ctrl_c(tmp_path, anyio_backend):
    command = [sys.executable, "-c", HUNG, anyio_backend]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert sorted(done.stdout.splitlines()) == ["call closed", "plugin closed"]
    assert "KeyboardInterrupt" in done.stderr


async def test_a_plain_tool_can_call_back_into_the_event_loop(tmp_path):
    async def nested(call):
        return (await call.tool("say")).content

    tool = Tool(name="plain", execute=lambda input, call: anyio.from_thread.run(nested, call))
    async with opened(tmp_path, giving(tool, saying("hi"))) as (_, here):
        assert (await here.tool.call("plain")).content == "hi"
