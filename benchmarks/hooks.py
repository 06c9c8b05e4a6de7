"""Hook dispatch and plugin start-up, beside pluggy."""

from collections.abc import AsyncIterator
from contextvars import ContextVar

import pluggy
from attrs import define

from plugscope_api import HookPoint, Plugin

from .harness import Row, clock, hosting

spec, implementation = pluggy.HookspecMarker("bench"), pluggy.HookimplMarker("bench")


@define
class Tally:
    count: int = 0


SERVICES = ContextVar("services")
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


class AsyncHooks:
    @implementation
    async def first(self, event):
        event.count += 1


class ThreeHooks(PlainHooks):
    @implementation
    def second(self, event):
        event.count += 1

    @implementation
    def third(self, event):
        event.count += 1


def ours(number, hooks, setups=None):
    """A plugin with the same hooks as a pluggy plugin's."""
    pairs = [(point, getattr(hooks, point.name)) for point in POINTS if hasattr(hooks, point.name)]

    @Plugin.define(f"p{number}")
    async def plugin(ctx):
        if setups is not None:
            setups.append(number)
        for point, hook in pairs:
            await ctx.hook(point, hook)

    return plugin


def manager():
    made = pluggy.PluginManager("bench")
    made.add_hookspecs(Specs)
    return made


def dispatch(here, kind, handlers):
    theirs = manager()
    for _ in range(handlers):
        theirs.register(kind())
    point, call = POINTS[0], theirs.hook.first
    hooks = [kind().first for _ in range(handlers)]

    async def fire(times):
        event = Tally()
        for _ in range(times):
            await here.fire(point, event)
        assert event.count == times * handlers

    async def plain(times):
        event = Tally()
        for _ in range(times):
            call(event=event)
        assert event.count == times * handlers

    async def awaited(times):
        event = Tally()
        for _ in range(times):
            for coroutine in call(event=event):
                await coroutine
        assert event.count == times * handlers

    async def bare(times):
        event = Tally()
        for _ in range(times):
            for hook in hooks:
                await hook(event)
        assert event.count == times * handlers

    async def switching(times):
        event, switch, token = Tally(), SERVICES.set, SERVICES.set(None)
        for _ in range(times):
            for hook in hooks:
                switch(hook)
                await hook(event)
        SERVICES.reset(token)
        assert event.count == times * handlers

    if kind is PlainHooks:
        return Row(f"hook dispatch, {handlers} plain handlers", fire, {"pluggy": plain}, 2 if handlers == 10 else 3)
    floors = {"a bare loop": bare, "a bare loop that sets a ContextVar": switching}
    return Row(f"hook dispatch, {handlers} async handlers", fire, {"pluggy": awaited}, shown=floors)


async def rows() -> AsyncIterator[Row]:
    for kind in (PlainHooks, AsyncHooks):
        for handlers in (10, 100):
            async with hosting([ours(number, kind()) for number in range(handlers)]) as (_, here):
                yield dispatch(here, kind, handlers)

    hooks, setups = [ThreeHooks() for _ in range(1000)], []
    plugins = [ours(number, each, setups) for number, each in enumerate(hooks)]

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

    async def start_all(times):
        seconds = 0.0
        for _ in range(times):
            began = clock()
            async with hosting(plugins):
                seconds += clock() - began
        return seconds

    async with hosting(plugins) as (host, _):

        async def replace_one(times):
            setups.clear()
            for _ in range(times):
                await host.register(ours(500, hooks[500], setups))
            assert setups == [500] * times

        yield Row("replace 1 of 1,000 plugins", replace_one, {"starting all 1,000": start_all}, 20)
