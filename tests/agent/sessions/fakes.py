"""A model that a test can steer, behind the same interface as a real one."""

import json

import anyio

from plugscope_api import (
    Model,
    ModelReply,
    Plugin,
    Provider,
    Text,
    Tool,
    ToolReply,
    ToolUse,
    WireProtocol,
)


class Fake:
    """Gives its replies in order, and then "done". Each is text, calls, a reply, an error or an async function."""

    def __init__(self, *replies, id="fake", **fields):
        self.replies = [*replies]
        self.requests = []

        def models(editor):
            editor.add(Model(f"{id}/one", **fields))
            editor.add(Model(f"{id}/two", **fields))
            editor.set_default(f"{id}/one")

        @Plugin.define(f"test.{id}")
        async def plugin(ctx):
            await ctx.protocol.transform(lambda editor: editor.add(WireProtocol(id, self.complete)))
            await ctx.provider.transform(lambda editor: editor.add(Provider(id, package=id)))
            await ctx.model.transform(models)

        self.plugin = plugin

    async def complete(self, request):
        request.messages = [*request.messages]  # so that tests can compare them
        self.requests.append(request)
        reply = self.replies.pop(0) if self.replies else "done"
        if callable(reply):
            reply = await reply(request)
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, str):
            request.on_delta(Text(reply))
            reply = [Text(reply)]
        return reply if isinstance(reply, ModelReply) else ModelReply(tuple(reply))


def use(tool, input="{}", id="same"):
    return ToolUse(id, tool, input if isinstance(input, str) else json.dumps(input))


class Gate:
    """The tool `hold`, which returns when it is let go."""

    def __init__(self):
        self.reached, self.open, self.runs = anyio.Event(), anyio.Event(), 0
        self.tool = Tool(name="hold", execute=self.hold)

    async def hold(self, input, call):
        self.runs += 1
        self.reached.set()
        await self.open.wait()
        return "let go"


def hooking(name, hook, id="test.hook", **filter):
    @Plugin.define(id)
    async def plugin(ctx):
        await ctx.session.hook(name, hook, **filter)

    return plugin


def agents(**fields_by_id):
    @Plugin.define("test.agents")
    async def plugin(ctx):
        await ctx.agent.transform(lambda editor: [editor.update(id, **f) for id, f in fields_by_id.items()])

    return plugin


def results(messages):
    return [part for message in messages for part in message.parts if isinstance(part, ToolReply)]


def texts(messages):
    return [message.text for message in messages]


async def statuses(here, session):
    """Those of the calls, and those of the turns."""
    calls = [result.status for result in results(await here.session.messages(session.id))]
    return calls, [turn.status for turn in await here.session.turns(session.id)]
