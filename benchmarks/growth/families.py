"""What grows with services between plugins: a provider's users, a chain of providers, and plugins that wait."""

from collections import Counter
from contextlib import asynccontextmanager

from plugscope import Kernel
from plugscope_api import Plugin, uses
from plugscope_runtime import layer


def keys(count):
    return [type(f"Service{number}", (), {}) for number in range(count)]


def member(id, *, gives=None, takes=None, fails=False):
    async def setup(ctx):
        if fails:
            raise RuntimeError("broken")

    return Plugin.define(id, layer=takes and uses(takes), provides=gives and layer(gives).value(gives()))(setup)


@asynccontextmanager
async def opening(trial, work, plugins):
    """Times the opening and the closing. Gives the Kernel, and a function that counts plugins by state and revision."""

    async def census():
        await kernel.settled()
        return Counter((each.state, each.revision) for each in await here.plugin.list() if each.origin == "sdk")

    async with Kernel.open("bench", plugins=plugins, data=trial.folder, watch=False) as kernel:
        with trial.timing(f"{work}: open with n", trial.size):
            here = await kernel.location()
        yield kernel, census
        with trial.timing(f"{work}: close n", trial.size):
            assert await kernel.evict(here)


async def swap_break_and_remove(trial, work, root, users):
    size = len(users)
    async with opening(trial, work, [*users, member("root", gives=root)]) as (kernel, census):
        with trial.timing(f"{work}: swap the provider of n", size):
            await kernel.register(member("root", gives=root))
            await kernel.settled()
        assert await census() == {("active", 2): size + 1}
        with trial.timing(f"{work}: roll back the provider of n", size):
            await kernel.register(member("root", gives=root, fails=True))
        assert await census() == {("active", 2): size + 1}
        with trial.timing(f"{work}: remove the provider of n", size):
            await kernel.unregister("root")
            await kernel.settled()
        assert await census() == {("waiting", None): size}
        with trial.timing(f"{work}: register one more, beside n waiting", 10):
            for number in range(10):
                await kernel.register(member(f"other{number}"))
        with trial.timing(f"{work}: start n waiting", size):
            await kernel.register(member("root", gives=root))
        assert {state for state, _ in await census()} == {"active"}


async def family(trial):
    [root] = keys(1)
    await swap_break_and_remove(trial, "family", root, [member(f"p{n}", takes=root) for n in range(trial.size)])


async def chain(trial):
    own = keys(trial.size + 1)
    links = [member(f"p{n}", takes=own[n], gives=own[n + 1]) for n in range(trial.size)]
    await swap_break_and_remove(trial, "chain", own[0], links[::-1])


async def pairs(trial):
    own = keys(trial.size)
    plugins = [member(f"gives{n}", gives=key) for n, key in enumerate(own)]
    plugins += [member(f"takes{n}", takes=key) for n, key in enumerate(own)]
    async with opening(trial, "pairs", plugins) as (kernel, census):
        with trial.timing("pairs: swap one provider of n", 10):
            for n in range(10):
                await kernel.register(member(f"gives{n}", gives=own[n]))
        assert (await census())["active", 2] == 20


async def failures(trial):
    plugins = [member(f"p{n}", fails=True) for n in range(trial.size)]
    async with opening(trial, "failing plugins", plugins) as (_, census):
        assert await census() == {("failed", None): trial.size}


USUAL_SIZES = {family: 100, chain: 100, pairs: 100, failures: 100}
