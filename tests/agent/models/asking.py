"""Shorthand for these tests."""

import struct
from contextlib import asynccontextmanager

import pytest

from plugscope_api import File, Image, Plugin, Tool
from tests.agent.models.loopback import PROTOCOLS, Loopback
from tests.support import opened

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
one_backend = pytest.mark.parametrize("anyio_backend", ["asyncio"])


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


def png(width=1, height=1):
    """As much of a PNG as says what it is, how large, and that it is whole."""
    return Image(
        "image/png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height) + bytes(13) + b"IEND"
    )


async def omissions(here, session):
    """The kind of each thing that the session's replies say was left out."""
    return [each.kind for message in await here.session.messages(session.id) for each in message.omissions]


def echo(name="echo", schema=None):
    async def execute(input, call):
        return f"{name} got {input.get('text')}"

    return Tool(name=name, input=schema or {"type": "object"}, execute=execute, codemode=False)


def pdf(name="report.pdf", pages=1):
    """As much of a PDF as says what it is, how many pages it has, and that it is whole."""
    return File("application/pdf", b"%PDF-1.7\n" + b"1 0 obj <</Type /Page>> endobj\n" * pages + b"%%EOF\n", name)
