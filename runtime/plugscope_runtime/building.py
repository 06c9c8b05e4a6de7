"""Builds the services of a Layer's graph, by a plan that is made once."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from typing import Any

from .branches import ServiceBranch
from .concurrency import gather
from .effects import lazy, steps
from .graph import Join, Node, Service, chain_of
from .scope import Scope
from .services import Environment, ambient, set_ambient
from .tasks import Latch
from .tracing import get_tracer

Table = Mapping[Any, Any]
Step = tuple[str, Node, Service | None]
"""An operator; the node on its right; and that node again, if it is a service that nothing else can be building."""


class Plan(dict[Node, list[Step]]):
    """What to build in turn for each part of a graph. A part is worked out when it is first built."""

    def __init__(self, root: Node) -> None:
        self._shared: set[Node] = set()  # those that can be reached in more than one way
        seen: set[Node] = set()
        queue = [root]
        for node in queue:
            if node not in self._shared:
                (self._shared if node in seen else seen).add(node)
                if isinstance(node, Join):
                    queue += (node.left, node.right)

    def __missing__(self, whole: Node) -> list[Step]:
        first, joins = chain_of(whole, self, stop="alongside")
        self[whole] = [
            (how, node, node if isinstance(node, Service) and (node is whole or node not in self._shared) else None)
            for how, node in [("|", first), *[(join.how, join.right) for join in joins]]
        ]
        return self[whole]


class Build:
    """One building of a graph. A service's tasks are in a child Scope, so they run until its users are gone."""

    def __init__(self, plan: Plan, scope: Scope) -> None:
        self._plan = plan
        self._scope = scope
        self._built: dict[Node, Table | None] = {}  # None while it is being built
        self._awaited: dict[Node, Latch] = {}

    def of(self, node: Node, inputs: Table) -> Generator[Any, Any, Table]:
        """The services that `node` gives."""
        if node in self._built:
            while (outputs := self._built[node]) is None:  # if its builder fails, this task is cancelled
                yield from steps(self._awaited.setdefault(node, Latch()).wait())
            return outputs
        self._built[node] = None
        if isinstance(node, Join) and node.how == "alongside":
            left, right = yield from gather(lazy(self.of, node.left, inputs), lazy(self.of, node.right, inputs))
            outputs = {**left, **right}
        else:
            outputs = yield from self._in_turn(self._plan[node], inputs)
        self._built[node] = outputs
        if node in self._awaited:
            self._awaited[node].set()
        return outputs

    def _in_turn(self, plan: list[Step], inputs: Table) -> Generator[Any, Any, Table]:
        # Earlier services keep `visible`. It may grow, but a key that they can see must not change its meaning.
        outputs: dict[Any, Any] = {}
        visible, branch = dict(inputs), ServiceBranch(self._scope)
        token = set_ambient(environment := Environment(inputs, branch))
        try:
            for how, node, own in plan:
                sees = inputs if how == "|" else visible
                if how == "into":
                    outputs, visible = {}, dict(inputs)
                if own is not None:
                    if branch.scope is not None or environment.services is not sees:  # or else the last one serves
                        branch = ServiceBranch(self._scope)
                        set_ambient(environment := Environment(sees, branch))
                    key = branch.named = own.key
                    if (watching := get_tracer()) is not None:
                        watching.attempting("layer build", key)
                    service = outputs[key] = yield from own.effect.__iter__()
                    if visible.setdefault(key, service) is not service:
                        visible = {**visible, key: service}
                else:
                    added = yield from self.of(node, sees)
                    if any(visible.get(key, service) is not service for key, service in added.items()):
                        visible = dict(visible)
                    outputs.update(added)
                    visible.update(added)
        finally:
            ambient.reset(token)
        return outputs
