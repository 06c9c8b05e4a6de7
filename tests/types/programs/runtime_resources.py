# mypy: disable-error-code="unused-awaitable"
# pyright: strict, reportUnusedCallResult=false
"""What outlives one call, and the edge of ordinary code: exact in strict pyright too."""

from contextlib import nullcontext
from typing import Generic, Never, NewType, TypeVar, assert_type

from anyio import EndOfStream
from returns.result import Result

from plugscope_runtime import (
    Effect,
    Emit,
    Fiber,
    Gen,
    Keyed,
    Layer,
    Need,
    Pool,
    Reloadable,
    Scope,
    Stream,
    background,
    catch,
    effect,
    gather,
    keyed,
    layer,
    need,
    pool,
    race,
    reloadable,
    run,
    scoped,
    stream,
    succeed,
)

from .world import (
    Clock,
    Config,
    Db,
    Denied,
    MemoryDb,
    NotFound,
    check,
    clock,
    config,
    db,
    everything,
    now,
    open_db,
    user,
)

T = TypeVar("T")
U = TypeVar("U")
E = TypeVar("E")
R = TypeVar("R")
Token = NewType("Token", str)
Clients = Reloadable[Need[Db] | Need[Clock]]


def db_for(tenant: str) -> Layer[Need[Db], OSError, Need[Config]]:
    return db


@effect
def read_rows(emit: Emit[int]) -> Gen[None, NotFound, Need[Db] | Scope]:
    yield from emit(len((yield from user("a"))))


@effect
def count(emit: Emit[int]) -> Gen[None]:
    yield from emit(1)


async def read_names(emit: Emit[str]) -> None:
    await emit("a")


@effect
def three_errors() -> Gen[int, NotFound | Denied | OSError]:
    return (yield from succeed(1))


def constructors() -> None:
    assert_type(reloadable(config.into(db) | clock), Effect[Clients, OSError, Scope])
    assert_type(reloadable(db), Effect[Reloadable[Need[Db], Need[Config]], OSError, Need[Config] | Scope])
    assert_type(keyed(db_for, idle=300, capacity=9), Effect[Keyed[str, Need[Db], OSError], Never, Need[Config] | Scope])
    assert_type(pool(open_db(), size=2), Effect[Pool[MemoryDb, OSError], Never, Need[Config] | Scope])
    assert_type(stream(read_rows), Effect[Stream[int, NotFound], Never, Need[Db] | Scope])
    assert_type(stream(count), Effect[Stream[int], Never, Scope])
    assert_type(stream(read_names), Effect[Stream[str], Never, Scope])
    assert_type(scoped(pool(open_db(), size=2)), Effect[Pool[MemoryDb, OSError], Never, Need[Config]])
    assert_type(background(user("a")), Effect[Fiber[str, Never], Never, Need[Db] | Scope])


def uses(
    clients: Clients, tenants: Keyed[str, Need[Db], OSError], dbs: Pool[Db, OSError], rows: Stream[int, Denied]
) -> None:
    assert_type(clients.provide(user("a")), Effect[str, NotFound, Never])
    assert_type(clients.provide(everything()), Effect[int, NotFound | Denied, Scope])
    assert_type(clients.replace(clock | config.into(db)), Effect[None, OSError, Never])
    assert_type(tenants.provide("a", user("a")), Effect[str, NotFound | OSError, Never])
    assert_type(tenants.provide("a", everything()), Effect[int, NotFound | Denied | OSError, Need[Clock] | Scope])
    assert_type(tenants.evict("a"), Effect[bool, Never, Never])
    assert_type(dbs.borrow(), Effect[Db, OSError, Scope])
    assert_type(rows.next(), Effect[int, Denied | EndOfStream, Never])
    assert_type(rows.next(None), Effect[int | None, Denied, Never])


def as_services() -> None:
    built = layer(Clients).build(reloadable(config.into(db) | clock))
    assert_type(built, Layer[Need[Clients], OSError, Never])
    assert_type(built.provide(need(Clients)), Effect[Clients, OSError, Never])
    assert_type(
        layer(Pool[MemoryDb, OSError]).build(pool(open_db(), size=2)),
        Layer[Need[Pool[MemoryDb, OSError]], Never, Need[Config]],
    )


async def from_async_code(scope: Scope) -> None:
    clients = assert_type(await scope.provide(reloadable(config.into(db) | clock)), Clients)
    assert_type(await run(clients.replace(config.into(db) | clock)), Result[None, OSError])
    async for name in await scope.provide(stream(read_names)):
        assert_type(name, str)


def edges(store: Db) -> None:
    assert_type(catch(OSError).call(store.get, "a"), Effect[str | None, OSError, Never])
    assert_type(catch(OSError, KeyError).call(len, "a"), Effect[int, OSError | KeyError, Never])
    assert_type(catch(OSError).enter(lambda: nullcontext("a")), Effect[str, OSError, Scope])
    assert_type(catch(NotFound).map(user("a"), lambda _: Denied()), Effect[str, Denied, Need[Db]])
    assert_type(catch(NotFound).map(three_errors(), KeyError), Effect[int, Denied | OSError | KeyError, Never])
    assert_type(catch(NotFound, Denied).recover(three_errors(), lambda _: succeed(0)), Effect[int, OSError, Never])
    assert_type(catch(NotFound, Denied)(three_errors()), Effect[Result[int, NotFound | Denied], OSError, Never])
    assert_type(catch(NotFound).recover(user("a"), lambda _: succeed(0)), Effect[str | int, Never, Need[Db]])
    assert_type(gather(succeed(1), succeed(b"")), Effect[tuple[int, bytes], Never, Never])
    assert_type(gather(check(), three_errors()), Effect[tuple[bytes, int], NotFound | Denied | OSError, Never])
    assert_type(race(succeed(1), check(), check()), Effect[int | bytes, Denied, Never])
    assert_type(catch(Denied).recover(check(), lambda _: now()), Effect[bytes | float, Never, Need[Clock]])
    assert_type(config | clock, Layer[Need[Config] | Need[Clock], Never, Never])
    assert_type(config.provide(succeed(1)), Effect[int, Never, Never])
    assert_type(race(user("a"), check(), until_success=True), Effect[str | bytes, NotFound | Denied, Need[Db]])
    assert_type(
        gather(user("a"), now(), check(), three_errors(), open_db(), succeed(None)),
        Effect[
            tuple[str, float, bytes, int, MemoryDb, None],
            NotFound | Denied | OSError,
            Need[Db] | Need[Clock] | Need[Config] | Scope,
        ],
    )


class Box(Generic[T]):
    def __init__(self, value: T) -> None:
        self.value = value

    @effect
    def get(self) -> Gen[T, NotFound]:
        return (yield from succeed(self.value))

    @effect
    def pair(self, other: U) -> Gen[tuple[T, U]]:
        return (yield from succeed((self.value, other)))


class Plain:
    @effect
    def echo(self, value: T) -> Gen[T]:
        return (yield from succeed(value))


@effect
def echo(value: T) -> Gen[T]:
    return (yield from succeed(value))


@effect
def twice(each: Effect[T, E, R]) -> Gen[list[T], E, R]:
    return [(yield from each), (yield from each)]


@effect
def or_none(each: Effect[T, Exception, R]) -> Gen[T | None, Never, R]:
    return (yield from catch(Exception).recover(each, lambda _: succeed(None)))


@effect
def generics(box: Box[int]) -> Gen[int, NotFound, Need[Token]]:
    assert_type(box.get(), Effect[int, NotFound, Never])
    assert_type(box.pair("a"), Effect[tuple[int, str], Never, Never])
    assert_type(Plain().echo(b""), Effect[bytes, Never, Never])
    assert_type(echo(b""), Effect[bytes, Never, Never])
    assert_type(need(Token), Effect[Token, Never, Need[Token]])
    assert_type(layer(Token).value(Token("a")), Layer[Need[Token]])
    assert_type(twice(user("a")), Effect[list[str], NotFound, Need[Db]])
    assert_type(twice(succeed(1)), Effect[list[int], Never, Never])
    assert_type(or_none(everything()), Effect[int | None, Never, Need[Db] | Need[Clock] | Scope])
    return (yield from catch(NotFound).recover(box.get(), lambda _: succeed(0)))
