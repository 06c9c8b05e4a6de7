import asyncio
import inspect
import socket
import subprocess
import sys
import threading
from contextvars import copy_context

import anyio
import pytest

from plugscope.testing import Kit, answers, calls, swap
from plugscope_api import Context, Denied, ModelError, OutputError, Plugin, RateLimited, Reject, Tool, ToolError
from plugscope_api.surface import Attached
from plugscope_runtime import Scope, effect, layer
from plugscope_runtime.tasks import running_trio
from tests.support import giving, saying, write


def running(setup, **flags):
    return Plugin.define("test.plugin", **flags)(setup)


async def test_the_model_follows_its_script_and_records_what_it_was_shown(plugscope_kit):
    kit = await plugscope_kit(giving(saying("four")), files={"AGENTS.md": "Be brief."})
    kit.model.script(calls("say"), "It said {results}")
    assert (await kit.prompt("Ask it")).text == "It said four"
    first, second = kit.model.requests
    assert [message.role for message in first.messages] == ["user"]
    assert [message.role for message in second.messages] == ["user", "assistant", "tool"]
    assert "Be brief." in "".join(first.system)
    kit.model.script("Another")
    assert (await kit.prompt("Again")).text == "Another"


async def test_a_subagent_can_have_its_own_script(plugscope_kit):
    kit = await plugscope_kit()
    kit.model.script(calls("subagent", {"agent": "general", "prompt": "Look"}), "{results}")
    kit.model.script("From below", agent="general")
    assert "From below" in (await kit.prompt("Delegate")).text


async def test_the_model_can_fail_before_it_answers(plugscope_kit):
    kit = await plugscope_kit()
    with pytest.raises(ModelError, match="has no script"):
        await kit.prompt("Hi")
    kit.model.script("At last")
    kit.model.fail(RateLimited("Slow down", retryable=True, retry_after=0))
    assert (await kit.prompt("Hi")).text == "At last"
    assert len(kit.model.requests) == 3


async def test_the_approver_answers_in_order_and_then_rejects(plugscope_kit):
    kit = await plugscope_kit(giving(saying("done")), config={"permission": {"say": "ask"}})
    kit.approver.answer("once", Reject("Not today"))
    assert (await kit.here.tool.call("say")).content == "done"
    for message in "Not today", "gave no answer":
        with pytest.raises(Denied, match=message):
            await kit.here.tool.call("say")
    assert [question.tool for question in kit.approver.questions] == ["say"] * 3


async def test_one_hook_is_fired_with_only_the_fields_that_matter(plugscope_kit):
    async def setup(ctx):
        def guard(event):
            if event.agent == "plan":
                raise ToolError("Not while planning")
            event.input["seen"] = True

        await ctx.tool.hook("execute.before", guard)

    kit = await plugscope_kit(running(setup))
    assert (await kit.fire("tool.execute.before", tool="read")).input == {"seen": True}
    with pytest.raises(ToolError, match="planning"):
        await kit.fire("tool.execute.before", tool="read", agent="plan")
    with pytest.raises(ValueError, match="Did you mean 'tool.execute.before'"):
        await kit.fire("execute.before")
    with pytest.raises(TypeError, match="Did you mean 'input'"):
        await kit.fire("tool.execute.before", tool="read", inptu={})
    with pytest.raises(TypeError, match="needs tool="):
        await kit.fire("tool.execute.before")


async def test_every_built_in_hook_can_be_fired(plugscope_kit):
    surfaces = [each.surface for each in vars(Context).values() if isinstance(each, Attached)]
    points, seen = [point for surface in surfaces for point in surface.points.values()], []
    given = {"tool": "read", "status": "completed", "text": "Hi", "command": "ls", "action": "read", "effect": "allow"}
    given |= {"request": None, "response": None, "error": None, "attempt": 1, "retry": False, "delay": 0}

    async def setup(ctx):
        for point in points:
            await ctx.hook(point, seen.append)

    kit = await plugscope_kit(running(setup))
    for point in points:
        await kit.fire(point.name, **{n: given[n] for n in inspect.signature(point.event).parameters if n in given})
    assert [type(event) for event in seen] == [point.event for point in points]
    assert len(seen) > 10


async def test_a_swapped_service_is_never_built_and_the_embedders_are_injected(plugscope_kit):
    @effect
    def real():
        raise ConnectionError("the real one")
        yield

    async def setup(ctx):
        tool = saying(ctx.service(str) * ctx.service(int))
        await ctx.tool.transform(lambda tools: tools.add(tool))

    plugin = running(setup, layer=layer(str).build(real()))
    kit = await plugscope_kit(swap(plugin, layer(str).value("fake")), services=layer(int).value(2))
    assert (await kit.here.tool.call("say")).content == "fakefake"
    with pytest.raises(AssertionError, match="(?s)failed in layer.*the real one"):
        await plugscope_kit(plugin)
    with pytest.raises(AssertionError, match="builds no float to override"):
        await plugscope_kit(swap(plugin, layer(float).value(1.0)))


async def test_a_kit_leaves_no_file_behind_or_in_the_users_folders(home):
    async with Kit.open(giving(saying("long\n" * 100_000))) as kit:
        assert len((await kit.here.tool.call("say")).content) < 100_000
        with pytest.raises(ValueError, match="outside"):
            kit.write("../escape", "")
    assert not kit.directory.parent.exists()
    assert not [*home.iterdir()]


async def test_a_plugin_file_is_loaded_and_reloaded_without_leaking_a_module(plugscope_kit):
    source = """
        from plugscope_api import Plugin

        @Plugin.define("test.file")
        async def plugin(ctx):
            await ctx.agent.transform(lambda agents: agents.update("%s"))
    """
    kit = await plugscope_kit(files={".plugscope/plugins/one.py": source % "first"})
    kit.write(".plugscope/plugins/one.py", source % "second")
    await kit.here.plugin.refresh()
    assert await kit.here.agent.get("second") and not await kit.here.agent.get("first")


@pytest.mark.parametrize("kind", ["scope", "task", "thread", "subprocess", "socket"])
async def test_what_a_plugin_leaves_alive_fails_the_test_with_its_line(kind):
    over, ended, trio = threading.Event(), anyio.Event(), running_trio()
    on_trio = lambda: trio.lowlevel.spawn_system_task(ended.wait, context=copy_context())  # noqa: E731
    leak = {
        "scope": lambda: Scope("forgotten"),
        "task": on_trio if trio else lambda: asyncio.create_task(ended.wait()),
        "thread": lambda: threading.Thread(target=over.wait).start(),
        "subprocess": lambda: subprocess.Popen(["sleep", "60"]),
        "socket": lambda: socket.socket(),
    }[kind]
    made = []

    async def setup(ctx):
        made.append(leak())

    try:
        with pytest.raises(AssertionError) as raised:
            async with Kit.open(running(setup)):
                pass
    finally:
        over.set()
        ended.set()
    [fault] = str(raised.value).splitlines()[1:]
    assert fault.startswith(f"  still alive: {kind} ")
    assert fault.endswith(f"({__file__}:{leak.__code__.co_firstlineno})")
    assert kind != "subprocess" or made[0].returncode is not None


async def test_a_module_that_outlives_its_plugin_fails_the_test(tmp_path, monkeypatch):
    write(tmp_path / "stale_helper.py", "")
    source = """
        import stale_helper
        from plugscope_api import Plugin

        plugin = Plugin.define("test.folder")(lambda ctx: None)
    """
    write(tmp_path / "__init__.py", source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(AssertionError, match="still alive: module stale_helper"):
        async with Kit.open(tmp_path):
            pass
    assert "stale_helper" not in sys.modules


async def test_what_is_released_or_is_not_the_tests_own_is_no_leak():
    over, inside = threading.Event(), anyio.Event()
    originals = threading.Thread.start, subprocess.Popen.__init__, socket.socket.__init__

    async def setup(ctx):
        ctx.scope.defer(socket.socket().close)
        threading.Thread(target=over.wait, name="told to stop").start()
        ctx.scope.defer(over.set)
        await ctx.tool.transform(lambda tools: tools.add(Tool(name="plain", execute=lambda input, call: "ok")))

    async def bystander():
        await inside.wait()
        with socket.socket():
            await anyio.sleep_forever()

    async with Scope() as scope:
        scope.spawn(bystander)
        async with Kit.open(running(setup), config={"permission": "allow"}) as kit:
            inside.set()
            assert (await kit.here.tool.call("plain")).content == "ok"
            assert "hi" in (await kit.here.tool.call("shell", {"command": "echo hi"})).content
    assert (threading.Thread.start, subprocess.Popen.__init__, socket.socket.__init__) == originals


async def test_what_a_plugin_file_opens_on_import_counts_too(tmp_path):
    source = """
        import socket
        from plugscope_api import Plugin

        shared = socket.socket()
        plugin = Plugin.define("test.file")(lambda ctx: None)
    """
    with pytest.raises(AssertionError, match="still alive: socket .*eager.py:4"):
        async with Kit.open(write(tmp_path / "eager.py", source)):
            pass


async def test_a_leak_can_be_tolerated():
    over = threading.Event()
    thread = threading.Thread(target=over.wait, name="telemetry")
    async with Kit.open(running(lambda ctx: thread.start()), tolerate=["thread telemetry"]):
        pass
    assert thread.is_alive()
    over.set()


@pytest.mark.parametrize("where", ["background", "cleanup"])
async def test_a_crash_that_the_host_only_logs_fails_the_test(where):
    async def setup(ctx):
        await ctx.background(lambda: 1 / 0) if where == "background" else ctx.scope.defer(lambda: 1 / 0)

    with pytest.raises(AssertionError, match="(?s)test.plugin crashed.*ZeroDivisionError"):
        async with Kit.open(running(setup)) as kit:
            await kit.advance(0)


async def test_a_script_gives_typed_answers_and_says_its_last_step_again_when_asked_for_more():
    async with Kit.open() as kit:
        kit.model.script(calls("glob", {"pattern": "*"}), answers(["a"]), answers([1, 2]))
        assert (await kit.prompt("go", output=list[int])).output == [1, 2]
        with pytest.raises(OutputError, match="3 answers"):
            await kit.prompt("go", output=list[bool])
