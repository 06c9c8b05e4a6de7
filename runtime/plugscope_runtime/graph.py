"""The graph behind a Layer: its nodes, and how they are rewritten and drawn.

A node's identity is what makes it shared. Operators nest to the left, so every walk loops down that side and recurses
only to the right: a chain may be of any length.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from typing import Any, Literal

from attrs import frozen

from .effects import Effect, name_of


@frozen(eq=False)
class Service:
    key: object
    effect: Effect[Any, Any, Any]


@frozen(eq=False)
class Join:
    left: Node
    how: Literal["|", "alongside", "then", "into"]
    right: Node

    @property
    def feeds(self) -> bool:
        return self.how in ("then", "into")


@frozen(eq=False)
class Replacement:
    """What `override` has put in the place of a service."""

    old: Service
    new: Node

    @property
    def key(self) -> object:
        return self.old.key


Node = Service | Join | Replacement


def chain_of(node: Node, known: Container[Node] = (), stop: str = "") -> tuple[Node, list[Join]]:
    """The leftmost part of `node`, which may be one that is `known` or joined by `stop`, and the joins that follow."""
    joins = []
    while isinstance(node, Join) and node.how != stop:
        joins.append(node)
        node = node.left
        if node in known:
            break
    return node, joins[::-1]


class Rewrite:
    """Copies a graph with the services in `swaps` replaced. What cannot see a replacement stays the same node."""

    def __init__(self, swaps: Mapping[object, Node]) -> None:
        self._swaps = swaps
        self._done: dict[Node, Node] = {}
        self.unused = dict.fromkeys(swaps)

    def of(self, node: Node, *, afresh: bool) -> Node:
        if node in self._done:
            return self._done[node]
        if isinstance(node, Service):
            self.unused.pop(node.key, None)
            if node.key in self._swaps:
                return self._done.setdefault(node, Replacement(node, self._swaps[node.key]))
            return self._done.setdefault(node, Service(node.key, node.effect) if afresh else node)
        if isinstance(node, Replacement):
            new = self.of(node.new, afresh=afresh)
            return self._done.setdefault(node, node if new is node.new else Replacement(node.old, new))
        first, joins = chain_of(node, self._done)
        new = self.of(first, afresh=afresh)
        for join in joins:
            right = self.of(join.right, afresh=afresh or (join.feeds and new is not join.left))
            new = self._done[join] = join if new is join.left and right is join.right else Join(new, join.how, right)
        return new


def nodes_of(root: Node) -> list[Node]:
    """Every part of the graph, once, from left to right."""
    seen: dict[Node, None] = {}
    queue = [root]
    while queue:
        if (node := queue.pop()) not in seen:
            seen[node] = None
            if not isinstance(node, Service):
                queue += [node.right, node.left] if isinstance(node, Join) else [node.new]
    return list(seen)


def givers_of(node: Node) -> Iterator[Service | Replacement]:
    """The parts whose services `node` gives."""
    seen, queue = set(), [node]
    while queue:
        if (node := queue.pop()) not in seen:
            seen.add(node)
            if isinstance(node, Join):
                queue += [node.right] if node.how == "into" else [node.right, node.left]
            else:
                yield node


def keys_of(node: Node) -> list[object]:
    """The keys of the services that `node` gives."""
    return list(dict.fromkeys(each.key for each in givers_of(node)))


def draw(node: Node, seen: set[Node]) -> Iterator[str]:
    """One line for each service, in the order of building. A part on the right of an operator is indented."""
    while isinstance(node, Replacement):
        node = node.new
    if isinstance(node, Service) or node in seen:
        yield ", ".join(map(name_of, keys_of(node))) + (" (shared)" if node in seen else "")
        seen.add(node)
        return
    first, joins = chain_of(node, seen)
    yield from draw(first, seen)
    for join in joins:
        for number, line in enumerate(draw(join.right, seen)):
            yield f"{join.how} {line}" if number == 0 else f"{' ' * len(join.how)} {line}"
        seen.add(join)
