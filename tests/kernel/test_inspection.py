"""`inspect()`: a Kernel's plugins, the old versions that are still open, and all that is running."""

import json

import anyio
import pytest

from plugscope.kernel import to_json
from plugscope_api import Event, Plugin, uses, waiting_for_person
from plugscope_runtime import Scope, layer
from tests.kernel.common import INCOMING, JOBS, Job, Message, Pause, do, doing, hooking, kernel_with
from tests.support import until

pytestmark = pytest.mark.anyio
PAUSED = f"{Pause.__call__.__code__.co_filename}:{Pause.__call__.__code__.co_firstlineno + 2} in Pause.__call__"


class Db:
    pass


class Rang(Event):
    pass


def database():
    @Plugin.define("db", provides=layer(Db).value(Db()))
    async def plugin(ctx):
        pass

    return plugin


def only(kernel):
    [here] = kernel.inspect().locations
    return here


def outline(running):
    return [(work.depth, work.kind, work.name, work.plugin) for work in running]


async def test_it_gives_each_running_locations_plugins_and_the_services_between_them():
    async with kernel_with(database(), hooking(print, "notes", layer=uses(Db))) as (kernel, here):
        other = await kernel.location(workspace="other")
        assert [each.location for each in kernel.inspect().locations] == [here.ref, other.ref]
        await kernel.evict(other)
        db, notes = (status for status in only(kernel).plugins if status.origin == "sdk")
        assert (db.provides, notes.uses) == (("Db",), {"Db": "db"})
        assert only(kernel).running == only(kernel).old_versions == ()
    assert kernel.inspect().locations == ()


async def test_running_work_is_a_tree_with_each_ones_plugin_age_and_line():
    pause = Pause()

    @Plugin.define("outer")
    async def outer(ctx):
        await ctx.domain(JOBS).transform(lambda jobs: jobs.add(Job("outer", lambda: ctx.fire(INCOMING, Message("x")))))

    async with kernel_with(outer, hooking(pause, "inner")) as (kernel, here), Scope() as scope:
        scope.spawn(do, here, "outer")
        await pause.entered.wait()
        operation, hook = running = only(kernel).running
        assert outline(running) == [(0, "operation", "job outer", "inner"), (1, "hook", "incoming", "inner")]
        assert (hook.line, hook.revision, hook.waits_for_person) == (PAUSED, 1, False)
        assert 0 < hook.seconds < operation.seconds < only(kernel).running[0].seconds
        assert json.loads(to_json(kernel.inspect()))["locations"][0]["running"][1]["line"] == PAUSED
        pause.release.set()


async def test_setups_background_work_and_subscribers_are_running_work_too():
    setup, background, subscriber = pauses = Pause(), Pause(), Pause()

    @Plugin.define("p")
    async def plugin(ctx):
        await ctx.background(background)
        await ctx.event.subscribe(Rang, subscriber)
        await setup()

    async with kernel_with() as (kernel, here), Scope() as scope:
        registering = scope.spawn(kernel.register, plugin)
        await setup.entered.wait()
        assert outline(only(kernel).running) == [(0, "round", "", None), (1, "setup", "p", "p")]
        setup.release.set()
        await registering.join()
        await background.entered.wait()
        await here.event.emit(Rang(here.ref))
        await subscriber.entered.wait()
        assert outline(only(kernel).running) == [(0, "background", "Pause", "p"), (0, "subscriber", "Rang", "p")]
        assert {work.line for work in only(kernel).running} == {PAUSED}
        for pause in pauses:
            pause.release.set()


async def test_an_old_version_names_the_work_and_the_plugins_that_hold_it():
    pause = Pause()
    async with kernel_with(database(), hooking(pause, "notes", layer=uses(Db))) as (kernel, here), Scope() as scope:
        scope.spawn(here.fire, INCOMING, Message())
        await pause.entered.wait()
        await kernel.register(database())
        await kernel.register(doing("later", later := Pause()))
        scope.spawn(do, here, "later")  # which began after they were replaced, and so holds neither
        await later.entered.wait()

        db, notes = only(kernel).old_versions
        assert [(each.id, each.revision, each.used_by) for each in (db, notes)] == [
            ("db", 1, ("notes",)),
            ("notes", 1, ()),
        ]
        assert outline(db.held_by) == outline(notes.held_by) == [(0, "hook", "incoming", "notes")]
        pause.release.set()
        await until(lambda: not only(kernel).old_versions)
        later.release.set()


@pytest.mark.parametrize("what", ["finalizer", "task"])
async def test_a_cleanup_that_hangs_gives_its_line(what):
    pause = Pause()

    async def stubborn():
        try:
            await anyio.Event().wait()
        finally:
            with anyio.CancelScope(shield=True):
                await pause()

    @Plugin.define("p")
    async def plugin(ctx):
        scope = ctx.scope.child("inner", deadline=30)
        scope.defer(pause) if what == "finalizer" else scope.spawn(stubborn, eager=True)

    async with kernel_with(plugin) as (kernel, _), Scope() as scope:
        scope.spawn(kernel.unregister, "p")
        await pause.entered.wait()
        [old] = only(kernel).old_versions
        [cleanup] = old.held_by
        assert old.closing and cleanup.kind == "cleanup"
        assert cleanup.line == PAUSED if what == "finalizer" else cleanup.line.endswith(".stubborn")
        pause.release.set()


async def test_a_hook_can_inspect_and_a_wait_for_a_person_shows():
    seen = []

    async def asking(_):
        with waiting_for_person():
            await anyio.lowlevel.checkpoint()
            seen.append(only(kernel).running)

    async with kernel_with(hooking(lambda _: seen.append(only(kernel).running), "a"), hooking(asking)) as (
        kernel,
        here,
    ):
        await here.fire(INCOMING, Message())
    assert [[work.waits_for_person for work in running] for running in seen] == [[], [True]]
