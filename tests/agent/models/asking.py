"""Shorthand for these tests."""

from contextlib import asynccontextmanager

from plugscope_api import Plugin, Tool
from tests.agent.models.loopback import Loopback
from tests.support import opened


async def ask(here, text="Hi", **options):
    return await here.session.prompt((await here.session.create()).id, text, **options)


@asynccontextmanager
async def served(directory, protocol, *replies, plugins=(), **provider):
    """(server, location), with the server's model as the default."""
    with Loopback(*replies) as server:
        async with opened(directory, *plugins, config=server.config(protocol, **provider)) as (_, here):
            yield server, here


def hooking(name, hook, **filters):
    @Plugin.define(f"test.{name}.{filters.get('provider')}")
    async def plugin(ctx):
        await ctx.session.hook(name, hook, **filters)

    return plugin


def at_once(seen=None):
    """A plugin that takes the wait out of retries, and notes the delays that there would have been."""

    def hurry(event):
        if seen is not None:
            seen.append((event.retry, event.delay))
        event.delay = 0

    return hooking("retry", hurry)


def echo(name="echo", schema=None):
    async def execute(input, call):
        return f"{name} got {input.get('text')}"

    return Tool(name=name, input=schema or {"type": "object"}, execute=execute, codemode=False)
