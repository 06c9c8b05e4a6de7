"""Builds the services of a Layer's graph."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from typing import Any

import anyio

from .branches import Branch, all_or_nothing
from .concurrency import gather
from .effects import lazy, name_of, steps
from .graph import Join, Node, Replacement, Service, chain_of
from .scope import Scope
from .services import Environment, OnDemand, current_scope
from .tasks import Latch
from .tracing import get_tracer

Table = Mapping[Any, Any]


class Build:
    """One building of a graph. Each service has a child Scope, so its tasks run until those that use it are gone."""

    def __init__(self, scope: Scope, on_demand: set[Service]) -> None:
        self._scope = scope
        self._on_demand = on_demand
        self._built: dict[Node, Table] = {}
        self._begun: dict[Node, Latch] = {}

    def of(self, node: Node, inputs: Table) -> Generator[Any, Any, Table]:
        """The services that `node` gives."""
        if node in self._begun:
            yield from steps(self._begun[node].wait())  # if its builder fails, this task is cancelled
            return self._built[node]
        self._begun[node] = done = Latch()
        if isinstance(node, Service):
            postponed = node in self._on_demand
            service = self._postpone(node, inputs) if postponed else (yield from _service(node, inputs, self._scope))
            self._built[node] = {node.key: service}
        elif isinstance(node, Replacement):
            self._built[node] = yield from self.of(node.new, inputs)
        elif node.how == "alongside":
            left, right = yield from gather(lazy(self.of, node.left, inputs), lazy(self.of, node.right, inputs))
            self._built[node] = {**left, **right}
        else:
            self._built[node] = yield from self._in_turn(node, inputs)
        done.set()
        return self._built[node]

    def _in_turn(self, node: Join, inputs: Table) -> Generator[Any, Any, Table]:
        first, joins = chain_of(node, self._begun, stop="alongside")
        outputs = dict((yield from self.of(first, inputs)))
        visible = {**inputs, **outputs}
        for join in joins:
            added = yield from self.of(join.right, visible if join.feeds else inputs)
            if join.how == "into":
                outputs, visible = {}, dict(inputs)
            # Earlier services keep `visible`. It may grow, but a key that they can see must not change its meaning.
            if not visible.keys().isdisjoint(added):
                visible = dict(visible)
            outputs.update(added)
            visible.update(added)
        return outputs

    def _postpone(self, node: Service, inputs: Table) -> OnDemand:
        place = self._scope.child(name_of(node.key))  # its place in the order of release
        building = lazy(all_or_nothing, lazy(lambda: _service(node, inputs, current_scope())), node.key)
        lock = anyio.Lock()
        built: list[object] = []

        def once() -> Generator[Any, Any, Any]:
            yield from steps(lock.acquire())
            try:
                if not built:
                    built.append((yield from place.provide(building)))
            finally:
                lock.release()
            return built[0]

        return OnDemand(lazy(once))


def _service(node: Service, inputs: Table, scope: Scope) -> Generator[Any, Any, Any]:
    if (tracer := get_tracer()) is not None:
        tracer.attempting("layer build", node.key)
    return Environment(inputs, Branch(Environment(scope=scope), node.key)).run(node.effect)
