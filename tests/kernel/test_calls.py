"""The one call path."""

import dataclasses
import re
import threading
from pathlib import Path
from typing import Annotated

import anyio
import attrs
import msgspec
import pydantic
import pytest
from returns.result import Failure

from plugscope_api import (
    Blocked,
    InvalidInput,
    InvalidOutput,
    Plugin,
    PluginDefect,
    Rule,
    Tool,
    ToolError,
    ToolProgress,
    ToolResult,
)
from plugscope_runtime import defer, fail, run
from tests.support import giving, opened, saying, status, until


@attrs.frozen
class Count:
    n: Annotated[int, msgspec.Meta(ge=1)]


@dataclasses.dataclass
class DataCount:
    n: Annotated[int, msgspec.Meta(ge=1)]


class ModelCount(pydantic.BaseModel):
    n: int = pydantic.Field(ge=1)


JSON_COUNT = {
    "type": "object",
    "properties": {"n": {"type": "integer", "minimum": 1}},
    "required": ["n"],
    "additionalProperties": False,
}


@attrs.frozen
class Tree:
    leaf: Count
    children: "list[Tree]" = attrs.Factory(list)


async def echo(input, call):
    return ToolResult(output=input)


def echoing(schema):
    return giving(Tool(name="echo", input=schema, output=schema, execute=echo))


def hooking(name, hook):
    @Plugin.define(f"hooks.{name}")
    async def plugin(ctx):
        await ctx.tool.hook(name, hook)

    return plugin


@pytest.mark.parametrize("schema", [Count, DataCount, ModelCount, JSON_COUNT])
async def test_every_kind_of_schema_is_enforced_alike(tmp_path, schema):
    async with opened(tmp_path, echoing(schema)) as (_, here):
        result = await here.tool.call("echo", '{"n": 2}')
        assert result.content == '{"n":2}'
        assert result.output == ({"n": 2} if schema is JSON_COUNT else schema(n=2))
        refusals = {'{"n": 0}': r"\$\.n.*minimum 1", '{"n": "2"}': r"\$\.n.*integer", '{"n": 1, "m": 1}': "'m'"}
        for input, message in {**refusals, "{}": "'n' is a required", '{"n":': "not usable JSON"}.items():
            with pytest.raises(InvalidInput, match=message):
                await here.tool.call("echo", input)


async def test_a_recursive_schema_is_enforced_at_depth_and_endless_nesting_is_refused(tmp_path):
    async with opened(tmp_path, echoing(Tree)) as (_, here):
        tree = Tree(Count(1), [Tree(Count(2))])
        assert (await here.tool.call("echo", tree)).output == tree
        with pytest.raises(InvalidInput, match=re.escape("$.children[0].leaf.n")):
            await here.tool.call("echo", Tree(Count(1), [Tree(Count(0))]))
        with pytest.raises(InvalidInput, match="nested too deeply"):
            await here.tool.call("echo", '{"children":[' * 100_000)


async def test_a_classs_own_converters_and_validators_run(tmp_path):
    @attrs.frozen
    class Name:
        name: str = attrs.field(converter=str.strip, validator=attrs.validators.min_len(1))
        home: Path = attrs.Factory(Path)

    async with opened(tmp_path, echoing(Name)) as (_, here):
        assert (await here.tool.call("echo", {"name": " a ", "home": "x"})).output == Name("a", Path("x"))
        with pytest.raises(InvalidInput, match="name"):
            await here.tool.call("echo", {"name": " "})


@pytest.mark.parametrize("schema", [{"type": "objekt"}, {"$ref": "http://127.0.0.1:9/x.json"}, {"$ref": "#/$defs/no"}])
async def test_a_schema_that_cannot_be_used_fails_its_plugin(tmp_path, schema):
    async with opened(tmp_path, echoing(schema)) as (_, here):
        failure = (await status(here, "test.tools")).failure
    assert failure.phase == "transform"
    assert "'echo'" in str(failure)


@pytest.mark.parametrize(
    ("declared", "returned"),
    [(Count, ToolResult(output=Count(0))), (Count, "text"), (None, ToolResult("", 1)), (None, 3)],
)
async def test_output_must_be_what_was_declared(tmp_path, declared, returned):
    tool = Tool(name="t", output=declared, execute=lambda input, call: returned)
    async with opened(tmp_path, giving(tool)) as (_, here):
        assert isinstance((await run(here.tool.call("t"))).failure(), InvalidOutput)


async def test_the_input_that_a_hook_leaves_is_the_one_checked_judged_and_run(tmp_path):
    judged, given = [], {"n": -3}

    def mend(event):
        event.input["n"] = abs(event.input["n"])

    tool = Tool(name="echo", input=Count, output=Count, execute=echo, resources=lambda i: judged.append(i) or ["x"])
    async with opened(tmp_path, giving(tool), hooking("execute.before", mend)) as (_, here):
        assert (await here.tool.call("echo", given)).output == Count(3)
    assert (judged, given) == ([Count(3)], {"n": -3})


async def test_a_guard_refuses_with_a_typed_failure_and_a_broken_guard_lets_nothing_through(tmp_path):
    ran = []

    def guard(event):
        if event.caller == "stranger":
            yield from fail(ToolError("not you"))
        raise KeyError("bug")

    tool = Tool(name="t", execute=lambda input, call: ran.append(1) or "")
    async with opened(tmp_path, giving(tool), hooking("execute.before", guard)) as (_, here):
        refusal = (await run(here.tool.call("t", caller="stranger"))).failure()
        assert (type(refusal), str(refusal)) == (Blocked, "not you")
        with pytest.raises(KeyError, match="hooks.execute.before"):
            await run(here.tool.call("t"))
    assert not ran


async def test_after_may_edit_a_result_or_recover_an_error_but_not_refuse(tmp_path):
    def failing(input, call):
        raise ToolError("no luck")

    async def after(event):
        if event.caller == "refuse":
            raise ToolError("too late")
        event.result, event.error = ToolResult(f"was {event.error or event.result.content}"), None

    plugins = giving(saying("hi"), Tool(name="failing", execute=failing)), hooking("execute.after", after)
    async with opened(tmp_path, *plugins) as (_, here):
        assert [(await here.tool.call(name)).content for name in ("say", "failing")] == ["was hi", "was no luck"]
        with pytest.raises(PluginDefect):
            await here.tool.call("say", caller="refuse")


async def test_settled_fires_once_for_every_way_that_a_call_can_end(tmp_path):
    settled, entered = [], anyio.Event()

    async def observe(event):
        await anyio.lowlevel.checkpoint()
        settled.append(event.status)

    async def act(input, call):
        if call.caller == "cancelled":
            entered.set()
            await anyio.sleep_forever()
        if call.caller in ("failed", "crashed"):
            raise ToolError() if call.caller == "failed" else OSError()
        return ""

    def guard(event):
        if event.caller == "blocked":
            raise ToolError()

    @Plugin.define("rest")
    async def rest(ctx):
        await ctx.tool.hook("execute.settled", lambda event: 1 / 0)  # a broken observer stops no other
        await ctx.tool.hook("execute.before", guard)
        await ctx.agent.transform(lambda agents: agents.update("denied", permissions=[Rule("act", "*", "deny")]))

    plugins = giving(Tool(name="act", execute=act)), rest, hooking("execute.settled", observe)
    async with opened(tmp_path, *plugins) as (_, here):
        await here.tool.call("act")
        for call in (
            here.tool.call("act", caller="blocked"),
            here.tool.call("nothing"),
            here.tool.call("act", "[]"),
            here.tool.call("act", agent="denied"),
            here.tool.call("act", caller="failed"),
        ):
            assert isinstance(await run(call), Failure)
        with pytest.raises(OSError):
            await here.tool.call("act", caller="crashed")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run, here.tool.call("act", caller="cancelled"))
            await entered.wait()
            tasks.cancel_scope.cancel()
    assert settled == ["completed", "blocked", "unknown", "invalid", "denied", "failed", "crashed", "cancelled"]


async def test_a_tool_has_a_scope_of_its_own_that_closes_before_after_runs(tmp_path):
    log = []

    def tool(input, call):
        yield from defer(lambda: log.append("released"))
        return "ok"

    plugins = giving(Tool(name="t", execute=tool)), hooking("execute.after", lambda event: log.append("after"))
    async with opened(tmp_path, *plugins) as (_, here):
        await here.tool.call("t")
        assert log == ["released", "after"]


async def test_a_cancelled_plain_tool_finishes_in_its_thread_and_keeps_its_plugin_open(tmp_path):
    log, release = [], threading.Event()

    def slow(input, call):
        call.scope.defer(log.append, "call closed")
        call.progress("begun", step=1)
        release.wait(20)
        log.append(f"finished, cancelled={call.cancelled}")
        return ""

    @Plugin.define("p")
    async def plugin(ctx):
        await ctx.tool.transform(lambda tools: tools.add(Tool(name="slow", execute=slow)))
        return lambda: log.append("plugin closed")

    async with opened(tmp_path, plugin) as (host, here):
        progress = await here.event.subscribe(ToolProgress)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run, here.tool.call("slow"))
            assert (await anext(progress)).metadata == {"step": 1}
            tasks.cancel_scope.cancel()
        await host.unregister("p")
        assert log == []
        release.set()
        await until(lambda: len(log) == 3)
    assert log == ["finished, cancelled=True", "call closed", "plugin closed"]


async def test_a_nested_call_carries_its_parent_and_caller_and_cannot_recurse_forever(tmp_path):
    events = []

    async def outer(input, call):
        return (await call.tool("say" if call.caller else "outer")).content

    plugins = giving(saying("hi"), Tool(name="outer", execute=outer)), hooking("execute.before", events.append)
    async with opened(tmp_path, *plugins) as (_, here):
        assert (await here.tool.call("outer", caller={"user": "u1"})).content == "hi"
        assert [(e.parent_id, e.caller) for e in events] == [(None, {"user": "u1"}), (events[0].id, {"user": "u1"})]
        with pytest.raises(ToolError, match="nested more than"):
            await here.tool.call("outer")


@pytest.mark.parametrize("text", ["line\n" * 2001, "é" * 30_000], ids=["lines", "bytes"])
async def test_long_output_is_cut_for_the_model_and_kept_whole_in_a_private_file(tmp_path, text):
    async with opened(tmp_path, giving(saying(text))) as (_, here):
        shown, _, note = (await here.tool.call("say")).content.rpartition("\n")
    kept = Path(re.search(r"is in (.*)\]", note)[1])
    assert text.startswith(shown)
    assert len(shown) < len(text)
    assert kept.read_text() == text
    assert kept.stat().st_mode & 0o077 == 0


async def test_metadata_is_bounded(tmp_path):
    tool = Tool(name="t", execute=lambda input, call: ToolResult("ok", metadata={"big": "x" * 100_000}))
    async with opened(tmp_path, giving(tool)) as (_, here):
        assert [*(await here.tool.call("t")).metadata] == ["dropped"]


async def test_a_nested_calls_result_is_not_cut(tmp_path):
    async def measure(input, call):
        return str(len((await call.tool("say")).content))

    async with opened(tmp_path, giving(saying("x" * 100_000), Tool(name="measure", execute=measure))) as (_, here):
        assert (await here.tool.call("measure")).content == "100000"


async def test_tools_that_are_denied_outright_are_listed_but_not_offered(tmp_path):
    config = {"permission": {"never": "deny"}}
    async with opened(tmp_path, giving(saying("hi"), saying("no", "never")), config=config) as (_, here):
        assert {"say", "never"} & {tool.id for tool in await here.tool.offered()} == {"say"}
        assert await here.tool.get("never")
        assert await here.tool.offered("nobody") == []


async def test_the_last_value_of_a_repeated_key_counts(tmp_path):
    @attrs.frozen
    class Amount:
        n: int

    async def show(input, call):
        return str(input.n)

    async with opened(tmp_path, giving(Tool(name="show", input=Amount, execute=show))) as (_, here):
        assert (await here.tool.call("show", '{"n": "one", "n": 2}')).content == "2"
        assert isinstance((await run(here.tool.call("show", '{"n": 2, "n": "one"}'))).failure(), InvalidInput)
