"""Starts work that is no part of the request that happens to ask for it."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from typing import TypeVar

from .tracing import get_tracer, tracer

A = TypeVar("A")


def run_in(context: Context, fn: Callable[[], A]) -> A:
    """Call `fn` with the ContextVars of `context`, not the caller's. A test that watches the caller watches it too."""
    copy = context.copy()
    if (watching := get_tracer()) is not None:
        copy.run(tracer.set, watching)
    return copy.run(fn)
