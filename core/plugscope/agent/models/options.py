"""Gives the options that mean the same to every model the names that one protocol has for them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

from plugscope.kernel import logger

from ..config.spellings import common_name
from .merging import merge_bodies


def translated(options: Mapping[str, Any], names: Mapping[str, str | None]) -> dict[str, Any]:
    """The options as a protocol takes them. Of two spellings, the later wins.

    `names` has the protocol's own, where they differ: `a.b` for a field in an object, and None if it has no such thing.
    """
    layers = []
    for option, value in {common_name(option): value for option, value in options.items()}.items():
        if option not in names:
            layers.append({option: value})
        elif name := names[option]:
            outer, _, inner = name.partition(".")
            if not inner or value is not None:
                layers.append({outer: {inner: value} if inner else value})
        elif value is not None:
            _warn_once(option)
    return merge_bodies(*layers)


@cache
def _warn_once(option: str) -> None:
    logger().warning("left out an option that the protocol does not have", option=option)
