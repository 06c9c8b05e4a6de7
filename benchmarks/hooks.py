"""Hook dispatch and plugin start-up, beside pluggy."""

from collections.abc import AsyncIterator

import pluggy
from attrs import define

from plugscope_api import HookPoint, Plugin

from .harness import Row, hosting

spec, implementation = pluggy.HookspecMarker("bench"), pluggy.HookimplMarker("bench")


@define
class Tally:
    count: int = 0


HANDLERS = 10
POINTS = [HookPoint(name, Tally) for name in ("first", "second", "third")]


class Specs:
    @spec
    def first(self, event): ...
    @spec
    def second(self, event): ...
    @spec
    def third(self, event): ...


class PlainHooks:
    @implementation
    def first(self, event):
        event.count += 1


class ThreeHooks(PlainHooks):
    @implementation
    def second(self, event):
        event.count += 1

    @implementation
    def third(self, event):
        event.count += 1


def ours(number, hooks):
    """A plugin with the same hooks as a pluggy plugin's."""
    pairs = [(point, getattr(hooks, point.name)) for point in POINTS if hasattr(hooks, point.name)]

    @Plugin.define(f"p{number}")
    async def plugin(ctx):
        for point, hook in pairs:
            await ctx.hook(point, hook)

    return plugin


def manager():
    made = pluggy.PluginManager("bench")
    made.add_hookspecs(Specs)
    return made


def dispatch(here):
    theirs = manager()
    for _ in range(HANDLERS):
        theirs.register(PlainHooks())
    point, call = POINTS[0], theirs.hook.first

    async def fire(times):
        event = Tally()
        for _ in range(times):
            await here.fire(point, event)
        assert event.count == times * HANDLERS

    async def plain(times):
        event = Tally()
        for _ in range(times):
            call(event=event)
        assert event.count == times * HANDLERS

    return Row(f"hook dispatch, {HANDLERS} handlers", fire, {"pluggy": plain}, 2)


async def rows() -> AsyncIterator[Row]:
    async with hosting([ours(number, PlainHooks()) for number in range(HANDLERS)]) as (_, here):
        yield dispatch(here)

    hooks = [ThreeHooks() for _ in range(1000)]
    plugins = [ours(number, each) for number, each in enumerate(hooks)]

    async def start_and_stop(times):
        for _ in range(times):
            async with hosting(plugins) as (_, here):
                assert (await here.fire(POINTS[2], Tally())).count == 1000

    async def register_and_unregister(times):
        for _ in range(times):
            theirs, event = manager(), Tally()
            for each in hooks:
                theirs.register(each)
            theirs.hook.third(event=event)
            assert event.count == 1000
            for each in hooks:
                theirs.unregister(each)

    yield Row("start and stop 1,000 plugins", start_and_stop, {"pluggy": register_and_unregister}, 4, units=1000)
