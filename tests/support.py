"""Small things that many tests need."""

import gc
import json
import subprocess
import sys
import textwrap
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from plugscope import Host
from plugscope_api import Plugin, Tool

ROOT = Path(__file__).parent.parent


def write(path, content):
    """Write JSON data, or dedented text, making the folders on the way."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(content).lstrip("\n") if isinstance(content, str) else json.dumps(content))
    return path


@asynccontextmanager
async def opened(directory, *plugins, **options):
    """(host, location): trusted, in memory and not watching, unless told otherwise."""
    async with Host.open(plugins=plugins, **{"store": ":memory:", "trust": True, "watch": False, **options}) as host:
        yield host, await host.location(directory)


def giving(*tools, id="test.tools", **flags):
    """A plugin that adds these tools."""

    @Plugin.define(id, **flags)
    async def plugin(ctx):
        await ctx.tool.transform(lambda editor: [editor.add(tool) for tool in tools])

    return plugin


def saying(text, name="say"):
    """A tool that returns this text."""

    async def say(input, call):
        return text

    return Tool(name=name, execute=say)


async def until(condition):
    """Wait for a plain or async function to return something true, and return that."""
    with anyio.fail_after(20):
        while True:
            result = condition()
            if result := await result if hasattr(result, "__await__") else result:
                return result
            await anyio.sleep(0.005)


async def until_collected(condition):
    """As `until`, collecting garbage each time: a worker thread holds its last job for a moment after answering."""
    await until(lambda: gc.collect() is not None and condition())


async def status(here, id):
    return next(each for each in await here.plugin.list() if each.id == id)


def cli(*args, **options):
    """Run the command in a process of its own."""
    command = [sys.executable, "-m", "plugscope", *map(str, args)]
    options = options if "input" in options else {"stdin": subprocess.DEVNULL, **options}
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
