"""The `subagent` tool: gives a task to another agent, in a child session."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf
from typing import Annotated

from attrs import frozen
from msgspec import Meta

from plugscope.kernel import Registry
from plugscope_api import (
    AGENTS,
    Agent,
    Context,
    ModelError,
    Plugin,
    SessionError,
    Tool,
    ToolCall,
    ToolEditor,
    ToolError,
    ToolResult,
)
from plugscope_api.lowlevel import suggest

from ...config import config_in
from ...permission import stored_call

_UNFINISHED = {
    "steps": "it reached its step limit",
    "length": "its reply reached the model's output limit",
    "refusal": "its model refused",
    "rejected": "the user refused one of its calls",
}


@frozen
class Delegate:
    agent: Annotated[str, Meta(max_length=1000)]
    prompt: Annotated[str, Meta(description="The whole task: the agent sees nothing else", min_length=1)]
    description: Annotated[str, Meta(description="A title of a few words", max_length=200)] = ""


@Plugin.define("plugscope.tool.subagent")
async def plugin(ctx: Context) -> None:
    registry = ctx.service(Registry)

    async def delegate(input: Delegate, call: ToolCall) -> ToolResult:
        if len(call.origin.ancestors) >= (deepest := config_in(registry.current).subagent_depth):
            raise ToolError(f"Subagents may be nested only {deepest} deep. Do this task yourself.")
        agent = await ctx.agent.get(input.agent)
        if agent is None or agent.mode == "primary":
            names = [each.id for each in _offered(await ctx.agent.list())]
            raise ToolError(f"There is no subagent {input.agent!r}.{suggest(input.agent, names)}")
        try:
            key = f"{call.message_id}/{call.id}" if call.session_id else None  # it is run again after a suspension
            child = await ctx.session.create(agent=agent.id, title=input.description or None, key=key)
            stored = stored_call.get()
            if stored and stored.id == call.id and stored.resumed and not await ctx.session.turns(child.id):
                await ctx.session.remove(child.id)  # a new one would do again what the first had done
                raise SessionError("Its session is no longer there.")
            call.progress(f"Started {agent.id}", session_id=child.id)
            reply = await ctx.session.prompt(child.id, input.prompt, key=call.id)
        except (SessionError, ModelError) as error:
            raise ToolError(f"The subagent {agent.id} did not finish: {error}") from error
        note = f"\n[The subagent did not finish: {_UNFINISHED[reply.finish]}.]" if reply.finish != "stop" else ""
        return ToolResult((reply.text or "[The subagent said nothing.]") + note, metadata={"session_id": child.id})

    def add(tools: ToolEditor) -> None:
        listed = "".join(f"\n- {each.id}: {each.description}" for each in _offered(tools.read(AGENTS).values()))
        tool = Tool(
            name="subagent",
            description=f"Give a task to another agent, and get its report. Several can work at once. Agents:{listed}",
            input=Delegate,
            execute=delegate,
            resources=lambda input: [input.agent],
            codemode=False,
            resumable=True,
            timeout=inf,  # each of its steps and calls has a deadline
        )
        tools.add(tool)

    await ctx.tool.transform(add)


def _offered(agents: Iterable[Agent]) -> list[Agent]:
    return [agent for agent in agents if agent.mode != "primary" and not agent.hidden]
