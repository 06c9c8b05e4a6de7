"""Whole streamed turns over HTTP, beside openai-agents and pydantic-ai, in each protocol that they speak.

The model server is another process, and only this one's CPU time counts. Each contender is a context manager that
gives `turn(model)`, which takes a new conversation to its end, and gives the deltas that it streamed and its answer.
"""

import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import anyio
import httpx2
from attrs import frozen

from plugscope_api import Plugin, TextDelta, Tool

from . import model_server
from .harness import Row, hosting, on_asyncio
from .model_server import ENCODED_RESULT, RESULT, WORD

PROTOCOLS = {"Responses": "openai", "chat": "openai-compatible", "Anthropic": "anthropic"}
SYSTEM = "Look things up."


@frozen
class Work:
    name: str
    steps: int
    deltas: int
    target: float | None
    sessions: int = 1
    pause: int = 0
    """Milliseconds between events."""

    @property
    def model(self):
        return f"{self.steps}x{self.deltas}x{self.pause}"

    @property
    def rounds(self):
        return 2 if self.steps * self.sessions >= 100 else 5

    def check(self, deltas, answer):
        assert ("".join(deltas), answer) == (WORD * self.deltas * self.steps, WORD * self.deltas)


AT_ONCE = Work("100 sessions at once, of 2 steps", 2, 50, 5, sessions=100)
PACED = Work("100 sessions at once, at 50 deltas a second", 2, 50, None, sessions=100, pause=20)
WORKS = (
    Work("one reply of 3,000 deltas", 1, 3000, 5),
    Work("10 steps of 50 deltas", 10, 50, 5),
    Work("100 steps of 5 deltas", 100, 5, 8),
    AT_ONCE,
    PACED,
)


def functions():
    """Ten tools, of which the model calls the first."""
    for name in ("lookup", *(f"other_{number}" for number in range(9))):

        async def function(key: str, limit: int = 10) -> str:
            """Look up a key."""
            return RESULT

        function.__name__ = name
        yield function


@Plugin.define("bench")
async def plugin(ctx):
    await ctx.agent.transform(lambda agents: agents.update("build", system=SYSTEM))
    await ctx.tool.transform(lambda tools: [tools.add(Tool.of(function)) for function in functions()])


def config(url, protocol):
    """With the built-in tools off, so that every contender sends the same ones."""
    settings = {"baseURL": f"{url}/v1", "apiKey": "none"}
    provider = {"package": protocol, "settings": settings, "models": {work.model: {} for work in WORKS}}
    return {"providers": {"bench": provider}, "plugins": ["-plugscope.tool.*"]}


@asynccontextmanager
async def ours(url, protocol, store=":memory:"):
    async def turn(model):
        session = await here.session.create(model=f"bench/{model}")
        async with await here.session.stream(session.id, "go") as events:
            deltas = [event.text async for event in events if isinstance(event, TextDelta)]
            return deltas, (await events.reply()).text

    async with hosting([plugin], config=config(url, protocol), store=store) as (_, here):
        yield turn


@asynccontextmanager
async def openai_agents(url, protocol):
    import agents
    import openai

    async def turn(model):
        agent = agents.Agent("bench", instructions=SYSTEM, model=kind(model, client), tools=tools)
        result = agents.Runner.run_streamed(agent, "go", max_turns=100)
        deltas = [
            event.data.delta
            async for event in result.stream_events()
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta"
        ]
        return deltas, result.final_output

    agents.set_tracing_disabled(True)
    kind = agents.OpenAIResponsesModel if protocol == "openai" else agents.OpenAIChatCompletionsModel
    tools = [*map(agents.function_tool, functions())]
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none") as client:
        yield turn


@asynccontextmanager
async def pydantic_ai(url, protocol):
    import anthropic
    import openai
    import pydantic_ai as ai
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    async def turn(model):
        deltas = []

        async def hear(context, events):
            async for event in events:
                if isinstance(event, ai.PartDeltaEvent) and isinstance(event.delta, ai.TextPartDelta):
                    deltas.append(event.delta.content_delta)
                elif isinstance(event, ai.PartStartEvent) and isinstance(event.part, ai.TextPart):
                    deltas.append(event.part.content)

        limits = ai.UsageLimits(request_limit=100)
        result = await agent.run(
            "go", model=kind(model, provider=provider), usage_limits=limits, event_stream_handler=hear
        )
        return [*filter(None, deltas)], result.output

    ai.BANNER_ENABLED = False  # which also starts its check for a newer version
    if protocol == "anthropic":
        client = anthropic.AsyncAnthropic(base_url=url, api_key="none")
        kind, provider = AnthropicModel, AnthropicProvider(anthropic_client=client)
    else:
        client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none")
        kind = OpenAIResponsesModel if protocol == "openai" else OpenAIChatModel
        provider = OpenAIProvider(openai_client=client)
    agent = ai.Agent(instructions=SYSTEM, tools=[*functions()])
    async with client:
        yield turn


@asynccontextmanager
async def httpx2_alone(url, protocol):
    """The least that a client on httpx2 can do: send each step's results, and read its events without parsing them."""

    async def turn(model):
        steps, deltas = int(model.partition("x")[0]), []
        for step in range(steps):
            body = b'{"model": "%b", "results": [%b]}' % (model.encode(), b",".join([ENCODED_RESULT] * step))
            async with client.stream("POST", "/responses", content=body) as response:
                said = [WORD async for event in httpx2.EventSource(response) if f'"{WORD}"' in event.data]
            deltas += said
        return deltas, "".join(said)

    async with httpx2.AsyncClient(base_url=url, limits=httpx2.Limits(max_connections=None)) as client:
        yield turn


@asynccontextmanager
async def timing(contender, work):
    """Gives a Runner. A contender stays open for all of a row's rounds, as it would in a service."""

    async def one():
        work.check(*await turn(work.model))

    async def runner(times):
        began = time.process_time()
        for _ in range(times):
            async with anyio.create_task_group() as sessions:
                for _ in range(work.sessions):
                    sessions.start_soon(one)
        return time.process_time() - began

    async with contender() as turn:
        await turn("2x1x0")  # imports and caches
        yield runner


async def rows() -> AsyncIterator[Row]:
    with model_server.running() as url:
        for work in WORKS:
            for name in ["Responses"] if work is PACED else PROTOCOLS:
                async with row(url, work, name) as ready:
                    yield ready


@asynccontextmanager
async def row(url, work, protocol_name):
    async def runner(contender):
        return await stack.enter_async_context(on_asyncio(timing(partial(contender, url, protocol), work)))

    protocol = PROTOCOLS[protocol_name]
    async with AsyncExitStack() as stack:
        peers = {} if protocol == "anthropic" else {"openai-agents": await runner(openai_agents)}
        if not peers or work.sessions == 1:  # with many sessions it takes twice as long as the other
            peers["pydantic-ai"] = await runner(pydantic_ai)
        shown = {"httpx2 alone": await runner(httpx2_alone)} if protocol == "openai" else {}
        async with timing(partial(ours, url, protocol), work) as plugscope:
            yield Row(f"{work.name}, {protocol_name}", plugscope, peers, work.target, shown, work.sessions, work.rounds)
