"""A stateful model of the Host. Each rule does something to it, and checks the promises that bear on that."""

import shutil
import tempfile
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path

from attrs import evolve
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from returns.result import Success

from plugscope_api import Agent, ConfigError, RestoreFailed, RolledBack
from tests.proofs.world import FATAL, FAULTS, FILES, GUARDS, IDS, SDK, WAYS, Version, World
from tests.support import until


def versions(ids):
    faults = st.sampled_from([None] * 2 * len(FAULTS) + [*FAULTS])
    sometimes = st.sampled_from([False, False, True])
    return st.builds(Version, st.sampled_from(ids), faults, sometimes, sometimes)


def on_loop(step):
    @wraps(step)
    def call(self, **arguments):
        self.portal.call(partial(step, self, **arguments))

    return call


def open_calls(model):
    return [call for call in model.world.calls if not call.ended or call.in_thread]


def among(things, pick):
    things = list(things)
    return things[pick % len(things)]


rarely = st.sampled_from([False] * 5 + [True])
picks, ways = st.integers(0, 5), st.sampled_from(WAYS)


class HostModel(RuleBasedStateMachine):
    def __init__(self, portal):
        super().__init__()
        self.portal = portal
        self.root = Path(tempfile.mkdtemp())
        self.world = World(self.root)
        self.published = None

    @initialize(first=st.tuples(*(versions([id]) for id in (*GUARDS, "sdk", "file"))), internal=rarely)
    @on_loop
    async def open(self, first, internal):
        self.world.internal = internal
        for version in first:
            self.world.want(version)
        await self.world.open()
        self.published = await self.world.serving()

    @rule(version=versions(SDK))
    @on_loop
    async def register(self, version):
        await self.put([version])

    @rule(version=versions(FILES))
    @on_loop
    async def edit(self, version):
        await self.put([version])

    @rule(edits=st.tuples(*(versions([id]) for id in FILES)))
    @on_loop
    async def edit_all_at_once(self, edits):
        await self.put(edits)

    @precondition(lambda self: self.published)
    @rule(pick=picks)
    @on_loop
    async def undo(self, pick):
        life = among(self.published.values(), pick)
        undisturbed = not self.world.stall
        await self.put([life.version])
        if undisturbed and not self.world.stall:
            assert (await self.world.serving()).get(life.version.id) is life, "the serving revision is not restarted"

    async def put(self, given):
        world, before = self.world, await self.world.serving()
        given = [world.want(version) for version in given]

        async def ask():
            if given[0].id in FILES:
                return await world.here.plugin.refresh()
            return {given[0].id: (await world.host.register(world.definition(given[0]))).get(world.here.ref)}

        outcomes = await world.change(ask)
        after = await world.serving()
        for version in given if outcomes else ():
            if version.id not in world.enabled:
                assert version.id not in after, "what is disabled does not serve"
                continue
            old, new, outcome = before.get(version.id), after.get(version.id), outcomes[version.id]
            if isinstance(outcome, Success):
                assert new.version == version and version.fault not in FATAL, "the outcome is true"
                continue
            failure = outcome.failure()
            assert version.fault or (failure.phase == "drain" and open_calls(self)), "a sound version starts"
            assert (new is not None) == isinstance(failure, RolledBack), "the outcome is true"
            if old is not None and isinstance(failure, RestoreFailed):
                assert old.version.fault == "restore", "the old version is restored"
            elif old is not None:
                assert new.version == old.version, "the old version goes on"
                assert new is old or version.exclusive or old.version.exclusive, "its memory is intact"

    @rule(id=st.sampled_from([id for id in IDS if id not in GUARDS]))
    @on_loop
    async def remove(self, id):
        world = self.world
        if world.wanted.pop(id, None):
            world.file(id).unlink(missing_ok=True)
            await world.change(world.here.plugin.refresh if id in FILES else partial(world.host.unregister, id))

    @rule(id=st.sampled_from(IDS))
    @on_loop
    async def disable_or_enable(self, id):
        self.world.disabled ^= {id}
        self.world.save_config()
        await self.world.change(self.world.here.plugin.refresh)

    @precondition(lambda self: not self.world.stall)
    @rule(part=st.sampled_from([0, 0.3, 0.99]), evict=st.booleans())
    @on_loop
    async def half_write_the_config(self, part, evict):
        world, before = self.world, await self.world.serving()
        evicted = evict and await self.try_to_evict()
        world.save_config(part)
        with suppress(ConfigError):
            await world.here.plugin.refresh()
        await world.call("forbidden", {})
        assert not world.violations, world.violations[0]
        assert not await world.host.evict(world.here), "a Location that could not start again stays"
        assert evicted or await world.serving() == before, "the last good config goes on"
        world.save_config()
        await world.change(world.here.plugin.refresh)

    @precondition(lambda self: self.world.stall)
    @rule()
    @on_loop
    async def use_what_the_stalled_round_has_not_stopped(self):
        for id, life in self.published.items():
            assert life.closings or (await self.world.call(id, {}, "use")).ended, "only work that needs it waits"

    @precondition(lambda self: self.world.stall)
    @rule()
    @on_loop
    async def proceed(self):
        await self.go_on()

    async def go_on(self):
        stall, self.world.stall = self.world.stall, None
        stall.set()
        await self.world.change(self.world.host.settled)
        self.published = await self.world.serving()

    @precondition(lambda self: self.published)
    @rule(pick=picks, reload=st.booleans())
    @on_loop
    async def reload_register_late_or_dispose(self, pick, reload):
        life = among(self.published.values(), pick)
        if life.closings:  # an exclusive plugin, whose successor has stalled
            return
        if reload:
            life.data += 1
            await life.ctx.agent.reload()
        elif life.late is None:
            life.late = await life.ctx.agent.transform(lambda agents: agents.add(Agent(f"late {life.version.id}")))
        else:
            life.late = await life.late.dispose()

    @precondition(lambda self: self.published)
    @rule(pick=picks, hold=st.booleans(), way=ways)
    @on_loop
    async def call(self, pick, hold, way):
        await self.start(among(self.published, pick), hold, way)

    async def start(self, id, hold, way):
        world = self.world
        if world.stall:  # it may have to wait, and there is no telling when a thread has begun
            return await world.call(id, {"hold": hold}, "tool" if way == "thread" else way)
        call = await world.call(id, {"hold": hold}, way)
        if not self.published.keys() >= {*GUARDS}:
            assert not call.ran, "a required guard is never passed"
        else:
            assert call.ran or (way == "fire" and id in GUARDS), "what serves answers"

    @precondition(lambda self: self.published)
    @rule(pick=picks, version=versions(IDS), way=ways)
    @on_loop
    async def replace_under_a_call(self, pick, version, way):
        id = among(self.published, pick)
        await self.start(id, True, way)
        await self.put([evolve(version, id=id)])

    @precondition(open_calls)
    @rule(pick=picks)
    @on_loop
    async def cancel_a_thread_that_goes_on(self, pick):
        if (call := among(open_calls(self), pick)).in_thread:
            call.stop.cancel()
            await until(lambda: call.ended)

    @precondition(open_calls)
    @rule(pick=picks, cancel=st.booleans())
    @on_loop
    async def release_or_cancel(self, pick, cancel):
        await self.end([among(open_calls(self), pick)], cancel)

    async def end(self, calls, cancel):
        for call in calls:
            if cancel:
                call.stop.cancel()
            call.let_go()
        await self.world.rest()
        await self.world.change(self.world.host.settled)

    @rule(meanwhile=st.none() | versions(IDS))
    @on_loop
    async def evict(self, meanwhile):
        world, before = self.world, await self.world.serving()
        if not await self.try_to_evict():
            return
        if meanwhile:
            meanwhile = world.want(evolve(meanwhile, stalls=False))
            if meanwhile.id in SDK:
                await world.host.register(world.definition(meanwhile))
        after = await world.serving()
        for id, life in before.items():
            if not meanwhile or id != meanwhile.id or (id in SDK and meanwhile.fault in FATAL):
                assert id in after and after[id].version == life.version, "eviction is unseen"

    async def try_to_evict(self):
        world = self.world
        busy = bool(world.stall or open_calls(self))
        if evicted := await world.host.evict(world.here):
            assert not busy, "a Location in use stays"
            self.world.all_is_closed()
            world.started_here.clear()
            world.has_stalled.update(world.versions)
        return evicted

    @rule()
    @on_loop
    async def close_and_open_again(self):
        await self.world.close()
        self.world.all_is_closed()
        await self.world.open()

    @rule()
    @on_loop
    async def come_to_rest_and_equal_a_cold_start(self):
        world = self.world
        await self.end(open_calls(self), cancel=False)
        while world.stall:
            await self.go_on()
        serving = await world.serving()
        assert serving.keys() <= world.enabled.keys(), "what was removed has stopped"
        for id, version in world.enabled.items():
            assert version.fault or serving[id].version == version, "a sound version comes to serve"
        assert {life for life in world.lives if not life.closings} == {*serving.values()}, "all else has closed"

        cold = World(Path(tempfile.mkdtemp(dir=self.root)), internal=world.internal)
        for id in world.wanted:
            if id in serving:
                cold.want(serving[id].version)
            elif id in GUARDS:
                cold.want(Version(id, "setup"))
        await cold.open()
        try:
            assert await outward(world) == await outward(cold), "the state equals a cold start"
        finally:
            await cold.close()

    @invariant()
    @on_loop
    async def readers_see_one_whole_generation(self):
        world, expected = self.world, {}
        serving = await world.serving()
        for id, life in serving.items():
            expected[id] = f"{world.lives.index(life)} {life.data}"
            if life.late:
                expected[f"late {id}"] = Agent("late").description
        agents = {a.id: a.description for a in await world.here.agent.list() if a.id.removeprefix("late ") in IDS}
        assert agents == expected, "a reader sees one whole generation"
        assert not world.stall or serving == self.published, "a reader sees one whole generation"
        assert world.stall or not any(life.closings for life in serving.values()), "what serves is open"
        self.published = serving

    @invariant()
    @on_loop
    async def guards_refuse(self):
        if self.published and not self.world.stall:
            for guard in GUARDS:
                for way in ("tool", "fire"):
                    await self.world.call(among(self.published, 0), {"secret": guard}, way)
        assert not self.world.violations, self.world.violations[0]

    @on_loop
    async def teardown(self):
        try:
            if self.published is not None:
                await self.world.close()
                self.world.all_is_closed()
        finally:
            shutil.rmtree(self.root)


async def outward(world):
    """What can be seen of a Host at rest, less what differs between two runs of one version."""
    here = world.here
    return (
        [tool.id for tool in await here.tool.list()],
        [agent.id for agent in await here.agent.list() if not agent.id.startswith("late ")],
        [(plugin.id, plugin.state) for plugin in await here.plugin.list() if plugin.revision],
        (await world.call("absent", {})).hooks,
    )
