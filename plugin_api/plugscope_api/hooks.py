"""Hook points: places where plugins adjust one execution."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from typing import Any, Generic, TypeAlias, TypeVar

from attrs import frozen

__all__ = ["Hook", "HookPoint"]

A = TypeVar("A")
Ev = TypeVar("Ev")

Eventually: TypeAlias = A | Awaitable[A] | Generator[Any, Any, A]
"""What a plain, coroutine or generator function returns. A plain one runs in place, so it must not block."""

Hook = Callable[[Ev], Eventually[None]]
"""A plain, coroutine or generator function that edits its event in place."""


@frozen(eq=False)
class HookPoint(Generic[Ev]):
    """Hooks here run one after another on one mutable `event`.

    A hook may refuse the operation by raising one of `errors`. Any other exception is a defect of its plugin, and stops
    the operation too, unless the point only `observes`: then it is logged, and the other hooks still run.
    """

    name: str
    event: type[Ev]
    errors: tuple[type[Exception], ...] = ()
    observes: bool = False
