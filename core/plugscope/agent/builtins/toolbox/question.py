"""The `question` tool: asks the user, and waits for the answers."""

from __future__ import annotations

from typing import Annotated

from attrs import frozen
from msgspec import Meta

from plugscope_api import Context, FormField, FormOption, Plugin, Tool, ToolCall, ToolResult

from ...settings import HostSettings


@frozen
class Option:
    label: Annotated[str, Meta(description="The answer, in a few words", min_length=1, max_length=200)]
    description: Annotated[str, Meta(description="What choosing it means", max_length=2000)] = ""


@frozen
class Query:
    question: Annotated[str, Meta(min_length=1, max_length=10_000)]
    header: Annotated[str, Meta(description="A title of a few words", max_length=200)] = ""
    options: Annotated[tuple[Option, ...], Meta(max_length=50)] = ()
    multiple: Annotated[bool, Meta(description="Whether several options may be chosen")] = False


@frozen
class Ask:
    questions: Annotated[list[Query], Meta(min_length=1, max_length=20)]


@frozen
class Told:
    """For each question, what the user chose or wrote."""

    answers: tuple[tuple[str, ...], ...]


def _field(query: Query) -> FormField:
    options = tuple(FormOption(each.label, each.description) for each in query.options)
    return FormField(query.question, query.header, options, query.multiple)


async def _tell(input: Ask, call: ToolCall) -> ToolResult[Told]:
    pairs = zip(input.questions, call.answers, strict=True)
    said = "\n\n".join(f"{each.question}\n{'; '.join(answers) or '[No answer]'}" for each, answers in pairs)
    return ToolResult(f"The user answered:\n\n{said}", Told(call.answers), {"answers": call.answers})


@Plugin.define("plugscope.tool.question")
async def plugin(ctx: Context) -> None:
    """Adds the `question` tool, if there is anybody to ask."""
    if ctx.service(HostSettings).ask is None:
        return
    tool = Tool(
        name="question",
        description="Ask the user what only they can tell you or decide, and wait for the answers. They can always "
        "answer in their own words, so offer no option for that. Put an option that you recommend first, and say so.",
        input=Ask,
        output=Told,
        execute=_tell,
        form=lambda input: map(_field, input.questions),
        codemode=False,
    )
    await ctx.tool.transform(lambda tools: tools.add(tool))
