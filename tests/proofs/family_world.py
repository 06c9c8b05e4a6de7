"""A real Kernel that runs the plugins of `graphs`. They note every promise that they see broken."""

import sys
from contextlib import asynccontextmanager
from functools import cache, reduce
from operator import or_

import anyio
from attrs import define, evolve, frozen

from plugscope import Timeouts
from plugscope_api import HookPoint, Plugin, PluginSettled, Unavailable, uses
from plugscope_runtime import Scope, acquire, effect, layer, need, run
from tests.kernel.common import JOBS, Job, do, kernel_with
from tests.proofs.graphs import FILES, Spec
from tests.support import write

KEYS = {name: type(name, (), {}) for name in "ABCDE"}
ROLL_CALL = HookPoint("roll call", list, observes=True)
DEFAULT = "a default"

SHARED = "EDITION = {}\nassert EDITION % 5, 'planned'\nclass S: ...\n"
FILE = """
from plugscope_api import Plugin
from {world} import flags, setup
{imports}
plugin = Plugin.define("{spec.id}", required={spec.required}, **flags({spec.number}, {shared}))(setup)
"""


@frozen
class Strict:
    needed: int


@define(eq=False)
class Life:
    """One start of a plugin. It is also the service that the plugin gives."""

    spec: Spec
    providers: list
    """A Life for each of its uses, or None for a default."""
    failed: bool = False
    closings: int = 0

    def __repr__(self):
        return f"{self.spec.id}{self.spec.number}{self.providers or ''}"

    @property
    def chain(self):
        """Itself, and all that it stands on."""
        return {self}.union(*(each.chain for each in self.providers if each))


@define(eq=False)
class Call:
    """Work that stays in a plugin until it is released."""

    release: anyio.Event
    entered: anyio.Event
    life: Life | None = None
    fiber: object = None


@effect
def planned(*_):
    raise OSError("planned")
    yield


class Families:
    def __init__(self, folder):
        self.folder, self.name = folder, f"families_{id(self)}"
        self.specs, self.given, self.disabled, self.edition = {}, {}, set(), 1
        self.lives, self.calls, self.violations = [], {}, []
        self.a_round_has_ended = False
        self.since_eviction = 0
        """Where in `lives` the running Location began."""
        self.while_stalled = None
        self.definition = cache(self.definition)

    def require(self, condition, promise):
        """The Kernel would take an AssertionError for a plugin's failure, so it is kept for the model to find."""
        if not condition:
            self.violations.append(promise)

    @property
    def wanted(self):
        given = [spec for id, spec in self.given.items() if spec.required or id not in self.disabled]
        return {spec.id: evolve(spec, edition=spec.edition and self.edition) for spec in given}

    @property
    def alive(self):
        return [life for life in self.lives if not life.closings]

    # What plugins do.

    def flags(self, number, edition=0, shared_key=None):
        """The arguments of `Plugin.define`, but for the id and `required`."""
        spec, keys = evolve(self.specs[number], edition=edition), {**KEYS, "S": shared_key}

        def use(key, *defaults):
            if not defaults:
                return uses(keys[key])
            own = layer(keys[key])
            if defaults[0] == "?":
                return uses(keys[key], default=own.value(DEFAULT))
            return uses(keys[key], default=use(*defaults).into(own.build(need(keys[defaults[0]]))))

        @effect
        def begin():
            providers = []
            for key, *_ in spec.uses:
                providers.append(None if (service := (yield from need(keys[key]))) is DEFAULT else service)
            life = yield from acquire(lambda: self.begin(Life(spec, providers)), self.end)
            if spec.fault == "layer":
                yield from planned()
            return life

        own = layer(Life).build(begin())
        given = [layer(keys[key]).build(need(Life)) for key in spec.gives]
        given += [layer(Strict).build(planned())] if spec.fault == "provides" else []
        own = reduce(or_, (use(*each) for each in spec.uses)).into(own) if spec.uses else own
        return {
            "layer": (lambda ctx: 1 / 0) if spec.fault == "outline" else own,
            "provides": reduce(or_, given) if given else None,
            "host": ">=99" if spec.fault == "import" else None,
            "options": Strict if spec.fault == "options" else None,
            "exclusive": spec.exclusive,
        }

    def definition(self, number):
        spec = self.specs[number]
        return Plugin.define(spec.id, required=spec.required, **self.flags(number))(self.setup)

    def begin(self, life):
        spec, earlier = life.spec, self.lives[self.since_eviction :]
        others = [each.spec for each in self.alive if each.spec.id == spec.id]
        self.require(not any(spec.exclusive or each.exclusive for each in others), "an exclusive plugin is alone")
        self.require(not any(each.closings for each in life.chain), "nothing starts on a closed service")
        life.failed = bool(spec.fails_on([each and each.spec for each in life.providers]))
        life.failed |= spec.fault == "restore" and any(each.spec == spec for each in earlier)
        self.lives.append(life)
        return life

    async def end(self, life):
        await anyio.lowlevel.checkpoint()
        users = [each for each in self.alive if life in each.providers]
        self.require(not users, "nothing closes before its users")
        self.require(all(call.life is not life for call in self.calls.values()), "no call meets a closed resource")
        life.closings += 1
        if life.spec.fault == "cleanup":
            raise OSError("planned")

    async def setup(self, ctx):
        life = ctx.service(Life)
        fault = life.spec.fault

        async def work():
            call = self.calls[ctx.id]
            call.life = life
            call.entered.set()
            await call.release.wait()
            call.life = None
            self.require(not any(each.closings for each in life.chain), "no call meets a closed resource")

        work.life = life
        await ctx.domain(JOBS).transform(lambda jobs: jobs.add(None if fault == "transform" else Job(ctx.id, work)))
        if life.spec.stalls and self.while_stalled:
            await self.while_stalled()
        await ctx.hook(ROLL_CALL, lambda lives: lives.append(life))
        if fault == "task":
            await ctx.scope.spawn(planned).done.wait()
        elif life.failed and fault != "transform":
            raise OSError("planned")

    # What the embedder does.

    @asynccontextmanager
    async def opened(self):
        sys.modules[self.name] = self
        write(self.folder / "_shared.py", SHARED.format(self.edition))
        timeouts = Timeouts(drain=0.001, grace=0)
        try:
            async with (
                Scope("tasks") as self.tasks,
                kernel_with(folders=[self.folder], data=self.folder / ".data", timeouts=timeouts) as opened,
            ):
                self.kernel, self.here = opened
                try:
                    yield self
                finally:
                    await self.release(*self.calls)
        finally:
            del sys.modules[self.name]

    def edit(self, kind, what):
        """Make an edit. Returns the function that tells the Kernel of it, if there is anything to tell."""
        kernel, id = self.kernel, what.id if kind == "put" else what
        if kind == "share":
            self.edition += 1
            write(self.folder / "_shared.py", SHARED.format(self.edition))
            return self.here.plugin.refresh
        if kind == "toggle":
            self.disabled ^= {id}
            return lambda: kernel.location(config={"plugins": [f"-{id}" for id in sorted(self.disabled)]})
        if kind == "remove":
            if self.given.pop(id, None) is None:
                return None
            (self.folder / f"{id}.py").unlink(missing_ok=True)
            return self.here.plugin.refresh if id in FILES else lambda: kernel.unregister(id)
        self.given[id] = self.specs[what.number] = self.specs.get(what.number, what)
        if id not in FILES:
            return lambda: kernel.register(self.definition(what.number))
        imports, shared = ("from ._shared import EDITION, S", "EDITION, S") if what.edition else ("", "")
        write(self.folder / f"{id}.py", FILE.format(world=self.name, spec=what, imports=imports, shared=shared))
        return self.here.plugin.refresh

    async def outcomes_of(self, *functions):
        """Call these at once, so that they share a round. Returns each outcome that is announced, in order."""
        outcomes, self.a_round_has_ended = [], False

        async def listen():
            async for event in events:
                self.a_round_has_ended = True
                outcomes.append(event.outcome)

        async with await self.here.event.subscribe(PluginSettled) as events:
            listening = self.tasks.spawn(listen)
            for fiber in [self.tasks.spawn(each) for each in functions]:
                await fiber.join()
            await self.kernel.settled()
        await listening.join()
        return outcomes

    async def hold(self, id):
        """Start a call, and leave it in the plugin. Returns what refused it, if anything did."""
        call, refusals = self.calls.setdefault(id, Call(anyio.Event(), anyio.Event())), []

        async def work():
            try:
                await run(do(self.here, id))
            except (Unavailable, KeyError) as refusal:
                refusals.append(refusal)
            finally:
                del self.calls[id]
                call.entered.set()

        call.fiber = self.tasks.spawn(work)
        await call.entered.wait()
        return next(iter(refusals), None)

    async def release(self, *ids):
        for call in [self.calls[id] for id in ids if id in self.calls]:
            call.release.set()
            await call.fiber.join()

    async def serving(self):
        return {job.id: job.run.life for job in await self.here.domain(JOBS).list()}
