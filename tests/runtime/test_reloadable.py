from contextvars import ContextVar

import anyio
import pytest
from anyio import wait_all_tasks_blocked as settle
from returns.result import Failure, Success

from plugscope_runtime import Scope, ScopeClosed, background, defer, effect, fail, layer, need, reloadable, run, wait
from tests.runtime.common import Boom, raises_later, refusing, until_cancelled, using


async def test_running_work_keeps_its_version_which_closes_after_it(world, scope):
    services, done = await scope.provide(reloadable(world.layer())), anyio.Event()
    work = scope.spawn(services.provide, using(done))
    await settle()
    assert await run(services.replace(world.layer())) == Success(None)
    assert await services.provide(need(str)) == "2"
    await services.replace(world.layer())
    assert world.log == ["+1", "+2", "+3", "-2"]
    done.set()
    assert await work.join() == "1"
    await settle()
    assert (world.open, repr(services)) == ({"3"}, "<Reloadable str: version 3>")


async def test_what_work_acquired_holds_its_version_too(world, scope):
    services = await scope.provide(reloadable(world.layer()))
    async with Scope() as request:
        await request.provide(services.provide(defer(lambda: world.log.append("commit"))))
        await services.replace(world.layer())
    await settle()
    assert world.log == ["+1", "+2", "commit", "-1"]


async def test_a_graph_that_fails_half_way_is_released_and_the_old_one_serves(world, scope):
    services = await scope.provide(reloadable(world.layer()))
    assert isinstance(await run(services.replace(world.layer().into(world.layer(first=refusing)))), Failure)
    assert world.log == ["+1", "+2", "+3", "-3", "-2"]
    with pytest.raises(Boom):
        await services.replace(layer(int).build(background(fail(Boom()))) | world.layer(first=anyio.sleep_forever))
    with anyio.move_on_after(0.01):
        await services.replace(world.layer(first=anyio.sleep_forever))
    assert world.open == {await services.provide(need(str))} == {"1"}


async def test_a_first_version_that_fails_leaves_nothing(world, scope):
    assert isinstance(await run(scope.provide(reloadable(world.layer(first=refusing)))), Failure)
    assert (world.open, scope.snapshot().children) == (set(), ())


async def test_of_two_replacements_that_overlap_the_later_one_serves(world, scope):
    services, ready = await scope.provide(reloadable(world.layer())), anyio.Event()
    slow = scope.spawn(services.replace, world.layer("slow", ready.wait))
    await settle()
    await services.replace(world.layer("fast"))
    ready.set()
    await slow.join()
    assert world.open == {await services.provide(need(str))} == {"fast3"}


async def test_every_version_is_built_with_what_the_first_could_see(scope):
    user = ContextVar("user", default="nobody")

    @effect
    def describe():
        return f"{(yield from need(int))} {user.get()}"

    services = await scope.provide(layer(int).value(1).provide(reloadable(layer(str).build(describe()))))
    user.set("ann")
    await layer(int).value(2).provide(services.replace(layer(str).build(describe())))
    assert await services.provide(need(str)) == "1 nobody"
    with pytest.raises(TypeError, match="gives no str"):
        services.replace(layer(int).value(1))


async def test_closing_stops_work_and_builds_first_and_refuses_more(world):
    async def refused(work):
        with pytest.raises(ScopeClosed, match="reloadable str"):
            await work

    async with anyio.create_task_group() as group, Scope() as scope:
        services = await scope.provide(reloadable(world.layer()))
        group.start_soon(refused, services.provide(wait(until_cancelled(world.log))))
        group.start_soon(refused, services.replace(world.layer(first=anyio.sleep_forever)))
        await settle()
    assert world.log == ["+1", "+2", "-2", "task", "-1"]
    await refused(services.provide(need(str)))
    await refused(services.replace(world.layer()))


async def test_an_old_versions_error_in_closing_is_a_crash_of_the_owner():
    crashes = []
    async with Scope(on_crash=crashes.append) as scope:
        services = await scope.provide(reloadable(layer(str).build(defer(lambda: raises_later(Boom())))))
        await services.replace(layer(str).value("new"))
        assert [type(crash) for crash in crashes] == [Boom]
