import ast
import json
import sys
from contextvars import ContextVar
from pathlib import Path

import anyio
import pytest
from attrs import field, frozen

from plugscope_api import SECRET, Image, Plugin, Tool, ToolError, ToolReply, ToolResult
from tests import support
from tests.agent.interop.common import alive, config, local, said
from tests.agent.interop.common import config as servers
from tests.agent.sessions.desk import desk, suspended
from tests.agent.sessions.fakes import hooking
from tests.support import giving, saying, status, until, write


@pytest.fixture
def anyio_backend():
    return "asyncio"


@frozen
class Pair:
    a: int
    b: int = 1


@frozen
class Sum:
    sum: int


async def _add(input, call):
    return ToolResult(output=Sum(input.a + input.b))


ADD = Tool(name="add", description="Adds two numbers", input=Pair, output=Sum, execute=_add)


class Watcher:
    """A plugin that notes every call and every request to the model."""

    def __init__(self):
        self.settled, self.requests = [], []
        self.plugin = Plugin.define("test.watcher")(self.setup)

    async def setup(self, ctx):
        await ctx.tool.hook("execute.settled", self.settled.append)
        replay = await ctx.protocol.get("script")

        async def complete(request):
            self.requests.append(request)
            return await replay.complete(request)

        await ctx.protocol.transform(lambda protocols: protocols.update("script", complete=complete))

    @property
    def statuses(self):
        return [(each.tool, each.status) for each in self.settled]

    @property
    def shown(self):
        return {spec.id: spec for spec in self.requests[-1].tools}


def opened(directory, *plugins, config=(), **options):
    return support.opened(directory, *plugins, config={"codemode": True, **dict(config)}, **options)


def limits(**options):
    return {"plugins": [{"package": "plugscope.codemode", "options": options}]}


def script(code):
    return {"tool": "execute", "input": {"code": code}}


async def execute(here, code):
    return await here.tool.call("execute", {"code": code})


async def replay(here, *calls):
    """The results of a model's making these calls in one step."""
    write(here.ref.directory / "replay.json", {"steps": [{"tool_calls": calls}, {"text": "done"}]})
    session = await here.session.create()
    await here.session.prompt(session.id, "Go", model="script/replay.json")
    parts = [part for message in await here.session.messages(session.id) for part in message.parts]
    return [(part.status, part.content) for part in parts if isinstance(part, ToolReply)]


async def test_a_script_gathers_filters_and_returns_a_value(tmp_path):
    watcher = Watcher()
    code = """
sums = await asyncio.gather(*[tools.add(a=n) for n in range(5)])
print(await tools.say())
return [each["sum"] for each in sums if each["sum"] % 2]
"""
    async with opened(tmp_path, giving(ADD, saying("hello")), watcher.plugin) as (_, here):
        result = await here.tool.call("execute", {"code": code}, caller="me")
    assert (result.content, result.output) == ("hello\n[1,3,5]", [1, 3, 5])
    *inner, outer = watcher.settled
    assert [(each.parent_id, each.caller) for each in inner] == [(outer.id, "me")] * 6


async def test_a_script_gets_all_of_a_result_that_a_model_would_get_cut(tmp_path):
    async with opened(tmp_path, giving(saying("line\n" * 50_000))) as (_, here):
        assert (await execute(here, "len((await tools.say()).split())")).output == 50_000


async def test_the_model_is_shown_execute_in_place_of_the_catalogs_tools(tmp_path):
    watcher, direct = Watcher(), Tool(name="direct", execute=_add, codemode=False)
    async with opened(tmp_path, giving(ADD, direct), watcher.plugin) as (_, here):
        replies = await replay(here, script("await tools.add(a=2)"), script("await tools.direct()"))
    assert replies[0] == ("completed", '{"sum":3}')
    assert "no attribute 'direct'" in replies[1][1]
    assert "direct" in watcher.shown
    assert "add" not in watcher.shown
    signature = "async def add(*, a: int, b: int = 1) -> TypedDict[{'sum': int}]: 'Adds two numbers'"
    assert signature in watcher.shown["execute"].description
    assert watcher.requests[0].tools is watcher.requests[1].tools


@pytest.mark.parametrize(
    ("anyio_backend", "how"), [("asyncio", "on"), ("asyncio", "no extra"), ("asyncio", "denied"), ("trio", "trio")]
)
async def test_a_direct_call_works_with_or_without_code_mode(tmp_path, monkeypatch, how):
    if how == "no extra":
        monkeypatch.setitem(sys.modules, "pydantic_monty", None)
    watcher, rules = Watcher(), [{"action": "execute", "resource": "*", "effect": "deny"}] * (how == "denied")
    async with opened(tmp_path, giving(ADD), watcher.plugin, config={"permissions": rules}) as (_, here):
        assert await replay(here, {"tool": "add", "input": {"a": 1}}) == [("completed", '{"sum":2}')]
    assert watcher.shown.keys() & {"add", "execute"} == {"execute" if how == "on" else "add"}


async def test_a_plugin_keeps_its_own_execute(tmp_path):
    watcher = Watcher()
    async with opened(tmp_path, giving(ADD, saying("mine", name="execute")), watcher.plugin) as (_, here):
        assert await replay(here, {"tool": "execute"}) == [("completed", "mine")]
    assert "add" in watcher.shown


async def test_a_script_reaches_no_tool_that_a_hook_took_out_of_its_step(tmp_path):
    @Plugin.define("test.hide")
    async def hide(ctx):
        def hook(step):
            step.tools = [spec for spec in step.tools if spec.id != "say"]

        await ctx.session.hook("context", hook)

    async with opened(tmp_path, giving(ADD, saying("secret")), hide) as (_, here):
        [(outcome, content)] = await replay(here, script("print(await search('say'))\nawait tools.say()"))
    assert outcome == "failed"
    assert "no attribute 'say'" in content
    assert "No tool matches" in content


async def test_inner_calls_run_on_the_version_that_the_script_began_with(tmp_path):
    async def replace(input, call):
        await host.register(giving(saying("new")))
        return "replaced"

    async with opened(tmp_path, giving(saying("old"), Tool(name="replace", execute=replace))) as (host, here):
        assert (await execute(here, "await tools.replace()\nawait tools.say()")).content == "old"
        assert await said(here, "say") == "new"


async def test_inner_calls_meet_schemas_and_asks_and_a_script_can_catch_their_errors(tmp_path):
    asked = []

    def ask(question):
        asked.append(question)
        return "reject"

    code = """
for attempt in (lambda: tools.add(a="one"), lambda: tools.say(), lambda: tools.add(1, 2)):
    try:
        await attempt()
    except Exception as error:
        print(str(error).splitlines()[0])
"""
    rules = {"permissions": [{"action": "say", "resource": "*", "effect": "ask"}]}
    async with opened(tmp_path, giving(ADD, saying("hi")), config=rules, ask=ask) as (_, here):
        invalid, denied, misused = (await execute(here, code)).content.splitlines()
    assert invalid.startswith("tools.add invalid: ")
    assert denied.startswith("tools.say denied: ")
    assert misused == "tools.add takes its arguments by name, or in one dict"
    assert len(asked) == 1


async def test_a_guard_sees_built_in_mcp_subagent_and_code_mode_calls_alike(tmp_path):
    seen = []

    @Plugin.define("test.guard")
    async def guard(ctx):
        def refuse(event):
            if event.tool in ("read", "calc_add"):
                seen.append((event.tool, event.agent, event.parent_id is not None))
                raise ToolError("Guarded")

        await ctx.tool.hook("execute.before", refuse)

    calls = [
        {"tool": "read", "input": {"path": "replay.json"}},
        {"tool": "calc_add", "input": {"a": 1, "b": 2}},
        script("await tools.calc_add(a=1, b=2)"),
    ]
    write(tmp_path / "child.json", {"steps": [{"tool_calls": calls}, {"text": "{results}"}]})
    agents = {"agents": {"child": {"mode": "subagent", "model": "script/child.json"}}}
    async with opened(tmp_path, guard, config=config(calc=local()) | agents) as (_, here):
        replies = await replay(here, *calls, {"tool": "subagent", "input": {"agent": "child", "prompt": "Go"}})
    assert [content.count("Guarded") for _, content in replies] == [1, 1, 1, 3]
    ours = [("calc_add", "build", False), ("calc_add", "build", True), ("read", "build", False)]
    assert sorted(each for each in seen if each[1] == "build") == ours
    assert sorted(tool for tool, agent, _ in seen if agent == "child") == ["calc_add", "calc_add", "read"]


@pytest.mark.parametrize("ending", ["cancelled", "returns", "raises"])
async def test_inner_calls_end_with_their_script(tmp_path, ending):
    watcher, started = Watcher(), anyio.Event()

    async def hang(input, call):
        started.set()
        await anyio.sleep_forever()

    async def sync(input, call):
        await started.wait()
        if ending == "cancelled":
            scope.cancel()
            await anyio.sleep_forever()
        if ending == "raises":
            raise ToolError("No")
        return "ok"

    tools = giving(Tool(name="hang", execute=hang), Tool(name="sync", execute=sync))
    async with opened(tmp_path, tools, watcher.plugin) as (_, here):
        with anyio.CancelScope() as scope:
            try:
                told = (await execute(here, "left = tools.hang()\nawait tools.sync()")).content
            except ToolError as error:
                told = str(error)
            assert told.endswith("still running when the script ended, and cancelled: 1")
        assert ("hang", "cancelled") in watcher.statuses[:-1]
        assert watcher.statuses[-1][0] == "execute"


async def test_a_cancelled_script_leaves_no_worker(tmp_path):
    def workers():
        children = " ".join(each.read_text() for each in Path("/proc/self/task").glob("*/children")).split()
        return {pid for pid in children if alive(pid)}

    watcher, before = Watcher(), workers()
    async with opened(tmp_path, giving(ADD), watcher.plugin) as (_, here), anyio.create_task_group() as tasks:
        tasks.start_soon(execute, here, "await tools.add(a=1)\nwhile True: pass")
        await until(lambda: watcher.settled)
        assert workers() - before
        tasks.cancel_scope.cancel()
    await until(lambda: not workers() - before)


async def test_a_tools_defect_is_no_error_that_a_script_can_catch(tmp_path):
    async def crash(input, call):
        raise KeyError("a bug")

    async with opened(tmp_path, giving(Tool(name="crash", execute=crash))) as (_, here):
        with pytest.raises(KeyError, match="a bug"):
            await execute(here, "try:\n    await tools.crash()\nexcept Exception:\n    pass")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("open('{folder}/mine.txt').read()", "PermissionError"),
        ("import os\nos.environ", "not supported"),
        ("import socket", "ModuleNotFoundError"),
        ("import plugscope", "ModuleNotFoundError"),
        ("print('so far')\n1 / 0", r"(?s)line 2.*ZeroDivisionError.*It printed:\nso far"),
        ("def f(:", "SyntaxError"),
        ("while True: pass", "time limit exceeded"),
        ("'x' * 10**9", "memory limit exceeded"),
        ("while True: print('x' * 10000)", "MemoryError"),
        ("a = [1]\nfor _ in range(60): a = [a, a]\na", "over the limit of 100,000 bytes"),
        ("{{(1, 2): 3}}", "its value cannot be returned"),
        ("while True:\n    try: await tools.add(a=1)\n    except Exception: pass", "its limit of 5 calls"),
    ],
)
async def test_a_script_is_confined_and_limited(tmp_path, code, message):
    write(tmp_path / "mine.txt", "mine")
    async with opened(tmp_path, giving(ADD), config=limits(cpu_seconds=0.2, calls=5, output_bytes=100_000)) as (
        _,
        here,
    ):
        with pytest.raises(ToolError, match=message):
            await execute(here, code.format(folder=tmp_path))


async def test_a_script_that_only_waits_is_stopped_too(tmp_path):
    async with opened(tmp_path, giving(ADD), config=limits(seconds=0.1)) as (_, here):
        with pytest.raises(ToolError, match="did not end in 0.1 s"):
            await execute(here, "while True: await asyncio.sleep(5)")


async def test_a_misspelt_limit_is_refused_by_name(tmp_path):
    async with opened(tmp_path, config=limits(call=5)) as (_, here):
        assert "Did you mean 'calls'?" in str((await status(here, "plugscope.codemode")).failure)


async def test_a_large_catalog_keeps_to_its_budget_and_the_rest_can_be_searched(tmp_path):
    watcher = Watcher()
    many = [
        Tool(name=f"t{n}", namespace="big", description="Does a routine job " * 5, execute=_add) for n in range(300)
    ]
    rare = Tool(name="refundOrder", namespace="big", description="Gives money back " * 9, execute=_add)
    async with opened(tmp_path, giving(*many, rare, ADD), watcher.plugin, config=limits(tokens=500)) as (_, here):
        [(_, found)] = await replay(here, script("await search('refund a routine order')"))
    description = watcher.shown["execute"].description
    assert len(description) < 500 * 4 + 700
    assert "async def add(" in description
    assert "def big_refundOrder" not in description
    assert found.startswith("async def big_refundOrder() -> str")


async def test_odd_names_and_recursive_schemas_give_signatures_that_parse_and_calls_that_work(tmp_path):
    async def echo(input, call):
        return ToolResult(json.dumps(input), images=(Image("image/png", b"PNG"),))

    tree = {
        "type": "object",
        "properties": {
            "from": {"enum": ["a", "b"]},
            "size": {"type": ["integer", "null"], "minimum": 1, "description": 'Say """how"""\nmany'},
            "children": {"type": "array", "items": {"$ref": "#"}},
        },
    }
    names = ["get-it", "get_it", "class", "_hidden", "3d"]
    watcher = Watcher()
    async with opened(tmp_path, giving(*(Tool(name=n, input=tree, execute=echo) for n in names)), watcher.plugin) as (
        _,
        here,
    ):
        await replay(here)
        functions = ast.parse(watcher.shown["execute"].description.partition("\n\n")[2]).body
        ours = [each.name for each in functions if "children" in ast.unparse(each)]
        for name in ours:
            result = await execute(here, f"await tools.{name}({{'from': 'a'}}, size=2)")
            assert (result.content, len(result.images)) == ('{"from": "a", "size": 2}', 1)
    assert [each.tool for each in watcher.settled if each.parent_id] == names
    assert "Annotated[int | None, " in ast.unparse(functions[-1])


async def test_a_script_gets_no_secret_and_is_told_of_images_left_out(tmp_path):
    @frozen
    class Shot:
        name: str
        token: str = field(repr=SECRET)

    async def shoot(input, call):
        return ToolResult(output=Shot("a", "hunter2"), images=(Image("image/png", b"PNG"),) * 9)

    async with opened(tmp_path, giving(Tool(name="shoot", output=Shot, execute=shoot))) as (_, here):
        result = await execute(here, "await tools.shoot()")
    assert (result.output, len(result.images)) == ({"name": "a"}, 8)
    assert "first 8 of 9 images" in result.content


async def test_it_is_on_only_where_config_says_so(tmp_path):
    watcher, tools = Watcher(), giving(ADD)
    async with support.opened(tmp_path, tools, watcher.plugin, config={}) as (host, here):
        await replay(here, {"tool": "add", "input": {"a": 1}})
        assert "add" in watcher.shown and await here.tool.get("execute") is None
        await host.location(tmp_path, config=servers(calc=local(codemode=True)))
        await here.mcp.connect("calc")
        assert await replay(here, script("await tools.calc_pid() != ''")) == [("completed", "true")]
        assert {"add", "execute"} <= watcher.shown.keys() and "calc_add" not in watcher.shown
        assert (await here.tool.get("execute")).mutates


async def test_a_script_calls_functions_as_tools_and_its_context_reaches_them(tmp_path):
    outer = ContextVar("outer", default="none")

    def total(prices: list[int], extra: int = 1) -> Sum:
        """Add up prices."""
        return Sum(sum(prices) + extra)

    async def within() -> str:
        return outer.get()

    def blocking() -> str:
        return outer.get()

    watcher = Watcher()
    async with opened(tmp_path, giving(*map(Tool.of, (total, within, blocking))), watcher.plugin) as (_, here):
        for name in ("first", "second"):
            outer.set(name)
            result = await execute(
                here, "[await tools.total(prices=[1, 2]), await tools.within(), await tools.blocking()]"
            )
            assert result.output == [{"sum": 4}, name, name]
        await replay(here, script("1"))
    assert "async def total(*, prices: list[int], extra: int = 1) -> TypedDict" in watcher.shown["execute"].description


async def test_a_script_that_was_suspended_reaches_no_tool_that_a_hook_took_out_of_its_step(tmp_path):
    def without_wipe(step):
        step.tools = [tool for tool in step.tools if tool.id != "wipe"]

    ran, store, config = [], tmp_path / "store.db", {"codemode": True, "permission": {"execute": "ask"}}
    async with desk(tmp_path, store, ran.append, hooking("context", without_wipe), config=config) as (_, here):
        turn = await suspended(here, ("execute", {"code": "await tools.look()\nawait tools.wipe()"}))
    async with desk(tmp_path, store, ran.append, config=config) as (_, here):
        await here.permission.reply((await here.permission.list())[0].id, "once")
        await here.session.wait(turn.session_id, turn.id)
    assert ran == [("look",)]
