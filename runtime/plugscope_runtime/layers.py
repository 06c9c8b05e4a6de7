"""Layers: recipes for services, composed into a graph."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import cached_property, partial
from typing import Any, Generic, Never, overload

from typing_extensions import TypeForm, TypeVar

from .building import Build, Table
from .closing import inside
from .counted import CountedScope, refusal
from .effects import Effect, awaitable, lazy, lazy_async, name_of, succeed
from .failures import tracking_failures
from .graph import Join, Node, Rewrite, Service, draw, keys_of
from .overriding import built_on_demand
from .resources import Opened
from .scope import Scope
from .services import Environment, Need, ambient, current_scope, missing, need

A = TypeVar("A")
E = TypeVar("E")
R = TypeVar("R")
S = TypeVar("S")
Out = TypeVar("Out")
Out2 = TypeVar("Out2")
E_co = TypeVar("E_co", covariant=True, default=Never)
R_co = TypeVar("R_co", covariant=True, default=Never)


class Services(Generic[Out]):
    """The services of a built layer. Once its Scope has begun to close, using them raises `ScopeClosed`."""

    def __init__(self, table: Table, scope: CountedScope) -> None:
        self.table = table
        self._scope = scope

    def __getitem__(self, key: TypeForm[S] | Callable[..., S]) -> S:
        """The service for a key, as in `services[Db]`."""
        if self._scope.closed or (self._scope.closing and not self._scope._waits_for(inside.get())):
            raise refusal(self._scope)
        if key not in self.table:
            raise missing(key)
        service: S = self.table[key]
        return service

    def __contains__(self, key: object) -> bool:
        return key in self.table

    @overload
    def provide(self, effect: Effect[A, E, Out], /) -> Effect[A, E, Never]: ...
    @overload
    def provide(self, effect: Effect[A, E, Out | R], /) -> Effect[A, E, R]: ...
    def provide(self, effect: Effect[Any, Any, Any], /) -> Effect[Any, Any, Any]:
        """Run `effect` on these services. If they are closed meanwhile, it is first stopped, with `ScopeClosed`."""
        return lazy(self._scope._serve, self.table, effect)

    def __repr__(self) -> str:
        return f"<Services {', '.join(map(name_of, self.table))}>"


class Layer(Generic[Out, E_co, R_co]):
    """A recipe that builds the services `Out`, may fail with `E`, and requires `R`. `print` it to see its graph.

    ```python
    config = layer(Config).value(Config(url))
    db = layer(Db).build(connect())
    async with config.then(db).open() as services:
        await services[Db].migrate()
    ```

    However often a graph holds a layer, it is built once, with what is visible where it first appears. Of two services
    with one key, the one on the right is given.
    """

    def __init__(self, node: Node) -> None:
        self._node = node

    def __or__(self, other: Layer[Out2, E, R], /) -> Layer[Out | Out2, E_co | E, R_co | R]:
        """Both layers' services. Neither sees the other's."""
        return Layer(Join(self._node, "|", node_of(other)))

    def alongside(self, other: Layer[Out2, E, R], /) -> Layer[Out | Out2, E_co | E, R_co | R]:
        """Like `|`, and the two are built concurrently. If one fails, the other is cancelled."""
        return Layer(Join(self._node, "alongside", node_of(other)))

    @overload
    def then(self, other: Layer[Out2, E, Out], /) -> Layer[Out | Out2, E_co | E, R_co]: ...
    @overload
    def then(self, other: Layer[Out2, E, Out | R], /) -> Layer[Out | Out2, E_co | E, R_co | R]: ...
    def then(self, other: Layer[Any, Any, Any], /) -> Layer[Any, Any, Any]:
        """Feed this layer's services to `other`, and keep both."""
        return Layer(Join(self._node, "then", node_of(other)))

    @overload
    def into(self, other: Layer[Out2, E, Out], /) -> Layer[Out2, E_co | E, R_co]: ...
    @overload
    def into(self, other: Layer[Out2, E, Out | R], /) -> Layer[Out2, E_co | E, R_co | R]: ...
    def into(self, other: Layer[Any, Any, Any], /) -> Layer[Any, Any, Any]:
        """Feed this layer's services to `other`, and hide them from everything else."""
        return Layer(Join(self._node, "into", node_of(other)))

    def fresh(self) -> Layer[Out, E_co, R_co]:
        """A copy that shares no service with this layer, and so is built separately."""
        return Layer(Rewrite({}).of(self._node, afresh=True))

    def override(self, other: Layer[Out2, E, R], /) -> Layer[Out, E_co | E, R_co | R]:
        """A copy in which `other`'s services replace those with the same keys, however deep or hidden they are.

        The replaced services are not built. `other` is built in their place, and sees what they would have seen. A
        hidden service that may have been there only for them is built only if something asks for it.

        Raises LookupError if this layer has no service for one of `other`'s keys.
        """
        node = node_of(other)
        keys = keys_of(node)
        rewrite = Rewrite({key: Join(node, "into", _passing(key)) if keys[1:] else node for key in keys})
        result = rewrite.of(self._node, afresh=False)
        if rewrite.unused:
            names = ", ".join(map(name_of, rewrite.unused))
            raise LookupError(
                f"{self!r} builds no {names} to override. Add a service with `|`, or hide it with `into`."
            )
        return Layer(result)

    def acquire(self) -> Effect[Services[Out], E_co, R_co | Scope]:
        """Build the services in the current Scope. A failed build releases what it had built."""
        return lazy(tracking_failures, lazy_async(self._acquire))

    async def _acquire(self) -> Services[Out]:
        scope = CountedScope(self._name, parent=current_scope())
        return await scope._attempt(partial(self._services, scope))

    def open(
        self: Layer[Out, Any, Never],
        *,
        deadline: float | None = None,
        on_crash: Callable[[BaseException], None] | None = None,
    ) -> AbstractAsyncContextManager[Services[Out], None]:
        """Keep the services alive for an `async with` block. A failed build raises its error.

        `deadline` and `on_crash` are those of the `Scope` that holds them.
        """
        scope = CountedScope(self._name, deadline=deadline, on_crash=on_crash)
        return Opened(scope, partial(self._services, scope))

    @overload
    def provide(self, effect: Effect[A, E, Out], /) -> Effect[A, E | E_co, R_co]: ...
    @overload
    def provide(self, effect: Effect[A, E, Out | R], /) -> Effect[A, E | E_co, R | R_co]: ...
    def provide(self, effect: Effect[Any, Any, Any], /) -> Effect[Any, Any, Any]:
        """Build the services, run `effect` on them, and release them once it and all that it acquired have ended."""
        return lazy(tracking_failures, lazy_async(self._provide, effect))

    async def _provide(self, effect: Effect[Any, Any, Any]) -> Any:
        outer, scope = ambient.get(), CountedScope(self._name)

        def outer_scope() -> Scope | None:
            """What `effect` puts there may outlast this call, and the services with it. So they go there first."""
            if (parent := outer.scope) is not None and not parent.closed and scope._parent is None:
                parent._adopt(scope)
            return parent

        async def work() -> Any:
            services = await self._services(scope)
            return await awaitable(Environment(outer.services, outer_scope).run(services.provide(effect)))

        value = await scope._attempt(work)
        if scope.users:
            scope.retire()
        else:
            await scope.close()
        return value

    async def _services(self, scope: CountedScope) -> Services[Out]:
        return Services(await self._build(scope), scope)

    def _build(self, scope: Scope) -> Awaitable[Table]:
        return awaitable(Build(scope, self._on_demand).of(self._node, ambient.get().services))

    @cached_property
    def _on_demand(self) -> set[Service]:
        return built_on_demand(self._node)

    @cached_property
    def _name(self) -> str:
        first, *rest = keys_of(self._node)
        return f"the layer of {name_of(first)}" + (f" and {len(rest)} more" if rest else "")

    def __repr__(self) -> str:
        return f"<Layer {', '.join(map(name_of, keys_of(self._node)))}>"

    def __str__(self) -> str:
        return "\n".join(draw(self._node, set()))


def node_of(other: Layer[Any, Any, Any]) -> Node:
    """The graph of a layer. Anything else is refused."""
    if not isinstance(other, Layer):
        raise TypeError(
            f"expected a Layer, not a {type(other).__name__}: write `layer(Key).value(...)` or `.build(...)`"
        )
    return other._node


def _passing(key: Any) -> Service:
    return Service(key, need(key))


class LayerFor(Generic[S]):
    """What `layer(S)` returns: the ways to make the service `S`."""

    __slots__ = ("_key",)

    def __init__(self, key: object) -> None:
        self._key = key

    def value(self, service: S, /) -> Layer[Need[S]]:
        """An object that exists already. The layer does not close it."""
        return Layer(Service(self._key, succeed(service)))

    @overload
    def build(self, effect: Effect[S, E, Scope], /) -> Layer[Need[S], E, Never]: ...
    @overload
    def build(self, effect: Effect[S, E, Scope | R], /) -> Layer[Need[S], E, R]: ...
    def build(self, effect: Effect[Any, Any, Any], /) -> Layer[Any, Any, Any]:
        """The result of an effect. What it acquires lives as long as the layer."""
        if not isinstance(effect, Effect):
            raise TypeError(
                f"build takes an Effect, not a {type(effect).__name__}: call an @effect function to get one"
            )
        return Layer(Service(self._key, effect))


def layer(key: TypeForm[S] | Callable[..., S]) -> LayerFor[S]:
    """Start a layer that provides `key`: follow it with `.value(service)` or `.build(effect)`."""
    return LayerFor(key)
