"""Reads what a Layer would build, without building it."""

from __future__ import annotations

from typing import Any, NamedTuple

from .effects import Effect
from .graph import Replacement, Service, givers_of, nodes_of
from .layers import Layer, node_of
from .overriding import built_on_demand

AnyEffect = Effect[Any, Any, Any]


class Outline(NamedTuple):
    """The effects in a Layer's graph."""

    given: dict[object, AnyEffect]
    """The one behind each service that it gives."""
    built: list[AnyEffect]
    """All that a build runs, hidden or not, from left to right."""
    on_demand: list[AnyEffect]
    """Those that it runs only if something asks, since `override` has replaced what they were there for."""


def outline(layer: Layer[Any, Any, Any]) -> Outline:
    """The Outline of a layer."""
    root = node_of(layer)
    services, postponed = [node for node in nodes_of(root) if isinstance(node, Service)], built_on_demand(root)
    given: dict[object, AnyEffect] = {}
    for giver in givers_of(root):
        while isinstance(giver, Replacement):
            giver = next(each for each in givers_of(giver.new) if each.key == giver.key)
        given[giver.key] = giver.effect
    built = [each.effect for each in services if each not in postponed]
    return Outline(given, built, [each.effect for each in services if each in postponed])
