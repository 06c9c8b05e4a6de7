"""The `skill` tool: loads a skill's instructions."""

from __future__ import annotations

from typing import Annotated

from attrs import frozen
from msgspec import Meta

from plugscope_api import Context, Plugin, Tool, ToolCall, ToolError
from plugscope_api.lowlevel import suggest


@frozen
class LoadSkill:
    name: Annotated[str, Meta(description="One of the skills that you were told of", max_length=1000)]


@Plugin.define("plugscope.tool.skill")
async def plugin(ctx: Context) -> None:
    async def load(input: LoadSkill, call: ToolCall) -> str:
        if (skill := await ctx.skill.get(input.name)) is None or skill.hidden:
            known = [skill.id for skill in await ctx.skill.list() if not skill.hidden]
            raise ToolError(f"There is no skill {input.name!r}.{suggest(input.name, known)}")
        return skill.body if skill.folder is None else f"[This skill's files are in {skill.folder}]\n\n{skill.body}"

    tool = Tool(
        name="skill",
        description="Load the instructions of a skill. Do so when a task fits a skill's description, before starting.",
        input=LoadSkill,
        execute=load,
        resources=lambda input: [input.name],
        codemode=False,
    )
    await ctx.tool.transform(lambda tools: tools.add(tool))
