"""Plugins and files that several scenarios use."""

import json

from plugscope_api import Model, ModelReply, Plugin, Provider, Text, Tool, ToolUse, WireProtocol

INSTANT = "instant/model"


async def echo(input, call):
    return input["text"]


def tool(number, **options):
    """Each has a schema of its own."""
    schema = {"type": "object", "properties": {"text": {"type": "string"}, f"option{number}": {"type": "integer"}}}
    return Tool(name=f"echo{number}", description=f"Echoes for team{number}", input=schema, execute=echo, **options)


def tools(count, **options):
    made = [tool(number, **options) for number in range(count)]

    @Plugin.define("bench.tools")
    async def plugin(ctx):
        await ctx.tool.transform(lambda editor: [editor.add(each) for each in made])

    return plugin


def holder(contexts):
    """A plugin that hands its Context out."""

    @Plugin.define("bench.holder")
    async def plugin(ctx):
        contexts.append(ctx)

    return plugin


def gate(opened, on_entry=lambda: None):
    """A plugin that holds every step until an event is set."""

    async def hold(step):
        on_entry()
        await opened.wait()

    @Plugin.define("bench.gate")
    async def plugin(ctx):
        await ctx.session.hook("context", hold)

    return plugin


def model(answer=lambda request: [Text("done")]):
    """A model that answers at once, with the parts that `answer` gives."""

    async def complete(request):
        return ModelReply(tuple(answer(request)))

    @Plugin.define("bench.model")
    async def plugin(ctx):
        await ctx.protocol.transform(lambda editor: editor.add(WireProtocol("instant", complete)))
        await ctx.provider.transform(lambda editor: editor.add(Provider("instant", package="instant")))
        await ctx.model.transform(lambda editor: editor.add(Model(INSTANT)))

    return plugin


def calling(steps, width=1):
    """A model that makes `width` tool calls in each of so many steps, and then answers."""
    remaining, text = iter(range(steps)), json.dumps({"text": "some words " * 40})

    def answer(request):
        step = next(remaining, None)
        return [Text("done")] if step is None else [ToolUse(f"call_{step}_{n}", "echo0", text) for n in range(width)]

    return model(answer)


def write_made(trial, folder, maker, size):
    """For another process: a file whose plugin is made by a function of this module."""
    trial.write(f"{folder}/.plugscope/plugins/{maker}.py", f"from {__name__} import {maker}\nplugin = {maker}({size})")


def write_skills(trial):
    for number in range(trial.size):
        front = f"---\nname: skill{number}\ndescription: How to do job {number}\n---\n"
        trial.write(f".plugscope/skills/skill{number}/SKILL.md", front + f"Do job {number} well.\n" * 50)


def write_plugin(trial, number, text="first"):
    source = f"""
from plugscope_api import Plugin, Tool

async def say(input, call):
    return {text!r}

@Plugin.define("file{number}")
async def plugin(ctx):
    await ctx.tool.transform(lambda tools: tools.add(Tool(name="say{number}", execute=say)))
"""
    trial.write(f".plugscope/plugins/file{number}.py", source)


def count(records, prefix):
    return sum(record.id.startswith(prefix) for record in records)
