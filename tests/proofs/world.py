"""A real Host whose plugins fail, stall and hold calls on request, and note every promise that they see broken."""

import json
import sys
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import count

import anyio
from attrs import Factory, define, evolve, frozen

from plugscope import Timeouts
from plugscope_api import (
    Agent,
    Blocked,
    ConfigError,
    Denied,
    HookPoint,
    HostClosed,
    Plugin,
    Tool,
    ToolError,
    Unavailable,
    UnknownTool,
)
from plugscope_runtime import Scope, effect, layer
from tests.kernel.common import JOBS, Job, Spam
from tests.support import opened, until, write

SDK, FILES = ("sdk", "sdk_guard", "sdk_too"), ("file", "file_guard", "file_too")
IDS = (*SDK, *FILES)
GUARDS = ("sdk_guard", "file_guard")
FATAL = ("empty", "cut", "import", "version", "options", "layer", "setup", "transform")
FAULTS = (*FATAL, "restore", "cleanup")
"""A version with the last two starts: one will not start a second time, and one has a finalizer that raises."""

BARE = {"plugins": ["-plugscope.*"]}
"""No internal plugins: they take most of the time that a Location needs to start."""
WAYS = ("tool", "thread", "fire", "use")
"""Into a plugin's code: an async tool, a plain one, a hook at the embedder's own point, and a record's callback."""

FILE = """
import {world} as world
from plugscope_api import Plugin

@Plugin.define("{id}", required={required}, **world.flags({number}))
async def plugin(ctx):
    await world.setup(ctx, {number})
"""


@frozen
class Version:
    id: str
    fault: str | None = None
    exclusive: bool = False
    stalls: bool = False
    """Its first setup waits, half done, to be told to proceed."""
    number: int = 0


@frozen
class Strict:
    needed: int


@define(eq=False)
class Life:
    """One run of a version's setup, and the resource that it acquired."""

    version: Version
    ctx: object
    closings: int = 0
    holders: set = Factory(set)
    data: int = 0
    late: object = None
    polling: bool = False


@define(eq=False)
class Call:
    id: str
    input: dict
    release: anyio.Event = Factory(anyio.Event)
    release_thread: threading.Event = Factory(threading.Event)
    stop: anyio.CancelScope = Factory(anyio.CancelScope)
    hooks: list = Factory(list)
    holding: bool = False
    ran: bool = False
    in_thread: bool = False
    ended: bool = False

    def let_go(self):
        self.release.set()
        self.release_thread.set()

    @property
    def at_rest(self):
        return (self.ended and not self.in_thread) or (self.holding and not self.release.is_set())


ASKED = HookPoint("asked", Call, errors=(Spam,))


@effect
def no_service():
    raise OSError("planned")
    yield


class World:
    def __init__(self, directory, *, internal=False, idle=900):
        self.directory, self.internal, self.idle = directory, internal, idle
        self.name = f"world_{id(self)}"
        self.versions, self.lives, self.calls, self.violations = [], [], [], []
        self.wanted, self.disabled = {}, set()
        self.begun, self.settled = Counter(), Counter()
        self.started_here, self.has_stalled = set(), set()
        self.stall = None
        self.changes = 0
        self._definitions = {}

    def require(self, condition, promise):
        """The Host would take an AssertionError for a plugin's failure, so it is kept for the model to find."""
        if not condition:
            self.violations.append(promise)

    def all_is_closed(self):
        assert all(life.closings == 1 and not life.polling for life in self.lives), "every finalizer runs once"
        assert self.begun <= self.settled and {*self.settled.values()} <= {1}, "every call settles once"
        assert not self.violations, self.violations[0]

    @property
    def enabled(self):
        return {id: version for id, version in self.wanted.items() if id in GUARDS or id not in self.disabled}

    # What plugins do.

    def flags(self, number):
        version = self.versions[number]
        if version.fault == "import" and version.id in FILES:
            raise ImportError("planned")
        return {
            "exclusive": version.exclusive,
            "host": ">=99" if version.fault in ("empty", "cut", "import", "version") else None,
            "options": Strict if version.fault == "options" else None,
            "layer": layer(int).build(no_service()) if version.fault == "layer" else None,
        }

    async def setup(self, ctx, number):
        version, index = self.versions[number], len(self.lives)
        id, life = version.id, Life(version, ctx)
        others = [other for other in self.lives if other.version.id == id and not other.closings]
        self.require(not any(version.exclusive or o.version.exclusive for o in others), "an exclusive plugin is alone")
        self.lives.append(life)

        async def close():
            await anyio.lowlevel.checkpoint()
            self.require(not life.holders, "no call meets a closed resource")
            life.closings += 1
            if version.fault == "cleanup":
                raise OSError("planned")

        async def poll():
            self.require(not any(o.polling for o in self.lives if o.version.id == id), "one version polls at a time")
            life.polling = True
            try:
                await anyio.sleep_forever()
            finally:
                life.polling = False

        async def before(event):
            self.calls[event.caller].hooks.append(id)
            await anyio.lowlevel.checkpoint()
            self.require(not life.closings, "no call meets a closed resource")
            if id in GUARDS and event.input.get("secret") == id:
                raise ToolError("refused")

        @contextmanager
        def entered(call):
            self.require("secret" not in call.input, "a required guard is never passed")
            self.require(not life.closings, "no call meets a closed resource")
            life.holders.add(call)
            call.ran, call.holding = True, call.input.get("hold", False)
            try:
                yield call.holding
            finally:
                life.holders.remove(call)

        async def work(call):
            with entered(call) as holding:
                await (call.release.wait() if holding else anyio.lowlevel.checkpoint())

        async def execute(input, call):
            if input.get("nested"):
                return str(index)
            await work(self.calls[call.caller])
            if input.get("hold"):
                nested = await call.tool(id, {"nested": True})
                self.require(nested.content == str(index), "a nested call keeps its versions")
            return str(index)

        def execute_in_thread(input, call):
            mine = self.calls[call.caller]
            mine.in_thread = True
            call.scope.defer(setattr, mine, "in_thread", False)
            with entered(mine) as holding:
                return str(holding and mine.release_thread.wait(60))

        async def guard(call):
            if call.input.get("secret") == id:
                raise Spam

        ctx.scope.defer(close)
        tool = Tool(name=id, description=str(index), input={"type": "object"}, execute=execute)
        plain = Tool(name=f"thread_{id}", input={"type": "object"}, execute=execute_in_thread)
        await ctx.tool.transform(lambda tools: tools.add(None if version.fault == "transform" else tool))
        await ctx.tool.transform(lambda tools: tools.add(plain))
        await ctx.domain(JOBS).transform(lambda jobs: jobs.add(Job(id, work)))
        if id in GUARDS:
            await ctx.hook(ASKED, guard)
        else:
            await ctx.hook(ASKED, lambda call: work(call) if call.id == id and "secret" not in call.input else None)
        await ctx.background(poll)
        if version.stalls and version not in self.has_stalled:
            self.has_stalled.add(version)
            self.stall = anyio.Event()
            await self.stall.wait()
        await ctx.agent.transform(lambda agents: agents.add(Agent(id, description=f"{index} {life.data}")))
        await ctx.tool.hook("execute.before", before)
        if version.fault == "setup" or (version.fault == "restore" and version in self.started_here):
            raise OSError("planned")
        self.started_here.add(version)

    async def witness(self, ctx):
        def forbidden(input, call):
            self.require(False, "a half-written config loosens nothing")
            return "done"

        await ctx.tool.transform(lambda tools: tools.add(Tool(name="forbidden", execute=forbidden)))
        await ctx.tool.hook("execute.before", lambda event: self.begun.update([event.id]))
        await ctx.tool.hook("execute.settled", lambda event: self.settled.update([event.id]))

    # What the embedder does.

    def want(self, version):
        """Save a version's file, or note its definition. The Host has yet to be told."""
        if version not in self.versions or version is not self.versions[version.number]:
            version = evolve(version, number=len(self.versions))
            self.versions.append(version)
        id, number = version.id, version.number
        self.wanted[id] = version
        if id in FILES:
            text = FILE.format(world=self.name, id=id, number=number, required=id in GUARDS)
            # An empty file can be known for a guard only if it has been seen whole.
            if version.fault == "empty" and any(life.version.id == id for life in self.lives):
                text = ""
            elif version.fault in ("empty", "cut"):
                text = text[: text.index("**") + number % 20]
            write(self.file(id), text)
        return version

    def save_config(self, part=1):
        """With selectors for the `disabled`, and a rule that denies the tool `forbidden`. Or only its first `part`."""
        rules = [{"action": "forbidden", "resource": "*", "effect": "deny"}]
        text = json.dumps({"plugins": [f"-{id}" for id in sorted(self.disabled)], "permissions": rules})
        write(self.directory / "plugscope.json", text[: int(part * len(text))])

    def file(self, id):
        return self.directory / ".plugscope" / "plugins" / f"{id}.py"

    def definition(self, version):
        define = Plugin.define(version.id, required=version.id in GUARDS, **self.flags(version.number))
        return self._definitions.setdefault(version, define(lambda ctx: self.setup(ctx, version.number)))

    async def open(self):
        sys.modules[self.name] = self
        self.save_config()
        self.started_here.clear()
        self.has_stalled.update(self.versions)
        self.tasks = Scope("world")
        self._host_scope = self.tasks.child("host")
        plugins = [self.definition(version) for version in self.wanted.values() if version.id in SDK]
        timeouts = Timeouts(drain=0.005, grace=0.005, idle=self.idle)
        witness = Plugin.define("witness")(self.witness)
        self.host, self.here = await self._host_scope.enter(
            opened(self.directory, witness, *plugins, timeouts=timeouts, config=None if self.internal else BARE)
        )

    async def close(self):
        """With whatever is under way."""
        self.tasks.spawn(self.end_threads_once_cancelled)
        await self._host_scope.close()
        await self.tasks.close()
        self.stall = None
        del sys.modules[self.name]

    async def end_threads_once_cancelled(self):
        """A thread cannot be cancelled, and the Host would wait for it."""
        for call in self.calls:
            await until(lambda call=call: call.ended)
            call.release_thread.set()

    async def change(self, ask):
        """Returns what `ask()` does, unless a setup stalls first."""
        results = []

        async def run():
            try:
                with suppress(HostClosed):
                    results.append(await ask())
                    await self.host.settled()
            finally:
                self.changes -= 1

        self.changes += 1
        self.tasks.spawn(run)
        await self.rest()
        return results[0] if results else None

    async def call(self, id, input, way="tool"):
        """Start a call, and wait until it has ended or is held."""
        self.calls.append(call := Call(id, input))
        self.tasks.spawn(self.make, call, way)
        await self.rest()
        return call

    async def make(self, call, way):
        """Make one of `calls`."""
        here, refusals = self.here, (Blocked, ConfigError, Denied, HostClosed, Spam, Unavailable, UnknownTool)
        try:
            with call.stop, suppress(*refusals):
                if way == "fire":
                    await here.fire(ASKED, call)
                    self.require("secret" not in call.input, "a required guard is never passed")
                elif way == "use":
                    with suppress(KeyError):
                        await here.domain(JOBS).use(call.id, lambda job: job.run(call))
                else:
                    tool = f"thread_{call.id}" if way == "thread" else call.id
                    await here.tool.call(tool, call.input, caller=self.calls.index(call))
        finally:
            call.ended = True

    async def rest(self):
        """Wait until nothing more can happen without the model. Calls may be waiting for a stalled round."""
        with anyio.fail_after(20):
            for turn in count():
                await anyio.sleep(0 if turn < 30 else 0.001)
                waiting = all(call.at_rest for call in self.calls)
                threads = any(call.in_thread and not call.at_rest for call in self.calls)
                if turn >= 20 and not threads if self.stall else waiting and not self.changes:
                    return

    async def serving(self):
        """Each plugin's life, as the tool domain shows it."""
        return {tool.id: self.lives[int(tool.description)] for tool in await self.here.tool.list() if tool.id in IDS}
