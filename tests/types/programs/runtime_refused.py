from typing import Never

import anyio

from plugscope_runtime import (
    Emit,
    Gen,
    Keyed,
    Need,
    Pool,
    Reloadable,
    Scope,
    Stream,
    background,
    catch,
    defer,
    effect,
    fail,
    fork,
    gather,
    keyed,
    layer,
    need,
    pool,
    race,
    reloadable,
    retry,
    run,
    stream,
    succeed,
    timeout,
)

from .world import (
    Clock,
    Config,
    Db,
    Denied,
    NotFound,
    Stopped,
    check,
    clock,
    config,
    db,
    everything,
    now,
    open_db,
    user,
)


@effect
def undeclared() -> Gen[None, Denied, Need[Clock]]:
    yield from need(Db)  # refused: Db
    yield from fail(NotFound())  # refused: NotFound
    yield from defer(print)  # refused: Scope
    yield from fork(now())  # refused: Scope
    yield from catch(OSError).wait(anyio.sleep(0))  # refused: OSError
    yield from timeout(now(), 1)  # refused: TimeoutError


@effect
def service_through_a_call() -> Gen[None, NotFound]:
    yield from user("a")  # refused: Db
    yield from gather([now(), now()])  # refused: Clock
    yield from retry(user("a"))  # refused: Db


@effect
def error_through_a_call() -> Gen[None, Never, Need[Db] | Need[Clock] | Scope]:
    yield from user("a")  # refused: NotFound
    yield from catch(NotFound)(everything())  # refused: Denied
    yield from race(now(), check())  # refused: Denied
    fiber = yield from fork(check())
    yield from fiber.join()  # refused: Denied


@effect
def scope_through_a_call() -> Gen[None, OSError, Need[Config]]:
    yield from open_db()  # refused: Scope
    yield from db.acquire()  # refused: Scope


async def running_with_something_missing(scope: Scope) -> None:
    await run(user("a"))  # refused: Db
    await user("a")  # refused: Db
    await run(clock.provide(user("a")))  # refused: Db
    await run((config.then(db) | clock).provide(everything()))  # refused: Scope
    await scope.provide(open_db())  # refused: Config


async def a_layer_with_an_unmet_input() -> None:
    await run(db.provide(user("a")))  # refused: Config
    await run((config | db).provide(user("a")))  # refused: Config
    await run(config.into(db).provide(need(Config)))  # refused: Config
    db.open()  # refused: Config


@effect
def resources(
    clocks: Reloadable[Need[Clock]], dbs: Keyed[str, Need[Db], OSError], pooled: Pool[Db, Denied]
) -> Gen[None]:
    yield from reloadable(clock)  # refused: Scope
    yield from keyed(lambda key: clock)  # refused: Scope
    yield from pool(succeed(1), size=1)  # refused: Scope
    yield from background(check())  # refused: Scope
    yield from clocks.provide(need(Db))  # refused: Db
    yield from clocks.replace(config)  # refused: Config
    yield from dbs.provide("a", need(Db))  # refused: OSError
    yield from dbs.evict(1)  # refused: str
    yield from pooled.borrow()  # refused: Denied


@effect
def streams(rows: Stream[int, Denied], endless: Stream[int], emit: Emit[int]) -> Gen[None, NotFound]:
    yield from rows.next(None)  # refused: Denied
    yield from endless.next()  # refused: EndOfStream
    yield from emit("one")  # refused: int
    yield from stream(lambda emit: succeed(None))  # refused: Scope


@effect
def edges() -> Gen[None, Never, Need[Db] | Need[Clock] | Scope]:
    yield from catch(OSError).call(print)  # refused: OSError
    yield from catch(OSError).enter(anyio.Lock)  # refused: OSError
    yield from catch(NotFound).map(user("a"), KeyError)  # refused: KeyError
    yield from catch(NotFound, OSError).recover(everything(), lambda _: succeed(0))  # refused: Denied


async def a_replacement_with_an_unmet_input(dbs: Reloadable[Need[Db]]) -> None:
    await run(dbs.replace(db))  # refused: Config


def wrong_implementations() -> None:
    layer(Db).value(Stopped())  # refused: Stopped
    layer(Clock).build(open_db())  # refused: MemoryDb


def wrong_arguments(scope: Scope) -> None:
    print(user(1))  # refused: str
    print(fail("oops"))  # refused: fail
    scope.defer(len, 1)  # refused: Sized
