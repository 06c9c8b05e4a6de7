"""Scopes and services beside the DI containers', and an effect beside an await."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial, reduce

import dishka
import svcs
import wireup

from plugscope_runtime import Layer, Scope, acquire, effect, keyed, layer, need, scoped

from .harness import Row

RESOURCES, SERVICES = 10, 100


async def rows():
    yield await scope_row()
    for row in service_rows():
        yield row
    async with Scope() as scope:
        yield await request_row(scope)
    yield effect_row()


class Connection:
    closed = False
    previous = None

    @classmethod
    async def open(cls):
        return cls()

    async def close(self):
        self.closed = True


def provider_of(kind):
    """The form in which the containers take a resource."""

    async def provide() -> AsyncIterator[kind]:
        connection = await kind.open()
        try:
            yield connection
        finally:
            await connection.close()

    return provide


def repeated(work, check):
    async def runner(times):
        for _ in range(times):
            result = await work()
        assert check(result)

    return runner


async def scope_row():
    kinds = [type(f"Connection{n}", (Connection,), {}) for n in range(RESOURCES)]
    managers = [asynccontextmanager(provider_of(kind)) for kind in kinds]
    provider, registry = dishka.Provider(scope=dishka.Scope.REQUEST), svcs.Registry()
    for kind in kinds:
        provider.provide(provider_of(kind))
        registry.register_factory(kind, provider_of(kind))
    dishka_app = dishka.make_async_container(provider)
    wireup_app = wireup.create_async_container(
        injectables=[wireup.injectable(provider_of(kind), lifetime="scoped") for kind in kinds]
    )

    async def deferring(new_scope=Scope, defer=Scope.defer):
        async with new_scope() as scope:
            connections = []
            for kind in kinds:
                connections.append(connection := await kind.open())
                defer(scope, connection.close)
            return connections

    @effect
    def acquiring():
        connections = []
        for kind in kinds:
            connections.append((yield from acquire(kind.open, kind.close)))
        return connections

    async def entering():
        async with Scope() as scope:
            return [await scope.enter(manager) for manager in managers]

    async def getting(enter_scope):
        async with enter_scope() as container:
            return [await container.get(kind) for kind in kinds]

    async def getting_from_svcs():
        async with svcs.Container(registry) as container:
            return await container.aget(*kinds)

    runner = partial(repeated, check=lambda connections: [each.closed for each in connections] == [True] * RESOURCES)
    return Row(
        f"a Scope with {RESOURCES} async resources",
        runner(deferring),
        peers={
            "dishka": runner(partial(getting, dishka_app)),
            "wireup": runner(partial(getting, wireup_app.enter_scope)),
            "svcs": runner(getting_from_svcs),
        },
        shown={
            "AsyncExitStack": runner(partial(deferring, AsyncExitStack, AsyncExitStack.push_async_callback)),
            "plugscope, by the acquire effect": runner(lambda: scoped(acquiring())),
            "plugscope, as context managers": runner(entering),
        },
    )


def service_rows():
    """A chain of services, each of which is built from the one before and has an async finalizer."""
    kinds = [type(f"Service{n}", (Connection,), {}) for n in range(SERVICES)]
    chain = list(zip(kinds, [None, *kinds], strict=False))

    @effect
    def build(kind, needs):
        previous = (yield from need(needs)) if needs else None
        service = yield from acquire(kind.open, kind.close)
        service.previous = previous
        return service

    def provider_from(kind, needs):
        async def provide(previous: needs) -> AsyncIterator[kind]:
            service = await kind.open()
            service.previous = previous
            try:
                yield service
            finally:
                await service.close()

        return provide if needs else provider_of(kind)

    def is_closed_chain(service):
        return service is None or (service.closed and is_closed_chain(service.previous))

    def declare_layers():
        return reduce(Layer.then, [layer(kind).build(build(kind, needs)) for kind, needs in chain])

    def declare_dishka():
        provider = dishka.Provider(scope=dishka.Scope.REQUEST)
        for link in chain:
            provider.provide(provider_from(*link))
        return dishka.make_async_container(provider)

    def declare_wireup():
        injectables = [wireup.injectable(provider_from(*link), lifetime="scoped") for link in chain]
        return wireup.create_async_container(injectables=injectables).enter_scope

    async def use_layers(graph):
        async with graph.open() as services:
            return services[kinds[-1]]

    async def use_container(enter_scope):
        async with enter_scope() as container:
            return await container.get(kinds[-1])

    ways = {
        "plugscope": (declare_layers, use_layers),
        "dishka": (declare_dishka, use_container),
        "wireup": (declare_wireup, use_container),
    }
    runner = partial(repeated, check=lambda last: isinstance(last.previous, kinds[-2]) and is_closed_chain(last))
    whole = {name: runner(lambda way=way: way[1](way[0]())) for name, way in ways.items()}
    declared = {name: runner(partial(use, declare())) for name, (declare, use) in ways.items()}
    yield Row(f"{SERVICES} services: declare, build, close", whole.pop("plugscope"), whole, target=30)
    yield Row(f"{SERVICES} services, once declared: build, close", declared.pop("plugscope"), declared, target=1)


async def request_row(scope):
    """A request that gets one long-lived service."""
    provider = dishka.Provider(scope=dishka.Scope.APP)
    provider.provide(provider_of(Connection))
    app = dishka.make_async_container(provider)
    scope.defer(app.close)
    connected = layer(Connection).build(acquire(Connection.open, Connection.close))
    tenants = await scope.provide(keyed(lambda tenant: connected, idle=300, capacity=1000))

    async def with_dishka():
        async with app() as request:
            return await request.get(Connection)

    runner = partial(repeated, check=lambda connection: isinstance(connection, Connection) and not connection.closed)
    ours = runner(lambda: tenants.provide("acme", need(Connection)))
    return Row("a request for a tenant's open service", ours, {"dishka": runner(with_dishka)}, target=2)


def effect_row():
    async def native(n):
        return n + 1

    def generator(n):
        return n + 1
        yield

    def summing(step):
        def program(times):
            total = 0
            for _ in range(times):
                total = yield from step(total)
            return total

        return program

    async def with_plugscope(times):
        assert await effect(summing(effect(generator)))(times) == times

    async def with_await(times):
        total = 0
        for _ in range(times):
            total = await native(total)
        assert total == times

    return Row("an @effect call", with_plugscope, {"a bare await": with_await}, target=1 / 3.5)
