"""A small application on a Kernel, with nothing of agents."""

from contextlib import asynccontextmanager

import anyio
from attrs import Factory, define, frozen

from plugscope import Kernel
from plugscope_api import Domain, HookPoint, Plugin


class Spam(Exception):
    pass


@define
class Message:
    text: str = ""
    seen: list = Factory(list)


@frozen
class Job:
    id: str
    run: object = None


INCOMING = HookPoint("incoming", Message, errors=(Spam,))
JOBS = Domain("job", Job)


@asynccontextmanager
async def kernel_with(*plugins, **options):
    """(kernel, location): in memory and not watching, unless told otherwise."""
    async with Kernel.open("chatbot", plugins=plugins, **{"store": ":memory:", "watch": False, **options}) as kernel:
        yield kernel, await kernel.location()


def hooking(hook, id="hooking", **flags):
    """A plugin with this one hook."""

    @Plugin.define(id, **flags)
    async def plugin(ctx):
        await ctx.hook(INCOMING, hook)

    return plugin


def doing(id, run, **flags):
    """A plugin with one job, which has its id."""

    @Plugin.define(id, **flags)
    async def plugin(ctx):
        await ctx.domain(JOBS).transform(lambda jobs: jobs.add(Job(id, run)))

    return plugin


def do(here, id):
    return here.domain(JOBS).use(id, lambda job: job.run())


class Pause:
    """A callback that stays in its call until it is released."""

    def __init__(self):
        self.entered, self.release = anyio.Event(), anyio.Event()

    async def __call__(self, *_):
        self.entered.set()
        await self.release.wait()
