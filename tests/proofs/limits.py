"""python -m tests.proofs.limits [NAME ...] [--over]

Tries each limit that the docs state, just under and far over, in a process of its own with capped memory and time.
A case does the work at a size, and raises or returns what the product said of it. A timeout that can be set is
tried at 2 s.
"""

import json
import logging
import os
import re
import resource
import signal
import sqlite3
import sys
import tempfile
import time
import traceback
from collections import deque
from contextlib import AsyncExitStack
from pathlib import Path

import anyio
from attrs import frozen
from returns.pipeline import is_successful

from plugscope import Timeouts
from plugscope_api import Event, File, Gap, Plugin, PluginClosed, SessionCreated, Tool, ToolResult
from plugscope_runtime import Scope, run
from tests.agent.interop.common import config as with_servers
from tests.agent.interop.common import local
from tests.agent.models.asking import ask, served
from tests.agent.models.loopback import Raw, chunk
from tests.agent.sessions.fakes import Fake, Gate, hooking, results, use
from tests.agent.sources.repositories import repository, serving
from tests.server import clients
from tests.support import giving, opened, saying, write

MIB = 1 << 20
MEMORY = 1536 * MIB
SECONDS = 60
HOUR = 3600
CASES = {}
_PLUGIN = "from plugscope_api import Plugin\n@Plugin.define('p')\nasync def plugin(ctx): pass"


def limit(under, over, said):
    def register(case):
        CASES[case.__name__] = (case, under, over, said)

    return register


def sized(path, size, start=b"", filler=b" ", end=b""):
    """A file of `size` bytes. One that is too large to be read at all is left sparse."""
    write(path, "").write_bytes(start + filler * ((min(size, 100 * MIB) - len(start + end)) // len(filler)) + end)
    if size > 100 * MIB:
        os.truncate(path, size)


async def problems(folder, *plugins, **options):
    async with opened(folder, *plugins, **options) as (_, here):
        found = [problem.message for problem in await here.plugin.problems() if problem.error]
        return " ".join(found + [str(each.failure) for each in await here.plugin.list() if each.failure])


async def call(folder, tool, input=None, *tools):
    async with opened(folder, giving(*tools), config={"permission": "allow", "codemode": tool == "execute"}) as (
        _,
        here,
    ):
        return await here.tool.call(tool, input)


@limit(2 * MIB, 1 << 34, "limit of 2 MiB")
async def config_file(folder, size):
    rules = "".join(f'"c{n} *":"deny",' for n in range(min(size, 2 * MIB) // 20)) if size <= 2 * MIB else ""
    sized(folder / "plugscope.json", size, b'{"permission":{"bash":{%b}}}' % rules.encode())
    await call(folder, "say", None, saying("hi"))


@limit(63, 500_000, "more than 64 deep")
async def json_nesting(folder, depth):
    write(folder / "plugscope.json", '{"x":' + "[" * depth + "]" * depth + "}")
    return await problems(folder)


@limit(60, 900, "more than 64 deep")
async def yaml_nesting(folder, depth):
    write(folder / ".plugscope/agents/a.md", f"---\nx: {'[' * depth}{']' * depth}\n---\n")
    return await problems(folder)


@limit(65_000, 2_000_000, "limit of 64 KiB")
async def front_matter(folder, size):
    lines = "".join(f"k{n:05}: a: b\n" for n in range(size // 14))  # not YAML, so that each line is tried alone
    write(folder / ".plugscope/agents/a.md", f"---\n{lines}---\n")
    return await problems(folder)


@limit(11, 50, "limit of 20,000 values")
async def yaml_aliases(folder, doublings):
    lines = "".join(f"k{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(doublings))
    write(folder / ".plugscope/agents/a.md", f"---\nk0: &a0 [x]\n{lines}---\n")
    return await problems(folder)


@limit(32, 900, "not found")
async def folder_depth(folder, depth):
    path = write(folder / ".plugscope/commands/x", "").parent
    for _ in range(depth):
        (path := path / "d").mkdir()
    write(path / "c.md", "Go.")
    async with opened(folder) as (_, here):
        return "" if await here.command.list() else "not found"


@limit(99, 1900, "limit of 100,000 entries")
async def folder_entries(folder, thousands):
    for n in range(1000):
        write(folder / f"many/{n}", "")
    (commands := folder / ".plugscope/commands").mkdir(parents=True)
    for n in range(thousands):
        (commands / str(n)).symlink_to(folder / "many")
    return await problems(folder)


@limit(9, 30, "2,000 links")
async def folder_links(folder, doublings):
    for n in range(doublings):  # each folder has two links to the next
        (folder / str(n)).mkdir()
        for name in "ab":
            (folder / str(n) / name).symlink_to(folder / str(n + 1))
    (folder / ".plugscope").mkdir()
    (folder / ".plugscope/commands").symlink_to(folder / "0")
    return await problems(folder)


@limit(5000, 200_000, "5,000 file and folder names")
async def untrusted_mentions(folder, count):
    write(folder / ".plugscope/commands/c.md", " ".join(f"@f{n}" for n in range(count)))
    return await problems(folder, trust=False)


@limit(4990, 900_000, "5,000 file and folder names")
async def untrusted_path(folder, parts):
    write(folder / "plugscope.json", {"instructions": ["a/" * parts]})
    return await problems(folder, trust=False)


async def command(folder, template, arguments):
    async with opened(folder, Fake().plugin, config={"commands": {"c": {"template": template}}}) as (_, here):
        await here.command.run("c", arguments, session_id=(await here.session.create()).id)


@limit(200, 500_000, "limit of 200 placeholders")
async def placeholders(folder, count):
    await command(folder, "$1 " * count, "word " * 1000)


@limit(3, 200, "over 32 MiB")
async def filled_template(folder, count):
    await command(folder, "$2" * count, "a " * 5 * MIB)


@limit(4999, 10_000, "over 5000 files")
async def plugin_files(folder, count):
    await _plugin(folder, count, 0)
    return await problems(folder)


@limit(63 * MIB, 1 << 34, "64 MiB")
async def plugin_bytes(folder, size):
    await _plugin(folder, 1, size)
    return await problems(folder)


async def _plugin(folder, count, size):
    package = write(folder / ".plugscope/plugins/p/__init__.py", _PLUGIN).parent
    for n in range(count):
        with (package / str(n)).open("w") as file:
            file.truncate(size)


async def _nothing(input, call):
    return "ok"


@limit(31 * MIB, 128 * MIB, "32 MiB")
async def tool_input(folder, size):
    schema = {"type": "object", "properties": {"items": {"type": "array", "items": {"type": "string"}}}}
    await call(folder, "t", {"items": ["x" * 29] * (size // 32)}, Tool(name="t", input=schema, execute=_nothing))


@limit(31 * MIB, 128 * MIB, "32 MiB")
async def tool_output(folder, size):
    tool = Tool(name="t", output={"type": "array"}, execute=lambda *_: ToolResult("", ["x" * 29] * (size // 32)))
    await call(folder, "t", None, tool)


@limit(1999, 10_000_000, "tool-output")
async def tool_text(folder, lines):
    content = (await call(folder, "say", None, saying("x\n" * lines))).content
    assert len(content) < 51 * 1024
    return content.strip("x\n")


@limit(65_000, 64 * MIB, "cut")
async def metadata(folder, size):
    tool = Tool(name="t", execute=lambda *_: ToolResult("", metadata={"m": "x" * size}))
    return "" if "m" in (await call(folder, "t", None, tool)).metadata else "cut"


@limit(31, 10**6, "32")
async def nested_calls(folder, depth):
    async def nest(input, call):
        return await call.tool("t", {"n": input["n"] - 1}) if input["n"] else "ok"

    await call(folder, "t", {"n": depth}, Tool(name="t", input={"type": "object"}, execute=nest))


@limit(2000, 1 << 30, "cut")
async def read_line(folder, size):
    with (folder / "f").open("w") as file:
        file.write("x" * min(size, MIB))
        file.truncate(size)
    content = (await call(folder, "read", {"path": "f"})).content
    assert "x" * 2000 in content and len(content) < 2200
    return "" if content.strip().endswith("x") else "cut"


@limit(3_750_000, 1 << 34, "3.75|3,750")
async def image(folder, size):
    head = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1"
    sized(folder / "f.png", size, head, end=b"\0\0\0\0IEND\xaeB`\x82")
    assert (await call(folder, "read", {"path": "f.png"})).images


@limit(32 * MIB - 10, 1 << 34, "32 MiB")
async def edited_file(folder, size):
    sized(folder / "f", size, filler=b"a\n")
    await call(folder, "edit", {"path": "f", "old": "a", "new": "b", "all": True})


@limit(500, 100_000, "500")
async def patched_files(folder, count):
    added = "".join(f"*** Add File: f{number}\n+a\n" for number in range(count))
    await call(folder, "patch", {"patchText": f"*** Begin Patch\n{added}*** End Patch"})


@limit(2000, 10 * MIB, "2,?000")
async def search_pattern(folder, size):
    sized(folder / "f", MIB, filler=b"a" * 99 + b"\n")
    await call(folder, "grep", {"pattern": "(a*)*" * (size // 5 - 1) + "bbbbb"})
    await call(folder, "glob", {"pattern": "{a,*}" * (size // 5)})


@limit(10_000, 10**9, "10,?000")
async def search_results(folder, count):
    sized(folder / "f", 20 * MIB, filler=b"a\n")
    await call(folder, "grep", {"pattern": "a", "limit": count})


@limit(100_000, 10 * MIB, "100,?000")
async def shell_command(folder, size):
    await call(folder, "shell", {"command": ": a; " * (size // 5)})


@limit(8 * MIB, 2048 * MIB, "bytes left out")
async def shell_output(folder, size):
    return (await call(folder, "shell", {"command": f"yes | head -c {size}"})).output.text.strip("y\n")


@limit(50 * MIB, 1 << 34, "memory limit")
async def script_memory(folder, size):
    await call(folder, "execute", {"code": f"len('x' * {size})"}, saying("hi"))


@limit(200, 10**9, "limit of 200 calls")
async def script_calls(folder, count):
    await call(folder, "execute", {"code": f"for _ in range({count}): await tools.say()"}, saying("hi"))


@limit(MIB - 10, 30 * MIB, "over the limit")
async def script_value(folder, size):
    await call(folder, "execute", {"code": f"'x' * {size}"}, saying("hi"))


@limit(4096, 20_000, "Gap")
async def event_backlog(folder, count):
    async with opened(folder) as (_, here):
        events = await here.event.subscribe(SessionCreated)
        for _ in range(count):
            await here.session.create()
        return "Gap" if isinstance(await anext(events), Gap) else ""


@limit(31 * MIB, 128 * MIB, "stream that cannot be read")
async def model_event(folder, size):
    async with served(folder, "openai-compatible", Raw([chunk("stop", content="x" * size)])) as (_, here):
        assert len((await ask(here)).text) == size


@limit(250, 100_000, "over 256 MiB")
async def model_stream(folder, mebibytes):
    events = [json.dumps(chunk(content="x") | {"padding": "x" * MIB})] * mebibytes
    async with served(folder, "openai-compatible", Raw([*events, chunk("stop")])) as (_, here):
        assert len((await ask(here)).text) == mebibytes


@limit("end", "stall", "StreamStalled")
async def model_silence(folder, then):
    reply = Raw([chunk(content="x"), *[chunk("stop")] * (then == "end")], then=then)
    async with served(folder, "openai-compatible", reply, settings={"chunkTimeout": 2000}) as (_, here):
        await ask(here)


@limit(16 * MIB, 1 << 34, "16 MiB")
async def replay_script(folder, size):
    sized(folder / "s.json", size, b"[", b'{"text":"a"},', b'{"text":"a"}]')
    async with opened(folder) as (_, here):
        await ask(here, model="script/s.json")


@limit(31 * MIB, 128 * MIB, "32 MiB")
async def prompt(folder, size):
    async with opened(folder, Fake().plugin) as (_, here):
        await ask(here, "x" * size)


@limit(999, 10**6, "1,?000")
async def prompt_queue(folder, count):
    gate, model = Gate(), Fake([use("hold")])
    model.requests = deque(maxlen=1)  # each has a whole history
    async with opened(folder, model.plugin, giving(gate.tool)) as (_, here):
        session = await here.session.create()
        try:
            for _ in range(count):
                turn = await here.session.send(session.id, "Hi")
            gate.open.set()
            await here.session.wait(session.id, turn.id)
        finally:
            await here.session.interrupt(session.id)


async def diff(folder, count, size, filler):
    for n in range(count):
        sized(repository(folder) / "0" if n == 0 else folder / str(n), size, filler=filler)
    async with opened(folder) as (_, here):
        return await here.vcs.diff()


@limit(8 * MIB - 2, 90 * MIB, "binary")
async def diffed_file(folder, size):
    return "" if (await diff(folder, 1, size, b"a\n"))[0].additions else "binary"


@limit(15, 60, "64 MiB")
async def diff_bytes(folder, count):
    assert len(await diff(folder, count, 4 * MIB, b"a" * 63 + b"\n")) == count


@limit(20_000, 40_000, "20,?000")
async def untracked_files(folder, count):
    assert len(await diff(folder, count, 2, b"a\n")) == count


async def search(folder, query, size):
    page = b'{"results":[%b{}]}' % (b'{"url":"u"},' * (size // 12))
    with serving(lambda *_: (200, {}, page)) as server:
        async with opened(folder, config={"websearch": {"url": f"http://{server}"}}) as (_, here):
            await here.websearch.search(query)


@limit(2000, 10 * MIB, "2,?000")
async def search_query(folder, size):
    await search(folder, "x" * size, 12)


@limit(8 * MIB - 100, 128 * MIB, "more than 8 MiB")
async def search_answer(folder, size):
    await search(folder, "x", size)


@limit(9900, 50_000, "10,?000")
async def mcp_tools(folder, count):
    server = local()
    server["command"][2:] = ["-c", _MANY.format(folder=str(Path(server["command"][2]).parent), count=count)]
    async with opened(folder, config=with_servers(s=server)) as (_, here):
        status = await here.mcp.connect("s")
        return status.error or ("" if len(status.tools) > count else "too few")


_MANY = """import sys, runpy; sys.argv[1:] = [f"t{{n}}" for n in range({count})]
runpy.run_path({folder!r} + "/plain_server.py", run_name="__main__")"""


def refusal(response):
    return "" if response.is_success else f"{response.status_code} {response.text}"


async def post(folder, input):
    async with clients.served(folder, giving(Tool(name="t", input={"type": "object"}, execute=_nothing))) as api:
        return refusal(await api.post("tool.call", tool="t", input=input))


@limit(8 * MIB - 100, 128 * MIB, "413.*bytes")
async def http_body(folder, size):
    return await post(folder, {"text": "a,[" * (size // 3)})


@limit(49_000, 2_000_000, "413.*100,000 JSON values")
async def http_values(folder, count):
    return await post(folder, {"items": [[]] * count})


async def sending(folder, count, text, tenants=("ann",)):
    """The first refusal of so many prompts, none of which ends."""

    async def never(request):
        await anyio.sleep_forever()

    clients.TENANTS = tenants
    async with clients.served(folder, Fake(*[never] * count).plugin, timeouts=Timeouts(grace=0)) as first:
        for number in range(count):
            api = first.of(tenants[number % len(tenants)])
            if said := refusal(await api.post("session.send", id=(await api("session.create"))["id"], text=text)):
                return said


@limit(256, 10**6, "429.*prompts")
async def http_tenant_runs(folder, count):
    return await sending(folder, count, "Hi")


@limit(1024, 10**6, "429.*prompts")
async def http_runs(folder, count):
    return await sending(folder, count, "Hi", [*"abcde"])


@limit(7, 10**6, "429.*data")
async def http_tenant_bytes(folder, count):
    return await sending(folder, count, "x" * 4 * MIB)


@limit(31, 10**6, "429.*data")
async def http_bytes(folder, count):
    return await sending(folder, count, "x" * 4 * MIB, [*"abcdefghij"])


@limit(512, 10**6, "429")
async def http_watchers(folder, count):
    async with clients.served(folder) as api, AsyncExitStack() as streams:
        for _ in range(count):
            if (status := await (await streams.enter_async_context(api.raw("/events"))).status()) != 200:
                return str(status)


@limit(1, 100, "ended")
async def http_stalled_streams(folder, count):
    async with clients.served(folder, Fake().plugin) as api, AsyncExitStack() as streams:
        await api("session.prompt", id=(await api("session.create"))["id"], text="x" * 7 * MIB)
        ended = 0
        for _ in range(count):
            stream = await streams.enter_async_context(api.events(last_event_id=1, buffer=0, seconds=None))
            ended += not await stream.begin_to_read()
        return "ended" if ended else ""


@limit(0.5, HOUR, "ended")
async def http_stream_seconds(folder, seconds):
    async with clients.served(folder, limits={"stream": 2}) as api, api.events() as events:
        with anyio.move_on_after(seconds):
            await events.until("the end")
            return "ended"


@limit(0.5, HOUR, "503")
async def http_drain(folder, seconds):
    plugin = giving(sleeping(seconds))
    async with clients.served(folder, plugin, limits={"drain": 2}) as api, api.raw("/tool/call", {"tool": "t"}) as call:
        await anyio.sleep(0.5)
        await api.app.drain()
        return str(await call.status()).removeprefix("200")


def sleeping(seconds):
    async def sleep(input, call):
        await anyio.sleep(seconds)
        return "ok"

    return Tool(name="t", execute=sleep)


@limit(0.5, HOUR, "2 s")
async def setup_seconds(folder, seconds):
    @Plugin.define("test.slow")
    async def slow(ctx):
        await anyio.sleep(seconds)

    return await problems(folder, slow, timeouts=Timeouts(setup=2))


@limit(0.5, HOUR, "2 s")
async def import_seconds(folder, seconds):
    write(folder / ".plugscope/plugins/p.py", f"import time; time.sleep({seconds})\n{_PLUGIN}")
    return await problems(folder, timeouts=Timeouts(setup=2))


@limit(0.5, HOUR, "2 s")
async def cleanup_seconds(folder, seconds):
    @Plugin.define("test.slow")
    async def slow(ctx):
        ctx.scope.defer(anyio.sleep, seconds)

    async with opened(folder, slow, timeouts=Timeouts(cleanup=2)) as (host, here):
        closed = await here.event.subscribe(PluginClosed)
        await host.unregister(slow.id)
        return " ".join(map(str, (await anext(closed)).errors))


@limit(0.5, HOUR, "HostClosed")
async def grace_seconds(folder, seconds):
    async with Scope() as outside:
        async with opened(folder, giving(sleeping(seconds)), timeouts=Timeouts(grace=2)) as (_, here):
            call = outside.spawn(lambda: run(here.tool.call("t")))
            await anyio.sleep(0.2)
        await call.join()


@limit(0.5, HOUR, "2 s")
async def exclusive_drain_seconds(folder, seconds):
    timeouts = Timeouts(drain=2, grace=0)
    async with opened(folder, giving(sleeping(seconds), exclusive=True), timeouts=timeouts) as (host, here):
        async with Scope() as scope:
            scope.spawn(lambda: run(here.tool.call("t")))
            await anyio.sleep(0.2)
            [outcome] = (await host.register(giving(saying("new"), exclusive=True))).values()
        return "" if is_successful(outcome) else str(outcome.failure())


@limit(0.5, 6, "started again")
async def idle_seconds(folder, seconds):
    starts = []
    async with opened(folder, Plugin.define("test.p")(lambda ctx: starts.append(1)), timeouts=Timeouts(idle=2)) as (
        _,
        here,
    ):
        await anyio.sleep(seconds)
        await here.plugin.list()
    return "started again" if len(starts) > 1 else ""


@limit(0.5, HOUR, "2 s")
async def hook_seconds(folder, seconds):
    slow = hooking("prompt", lambda event: anyio.sleep(seconds))
    async with opened(folder, Fake().plugin, slow, timeouts=Timeouts(hook=2)) as (_, here):
        await ask(here)


@limit(0.5, HOUR, "2 s")
async def tool_seconds(folder, seconds):
    async with opened(folder, giving(sleeping(seconds)), timeouts=Timeouts(tool=2)) as (_, here):
        await here.tool.call("t")


@limit(0.5, HOUR, "2 s")
async def plain_tool_seconds(folder, seconds):
    tool = Tool(name="t", execute=lambda *_: time.sleep(seconds) or "ok")
    async with opened(folder, giving(tool), timeouts=Timeouts(tool=2, cleanup=1, grace=0)) as (_, here):
        await here.tool.call("t")


@limit(0.5, HOUR, "2 s|timed out")
async def shell_seconds(folder, seconds):
    return (await call(folder, "shell", {"command": f"sleep {seconds}; echo ok", "timeout": 2})).content.strip("ok\n")


@limit(HOUR, 10**9, "3,?600")
async def shell_timeout(folder, seconds):
    await call(folder, "shell", {"command": ":", "timeout": seconds})


@limit(40, 2000, "40 at once")
async def tool_threads(folder, count):
    running, most = set(), []

    def work(input, call):
        running.add(call.id)
        most.append(len(running))
        time.sleep(0.05 if count > 40 else 1)
        running.remove(call.id)
        return "ok"

    async with opened(folder, giving(Tool(name="t", execute=work))) as (_, here), anyio.create_task_group() as tasks:
        for _ in range(count):
            tasks.start_soon(run, here.tool.call("t"))
    assert len(most) == count
    return f"{max(most)} at once" if max(most) < count else ""


@limit(32, 600, "all ran")
async def shell_calls(folder, count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, 512))
    async with opened(folder, config={"permission": "allow"}) as (_, here), anyio.create_task_group() as tasks:
        for _ in range(count):
            tasks.start_soon(_awaited, here.tool.call("shell", {"command": "sleep 0.2"}))
    return "all ran" if count > 32 else ""


async def _awaited(effect):
    await effect


@limit(200, 2000, "200 subagents")
async def subagents(folder, count):
    model = Fake([use("subagent", {"agent": "general", "prompt": "Go"}, str(number)) for number in range(count)])
    async with opened(folder, model.plugin) as (_, here):
        await ask(here)
    return " ".join({each.content for each in results(model.requests[-1].messages) if each.status != "completed"})


@limit(3, 10**6, "3 deep")
async def subagent_depth(folder, depth):
    async def delegate(request):
        left = int(request.messages[0].text)
        if told := results(request.messages):
            return told[0].content
        return [use("subagent", {"agent": "general", "prompt": str(left - 1)})] if left else "ok"

    async with opened(folder, Fake(*[delegate] * 100).plugin) as (_, here):
        return (await ask(here, str(depth))).text.removeprefix("ok")


@limit(50, 10**6, "50 deep")
async def session_depth(folder, depth):
    async with opened(folder) as (_, here):
        session = await here.session.create()
        for _ in range(depth):
            session = await here.session.create(parent_id=session.id)


@limit(999, 10**6, "steps")
async def turn_steps(folder, count):
    async with opened(folder, Fake(*[[use("say")]] * min(count, 5000)).plugin, giving(saying("hi"))) as (_, here):
        return (await ask(here)).finish.removeprefix("stop")


async def create(folder, **fields):
    async with opened(folder) as (_, here):
        await here.session.create(**fields)


@limit(256, 64 * MIB, "256")
async def session_owner(folder, size):
    await create(folder, owner="x" * size)


@limit(64, 10**6, "64")
async def metadata_keys(folder, count):
    await create(folder, metadata={str(number): number for number in range(count)})


@limit(65_000, 64 * MIB, "64 KiB")
async def metadata_bytes(folder, size):
    await create(folder, metadata={"m": "x" * size})


@limit(20, 10**6, "20")
async def fallback_models(folder, count):
    async with opened(folder, Fake().plugin) as (_, here):
        await ask(here, model=[f"fake/{number}" for number in range(count)])


@limit(2, 10**6, "OutputError")
async def output_repairs(folder, misfits):
    async def answer(request):
        return [use(request.tools[-1].id, {"n": 1 if len(model.requests) > misfits else "one"})]

    async with opened(folder, (model := Fake(*[answer] * 100)).plugin) as (_, here):
        await ask(here, output={"type": "object", "properties": {"n": {"type": "integer"}}})


@limit(20_000_000, 256 * MIB, "20 MB|20,000,000")
async def attached_file(folder, size):
    async with opened(folder, Fake().plugin) as (_, here):
        await ask(here, attachments=[File("application/pdf", b"%PDF-1.7\n".ljust(size - 6) + b"%%EOF\n")])


@limit(15 * MIB, 128 * MIB, "gap")
async def stored_event(folder, size):
    async with opened(folder) as (host, here):
        journal = host.journal(here)
        await here.event.emit(Said(here.ref, "x" * size))
        await journal.flush()
        return (await journal.after(0)).entries[0][1].removeprefix("Said")


@limit(63, 1000, "missed")
async def journal_bytes(folder, mebibytes):
    async with opened(folder) as (host, here):
        journal = host.journal(here)
        for _ in range(mebibytes):
            await here.event.emit(Said(here.ref, "x" * MIB))
            await journal.flush()
        return "missed" if (await journal.after(0)).missed else ""


@frozen
class Said(Event):
    text: str


async def store(folder, key, value):
    contexts = []

    @Plugin.define("test.storing")
    async def plugin(ctx):
        contexts.append(ctx)

    async with opened(folder, plugin, store=folder / "store.db"):
        await contexts[0].storage.set(key, value)
        assert await contexts[0].storage.get(key) == value


@limit(1024, 64 * MIB, "1024 bytes")
async def storage_key(folder, size):
    await store(folder, "k" * size, 1)


@limit(16 * MIB - 10, 128 * MIB, "16 MiB")
async def storage_value(folder, size):
    await store(folder, "k", ["x" * 28] * (size // 32))


@limit(25, HOUR, "StoreUnavailable")
async def store_lock_seconds(folder, seconds):
    async with opened(folder, store=folder / "store.db") as (_, here), Scope() as scope:
        other = sqlite3.connect(folder / "store.db", isolation_level=None)
        scope.defer(other.close)
        other.execute("BEGIN IMMEDIATE")

        async def unlock():
            await anyio.sleep(seconds)
            other.rollback()

        scope.spawn(unlock)
        await here.session.create()


@limit(199, 10**6, "200")
async def scope_depth(folder, depth):
    async with Scope() as scope:
        for _ in range(depth):
            scope = scope.child()


def attempt(name, over):
    """In the child. Returns whether the product did as it should."""
    case, small, large, wanted = CASES[name]
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    signal.alarm(SECONDS * 3)
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
    logging.disable()
    with tempfile.TemporaryDirectory() as temporary:
        os.environ.update(HOME=temporary, XDG_DATA_HOME=temporary, XDG_CACHE_HOME=temporary)
        (folder := Path(temporary, "project")).mkdir()
        try:
            said = anyio.run(case, folder, large if over else small) or ""
            right = bool(re.search(wanted, said)) if over else not said
        except Exception as error:
            said = "".join(traceback.format_exception_only(error))
            right = over and bool(re.search(wanted, said)) and len(said) < 2000
    if not right:
        print(f"    {said[:500]}", flush=True)
    return right


def main(names, sides):
    failed = False
    for name in names or CASES:
        for over in sides:
            if not (child := os.fork()):
                os._exit(not attempt(name, over))
            _, status, used = os.wait4(child, 0)
            failed |= bool(status)
            cost = f"{used.ru_utime + used.ru_stime:5.1f} s {used.ru_maxrss >> 10:5} MiB"
            print(f"{name:20} {'over ' if over else 'under'} {cost} {'FAILED' if status else 'ok'}", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(
        main([name for name in sys.argv[1:] if name != "--over"], [True] if "--over" in sys.argv else [False, True])
    )
