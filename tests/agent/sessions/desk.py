"""A support desk whose model decides by the history alone, so that any worker can go on with any of its turns."""

import json

from plugscope_api import Plugin, Tool
from tests.agent.sessions.fakes import Fake, results, use
from tests.support import giving, opened, until

ASKING = {"permission": {"refund": "ask", "wipe": "ask", "subagent": "allow"}}


async def obey(request):
    """A prompt is JSON: a list of calls, each a tool and its input. The reply gives their results."""
    last = max(index for index, message in enumerate(request.messages) if message.role == "user")
    calls, done = json.loads(request.messages[last].text), results(request.messages[last:])
    return " | ".join(result.content for result in done) or [use(tool, input) for tool, input in calls] or "nothing"


def orders(*calls):
    return json.dumps(calls)


def refund(cents):
    return "refund", {"cents": cents}


def delegating(*calls):
    return "subagent", {"agent": "general", "prompt": orders(*calls)}


def desk(directory, store, ran, *plugins, **options):
    """(host, location). `ran` is called with each tool's name and input as it runs."""

    def tool(name):
        async def execute(input, call):
            ran((name, *input.values()))
            return f"{name} done"

        return Tool(name=name, input={"type": "object"}, execute=execute)

    model, tools = Fake(*[obey] * 100_000), giving(*map(tool, ["refund", "wipe", "look"]), id="test.desk")
    options = {"ask": "queue", "config": ASKING, **options}
    return opened(directory, model.plugin, tools, *plugins, store=store, **options)


def tool_hook(name, hook):
    @Plugin.define(f"test.{name}")
    async def plugin(ctx):
        await ctx.tool.hook(name, hook)

    return plugin


async def suspended(here, *calls):
    """The turn of a new session that makes these calls, once it is suspended."""
    turn = await here.session.send((await here.session.create()).id, orders(*calls))
    await reaches(here, turn, "suspended")
    return turn


async def reaches(here, turn, status):
    async def has_it():
        return (turn.id, status) in [(each.id, each.status) for each in await here.session.turns(turn.session_id)]

    await until(has_it)
