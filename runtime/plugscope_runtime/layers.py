"""Layers: recipes for services, composed into a graph."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import AbstractAsyncContextManager
from types import TracebackType
from typing import Any, Generic, Never, overload

from typing_extensions import TypeVar

from .branches import all_or_nothing
from .building import Build, Plan, Table
from .effects import Effect, awaitable, lazy, lazy_async, name_of, succeed
from .failures import tracking_failures
from .graph import Join, Node, Rewrite, Service, draw, keys_of
from .scope import Scope
from .services import Need, current_scope, get_ambient, missing, need

A = TypeVar("A")
E = TypeVar("E")
R = TypeVar("R")
S = TypeVar("S")
Out = TypeVar("Out")
Out2 = TypeVar("Out2")
E_co = TypeVar("E_co", covariant=True, default=Never)
R_co = TypeVar("R_co", covariant=True, default=Never)


class Services(Generic[Out]):
    """The services of a built layer. They live as long as the Scope that it was built in."""

    def __init__(self, table: Table) -> None:
        self.table = table

    def __getitem__(self, key: type[S] | Callable[..., S]) -> S:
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
        """Run `effect` on these services."""
        return lazy(lambda: get_ambient().adding(self.table).run(effect))

    def __repr__(self) -> str:
        return f"<Services {', '.join(map(name_of, self.table))}>"


class Layer(Generic[Out, E_co, R_co]):
    """Builds the services `Out`, may fail with `E`, and requires `R`. `print` it to see its graph.

    However often a graph holds a layer, it is built once, with what is visible where it first appears. Of two services
    with one key, the one on the right is given.
    """

    __slots__ = ("_node", "_plan")

    def __init__(self, node: Node) -> None:
        self._node = node
        self._plan: Plan | None = None

    def __or__(self, other: Layer[Out2, E, R], /) -> Layer[Out | Out2, E_co | E, R_co | R]:
        """Both layers' services. Neither sees the other's."""
        return Layer(Join(self._node, "|", _node_of(other)))

    def alongside(self, other: Layer[Out2, E, R], /) -> Layer[Out | Out2, E_co | E, R_co | R]:
        """Like `|`, and the two are built concurrently. If one fails, the other is cancelled."""
        return Layer(Join(self._node, "alongside", _node_of(other)))

    @overload
    def then(self, other: Layer[Out2, E, Out], /) -> Layer[Out | Out2, E_co | E, R_co]: ...
    @overload
    def then(self, other: Layer[Out2, E, Out | R], /) -> Layer[Out | Out2, E_co | E, R_co | R]: ...
    def then(self, other: Layer[Any, Any, Any], /) -> Layer[Any, Any, Any]:
        """Feed this layer's services to `other`, and keep both."""
        return Layer(Join(self._node, "then", _node_of(other)))

    @overload
    def into(self, other: Layer[Out2, E, Out], /) -> Layer[Out2, E_co | E, R_co]: ...
    @overload
    def into(self, other: Layer[Out2, E, Out | R], /) -> Layer[Out2, E_co | E, R_co | R]: ...
    def into(self, other: Layer[Any, Any, Any], /) -> Layer[Any, Any, Any]:
        """Feed this layer's services to `other`, and hide them from everything else."""
        return Layer(Join(self._node, "into", _node_of(other)))

    def fresh(self) -> Layer[Out, E_co, R_co]:
        """A copy that shares no service with this layer, and so is built separately."""
        return Layer(Rewrite({}).of(self._node, afresh=True))

    def override(self, other: Layer[Out2, E, R], /) -> Layer[Out, E_co | E, R_co | R]:
        """A copy in which `other`'s services replace those with the same keys, however deep or hidden they are.

        The replaced services are not built. `other` is built in their place, and sees what they would have seen.
        """
        node = _node_of(other)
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
        return lazy(all_or_nothing, lazy(lambda: self._build(current_scope())), "layer")

    def _build(self, scope: Scope) -> Generator[Any, Any, Services[Out]]:
        if self._plan is None:
            self._plan = Plan(self._node)
        return Services((yield from Build(self._plan, scope).of(self._node, get_ambient().services)))

    def open(self: Layer[Out, Any, Never]) -> AbstractAsyncContextManager[Services[Out], None]:
        """Keep the services alive for an `async with` block. A failed build raises its error."""
        return _Opened(self)

    @overload
    def provide(self, effect: Effect[A, E, Out], /) -> Effect[A, E | E_co, R_co]: ...
    @overload
    def provide(self, effect: Effect[A, E, Out | R], /) -> Effect[A, E | E_co, R | R_co]: ...
    def provide(self, effect: Effect[Any, Any, Any], /) -> Effect[Any, Any, Any]:
        """Build the services, run `effect` on them, and release them."""
        return lazy(tracking_failures, lazy_async(self._provide, effect))

    async def _provide(self, effect: Effect[Any, Any, Any]) -> Any:
        async with Scope("layer") as scope:
            services = await awaitable(self._build(scope))
            return await services.provide(effect)

    def __repr__(self) -> str:
        return f"<Layer {', '.join(map(name_of, keys_of(self._node)))}>"

    def __str__(self) -> str:
        return "\n".join(draw(self._node, set()))


class _Opened(AbstractAsyncContextManager[Services[Any], None]):
    # Not an @asynccontextmanager, which assigns to the errors that pass through it: a frozen one refuses that.

    def __init__(self, layer: Layer[Any, Any, Any]) -> None:
        self._layer = layer
        self._scope = Scope("layer")

    async def __aenter__(self) -> Services[Any]:
        await self._scope.__aenter__()
        try:
            services: Services[Any] = await awaitable(self._layer._build(self._scope))
            return services
        except BaseException as error:
            await self.__aexit__(type(error), error, error.__traceback__)
            raise

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None, /
    ) -> None:
        await self._scope.__aexit__(kind, error, traceback)


def _node_of(other: Layer[Any, Any, Any]) -> Node:
    if not isinstance(other, Layer):
        raise TypeError(
            f"expected a Layer, not a {type(other).__name__}: write `layer(Key).value(...)` or `.build(...)`"
        )
    return other._node


def _passing(key: Any) -> Service:
    return Service(key, need(key))


class LayerFor(Generic[S]):
    """Chooses how the service `S` is made."""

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


def layer(key: type[S] | Callable[..., S]) -> LayerFor[S]:
    """Start a layer that provides `key`: follow it with `.value(service)` or `.build(effect)`."""
    return LayerFor(key)
