"""Which services of an overridden graph may have been there only for those that were replaced.

What a service needs is known for certain only by building it. So these are not dropped, but built if something asks.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, get_args, get_origin, get_type_hints

from .graph import Join, Node, Replacement, Service, givers_of, nodes_of
from .services import Need


def built_on_demand(root: Node) -> set[Service]:
    """The hidden services that only replacements can see, or that a replaced one declares that it needs."""
    nodes = nodes_of(root)
    replaced = [node.old for node in nodes if isinstance(node, Replacement)]
    if not replaced:
        return set()
    services = {node for node in nodes if isinstance(node, Service)}
    needed: set[object] = set()
    for service in replaced:  # which grows, to take in what those need in turn
        keys = set(_declared_needs(service)) - needed
        needed |= keys
        replaced += [each for each in services if each.key in keys]
    return services - {each for each, hidden in _in_sight(root) if not (hidden and each.key in needed)}


def _in_sight(root: Node) -> Iterator[tuple[Service, bool]]:
    """The services that `root` gives, or that one of those can see, and so on, with whether each is hidden."""
    queue = [(root, False)]
    seen = set(queue)
    for node, hidden in queue:
        further = []
        if isinstance(node, Join):
            further.append((node.right, hidden))
            if node.how != "into":
                further.append((node.left, hidden))
            elif any(isinstance(each, Service) for each in givers_of(node.right)):
                further.append((node.left, True))
        elif isinstance(node, Replacement):
            further.append((node.new, hidden))
        else:
            yield node, hidden
        queue += [each for each in further if each not in seen]
        seen.update(further)


def _declared_needs(service: Service) -> Iterator[object]:
    """The keys in the `Gen[...]` that its function returns, if that can be read."""
    try:
        hints: list[Any] = [get_type_hints(service.effect._fn).get("return")]
    except (NameError, TypeError):
        return
    for hint in hints:
        if get_origin(hint) is Need:
            yield from get_args(hint)
        else:
            hints += get_args(hint)
