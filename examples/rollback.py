"""Updates a provider to a version that one of its users cannot work with. The old family goes on, with its state."""

import itertools
import logging
from collections.abc import Iterator

import anyio
from attrs import frozen

from plugscope import Kernel
from plugscope_api import BaseContext, HookPoint, Plugin, uses
from plugscope_runtime import layer

ARRIVAL = HookPoint("arrival", list[str])


@frozen
class Counter:
    version: int
    numbers: Iterator[int]


def counter(version: int) -> Plugin:
    @Plugin.define("example.counter", provides=lambda ctx: layer(Counter).value(Counter(version, itertools.count(1))))
    async def plugin(ctx: BaseContext) -> None:
        ctx.scope.defer(print, f"version {version} cleaned up")

    return plugin


@Plugin.define("example.display", layer=uses(Counter))
async def display(ctx: BaseContext) -> None:
    """It works with any version, and goes back with the rest all the same."""
    await ctx.hook(ARRIVAL, lambda words: words.append(f"version {ctx.service(Counter).version}"))


@Plugin.define("example.tickets", layer=uses(Counter))
async def tickets(ctx: BaseContext) -> None:
    service = ctx.service(Counter)
    if service.version > 1:
        raise RuntimeError(f"tickets cannot be numbered by version {service.version}")
    await ctx.hook(ARRIVAL, lambda words: words.append(f"has counted to {next(service.numbers)}"))


async def main() -> None:
    async with Kernel.open("queue", plugins=[counter(1), display, tickets]) as kernel:
        here = await kernel.location()
        print(*await here.fire(ARRIVAL, []))

        failure = (await kernel.register(counter(2)))[here.ref].failure()
        print(f"{type(failure).__name__}: {failure}")

        print(*await here.fire(ARRIVAL, []))


if __name__ == "__main__":
    logging.getLogger("plugscope").setLevel(logging.ERROR)  # the failure is printed above, so do not log it too
    anyio.run(main)
