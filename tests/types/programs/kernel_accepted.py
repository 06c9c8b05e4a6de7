# pyright: strict
"""A Kernel's application, and plugins that provide services to each other."""

from typing import Never, assert_type

from attrs import define, frozen
from returns.result import Result

from plugscope import Host, Kernel, Location
from plugscope.testing import KernelKit, Kit, swap
from plugscope_api import BaseContext, BaseHandle, Context, Domain, HookPoint, Plugin, uses
from plugscope_runtime import Effect, Gen, Layer, Need, Scope, defer, effect, layer, need, run, succeed

from .world import Clock, Config, Denied, NotFound, clock, config


@define
class Message:
    text: str


class Spam(Exception): ...


INCOMING = HookPoint("incoming", Message, errors=(Spam,))
SEEN = HookPoint("seen", Message, observes=True)
TWO = HookPoint("two", Message, errors=(Spam, Denied))
THREE = HookPoint("three", Message, errors=(Spam, Denied, NotFound))
ANNOTATED: HookPoint[Message] = HookPoint("annotated", Message, errors=(Spam,))
ANNOTATED_PLAIN: HookPoint[Message] = HookPoint("plain", Message)


def refuse_spam(message: Message) -> None: ...


@Plugin.define("filter", required=True)
async def plugin(ctx: BaseContext) -> None:
    await ctx.hook(INCOMING, refuse_spam)
    await ctx.hook(ANNOTATED, lambda message: print(assert_type(message, Message)))


@Plugin.define("wide")
async def wide(ctx: Context) -> None:
    await ctx.hook(INCOMING, refuse_spam)


async def fire() -> None:
    async with Kernel.open("chatbot", plugins=[plugin], folders=["plugins"]) as kernel:
        here = await kernel.location()
        result = await run(here.fire(INCOMING, Message("hi")))
        assert_type(result, Result[Message, Spam])
        assert_type(await run(here.fire(SEEN, Message("hi"))), Result[Message, Never])
        assert_type(await run(here.fire(TWO, Message("hi"))), Result[Message, Spam | Denied])
        assert_type(await run(here.fire(THREE, Message("hi"))), Result[Message, Spam | Denied | NotFound])
        assert_type(await here.fire(ANNOTATED, Message("hi")), Message)
    async with Kernel.using(clock).open("chatbot", plugins=[plugin]) as kernel_with_clock:
        assert_type(kernel_with_clock, Kernel[Need[Clock]])
    async with Host.open(plugins=[plugin, wide]) as host:
        await host.register(plugin)


@frozen
class Job:
    id: str


JOBS: Domain[Job] = Domain("job", Job)


async def size(job: Job) -> int:
    return len(job.id)


@effect
def label(job: Job) -> Gen[str]:
    yield from ()
    return job.id


def measure(job: Job) -> Gen[float]:
    return len((yield from label(job)))


async def use(here: BaseHandle) -> None:
    assert_type(await run(here.domain(JOBS).use("a", size)), Result[int, KeyError])
    assert_type(await here.domain(JOBS).use("a", lambda job: size(job)), int)
    assert_type(await here.domain(JOBS).use("a", lambda job: job.id), str)
    assert_type(await here.domain(JOBS).use("a", label), str)
    assert_type(await here.domain(JOBS).use("a", measure), float)


@frozen
class Dsn:
    url: str


class Db:
    def migrate(self) -> Effect[None, Never, Never]:
        return succeed(None)


class Notes: ...


@effect
def connect(dsn: Dsn) -> Gen[Db, OSError, Scope]:
    yield from defer(print)
    return Db()


@effect
def connect_as_configured() -> Gen[Db, OSError, Need[Config] | Scope]:
    return (yield from connect(Dsn((yield from need(Config)).url)))


@effect
def open_notes() -> Gen[Notes, Never, Need[Db]]:
    yield from need(Db)
    return Notes()


notes_layer = layer(Notes).build(open_notes())
configured_db = layer(Db).build(connect_as_configured())

assert_type(uses(Db), Layer[Need[Db]])
assert_type(uses(Clock), Layer[Need[Clock]])
assert_type(uses(Db, default=layer(Db).build(connect(Dsn("")))), Layer[Need[Db], OSError])
assert_type(uses(Db, default=configured_db), Layer[Need[Db], OSError, Need[Config]])


@Plugin.define("acme.db", options=Dsn, provides=lambda ctx: layer(Db).build(connect(ctx.options)))
async def db(ctx: BaseContext[Dsn]) -> None: ...


@Plugin.define("acme.notes", layer=uses(Db).then(notes_layer))
def notes(ctx: Context) -> Gen[None, Never, Need[Db] | Need[Notes]]:
    yield from (yield from need(Db)).migrate()


@Plugin.define("sees.its.layer", layer=config, provides=configured_db)
def sees_its_layer(ctx: BaseContext) -> Gen[None, Never, Need[Config] | Need[Db] | Scope]:
    yield from need(Db)


@Plugin.define("passes.on", layer=uses(Db), provides=notes_layer)
async def passes_on(ctx: BaseContext) -> None:
    assert_type(ctx.service(Notes), Notes)


@Plugin.define("uses.in.provides", provides=uses(Db).into(notes_layer))
async def uses_in_provides(ctx: BaseContext) -> None: ...


@Plugin.define("has.a.default", layer=uses(Db, default=config.into(configured_db)) | uses(Clock))
def has_a_default(ctx: BaseContext) -> Gen[None, Never, Need[Db] | Need[Clock]]:
    yield from need(Db)


def db_of(ctx: BaseContext[Dsn]) -> Layer[Need[Db], OSError]:
    return layer(Db).build(connect(ctx.options))


@Plugin.define("by.function", options=Dsn, layer=lambda ctx: clock, provides=db_of)
def by_function(ctx: BaseContext[Dsn]) -> Gen[None, Never, Need[Db] | Need[Clock]]:
    yield from need(Db)


@Plugin.define("shares", provides=layer(Clock).build(need(Clock)))
async def shares(ctx: BaseContext) -> None: ...


@Plugin.define("lacks.config", layer=clock, provides=configured_db)
async def lacks_config(ctx: BaseContext) -> None: ...


@effect
def timed_notes() -> Gen[Notes, Never, Need[Db] | Need[Clock]]:
    return (yield from open_notes())


@Plugin.define("lacks.clock", layer=uses(Db), provides=layer(Notes).build(timed_notes()))
async def lacks_clock(ctx: BaseContext) -> None: ...


@Plugin.define("lacks.it.too", layer=lambda ctx: clock, provides=lambda ctx: configured_db)
async def lacks_it_too(ctx: BaseContext) -> None: ...


@Plugin.define("two.functions", layer=lambda ctx: config, provides=lambda ctx: configured_db)
async def two_functions(ctx: BaseContext) -> None: ...


@Plugin.define("lacks.notes", layer=uses(Db))
def lacks_notes(ctx: BaseContext) -> Gen[None, Never, Need[Db] | Need[Notes]]:
    yield from need(Notes)


assert_type(db, Plugin[Never])
assert_type(notes, Plugin[Never])
assert_type(sees_its_layer, Plugin[Never])
assert_type(passes_on, Plugin[Never])
assert_type(uses_in_provides, Plugin[Never])
assert_type(has_a_default, Plugin[Never])
assert_type(by_function, Plugin[Never])
assert_type(shares, Plugin[Need[Clock]])
assert_type(lacks_config, Plugin[Need[Config]])
assert_type(lacks_clock, Plugin[Need[Clock]])
assert_type(lacks_it_too, Plugin[Need[Config]])
assert_type(two_functions, Plugin[Never])
assert_type(lacks_notes, Plugin[Need[Notes]])
assert_type(lacks_notes.configure(layer=uses(Notes)), Plugin[Never])


async def family() -> None:
    Kernel.open("chatbot", plugins=[notes, db.configure(options=Dsn("")), swap(notes, layer(Db).value(Db()))])
    Kernel.using(clock).open("chatbot", plugins=[shares, has_a_default])


async def kits() -> None:
    async with Kit.open(wide, config={}) as kit, Kit.open(plugin, application="chatbot") as plain:
        assert_type(kit.here, Location)
        assert_type(plain, KernelKit)
