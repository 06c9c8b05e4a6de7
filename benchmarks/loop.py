"""The agent loop beside openai-agents, langgraph and pydantic-ai: an instant model that makes one tool call a step.

Each contender is a context manager that gives `run()`, which takes one new conversation to its answer. Only that is
timed. On a file all use WAL with synchronous=FULL, and store each step before the next begins.
"""

import itertools
import sqlite3
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path

from attrs import define

from plugscope import Host
from plugscope_api import Model, ModelReply, Plugin, Provider, Text, Tool, ToolUse, WireProtocol

from .harness import ROUNDS, Row, clock, on_asyncio

FULL = 2  # PRAGMA synchronous
ARGUMENTS = '{"a": 1, "b": 2}'


@define
class Script:
    """Says which tool to call next, and adds up what the tools were given."""

    steps: int
    tools: int
    step: int = 0
    total: int = 0

    def next_call(self):
        """An id and a tool's name, or None when it is time to answer."""
        self.step += 1
        return (f"call_{self.step}", f"add_{self.step % self.tools}") if self.step < self.steps else None

    def functions(self):
        for number in range(self.tools):

            async def add(a: int, b: int) -> str:
                """Add two numbers."""
                self.total += a + b
                return str(a + b)

            add.__name__ = f"add_{number}"
            yield add


@asynccontextmanager
async def ours(script, file):
    async def complete(request):
        call = script.next_call()
        return ModelReply((ToolUse(*call, ARGUMENTS) if call else Text("done"),))

    @Plugin.define("bench")
    async def plugin(ctx):
        await ctx.protocol.transform(lambda editor: editor.add(WireProtocol("instant", complete)))
        await ctx.provider.transform(lambda editor: editor.add(Provider("instant", package="instant")))
        await ctx.model.transform(lambda editor: editor.add(Model("instant/model")))
        await ctx.tool.transform(lambda editor: [editor.add(Tool.of(add)) for add in script.functions()])

    async def run():
        session = await here.session.create(model="instant/model")
        return (await here.session.prompt(session.id, "go")).text

    with tempfile.TemporaryDirectory() as directory:
        async with Host.open(plugins=[plugin], store=file or ":memory:", watch=False) as host:
            here = await host.location(directory)
            yield run


@asynccontextmanager
async def openai_agents(script, file):
    import agents
    from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

    class Instant(agents.Model):
        async def get_response(self, *args, **kwargs):
            if call := script.next_call():
                item = ResponseFunctionToolCall(
                    type="function_call", call_id=call[0], name=call[1], arguments=ARGUMENTS
                )
            else:
                text = ResponseOutputText(type="output_text", text="done", annotations=[])
                item = ResponseOutputMessage(
                    id="m", type="message", role="assistant", status="completed", content=[text]
                )
            return agents.ModelResponse([item], agents.Usage(), None)

        def stream_response(self, *args, **kwargs):
            raise NotImplementedError

    agents.set_tracing_disabled(True)
    agent = agents.Agent("bench", model=Instant(), tools=[agents.function_tool(add) for add in script.functions()])
    numbers, sessions = itertools.count(), []

    async def run():
        if file:
            sessions.append(agents.SQLiteSession(str(next(numbers)), file))
        result = await agents.Runner.run(agent, "go", max_turns=script.steps, session=sessions[-1] if file else None)
        return result.final_output

    yield run
    for session in sessions:
        session.close()


@asynccontextmanager
async def langgraph(script, file):
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    async def model(state):
        call = script.next_call()
        calls = [{"id": call[0], "name": call[1], "args": {"a": 1, "b": 2}}] if call else []
        return {"messages": [AIMessage("" if call else "done", tool_calls=calls)]}

    graph = StateGraph(MessagesState).add_node("model", model).add_node("tools", ToolNode([*script.functions()]))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    numbers = itertools.count()

    async def run(compiled, **options):
        config = {"recursion_limit": 2 * script.steps + 1, "configurable": {"thread_id": str(next(numbers))}}
        return (await compiled.ainvoke({"messages": [("user", "go")]}, config, **options))["messages"][-1].content

    if file is None:
        yield partial(run, graph.compile())
    else:
        async with AsyncSqliteSaver.from_conn_string(str(file)) as saver:
            yield partial(run, graph.compile(checkpointer=saver), durability="sync")


@asynccontextmanager
async def pydantic_ai(script, file):
    import pydantic_ai
    from pydantic_ai.models.function import FunctionModel

    pydantic_ai.BANNER_ENABLED = False  # which also starts its check for a newer version
    usage = pydantic_ai.RequestUsage(input_tokens=1, output_tokens=1)  # or it would count the history at every step

    async def model(messages, info):
        call = script.next_call()
        part = pydantic_ai.ToolCallPart(call[1], ARGUMENTS, call[0]) if call else pydantic_ai.TextPart("done")
        return pydantic_ai.ModelResponse([part], usage=usage)

    agent = pydantic_ai.Agent(FunctionModel(model), tools=[*script.functions()])

    async def run():
        return (await agent.run("go", usage_limits=pydantic_ai.UsageLimits(request_limit=script.steps))).output

    yield run


@asynccontextmanager
async def timing(contender, steps, tools, on_file):
    """Gives a Runner. A contender stays open for all of a row's rounds, as it would in a service."""

    async def runner(times, length=steps):
        began = clock()
        for _ in range(times):
            script.step, script.total = steps - length, 0
            assert (await run(), script.step, script.total) == ("done", steps, 3 * (length - 1))
        return clock() - began

    script = Script(steps, tools)
    with tempfile.TemporaryDirectory() as directory:
        async with contender(script, Path(directory, "store.db") if on_file else None) as run:
            await runner(1, length=2)  # imports and caches
            yield runner


async def rows() -> AsyncIterator[Row]:
    with closing(sqlite3.connect(":memory:")) as connection:  # the peers leave it as SQLite was built
        assert connection.execute("PRAGMA synchronous").fetchone() == (FULL,)
    stored = {"openai-agents": openai_agents, "langgraph": langgraph}
    for on_file, steps, tools, target in ((False, 20, 10, 15), (True, 20, 10, 3), (True, 200, 200, 3)):
        size = (steps, tools, on_file)
        contenders = stored if on_file else {**stored, "pydantic-ai": pydantic_ai}
        work = f"agent loop {'on a SQLite file' if on_file else 'in memory'}, {steps} steps, {tools} tools"
        async with AsyncExitStack() as stack:
            peers = {
                name: await stack.enter_async_context(on_asyncio(timing(contender, *size)))
                for name, contender in contenders.items()
            }
            runner = await stack.enter_async_context(timing(ours, *size))
            yield Row(work, runner, peers, target, units=steps, rounds=ROUNDS if steps < 100 else 3)
