"""An async hook has a deadline, and one that misses it lets nothing through."""

import math
import time
from contextlib import suppress

import anyio
import pytest
from structlog.testing import capture_logs

from plugscope import Timeouts
from plugscope.testing import advance
from plugscope_api import HookPoint, HookTimedOut, Plugin, waiting_for_person
from plugscope_runtime import Crashed, Scope, Succeeded
from tests.kernel.common import INCOMING, Message, Pause, hooking, kernel_with

pytestmark = pytest.mark.anyio
TEN = Timeouts(hook=10)


def passing(message):
    message.seen.append("passed")


async def hang(_):
    await anyio.Event().wait()


async def fired(here, seconds, point=INCOMING):
    """How a firing has ended after so long, if it has, and what its hooks noted."""
    message = Message()

    async def fire():
        try:
            return Succeeded(await here.fire(point, message))
        except HookTimedOut as error:
            return Crashed(error)

    async with Scope() as scope:
        fiber = scope.spawn(fire)
        await advance(seconds)
        return fiber.exit and fiber.exit.value, message.seen


async def test_a_hung_hook_is_cancelled_by_default_and_its_error_says_where_it_was():
    async with kernel_with(hooking(hang, "guard"), hooking(passing)) as (_, here):
        ended, seen = await fired(here, Timeouts().hook + 2)
    assert seen == [] and ended.error.__notes__ == ["in the incoming hook of guard"]
    line = hang.__code__.co_firstlineno + 1
    assert str(ended.error) == f"guard took over 300 s, waiting at {__file__}:{line} in hang"


async def test_a_guard_that_swallows_its_cancellation_lets_nothing_through():
    async def careless(message):
        with suppress(BaseException):
            await hang(message)

    async with kernel_with(hooking(careless), hooking(passing, "next"), timeouts=TEN) as (_, here):
        ended, seen = await fired(here, 12)
    assert isinstance(ended, Crashed) and seen == []


async def test_a_timeout_is_no_refusal_even_where_any_error_is_one():
    point = HookPoint("wide", Message, errors=(Exception,))

    @Plugin.define("p")
    async def plugin(ctx):
        await ctx.hook(point, hang)

    async with kernel_with(plugin, timeouts=TEN) as (_, here):
        ended, _ = await fired(here, 12, point)
    assert ended.error.__notes__ == ["in the wide hook of p"]


async def test_each_hook_has_the_whole_time():
    slow = [hooking(lambda _: anyio.sleep(9.9), f"slow{number}") for number in range(3)]
    async with kernel_with(*slow, hooking(passing), timeouts=TEN) as (_, here):
        ended, seen = await fired(here, 30)
    assert isinstance(ended, Succeeded) and seen == ["passed"]


async def test_an_observer_that_times_out_is_logged_once_and_the_rest_run():
    point = HookPoint("told", Message, observes=True)

    @Plugin.define("p")
    async def plugin(ctx):
        for hook in (hang, passing, hang, passing):
            await ctx.hook(point, hook)

    async with kernel_with(plugin, timeouts=TEN) as (_, here):
        with capture_logs() as logs:
            ended, seen = await fired(here, 24, point)
    assert isinstance(ended, Succeeded) and seen == ["passed", "passed"]
    assert [(log["event"], log["plugin"], log["hook"]) for log in logs] == 2 * [("hook cancelled", "p", "told")]


@pytest.mark.parametrize(("work", "ending"), [(4, Succeeded), (6, Crashed)])
async def test_time_spent_waiting_for_a_person_does_not_count_and_the_rest_does(work, ending):
    inner = HookPoint("inner", Message)

    async def ask(_):
        with waiting_for_person():
            await anyio.sleep(40)

    @Plugin.define("p")
    async def plugin(ctx):
        async def guard(message):
            await anyio.sleep(work)
            await ctx.scope.spawn(ctx.fire, inner, message).join()  # another hook asks, in another task
            await anyio.sleep(work)

        await ctx.hook(INCOMING, guard)
        await ctx.hook(inner, ask)

    async with kernel_with(plugin, timeouts=TEN) as (_, here):
        ended, _ = await fired(here, 53)
    assert isinstance(ended, ending)


async def test_a_blocked_loop_uses_up_nobody_elses_time():
    pause = Pause()
    async with kernel_with(hooking(pause), timeouts=Timeouts(hook=0.2)) as (_, here), Scope() as scope:
        firing = scope.spawn(here.fire, INCOMING, Message())
        await pause.entered.wait()
        await advance(0.05)
        time.sleep(0.25)
        await advance(0.05)
        pause.release.set()
        await firing.join()


async def test_there_need_be_no_deadline():
    async with kernel_with(hooking(hang), timeouts=Timeouts(hook=math.inf)) as (_, here):
        assert await fired(here, 86400) == (None, [])


@pytest.mark.parametrize("given", [0, -1, math.nan, None, "60"])
@pytest.mark.parametrize("name", ["hook", "claim"])
def test_a_deadline_that_is_no_time_is_refused(name, given):
    with pytest.raises(ValueError, match=rf"`{name}` is a number of seconds above 0, or math\.inf"):
        Timeouts(**{name: given})
